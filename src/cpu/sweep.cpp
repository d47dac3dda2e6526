// Windows that keep channels apart: depthwise convolution and pooling.
#include <algorithm>

#include "cpu/chain.h"
#include "cpu/epilogue.h"
#include "cpu/factors.h"

namespace camshaft::cpu {
namespace {

/// Calls `visit(place in filters[C, taps], place in Sweep::weights)` for each weight.
template <class Visit>
void for_each_weight(int64_t channels, int64_t taps, int64_t lanes, Visit visit) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t tap = 0; tap < taps; ++tap)
      visit(channel * taps + tap, (channel / lanes * taps + tap) * lanes + channel % lanes);
  }
}

Packing depthwise_packing(const Shape& shape, int64_t lanes) {
  const int64_t channels = shape[0], taps = element_count(std::span(shape).subspan(1));
  const int64_t words = round_up(channels, lanes) * taps;
  const auto pack = [=](const WeightView& weight, void* packed) {
    const Tensor dense = weight.dense();
    const float* from = dense.values<float>().data();
    auto* to = static_cast<float*>(packed);
    std::fill_n(to, words, 0.0f);
    for_each_weight(channels, taps, lanes, [=](int64_t outside, int64_t inside) { to[inside] = from[outside]; });
  };
  const auto unpack = [=](const void* packed) {
    Tensor dense = Tensor::uninitialized(DType::f32, shape);
    const auto* from = static_cast<const float*>(packed);
    float* to = dense.values<float>().data();
    for_each_weight(channels, taps, lanes, [=](int64_t outside, int64_t inside) { to[outside] = from[inside]; });
    return dense;
  };
  return {"depthwise", DType::f32, words * sizeof(float), pack, unpack};
}

class SweepLaunch final : public BandedLaunch {
 public:
  /// A pool has no weights.
  SweepLaunch(const Device& device, const Step& step, const SizeValues& sizes, const float* weights = nullptr)
      : BandedLaunch(device),
        pool_op_(step.as<Pool>()),
        weights_(weights),
        result_(evaluate(step.outputs[0].shape, sizes)),
        input_(*this, step.inputs[0], sizes, Format::f32),
        epilogue_(*this, step, sizes, finishes(step)),
        axes_(axes(step, sizes)),
        window_(axes_, input_.strides()[0], result_.back(), is(Reduction::max) ? -infinity : 0),
        slider_(find_slider()) {
    offer_bands(step, result_, axes_, 0, input_.is_copied());
    if (slider_ != nullptr) {
      constexpr int64_t block_sums = 16384;
      block_rows_ = slide_height * result_[2];
      block_rows_ *= std::clamp<int64_t>(block_sums / (block_rows_ * result_[3]), 1, 3);
    } else {
      constexpr int64_t table_entries = 1024, block_sums = 8192;
      const int64_t fitting =
          std::min(table_entries / std::max<int64_t>(window_.segments(), 1), block_sums / result_.back());
      block_rows_ = std::max<int64_t>(fitting / 4, 1) * 4;
      window_.reserve(*this, block_rows_);
    }
    epilogue_.reserve(*this, block_rows_ * result_.back());
    if (is(Reduction::mean)) factors_ = reserve_for_each_thread(block_rows_ * int64_t{sizeof(float)});
  }

  void begin(const Frame& frame) override { input_.prepare(frame); }

  void run_lines(const Frame& frame, int64_t line, int64_t lines, int thread) const override {
    run_pixels(frame, line * result_[2], (line + lines) * result_[2], thread);
  }

  void run(const Frame& frame) override {
    begin(frame);
    const int64_t pixels = element_count(result_) / result_.back(),
                  unit = slider_ != nullptr ? result_[2] : block_rows_;
    // Sliding is quickest over several lines at a time.
    const int64_t elements = unit * result_.back() * (slider_ != nullptr ? 1 : window_.segments()) / 2;
    share(ceil_div(pixels, unit), elements, [&](int64_t begin, int64_t end, int thread) {
      run_pixels(frame, begin * unit, std::min(end * unit, pixels), thread);
    });
  }

 private:
  bool is(Reduction reduction) const { return pool_op_ != nullptr && pool_op_->reduction == reduction; }

  Finishes finishes(const Step& step) const {
    if (pool_op_ != nullptr) return Finishes::no;
    // The instruction takes subnormal numbers for zero, which only a reduced precision allows.
    const bool may_round = routines.sweeps_to_bf16 && step.precision == Precision::bf16;
    return step.outputs[0].dtype == DType::bf16 && !may_round ? Finishes::yes : Finishes::rounded;
  }

  WindowAxes axes(const Step& step, const SizeValues& sizes) const {
    if (pool_op_ != nullptr)
      return window_axes(pool_op_->window, sizes, input_.shape(), input_.strides(), result_, pool_op_->size);
    const Shape filters = to_shape(step.inputs[1].shape);
    return window_axes(step.as<Conv>()->window, sizes, input_.shape(), input_.strides(), result_,
                       std::span(filters).subspan(1, filters.size() - 2));
  }

  Slider find_slider() const {
    const WindowAxis &y = axes_[1], &x = axes_[2];
    const bool is_square =
        result_.size() == 4 && y.taps == x.taps && y.stride == x.stride && y.dilation == 1 && x.dilation == 1;
    return is_square && weights_ != nullptr && !epilogue_.start().has_residual() ? routines.slider(x.taps, x.stride)
                                                                                 : nullptr;
  }

  void run_pixels(const Frame& frame, int64_t begin, int64_t end, int thread) const {
    const int64_t image_pixels = axes_[1].results * axes_[2].results;
    for (Block block{begin, 0, 0, result_.back()}; block.row < end; block.row += block.rows) {
      block.rows = std::min(block_rows_, end - block.row);
      if (slider_ != nullptr) block.rows = std::min(block.rows, image_pixels - block.row % image_pixels);
      const Rows sums = epilogue_.sums(frame, block, thread);
      if (slider_ != nullptr)
        slide(frame, block, sums.row<float>(0));
      else
        sweep(frame, block, sums.row<float>(0), thread);
      epilogue_.complete(frame, block, sums, thread);
    }
  }

  void slide(const Frame& frame, const Block& block, float* sums) const {
    const WindowAxis &y = axes_[1], &x = axes_[2];
    const int64_t line = block.row / x.results;
    slider_({.image = input_.data(frame) + line / y.results * input_.strides()[0],
             .height = y.size,
             .width = x.size,
             .line_step = y.step,
             .step = x.step,
             .top = line % y.results * y.stride - y.before,
             .left = -x.before,
             .lines = block.rows / x.results,
             .line_pixels = x.results,
             .channels = block.columns,
             .weights = weights_,
             .out = sums,
             .finish = epilogue_.start().finish(frame, block.row, 0),
             .narrow = epilogue_.start().narrow_finish(frame, block.row, 0)});
  }

  void sweep(const Frame& frame, const Block& block, float* sums, int thread) const {
    const float* const* table = window_.fill(frame, input_.data(frame), block.row, block.rows, thread);
    const Sweep sweep{table,
                      window_.segments(),
                      block.rows,
                      block.columns,
                      weights_,
                      sums,
                      epilogue_.start().finish(frame, block.row, 0),
                      epilogue_.start().narrow_finish(frame, block.row, 0)};
    if (pool_op_ == nullptr) return routines.weighted_sweep(sweep);
    if (is(Reduction::max)) return routines.max_sweep(sweep);
    routines.sum_sweep(sweep);
    if (is(Reduction::mean)) divide(sweep, factors_.in<float>(frame, thread));
  }

  /// Divides each pixel's sums by the number of its taps that are not padding.
  void divide(const Sweep& sweep, float* factors) const {
    for (int64_t row = 0; row < sweep.rows; ++row) {
      int64_t count = 0;
      for (int64_t tap = 0; tap < sweep.taps; ++tap)
        count += sweep.table[tap * sweep.rows + row] != window_.padding() ? 1 : 0;
      factors[row] = 1 / static_cast<float>(count);
    }
    routines.scale_rows(sweep.out, sweep.channels, sweep.rows, sweep.channels, factors);
  }

  const Pool* pool_op_;
  const float* weights_;
  Shape result_;
  LeftFactor input_;
  Epilogue epilogue_;
  WindowAxes axes_;
  WindowTable window_;
  Slider slider_;  ///< A quicker routine, for the commonest windows.
  int64_t block_rows_;
  Region factors_;
};

}  // namespace

std::vector<Tactic> sweep_tactics(const Device& device, const Step& step) {
  const auto* pool = step.as<Pool>();
  const auto* conv = step.as<Conv>();
  if (pool == nullptr && conv == nullptr) return {};
  // The largest of some bytes can be found among their copies as floats.
  const DType dtype = step.inputs[0].dtype;
  const bool selects_bytes =
      pool != nullptr && pool->reduction == Reduction::max && (dtype == DType::u8 || dtype == DType::i8);
  if ((dtype != DType::f32 && !selects_bytes) || step.inputs[0].rank() > most_spatial_axes + 2) return {};
  if (pool != nullptr) return only_tactic("pool", device, step, make_launch<SweepLaunch>);

  const Operand& filters = step.inputs[1];
  if (!filters.is_weight || conv->groups == 1 || filters.shape[0] != conv->groups || filters.shape.back() != 1)
    return {};
  return only_tactic("depthwise", step, [&device](const Step& kept, WeightPacker& weights) {
    const auto packed =
        weights.pack(kept.inputs[1], depthwise_packing(to_shape(kept.inputs[1].shape), device.routines.lanes));
    return make_kernel([&device, &kept, packed](const SizeValues& sizes) {
      return std::make_unique<SweepLaunch>(device, kept, sizes, static_cast<const float*>(packed.get()));
    });
  });
}

}  // namespace camshaft::cpu
