// Elementwise functions and conversions of tiles.
#pragma once

#include "cpu/simd/narrow.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

template <class Mask>
HWY_INLINE Floats zeros_and_ones(Mask mask) {
  return from_bits(hn::IfThenElseZero(hn::RebindMask(ints, mask), hn::Set(ints, 1)));
}

template <Function f>
HWY_INLINE Floats float_function(Floats a, Floats b, Floats c) {
  using enum Function;
  if constexpr (f == neg) return hn::Neg(a);
  if constexpr (f == abs) return hn::Abs(a);
  if constexpr (f == relu) return at_least(a, splat(0));
  if constexpr (f == floor) return hn::Floor(a);
  if constexpr (f == ceil) return hn::Ceil(a);
  if constexpr (f == round) return hn::Round(a);
  if constexpr (f == sqrt) return hn::Sqrt(a);
  if constexpr (f == exp) return HWY_NAMESPACE::exp(a);
  if constexpr (f == log) return HWY_NAMESPACE::log(a);
  if constexpr (f == erf) return HWY_NAMESPACE::erf(a);
  if constexpr (f == tanh) return HWY_NAMESPACE::tanh(a);
  if constexpr (f == add) return a + b;
  if constexpr (f == sub) return a - b;
  if constexpr (f == mul) return a * b;
  if constexpr (f == div) return a / b;
  if constexpr (f == min) return minimum(a, b);
  if constexpr (f == max) return maximum(a, b);
  if constexpr (f == equal) return zeros_and_ones(a == b);
  if constexpr (f == less) return zeros_and_ones(a < b);
  if constexpr (f == less_equal) return zeros_and_ones(a <= b);
  if constexpr (f == where) return hn::IfThenElse(hn::RebindMask(floats, bits(a) == hn::Zero(ints)), c, b);
}

template <Function f>
HWY_INLINE Floats integer_function(Floats a, Floats b, Floats) {
  if constexpr (f == Function::add) return from_bits(bits(a) + bits(b));
  if constexpr (f == Function::sub) return from_bits(bits(a) - bits(b));
  if constexpr (f == Function::mul) return from_bits(bits(a) * bits(b));
  if constexpr (f == Function::min) return from_bits(hn::Min(bits(a), bits(b)));
  if constexpr (f == Function::max) return from_bits(hn::Max(bits(a), bits(b)));
  if constexpr (f == Function::bit_and) return hn::And(a, b);
  if constexpr (f == Function::bit_or) return hn::Or(a, b);
  if constexpr (f == Function::bit_xor) return hn::Xor(a, b);
  if constexpr (f == Function::equal) return zeros_and_ones(bits(a) == bits(b));
  if constexpr (f == Function::less) return zeros_and_ones(bits(a) < bits(b));
  if constexpr (f == Function::less_equal) return zeros_and_ones(hn::Not(bits(b) < bits(a)));
}

HWY_INLINE Floats integer_to_float(Floats a, Floats, Floats) { return hn::ConvertTo(floats, bits(a)); }

/// Applies a function of 32-bit elements. The output may be one of the inputs.
template <Floats (*function)(Floats, Floats, Floats), int arguments>
void map_words(const Operation& operation) {
  const Operation o = operation;  // A copy cannot alias the stores.
  for (int64_t row = 0; row < o.rows; ++row) {
    // Arguments that the function lacks repeat the first, and are optimised away.
    const float* a = o.in[0].row<float>(row);
    const float* b = arguments > 1 ? o.in[1].row<float>(row) : a;
    const float* c = arguments > 2 ? o.in[2].row<float>(row) : a;
    auto* out = o.out.row<float>(row);
    int64_t i = 0;
    for (; i + lanes <= o.columns; i += lanes) store(function(load(a + i), load(b + i), load(c + i)), out + i);
    const int64_t rest = o.columns - i;
    if (rest > 0) store(function(load(a + i, rest), load(b + i, rest), load(c + i, rest)), out + i, rest);
  }
}

constexpr int activation_vectors = 4;

/// Applies a function that has a form for several vectors.
template <void (*several)(Floats (&)[activation_vectors]), void (*one)(Floats (&)[1])>
void map_activation(const Operation& operation) {
  constexpr int n = activation_vectors;
  const Operation o = operation;
  int64_t row = 0;
  // A product's narrow panel fills the vectors from two rows.
  for (; o.columns == n / 2 * lanes && row + 2 <= o.rows; row += 2) {
    Floats x[n];
    CAMSHAFT_EACH_VECTOR x[i] = load(o.in[0].row<float>(row + i % 2) + i / 2 * lanes);
    several(x);
    CAMSHAFT_EACH_VECTOR store(x[i], o.out.row<float>(row + i % 2) + i / 2 * lanes);
  }
  for (; row < o.rows; ++row) {
    const float* from = o.in[0].row<float>(row);
    auto* to = o.out.row<float>(row);
    int64_t done = 0;
    for (; done + n * lanes <= o.columns; done += n * lanes) {
      Floats x[n];
      CAMSHAFT_EACH_VECTOR x[i] = load(from + done + i * lanes);
      several(x);
      CAMSHAFT_EACH_VECTOR store(x[i], to + done + i * lanes);
    }
    for (; done < o.columns; done += lanes) {
      Floats x[] = {load(from + done, o.columns - done)};
      one(x);
      store(x[0], to + done, o.columns - done);
    }
  }
}

template <Function... listed>
Operator float_operator(Function function) {
  Operator found = nullptr;
  ((found = function == listed ? map_words<float_function<listed>, arity(listed)> : found), ...);
  return found;
}

template <Function... listed>
Operator integer_operator(Function function) {
  Operator found = nullptr;
  ((found = function == listed ? map_words<integer_function<listed>, 2> : found), ...);
  return found;
}

inline Operator find_function(Function function, DType dtype) {
  if (dtype == DType::f32 && function == Function::sigmoid) return map_activation<sigmoid, sigmoid>;
  if (dtype == DType::f32 && function == Function::gelu) return map_activation<gelu, gelu>;
  if (dtype == DType::f32 && function == Function::gelu_tanh) return map_activation<gelu_tanh, gelu_tanh>;
  using enum Function;
  if (dtype == DType::i32 && function != where)
    return integer_operator<add, sub, mul, min, max, bit_and, bit_or, bit_xor, equal, less, less_equal>(function);
  if (dtype != DType::i32 && dtype != DType::f32) return nullptr;
  return float_operator<neg, abs, relu, floor, ceil, round, sqrt, exp, log, erf, tanh, add, sub, mul, div, min, max,
                        equal, less, less_equal, where>(function);
}

template <class From, class To>
HWY_INLINE To plain_cast(From x) {
  return static_cast<To>(x);
}

template <class To>
HWY_INLINE To saturating_cast(float x) {
  constexpr float lowest = std::numeric_limits<To>::min(), highest = std::numeric_limits<To>::max();
  x = x == x ? x : 0;
  x = x > lowest ? x : lowest;
  return static_cast<To>(static_cast<int32_t>(x < highest ? x : highest));
}

/// A plain loop, which the compiler vectorises.
template <class From, class To, To (*function)(From) = plain_cast<From, To>>
void map_elements(const Operation& operation) {
  const Operation o = operation;
  for (int64_t row = 0; row < o.rows; ++row) {
    const From* from = o.in[0].row<From>(row);
    To* to = o.out.row<To>(row);
    for (int64_t i = 0; i < o.columns; ++i) to[i] = function(from[i]);
  }
}

inline Operator find_conversion(DType from, DType to) {
  using enum DType;
  const bool from_byte = from == u8 || from == boolean;
  if (from == i32 && to == f32) return map_words<integer_to_float, 1>;
  if (from == i32 && (to == u8 || to == i8)) return map_elements<int32_t, uint8_t>;
  if (from_byte && to == i16) return map_elements<uint8_t, int16_t>;
  if (from_byte && to == i32) return map_elements<uint8_t, int32_t>;
  if (from_byte && to == f32) return map_elements<uint8_t, float>;
  if (from == i8 && to == i16) return map_elements<int8_t, int16_t>;
  if (from == i8 && to == i32) return map_elements<int8_t, int32_t>;
  if (from == i8 && to == f32) return map_elements<int8_t, float>;
  if (from == f16 && to == f32) return map_elements<uint16_t, float, f16_to_float>;
  if (from == bf16 && to == f32) return map_elements<uint16_t, float, bf16_to_float>;
#if HWY_TARGET == HWY_AVX3
  if (from == f32 && to == bf16 && __builtin_cpu_supports("avx512bf16")) return round_to_bf16;
#endif
  if (from == f32 && to == bf16) return map_elements<float, uint16_t, float_to_bf16>;
  if (from == f32 && to == u8) return map_elements<float, uint8_t, saturating_cast<uint8_t>>;
  if (from == f32 && to == i8) return map_elements<float, int8_t, saturating_cast<int8_t>>;
  return nullptr;
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
