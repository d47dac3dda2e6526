// Element types and dense tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace camshaft {

/// The type of a tensor's elements. In memory, types of under 8 bits take a byte each, signed ones sign-extended.
enum class DType : uint8_t {
  boolean,
  i2,
  u2,
  i4,
  u4,
  i8,
  u8,
  i16,
  u16,
  i32,
  u32,
  i64,
  u64,
  f4e2m1,
  f8e4m3fn,
  f8e4m3fnuz,
  f8e5m2,
  f8e5m2fnuz,
  f8e8m0,
  f16,
  bf16,
  f32,
  f64,
  string,    ///< Elements are `std::string`.
  sequence,  ///< Elements are `Tensor`; the shape is [length].
  optional,  ///< Elements are `Tensor`; the shape is [0] or [1].
};

/// A short name such as "f32" or "bool".
std::string_view to_string(DType dtype);
/// The bytes that one element takes in memory.
size_t size_of(DType dtype);

using Shape = std::vector<int64_t>;

class Tensor;

/// The `DType` whose elements are `T`.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>)
    return DType::boolean;
  else if constexpr (std::is_same_v<T, int8_t>)
    return DType::i8;
  else if constexpr (std::is_same_v<T, uint8_t>)
    return DType::u8;
  else if constexpr (std::is_same_v<T, int16_t>)
    return DType::i16;
  else if constexpr (std::is_same_v<T, uint16_t>)
    return DType::u16;
  else if constexpr (std::is_same_v<T, int32_t>)
    return DType::i32;
  else if constexpr (std::is_same_v<T, uint32_t>)
    return DType::u32;
  else if constexpr (std::is_same_v<T, int64_t>)
    return DType::i64;
  else if constexpr (std::is_same_v<T, uint64_t>)
    return DType::u64;
  else if constexpr (std::is_same_v<T, float>)
    return DType::f32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::f64;
  else if constexpr (std::is_same_v<T, std::string>)
    return DType::string;
  else if constexpr (std::is_same_v<T, Tensor>)
    return DType::sequence;
  else
    static_assert(sizeof(T) == 0, "no DType has such elements");
}

/// A dense, row-major array in host memory. Copies of a `Tensor` share its elements.
class Tensor {
 public:
  /// No tensor at all: it converts to false.
  Tensor() = default;
  /// A tensor of zeros, or of empty strings.
  Tensor(DType dtype, Shape shape);

  /// A tensor whose numbers are yet to be written.
  static Tensor uninitialized(DType dtype, Shape shape);
  /// A tensor over the caller's memory, which has to outlive it unless `owner` keeps it alive.
  static Tensor borrow(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner = nullptr);
  /// A copy of `values`, of which there must be as many as `shape` holds.
  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    Tensor tensor = uninitialized(dtype_of<T>(), std::move(shape));
    tensor.require_count(values.size());
    T* to = static_cast<T*>(tensor.data());
    for (const auto& value : values) *to++ = value;
    return tensor;
  }

  explicit operator bool() const { return count_ >= 0; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t count() const { return count_; }
  size_t bytes() const { return static_cast<size_t>(count_) * size_of(dtype_); }
  void* data() { return data_; }
  const void* data() const { return data_; }

  /// The elements. Throws unless they are of type `T`.
  template <class T>
  std::span<T> values() {
    require_elements(dtype_of<T>());
    return {static_cast<T*>(data_), static_cast<size_t>(count_)};
  }
  template <class T>
  std::span<const T> values() const {
    require_elements(dtype_of<T>());
    return {static_cast<const T*>(data_), static_cast<size_t>(count_)};
  }

  /// The same elements under another shape.
  Tensor reshaped(Shape shape) const;
  /// A tensor with elements of its own.
  Tensor clone() const;
  /// The numbers converted to `dtype`, rounding to nearest even between floating types; itself if it has that type.
  Tensor cast(DType dtype) const;

 private:
  friend struct TensorMemory;

  void require_count(size_t count) const;
  void require_elements(DType dtype) const;

  DType dtype_ = DType::f32;
  Shape shape_;
  int64_t count_ = -1;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// Type, shape and the first values, such as "f32[2, 3] 0.5 1 2 ...".
std::string to_string(const Tensor& tensor, int64_t max_values = 8);

}  // namespace camshaft
