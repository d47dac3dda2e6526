// The composite kinds of node, in terms of simpler ones.
#include <cmath>

#include "graph/builder.h"

namespace camshaft {
namespace {

/// Floats narrower than f32 are computed in f32.
Value widened(Value x) { return x.dtype() == DType::f64 ? x : cast(x, DType::f32); }

Value softmax_formula(Value x) {
  // Subtracting the maximum keeps exp from overflowing.
  const Value e = exp(x - reduce(Reduction::max, x, {-1}));
  return e / reduce(Reduction::sum, e, {-1});
}

Value norm_formula(const Norm& norm, Value x) {
  const Value d = norm.center ? x - reduce(Reduction::mean, x, {-1}) : x;
  return d / sqrt(reduce(Reduction::mean, d * d, {-1}) + norm.epsilon);
}

Value quantize_formula(const Quantize& op, Value x, Value scale, Value zero_point) {
  const DType dtype = zero_point.dtype();
  // The quotient is rounded to the scale's type, which decides the ties. Integers of 32 bits need f64 to be exact.
  const Value quotient = cast(x, scale.dtype()) / scale;
  const Value wide = bits_of(dtype) > 16 ? cast(quotient, DType::f64) : widened(quotient);
  if (is_floating(dtype)) return cast(wide + cast(zero_point, wide.dtype()), dtype, op.saturate);
  // A conversion to an integer saturates.
  return cast(round(wide) + cast(zero_point, wide.dtype()), dtype);
}

Value dequantize_formula(Value x, Value scale, Value zero_point) {
  const Value wide_scale = widened(scale);
  const DType wide = wide_scale.dtype();
  return cast((cast(x, wide) - cast(zero_point, wide)) * wide_scale, scale.dtype());
}

/// [B, S, G, D] to [B, H, S, D], with each group repeated for its heads.
Value by_head(Value x, const Dim& heads) {
  const Value grouped = transpose(widened(x), {0, 2, 1, 3});
  if (x.dim(2) == heads) return grouped;
  const Dims repeated = {x.dim(0), x.dim(2), floor_div(heads, x.dim(2)), x.dim(1), x.dim(3)};
  return reshape(broadcast_to(unsqueeze(grouped, {2}), repeated), {x.dim(0), heads, x.dim(1), x.dim(3)});
}

Value attention_formula(const Attention& op, const Values& inputs) {
  const Value q = inputs[0], k = inputs[1], v = inputs[2];
  Graph& graph = q.graph();
  const Dim& heads = q.dim(2);
  Value scores = matmul(by_head(q, heads), transpose(by_head(k, heads), {0, 1, 3, 2})) * op.scale;
  if (inputs.size() == 4) scores = scores + broadcast_to(cast(inputs[3], scores.dtype()), scores.shape());
  if (op.causal) {
    const Value last_key = unsqueeze(iota(graph, q.dim(1)), {1}) + size_value(graph, op.causal_offset);
    scores = where(less_equal(iota(graph, k.dim(1)), last_key), scores, -INFINITY);
  }
  Value weights = softmax(scores);
  if (op.zero_masked_rows) weights = where(equal(reduce(Reduction::max, scores, {-1}), -INFINITY), 0.0, weights);
  return cast(transpose(matmul(weights, by_head(v, heads)), {0, 2, 1, 3}), q.dtype());
}

}  // namespace

Values decompose(const Op& op, const Values& in) {
  if (op.as<Softmax>() != nullptr) return {cast(softmax_formula(widened(in[0])), in[0].dtype())};
  if (const auto* norm = op.as<Norm>()) return {cast(norm_formula(*norm, widened(in[0])), in[0].dtype())};
  if (const auto* quantize = op.as<Quantize>()) return {quantize_formula(*quantize, in[0], in[1], in[2])};
  if (op.as<Dequantize>() != nullptr) return {dequantize_formula(in[0], in[1], in[2])};
  if (const auto* attention = op.as<Attention>()) return {attention_formula(*attention, in)};
  return {};
}

}  // namespace camshaft
