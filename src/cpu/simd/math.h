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

/// The highest power's coefficient comes first.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  Floats sum = splat(first);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// 2^x for x below 127, with zero in place of subnormal results.
HWY_INLINE Floats quick_exp2(Floats x) {
  x = at_least(x, splat(-127));
  const Floats biased = x + splat(rounder + 127);
  const Floats fraction = x - (biased - splat(rounder + 127));
  return polynomial(fraction, 0.00132647844f, 0.00967153721f, 0.0555073395f, 0.240222424f, 0.693147004f, 1.0f) *
         from_bits(hn::ShiftLeft<23>(bits(biased)));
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

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats e = quick_exp2(hn::Abs(x) * splat(-log2_e));
  return hn::IfThenElse(x < splat(0), e, splat(1)) / (splat(1) + e);
}

HWY_INLINE Floats gelu(Floats x) {
  // The normal distribution's tail beyond |x|. Its logarithm is fitted up to 6, and keeps falling after that.
  const Floats tail = quick_exp2(polynomial(at_most(hn::Abs(x), splat(16)), -1.24319763e-06f, 2.05905053e-05f,
                                            -9.91212146e-05f, -0.000339530845f, 0.00731461681f, -0.0526583157f,
                                            -0.459159046f, -1.15111065f, -0.999999881f));
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr float slope = 1.59576912f;  // 2 sqrt(2 / pi), since (1 + tanh(u)) / 2 = sigmoid(2 u)
  return x * sigmoid(x * polynomial(x * x, slope * 0.044715f, slope));
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
