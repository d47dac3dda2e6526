// Host functions on numbers.
#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

#include "reference/calls.h"
#include "reference/kernels.h"

namespace camshaft::reference {
namespace {

/// The determinant, by Gaussian elimination with partial pivoting, which overwrites the matrix.
double eliminate(double* matrix, int64_t size) {
  double result = 1;
  for (int64_t k = 0; k < size; ++k) {
    double *top = matrix + k * size, *pivot = top;
    for (double* row = top; row < matrix + size * size; row += size) {
      if (std::fabs(row[k]) > std::fabs(pivot[k])) pivot = row;
    }
    if (pivot != top) std::swap_ranges(top, top + size, pivot);
    result *= pivot == top ? top[k] : -top[k];
    for (double* row = top + size; top[k] != 0 && row < matrix + size * size; row += size) {
      const double factor = row[k] / top[k];
      for (int64_t j = k; j < size; ++j) row[j] -= factor * top[j];
    }
  }
  return result;
}

/// (x[..., N, N]) -> [...]
Tensors determinant(const Tensors& inputs) {
  const Tensor& x = argument(inputs, 0);
  require(x.rank() >= 2 && x.shape().back() == x.shape()[x.rank() - 2], "matrices must be square, not {}", x.shape());
  const int64_t size = x.shape().back();
  std::vector<double> matrices = to_doubles(x);
  Tensor result(DType::f64, Shape(x.shape().begin(), x.shape().end() - 2));
  for (int64_t i = 0; i < result.count(); ++i)
    result.values<double>()[i] = eliminate(matrices.data() + i * size * size, size);
  return {result.cast(x.dtype())};
}

/// (x, a tensor of the wanted type) -> the bits of x as that type
Tensors bit_cast(const Tensors& inputs) {
  const Tensor& x = argument(inputs, 0);
  const DType dtype = argument(inputs, 1).dtype();
  require(!is_object(dtype) && bits_of(dtype) == bits_of(x.dtype()), "cannot read the bits of {} as {}", x.dtype(),
          dtype);
  const Tensor same = Tensor::borrow(dtype, x.shape(), x.data());
  if (bits_of(dtype) >= 8 && dtype != DType::boolean) return {same.clone()};
  // The unused bits of a narrow type's byte have to be set as that type expects.
  const Tensor bytes = Tensor::borrow(DType::u8, x.shape(), x.data());
  if (!is_floating(dtype)) return {bytes.cast(dtype)};
  return {Tensor::borrow(dtype, x.shape(), bytes.cast(DType::u4).data()).clone()};
}

using Complex = std::complex<double>;

/// Without the care for infinities that makes the standard product slow.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// The forward transform of one length. Bluestein's method turns any length into a convolution at a power of two.
class Fourier {
 public:
  explicit Fourier(size_t length) : size_(std::has_single_bit(length) ? length : std::bit_ceil(2 * length)) {
    for (size_t i = 0; i < size_ / 2; ++i) roots_.push_back(turn(i, size_));
    if (size_ == length) return;
    filter_.resize(size_);
    for (size_t i = 0; i < length; ++i) {
      chirp_.push_back(turn(i * i % (2 * length), 2 * length));
      filter_[i] = filter_[(size_ - i) % size_] = std::conj(chirp_[i]) / static_cast<double>(size_);
    }
    radix2(filter_);
  }

  void transform(std::vector<Complex>& x) const {
    if (chirp_.empty()) return radix2(x);
    for (size_t i = 0; i < chirp_.size(); ++i) x[i] = times(x[i], chirp_[i]);
    x.resize(size_);
    radix2(x);
    for (size_t i = 0; i < size_; ++i) x[i] = std::conj(times(x[i], filter_[i]));
    radix2(x);
    x.resize(chirp_.size());
    for (size_t i = 0; i < chirp_.size(); ++i) x[i] = times(std::conj(x[i]), chirp_[i]);
  }

 private:
  static Complex turn(size_t part, size_t whole) {
    return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole));
  }

  void radix2(std::vector<Complex>& x) const {
    for (size_t i = 1, reversed = 0; i < size_; ++i) {
      for (size_t bit = size_ / 2; ((reversed ^= bit) & bit) == 0;) bit /= 2;
      if (i < reversed) std::swap(x[i], x[reversed]);
    }
    for (size_t half = 1, step = size_ / 2; half < size_; half *= 2, step /= 2) {
      for (size_t start = 0; start < size_; start += 2 * half) {
        for (size_t i = 0; i < half; ++i) {
          const Complex odd = times(x[start + half + i], roots_[i * step]);
          x[start + half + i] = x[start + i] - odd;
          x[start + i] += odd;
        }
      }
    }
  }

  size_t size_;
  std::vector<Complex> roots_, chirp_, filter_;
};

/// (x[rows, length, 2], inverse) -> [rows, length, 2]; the last axis holds the real and imaginary parts.
Tensors fourier_transform(const Tensors& inputs) {
  const Tensor& x = argument(inputs, 0, 3);
  const bool inverse = integer_argument(inputs, 1) != 0;
  require(x.shape()[2] == 2, "a complex signal's last axis must have size 2, not {}", x.shape()[2]);
  if (x.count() == 0) return {x};
  const int64_t length = x.shape()[1];
  const Fourier fourier(length);
  Tensor result = x.cast(DType::f64).clone();
  std::vector<Complex> row(length);
  auto* data = static_cast<Complex*>(result.data());
  for (int64_t i = 0; i < x.shape()[0]; ++i, data += length) {
    for (int64_t j = 0; j < length; ++j) row[j] = inverse ? std::conj(data[j]) : data[j];
    fourier.transform(row);
    for (int64_t j = 0; j < length; ++j) data[j] = inverse ? std::conj(row[j]) / static_cast<double>(length) : row[j];
  }
  return {result.cast(x.dtype())};
}

constexpr HostFunction functions[] = {
    {"bit_cast", bit_cast},
    {"determinant", determinant},
    {"fourier_transform", fourier_transform},
};

}  // namespace

std::span<const HostFunction> numeric_functions() { return functions; }

}  // namespace camshaft::reference
