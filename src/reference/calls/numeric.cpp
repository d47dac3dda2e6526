// Host functions on numbers.
#include <algorithm>
#include <cmath>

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

constexpr HostFunction functions[] = {{"determinant", determinant}};

}  // namespace

std::span<const HostFunction> numeric_functions() { return functions; }

}  // namespace camshaft::reference
