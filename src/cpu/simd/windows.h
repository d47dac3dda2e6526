// Depthwise convolution, pooling and Winograd's transforms, all vectorised over channels.
#pragma once

#include "cpu/simd/vector.h"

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
        const int64_t pixel = y * tile.line_pixels + x;
        if (x < tile.width)
          store(finished(d[x], tile.finish, pixel, channel, count), tile.out + pixel * tile.pixel_stride + channel,
                count);
      }
    }
  }
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
