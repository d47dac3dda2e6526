#include "cpu/window.h"

#include <algorithm>
#include <cstring>

namespace camshaft::cpu {

WindowAxes window_axes(const Window& window, const SizeValues& sizes, const Shape& input, const Ints& input_strides,
                       const Shape& result, std::span<const int64_t> taps) {
  WindowAxes axes;
  for (size_t i = 0; i < taps.size(); ++i) {
    axes[most_spatial_axes - taps.size() + i] = {.size = input[i + 1],
                                                 .step = input_strides[i + 1],
                                                 .results = result[i + 1],
                                                 .taps = taps[i],
                                                 .stride = window.strides[i],
                                                 .dilation = window.dilations[i],
                                                 .before = window.before[i].evaluate(sizes)};
  }
  return axes;
}

WindowTable::WindowTable(const WindowAxes& axes, int64_t image_step, int64_t pixel_words, float padding, bool join)
    : axes_(axes),
      image_step_(image_step),
      pixel_words_(pixel_words),
      joined_(join ? axes[2].taps : 1),
      segments_(element_count(Ints{axes[0].taps, axes[1].taps, axes[2].taps / joined_})),
      padding_(pixel_words * joined_, padding) {
  const WindowAxis& x = axes_[2];
  const auto results_below = [&](int64_t place) { return place <= 0 ? 0 : ceil_div(place, x.stride); };
  for (int64_t tap = 0; tap < x.taps; tap += joined_) {
    const int64_t first = tap * x.dilation - x.before;
    inside_.push_back({results_below(-first), results_below(x.size - first - (joined_ - 1))});
  }
}

void WindowTable::reserve(CpuLaunch& launch, int64_t rows) {
  table_ = launch.reserve_for_each_thread(element_count(Ints{segments_, rows, sizeof(float*)}));
  if (joined_ > 1)
    spare_ = launch.reserve_for_each_thread(segments() * rows * std::ssize(padding_) * int64_t{sizeof(float)});
}

/// A joined segment that is partly padding is put together in spare memory.
const float* WindowTable::border(const float* line, int64_t x, float*& spare) const {
  if (joined_ == 1) return padding();
  const WindowAxis& axis = axes_[2];
  const int64_t first = x * axis.stride - axis.before;
  const int64_t begin = std::max<int64_t>(first, 0), end = std::min(first + joined_, axis.size);
  float* segment = std::exchange(spare, spare + padding_.size());
  std::memcpy(segment, padding(), padding_.size() * sizeof(float));
  if (begin < end)
    std::memcpy(segment + (begin - first) * pixel_words_, line + begin * axis.step,
                (end - begin) * pixel_words_ * sizeof(float));
  return segment;
}

void WindowTable::fill_run(const float* line, int64_t segment, Range run, const float** table, float*& spare) const {
  const WindowAxis& axis = axes_[2];
  const int64_t begin = std::clamp(inside_[segment].begin, run.begin, run.end);
  const int64_t end = std::clamp(inside_[segment].end, begin, run.end);
  const int64_t first = (segment * axis.dilation - axis.before) * axis.step, step = axis.stride * axis.step;
  for (int64_t x = run.begin; x < begin; ++x) *table++ = border(line, x, spare);
  for (int64_t x = begin; x < end; ++x) *table++ = line + (first + x * step);
  for (int64_t x = end; x < run.end; ++x) *table++ = border(line, x, spare);
}

const float* const* WindowTable::fill(const Frame& frame, const float* input, int64_t row, int64_t rows,
                                      int thread) const {
  const auto& [z, y, x] = axes_;
  const auto** table = table_.in<const float*>(frame, thread);
  auto* spare = spare_.in<float>(frame, thread);
  int64_t at_x = row % x.results, at_y = row / x.results % y.results;
  int64_t at_z = row / x.results / y.results % z.results, image = row / x.results / y.results / z.results;
  for (int64_t done = 0; done < rows;) {
    const Range run{at_x, std::min(x.results, at_x + rows - done)};
    const float** entries = table + done;
    for (int64_t tap_z = 0; tap_z < z.taps; ++tap_z) {
      for (int64_t tap_y = 0; tap_y < y.taps; ++tap_y) {
        const int64_t from_z = at_z * z.stride + tap_z * z.dilation - z.before;
        const int64_t from_y = at_y * y.stride + tap_y * y.dilation - y.before;
        const bool inside = from_z >= 0 && from_z < z.size && from_y >= 0 && from_y < y.size;
        for (int64_t segment = 0; segment < std::ssize(inside_); ++segment, entries += rows) {
          if (inside)
            fill_run(input + image * image_step_ + from_z * z.step + from_y * y.step, segment, run, entries, spare);
          else
            std::fill_n(entries, run.end - run.begin, padding());
        }
      }
    }
    done += run.end - run.begin;
    at_x = 0;
    if (++at_y < y.results) continue;
    at_y = 0;
    if (++at_z < z.results) continue;
    at_z = 0;
    ++image;
  }
  return table;
}

}  // namespace camshaft::cpu
