#include "graph/builder.h"

#include <algorithm>
#include <numeric>

#include "graph/inference.h"

namespace camshaft {
namespace {

Value resolve(Term term, Term beside) {
  if (term.value) return term.value;
  require(static_cast<bool>(beside.value), "at least one argument must be a value of a graph");
  return scalar_like(beside.value, term.number);
}

/// Ascending, and each once.
Ints normalize_axes(const Ints& axes, int rank) {
  Ints result;
  for (const int64_t axis : axes) result.push_back(normalize_axis(axis, rank));
  std::ranges::sort(result);
  require(std::ranges::adjacent_find(result) == result.end(), "an axis is repeated in {}", axes);
  return result;
}

Value sizes_tensor(Graph& graph, const Shape& shape, const Dims& values) {
  if (is_static(values)) return constant(graph, Tensor::of(shape, to_shape(values)));
  return graph.add(Sizes{shape, values}, {}).result();
}

}  // namespace

Value apply(Op op, Values inputs) {
  require(!inputs.empty() && inputs[0], "{} needs an input", op.info().name);
  Graph& graph = inputs[0].graph();
  return graph.add(std::move(op), std::move(inputs)).result();
}

int normalize_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "a tensor of rank {} has no axis {}", rank, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Value constant(Graph& graph, Tensor value) { return graph.add(Constant{std::move(value)}, {}).result(); }
Value parameter(Graph& graph, std::shared_ptr<Weight> weight) {
  return graph.add(Parameter{std::move(weight)}, {}).result();
}
Value scalar(Graph& graph, DType dtype, double value) {
  return constant(graph, dtype == DType::string ? Tensor(dtype, {}) : scalar_tensor(dtype, value));
}
Value scalar_like(Value like, double value) { return scalar(like.graph(), like.dtype(), value); }
Value sizes(Graph& graph, const Dims& values) { return sizes_tensor(graph, {std::ssize(values)}, values); }
Value size_value(Graph& graph, const Dim& value) { return sizes_tensor(graph, {}, {value}); }
Value iota(Graph& graph, const Dim& count) { return graph.add(Iota{count}, {}).result(); }
Value full(Graph& graph, DType dtype, const Dims& shape, double value) {
  return broadcast_to(scalar(graph, dtype, value), shape);
}
Dims read_sizes(Value integers) { return apply(ReadSizes{}, {integers}).node().defines; }

Value apply(Function function, Value x) { return apply(Elementwise{function}, {x}); }
Value apply(Function function, Term a, Term b) { return apply(Elementwise{function}, {resolve(a, b), resolve(b, a)}); }

Value where(Value condition, Term then, Term otherwise) {
  return apply(Elementwise{Function::where}, {condition, resolve(then, otherwise), resolve(otherwise, then)});
}

Value cast(Value x, DType dtype, bool saturate) {
  return x.dtype() == dtype ? x : apply(Cast{dtype, saturate && is_floating(dtype) && bits_of(dtype) <= 8}, {x});
}

Value reshape(Value x, Dims shape) {
  if (const auto inferred = std::ranges::find(shape, Dim(-1)); inferred != shape.end()) {
    require(std::ranges::count(shape, Dim(-1)) == 1, "only one size can be inferred in {}", shape);
    const Dim others = -product(shape), total = product(x.shape());
    require(others != 0, "cannot infer a size in {}, which is empty", shape);
    require(!others.is_static() || !total.is_static() || mod(total, others) == 0, "cannot reshape {} to {}", x, shape);
    *inferred = floor_div(total, others);
  }
  return shape == x.shape() ? x : apply(Reshape{std::move(shape)}, {x});
}

Value transpose(Value x, const Ints& order) {
  Ints axes;
  for (const int64_t axis : order) axes.push_back(normalize_axis(axis, x.rank()));
  const bool unchanged =
      std::ssize(axes) == x.rank() && std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end();
  return unchanged ? x : apply(Transpose{std::move(axes)}, {x});
}

Value move_axis(Value x, int from, int to) {
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  from = normalize_axis(from, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + normalize_axis(to, x.rank()), from);
  return transpose(x, order);
}

Value unsqueeze(Value x, const Ints& axes) {
  Dims shape = x.shape();
  for (const int64_t axis : normalize_axes(axes, x.rank() + static_cast<int>(axes.size())))
    shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value squeeze(Value x, const Ints& axes) {
  const Ints removed = normalize_axes(axes, x.rank());
  Dims shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::binary_search(removed, axis))
      shape.push_back(x.dim(axis));
    else
      x.graph().require_zero(x.dim(axis) - 1, [&] { return format("axis {} of {} must have size 1", axis, x); });
  }
  return reshape(x, shape);
}

Value slice(Value x, int axis, const Dim& start, const Dim& size, const Dim& step) {
  axis = normalize_axis(axis, x.rank());
  if (start == 0 && size == x.dim(axis) && step == 1) return x;
  Slice op{Dims(x.rank(), 0), x.shape(), Dims(x.rank(), 1)};
  op.starts[axis] = start;
  op.sizes[axis] = size;
  op.steps[axis] = size.highest() <= 1 ? 1 : step;
  return apply(std::move(op), {x});
}

Value broadcast_to(Value x, const Dims& shape) { return shape == x.shape() ? x : apply(Broadcast{shape}, {x}); }

Dims broadcast_shapes(Graph& graph, const Dims& a, const Dims& b) {
  const Values none;
  return Inference(graph, none).broadcast({a, b}, none);
}

Value concat(const Values& parts, int axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  axis = normalize_axis(axis, parts[0].rank());
  return parts.size() == 1 ? parts[0] : camshaft::apply(Concat{axis}, parts);
}

Value pad(Value x, const Dims& before, const Dims& after, PadMode mode, Term fill) {
  const Dims none(x.rank(), 0);
  return before == none && after == none ? x : apply(Pad{mode, before, after}, {x, resolve(fill, x)});
}

Value gather(Value x, Value indices, int axis) { return apply(Gather{normalize_axis(axis, x.rank())}, {x, indices}); }

Value gather_elements(Value x, Value indices, int axis) {
  return apply(GatherElements{normalize_axis(axis, x.rank())}, {x, indices});
}

Value reduce(Reduction reduction, Value x, const Ints& axes, KeepDims keep) {
  if (axes.empty()) return x;
  const Value reduced = apply(Reduce{reduction, normalize_axes(axes, x.rank())}, {x});
  return keep == KeepDims::yes ? reduced : squeeze(reduced, axes);
}

Value softmax(Value x, int axis) { return move_axis(apply(Softmax{}, {move_axis(x, axis, -1)}), -1, axis); }

Value normalize(Value x, int first_axis, double epsilon, bool center) {
  first_axis = normalize_axis(first_axis, x.rank());
  Dims rows(x.shape().begin(), x.shape().begin() + first_axis);
  rows.push_back(product(std::span(x.shape()).subspan(first_axis)));
  return reshape(apply(Norm{epsilon, center}, {reshape(x, rows)}), x.shape());
}

Value matmul(Value a, Value b) {
  require(a.rank() > 0 && b.rank() > 0, "cannot multiply scalars as matrices: {} times {}", a, b);
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1})), {-1});
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b), {-2});
  return apply(MatMul{}, {a, b});
}

}  // namespace camshaft
