// Depthwise convolution and pooling over two spatial axes. A thread takes `width` channels of `pixels` outputs that lie
// side by side, and loads each input that their windows share only once.
#pragma once
#include "functions.cuh"

template <class Step>
DEVICE void window(const Step& step) {
  using Op = typename Step::Op;
  constexpr int width = Step::width, pixels = Step::pixels, taps_y = Step::window_y, taps_x = Step::window_x;
  constexpr int span = (pixels - 1) * Step::stride_x + (taps_x - 1) * Step::dilation_x + 1;
  const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
  const u32 vectors = Step::channels / width, runs = ceil_div(step.output_x(), pixels);
  const u32 line = index / vectors / runs, image = line / step.output_y();
  const int channel = index % vectors * width, first_x = index / vectors % runs * pixels;
  if (image >= step.images()) return wait_for_previous_kernel();
  const int top = line % step.output_y() * Step::stride_y - step.before_y(),
            left = first_x * Step::stride_x - step.before_x();
  const auto row_of = [&](int pixel) { return line * step.output_x() + min(first_x + pixel, step.output_x() - 1); };

  decltype(step.tap(0, 0)) taps[taps_y * taps_x];
  typename Step::EpilogueData data[pixels];
#pragma unroll
  for (int tap = 0; tap < taps_y * taps_x; ++tap) taps[tap] = step.tap(tap, channel);
#pragma unroll
  for (int pixel = 0; pixel < pixels; ++pixel) step.epilogue_weights(data[pixel], row_of(pixel), channel);
  wait_for_previous_kernel();

  Vector<f32, width> totals[pixels];
  int counts[pixels] = {};
#pragma unroll
  for (int pixel = 0; pixel < pixels; ++pixel) {
    step.epilogue_inputs(data[pixel], row_of(pixel), channel);
    for (f32& total : totals[pixel].values) total = Op::template start<f32>();
  }
#pragma unroll
  for (int tap_y = 0; tap_y < taps_y; ++tap_y) {
#pragma unroll
    for (int offset = 0; offset < span; ++offset) {
      const int y = top + tap_y * Step::dilation_y, x = left + offset;
      const bool inside = u32(y) < step.input_y() && u32(x) < step.input_x();
      decltype(step.input(0, 0, 0, 0)) values = {};
      if (inside) values = step.input(image, y, x, channel);
#pragma unroll
      for (int pixel = 0; pixel < pixels; ++pixel) {
        const int reach = offset - pixel * Step::stride_x, tap_x = reach / Step::dilation_x;
        if (reach < 0 || reach % Step::dilation_x != 0 || tap_x >= taps_x) continue;
        counts[pixel] += inside;
#pragma unroll
        for (int i = 0; i < width; ++i) {
          f32& total = totals[pixel][i];
          if constexpr (Step::has_weights)
            total += values[i] * taps[tap_y * taps_x + tap_x][i];
          else
            total = inside ? Op::combine(total, values[i]) : total;
        }
      }
    }
  }
#pragma unroll
  for (int pixel = 0; pixel < pixels; ++pixel) {
    for (f32& total : totals[pixel].values) total = Step::is_mean ? total / counts[pixel] : total;
    if (first_x + pixel < step.output_x())
      step.store(row_of(pixel), channel, step.epilogue(data[pixel], totals[pixel]));
  }
}
