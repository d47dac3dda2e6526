// The moments of rows, by which products do a norm's work: see plan/norms.h. A row has a sum and a sum of squares for
// each band of 32 columns. Taking E[x^2] - E[x]^2 in f32 holds until the mean nears 1,000 deviations, long after a half
// type has lost the row.
#pragma once
#include "values.cuh"

// x * scale + shift is normalised.
struct RowScale {
  f32 scale, shift;
};

struct RowMoments {
  const f32* first;  // band
  int rows;          // pairs from one band to the next
};

// The share of a row's moments that one of `Lanes` neighbouring threads loads.
template <class Norm, int Lanes>
struct MomentShare {
  static constexpr int bands = Norm::width / 32, count = (bands + Lanes - 1) / Lanes;
  float2 values[count];

  DEVICE void load(RowMoments row) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int band = i * Lanes + threadIdx.x % Lanes;
      values[i] = (i + 1) * Lanes <= bands || band < bands ? reinterpret_cast<const float2*>(row.first)[band * row.rows]
                                                           : float2{};
    }
  }

  DEVICE RowScale combine() const {
    f32 sum = 0, squares = 0;
#pragma unroll
    for (const float2 band : values) sum += band.x, squares += band.y;
#pragma unroll
    for (int mask = 1; mask < Lanes; mask *= 2)
      sum += __shfl_xor_sync(~0u, sum, mask), squares += __shfl_xor_sync(~0u, squares, mask);
    const f32 mean = Norm::center ? sum * (1.f / Norm::width) : 0,
              variance = squares * (1.f / Norm::width) - mean * mean;
    const f32 scale = rsqrtf((variance < 0 ? 0 : variance) + Norm::epsilon());
    return {scale, -mean * scale};
  }
};

// For a thread that works alone.
template <class Norm>
DEVICE RowScale row_scale(RowMoments row) {
  MomentShare<Norm, 1> share;
  share.load(row);
  return share.combine();
}

// Adds up a band that `Lanes` neighbouring threads hold. The even ones get the sum and the odd ones that of squares.
template <int Lanes, int Width>
DEVICE f32 band_moment(const Vector<f32, Width>& values) {
  f32 sum = 0, squares = 0;
#pragma unroll
  for (const f32 x : values.values) sum += x, squares += x * x;
  const bool is_odd = threadIdx.x % 2;
  f32 moment = (is_odd ? squares : sum) + __shfl_xor_sync(~0u, is_odd ? sum : squares, 1);
#pragma unroll
  for (int mask = 2; mask < Lanes; mask *= 2) moment += __shfl_xor_sync(~0u, moment, mask);
  return moment;
}
