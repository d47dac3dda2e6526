// Convolution as a matrix product whose left factor is never built, and its transpose.
#include <algorithm>
#include <cstring>

#include "cpu/gemm.h"

namespace camshaft::cpu {
namespace {

std::span<const int64_t> spatial(const Shape& shape) { return std::span(shape).subspan(1, shape.size() - 2); }

/// The one stride of the axes from `first` up to `last`, if they have one.
std::optional<int64_t> merged_stride(const Shape& shape, const Ints& strides, int first, int last) {
  Layout layout{shape, {strides}};
  if (element_count(shape) == 0) return 0;
  return layout.merge(first, last) == 1 ? std::optional(layout.strides[0][first]) : std::nullopt;
}

/// Filters [O, window..., C / groups] hold a matrix for each group.
MatrixFinder conv_matrices(int64_t groups) {
  return [groups](const Shape& shape, const Ints& strides) -> std::optional<Matrices> {
    const std::optional<int64_t> row_stride = merged_stride(shape, strides, 1, static_cast<int>(shape.size()));
    if (!row_stride) return std::nullopt;
    const int64_t columns = shape[0] / groups;
    return Matrices{{{groups}, {{columns * strides[0]}}},
                    element_count(spatial(shape)),
                    shape.back(),
                    columns,
                    *row_stride,
                    strides[0]};
  };
}

/// Filters [C, window..., O / groups] hold a matrix for each group and tap.
MatrixFinder transposed_conv_matrices(int64_t groups) {
  return [groups](const Shape& shape, const Ints& strides) -> std::optional<Matrices> {
    const int64_t channels = shape[0] / groups;
    Layout batch{{shape.begin(), shape.end() - 1}, {{strides.begin(), strides.end() - 1}}};
    batch.shape[0] = groups;
    batch.strides[0][0] *= channels;
    return Matrices{batch, 1, channels, shape.back(), strides[0], strides.back()};
  };
}

/// Whether each pixel of the result is the product of the same pixel of the input.
bool is_pointwise(const Step& step, const SizeValues& sizes) {
  const Window& window = step.as<Conv>()->window;
  const auto all_are = [](std::span<const int64_t> values, int64_t wanted) {
    return std::ranges::count(values, wanted) == std::ssize(values);
  };
  return all_are(spatial(evaluate(step.inputs[1].shape, sizes)), 1) && all_are(window.strides, 1) &&
         all_are(evaluate(window.before, sizes), 0) && all_are(evaluate(window.after, sizes), 0);
}

class ConvLaunch final : public GemmLaunch {
 public:
  ConvLaunch(const Device& device, const Step& step, const SizeValues& sizes, const RightFactor& right)
      : GemmLaunch(device, step, sizes, right, step.as<Conv>()->groups, LeftFactor::ByRows{is_pointwise(step, sizes)}) {
    const Conv& conv = *step.as<Conv>();
    const Shape result = evaluate(step.outputs[0].shape, sizes), filters = evaluate(step.inputs[1].shape, sizes);
    const Shape& input = left_.shape();
    const int64_t words = input.back();
    rows_ = element_count(result) / result.back();
    batch_ = {{conv.groups}, {{words / conv.groups}, {1}, {0}, {result.back() / conv.groups}}};

    const WindowAxes axes = window_axes(conv.window, sizes, input, left_.strides(), result, spatial(filters));
    const auto pixel_stride = merged_stride(input, left_.strides(), 0, static_cast<int>(input.size()) - 1);
    if (is_pointwise(step, sizes) && pixel_stride) {
      row_stride_ = *pixel_stride;
    } else {
      constexpr int64_t few_words = 32;
      const bool join =
          words < few_words && conv.groups == 1 && axes[2].taps > 1 && axes[2].dilation == 1 && axes[2].step == words;
      window_.emplace(axes, left_.strides()[0], words, left_.zero(), join);
    }
    if (step.inputs[1].is_weight)
      offer_bands(step, result, axes, words_for(right.format(), element_count(filters)) * int64_t{sizeof(float)},
                  left_.is_copied());
    plan();
  }
};

/// Each task owns a piece of a line of the result, and adds to it the product of each tap that reaches it.
class TransposedConvLaunch final : public CpuLaunch {
 public:
  TransposedConvLaunch(const Device& device, const Step& step, const SizeValues& sizes, const RightFactor& right)
      : CpuLaunch(device),
        groups_(step.as<ConvTranspose>()->groups),
        result_(evaluate(step.outputs[0].shape, sizes)),
        left_(*this, step.inputs[0], sizes, Format::f32),
        right_(*this, right, sizes, element_count(result_)),
        epilogue_(*this, step, sizes, Finishes::no),
        axes_(window_axes(step.as<ConvTranspose>()->window, sizes, left_.shape(), left_.strides(), result_,
                          spatial(evaluate(step.inputs[1].shape, sizes)))),
        piece_(std::min(axes_[2].results, 8 * tile_rows * axes_[2].stride)) {
    epilogue_.reserve(*this, piece_ * result_.back());
  }

  void run(const Frame& frame) override {
    left_.prepare(frame);
    const float* input = left_.data(frame);
    right_.prepare(frame);
    const int64_t width = axes_[2].results, pieces = ceil_div(width, piece_), channels = result_.back();
    const int64_t lines = result_[0] * axes_[0].results * axes_[1].results;
    share(lines * pieces, piece_ * channels * (left_.shape().back() + 1), [&](int64_t begin, int64_t end, int thread) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t line = item / pieces, first = item % pieces * piece_;
        const Block block{line * width + first, std::min(piece_, width - first), 0, channels};
        const Rows sums = epilogue_.sums(frame, block, thread);
        std::memset(sums.data, 0, block.rows * channels * sizeof(float));
        add_lines(input, line, first, block.rows, sums.row<float>(0));
        epilogue_.complete(frame, block, sums, thread);
      }
    });
  }

 private:
  /// The input that a tap takes to this result, or -1.
  static int64_t source(const WindowAxis& axis, int64_t result, int64_t tap) {
    const int64_t place = result + axis.before - tap * axis.dilation;
    return place >= 0 && place % axis.stride == 0 && place / axis.stride < axis.size ? place / axis.stride : -1;
  }

  void add_lines(const float* input, int64_t line, int64_t first, int64_t count, float* sums) const {
    const auto& [z, y, x] = axes_;
    const float* image = input + line / y.results / z.results * left_.strides()[0];
    for (int64_t outer = 0; outer < z.taps * y.taps; ++outer) {
      const int64_t from_z = source(z, line / y.results % z.results, outer / y.taps);
      const int64_t from_y = source(y, line % y.results, outer % y.taps);
      for (int64_t tap = 0; tap < x.taps && from_z >= 0 && from_y >= 0; ++tap) {
        const int64_t shift = tap * x.dilation - x.before - first;
        const int64_t begin = ceil_div(std::max<int64_t>(-shift, 0), x.stride);
        const int64_t end = std::min(x.size, ceil_div(std::max<int64_t>(count - shift, 0), x.stride));
        if (begin >= end) continue;
        add_tap(image + from_z * z.step + from_y * y.step + begin * x.step, end - begin, outer * x.taps + tap,
                sums + (begin * x.stride + shift) * result_.back());
      }
    }
  }

  void add_tap(const float* pixels, int64_t rows, int64_t tap, float* sums) const {
    const Panels& panels = right_.panels();
    Product product{.rows = rows, .depth = panels.depth(), .a_stride = axes_[2].step, .accumulate = true};
    product.c_stride = axes_[2].stride * result_.back();
    for (int64_t group = 0; group < groups_; ++group) {
      for (int64_t panel = 0; panel < panels.count(); ++panel) {
        product.columns = panels.columns(panel);
        product.a = pixels + group * panels.depth();
        product.b = right_.panel(group * (panels.matrices() / groups_) + tap, panel);
        product.b_stride = right_.stride(panel);
        product.c = sums + group * right_.matrices().columns + panels.column(panel);
        routines.multiply[static_cast<int>(Format::f32)](product);
      }
    }
  }

  int64_t groups_;
  Shape result_;
  LeftFactor left_;
  RightFactor::Bound right_;
  Epilogue epilogue_;
  WindowAxes axes_;
  int64_t piece_;
};

template <class L>
Tactic gemm_tactic(const Device& device, const Step& step, Format format, const MatrixFinder& find) {
  const auto cost = [&device, format, filters = step.inputs[1].shape,
                     result = step.outputs[0].shape](const SizeValues& sizes) {
    const Shape shape = evaluate(result, sizes);
    const auto words = static_cast<double>(words_for(format, element_count(evaluate(filters, sizes))));
    const auto pixels = static_cast<double>(element_count(std::span(shape).first(shape.size() - 1)));
    return product_seconds(device.routines, pixels * words, words * sizeof(float));
  };
  const auto prepare = [&device, format, find](const Step& kept, WeightPacker& weights) {
    const auto right =
        std::make_shared<RightFactor>(device, kept, quickest_format(device, kept, format), find, &weights);
    return make_kernel(
        [&device, &kept, right](const SizeValues& sizes) { return std::make_unique<L>(device, kept, sizes, *right); });
  };
  return {"gemm", cost, prepare};
}

}  // namespace

std::vector<Tactic> conv_tactics(const Device& device, const Step& step) {
  const auto* conv = step.as<Conv>();
  const auto* transposed = step.as<ConvTranspose>();
  if (conv == nullptr && transposed == nullptr) return {};
  const std::optional<Format> format = product_format(device, step);
  const Operand& filters = step.inputs[1];
  if (!format || filters.rank() > most_spatial_axes + 2) return {};
  if (transposed != nullptr) {
    const auto would_overflow = [](int64_t stride) { return stride > INT32_MAX; };
    if (filters.dtype != DType::f32 || std::ranges::any_of(transposed->window.strides, would_overflow)) return {};
    return {gemm_tactic<TransposedConvLaunch>(device, step, Format::f32, transposed_conv_matrices(transposed->groups))};
  }
  if (!filters.is_weight && !filters.merged_stride(1, filters.rank())) return {};
  return {gemm_tactic<ConvLaunch>(device, step, *format, conv_matrices(conv->groups))};
}

}  // namespace camshaft::cpu
