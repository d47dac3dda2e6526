// Reductions, scans and sorts.
#include <algorithm>
#include <cmath>
#include <limits>

#include "reference/kernels.h"

namespace camshaft::reference {
namespace {

constexpr int64_t highest_key = std::numeric_limits<int64_t>::max(), lowest_key = std::numeric_limits<int64_t>::min();

int64_t float_key(double value) {
  if (std::isnan(value)) return highest_key;
  const auto magnitude = std::bit_cast<int64_t>(std::fabs(value));
  return value < 0 ? -magnitude : magnitude;
}

}  // namespace

Function step_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::product: return Function::mul;
    case Reduction::min: return Function::min;
    case Reduction::max: return Function::max;
    default: return Function::add;
  }
}

Tensor start_of(Reduction reduction, DType dtype) {
  const bool min = reduction == Reduction::min, max = reduction == Reduction::max;
  if (!min && !max)
    return scalar_tensor(is_floating(dtype) ? DType::f64 : DType::i64, reduction == Reduction::product ? 1 : 0);
  if (!is_floating(dtype))
    return Tensor::of<int64_t>({}, {min ? static_cast<int64_t>(highest_integer(dtype)) : lowest_integer(dtype)});
  const bool has_infinity = bits_of(dtype) > 8 || dtype == DType::f8e5m2;
  const double extreme = has_infinity ? std::numeric_limits<double>::infinity() : highest_float(dtype);
  return scalar_tensor(DType::f64, min ? extreme : -extreme);
}

Tensor reduce(const Tensor& x, const Reduce& op) {
  Shape shape = x.shape();
  for (const int64_t axis : op.axes) shape[axis] = 1;
  const Function step = step_of(op.reduction);
  const DType dtype = x.dtype();
  return in_wide_type(dtype, [&]<class T>(T) {
    const Tensor wide = x.cast(dtype_of<T>());
    Tensor result = broadcast(start_of(op.reduction, dtype), shape);
    const T* from = wide.values<T>().data();
    const std::span<T> totals = result.values<T>();
    for (Rows row(x.shape(), {broadcast_strides(shape, x.shape())}); row; row.next()) {
      T* to = totals.data() + row.start(0);
      const int64_t length = row.length(), stride = row.stride(0);
      for (int64_t i = 0; i < length; ++i, to += stride) *to = compute(step, dtype, *to, *from++);
    }
    if (op.reduction == Reduction::mean && !totals.empty()) {
      const int64_t count = x.count() / result.count();
      for (T& total : totals) total = compute(Function::div, dtype, total, static_cast<T>(count));
    }
    return result;
  });
}

Tensor scan(const Tensor& x, const Scan& op) {
  const AroundAxis around(x.shape(), op.axis);
  const Function step = step_of(op.reduction);
  return in_wide_type(x.dtype(), [&]<class T>(T) {
    Tensor result = x.cast(dtype_of<T>()).clone();
    const T start = start_of(op.reduction, x.dtype()).values<T>()[0];
    T* data = result.values<T>().data();
    for (int64_t line = 0; x.count() > 0 && line < around.lines(); ++line) {
      T total = start;
      for (int64_t i = 0; i < around.size; ++i) {
        T& element = data[around.start(line) + (op.reverse ? around.size - 1 - i : i) * around.inner];
        const T before = total;
        total = compute(step, x.dtype(), total, element);
        element = op.exclusive ? before : total;
      }
    }
    return result;
  });
}

Ints sort_keys(const Tensor& x) {
  if (x.dtype() == DType::string) {
    const std::span<const std::string> strings = x.values<std::string>();
    std::vector<std::string_view> sorted(strings.begin(), strings.end());
    std::sort(sorted.begin(), sorted.end());
    Ints keys;
    for (const std::string& text : strings)
      keys.push_back(std::lower_bound(sorted.begin(), sorted.end(), text) - sorted.begin());
    return keys;
  }
  if (is_floating(x.dtype())) {
    Ints keys;
    for (const double value : to_doubles(x)) keys.push_back(float_key(value));
    return keys;
  }
  Ints keys = to_ints(x);
  if (x.dtype() == DType::u64) {
    for (int64_t& key : keys) key ^= lowest_key;
  }
  return keys;
}

Tensor arg_reduce(const Tensor& x, const ArgReduce& op) {
  const AroundAxis around(x.shape(), op.axis);
  require(around.size > 0 || around.lines() == 0, "the empty axis {} has no largest or smallest element", op.axis);
  Ints keys = sort_keys(x);
  for (int64_t& key : keys) {
    const bool nan = is_floating(x.dtype()) && key == highest_key;
    if (!op.largest && !nan) key = ~key;
  }
  Shape shape = x.shape();
  shape[op.axis] = 1;
  Tensor result(DType::i64, shape);
  int64_t* best = result.values<int64_t>().data();
  for (int64_t line = 0; line < around.lines(); ++line, ++best) {
    const int64_t* from = keys.data() + around.start(line);
    for (int64_t i = 1; i < around.size; ++i) {
      const int64_t key = from[i * around.inner], best_key = from[*best * around.inner];
      if (key > best_key || (op.last && key == best_key)) *best = i;
    }
  }
  return result;
}

Tensors sort(const Tensor& x, int axis, int64_t count, bool descending) {
  const AroundAxis around(x.shape(), axis);
  require(count >= 0 && count <= around.size, "cannot take {} elements from axis {}, of size {}", count, axis,
          around.size);
  Shape shape = x.shape();
  shape[axis] = count;
  const AroundAxis around_result(shape, axis);
  Tensor indices = Tensor::uninitialized(DType::i64, shape);
  const Ints keys = sort_keys(x);
  // Pairing each key with its index makes the order stable.
  std::vector<std::pair<int64_t, int64_t>> pairs(x.count() > 0 ? around.size : 0);
  for (int64_t line = 0; indices.count() > 0 && line < around.lines(); ++line) {
    const int64_t* from = keys.data() + around.start(line);
    for (int64_t i = 0; i < around.size; ++i)
      pairs[i] = {descending ? ~from[i * around.inner] : from[i * around.inner], i};
    std::partial_sort(pairs.begin(), pairs.begin() + count, pairs.end());
    int64_t* to = indices.values<int64_t>().data() + around_result.start(line);
    for (int64_t i = 0; i < count; ++i) to[i * around.inner] = pairs[i].second;
  }
  return {gather_elements(x, indices, axis), indices};
}

}  // namespace camshaft::reference
