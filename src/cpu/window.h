// Where the taps of a sliding window lie. Convolutions and pools read their input through a table of addresses, so
// their inner loops know nothing of axes, strides, dilation or padding.
#pragma once

#include "cpu/launch.h"

namespace camshaft::cpu {

constexpr int most_spatial_axes = 3;

struct WindowAxis {
  int64_t size = 1, step = 0;  ///< Of the input, whose step counts words.
  int64_t results = 1, taps = 1, stride = 1, dilation = 1, before = 0;
};
/// Axes that the image lacks come first, and have size 1.
using WindowAxes = std::array<WindowAxis, most_spatial_axes>;

/// For an input and a result of the form [N, spatial..., C], and the window's size along each spatial axis.
WindowAxes window_axes(const Window& window, const SizeValues& sizes, const Shape& input, const Ints& input_strides,
                       const Shape& result, std::span<const int64_t> taps);

class WindowTable {
 public:
  /// Padding is `pixel_words` copies of `padding`. With `join`, the taps along the last axis, which must lie side by
  /// side, form one segment: that keeps the inner loop long where there are few channels. Otherwise each tap is one.
  WindowTable(const WindowAxes& axes, int64_t image_step, int64_t pixel_words, float padding, bool join = false);

  int64_t segments() const { return segments_; }
  const float* padding() const { return padding_.data(); }

  /// Makes room for tables of this many results.
  void reserve(CpuLaunch& launch, int64_t rows);
  /// The address of each segment, at `[segment * rows + result]`, for the results from `row` on.
  const float* const* fill(const Frame& frame, const float* input, int64_t row, int64_t rows, int thread) const;

 private:
  /// The results along the last axis for which a segment needs no padding.
  struct Range {
    int64_t begin, end;
  };

  void fill_run(const float* line, int64_t segment, Range run, const float** table, float*& spare) const;
  const float* border(const float* line, int64_t x, float*& spare) const;

  WindowAxes axes_;
  int64_t image_step_, pixel_words_, joined_, segments_;
  std::vector<Range> inside_;
  std::vector<float> padding_;
  Region table_, spare_;
};

}  // namespace camshaft::cpu
