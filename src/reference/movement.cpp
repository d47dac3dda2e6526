// Views, copies and casts: what moves elements of any type without computing.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "reference/kernels.h"

namespace camshaft::reference {
namespace {

/// Copies runs of elements between two tensors of one type.
class Copier {
 public:
  Copier(const Tensor& from, Tensor& to)
      : dtype_(to.dtype()), size_(size_of(dtype_)), from_(from.data()), to_(to.data()) {
    require(from.dtype() == dtype_, "cannot mix {} with {}", from.dtype(), dtype_);
  }

  void operator()(int64_t from, int64_t to, int64_t count) const {
    if (dtype_ == DType::string)
      std::copy_n(static_cast<const std::string*>(from_) + from, count, static_cast<std::string*>(to_) + to);
    else if (is_container(dtype_))
      std::copy_n(static_cast<const Tensor*>(from_) + from, count, static_cast<Tensor*>(to_) + to);
    else if (count > 0)
      std::memcpy(static_cast<char*>(to_) + to * size_, static_cast<const char*>(from_) + from * size_, count * size_);
  }

 private:
  DType dtype_;
  size_t size_;
  const void* from_;
  void* to_;
};

int64_t checked_index(int64_t index, int64_t size, size_t axis) {
  if (index < -size || index >= size) invalid("index {} is out of range for axis {}, of size {}", index, axis, size);
  return index < 0 ? index + size : index;
}

Shape with_size(Shape shape, size_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

/// Where `GatherElements` reads.
Ints element_offsets(const Shape& shape, const Tensor& indices, int axis) {
  for (size_t i = 0; i < shape.size(); ++i) {
    require(i == axis || indices.shape()[i] <= shape[i], "indices of shape {} reach beyond data of shape {}",
            indices.shape(), shape);
  }
  const Ints strides = dense_strides(shape), picks = to_ints(indices);
  Ints offsets = strided_offsets(indices.shape(), with_size(strides, axis, 0));
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += checked_index(picks[i], shape[axis], axis) * strides[axis];
  return offsets;
}

/// Where `GatherNd` reads, how many elements from each place, and the shape that they make.
struct Slices {
  Ints offsets;
  int64_t block;
  Shape shape;
};

Slices find_slices(const Shape& shape, const Tensor& indices, int batch_axes) {
  const int64_t depth = indices.shape().back();
  const bool fits = batch_axes + depth <= static_cast<int64_t>(shape.size()) &&
                    std::equal(shape.begin(), shape.begin() + batch_axes, indices.shape().begin());
  require(fits, "indices of shape {} do not suit data of shape {}", indices.shape(), shape);
  const Ints strides = dense_strides(shape), picks = to_ints(indices);
  const Shape rows(indices.shape().begin(), indices.shape().end() - 1);
  const Shape rest(shape.begin() + batch_axes + depth, shape.end());
  Ints batch_strides(strides.begin(), strides.begin() + batch_axes);
  batch_strides.resize(rows.size());
  Slices slices{strided_offsets(rows, batch_strides), element_count(rest), rows};
  slices.shape.insert(slices.shape.end(), rest.begin(), rest.end());
  for (size_t i = 0; i < picks.size(); ++i) {
    const size_t axis = batch_axes + i % depth;
    slices.offsets[i / depth] += checked_index(picks[i], shape[axis], axis) * strides[axis];
  }
  return slices;
}

Tensor scatter(const Tensor& x, const Slices& slices, const Tensor& updates, Combine combine) {
  require(updates.shape() == slices.shape, "updates must have the shape {}, not {}", slices.shape, updates.shape());
  if (combine == Combine::replace) {
    Tensor result = x.clone();
    const Copier copy(updates, result);
    for (size_t i = 0; i < slices.offsets.size(); ++i)
      copy(static_cast<int64_t>(i) * slices.block, slices.offsets[i], slices.block);
    return result;
  }
  constexpr Function functions[] = {Function::add, Function::mul, Function::min, Function::max};
  const Function function = functions[static_cast<int>(combine) - static_cast<int>(Combine::add)];
  return in_wide_type(x.dtype(), [&]<class T>(T) {
    Tensor result = x.cast(dtype_of<T>()).clone();
    const Tensor wide = updates.cast(dtype_of<T>());
    T* to = result.values<T>().data();
    const T* from = wide.values<T>().data();
    for (const int64_t offset : slices.offsets) {
      for (int64_t i = offset; i < offset + slices.block; ++i) to[i] = compute(function, x.dtype(), to[i], *from++);
    }
    return result;
  });
}

/// The element that padding shows at `place`, which may lie outside an axis of `size`.
int64_t padded_index(PadMode mode, int64_t place, int64_t size) {
  if (mode == PadMode::edge || size == 1) return std::clamp<int64_t>(place, 0, size - 1);
  const int64_t period = mode == PadMode::wrap ? size : 2 * size - 2;
  const int64_t phase = (place % period + period) % period;
  return phase < size ? phase : period - phase;
}

std::string number_text(const Tensor& number) {
  const DType dtype = number.dtype();
  if (dtype == DType::u64) return format("{}", number.values<uint64_t>()[0]);
  if (!is_floating(dtype)) return format("{}", to_ints(number)[0]);
  const double value = to_doubles(number)[0];
  if (!std::isfinite(value)) return std::isnan(value) ? "NaN" : (value > 0 ? "INF" : "-INF");
  return dtype == DType::f64 ? format("{}", value) : format("{}", static_cast<float>(value));
}

template <class T>
bool parse_as(std::string_view text, Tensor& number) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  number = Tensor::of<T>({}, {value});
  return error == std::errc() && end == text.data() + text.size();
}

/// Integers are read as such, since a double does not hold them all.
Tensor parse_number(std::string_view given, DType dtype) {
  constexpr std::string_view space = " \t\r\n";
  std::string_view text = given.substr(0, given.find_last_not_of(space) + 1);
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(space)));
  if (text.starts_with('+')) text.remove_prefix(1);
  Tensor number;
  const bool integer = is_integer(dtype) && (parse_as<int64_t>(text, number) || parse_as<uint64_t>(text, number));
  require(integer || parse_as<double>(text, number), "cannot convert \"{}\" to {}", given, dtype);
  return number;
}

}  // namespace

Rows::Rows(const Shape& shape, const std::vector<Ints>& strides)
    : starts_(strides.size()), done_(element_count(shape) == 0) {
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    Axis axis{shape[i], 0, {}};
    bool merges = !axes_.empty();
    for (size_t array = 0; array < strides.size(); ++array) {
      axis.strides.push_back(strides[array][i]);
      merges = merges && axes_.back().strides[array] == strides[array][i] * shape[i];
    }
    if (merges) {
      axis.size *= axes_.back().size;
      axes_.pop_back();
    }
    axes_.push_back(std::move(axis));
  }
  if (axes_.empty()) axes_.push_back({1, 0, starts_});
}

void Rows::next() {
  for (size_t i = axes_.size() - 1; i-- > 0;) {
    Axis& axis = axes_[i];
    const int64_t move = axis.index + 1 < axis.size ? 1 : -axis.index;
    axis.index += move;
    for (size_t array = 0; array < starts_.size(); ++array) starts_[array] += move * axis.strides[array];
    if (axis.index != 0) return;
  }
  done_ = true;
}

AroundAxis::AroundAxis(const Shape& shape, int axis)
    : outer(element_count(std::span(shape).first(axis))),
      size(shape[axis]),
      inner(element_count(std::span(shape).subspan(axis + 1))) {}

Shape common_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return common_shape(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = shape[a.size() - b.size() + i];
    if (size == 1) size = b[i];
    require(b[i] == 1 || b[i] == size, "the shapes {} and {} do not broadcast", a, b);
  }
  return shape;
}

Ints broadcast_strides(const Shape& from, const Shape& to) {
  require(common_shape(from, to) == to, "the shape {} does not broadcast to {}", from, to);
  Ints strides = dense_strides(from);
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] == 1) strides[i] = 0;
  }
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return strides;
}

Ints strided_offsets(const Shape& shape, const Ints& strides) {
  Ints offsets;
  offsets.reserve(element_count(shape));
  for (Rows row(shape, {strides}); row; row.next()) {
    for (int64_t i = 0; i < row.length(); ++i) offsets.push_back(row.start(0) + i * row.stride(0));
  }
  return offsets;
}

Tensor take(const Tensor& x, const Ints& offsets, int64_t block, Shape shape) {
  Tensor result = Tensor::uninitialized(x.dtype(), std::move(shape));
  const Copier copy(x, result);
  for (size_t i = 0; i < offsets.size(); ++i) copy(offsets[i], static_cast<int64_t>(i) * block, block);
  return result;
}

Tensor cast(const Tensor& x, const Cast& op) {
  if (x.dtype() == op.to) return x;
  const bool saturate = op.saturate && bits_of(op.to) <= 8;
  Tensor result = Tensor::uninitialized(op.to, x.shape());
  if (op.to == DType::string) {
    for (int64_t i = 0; i < x.count(); ++i) result.values<std::string>()[i] = number_text(take(x, {i}, 1, {}));
  } else if (x.dtype() == DType::string) {
    for (int64_t i = 0; i < x.count(); ++i) {
      const Tensor number = parse_number(x.values<std::string>()[i], op.to);
      void* to = static_cast<char*>(result.data()) + i * size_of(op.to);
      convert(number.dtype(), number.data(), op.to, to, 1, saturate);
    }
  } else {
    convert(x.dtype(), x.data(), op.to, result.data(), x.count(), saturate);
  }
  return result;
}

Tensor where(const Tensor& condition, const Tensor& then, const Tensor& otherwise) {
  const Shape shape = common_shape(condition.shape(), common_shape(then.shape(), otherwise.shape()));
  Tensor result = Tensor::uninitialized(then.dtype(), shape);
  const Copier copies[] = {{otherwise, result}, {then, result}};
  const bool* flags = condition.values<bool>().data();
  const std::vector<Ints> strides = {broadcast_strides(otherwise.shape(), shape),
                                     broadcast_strides(then.shape(), shape),
                                     broadcast_strides(condition.shape(), shape)};
  int64_t done = 0;
  for (Rows row(shape, strides); row; row.next()) {
    for (int64_t i = 0; i < row.length(); ++i) {
      const size_t side = flags[row.start(2) + i * row.stride(2)] ? 1 : 0;
      copies[side](row.start(side) + i * row.stride(side), done++, 1);
    }
  }
  return result;
}

Tensor transpose(const Tensor& x, const Ints& order) {
  const Ints dense = dense_strides(x.shape());
  Ints shape, strides, moved;
  for (const int64_t axis : order) {
    shape.push_back(x.shape()[axis]);
    strides.push_back(dense[axis]);
    if (shape.back() != 1) moved.push_back(axis);
  }
  return std::is_sorted(moved.begin(), moved.end()) ? x.reshaped(shape) : copy_strided(x, shape, strides);
}

Tensor slice(const Tensor& x, const Ints& starts, const Shape& sizes, const Ints& steps) {
  if (element_count(sizes) == 0) return {x.dtype(), sizes};
  Ints strides = dense_strides(x.shape());
  int64_t offset = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t size = x.shape()[axis], start = starts[axis], step = sizes[axis] > 1 ? steps[axis] : 0;
    const __int128 last = start + static_cast<__int128>(sizes[axis] - 1) * step;
    require(start >= 0 && start < size && last >= 0 && last < size,
            "{} elements from {} in steps of {} do not lie within axis {}, of size {}", sizes[axis], start, steps[axis],
            axis, size);
    offset += start * strides[axis];
    strides[axis] *= step;
  }
  return copy_strided(x, sizes, strides, offset);
}

Tensor broadcast(const Tensor& x, const Shape& shape) {
  const Ints strides = broadcast_strides(x.shape(), shape);
  return element_count(shape) == x.count() ? x.reshaped(shape) : copy_strided(x, shape, strides);
}

Tensor concat(const Tensors& parts, int axis) {
  const Shape others = with_size(parts[0].shape(), axis, 0);
  Shape shape = others;
  for (const Tensor& part : parts) {
    require(part.rank() == parts[0].rank() && with_size(part.shape(), axis, 0) == others,
            "cannot join the shapes {} and {} along axis {}", parts[0].shape(), part.shape(), axis);
    shape[axis] += part.shape()[axis];
  }
  Tensor result = Tensor::uninitialized(parts[0].dtype(), shape);
  if (result.count() == 0) return result;
  const AroundAxis around(shape, axis);
  int64_t done = 0;
  for (const Tensor& part : parts) {
    const Copier copy(part, result);
    const int64_t block = part.shape()[axis] * around.inner;
    for (int64_t i = 0; i < around.outer; ++i) copy(i * block, i * around.size * around.inner + done, block);
    done += block;
  }
  return result;
}

Tensor pad(Tensor x, const Tensor& fill, PadMode mode, const Ints& before, const Ints& after) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    const int64_t size = x.shape()[axis];
    const Shape front = with_size(x.shape(), axis, before[axis]), back = with_size(x.shape(), axis, after[axis]);
    if (element_count(front) + element_count(back) == 0 || mode == PadMode::constant) {
      x = concat({broadcast(fill, front), x, broadcast(fill, back)}, axis);
      continue;
    }
    require(size > 0, "cannot pad the empty axis {} with its own elements", axis);
    Tensor indices = Tensor::uninitialized(DType::i64, {before[axis] + size + after[axis]});
    int64_t place = -before[axis];
    for (int64_t& index : indices.values<int64_t>()) index = padded_index(mode, place++, size);
    x = gather(x, indices, axis);
  }
  return x;
}

Tensor gather(const Tensor& x, const Tensor& indices, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  const AroundAxis around(x.shape(), axis);
  Ints picks = to_ints(indices);
  for (int64_t& pick : picks) pick = checked_index(pick, around.size, axis);
  Tensor result = Tensor::uninitialized(x.dtype(), shape);
  const Copier copy(x, result);
  for (int64_t i = 0, done = 0; done < result.count(); ++i) {
    for (const int64_t pick : picks) {
      copy((i * around.size + pick) * around.inner, done, around.inner);
      done += around.inner;
    }
  }
  return result;
}

Tensor gather_elements(const Tensor& x, const Tensor& indices, int axis) {
  return take(x, element_offsets(x.shape(), indices, axis), 1, indices.shape());
}

Tensor gather_nd(const Tensor& x, const Tensor& indices, int batch_axes) {
  const Slices slices = find_slices(x.shape(), indices, batch_axes);
  return take(x, slices.offsets, slices.block, slices.shape);
}

Tensor scatter_elements(const Tensor& x, const Tensor& indices, const Tensor& updates, const ScatterElements& op) {
  return scatter(x, {element_offsets(x.shape(), indices, op.axis), 1, indices.shape()}, updates, op.combine);
}

Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Tensor& updates, Combine combine) {
  return scatter(x, find_slices(x.shape(), indices, 0), updates, combine);
}

Tensor nonzero(const Tensor& x) {
  const Tensor tested = x.dtype() == DType::string ? elementwise(Function::equal, {x, Tensor(DType::string, {})})
                                                   : x.cast(DType::boolean);
  const bool wanted = x.dtype() != DType::string;
  const bool* flags = tested.values<bool>().data();
  Ints found;
  for (int64_t i = 0; i < x.count(); ++i) {
    if (flags[i] == wanted) found.push_back(i);
  }
  Tensor result = Tensor::uninitialized(DType::i64, {x.rank(), static_cast<int64_t>(found.size())});
  int64_t* to = result.values<int64_t>().data();
  const Ints strides = dense_strides(x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (const int64_t offset : found) *to++ = offset / strides[axis] % x.shape()[axis];
  }
  return result;
}

}  // namespace camshaft::reference
