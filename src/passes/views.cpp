// Merging and cancelling views.
#include <algorithm>
#include <numeric>

#include "passes/match.h"
#include "passes/rules.h"

namespace camshaft::passes {
namespace {

bool is_zero(const Dims& dims) { return dims == Dims(dims.size(), 0); }

bool only_moves_ones(Value value) {
  const auto* op = value.as<Transpose>();
  return op != nullptr && keeps_element_order(value.input(0).shape(), op->order);
}

bool reads_whole_axis(const Slice& op, const Dims& shape, size_t axis) {
  return op.starts[axis] == 0 && op.sizes[axis] == shape[axis] && (op.steps[axis] == 1 || shape[axis] == 1);
}

bool changes_nothing(Value root) {
  const Dims& shape = root.input(0).shape();
  if (root.as<Transpose>()) return only_moves_ones(root) && root.shape() == shape;
  if (const auto* op = root.as<Slice>()) {
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (!reads_whole_axis(*op, shape, axis)) return false;
    return true;
  }
  if (const auto* op = root.as<Pad>()) return is_zero(op->before) && is_zero(op->after);
  return (root.as<Reshape>() || root.as<Broadcast>()) && root.shape() == shape;
}

Rewrite drop_idle_view(Value root, Rewriter&) {
  return !root.node().inputs.empty() && changes_nothing(root) ? root.input(0) : no_match;
}

/// reshape(reshape(x))  ->  reshape(x), where either may be a transpose that moves only axes of size 1
Rewrite merge_reshapes(Value root, Rewriter&) {
  if (!root.as<Reshape>() && !only_moves_ones(root)) return no_match;
  const Value inner = root.input(0);
  if (!inner.as<Reshape>() && !(root.as<Reshape>() && only_moves_ones(inner))) return no_match;
  return reshape(inner.input(0), root.shape());
}

Rewrite merge_transposes(Value root, Rewriter&) {
  const auto* outer = root.as<Transpose>();
  const auto* inner = outer != nullptr ? root.input(0).as<Transpose>() : nullptr;
  if (inner == nullptr) return no_match;
  return transpose(root.input(0).input(0), permuted(inner->order, outer->order));
}

Rewrite merge_slices(Value root, Rewriter&) {
  const auto* outer = root.as<Slice>();
  const auto* inner = outer != nullptr ? root.input(0).as<Slice>() : nullptr;
  if (inner == nullptr) return no_match;
  Slice merged = *outer;
  for (int axis = 0; axis < root.rank(); ++axis) {
    merged.starts[axis] = inner->starts[axis] + outer->starts[axis] * inner->steps[axis];
    // A step that is never taken may be huge.
    const bool single = outer->sizes[axis] == 1 || inner->sizes[axis] == 1;
    merged.steps[axis] = single ? 1 : outer->steps[axis] * inner->steps[axis];
  }
  return camshaft::apply(merged, {root.input(0).input(0)});
}

Rewrite merge_broadcasts(Value root, Rewriter&) {
  if (!root.as<Broadcast>() || !root.input(0).as<Broadcast>()) return no_match;
  return broadcast_to(root.input(0).input(0), root.shape());
}

/// A broadcast that only adds axes of size 1  ->  reshape
Rewrite broadcast_to_reshape(Value root, Rewriter&) {
  if (!root.as<Broadcast>() || with_rank(root.input(0).shape(), root.rank()) != root.shape()) return no_match;
  return reshape(root.input(0), root.shape());
}

/// reshape(broadcast(x))  ->  broadcast(reshape(x)), unless repeated axes merge with others
Rewrite reshape_before_broadcast(Value root, Rewriter&) {
  if (!root.as<Reshape>() || !root.input(0).as<Broadcast>()) return no_match;
  const Value x = root.input(0).input(0);
  const auto shape = reshaped_operand(x.shape(), root.input(0).shape(), root.shape());
  return shape ? broadcast_to(reshape(x, *shape), root.shape()) : no_match;
}

/// slice(broadcast(x))  ->  broadcast(slice(x))
Rewrite slice_before_broadcast(Value root, Rewriter&) {
  if (!root.as<Slice>() || !root.input(0).as<Broadcast>()) return no_match;
  const Value x = root.input(0).input(0);
  const Dims &wide = root.input(0).shape(), narrow = with_rank(x.shape(), root.rank());
  Slice op = *root.as<Slice>();
  for (int axis = 0; axis < root.rank(); ++axis) {
    if (narrow[axis] != 1 && narrow[axis] == wide[axis]) continue;
    if (narrow[axis] != 1 && !reads_whole_axis(op, wide, axis)) return no_match;
    op.starts[axis] = 0;
    op.sizes[axis] = narrow[axis];
    op.steps[axis] = 1;
  }
  return broadcast_to(camshaft::apply(op, {with_rank(x, root.rank())}), root.shape());
}

/// slice(transpose(x))  ->  transpose(slice(x))
Rewrite slice_before_transpose(Value root, Rewriter&) {
  const auto* op = root.as<Slice>();
  const auto* inner = op != nullptr ? root.input(0).as<Transpose>() : nullptr;
  if (inner == nullptr) return no_match;
  const Ints back = inverse_order(inner->order);
  const Slice moved{permuted(op->starts, back), permuted(op->sizes, back), permuted(op->steps, back)};
  return transpose(camshaft::apply(moved, {root.input(0).input(0)}), inner->order);
}

/// broadcast(transpose(x))  ->  transpose(broadcast(x))
Rewrite broadcast_before_transpose(Value root, Rewriter&) {
  const auto* inner = root.as<Broadcast>() ? root.input(0).as<Transpose>() : nullptr;
  if (inner == nullptr) return no_match;
  const int added = root.rank() - root.input(0).rank();
  Ints order(added);
  std::iota(order.begin(), order.end(), 0);
  for (const int64_t axis : inner->order) order.push_back(axis + added);
  return transpose(broadcast_to(root.input(0).input(0), permuted(root.shape(), inverse_order(order))), order);
}

/// reshape(transpose(x))  ->  transpose(reshape(x)), if the axes that merge are neighbours in x too
Rewrite reshape_before_transpose(Value root, Rewriter&) {
  const auto* inner = root.as<Reshape>() ? root.input(0).as<Transpose>() : nullptr;
  if (inner == nullptr) return no_match;
  const Value x = root.input(0).input(0);
  const auto groups = group_axes(root.input(0).shape(), root.shape());
  if (!groups) return no_match;

  // Each axis of the result goes where its group is in x. An axis of size 1 follows the axis before it.
  Ints place(root.rank(), -1);
  for (const AxisGroup& group : *groups) {
    const Ints axes = permuted(inner->order, group.from);
    for (size_t i = 1; i < axes.size(); ++i)
      if (axes[i] < axes[i - 1] || !is_all_ones({x.shape().begin() + axes[i - 1] + 1, x.shape().begin() + axes[i]}))
        return no_match;
    std::fill(place.begin() + group.to[0], place.end(), axes[0]);
  }
  Ints back(root.rank());
  std::iota(back.begin(), back.end(), 0);
  std::stable_sort(back.begin(), back.end(), [&](int64_t a, int64_t b) { return place[a] < place[b]; });
  return transpose(reshape(x, permuted(root.shape(), back)), inverse_order(back));
}

/// slice(concat(a, b))  ->  slice(a), if it reads nothing of b
Rewrite slice_one_part(Value root, Rewriter&) {
  const auto* joined = root.as<Slice>() ? root.input(0).as<Concat>() : nullptr;
  if (joined == nullptr || root.as<Slice>()->steps[joined->axis] != 1) return no_match;
  Slice op = *root.as<Slice>();
  Dim& start = op.starts[joined->axis];
  for (const Value part : root.input(0).node().inputs) {
    if (start.lowest() < 0) break;
    if ((part.dim(joined->axis) - start - op.sizes[joined->axis]).lowest() >= 0) return camshaft::apply(op, {part});
    start = start - part.dim(joined->axis);
  }
  return no_match;
}

/// concat(a, empty, concat(b, c))  ->  concat(a, b, c), and concat(a)  ->  a
Rewrite flatten_concat(Value root, Rewriter& context) {
  const auto* op = root.as<Concat>();
  if (op == nullptr || is_container(root.dtype())) return no_match;
  // Without a bound, a chain of appends would be copied once for each of its links.
  constexpr size_t max_absorbed_parts = 16;
  Values parts;
  for (const Value part : root.node().inputs) {
    const Values& inner = part.node().inputs;
    if (part.node().op == root.node().op && context.uses(part) == 1 && inner.size() <= max_absorbed_parts)
      parts.insert(parts.end(), inner.begin(), inner.end());
    else if (part.dim(op->axis) != 0)
      parts.push_back(part);
  }
  if (parts.size() == 1) return parts[0];
  return parts.empty() || parts == root.node().inputs ? no_match : reapply(root, parts);
}

/// view(dequantize(weights))  ->  dequantize(view(weights)), which leaves it next to the node that reads it
Rewrite view_before_dequantize(Value root, Rewriter& context) {
  if (!root.as<Transpose>() && !root.as<Reshape>()) return no_match;
  const Value wide = root.input(0);
  if (!wide.as<Dequantize>() || !context.is_fixed(wide)) return no_match;
  Values inputs = wide.node().inputs;
  for (Value& input : inputs) {
    if (root.as<Transpose>()) {
      if (input.rank() > 0) input = reapply(root, {with_rank(input, root.rank())});
    } else if (const auto shape = reshaped_operand(input.shape(), wide.shape(), root.shape())) {
      input = reshape(input, *shape);
    } else {
      return no_match;
    }
  }
  return reapply(wide, inputs);
}

}  // namespace

Rules view_rules() {
  return {
      {"drop_idle_view", drop_idle_view},
      {"merge_reshapes", merge_reshapes},
      {"merge_transposes", merge_transposes},
      {"merge_slices", merge_slices},
      {"merge_broadcasts", merge_broadcasts},
      {"broadcast_to_reshape", broadcast_to_reshape},
      {"reshape_before_broadcast", reshape_before_broadcast},
      {"slice_before_broadcast", slice_before_broadcast},
      {"slice_before_transpose", slice_before_transpose},
      {"broadcast_before_transpose", broadcast_before_transpose},
      {"reshape_before_transpose", reshape_before_transpose},
      {"slice_one_part", slice_one_part},
      {"flatten_concat", flatten_concat},
      {"view_before_dequantize", view_before_dequantize},
  };
}

}  // namespace camshaft::passes
