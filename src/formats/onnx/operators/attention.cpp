// The standard operators of attention. Inside, tensors are [batch, length, heads, size], as `Attention` takes them.
#include <cmath>

#include "formats/onnx/operators/common.h"
#include "formats/onnx/operators/loops.h"

namespace camshaft::onnx {
namespace {

Value swap_length_and_heads(Value x) {
  require_rank(x, 4);
  return transpose(x, {0, 2, 1, 3});
}

/// From [batch, heads, length, size] or [batch, length, heads * size].
Value split_heads(OnnxNode& node, Value x, std::string_view count_attribute) {
  if (x.rank() != 3) {
    const Value y = swap_length_and_heads(x);
    const int64_t stated = node.attribute(count_attribute, 0);
    if (stated != 0) node.require_equal(stated, y.dim(2), "the stated and the actual number of heads");
    return y;
  }
  const auto heads = node.attribute<int64_t>(count_attribute);
  require(heads > 0, "{} must be positive, not {}", count_attribute, heads);
  return reshape(x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)});
}

/// Back to the layout of `like`.
Value merge_heads(Value x, Value like) {
  return like.rank() == 3 ? reshape(x, {x.dim(0), x.dim(1), x.dim(2) * x.dim(3)}) : swap_length_and_heads(x);
}

double read_scale(OnnxNode& node, Value q) {
  if (node.has_attribute("scale")) return node.attribute<double>("scale");
  return 1 / std::sqrt(static_cast<double>(node.specialize(q.dim(3))));
}

/// Keys or values as [batch, heads, length, size], with each head repeated for its group of `q`'s heads.
Value for_each_query_head(Value x, Value q) {
  const Dim repeats = floor_div(q.dim(2), x.dim(2));
  const Value spread = unsqueeze(swap_length_and_heads(x), {2});
  return reshape(broadcast_to(spread, {x.dim(0), x.dim(2), repeats, x.dim(1), x.dim(3)}),
                 {x.dim(0), q.dim(2), x.dim(1), x.dim(3)});
}

/// [batch, heads, queries, keys], in at least f32.
Value scores_of(Value q, Value k, double scale) {
  return matmul(widen(swap_length_and_heads(q)), transpose(widen(for_each_query_head(k, q)), {0, 1, 3, 2})) * scale;
}

Value weigh_values(Value weights, Value v, Value q) {
  return cast(swap_length_and_heads(matmul(weights, cast(for_each_query_head(v, q), weights.dtype()))), q.dtype());
}

/// An additive mask that is built up from parts. It has no value while nothing is masked.
struct Mask {
  DType dtype;
  Value value;

  void add(Value part) { value = value ? value + cast(part, dtype) : cast(part, dtype); }
  void allow(Value allowed) { add(where(allowed, scalar(allowed.graph(), dtype, 0), -infinity)); }
};

Mask given_mask(const OnnxNode& node, Value k) {
  Mask mask{k.dtype() == DType::f64 ? DType::f64 : DType::f32};
  if (!node.has_input(3)) return mask;
  const Value given = node.input(3);
  require(given.rank() >= 1 && given.rank() <= 4, "the mask {} must have a rank from 1 to 4", given);
  if (given.dtype() == DType::boolean)
    mask.allow(given);
  else
    mask.add(given);
  // From opset 24, keys beyond a short mask are masked.
  const Dim missing = max(k.dim(1) - given.dim(-1), 0);
  if (node.opset() >= 24 && !node.assume_zero(missing)) {
    Dims after(given.rank(), 0);
    after.back() = missing;
    mask.value = pad(mask.value, Dims(given.rank(), 0), after, PadMode::constant, -infinity);
  }
  return mask;
}

/// Hides keys by their place. Leaves causality to `op` if it may and can.
void mask_by_position(OnnxNode& node, Value q, Value k, Mask& mask, Attention* op) {
  Graph& graph = node.graph();
  const Dim past = node.has_input(4) ? node.input(4).dim(2) : 0;
  const Value key = iota(graph, k.dim(1));
  Value offset = size_value(graph, past);
  if (node.has_input(6)) {
    const Value lengths = along_axis(node.input(6), 0, 4);
    mask.allow(less(key, lengths));
    if (!node.has_input(4)) offset = lengths - size_value(graph, q.dim(1));
  }
  const Value ahead = key - (along_axis(iota(graph, q.dim(1)), 0, 2) + offset);
  const int64_t left = node.attribute("left_window_size", -1), right = node.attribute("right_window_size", -1);
  require(left >= -1 && right >= -1, "a window's size must be -1 or more, not {}", std::min(left, right));
  if (left >= 0) mask.allow(greater_equal(ahead, size_value(graph, -left)));
  if (right >= 0) mask.allow(less_equal(ahead, size_value(graph, right)));
  if (!node.attribute("is_causal", false)) return;
  if (op == nullptr || offset.rank() > 0) return mask.allow(less_equal(ahead, 0));
  op->causal = true;
  op->causal_offset = past;
}

Values attention(OnnxNode& node) {
  require(node.has_input(4) == node.has_input(5), "past keys and past values must be given together");
  const auto with_past = [&](int input, int past) {
    const Value x = split_heads(node, node.input(input), "kv_num_heads");
    return node.has_input(past) ? concat({node.input(past), swap_length_and_heads(x)}, 2) : swap_length_and_heads(x);
  };
  const Value all_keys = with_past(1, 4), all_values = with_past(2, 5);
  const Value q = split_heads(node, node.input(0), "q_num_heads");
  const Value k = swap_length_and_heads(all_keys), v = cast(swap_length_and_heads(all_values), q.dtype());
  const double scale = read_scale(node, q), cap = node.attribute("softcap", 0.f);
  const int64_t stage = node.attribute("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage <= 3, "qk_matmul_output_mode must be from 0 to 3, not {}", stage);
  // Softmax never has less than f32's precision.
  const bool needs_f64 = node.attribute("softmax_precision", DType::f32) == DType::f64;
  Mask mask = given_mask(node, k);

  if (cap <= 0 && !node.has_output(3) && !needs_f64) {
    Attention op{.scale = scale, .zero_masked_rows = true};
    mask_by_position(node, q, k, mask, &op);
    Values inputs = {q, k, v};
    if (mask.value) inputs.push_back(unsqueeze(mask.value, axis_range(0, 4 - mask.value.rank())));
    return {merge_heads(camshaft::apply(op, inputs), node.input(0)), all_keys, all_values};
  }
  mask_by_position(node, q, k, mask, nullptr);
  const Value scores = scores_of(q, k, scale), capped = cap > 0 ? tanh(scores / cap) * cap : scores;
  const Value masked = mask.value ? broadcast_to(capped + mask.value, scores.shape()) : capped;
  Value weights = cast(softmax(needs_f64 ? cast(masked, DType::f64) : masked), scores.dtype());
  if (mask.value) weights = where(equal(reduce(Reduction::max, mask.value, {-1}), -infinity), 0, weights);
  const Value stages[] = {scores, capped, masked, weights};
  return {merge_heads(weigh_values(weights, v, q), node.input(0)), all_keys, all_values,
          cast(stages[stage], q.dtype())};
}

Value flex_attention(OnnxNode& node) {
  const Value q = swap_length_and_heads(node.input(0)), k = swap_length_and_heads(node.input(1));
  const Value v = swap_length_and_heads(node.input(2));
  const double scale = read_scale(node, q);
  if (!node.has_attribute("score_mod") && !node.has_attribute("prob_mod") && !node.has_attribute("softmax_precision")) {
    return swap_length_and_heads(apply(Attention{scale}, {q, k, v}));
  }
  const auto modified = [&](std::string_view name, Value x) {
    if (!node.has_attribute(name)) return x;
    const Values results = inline_subgraph(node, node.subgraph(name), {x});
    require(results.size() == 1, "{} must have one output", name);
    return broadcast_to(cast(results[0], x.dtype()), x.shape());
  };
  const Value scores = scores_of(q, k, scale);
  const Value weights =
      softmax(modified("score_mod", cast(scores, node.attribute("softmax_precision", scores.dtype()))));
  return swap_length_and_heads(weigh_values(modified("prob_mod", weights), v, q));
}

Value rotary_embedding(OnnxNode& node) {
  const Value x = split_heads(node, node.input(0), "num_heads");
  const int64_t stated = node.attribute("rotary_embedding_dim", 0);
  const Dim rotated = stated == 0 ? x.dim(3) : stated, half = floor_div(rotated, 2);
  node.require_equal(half * 2, rotated, "the rotated size and that of its pairs");
  const auto table = [&](int input) {
    const Value rows = node.has_input(3) ? gather(node.input(input), node.input(3), 0) : node.input(input);
    require_rank(rows, 3);
    node.require_equal(rows.dim(2), half, "the caches' width and half of the rotated size");
    return rows;
  };
  return merge_heads(rotate_pairs(x, table(1), table(2), node.attribute("interleaved", false)), node.input(0));
}

constexpr OnnxOp operators[] = {
    {"Attention", 23, attention},
    {"FlexAttention", 1, flex_attention, "ai.onnx.preview"},
    {"RotaryEmbedding", 23, rotary_embedding},
};

}  // namespace

Value rotate_pairs(Value heads, Value cosines, Value sines, bool interleaved) {
  const Value x = widen(heads), cosine = unsqueeze(widen(cosines), {2}), sine = unsqueeze(widen(sines), {2});
  const Dim half = cosines.dim(2), rotated = half * 2;
  const int step = interleaved ? 2 : 1;
  const Value a = slice(x, 3, 0, half, step), b = slice(x, 3, interleaved ? 1 : half, half, step);
  const Value real = cosine * a - sine * b, imaginary = sine * a + cosine * b;
  Value y = interleaved ? concat({unsqueeze(real, {4}), unsqueeze(imaginary, {4})}, 4) : concat({real, imaginary}, 3);
  y = reshape(y, joined(sizes_between(x, 0, 3), {rotated}));
  if (rotated != x.dim(3)) y = concat({y, slice(x, 3, rotated, x.dim(3) - rotated)}, 3);
  return cast(y, heads.dtype());
}

OnnxOps attention_operators() { return operators; }

}  // namespace camshaft::onnx
