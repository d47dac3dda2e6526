// Transcendental functions, right over the whole range of floats. The polynomials are minimax fits.
#pragma once

#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

constexpr float log2_e = 1.44269504f;
// ln 2, in two parts of which the first has few bits, so that its small multiples are exact.
constexpr float ln2_high = 0.693359375f, ln2_low = -2.12194440e-4f;
/// Adding this to a small number rounds it to an integer, which the sum's lowest bits then hold.
constexpr float rounder = 12582912.0f;

// The forms that take several vectors interleave their steps. One vector's steps wait for each other, and the processor
// does not look far enough ahead to overlap long functions by itself.
#define CAMSHAFT_EACH_VECTOR CAMSHAFT_UNROLL for (int i = 0; i < n; ++i)

/// Replaces each vector. The highest power's coefficient comes first.
template <int n, int terms>
HWY_INLINE void polynomials(Floats (&x)[n], const float (&coefficients)[terms]) {
  Floats sums[n];
  CAMSHAFT_EACH_VECTOR sums[i] = splat(coefficients[0]);
  CAMSHAFT_UNROLL
  for (int term = 1; term < terms; ++term) {
    CAMSHAFT_EACH_VECTOR sums[i] = hn::MulAdd(sums[i], x[i], splat(coefficients[term]));
  }
  CAMSHAFT_EACH_VECTOR x[i] = sums[i];
}

template <class... Coefficients>
HWY_INLINE Floats polynomial(Floats x, Coefficients... coefficients) {
  Floats one[] = {x};
  polynomials(one, {coefficients...});
  return one[0];
}

/// 2^x for x below 127, with zero in place of subnormal results.
template <int n>
HWY_INLINE void quick_exp2(Floats (&x)[n]) {
  Floats biased[n];
  CAMSHAFT_EACH_VECTOR x[i] = at_least(x[i], splat(-127));
  CAMSHAFT_EACH_VECTOR biased[i] = x[i] + splat(rounder + 127);
  CAMSHAFT_EACH_VECTOR x[i] -= biased[i] - splat(rounder + 127);
  polynomials(x, {0.00132647844f, 0.00967153721f, 0.0555073395f, 0.240222424f, 0.693147004f, 1.0f});
  CAMSHAFT_EACH_VECTOR x[i] *= from_bits(hn::ShiftLeft<23>(bits(biased[i])));
}

HWY_INLINE Floats quick_exp2(Floats x) {
  Floats one[] = {x};
  quick_exp2(one);
  return one[0];
}

HWY_INLINE Floats exp(Floats x) {
  x = at_most(at_least(x, splat(-105)), splat(89));
  const Floats rounded = hn::MulAdd(x, splat(log2_e), splat(rounder));
  const Floats n = rounded - splat(rounder);
  const Floats r = hn::NegMulAdd(n, splat(ln2_low), hn::NegMulAdd(n, splat(ln2_high), x));
  const Floats y = polynomial(r, 0.00138146023f, 0.00836874824f, 0.041668389f, 0.166665196f, 0.49999994f, 1.0f, 1.0f);
  // 2^n itself may be out of range, so it is applied in two halves.
  const Integers biased = bits(rounded) - bits(splat(rounder)) + hn::Set(ints, 2 * 127);
  const Integers half = hn::ShiftRight<1>(biased);
  return y * from_bits(hn::ShiftLeft<23>(half)) * from_bits(hn::ShiftLeft<23>(biased - half));
}

HWY_INLINE Floats log(Floats x) {
  const auto subnormal = x < splat(0x1p-126f);
  const Integers scaled = bits(hn::IfThenElse(subnormal, x * splat(0x1p23f), x));
  // x = 2^e (1 + m), with 1 + m between sqrt(1/2) and sqrt(2).
  const Integers exponent = hn::ShiftRight<23>(scaled - bits(splat(0.707106781f)));
  const Floats m = from_bits(scaled - hn::ShiftLeft<23>(exponent)) - splat(1);
  const Floats e = hn::ConvertTo(floats, exponent) - hn::IfThenElseZero(subnormal, splat(23));
  const Floats tail = polynomial(m, -0.0763467923f, 0.127619863f, -0.131603107f, 0.142017141f, -0.166233405f,
                                 0.200012282f, -0.250008225f, 0.333333313f, -0.5f);
  const Floats y = hn::MulAdd(e, splat(ln2_high), m + hn::MulAdd(tail, m * m, e * splat(ln2_low)));
  const Floats special = hn::IfThenElse(x == splat(0), splat(-infinity), splat(NAN));
  return hn::IfThenElse(x > splat(0), hn::IfThenElse(x == splat(infinity), x, y), special);
}

HWY_INLINE Floats erf(Floats x) {
  const Floats a = at_most(hn::Abs(x), splat(4));
  const Floats near = a * polynomial(a * a, 7.8536541e-05f, -0.000801013724f, 0.00518832216f, -0.0268538091f,
                                     0.112835854f, -0.37612626f, 1.12837911f);
  const Floats log2_erfc = polynomial(a, 0.000222517134f, -0.00380739081f, 0.0297646429f, -0.145198092f, -0.924644589f,
                                      -1.62369573f, -0.00105805357f);
  return hn::CopySign(hn::IfThenElse(a < splat(1), near, splat(1) - quick_exp2(log2_erfc)), x);
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats a = at_most(hn::Abs(x), splat(10)), square = a * a;
  const Floats near =
      a * polynomial(square, -0.00570476335f, 0.020638898f, -0.0537396595f, 0.133314416f, -0.333332807f, 1.0f);
  const Floats far = splat(1) - splat(2) / (quick_exp2(a * splat(2 * log2_e)) + splat(1));
  return hn::CopySign(hn::IfThenElse(a < splat(0.625f), near, far), x);
}

template <int n>
HWY_INLINE void sigmoid(Floats (&x)[n]) {
  Floats e[n];
  CAMSHAFT_EACH_VECTOR e[i] = hn::Abs(x[i]) * splat(-log2_e);
  quick_exp2(e);
  CAMSHAFT_EACH_VECTOR x[i] = hn::IfThenElse(x[i] < splat(0), e[i], splat(1)) / (splat(1) + e[i]);
}

template <int n>
HWY_INLINE void gelu(Floats (&x)[n]) {
  // The normal distribution's tail beyond |x|. Its logarithm is fitted up to 6, and keeps falling after that.
  Floats tail[n];
  CAMSHAFT_EACH_VECTOR tail[i] = at_most(hn::Abs(x[i]), splat(16));
  polynomials(tail, {-1.24319763e-06f, 2.05905053e-05f, -9.91212146e-05f, -0.000339530845f, 0.00731461681f,
                     -0.0526583157f, -0.459159046f, -1.15111065f, -0.999999881f});
  quick_exp2(tail);
  CAMSHAFT_EACH_VECTOR x[i] *= hn::IfThenElse(x[i] < splat(0), tail[i], splat(1) - tail[i]);
}

template <int n>
HWY_INLINE void gelu_tanh(Floats (&x)[n]) {
  constexpr float slope = 1.59576912f;  // 2 sqrt(2 / pi), since (1 + tanh(u)) / 2 = sigmoid(2 u)
  Floats gate[n];
  CAMSHAFT_EACH_VECTOR gate[i] = x[i] * polynomial(x[i] * x[i], slope * 0.044715f, slope);
  sigmoid(gate);
  CAMSHAFT_EACH_VECTOR x[i] *= gate[i];
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
