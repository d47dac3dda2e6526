// Operators that combine elements along axes: reductions, running totals, softmax and the losses.
#include "formats/onnx/operators/compose.h"

namespace camshaft::onnx {
namespace {

Value sum(Value x, const Ints& axes) { return reduce(Reduction::sum, x, axes); }

/// The floating type in which roots and logarithms of `x` are taken.
Value floating(Value x) { return is_floating(x.dtype()) ? widen(x) : cast(x, DType::f64); }

template <Reduction kind>
Value plain(Value x, const Ints& axes) {
  return reduce(kind, x, axes);
}

Value l1_norm(Value x, const Ints& axes) { return sum(abs(x), axes); }
Value log_sum(Value x, const Ints& axes) { return log(sum(floating(x), axes)); }

Value sum_of_squares(Value x, const Ints& axes) {
  const Value wide = widen(x);
  return sum(wide * wide, axes);
}

Value l2_norm(Value x, const Ints& axes) { return sqrt(sum_of_squares(floating(x), axes)); }

Value log_sum_exp(Value given, const Ints& axes) {
  const Value x = floating(given), largest = reduce(Reduction::max, x, axes);
  // An infinite shift would turn infinities into NaN.
  const Value shift = where(less(abs(largest), infinity), largest, 0);
  return log(sum(exp(x - shift), axes)) + shift;
}

template <Value (*formula)(Value, const Ints&)>
Value reduction(OnnxNode& node) {
  const Value x = node.input(0);
  Ints axes = integers_of(node, "axes", 1).value_or(Ints());
  if (!node.attribute("noop_with_empty_axes", false) && axes.empty()) axes = axis_range(0, x.rank());
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  const Value result = cast(formula(x, axes), x.dtype());
  return node.attribute("keepdims", true) ? result : squeeze(result, axes);
}

template <bool largest>
Value index_of_extreme(OnnxNode& node) {
  const int axis = node.axis_attribute("axis", 0, node.input(0));
  const Value index = apply(ArgReduce{axis, largest, node.attribute("select_last_index", false)}, {node.input(0)});
  return node.attribute("keepdims", true) ? index : squeeze(index, {axis});
}

template <Reduction kind>
Value running(OnnxNode& node) {
  const Value x = node.input(0);
  const int axis = normalize_axis(node.integers(node.scalar_input(1))[0], x.rank());
  return apply(Scan{kind, axis, node.attribute("exclusive", false), node.attribute("reverse", false)}, {x});
}

/// Each prefix needs a shift of its own to stay in range, so a running sum of exponentials will not do.
Value running_log_sum_exp(OnnxNode& node) {
  const int axis = node.axis_attribute("axis", 0, node.input(0));
  const Value x = move_axis(widen(node.input(0)), axis, 0);
  const auto step = [](const Values& items, const Values& state, const Values& /*fixed*/) {
    const Value a = state[0], b = items[0];
    const Value gap = where(equal(a, b), 0, abs(a - b));  // Equal infinities have no difference.
    const Value total = maximum(a, b) + apply(Function::log1p, exp(-gap));
    return Values{total, total};
  };
  const Value totals = repeat(node, {x}, {full(node.graph(), x.dtype(), sizes_from(x, 1), -infinity)}, {}, step)[1];
  return cast(move_axis(totals, 0, axis), node.input(0).dtype());
}

// ---- Softmax and its kin ----

Value hardmax(Value x, int axis) { return cast(equal(positions(x, axis), apply(ArgReduce{axis}, {x})), x.dtype()); }

template <Value (*formula)(Value, int)>
Value along_one_axis(OnnxNode& node) {
  return formula(node.input(0), node.axis_attribute("axis", -1, node.input(0)));
}

/// Before opset 13, all of the axes from `axis` on counted as one.
template <Value (*formula)(Value, int)>
Value along_last_axes(OnnxNode& node) {
  const Value x = node.input(0);
  const int axis = node.axis_attribute("axis", 1, x);
  const Dims rows = joined(sizes_between(x, 0, axis), {product(sizes_from(x, axis))});
  return reshape(formula(reshape(x, rows), axis), x.shape());
}

// ---- Losses ----

Value negative_log_likelihood(OnnxNode& node, Value given) {
  const Value log_probabilities = widen(given);
  require_rank_from(given, 2);
  Value target = cast(node.input(1), DType::i64), ignored;
  if (node.has_attribute("ignore_index")) {
    ignored = equal(target, size_value(node.graph(), node.attribute<int64_t>("ignore_index")));
    target = where(ignored, 0, target);
  }
  Value weights = node.has_input(2) ? gather(widen(node.input(2)), target, 0)
                                    : full(node.graph(), log_probabilities.dtype(), target.shape(), 1);
  Value losses = -squeeze(gather_elements(log_probabilities, unsqueeze(target, {1}), 1), {1}) * weights;
  if (ignored) {
    losses = where(ignored, 0, losses);
    weights = where(ignored, 0, weights);
  }
  const auto total = [](Value x) { return reduce(Reduction::sum, x, axis_range(0, x.rank()), KeepDims::no); };
  switch (node.choice("reduction", {"mean", "sum", "none"})) {
    case 0: return cast(total(losses) / total(weights), given.dtype());
    case 1: return cast(total(losses), given.dtype());
    default: return cast(losses, given.dtype());
  }
}

Value likelihood_loss(OnnxNode& node) { return negative_log_likelihood(node, node.input(0)); }

Values cross_entropy_loss(OnnxNode& node) {
  const Value log_probabilities = log_softmax(node.input(0), 1);
  return {negative_log_likelihood(node, log_probabilities), log_probabilities};
}

constexpr OnnxOp operators[] = {
    {"ArgMax", 1, index_of_extreme<true>},
    {"ArgMin", 1, index_of_extreme<false>},
    {"CumProd", 26, running<Reduction::product>},
    {"CumSum", 11, running<Reduction::sum>},
    {"Hardmax", 1, along_last_axes<hardmax>},
    {"Hardmax", 13, along_one_axis<hardmax>},
    {"LogCumSumExp", 29, running_log_sum_exp},
    {"LogSoftmax", 1, along_last_axes<log_softmax>},
    {"LogSoftmax", 13, along_one_axis<log_softmax>},
    {"NegativeLogLikelihoodLoss", 12, likelihood_loss},
    {"ReduceL1", 1, reduction<l1_norm>},
    {"ReduceL2", 1, reduction<l2_norm>},
    {"ReduceLogSum", 1, reduction<log_sum>},
    {"ReduceLogSumExp", 1, reduction<log_sum_exp>},
    {"ReduceMax", 1, reduction<plain<Reduction::max>>},
    {"ReduceMean", 1, reduction<plain<Reduction::mean>>},
    {"ReduceMin", 1, reduction<plain<Reduction::min>>},
    {"ReduceProd", 1, reduction<plain<Reduction::product>>},
    {"ReduceSum", 1, reduction<plain<Reduction::sum>>},
    {"ReduceSumSquare", 1, reduction<sum_of_squares>},
    {"Softmax", 1, along_last_axes<softmax>},
    {"Softmax", 13, along_one_axis<softmax>},
    {"SoftmaxCrossEntropyLoss", 12, cross_entropy_loss},
};

}  // namespace

Value log_softmax(Value x, int axis) {
  const Value wide = widen(x), shifted = wide - reduce(Reduction::max, wide, {axis});
  // The largest element adds 1 to the sum, which would round away the others if they are tiny.
  const Value largest = equal(shifted, 0), ties = sum(cast(largest, wide.dtype()), {axis}) - 1;
  const Value others = sum(where(largest, 0, exp(shifted)), {axis}) + ties;
  return cast(shifted - apply(Function::log1p, others), x.dtype());
}

OnnxOps reduction_operators() { return operators; }

}  // namespace camshaft::onnx
