#include "passes/match.h"

#include <algorithm>
#include <cstring>

namespace camshaft::passes {
namespace {

/// Views merge, so longer chains than this are not worth following.
constexpr int max_view_depth = 8;

Ints axes_above_one(const Dims& shape) {
  Ints axes;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] != 1) axes.push_back(static_cast<int64_t>(axis));
  return axes;
}

bool is_uniform_along(const Tensor& tensor, int axis) {
  if (is_object(tensor.dtype()) || tensor.count() == 0) return false;
  const size_t run = dense_strides(tensor.shape())[axis] * size_of(tensor.dtype()), block = run * tensor.shape()[axis];
  const auto* bytes = static_cast<const char*>(tensor.data());
  for (size_t at = 0; at < tensor.bytes(); at += block)
    if (std::memcmp(bytes + at, bytes + at + run, block - run) != 0) return false;
  return true;
}

/// The axis of a view's input that varies fastest along `axis` of its result, or -1 if there is no single one.
int source_axis(Value view, int axis) {
  const Value source = view.input(0);
  if (const auto* op = view.as<Transpose>()) return static_cast<int>(op->order[axis]);
  if (view.as<Broadcast>()) {
    const int found = axis - (view.rank() - source.rank());
    return found >= 0 && source.dim(found) == view.dim(axis) ? found : -1;
  }
  if (view.as<Reshape>())
    if (const auto groups = group_axes(source.shape(), view.shape()))
      for (const AxisGroup& group : *groups)
        if (group.to == Ints{axis}) return static_cast<int>(group.from.back());
  return -1;
}

bool broadcasts_along(Value value, int axis) {
  return value.as<Broadcast>() && with_rank(value.input(0).shape(), value.rank())[axis] == 1;
}

/// Whether `value` is a constant or a view of a broadcast or a constant, which is quicker to tell than `repeats`.
bool may_repeat(Value value) {
  for (int depth = 0; depth < max_view_depth; ++depth) {
    if (value.as<Constant>() || value.as<Broadcast>()) return true;
    if (value.node().op_class() != OpClass::view) break;
    value = value.input(0);
  }
  return false;
}

}  // namespace

bool applies(Value value, Function function) {
  const auto* op = value.as<Elementwise>();
  return op != nullptr && op->function == function;
}

bool is_elementwise(Value value) { return value.node().op_class() == OpClass::elementwise; }

std::optional<double> scalar_of(Value value) {
  const auto* op = value.as<Constant>();
  if (op == nullptr || op->value.count() != 1 || is_object(value.dtype())) return std::nullopt;
  return to_doubles(op->value)[0];
}

Value operand_beside(Value value, Function function, double number) {
  if (applies(value, function))
    for (const int side : {0, 1})
      if (scalar_of(value.input(1 - side)) == number) return value.input(side);
  return {};
}

std::optional<Scaled> as_scaled(Value value) {
  if (applies(value, Function::mul))
    for (const int side : {0, 1})
      if (const auto factor = scalar_of(value.input(1 - side))) return Scaled{value.input(side), *factor};
  if (applies(value, Function::div))
    if (const auto divisor = scalar_of(value.input(1))) return Scaled{value.input(0), 1 / *divisor};
  return std::nullopt;
}

Dims with_rank(Dims shape, int rank) {
  if (std::ssize(shape) < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Value with_rank(Value value, int rank) {
  return value.rank() < rank ? reshape(value, with_rank(value.shape(), rank)) : value;
}

bool is_all_ones(std::span<const Dim> dims) {
  return std::all_of(dims.begin(), dims.end(), [](const Dim& dim) { return dim == 1; });
}

bool keeps_element_order(const Dims& shape, const Ints& order) {
  Ints moved = order;
  std::erase_if(moved, [&](int64_t axis) { return shape[axis] == 1; });
  return std::is_sorted(moved.begin(), moved.end());
}

std::optional<std::vector<AxisGroup>> group_axes(const Dims& from, const Dims& to) {
  if (std::find(from.begin(), from.end(), 0) != from.end() || std::find(to.begin(), to.end(), 0) != to.end())
    return std::nullopt;
  const Ints from_axes = axes_above_one(from), to_axes = axes_above_one(to);
  std::vector<AxisGroup> groups;
  size_t i = 0, j = 0;
  while (i < from_axes.size() && j < to_axes.size()) {
    AxisGroup group{{from_axes[i++]}, {to_axes[j++]}};
    Dim have = from[group.from[0]], want = to[group.to[0]];
    while (have != want) {
      const bool widen_result = i == from_axes.size() || exact_quotient(have, want).has_value();
      if (widen_result && j == to_axes.size()) return std::nullopt;
      if (widen_result) {
        group.to.push_back(to_axes[j++]);
        want = want * to[group.to.back()];
      } else {
        group.from.push_back(from_axes[i++]);
        have = have * from[group.from.back()];
      }
    }
    groups.push_back(std::move(group));
  }
  if (i < from_axes.size() || j < to_axes.size()) return std::nullopt;
  return groups;
}

std::optional<Dims> reshaped_operand(const Dims& operand, const Dims& from, const Dims& to) {
  if (operand == from) return to;
  if (is_all_ones(operand)) return Dims{};
  const Dims padded = with_rank(operand, static_cast<int>(from.size()));
  if (padded == from) return to;
  const auto groups = group_axes(from, to);
  if (!groups) return std::nullopt;
  Dims result(to.size(), 1);
  for (const AxisGroup& group : *groups) {
    const Dims part = permuted(padded, group.from);
    if (is_all_ones(part)) continue;
    if (part != permuted(from, group.from)) return std::nullopt;
    for (const int64_t axis : group.to) result[axis] = to[axis];
  }
  return result;
}

Dim repeats(Value value, int axis) {
  for (int depth = 0; depth < max_view_depth && axis >= 0 && value.dim(axis) != 1; ++depth) {
    if (broadcasts_along(value, axis)) return value.dim(axis);
    if (const auto* op = value.as<Constant>()) return is_uniform_along(op->value, axis) ? value.dim(axis) : 1;
    if (value.node().op_class() != OpClass::view) break;
    axis = source_axis(value, axis);
    value = value.input(0);
  }
  return 1;
}

Value drop_repeats(Value value, int axis) {
  Dims shape = value.shape();
  shape[axis] = 1;
  if (broadcasts_along(value, axis)) return broadcast_to(value.input(0), shape);
  if (const auto* op = value.as<Constant>())
    return constant(value.graph(), copy_strided(op->value, to_shape(shape), dense_strides(op->value.shape())));

  const int inner_axis = source_axis(value, axis);
  const Value inner = drop_repeats(value.input(0), inner_axis);
  if (value.as<Transpose>()) return reapply(value, {inner});
  if (value.as<Broadcast>()) {
    shape[axis] = inner.dim(inner_axis);
    return broadcast_to(inner, shape);
  }
  const auto groups = group_axes(value.input(0).shape(), value.shape());
  for (const AxisGroup& group : groups.value())
    if (group.to == Ints{axis}) shape[axis] = product(permuted(inner.shape(), group.from));
  return reshape(inner, shape);
}

Value compact(Value value) {
  if (!value.as<Broadcast>() && may_repeat(value))
    for (int axis = 0; axis < value.rank(); ++axis)
      if (value.dim(axis) != 1 && repeats(value, axis) == value.dim(axis)) value = drop_repeats(value, axis);
  return value.as<Broadcast>() ? compact(value.input(0)) : value;
}

}  // namespace camshaft::passes
