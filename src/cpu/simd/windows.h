// Depthwise convolution, pooling and Winograd's transforms, all vectorised over channels.
#pragma once

#include "cpu/simd/narrow.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

enum class SweepKind : uint8_t { weighted, sum, max };
constexpr int sweep_pixels = 4;

/// Sweeps `vectors` vectors of `count` channels each, for `pixels` pixels.
template <SweepKind kind, int pixels, int vectors>
HWY_INLINE void sweep_tile(const Sweep& s, int64_t row, int64_t channel, int64_t count) {
  Floats sums[pixels][vectors];
#define CAMSHAFT_EACH_SUM \
  CAMSHAFT_UNROLL for (int p = 0; p < pixels; ++p) CAMSHAFT_UNROLL for (int v = 0; v < vectors; ++v)
  CAMSHAFT_EACH_SUM sums[p][v] = splat(kind == SweepKind::max ? -infinity : 0);
  const float* const* table = s.table + row;
  for (int64_t tap = 0; tap < s.taps; ++tap, table += s.rows) {
    CAMSHAFT_EACH_SUM {
      const Floats x = load(table[p] + channel + v * lanes, count);
      if constexpr (kind == SweepKind::weighted)
        sums[p][v] = hn::MulAdd(x, load(s.weights + (channel + v * lanes) * s.taps + tap * lanes), sums[p][v]);
      else
        sums[p][v] = kind == SweepKind::sum ? sums[p][v] + x : maximum(x, sums[p][v]);
    }
  }
  CAMSHAFT_EACH_SUM sums[p][v] = finished(sums[p][v], s.finish, row + p, channel + v * lanes, count);
#if HWY_TARGET == HWY_AVX3
  if (s.narrow.out_type == DType::bf16) {
    CAMSHAFT_EACH_SUM store_bf16(sums[p][v], s.narrow.out.row<uint16_t>(row + p) + channel + v * lanes, count);
    return;
  }
#endif
  if (s.narrow.out_type == DType::u8) {
    CAMSHAFT_UNROLL
    for (int p = 0; p < pixels; ++p)
      store_quantized(sums[p], s.narrow.rescaling.zero, s.narrow.out.row<uint8_t>(row + p) + channel, count);
    return;
  }
  CAMSHAFT_EACH_SUM store(sums[p][v], s.out + (row + p) * s.channels + channel + v * lanes, count);
#undef CAMSHAFT_EACH_SUM
}

template <SweepKind kind, int pixels>
HWY_INLINE void sweep_channels(const Sweep& s, int64_t row) {
  int64_t channel = 0;
  for (; channel + 2 * lanes <= s.channels; channel += 2 * lanes) sweep_tile<kind, pixels, 2>(s, row, channel, lanes);
  for (; channel < s.channels; channel += lanes) sweep_tile<kind, pixels, 1>(s, row, channel, s.channels - channel);
}

template <SweepKind kind>
void sweep(const Sweep& given) {
  const Sweep s = given;  // A copy cannot alias the stores.
  int64_t row = 0;
  for (; row + sweep_pixels <= s.rows; row += sweep_pixels) sweep_channels<kind, sweep_pixels>(s, row);
  for (; row < s.rows; ++row) sweep_channels<kind, 1>(s, row);
}

/// Stores `count` results as `Result`, which for 16 bits is bf16.
template <class Result>
HWY_INLINE void store_as(Floats x, Result* to, int64_t count, int zero) {
  if constexpr (std::is_same_v<Result, float>) store(x, to, count);
  if constexpr (std::is_same_v<Result, uint8_t>) store_bytes(nearest_byte(x, zero), to, count);
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::is_same_v<Result, uint16_t>) store_bf16(x, to, count);
#endif
}

/// `lines` lines of one vector of channels. Each input is loaded once, and added to all of the results that are under
/// way.
template <int window, int stride, int lines, class Result>
HWY_INLINE void slide_lines(const Slide& s, const Floats (&weights)[window][window], int64_t line, int64_t channel,
                            Result* out) {
#define CAMSHAFT_EACH_LINE CAMSHAFT_UNROLL for (int l = 0; l < lines; ++l)
  constexpr int under_way = (window + stride - 1) / stride, lines_read = window + (lines - 1) * stride;
  static constexpr float zeros[lanes] = {};
  const float* from[lines_read];
  int64_t steps[lines_read];
  CAMSHAFT_UNROLL
  for (int i = 0; i < lines_read; ++i) {
    const int64_t y = s.top + line * stride + i;
    const bool inside = y >= 0 && y < s.height;
    from[i] = inside ? s.image + y * s.line_step + std::max<int64_t>(s.left, 0) * s.step + channel : zeros;
    steps[i] = inside ? s.step : 0;
  }
  const int64_t count = s.channels - channel, out_line = s.line_pixels * s.channels;
  const Floats bias = s.finish.bias != nullptr ? load(s.finish.bias + channel, count) : splat(0);
  const Floats lowest = splat(s.finish.lowest), highest = splat(s.finish.highest);
  const bool clamps = s.finish.lowest != -infinity || s.finish.highest != infinity;
  out += line * out_line + channel;
  Floats sums[lines][under_way];
  CAMSHAFT_EACH_LINE CAMSHAFT_UNROLL for (Floats& sum : sums[l]) sum = bias;
  for (int64_t pixel = 1 - under_way, x = s.left; pixel < s.line_pixels; ++pixel) {
    CAMSHAFT_UNROLL
    for (int phase = 0; phase < stride; ++phase, ++x) {
      if (static_cast<uint64_t>(x) >= static_cast<uint64_t>(s.width)) continue;
      CAMSHAFT_UNROLL
      for (int i = 0; i < lines_read; ++i) {
        const Floats input = load(from[i]);
        from[i] += steps[i];
        CAMSHAFT_EACH_LINE {
          if (i < l * stride || i >= l * stride + window) continue;
          CAMSHAFT_UNROLL
          for (int age = 0; age * stride + phase < window; ++age)
            sums[l][age] = hn::MulAdd(input, weights[i - l * stride][age * stride + phase], sums[l][age]);
        }
      }
    }
    if (pixel >= 0) {
      if (clamps) {
        CAMSHAFT_EACH_LINE sums[l][under_way - 1] = at_most(at_least(sums[l][under_way - 1], lowest), highest);
      }
      CAMSHAFT_EACH_LINE store_as(sums[l][under_way - 1], out + l * out_line, count, s.narrow.rescaling.zero);
      out += s.channels;
    }
    CAMSHAFT_EACH_LINE {
      CAMSHAFT_UNROLL
      for (int age = under_way - 1; age > 0; --age) sums[l][age] = sums[l][age - 1];
      sums[l][0] = bias;
    }
  }
#undef CAMSHAFT_EACH_LINE
}

/// Does as many of the lines from `line` on as it can `together` at a time, and the rest fewer at a time.
template <int window, int stride, int together, class Result>
HWY_INLINE void slide_channels(const Slide& s, const Floats (&weights)[window][window], int64_t line, int64_t channel,
                               Result* out) {
  for (; line + together <= s.lines; line += together)
    slide_lines<window, stride, together>(s, weights, line, channel, out);
  if constexpr (together > 1) slide_channels<window, stride, together - 1>(s, weights, line, channel, out);
}

template <int window, int stride, class Result>
void slide_into(const Slide& given, Result* out) {
  const Slide s = given;  // A copy cannot alias the stores.
  // A larger window's sums fill the registers with one line.
  constexpr int together = window == 3 ? slide_height : 1;
  for (int64_t channel = 0; channel < s.channels; channel += lanes) {
    Floats weights[window][window];
    CAMSHAFT_UNROLL
    for (int i = 0; i < window; ++i) {
      CAMSHAFT_UNROLL
      for (int j = 0; j < window; ++j)
        weights[i][j] = load(s.weights + channel * window * window + (i * window + j) * lanes);
    }
    slide_channels<window, stride, together>(s, weights, 0, channel, out);
  }
}

template <int window, int stride>
void slide(const Slide& s) {
#if HWY_TARGET == HWY_AVX3
  if (s.narrow.out_type == DType::bf16) return slide_into<window, stride>(s, s.narrow.out.row<uint16_t>(0));
#endif
  if (s.narrow.out_type == DType::u8) return slide_into<window, stride>(s, s.narrow.out.row<uint8_t>(0));
  slide_into<window, stride>(s, s.out);
}

inline Slider find_slider(int64_t window, int64_t stride) {
  if (window == 3 && stride <= 2) return stride == 1 ? slide<3, 1> : slide<3, 2>;
  if (window == 5 && stride <= 2) return stride == 1 ? slide<5, 1> : slide<5, 2>;
  return window == 7 && stride == 1 ? slide<7, 1> : nullptr;
}

/// Winograd's input transform along one axis, in place.
HWY_INLINE void spread(Floats (&d)[4]) {
  const Floats d1 = d[1], d2 = d[2];
  d[0] = d2 - d[0];
  d[1] = d2 + d1;
  d[2] = d2 - d1;
  d[3] = d[3] - d1;
}

HWY_INLINE void spread(Floats (&d)[6]) {
  constexpr float a = winograd_near, b = winograd_far;
  const Floats near_even = hn::MulAdd(splat(-b * b), d[2], d[4]), near_odd = hn::MulAdd(splat(-b * b), d[1], d[3]);
  const Floats far_even = hn::MulAdd(splat(-a * a), d[2], d[4]), far_odd = hn::MulAdd(splat(-a * a), d[1], d[3]);
  d[0] = hn::MulAdd(splat(a * a * b * b), d[0], hn::MulAdd(splat(-a * a - b * b), d[2], d[4]));
  d[5] = hn::MulAdd(splat(a * a * b * b), d[1], hn::MulAdd(splat(-a * a - b * b), d[3], d[5]));
  d[1] = hn::MulAdd(splat(a), near_odd, near_even);
  d[2] = hn::NegMulAdd(splat(a), near_odd, near_even);
  d[3] = hn::MulAdd(splat(b), far_odd, far_even);
  d[4] = hn::NegMulAdd(splat(b), far_odd, far_even);
}

/// The output transform along one axis, which leaves its results in all but the last two places.
HWY_INLINE void collect(Floats (&d)[4]) {
  d[0] = d[0] + d[1] + d[2];
  d[1] = d[1] - d[2] + d[3];
}

HWY_INLINE void collect(Floats (&d)[6]) {
  constexpr float a = winograd_near, b = winograd_far;
  const Floats near_even = d[1] + d[2], near_odd = d[1] - d[2], far_even = d[3] + d[4], far_odd = d[3] - d[4];
  d[0] = d[0] + near_even + far_even;
  d[1] = hn::MulAdd(splat(a), near_odd, splat(b) * far_odd);
  d[2] = hn::MulAdd(splat(a * a), near_even, splat(b * b) * far_even);
  d[3] = hn::MulAdd(splat(a * a * a), near_odd, hn::MulAdd(splat(b * b * b), far_odd, d[5]));
}

template <int m>
void winograd_input(const float* const* table, int64_t table_stride, int64_t channels, float* planes,
                    int64_t plane_stride) {
  constexpr int n = m + 2;
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    Floats half_done[n][n], d[n];
    for (int y = 0; y < n; ++y) {
      CAMSHAFT_UNROLL
      for (int x = 0; x < n; ++x) d[x] = load(table[(y * n + x) * table_stride] + channel, channels - channel);
      spread(d);
      CAMSHAFT_UNROLL
      for (int x = 0; x < n; ++x) half_done[x][y] = d[x];
    }
    for (int x = 0; x < n; ++x) {
      CAMSHAFT_UNROLL
      for (int y = 0; y < n; ++y) d[y] = half_done[x][y];
      spread(d);
      CAMSHAFT_UNROLL
      for (int y = 0; y < n; ++y) store(d[y], planes + (y * n + x) * plane_stride + channel);
    }
  }
}

template <int m>
void winograd_output(const float* planes, int64_t plane_stride, const WinogradRoutines::Tile& given) {
  constexpr int n = m + 2;
  const WinogradRoutines::Tile tile = given;
  for (int64_t channel = 0; channel < tile.channels; channel += lanes) {
    Floats half_done[m][n], d[n];
    for (int x = 0; x < n; ++x) {
      CAMSHAFT_UNROLL
      for (int y = 0; y < n; ++y) d[y] = load(planes + (y * n + x) * plane_stride + channel);
      collect(d);
      CAMSHAFT_UNROLL
      for (int y = 0; y < m; ++y) half_done[y][x] = d[y];
    }
    const int64_t count = tile.channels - channel;
    for (int64_t y = 0; y < tile.height; ++y) {
      CAMSHAFT_UNROLL
      for (int x = 0; x < n; ++x) d[x] = half_done[y][x];
      collect(d);
      CAMSHAFT_UNROLL
      for (int x = 0; x < m; ++x) {
        float* to = tile.out + (y * tile.out_pixels + x) * tile.pixel_stride + channel;
        if (x < tile.width) store(finished(d[x], tile.finish, y * tile.line_pixels + x, channel, count), to, count);
      }
    }
  }
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
