// The scalar functions of elementwise programs, under the names that `Function` gives them, and conversions.
#pragma once
#include "moments.cuh"

template <class T>
DEVICE T highest() {
  if constexpr (is_real<T>)
    return infinity();
  else if constexpr (is_same<T, bool>)
    return true;
  else
    return T(~0ull >> (64 - 8 * sizeof(T) + is_signed<T>));
}
template <class T>
DEVICE T lowest() {
  if constexpr (is_real<T>)
    return -infinity();
  else
    return is_signed<T> ? T(-1 - highest<T>()) : T(0);
}

// Floats truncate and then saturate, with NaN as 0; integers wrap; half types round.
template <class To, class From>
DEVICE Computed<To> convert(From x) {
  if constexpr (is_half<To>) {
    f32 single = x;
    // Rounding to odd on the way keeps a wider number from being rounded twice.
    if constexpr (is_same<From, f64>) {
      single = __double2float_rz(x);
      if (single != x && x == x) single = __uint_as_float(__float_as_uint(single) | 1);
    }
    return widen(narrow<To>(single));
  } else if constexpr (is_real<From> && !is_real<To> && !is_same<To, bool>) {
    if (x != x) return 0;
    return x <= From(lowest<To>()) ? lowest<To>() : (x >= From(highest<To>()) ? highest<To>() : To(x));
  } else {
    return To(x);
  }
}

namespace fn {

// Signed overflow is undefined in C++, and wraps in a graph.
template <class T>
using Wrapping = typename Choose<is_real<T>, T, typename Choose<sizeof(T) == 8, u64, u32>::Type>::Type;

#define UNARY(name, expression) \
  template <class T>            \
  DEVICE T name(T x) {          \
    return expression;          \
  }
#define BINARY(name, expression) \
  template <class T>             \
  DEVICE T name(T a, T b) {      \
    return expression;           \
  }

BINARY(add, Wrapping<T>(a) + Wrapping<T>(b))
BINARY(sub, Wrapping<T>(a) - Wrapping<T>(b))
BINARY(mul, Wrapping<T>(a) * Wrapping<T>(b))
BINARY(min, a < b || a != a ? a : b)
BINARY(max, a > b || a != a ? a : b)
#if __CUDA_ARCH__ >= 800
DEVICE f32 min(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE f32 max(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif
BINARY(bit_and, a& b)
BINARY(bit_or, a | b)
BINARY(bit_xor, a ^ b)
BINARY(shift_left, u64(b) < 8 * sizeof(T) ? Wrapping<T>(a) << b : 0)
BINARY(shift_right, u64(b) < 8 * sizeof(T) ? a >> b : (a < T(0) ? -1 : 0))

UNARY(neg, -Wrapping<T>(x))
UNARY(abs, x < T(0) ? neg(x) : (x == T(0) ? T(0) : x))
UNARY(sign, x > T(0) ? T(1) : (x < T(0) ? T(-1) : x))
UNARY(relu, max(x, T(0)))
UNARY(floor, ::floor(x))
UNARY(ceil, ::ceil(x))
UNARY(round, ::rint(x))
UNARY(sqrt, ::sqrt(x))
UNARY(exp, ::exp(x))
UNARY(log, ::log(x))
UNARY(log1p, ::log1p(x))
UNARY(expm1, ::expm1(x))
UNARY(erf, ::erf(x))
UNARY(sigmoid, x < 0 ? ::exp(x) / (1 + ::exp(x)) : 1 / (1 + ::exp(-x)))
UNARY(gelu, x / 2 * (1 + ::erf(x * T(0.7071067811865476))))
UNARY(gelu_tanh, x / 2 * (1 + ::tanh(T(0.7978845608028654) * (x + T(0.044715) * x * x * x))))
UNARY(sin, ::sin(x))
UNARY(cos, ::cos(x))
UNARY(tan, ::tan(x))
UNARY(asin, ::asin(x))
UNARY(acos, ::acos(x))
UNARY(atan, ::atan(x))
UNARY(sinh, ::sinh(x))
UNARY(cosh, ::cosh(x))
UNARY(tanh, ::tanh(x))
UNARY(asinh, ::asinh(x))
UNARY(acosh, ::acosh(x))
UNARY(atanh, ::atanh(x))
UNARY(bit_not, ~x)
DEVICE bool bit_not(bool x) { return !x; }

template <class T>
DEVICE T div(T a, T b) {
  if constexpr (is_real<T>)
    return a / b;
  else
    return b == 0 ? 0 : (is_signed<T> && b == T(-1) ? neg(a) : a / b);
}
template <class T>
DEVICE T rem(T a, T b) {
  if constexpr (is_real<T>)
    return ::fmod(a, b);
  else
    return b == 0 || (is_signed<T> && b == T(-1)) ? 0 : a % b;
}
template <class T>
DEVICE T mod(T a, T b) {
  const T rest = rem(a, b);
  return rest != 0 && (rest < T(0)) != (b < T(0)) ? rest + b : rest;
}
template <class T>
DEVICE T pow(T a, T b) {
  if constexpr (is_real<T>) {
    return ::pow(a, b);
  } else {
    if (b < T(0)) return a == 1 || a == T(-1) ? (b % 2 != 0 ? a : 1) : 0;
    T power = 1;
    for (; b != 0; b /= 2, a = mul(a, a)) power = b % 2 != 0 ? mul(power, a) : power;
    return power;
  }
}

template <class T>
DEVICE bool equal(T a, T b) {
  return a == b;
}
template <class T>
DEVICE bool less(T a, T b) {
  return a < b;
}
template <class T>
DEVICE bool less_equal(T a, T b) {
  return a <= b;
}
template <class T>
DEVICE T where(bool condition, T a, T b) {
  return condition ? a : b;
}

#undef UNARY
#undef BINARY

}  // namespace fn

// Cheaper forms, for results that are about to be rounded to a half type.
namespace fast {

DEVICE f32 exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE f32 rough_tanh(f32 x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE f32 sigmoid(f32 x) { return __fdividef(1, 1 + exp2(x * -1.44269504f)); }

// The polynomial is a minimax fit to the erf form, 3e-5 off at most, where the usual two-term tanh form is 5e-4 off.
// The clamp stops the negative last term from turning the curve round.
DEVICE f32 gelu(f32 x) {
  const f32 square = fminf(x * x, 50.f), half = 0.5f * x;
  return half + half * rough_tanh(x * (0.7974455f + square * (0.03708201f - square * 0.00036545f)));
}
DEVICE f32 gelu_tanh(f32 x) { return 0.5f * x + 0.5f * x * rough_tanh(x * (0.79788456f + 0.03567741f * x * x)); }

}  // namespace fast

// The reductions: a value to start from, and a way to combine two.
struct Sum {
  template <class T>
  static DEVICE T start() {
    return 0;
  }
  template <class T>
  static DEVICE T combine(T a, T b) {
    return fn::add(a, b);
  }
};
struct Product {
  template <class T>
  static DEVICE T start() {
    return 1;
  }
  template <class T>
  static DEVICE T combine(T a, T b) {
    return fn::mul(a, b);
  }
};
struct Minimum {
  template <class T>
  static DEVICE T start() {
    return highest<T>();
  }
  template <class T>
  static DEVICE T combine(T a, T b) {
    return fn::min(a, b);
  }
};
struct Maximum {
  template <class T>
  static DEVICE T start() {
    return lowest<T>();
  }
  template <class T>
  static DEVICE T combine(T a, T b) {
    return fn::max(a, b);
  }
};

template <class T>
DEVICE T mean_of(T sum, int count) {
  return fn::div(sum, T(count));
}
