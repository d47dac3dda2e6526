// Conversions between element types, and strided copies.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/tensor.h"

namespace camshaft {
namespace {

template <class From, class To, class Function>
void map(const void* from, void* to, int64_t count, Function function) {
  const auto* source = static_cast<const From*>(from);
  auto* target = static_cast<To*>(to);
  for (int64_t i = 0; i < count; ++i) target[i] = static_cast<To>(function(source[i]));
}

/// Reads any numbers as `Wide`, which is `int64_t`, `double` or `float`.
template <class Wide>
void widen(DType dtype, const void* from, Wide* to, int64_t count) {
  const auto same = [](auto x) { return x; };
  switch (dtype) {
    case DType::i2:
    case DType::i4:
    case DType::i8: return map<int8_t, Wide>(from, to, count, same);
    case DType::boolean:
    case DType::u2:
    case DType::u4:
    case DType::u8: return map<uint8_t, Wide>(from, to, count, same);
    case DType::i16: return map<int16_t, Wide>(from, to, count, same);
    case DType::u16: return map<uint16_t, Wide>(from, to, count, same);
    case DType::i32: return map<int32_t, Wide>(from, to, count, same);
    case DType::u32: return map<uint32_t, Wide>(from, to, count, same);
    case DType::i64: return map<int64_t, Wide>(from, to, count, same);
    case DType::u64: return map<uint64_t, Wide>(from, to, count, same);
    case DType::f16: return map<uint16_t, Wide>(from, to, count, f16_to_float);
    case DType::bf16: return map<uint16_t, Wide>(from, to, count, bf16_to_float);
    case DType::f32: return map<float, Wide>(from, to, count, same);
    case DType::f64: return map<double, Wide>(from, to, count, same);
    default: return map<uint8_t, Wide>(from, to, count, [&](uint8_t bits) { return decode_float(dtype, bits); });
  }
}

void narrow_integers(const int64_t* from, DType dtype, void* to, int64_t count) {
  const int spare = 64 - bits_of(dtype);
  const bool extend = is_signed(dtype);
  const auto wrap = [&](int64_t x) {
    const uint64_t shifted = static_cast<uint64_t>(x) << spare;
    return extend ? static_cast<int64_t>(shifted) >> spare : static_cast<int64_t>(shifted >> spare);
  };
  switch (size_of(dtype)) {
    case 1: return map<int64_t, int8_t>(from, to, count, wrap);
    case 2: return map<int64_t, int16_t>(from, to, count, wrap);
    case 4: return map<int64_t, int32_t>(from, to, count, wrap);
    default: return map<int64_t, int64_t>(from, to, count, wrap);
  }
}

void truncate_floats(const double* from, DType dtype, int64_t* to, int64_t count) {
  const int64_t lowest = lowest_integer(dtype);
  const uint64_t highest = highest_integer(dtype);
  map<double, int64_t>(from, to, count, [&](double x) -> int64_t {
    if (std::isnan(x)) return 0;
    if (x <= static_cast<double>(lowest)) return lowest;
    if (x >= static_cast<double>(highest)) return static_cast<int64_t>(highest);
    return x < 0 ? static_cast<int64_t>(x) : static_cast<int64_t>(static_cast<uint64_t>(x));
  });
}

void narrow_floats(const double* from, DType dtype, void* to, int64_t count, bool saturate) {
  const auto encode = [&](double x) { return encode_float(dtype, x, saturate); };
  if (dtype == DType::boolean) return map<double, uint8_t>(from, to, count, [](double x) { return x != 0; });
  if (dtype == DType::f64) return map<double, double>(from, to, count, [](double x) { return x; });
  if (dtype == DType::f32) return map<double, float>(from, to, count, [](double x) { return x; });
  if (is_half(dtype)) return map<double, uint16_t>(from, to, count, encode);
  map<double, uint8_t>(from, to, count, encode);
}

/// Whole models' weights pass between f32 and the half types, so those pairs have loops that vectorise.
bool convert_half(DType from_type, const void* from, DType to_type, void* to, int64_t count) {
  const auto is = [&](DType a, DType b) { return from_type == a && to_type == b; };
  if (is(DType::f32, DType::f16))
    map<float, uint16_t>(from, to, count, [](float x) { return float_to_f16(x); });
  else if (is(DType::f32, DType::bf16))
    map<float, uint16_t>(from, to, count, [](float x) { return float_to_bf16(x); });
  else if (is(DType::f16, DType::f32))
    map<uint16_t, float>(from, to, count, [](uint16_t x) { return f16_to_float(x); });
  else if (is(DType::bf16, DType::f32))
    map<uint16_t, float>(from, to, count, [](uint16_t x) { return bf16_to_float(x); });
  else
    return false;
  return true;
}

struct Axis {
  int64_t size, from_stride, to_stride;
};

/// Copies two axes in square tiles, so that a transposition uses whole cache lines on both sides.
template <class T>
void copy_plane(const T* from, T* to, Axis outer, Axis inner) {
  if (inner.from_stride == 1) {
    for (int64_t i = 0; i < outer.size; ++i)
      std::copy_n(from + i * outer.from_stride, inner.size, to + i * outer.to_stride);
    return;
  }
  constexpr int64_t tile = 32;
  for (int64_t top = 0; top < outer.size; top += tile) {
    for (int64_t left = 0; left < inner.size; left += tile) {
      const int64_t bottom = std::min(outer.size, top + tile), right = std::min(inner.size, left + tile);
      for (int64_t i = top; i < bottom; ++i) {
        for (int64_t j = left; j < right; ++j)
          to[i * outer.to_stride + j] = from[i * outer.from_stride + j * inner.from_stride];
      }
    }
  }
}

template <class T>
void copy_axes(const T* from, T* to, std::span<const Axis> axes) {
  if (axes.size() == 2) return copy_plane(from, to, axes[0], axes[1]);
  for (int64_t i = 0; i < axes[0].size; ++i)
    copy_axes(from + i * axes[0].from_stride, to + i * axes[0].to_stride, axes.subspan(1));
}

/// At least two axes, neighbours merged where they can be, with the source's densest one next to last.
std::vector<Axis> copy_order(const Shape& shape, const Ints& strides) {
  const Ints dense = dense_strides(shape);
  std::vector<Axis> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    const bool merges = !axes.empty() && axes.back().from_stride == strides[i] * shape[i];
    if (merges)
      axes.back() = {axes.back().size * shape[i], strides[i], dense[i]};
    else
      axes.push_back({shape[i], strides[i], dense[i]});
  }
  while (axes.size() < 2) axes.insert(axes.begin(), {1, 0, 0});
  const auto densest = std::find_if(axes.begin(), axes.end() - 1, [](Axis axis) { return axis.from_stride == 1; });
  if (densest != axes.end() - 1) std::iter_swap(densest, axes.end() - 2);
  return axes;
}

}  // namespace

void convert(DType from_type, const void* from, DType to_type, void* to, int64_t count, bool saturate) {
  if (is_object(from_type) || is_object(to_type)) internal_error("converting {} to {}", from_type, to_type);
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to, from, static_cast<size_t>(count) * size_of(to_type));
    return;
  }
  if (!saturate && convert_half(from_type, from, to_type, to, count)) return;
  // By way of a double, the longest integers would be rounded twice.
  if (is_integer(from_type) && to_type == DType::f32) return widen(from_type, from, static_cast<float*>(to), count);
  constexpr int64_t chunk = 256;
  std::array<int64_t, chunk> integers;
  std::array<double, chunk> floats;
  for (int64_t done = 0; done < count; done += chunk) {
    const int64_t n = std::min(chunk, count - done);
    const void* source = static_cast<const char*>(from) + done * size_of(from_type);
    void* target = static_cast<char*>(to) + done * size_of(to_type);
    if (is_integer(to_type) && !is_floating(from_type))
      widen(from_type, source, integers.data(), n);
    else
      widen(from_type, source, floats.data(), n);
    if (is_integer(to_type) && is_floating(from_type)) truncate_floats(floats.data(), to_type, integers.data(), n);
    if (is_integer(to_type))
      narrow_integers(integers.data(), to_type, target, n);
    else
      narrow_floats(floats.data(), to_type, target, n, saturate);
  }
}

Tensor copy_strided(const Tensor& source, const Shape& shape, const Ints& strides, int64_t offset) {
  Tensor result = Tensor::uninitialized(source.dtype(), shape);
  if (result.count() == 0) return result;
  const std::vector<Axis> axes = copy_order(shape, strides);
  const auto copy_as = [&]<class T>(T*) {
    copy_axes(static_cast<const T*>(source.data()) + offset, static_cast<T*>(result.data()), axes);
  };
  if (source.dtype() == DType::string)
    copy_as(static_cast<std::string*>(nullptr));
  else if (is_container(source.dtype()))
    copy_as(static_cast<Tensor*>(nullptr));
  else if (size_of(source.dtype()) == 1)
    copy_as(static_cast<uint8_t*>(nullptr));
  else if (size_of(source.dtype()) == 2)
    copy_as(static_cast<uint16_t*>(nullptr));
  else if (size_of(source.dtype()) == 4)
    copy_as(static_cast<uint32_t*>(nullptr));
  else
    copy_as(static_cast<uint64_t*>(nullptr));
  return result;
}

}  // namespace camshaft
