// The scalar functions, and their application to whole tensors.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "reference/kernels.h"

namespace camshaft::reference {
namespace {

int64_t wrapped(uint64_t bits) { return static_cast<int64_t>(bits); }

int64_t integer_power(int64_t base, int64_t exponent, bool has_sign) {
  if (has_sign && exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  uint64_t result = 1, square = base;
  for (uint64_t rest = exponent; rest != 0; rest >>= 1, square *= square) {
    if (rest % 2 != 0) result *= square;
  }
  return wrapped(result);
}

int64_t integer_division(Function function, int64_t a, int64_t b, bool has_sign) {
  const uint64_t x = a, y = b;
  if (b == 0) return 0;
  if (!has_sign) return wrapped(function == Function::div ? x / y : x % y);
  // The processor traps on the lowest number over -1.
  if (b == -1) return function == Function::div ? wrapped(-x) : 0;
  if (function == Function::div) return a / b;
  const int64_t rest = a % b;
  return function == Function::mod && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
void compute_row(Function function, DType dtype, const T* a, const T* b, T* to, int64_t count) {
  const auto each = [&](auto scalar) {
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(scalar(a[i], b[i]));
  };
  if constexpr (std::is_same_v<T, float>) {
    // Loading an engine folds scales and biases into its weights with these.
    switch (function) {
      case Function::add: return each([](T x, T y) { return x + y; });
      case Function::sub: return each([](T x, T y) { return x - y; });
      case Function::mul: return each([](T x, T y) { return x * y; });
      case Function::div: return each([](T x, T y) { return x / y; });
      default: break;
    }
  }
  using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  each([&](Wide x, Wide y) { return compute(function, dtype, x, y); });
}

/// `count` elements of `x` as `T`: in place if they lie so, and otherwise in `buffer`. The stride is 0 or 1.
template <class T>
const T* read_row(const Tensor& x, int64_t start, int64_t stride, int64_t count, T* buffer) {
  if (stride != 0 && x.dtype() == dtype_of<T>()) return static_cast<const T*>(x.data()) + start;
  const char* from = static_cast<const char*>(x.data()) + start * size_of(x.dtype());
  convert(x.dtype(), from, dtype_of<T>(), buffer, stride == 0 ? 1 : count);
  if (stride == 0) std::fill_n(buffer + 1, count - 1, T{buffer[0]});
  return buffer;
}

template <class T>
void compute_all(Function function, const Tensor& a, const Tensor& b, Tensor& result) {
  constexpr int64_t chunk = 1024;
  std::array<T, chunk> left, right, computed;
  const Shape& shape = result.shape();
  const bool in_place = result.dtype() == dtype_of<T>();
  const size_t element_size = size_of(result.dtype());
  char* to = static_cast<char*>(result.data());
  for (Rows row(shape, {broadcast_strides(a.shape(), shape), broadcast_strides(b.shape(), shape)}); row; row.next()) {
    for (int64_t done = 0; done < row.length(); done += chunk) {
      const int64_t count = std::min(chunk, row.length() - done);
      const T* x = read_row(a, row.start(0) + done * row.stride(0), row.stride(0), count, left.data());
      const T* y = read_row(b, row.start(1) + done * row.stride(1), row.stride(1), count, right.data());
      compute_row(function, a.dtype(), x, y, in_place ? reinterpret_cast<T*>(to) : computed.data(), count);
      if (!in_place) convert(dtype_of<T>(), computed.data(), result.dtype(), to, count);
      to += count * element_size;
    }
  }
}

void compare_strings(const Tensor& a, const Tensor& b, Tensor& result) {
  const Tensor x = broadcast(a, result.shape()), y = broadcast(b, result.shape());
  const std::span<bool> to = result.values<bool>();
  for (size_t i = 0; i < to.size(); ++i) to[i] = x.values<std::string>()[i] == y.values<std::string>()[i];
}

}  // namespace

double compute(Function function, DType dtype, double a, double b) {
  using namespace std::numbers;
  switch (function) {
    case Function::neg: return -a;
    case Function::abs: return std::fabs(a);
    case Function::sign: return a > 0 ? 1 : (a < 0 ? -1 : a);
    case Function::relu: return a < 0 ? 0 : a;
    case Function::floor: return std::floor(a);
    case Function::ceil: return std::ceil(a);
    case Function::round: return std::nearbyint(a);
    case Function::sqrt: return std::sqrt(a);
    case Function::exp: return std::exp(a);
    case Function::log: return std::log(a);
    case Function::log1p: return std::log1p(a);
    case Function::expm1: return std::expm1(a);
    case Function::erf: return std::erf(a);
    case Function::sigmoid: return 1 / (1 + std::exp(-a));
    case Function::gelu: return a / 2 * std::erfc(-a / sqrt2);
    case Function::gelu_tanh: return a / 2 * (1 + std::tanh(sqrt2 * inv_sqrtpi * (a + 0.044715 * a * a * a)));
    case Function::sin: return std::sin(a);
    case Function::cos: return std::cos(a);
    case Function::tan: return std::tan(a);
    case Function::asin: return std::asin(a);
    case Function::acos: return std::acos(a);
    case Function::atan: return std::atan(a);
    case Function::sinh: return std::sinh(a);
    case Function::cosh: return std::cosh(a);
    case Function::tanh: return std::tanh(a);
    case Function::asinh: return std::asinh(a);
    case Function::acosh: return std::acosh(a);
    case Function::atanh: return std::atanh(a);
    case Function::add: return a + b;
    case Function::sub: return a - b;
    case Function::mul: return a * b;
    case Function::div: return a / b;
    case Function::mod: {
      const double rest = std::fmod(a, b);
      return rest == 0 ? std::copysign(0.0, b) : ((rest < 0) != (b < 0) ? rest + b : rest);
    }
    case Function::rem: return std::fmod(a, b);
    case Function::pow: return std::pow(a, b);
    case Function::min: return a < b || std::isnan(a) ? a : b;
    case Function::max: return a > b || std::isnan(a) ? a : b;
    case Function::equal: return a == b;
    case Function::less: return a < b;
    case Function::less_equal: return a <= b;
    default: unsupported("{} is not defined on {}", function, dtype);
  }
}

int64_t compute(Function function, DType dtype, int64_t a, int64_t b) {
  const bool has_sign = dtype != DType::u64;  // narrower unsigned numbers are never negative as int64_t
  const uint64_t x = a, y = b;
  const bool less = has_sign ? a < b : x < y, negative = has_sign && a < 0;
  switch (function) {
    case Function::neg: return wrapped(-x);
    case Function::abs: return negative ? wrapped(-x) : a;
    case Function::sign: return negative ? -1 : a != 0;
    case Function::relu: return negative ? 0 : a;
    case Function::floor:
    case Function::ceil:
    case Function::round: return a;
    case Function::bit_not: return dtype == DType::boolean ? a == 0 : ~a;
    case Function::add: return wrapped(x + y);
    case Function::sub: return wrapped(x - y);
    case Function::mul: return wrapped(x * y);
    case Function::div:
    case Function::mod:
    case Function::rem: return integer_division(function, a, b, has_sign);
    case Function::pow: return integer_power(a, b, has_sign);
    case Function::min: return less ? a : b;
    case Function::max: return less ? b : a;
    case Function::bit_and: return a & b;
    case Function::bit_or: return a | b;
    case Function::bit_xor: return a ^ b;
    case Function::shift_left: return y < 64 ? wrapped(x << y) : 0;
    case Function::shift_right: return has_sign ? a >> std::min<uint64_t>(y, 63) : (y < 64 ? wrapped(x >> y) : 0);
    case Function::equal: return a == b;
    case Function::less: return less;
    case Function::less_equal: return less || a == b;
    default: unsupported("{} is not defined on {}", function, dtype);
  }
}

Tensor elementwise(Function function, const Tensors& inputs) {
  if (function == Function::where) return where(inputs[0], inputs[1], inputs[2]);
  const Tensor &a = inputs.front(), &b = inputs.back();
  const DType dtype = a.dtype();
  Tensor result =
      Tensor::uninitialized(is_comparison(function) ? DType::boolean : dtype, common_shape(a.shape(), b.shape()));
  if (dtype == DType::string && function == Function::equal)
    compare_strings(a, b, result);
  else if (dtype == DType::f64)
    compute_all<double>(function, a, b, result);
  else if (is_floating(dtype))
    compute_all<float>(function, a, b, result);
  else
    compute_all<int64_t>(function, a, b, result);
  return result;
}

}  // namespace camshaft::reference
