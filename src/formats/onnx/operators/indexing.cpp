// Operators that read or write elements at places given by data.
#include "formats/onnx/operators/common.h"

namespace camshaft::onnx {
namespace {

Value take(OnnxNode& node) {
  return gather(node.input(0), node.input(1), node.axis_attribute("axis", 0, node.input(0)));
}

Value take_elements(OnnxNode& node) {
  return gather_elements(node.input(0), node.input(1), node.axis_attribute("axis", 0, node.input(0)));
}

/// The length of a row of indices decides the result's rank.
Value index_rows(const OnnxNode& node) {
  const Value indices = node.input(1);
  require_rank_from(indices, 1);
  Dims shape = indices.shape();
  shape.back() = node.specialize(shape.back());
  return reshape(indices, shape);
}

Value take_slices(OnnxNode& node) {
  const Value indices = index_rows(node);
  return apply(GatherNd{node.axis_attribute("batch_dims", 0, indices)}, {node.input(0), indices});
}

/// None stands for the mean.
std::optional<Combine> read_combine(OnnxNode& node) {
  constexpr std::optional<Combine> kinds[] = {Combine::replace, Combine::add, Combine::mul,
                                              Combine::min,     Combine::max, std::nullopt};
  return kinds[node.choice("reduction", {"none", "add", "mul", "min", "max", "mean"})];
}

/// The mean of each element and its updates. `add` scatters a sum, and `read` gathers from the same places.
Value scatter_mean(const Op& add, const Op& read, Value given, Value indices, Value given_updates) {
  const DType dtype = given.dtype();
  require(is_floating(dtype) || is_integer(dtype), "cannot take the mean of {}", given);
  const DType wide = is_floating(dtype) ? DType::f64 : (dtype == DType::u64 ? dtype : DType::i64);
  const Value x = cast(given, wide), updates = cast(given_updates, wide);
  const auto total = [&](Value start, Value terms) { return apply(add, {start, indices, terms}); };
  const Value counts = total(full(x.graph(), wide, x.shape(), 1), full(x.graph(), wide, updates.shape(), 1));
  if (is_floating(dtype)) return cast(total(x, updates) / counts, dtype);
  // Summing quotients and remainders apart cannot overflow. The result is rounded down.
  const Value divisors = apply(read, {counts, indices});
  const Value rest = total(apply(Function::rem, x, counts), apply(Function::rem, updates, divisors));
  return cast(total(x / counts, updates / divisors) + (rest - apply(Function::mod, rest, counts)) / counts, dtype);
}

Value scatter_elements(OnnxNode& node) {
  const Value x = node.input(0), indices = node.input(1), updates = node.input(2);
  const int axis = node.axis_attribute("axis", 0, x);
  if (const auto combine = read_combine(node)) return apply(ScatterElements{axis, *combine}, {x, indices, updates});
  return scatter_mean(ScatterElements{axis, Combine::add}, GatherElements{axis}, x, indices, updates);
}

Value scatter_slices(OnnxNode& node) {
  const Value x = node.input(0), indices = index_rows(node), updates = node.input(2);
  if (const auto combine = read_combine(node)) return apply(ScatterNd{*combine}, {x, indices, updates});
  return scatter_mean(ScatterNd{Combine::add}, GatherNd{}, x, indices, updates);
}

Value tensor_scatter(OnnxNode& node) {
  const Value cache = node.input(0), update = node.input(1);
  const int axis = node.axis_attribute("axis", -2, cache);
  require(axis > 0, "cannot write along the batch axis");
  require_rank(update, cache.rank());
  Value places = positions(update, axis);
  if (node.has_input(2)) places = places + along_axis(node.input(2), 0, cache.rank());
  if (node.choice("mode", {"linear", "circular"}) == 1) {
    places = apply(Function::mod, places, size_value(node.graph(), cache.dim(axis)));
  }
  return apply(ScatterElements{axis}, {cache, broadcast_to(places, update.shape()), update});
}

Value nonzero(OnnxNode& node) { return apply(NonZero{}, {node.input(0)}); }

Value compress(OnnxNode& node) {
  const Value x = node.has_attribute("axis") ? node.input(0) : reshape(node.input(0), {product(node.input(0).shape())});
  require_rank(node.input(1), 1);
  return gather(x, squeeze(apply(NonZero{}, {node.input(1)}), {0}), node.axis_attribute("axis", 0, x));
}

Value one_hot(OnnxNode& node) {
  const Dim depth = node.shape(cast(node.scalar_input(1), DType::i64))[0];
  const int rank = node.input(0).rank() + 1, axis = normalize_axis(node.attribute("axis", -1), rank);
  Value indices = unsqueeze(cast(node.input(0), DType::i64), {axis});
  if (node.opset() >= 11) indices = where(less(indices, 0), indices + size_value(node.graph(), depth), indices);
  const Value values = reshape(node.input(2), {2});
  const Value hot = equal(indices, along_axis(iota(node.graph(), depth), axis, rank));
  return where(hot, slice(values, 0, 1, 1), slice(values, 0, 0, 1));
}

Value triangle(OnnxNode& node) {
  const Value x = node.input(0);
  require_rank_from(x, 2);
  const Value diagonal = positions(x, x.rank() - 1) - positions(x, x.rank() - 2);
  const Value k = node.has_input(1) ? cast(node.scalar_input(1), DType::i64) : scalar_like(diagonal, 0);
  return where(node.attribute("upper", true) ? greater_equal(diagonal, k) : less_equal(diagonal, k), x, 0);
}

Value reverse_sequence(OnnxNode& node) {
  const Value x = node.input(0);
  const int batch_axis = node.axis_attribute("batch_axis", 1, x), time_axis = node.axis_attribute("time_axis", 0, x);
  require(batch_axis != time_axis, "the batch and time axes must differ");
  node.require_equal(product(node.input(1).shape()), x.dim(batch_axis), "the number of lengths and the batch size");
  const Value lengths = along_axis(node.input(1), batch_axis, x.rank()), time = positions(x, time_axis);
  return gather_elements(x, broadcast_to(where(less(time, lengths), lengths - 1 - time, time), x.shape()), time_axis);
}

Values top_k(OnnxNode& node) {
  const Value x = node.input(0);
  const Dim count = node.opset() < 10 ? node.attribute<int64_t>("k") : node.shape(node.scalar_input(1))[0];
  node.ignore("sorted");  // Sorted results are right either way.
  const Sort op{node.axis_attribute("axis", -1, x), count, node.attribute("largest", true)};
  return node.graph().add(op, {x}).results();
}

constexpr OnnxOp operators[] = {
    {"Compress", 9, compress},
    {"Gather", 1, take},
    {"GatherElements", 11, take_elements},
    {"GatherND", 11, take_slices},
    {"NonZero", 9, nonzero},
    {"OneHot", 9, one_hot},
    {"ReverseSequence", 10, reverse_sequence},
    {"Scatter", 9, scatter_elements},
    {"ScatterElements", 11, scatter_elements},
    {"ScatterND", 11, scatter_slices},
    {"TensorScatter", 24, tensor_scatter},
    {"TopK", 1, top_k},
    {"Trilu", 14, triangle},
};

}  // namespace

OnnxOps indexing_operators() { return operators; }

}  // namespace camshaft::onnx
