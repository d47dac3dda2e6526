// Windows that keep channels apart: depthwise convolution and pooling.
#include <algorithm>

#include "cpu/factors.h"
#include "cpu/window.h"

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

class SweepLaunch final : public CpuLaunch {
 public:
  /// A pool has no weights.
  SweepLaunch(const Device& device, const Step& step, const SizeValues& sizes, const float* weights = nullptr)
      : CpuLaunch(device),
        pool_op_(step.as<Pool>()),
        weights_(weights),
        result_(evaluate(step.outputs[0].shape, sizes)),
        input_(*this, step.inputs[0], sizes, Format::f32),
        epilogue_(*this, step, sizes, is(Reduction::mean) ? Epilogue::Finishes::no : Epilogue::Finishes::yes),
        window_(axes(step, sizes), input_.strides()[0], result_.back(), is(Reduction::max) ? -infinity : 0) {
    constexpr int64_t table_entries = 1024, block_sums = 8192;
    const int64_t fitting =
        std::min(table_entries / std::max<int64_t>(window_.segments(), 1), block_sums / result_.back());
    block_rows_ = std::max<int64_t>(fitting / 4, 1) * 4;
    window_.reserve(*this, block_rows_);
    epilogue_.reserve(*this, block_rows_ * result_.back());
    if (is(Reduction::mean)) factors_ = reserve_for_each_thread(block_rows_ * int64_t{sizeof(float)});
  }

  void run(const Frame& frame) override {
    const float* input = input_.prepare(frame);
    const int64_t channels = result_.back(), pixels = element_count(result_) / channels, taps = window_.segments();
    const auto routine =
        pool_op_ == nullptr ? routines.weighted_sweep : (is(Reduction::max) ? routines.max_sweep : routines.sum_sweep);
    share(ceil_div(pixels, block_rows_), block_rows_ * channels * taps / 4,
          [&](int64_t begin, int64_t end, int thread) {
            for (int64_t row = begin * block_rows_; row < end * block_rows_; row += block_rows_) {
              const Block block{row, std::min(block_rows_, pixels - row), 0, channels};
              const Rows sums = epilogue_.sums(frame, block, thread);
              const Sweep sweep{window_.fill(frame, input, row, block.rows, thread),
                                taps,
                                block.rows,
                                channels,
                                weights_,
                                sums.row<float>(0),
                                epilogue_.finish(frame, row, 0)};
              routine(sweep);
              if (is(Reduction::mean)) divide(sweep, factors_.in<float>(frame, thread));
              epilogue_.complete(frame, block, sums, thread);
            }
          });
  }

 private:
  bool is(Reduction reduction) const { return pool_op_ != nullptr && pool_op_->reduction == reduction; }

  WindowAxes axes(const Step& step, const SizeValues& sizes) const {
    if (pool_op_ != nullptr)
      return window_axes(pool_op_->window, sizes, input_.shape(), input_.strides(), result_, pool_op_->size);
    const Shape filters = to_shape(step.inputs[1].shape);
    return window_axes(step.as<Conv>()->window, sizes, input_.shape(), input_.strides(), result_,
                       std::span(filters).subspan(1, filters.size() - 2));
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
  WindowTable window_;
  int64_t block_rows_;
  Region factors_;
};

}  // namespace

std::vector<Tactic> sweep_tactics(const Device& device, const Step& step) {
  const auto* pool = step.as<Pool>();
  const auto* conv = step.as<Conv>();
  if (pool == nullptr && conv == nullptr) return {};
  if (step.inputs[0].dtype != DType::f32 || step.inputs[0].rank() > most_spatial_axes + 2) return {};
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
