// Softmax and normalisation along rows.
#pragma once

#include "cpu/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

/// Scales and masks a row in place, and returns its largest element, or 0 in place of minus infinity.
HWY_INLINE float prepare_scores(float* x, const float* mask, int64_t columns, Floats scale) {
  Floats largest = splat(-infinity);
  int64_t i = 0;
  for (; i + lanes <= columns; i += lanes) {
    const Floats t = mask != nullptr ? hn::MulAdd(load(x + i), scale, load(mask + i)) : load(x + i) * scale;
    store(t, x + i);
    largest = hn::Max(largest, t);
  }
  if (const int64_t rest = columns - i; rest > 0) {
    const Floats t = hn::MulAdd(load(x + i, rest), scale, mask != nullptr ? load(mask + i, rest) : splat(0));
    store(t, x + i, rest);
    largest = hn::IfThenElse(hn::FirstN(floats, rest), hn::Max(largest, t), largest);
  }
  const float result = hn::GetLane(hn::MaxOfLanes(floats, largest));
  return result == -infinity ? 0 : result;
}

inline void exponentials(const Exponentials& given) {
  constexpr int together = 4;
  const Exponentials e = given;  // A copy cannot alias the stores.
  // Finding all of the maxima first lets the processor overlap the rows.
  for (int64_t row = 0; row < e.rows; ++row) {
    const float* mask = e.mask == nullptr ? nullptr : e.mask + row * e.mask_stride;
    e.sums[row] = prepare_scores(e.x + row * e.stride, mask, e.columns, splat(e.scale));
  }
  for (int64_t row = 0; row < e.rows; ++row) {
    float* x = e.x + row * e.stride;
    const Floats largest = splat(e.sums[row]);
    Floats sum = splat(0);
    int64_t i = 0;
    for (; i + together * lanes <= e.columns; i += together * lanes) {
      Floats terms[together];
      CAMSHAFT_UNROLL
      for (int v = 0; v < together; ++v) terms[v] = (load(x + i + v * lanes) - largest) * splat(log2_e);
      quick_exp2(terms);
      CAMSHAFT_UNROLL
      for (int v = 0; v < together; ++v) {
        store(terms[v], x + i + v * lanes);
        sum += terms[v];
      }
    }
    for (; i + lanes <= e.columns; i += lanes) {
      const Floats term = quick_exp2((load(x + i) - largest) * splat(log2_e));
      store(term, x + i);
      sum += term;
    }
    if (const int64_t rest = e.columns - i; rest > 0) {
      const Floats term = quick_exp2((load(x + i, rest) - largest) * splat(log2_e));
      store(term, x + i, rest);
      sum += hn::IfThenElseZero(hn::FirstN(floats, rest), term);
    }
    e.sums[row] = sum_of(sum);
  }
}

inline void scale_rows(float* x, int64_t stride, int64_t rows, int64_t columns, const float* factors) {
  for (int64_t row = 0; row < rows; ++row, x += stride) {
    const Floats factor = splat(factors[row]);
    for (int64_t i = 0; i < columns; i += lanes) store(load(x + i, columns - i) * factor, x + i, columns - i);
  }
}

template <bool largest>
float extreme(const float* x, int64_t count) {
  const auto better = [](Floats a, Floats b) HWY_ATTR { return largest ? maximum(a, b) : minimum(a, b); };
  constexpr int n = 4;
  Floats best[n];
  CAMSHAFT_EACH_VECTOR best[i] = splat(x[0]);
  int64_t done = 0;
  for (; done + n * lanes <= count; done += n * lanes) {
    CAMSHAFT_EACH_VECTOR best[i] = better(best[i], load(x + done + i * lanes));
  }
  Floats all = better(better(best[0], best[1]), better(best[2], best[3]));
  for (; done < count; done += lanes) {
    const auto present = hn::FirstN(floats, std::min(count - done, lanes));
    all = hn::IfThenElse(present, better(all, load(x + done, count - done)), all);
  }
  if (!hn::AllFalse(floats, hn::IsNaN(all))) return NAN;
  return hn::GetLane(largest ? hn::MaxOfLanes(floats, all) : hn::MinOfLanes(floats, all));
}

/// The mean of x - shift, or of its square.
template <bool squared>
HWY_INLINE float mean_of(const float* x, int64_t count, Floats shift) {
  constexpr int together = 4;
  Floats sums[together] = {splat(0), splat(0), splat(0), splat(0)};
  int64_t i = 0;
  for (; i + together * lanes <= count; i += together * lanes) {
    CAMSHAFT_UNROLL
    for (int j = 0; j < together; ++j) {
      const Floats d = load(x + i + j * lanes) - shift;
      sums[j] = squared ? hn::MulAdd(d, d, sums[j]) : sums[j] + d;
    }
  }
  for (; i < count; i += lanes) {
    const Floats d = hn::IfThenElseZero(hn::FirstN(floats, std::min(count - i, lanes)), load(x + i, count - i) - shift);
    sums[0] = squared ? hn::MulAdd(d, d, sums[0]) : sums[0] + d;
  }
  return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3])) / static_cast<float>(count);
}

inline void normalize(float* x, int64_t count, float epsilon, bool center) {
  // Summing differences from one element keeps the mean accurate where it dwarfs the deviation.
  const Floats mean = splat(center ? x[0] + mean_of<false>(x, count, splat(x[0])) : 0);
  const Floats factor = splat(1 / std::sqrt(mean_of<true>(x, count, mean) + epsilon));
  for (int64_t i = 0; i < count; i += lanes) store((load(x + i, count - i) - mean) * factor, x + i, count - i);
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
