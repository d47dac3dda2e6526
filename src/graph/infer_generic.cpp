// Type inference for sources, elementwise nodes, views, movement and work along axes. Engine files are rebuilt through
// these functions, so each checks whatever its kernels rely on.
#include <algorithm>

#include "graph/inference.h"
#include "graph/ops.h"
#include "graph/weight.h"

namespace camshaft {
namespace {

Type reshaped(Value x, Dims shape) { return {x.dtype(), std::move(shape), x.type().item}; }

Dims broadcast_inputs(Inference& in) {
  std::vector<Dims> shapes;
  for (const Value input : in.inputs()) shapes.push_back(input.shape());
  return in.broadcast(shapes, in.inputs());
}

void require_same_dtype(Value a, Value b) {
  require(a.dtype() == b.dtype(), "element types must match: {} and {}", a, b);
}
void require_floating(Value x) { require(is_floating(x.dtype()), "needs floating numbers, not {}", x); }
void require_plain(Value x) { require(!is_object(x.dtype()), "needs numbers, not {}", x); }
void require_indices(Value x) {
  require(x.dtype() == DType::i32 || x.dtype() == DType::i64, "indices must be i32 or i64, not {}", x);
}

void require_sizes(Inference& in, const Dims& shape) {
  for (const Dim& size : shape) in.require_at_most(0, size, "a shape cannot have a negative size: {}", shape);
}

void require_one_each(const Dims& list, Value x) {
  require(std::ssize(list) == x.rank(), "needs an entry for each axis of {}, but has {}", x, list);
}

/// The indices of `GatherElements` and `ScatterElements` stay within x on every other axis.
void check_element_indices(Inference& in, int axis) {
  const Value x = in[0], indices = in[1];
  in.expect_axis(axis, x);
  require_indices(indices);
  require(indices.rank() == x.rank(), "ranks must match: {} and {}", x, indices);
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis)
      in.require_at_most(indices.dim(other), x.dim(other), "the indices {} reach beyond {}", indices, x);
  }
}

/// The shape of what `GatherNd` reads.
Dims slices_shape(Inference& in, int batch_axes) {
  const Value x = in[0], indices = in[1];
  require_indices(indices);
  require(batch_axes >= 0 && batch_axes < indices.rank(), "{} cannot have {} batch axes", indices, batch_axes);
  require(indices.dim(-1).is_static(), "the last size of the indices {} must be static", indices);
  const int64_t indexed = indices.dim(-1).value();
  require(indexed <= x.rank() - batch_axes, "the indices {} name more axes than {} has", indices, x);
  Dims shape(indices.shape().begin(), indices.shape().end() - 1);
  for (int axis = 0; axis < batch_axes; ++axis) {
    in.require_equal(x.dim(axis), shape[axis], "batch sizes must match: {} and {}", x, indices);
  }
  shape.insert(shape.end(), x.shape().begin() + batch_axes + indexed, x.shape().end());
  return shape;
}

void check_updates(Inference& in, const Dims& shape, Combine combine) {
  const Value updates = in[2];
  require_same_dtype(in[0], updates);
  if (combine != Combine::replace) require_plain(updates);
  require(updates.rank() == std::ssize(shape), "the updates {} must have the shape {}", updates, shape);
  for (int axis = 0; axis < updates.rank(); ++axis) {
    in.require_equal(updates.dim(axis), shape[axis], "the updates {} must have the shape {}", updates, shape);
  }
}

Types along_last_axis(Inference& in) {
  in.expect_inputs(1);
  require_floating(in[0]);
  in.expect_axis(0, in[0]);
  return {in[0].type()};
}

}  // namespace

Types Input::infer(Inference& in) const {
  in.expect_inputs(0);
  require(type.size() == 1, "an input has one type");
  return type;
}

Types Constant::infer(Inference& in) const {
  in.expect_inputs(0);
  require(static_cast<bool>(value), "a constant needs a tensor");
  return {type_of(value)};
}

Types Parameter::infer(Inference& in) const {
  in.expect_inputs(0);
  require(weight != nullptr && !is_object(weight->dtype()), "a parameter needs a weight of numbers");
  return {{weight->dtype(), to_dims(weight->shape())}};
}

Types Sizes::infer(Inference& in) const {
  in.expect_inputs(0);
  require(element_count(shape) == std::ssize(values), "the shape {} does not hold {} sizes", shape, values.size());
  return {{DType::i64, to_dims(shape)}};
}

Types Iota::infer(Inference& in) const {
  in.expect_inputs(0);
  require_sizes(in, {count});
  return {{DType::i64, {count}}};
}

Types Random::infer(Inference& in) const {
  in.expect_inputs(0);
  require_sizes(in, shape);
  return {{DType::f32, shape}};
}

Types Elementwise::infer(Inference& in) const {
  in.expect_inputs(arity(function));
  const Value last = in.inputs().back();
  if (function == Function::where)
    require(in[0].dtype() == DType::boolean, "a condition must be boolean, not {}", in[0]);
  if (arity(function) > 1) require_same_dtype(in[arity(function) - 2], last);
  require(accepts(function, last.dtype()), "{} is not defined for {}", function, last);
  return {{is_comparison(function) ? DType::boolean : last.dtype(), broadcast_inputs(in)}};
}

Types Cast::infer(Inference& in) const {
  in.expect_inputs(1);
  require(!is_container(to) && !is_container(in[0].dtype()), "cannot convert {} to {}", in[0], to);
  return {{to, in[0].shape()}};
}

Types Quantize::infer(Inference& in) const {
  in.expect_inputs(3);
  require_floating(in[0]);
  require_floating(in[1]);
  require_plain(in[2]);
  return {{in[2].dtype(), broadcast_inputs(in)}};
}

Types Dequantize::infer(Inference& in) const {
  in.expect_inputs(3);
  require_plain(in[0]);
  require_floating(in[1]);
  require_same_dtype(in[0], in[2]);
  return {{in[1].dtype(), broadcast_inputs(in)}};
}

Types Reshape::infer(Inference& in) const {
  in.expect_inputs(1);
  require_sizes(in, shape);
  in.require_equal(product(in[0].shape()), product(shape), "cannot reshape {} to {}", in[0], shape);
  return {reshaped(in[0], shape)};
}

Types Transpose::infer(Inference& in) const {
  in.expect_inputs(1);
  const Value x = in[0];
  require(std::ssize(order) == x.rank(), "{} is not an order of the axes of {}", order, x);
  Dims shape;
  for (const int64_t axis : order) {
    require(axis >= 0 && axis < x.rank() && std::ranges::count(order, axis) == 1,
            "{} is not an order of the axes of {}", order, x);
    shape.push_back(x.shape()[axis]);
  }
  return {reshaped(x, shape)};
}

Types Slice::infer(Inference& in) const {
  in.expect_inputs(1);
  const Value x = in[0];
  for (const Dims* list : {&starts, &sizes, &steps}) require_one_each(*list, x);
  require_sizes(in, sizes);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim &first = starts[axis], &count = sizes[axis], &size = x.dim(axis);
    if (count == 0) continue;
    const Dim last = first + (count - 1) * steps[axis];
    const bool forward = steps[axis].lowest() >= 0;
    const Dim low = forward ? first : min(first, last), end = (forward ? last : max(first, last)) + 1;
    const Dim excess = max(-low, 0) + (min(end, size) == end ? 0 : max(end - size, 0));
    in.graph().require_zero(if_zero(count, 0, excess), [&] {
      return format("cannot take {} elements from index {} of axis {} of {}", count, first, axis, x);
    });
  }
  return {reshaped(x, sizes)};
}

Types Broadcast::infer(Inference& in) const {
  in.expect_inputs(1);
  const Value x = in[0];
  require_sizes(in, shape);
  require(x.rank() <= std::ssize(shape), "cannot broadcast {} to {}", x, shape);
  for (int back = 1; back <= x.rank(); ++back) {
    in.require_broadcasts(x.dim(-back), shape[shape.size() - back], "cannot broadcast {} to {}", x, shape);
  }
  return {reshaped(x, shape)};
}

Types Concat::infer(Inference& in) const {
  in.expect_inputs(1, SIZE_MAX);
  const Value first = in[0];
  in.expect_axis(axis, first);
  Type type = first.type();
  for (const Value part : std::span(in.inputs()).subspan(1)) {
    require_same_dtype(first, part);
    require(part.rank() == first.rank(), "ranks must match: {} and {}", first, part);
    for (int i = 0; i < first.rank(); ++i) {
      Dim& size = type.shape[i];
      if (i == axis)
        size = size + part.dim(i);
      else
        size = in.require_equal(size, part.dim(i), "all axes but {} must match: {} and {}", axis, first, part);
    }
    if (const auto& item = part.type().item)
      type.item = type.item ? std::make_shared<Type>(common_type(*type.item, *item)) : item;
  }
  return {type};
}

Types Pad::infer(Inference& in) const {
  in.expect_inputs(2);
  const Value x = in[0];
  require_same_dtype(x, in[1]);
  require(in[1].rank() == 0, "the fill must be a scalar, not {}", in[1]);
  Dims shape = x.shape();
  for (const Dims* amounts : {&before, &after}) {
    require_one_each(*amounts, x);
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Dim& amount = (*amounts)[axis];
      in.require_at_most(0, amount, "padding cannot be negative: {}", *amounts);
      if (mode != PadMode::constant) {
        in.graph().require_zero(if_zero(x.dim(axis), amount, 0),
                                [&] { return format("{} has no elements to pad with", x); });
      }
      shape[axis] = shape[axis] + amount;
    }
  }
  return {reshaped(x, shape)};
}

Types Gather::infer(Inference& in) const {
  in.expect_inputs(2);
  in.expect_axis(axis, in[0]);
  require_indices(in[1]);
  Dims shape = in[0].shape();
  shape.insert(shape.erase(shape.begin() + axis), in[1].shape().begin(), in[1].shape().end());
  return {reshaped(in[0], shape)};
}

Types GatherElements::infer(Inference& in) const {
  in.expect_inputs(2);
  check_element_indices(in, axis);
  return {reshaped(in[0], in[1].shape())};
}

Types GatherNd::infer(Inference& in) const {
  in.expect_inputs(2);
  return {reshaped(in[0], slices_shape(in, batch_axes))};
}

Types ScatterElements::infer(Inference& in) const {
  in.expect_inputs(3);
  check_element_indices(in, axis);
  check_updates(in, in[1].shape(), combine);
  return {in[0].type()};
}

Types ScatterNd::infer(Inference& in) const {
  in.expect_inputs(3);
  check_updates(in, slices_shape(in, 0), combine);
  return {in[0].type()};
}

Types Reduce::infer(Inference& in) const {
  in.expect_inputs(1);
  require_plain(in[0]);
  require(std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end(), "axes must ascend: {}", axes);
  Dims shape = in[0].shape();
  for (const int64_t axis : axes) {
    in.expect_axis(axis, in[0]);
    shape[axis] = 1;
  }
  return {reshaped(in[0], shape)};
}

Types Softmax::infer(Inference& in) const { return along_last_axis(in); }
Types Norm::infer(Inference& in) const { return along_last_axis(in); }

Types ArgReduce::infer(Inference& in) const {
  in.expect_inputs(1);
  require_plain(in[0]);
  in.expect_axis(axis, in[0]);
  Dims shape = in[0].shape();
  shape[axis] = 1;
  in.graph().require_zero(if_zero(in[0].dim(axis), product(shape), 0),
                          [&] { return format("axis {} of {} is empty", axis, in[0]); });
  return {{DType::i64, shape}};
}

Types Scan::infer(Inference& in) const {
  in.expect_inputs(1);
  require_plain(in[0]);
  in.expect_axis(axis, in[0]);
  require(reduction == Reduction::sum || reduction == Reduction::product, "a scan adds or multiplies");
  return {in[0].type()};
}

Types Sort::infer(Inference& in) const {
  in.expect_inputs(1);
  require_plain(in[0]);
  in.expect_axis(axis, in[0]);
  require_sizes(in, {count});
  in.require_at_most(count, in[0].dim(axis), "cannot take {} elements from axis {} of {}", count, axis, in[0]);
  Dims shape = in[0].shape();
  shape[axis] = count;
  return {reshaped(in[0], shape), {DType::i64, shape}};
}

}  // namespace camshaft
