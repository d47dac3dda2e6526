// Finding attention. One rule replaces the two products and all between them; the others trim the new node's operands.
#include <algorithm>
#include <cmath>

#include "passes/causal.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace camshaft::passes {
namespace {

constexpr size_t max_score_steps = 10;
/// Swaps the heads with the places, either way.
const Ints swap_heads = {0, 2, 1, 3};

bool is_usable_scale(double scale) { return scale > 1e-30 && scale < 1e30; }

/// Whether `value` is a reshape that keeps the last two axes.
bool regroups_heads(Value value) {
  if (!value.as<Reshape>()) return false;
  const Value x = value.input(0);
  return value.rank() >= 2 && x.rank() >= 2 && value.dim(-1) == x.dim(-1) && value.dim(-2) == x.dim(-2);
}

/// Whether `value` casts between f32 and the attention's own type.
bool changes_precision(Value value, DType dtype) {
  const auto allowed = [&](Value v) { return v.dtype() == dtype || v.dtype() == DType::f32; };
  return value.as<Cast>() && allowed(value) && allowed(value.input(0));
}

/// The p of `where(p == p, p, 0)`, which is how exporters turn the NaN of a fully masked row into zeros.
Value guarded_value(Value value, Rewriter& context) {
  if (!applies(value, Function::where) || scalar_of(value.input(2)) != 0.0) return {};
  const Value test = value.input(0), p = value.input(1);
  const bool matches = applies(test, Function::equal) && test.node().inputs == Values{p, p};
  return matches && context.uses(test) == 1 && context.uses(p) == 3 ? p : Value();
}

/// The inputs of `value` that may carry the scores, if it is a step that attention can take over.
Values score_inputs(Value value, DType dtype) {
  if (regroups_heads(value) || changes_precision(value, dtype) || applies(value, Function::sub))
    return {value.input(0)};
  if (applies(value, Function::add)) return value.node().inputs;
  if (const auto scaled = as_scaled(value); scaled && is_usable_scale(scaled->factor)) return {scaled->value};
  if (applies(value, Function::where))
    for (const int side : {1, 2})
      if (scalar_of(value.input(3 - side)).value_or(0) <= absorbing_fill) return {value.input(side)};
  return {};
}

/// Extends `path` from its last value back to a matmul, through values that nothing else uses.
bool trace_scores(Values& path, DType dtype, Rewriter& context) {
  const Value value = path.back();
  if (context.uses(value) != 1 || path.size() > max_score_steps) return false;
  if (value.as<MatMul>()) return value.dtype() == dtype;
  for (const Value input : score_inputs(value, dtype)) {
    path.push_back(input);
    if (trace_scores(path, dtype, context)) return true;
    path.pop_back();
  }
  return false;
}

/// Brings the operands of the two products, whatever their leading axes, to [batch, heads, rows, columns].
class HeadLayout {
 public:
  /// `steps` lead from the first product to the second.
  explicit HeadLayout(const Values& steps)
      : result_(leading_axes(steps.back())), regrouped_(std::any_of(steps.begin(), steps.end(), regroups_heads)) {
    const Value q = steps.front().input(0);
    const auto rank_four = std::find_if(steps.begin(), steps.end(), [](Value step) { return step.rank() == 4; });
    if (!regrouped_ && result_.size() >= 2)
      axes_ = {product({result_.begin(), result_.end() - 1}), result_.back()};
    else if (regrouped_ && rank_four != steps.end())
      axes_ = leading_axes(*rank_four);
    else if (regroups_heads(q) && q.input(0).rank() == 4 && leading_axes(q) == result_)
      axes_ = leading_axes(q.input(0));  // The model merged batch and heads for its products.
    else if (q.as<Transpose>() && q.as<Transpose>()->order == Ints{1, 0, 2})
      axes_ = {1, product(result_)};  // The places come first, so that only heads can follow them.
    else
      axes_ = {product(result_), 1};
  }

  /// Whether masks can be matched to heads: between reshapes, no step may add to the leading axes.
  bool suits(const Values& steps) const {
    for (size_t i = 1; regrouped_ && i < steps.size(); ++i)
      if (!steps[i].as<Reshape>() && leading_axes(steps[i]) != leading_axes(steps[i - 1])) return false;
    return true;
  }

  /// `x`, an operand of `step`, with rank 4. Leading axes of size 1 stay so where that is possible.
  Value arrange(Value x, Value step) const {
    Dims wide = regrouped_ ? leading_axes(step) : result_;
    x = with_rank(x, static_cast<int>(wide.size()) + 2);
    if (wide == axes_) return x;
    const Dim rows = x.dim(-2), columns = x.dim(-1);
    if (is_all_ones(leading_axes(x))) return reshape(x, {1, 1, rows, columns});
    wide.insert(wide.end(), {rows, columns});
    return reshape(broadcast_to(x, wide), {axes_[0], axes_[1], rows, columns});
  }

  /// q, k or v as the attention node takes it, with `places` rows.
  Value operand(Value x, Value step, const Dim& places) const {
    return transpose(broadcast_to(arrange(x, step), {axes_[0], axes_[1], places, x.dim(-1)}), swap_heads);
  }

 private:
  Dims result_, axes_;
  bool regrouped_;
};

/// Folds the step that makes `step` from `scores` into a scale and a mask, which is empty until there is one.
void absorb_step(Value step, Value scores, const HeadLayout& layout, double& scale, Value& mask) {
  if (!step.as<Elementwise>()) return;
  if (const auto scaled = as_scaled(step)) {
    scale *= scaled->factor;
    if (mask) mask = mask * scaled->factor;
  } else if (applies(step, Function::where)) {
    const bool kept_if_true = step.input(1) == scores;
    const Value condition = layout.arrange(step.input(0), step);
    const Value kept = mask ? mask : scalar(step.graph(), DType::f32, 0);
    const Value fill = cast(step.input(kept_if_true ? 2 : 1), DType::f32);
    mask = kept_if_true ? where(condition, kept, fill) : where(condition, fill, kept);
  } else {
    Value added = cast(layout.arrange(step.input(step.input(0) == scores ? 1 : 0), step), DType::f32);
    if (applies(step, Function::sub)) added = -added;
    mask = mask ? mask + added : added;
  }
}

/// matmul(softmax(matmul(q, k) * scale + masks), v)  ->  attention(q, k, v, mask)
Rewrite recognize_attention(Value root, Rewriter& context) {
  if (!root.as<MatMul>() || (root.dtype() != DType::f32 && !is_half(root.dtype()))) return no_match;
  Attention op;
  Values steps{root, root.input(0)};
  bool shared = context.uses(steps.back()) != 1;
  while (!steps.back().as<Softmax>()) {
    const Value step = steps.back();
    if (const Value p = guarded_value(step, context)) {
      op.zero_masked_rows = true;
      steps.push_back(p);
    } else if (regroups_heads(step) || changes_precision(step, root.dtype())) {
      steps.push_back(step.input(0));
      shared |= context.uses(steps.back()) != 1;
    } else {
      return no_match;
    }
  }
  if (shared) return decline("something else uses the probabilities");
  const size_t after_scores = steps.size();
  steps.push_back(steps.back().input(0));
  if (!trace_scores(steps, root.dtype(), context)) return decline("the scores are not a scaled and masked product");
  std::reverse(steps.begin(), steps.end());
  if (std::any_of(steps.begin(), steps.end(), [](Value step) { return step.rank() < 2; })) return no_match;
  const HeadLayout layout(steps);
  if (!layout.suits(steps)) return decline("a mask adds heads between reshapes");

  Value mask;
  for (size_t i = 1; i < steps.size() - after_scores; ++i) absorb_step(steps[i], steps[i - 1], layout, op.scale, mask);
  const Value scores = steps.front();
  const Dim& keys = root.input(0).dim(-1);
  Values inputs{layout.operand(scores.input(0), scores, root.dim(-2)),
                layout.operand(move_axis(scores.input(1), -1, -2), scores, keys),
                layout.operand(root.input(1), root, root.input(1).dim(-2))};
  if (mask) inputs.push_back(mask);
  return reshape(transpose(camshaft::apply(op, inputs), swap_heads), root.shape());
}

/// `value` without a scalar factor that lies under its views, which goes into `scale`. Empty if there is none.
Value without_scale(Value value, double& scale, Rewriter& context) {
  if (context.uses(value) != 1) return {};
  if (value.node().op_class() == OpClass::view) {
    const Value inner = without_scale(value.input(0), scale, context);
    return inner ? reapply(value, {inner}) : Value();
  }
  const auto scaled = as_scaled(value);
  if (!scaled || !is_usable_scale(scale * scaled->factor) || scaled->value.shape() != value.shape()) return {};
  scale *= scaled->factor;
  return scaled->value;
}

/// attention(q * a, k * b, v)  ->  attention(q, k, v), with a larger scale
Rewrite absorb_attention_scale(Value root, Rewriter& context) {
  if (!root.as<Attention>()) return no_match;
  Attention op = *root.as<Attention>();
  Values inputs = root.node().inputs;
  for (const int i : {0, 1})
    if (const Value bare = without_scale(inputs[i], op.scale, context)) inputs[i] = bare;
  return inputs == root.node().inputs ? no_match : camshaft::apply(op, inputs);
}

/// attention(q, repeat(k), repeat(v))  ->  attention(q, k, v), whose heads share them
Rewrite share_attention_heads(Value root, Rewriter&) {
  if (!root.as<Attention>()) return no_match;
  Values inputs = root.node().inputs;
  const Dim count = repeats(inputs[1], 2);
  if (count == 1 || count.lowest() < 1 || count != repeats(inputs[2], 2)) return no_match;
  for (const int i : {1, 2}) inputs[i] = drop_repeats(inputs[i], 2);
  return reapply(root, inputs);
}

/// Gives attention its mask in the smallest form that broadcasts to it, and none if that is zero.
Rewrite shrink_attention_mask(Value root, Rewriter&) {
  if (!root.as<Attention>() || root.node().inputs.size() < 4) return no_match;
  Values inputs = root.node().inputs;
  const Value mask = compact(inputs[3]);
  if (scalar_of(mask) == 0.0)
    inputs.pop_back();
  else
    inputs[3] = with_rank(mask, 4);
  return inputs == root.node().inputs ? no_match : reapply(root, inputs);
}

/// attention(q, k, v, causal mask and more)  ->  causal attention(q, k, v, more), which skips half of the work
Rewrite recognize_causal_mask(Value root, Rewriter&) {
  Values inputs = root.node().inputs;
  if (!root.as<Attention>() || root.as<Attention>()->causal || inputs.size() < 4) return no_match;
  if (inputs[3].dim(2) != inputs[0].dim(1) || inputs[3].dim(3) != inputs[1].dim(1)) return no_match;
  const auto split = split_causal_mask(inputs[3]);
  if (!split) return no_match;
  Attention op = *root.as<Attention>();
  op.causal = true;
  op.causal_offset = split->offset;
  inputs.pop_back();
  if (split->rest) inputs.push_back(with_rank(split->rest, 4));
  return camshaft::apply(op, inputs);
}

}  // namespace

Rules attention_rules() {
  return {
      {"recognize_attention", recognize_attention},     {"absorb_attention_scale", absorb_attention_scale},
      {"share_attention_heads", share_attention_heads}, {"shrink_attention_mask", shrink_attention_mask},
      {"recognize_causal_mask", recognize_causal_mask},
  };
}

}  // namespace camshaft::passes
