// Layout over the whole graph. Transposes and reshapes sink towards the outputs until they meet their inverses, which
// leaves convolutional networks channels-last throughout, and elementwise work next to what it can fuse with.
#include <algorithm>

#include "passes/match.h"
#include "passes/rules.h"

namespace camshaft::passes {
namespace {

/// Whether each row of `value`, along its last axis, depends on the same row of its first input and on no other.
bool treats_rows_alike(Value value) {
  return value.as<Norm>() || value.as<Softmax>() || (value.as<MatMul>() && value.input(1).rank() == 2);
}

// ---- Transposes ----

/// Whether `small` broadcasts along every axis that `large` does, and along more.
bool is_smaller(Value small, Value large) {
  const Dims shape = with_rank(small.shape(), large.rank());
  bool smaller = false;
  for (int axis = 0; axis < large.rank(); ++axis) {
    if (large.dim(axis) == 1 && shape[axis] != 1) return false;
    smaller |= large.dim(axis) != 1 && shape[axis] == 1;
  }
  return smaller;
}

/// Whether transposing `value` by `order` costs nothing, or undoes a transpose.
bool transposes_freely(Value value, const Ints& order, Rewriter& context) {
  if (context.is_fixed(value.as<Broadcast>() ? value.input(0) : value)) return true;
  const auto* op = value.as<Transpose>();
  return op != nullptr && op->order.size() == order.size() &&
         keeps_element_order(value.input(0).shape(), permuted(op->order, order));
}

/// Whether the transpose that makes `leader` should move below `root`, whose other inputs then take its inverse.
/// Where that is not free, the layout of convolutions wins. No other input may be in that layout already, or the
/// inverse would sink in its turn.
bool should_sink(Value leader, Value root, Rewriter& context) {
  const auto* op = leader.as<Transpose>();
  if (op == nullptr || leader.rank() != root.rank() || context.is_fixed(leader)) return false;
  const Ints back = inverse_order(op->order);
  const bool broadcasts = is_elementwise(root), from_window = context.is_channels_last(leader.input(0));
  const Values& inputs = root.node().inputs;
  return std::all_of(inputs.begin(), inputs.end(), [&](Value other) {
    if (transposes_freely(other, back, context) || (broadcasts && is_smaller(other, leader))) return true;
    const Value source = other.as<Transpose>() ? other.input(0) : other;
    return from_window && !context.is_channels_last(source) && !(broadcasts && is_smaller(leader, other));
  });
}

/// f(transpose(a), b)  ->  transpose(f(a, inverse(b))), for elementwise nodes and concatenations
Rewrite sink_shared_transpose(Value root, Rewriter& context) {
  const auto* joined = root.as<Concat>();
  if (!is_elementwise(root) && joined == nullptr) return no_match;
  Values inputs = root.node().inputs;
  const auto leader =
      std::find_if(inputs.begin(), inputs.end(), [&](Value v) { return should_sink(v, root, context); });
  if (leader == inputs.end()) return no_match;
  const Ints order = leader->as<Transpose>()->order, back = inverse_order(order);
  for (Value& input : inputs)
    if (!scalar_of(input)) input = transpose(with_rank(input, root.rank()), back);
  return transpose(joined != nullptr ? concat(inputs, static_cast<int>(order[joined->axis])) : reapply(root, inputs),
                   order);
}

template <class T>
Op with_axis_moved(T op, const Ints& order) {
  op.axis = static_cast<int>(order[op.axis]);
  return op;
}

/// The op that does to x what `root`'s does to a transpose of x, but for that transpose.
std::optional<Op> before_transpose(Value root, const Ints& order) {
  if (const auto* op = root.as<Reduce>()) {
    Ints axes = permuted(order, op->axes);
    std::sort(axes.begin(), axes.end());
    return Reduce{op->reduction, axes};
  }
  if (const auto* op = root.as<Pad>()) {
    const Ints back = inverse_order(order);
    return Pad{op->mode, permuted(op->before, back), permuted(op->after, back)};
  }
  if (const auto* op = root.as<ArgReduce>()) return with_axis_moved(*op, order);
  if (const auto* op = root.as<Scan>()) return with_axis_moved(*op, order);
  if (treats_rows_alike(root) && order.back() == root.rank() - 1) return root.node().op;
  return std::nullopt;
}

/// f(transpose(x))  ->  transpose(f(x)), with the axes of f renamed
Rewrite sink_transpose(Value root, Rewriter& context) {
  const auto* inner = root.node().inputs.empty() ? nullptr : root.input(0).as<Transpose>();
  if (inner == nullptr || context.is_fixed(root)) return no_match;
  const auto op = before_transpose(root, inner->order);
  if (!op) return no_match;
  Values inputs = root.node().inputs;
  inputs[0] = inputs[0].input(0);
  return transpose(camshaft::apply(*op, inputs), inner->order);
}

/// gather(transpose(x), indices)  ->  transpose(gather(x, indices))
Rewrite sink_transpose_below_gather(Value root, Rewriter& context) {
  const auto* op = root.as<Gather>();
  const auto* inner = op != nullptr ? root.input(0).as<Transpose>() : nullptr;
  if (inner == nullptr || context.is_fixed(root.input(0))) return no_match;
  const int64_t gathered = inner->order[op->axis], index_rank = root.input(1).rank();
  Ints order;
  for (const int64_t axis : inner->order) {
    if (axis != gathered) order.push_back(axis < gathered ? axis : axis + index_rank - 1);
    for (int64_t i = 0; axis == gathered && i < index_rank; ++i) order.push_back(gathered + i);
  }
  return transpose(gather(root.input(0).input(0), root.input(1), static_cast<int>(gathered)), order);
}

/// A transpose that moves only axes of size 1  ->  reshape. Until the end it may still cancel another transpose.
Rewrite transpose_to_reshape(Value root, Rewriter&) {
  const auto* op = root.as<Transpose>();
  if (op == nullptr || !keeps_element_order(root.input(0).shape(), op->order)) return no_match;
  return reshape(root.input(0), root.shape());
}

// ---- Reshapes ----

/// The elementwise node `value` over `shape`, a reshape of its own, if every input can follow.
Value reapply_reshaped(Value value, const Dims& shape) {
  std::vector<Dims> shapes;
  for (const Value input : value.node().inputs) {
    auto reshaped = reshaped_operand(input.shape(), value.shape(), shape);
    if (!reshaped) return {};
    shapes.push_back(std::move(*reshaped));
  }
  Values inputs;
  for (size_t i = 0; i < shapes.size(); ++i) inputs.push_back(reshape(value.input(i), shapes[i]));
  return reapply(value, inputs);
}

/// f(reshape(a), b)  ->  reshape(f(a, reshape(b))), if b is small, fixed or reshaped alike
Rewrite sink_reshape(Value root, Rewriter& context) {
  if (!is_elementwise(root)) return no_match;
  const Values& inputs = root.node().inputs;
  const auto leader = std::find_if(inputs.begin(), inputs.end(), [&](Value input) {
    return input.as<Reshape>() && input.shape() == root.shape() && !context.is_fixed(input) &&
           input.input(0).node().op_class() != OpClass::source;
  });
  if (leader == inputs.end()) return no_match;
  const Dims& shape = leader->input(0).shape();
  for (const Value other : inputs) {
    const bool alike = other.as<Reshape>() && other.shape() == root.shape() && other.input(0).shape() == shape;
    if (!alike && !context.is_fixed(other) && !is_smaller(other, root)) return no_match;
  }
  const Value moved = reapply_reshaped(root, shape);
  return moved ? reshape(moved, root.shape()) : no_match;
}

// ---- Views that are better off earlier ----

/// How far a chain of elementwise nodes is followed.
constexpr int max_chain_depth = 6;

/// Whether `value` treats rows alike, or is elementwise work that can fuse with a node that does.
bool ends_epilogue(Value value, Rewriter& context, int depth = 0) {
  if (context.uses(value) != 1 || depth > max_chain_depth) return false;
  if (!is_elementwise(value)) return treats_rows_alike(value);
  const Values& inputs = value.node().inputs;
  return std::any_of(inputs.begin(), inputs.end(), [&](Value input) {
    return input.shape() == value.shape() && ends_epilogue(input, context, depth + 1);
  });
}

/// Whether `value` is a view that moves or drops whole rows.
bool keeps_rows(Value value) {
  if (value.node().op_class() != OpClass::view || value.rank() < 2 || value.input(0).rank() < 2) return false;
  if (value.dim(-1) != value.input(0).dim(-1) || value.dim(-1).lowest() < 1) return false;
  if (const auto* op = value.as<Transpose>()) return op->order.back() == value.rank() - 1;
  if (const auto* op = value.as<Slice>()) return op->starts.back() == 0 && op->steps.back() == 1;
  return value.as<Reshape>() != nullptr;
}

bool feeds_elementwise(Value value, Rewriter& context) {
  const auto users = context.users(value);
  return std::any_of(users.begin(), users.end(), [&](const Node* user) {
    const Value next = user->result();
    return is_elementwise(next) || (next.as<Transpose>() && keeps_rows(next) && feeds_elementwise(next, context));
  });
}

/// Does to `operand`, whose rows broadcast to those of the view's input, what the view does. Empty if no view can.
Value view_rows_alike(Value view, Value operand) {
  const Value x = view.input(0);
  Dims from = x.shape(), to = view.shape();
  from.back() = to.back() = operand.rank() > 0 ? operand.dim(-1) : 1;
  const Dims own = with_rank(operand.shape(), x.rank());
  if (is_all_ones({own.begin(), own.end() - 1}))
    return reshape(operand, operand.rank() > 0 ? Dims{own.back()} : Dims{});
  if (view.as<Transpose>()) return reapply(view, {with_rank(operand, x.rank())});
  if (view.as<Reshape>()) {
    const auto shape = reshaped_operand(own, from, to);
    return shape ? reshape(operand, *shape) : Value();
  }
  Slice op = *view.as<Slice>();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (own[axis] == from[axis]) {
      op.sizes[axis] = to[axis];
    } else if (own[axis] == 1) {
      op.starts[axis] = 0;
      op.sizes[axis] = op.steps[axis] = 1;
    } else {
      return {};
    }
  }
  return camshaft::apply(op, {with_rank(operand, x.rank())});
}

/// view(matmul(a, w) + b)  ->  matmul(view(a), w) + b, one node at a time, for a view that keeps rows whole. A slice
/// then spares the rows that nothing reads; other views move only if they keep elementwise work from fusing.
Rewrite hoist_view(Value root, Rewriter& context) {
  if (!keeps_rows(root) || context.is_fixed(root) || !ends_epilogue(root.input(0), context)) return no_match;
  if (!root.as<Slice>() && !feeds_elementwise(root, context)) return no_match;
  const Value x = root.input(0);
  Values inputs = x.node().inputs;
  for (size_t i = 0; i < (is_elementwise(x) ? inputs.size() : 1); ++i) {
    inputs[i] = view_rows_alike(root, inputs[i]);
    if (!inputs[i]) return no_match;
  }
  if (!is_elementwise(x)) inputs[0] = with_rank(inputs[0], root.rank());
  return broadcast_to(reapply(x, inputs), root.shape());
}

/// Whether elementwise work that ends in `value` may fuse with the node before it.
bool follows_anchor(Value value, int depth = 0) {
  const OpClass kind = value.node().op_class();
  if (kind != OpClass::elementwise) return kind == OpClass::heavy || kind == OpClass::row_wise;
  const Values& inputs = value.node().inputs;
  return depth == max_chain_depth || std::any_of(inputs.begin(), inputs.end(), [&](Value input) {
           return input.shape() == value.shape() && follows_anchor(input, depth + 1);
         });
}

/// conv(transpose(f(x)))  ->  conv(f(transpose(x))), if f makes a pass of its own, which then does the transposing too
Rewrite hoist_transpose(Value root, Rewriter& context) {
  if (!root.as<Transpose>() || context.is_fixed(root)) return no_match;
  const Value x = root.input(0);
  if (!is_elementwise(x) || context.uses(x) != 1 || follows_anchor(x)) return no_match;
  const auto users = context.users(root);
  if (std::none_of(users.begin(), users.end(),
                   [](const Node* user) { return slides_window(*user) || is_elementwise(user->result()); }))
    return no_match;
  Values inputs = x.node().inputs;
  for (Value& input : inputs)
    if (!scalar_of(input)) input = reapply(root, {with_rank(input, root.rank())});
  return reapply(x, inputs);
}

}  // namespace

Rules transpose_sinking_rules() {
  return {
      {"sink_shared_transpose", sink_shared_transpose},
      {"sink_transpose", sink_transpose},
      {"sink_transpose_below_gather", sink_transpose_below_gather},
  };
}

Rules reshape_sinking_rules() { return {{"sink_reshape", sink_reshape}}; }

Rules finishing_layout_rules() {
  return {
      {"transpose_to_reshape", transpose_to_reshape},
      {"hoist_view", hoist_view},
      {"hoist_transpose", hoist_transpose},
  };
}

}  // namespace camshaft::passes
