#include "base/tensor.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace camshaft {
namespace {

template <class T>
std::shared_ptr<void> allocate_objects(int64_t count) {
  const std::shared_ptr<void> memory = allocate_host(static_cast<size_t>(count) * sizeof(T));
  T* objects = static_cast<T*>(memory.get());
  std::uninitialized_value_construct_n(objects, count);
  return {objects, [memory, count](T* freed) { std::destroy_n(freed, count); }};
}

std::string element_text(const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::string) return format("\"{}\"", tensor.values<std::string>()[index]);
  if (is_container(dtype)) return format("({})", to_string(tensor.values<Tensor>()[index], 4));
  const Tensor element = Tensor::borrow(dtype, {}, static_cast<const char*>(tensor.data()) + index * size_of(dtype));
  if (dtype == DType::boolean) return format("{}", element.values<bool>()[0]);
  if (dtype == DType::u64) return format("{}", element.values<uint64_t>()[0]);
  return is_integer(dtype) ? format("{}", to_ints(element)[0]) : format("{:.6g}", to_doubles(element)[0]);
}

}  // namespace

int64_t element_count(std::span<const int64_t> shape) {
  constexpr int64_t limit = int64_t{1} << 56;  // so that a count of bytes cannot overflow either
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    require(size >= 0, "a shape cannot have a negative size: {}", shape);
    empty |= size == 0;
    require(size == 0 || (!__builtin_mul_overflow(count, size, &count) && count <= limit), "{} is too large a shape",
            shape);
  }
  return empty ? 0 : count;
}

Ints inverse_order(const Ints& order) {
  Ints inverse(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = static_cast<int64_t>(axis);
  return inverse;
}

Ints dense_strides(std::span<const int64_t> shape) {
  Ints strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Tensor::Tensor(DType dtype, Shape shape) : Tensor(uninitialized(dtype, std::move(shape))) {
  if (!is_object(dtype)) std::memset(data_, 0, bytes());
}

Tensor Tensor::uninitialized(DType dtype, Shape shape) {
  const int64_t count = element_count(shape);
  std::shared_ptr<void> memory;
  if (dtype == DType::string)
    memory = allocate_objects<std::string>(count);
  else if (is_container(dtype))
    memory = allocate_objects<Tensor>(count);
  else
    memory = allocate_host(static_cast<size_t>(count) * size_of(dtype));
  return borrow(dtype, std::move(shape), memory.get(), memory);
}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.count_ = element_count(shape);
  tensor.shape_ = std::move(shape);
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor result = borrow(dtype_, std::move(shape), data_, owner_);
  result.require_count(static_cast<size_t>(count_));
  return result;
}

Tensor Tensor::clone() const {
  if (!*this) return {};
  Tensor copy = copy_strided(*this, {count_}, {1}).reshaped(shape_);
  if (is_container(dtype_)) {
    for (Tensor& item : copy.values<Tensor>()) item = item.clone();
  }
  return copy;
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_ || !*this) return *this;
  require(!is_object(dtype_) && !is_object(dtype), "cannot convert {} to {}", dtype_, dtype);
  Tensor result = uninitialized(dtype, shape_);
  convert(dtype_, data_, dtype, result.data_, count_);
  return result;
}

void Tensor::require_count(size_t count) const {
  require(static_cast<size_t>(count_) == count, "the shape {} holds {} elements, not {}", shape_, count_, count);
}

void Tensor::require_elements(DType dtype) const {
  require(static_cast<bool>(*this), "there is no tensor to read");
  require(dtype == dtype_ || (is_container(dtype) && is_container(dtype_)), "the tensor holds {}, not {}", dtype_,
          dtype);
}

std::string to_string(const Tensor& tensor, int64_t max_values) {
  if (!tensor) return "none";
  std::string text = format("{}{}", tensor.dtype(), tensor.shape());
  for (int64_t i = 0; i < std::min(tensor.count(), max_values); ++i) text += " " + element_text(tensor, i);
  return max_values > 0 && tensor.count() > max_values ? text + " ..." : text;
}

Tensor scalar_tensor(DType dtype, double value) { return Tensor::of<double>({}, {value}).cast(dtype); }

Ints to_ints(const Tensor& tensor) {
  const Tensor converted = tensor.cast(DType::i64);
  return {converted.values<int64_t>().begin(), converted.values<int64_t>().end()};
}

std::vector<double> to_doubles(const Tensor& tensor) {
  const Tensor converted = tensor.cast(DType::f64);
  return {converted.values<double>().begin(), converted.values<double>().end()};
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape() || a.count() != b.count()) return false;
  if (a.count() <= 0 || a.data() == b.data()) return true;
  if (a.dtype() == DType::string) return std::ranges::equal(a.values<std::string>(), b.values<std::string>());
  if (is_container(a.dtype())) return std::ranges::equal(a.values<Tensor>(), b.values<Tensor>(), identical);
  return std::memcmp(a.data(), b.data(), a.bytes()) == 0;
}

}  // namespace camshaft
