// Helpers for tensors and concrete shapes.
#pragma once

#include "base/dtype.h"
#include "camshaft/tensor.h"

namespace camshaft {

using Ints = std::vector<int64_t>;

/// The alignment of every allocation. As many bytes again may be read, but not written, past its end.
constexpr size_t memory_alignment = 64;

/// Uninitialised host memory. Large blocks go into huge pages.
std::shared_ptr<void> allocate_host(size_t bytes);
/// The same for what is written once and then kept. It starts in small pages, which Linux merges in the background:
/// finding free huge ones can take most of a load's time, and kernels that stream their weights gain little from them.
std::shared_ptr<void> allocate_weight(size_t bytes);

/// A tensor's numbers, in memory from one of these that nobody else holds. They are copied only if need be.
std::shared_ptr<const void> exclusive_memory(Tensor tensor);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// Throws for a negative size or a count that overflows.
int64_t element_count(std::span<const int64_t> shape);
/// The order of axes that undoes a transpose.
Ints inverse_order(const Ints& order);
/// Row-major strides, in elements.
Ints dense_strides(std::span<const int64_t> shape);

/// Converts `count` numbers. Floats truncate towards zero and then saturate to become integers, with NaN as 0;
/// integers wrap. `saturate` is as for `encode_float`.
void convert(DType from_type, const void* from, DType to_type, void* to, int64_t count, bool saturate = false);

/// A dense copy of the elements `offset + sum(index * strides)` of `source`, which may be of any type.
Tensor copy_strided(const Tensor& source, const Shape& shape, const Ints& strides, int64_t offset = 0);

/// A rank-0 tensor.
Tensor scalar_tensor(DType dtype, double value);
Ints to_ints(const Tensor& tensor);
std::vector<double> to_doubles(const Tensor& tensor);
/// Whether type, shape and every bit agree.
bool identical(const Tensor& a, const Tensor& b);

}  // namespace camshaft
