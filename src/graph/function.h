// The scalar functions that elementwise nodes and fused programs apply.
#pragma once

#include "base/dtype.h"

namespace camshaft {

/// Integers wrap. NaN propagates through every function, `min`, `max` and `relu` included. Floats narrower than f32
/// are computed in f32.
enum class Function : uint8_t {
  // One argument.
  neg,
  abs,
  sign,
  relu,
  floor,
  ceil,
  round,  ///< halves go to the even neighbour
  sqrt,
  exp,
  log,
  log1p,
  expm1,
  erf,
  sigmoid,
  gelu,       ///< x / 2 * (1 + erf(x / sqrt(2)))
  gelu_tanh,  ///< x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)))
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  bit_not,  ///< logical on booleans, as are the other bit functions
  // Two arguments of one type.
  add,
  sub,
  mul,
  div,  ///< integers truncate towards zero, and give 0 for a divisor of 0
  mod,  ///< has the sign of the divisor; for integers, 0 for a divisor of 0
  rem,  ///< has the sign of the dividend; for integers, 0 for a divisor of 0
  pow,  ///< an integer to a negative power truncates towards zero
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,   ///< a count outside the type's width shifts every bit out
  shift_right,  ///< likewise
  equal,
  less,
  less_equal,
  // A boolean, and two arguments of one type.
  where,
};

std::span<const std::string_view> enum_names(Function);
std::string_view to_string(Function function);

constexpr int arity(Function f) { return f < Function::add ? 1 : (f < Function::where ? 2 : 3); }
constexpr bool is_comparison(Function f) { return f >= Function::equal && f <= Function::less_equal; }
/// Whether the function is defined on arguments of this type.
bool accepts(Function function, DType dtype);

}  // namespace camshaft
