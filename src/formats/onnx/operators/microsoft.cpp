// The fused operators that ONNX Runtime's transformer tools write. They are taken apart here, and fused again as each
// back end sees fit.
#include <cmath>

#include "formats/onnx/operators/quantization.h"

namespace camshaft::onnx {
namespace {

// ---- Activations and products ----

Value plain_gelu(OnnxNode& node) { return gelu(plus_optional(node.input(0), node.optional_input(1))); }

Value fast_gelu(OnnxNode& node) {
  return apply(Function::gelu_tanh, plus_optional(node.input(0), node.optional_input(1)));
}

Value quick_gelu(OnnxNode& node) { return node.input(0) * sigmoid(node.input(0) * node.attribute("alpha", 1.702)); }

Value fused_matmul(OnnxNode& node) {
  const auto operand = [&](int index, std::string_view batch_flag, std::string_view flag) {
    Value x = node.input(index);
    if (node.attribute(batch_flag, false)) x = move_axis(x, 0, -2);
    return node.attribute(flag, false) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  return matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")) *
         node.attribute("alpha", 1.0);
}

// ---- Normalisations ----

/// 1 / sqrt(mean(d^2) + epsilon) over the axes from `first_axis` on, in f32.
Value inverse_deviation(Value d, int first_axis, double epsilon) {
  return 1 / sqrt(reduce(Reduction::mean, d * d, axis_range(first_axis, d.rank())) + epsilon);
}

Values simplified_layer_normalization(OnnxNode& node) {
  node.ignore("stash_type");
  const Value x = node.input(0), scale = node.input(1);
  const int axis = node.axis_attribute("axis", -1, x);
  const double epsilon = node.attribute("epsilon", 1e-5f);
  return {cast(normalize(x, axis, epsilon, false), scale.dtype()) * scale, inverse_deviation(widen(x), axis, epsilon)};
}

Values skip_normalization(OnnxNode& node, bool center) {
  const Value x = node.input(0), sum = plus_optional(x, node.optional_input(center ? 4 : 3)) + node.input(1);
  require_rank_from(x, 1);
  const double epsilon = node.attribute("epsilon", 1e-12f);
  const Value y = normalize(sum, -1, epsilon, center) * node.input(2);
  const Value mean = center ? reduce(Reduction::mean, widen(sum), {-1})
                            : full(node.graph(), DType::f32, joined(sizes_between(x, 0, x.rank() - 1), {1}), 0);
  return {center ? plus_optional(y, node.optional_input(3)) : y, mean,
          inverse_deviation(widen(sum) - mean, sum.rank() - 1, epsilon), sum};
}

Values skip_layer_normalization(OnnxNode& node) { return skip_normalization(node, true); }
Values skip_simplified_layer_normalization(OnnxNode& node) { return skip_normalization(node, false); }

Values embed_layer_normalization(OnnxNode& node) {
  node.ignore("mask_index_type");
  const Value ids = with_rank(node.input(0), 2), table = node.input(3);
  Value sum = gather(node.input(2), ids, 0) +
              (node.has_input(8) ? gather(table, node.input(8), 0) : slice(table, 0, 0, ids.dim(1)));
  if (node.has_input(1)) sum = sum + gather(node.input(4), node.input(1), 0);
  const Value y = normalize(sum, -1, node.attribute("epsilon", 1e-12f)) * node.input(5) + node.input(6);
  const Value lengths = node.has_input(7)
                            ? reduce(Reduction::sum, cast(equal(node.input(7), 1), DType::i32), {1}, KeepDims::no)
                            : full(node.graph(), DType::i32, {ids.dim(0)}, 0);
  return {y, lengths, sum};
}

// ---- Attention. Heads are [batch, length, heads, size], and caches [batch, heads, length, size]. ----

int64_t read_heads(OnnxNode& node, std::string_view name = "num_heads") {
  const auto heads = node.attribute<int64_t>(name);
  require(heads > 0, "{} must be positive, not {}", name, heads);
  return heads;
}

Value split_heads(Value x, const Dim& heads) {
  return reshape(with_rank(x, 3), {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)});
}

/// Between heads and a cache, either way.
Value swap_heads(Value x) { return transpose(x, {0, 2, 1, 3}); }

/// Turns pairs of the leading features of each head by the angles of `places`, which are [batch or 1, length].
Value rotate_by_tables(Value x, Value places, Value cosines, Value sines, const Dim& width, bool interleaved) {
  const auto rows = [&](Value table) {
    return gather(slice(with_rank(table, 2), 1, 0, floor_div(width, 2)), places, 0);
  };
  return rotate_pairs(x, rows(cosines), rows(sines), interleaved);
}

Value rotary_embedding(OnnxNode& node) {
  if (node.attribute("is_packed_batching", false)) unsupported("is_packed_batching is not supported");
  if (node.attribute("scale", 1.0) != 1) unsupported("a scale other than 1 is not supported");
  const Value input = node.input(0), cosines = node.input(2);
  const int64_t heads = node.attribute("num_heads", 0), width = node.attribute("rotary_embedding_dim", 0);
  const Value x = input.rank() == 4
                      ? swap_heads(input)
                      : split_heads(input, heads > 0 ? heads : floor_div(input.dim(-1), 2 * cosines.dim(-1)));
  // A single position is that of the first token.
  const Value places =
      node.input(1).rank() == 2 ? node.input(1) : unsqueeze(iota(node.graph(), x.dim(1)) + node.scalar_input(1), {0});
  const Value y = rotate_by_tables(x, places, cosines, node.input(3), width > 0 ? width : x.dim(3),
                                   node.attribute("interleaved", false));
  return input.rank() == 4 ? swap_heads(y) : reshape(y, input.shape());
}

/// What to add to the scores for a mask of padding, which is either ones and zeros or each row's end and start.
Value padding_penalty(OnnxNode& node, Value mask, const Dim& batch, const Dim& length) {
  const double penalty = node.attribute("mask_filter_value", -10000.0);
  if (!mask) return mask;
  if (mask.rank() > 3) unsupported("a mask of rank {} is not supported", mask.rank());
  if (mask.rank() > 1) {
    return where(greater(unsqueeze(mask, axis_range(1, 5 - mask.rank())), 0), scalar(node.graph(), DType::f32, 0),
                 penalty);
  }
  const bool has_starts = mask.dim(0) != batch && (mask.dim(0) == 2 * batch || !node.assume_zero(mask.dim(0) - batch));
  const Value bounds = cast(with_shape(mask, {has_starts ? 2 * batch : batch}), DType::i64);
  const Value keys = iota(node.graph(), length);
  Value kept = less(keys, along_axis(slice(bounds, 0, 0, batch), 0, 4));
  if (has_starts) kept = logical_and(kept, greater_equal(keys, along_axis(slice(bounds, 0, batch, batch), 0, 4)));
  return where(kept, scalar(node.graph(), DType::f32, 0), penalty);
}

/// The result is [batch, length, features]. `penalty` and `bias` add to the scores, and either may be no value.
Value attend(OnnxNode& node, Values heads, Value penalty, Value bias, Attention op) {
  op.scale = node.attribute("scale", 0.0);
  if (op.scale == 0) op.scale = 1 / std::sqrt(static_cast<double>(node.specialize(heads[0].dim(3))));
  if (const Value mask = bias ? plus_optional(widen(bias), penalty) : penalty) heads.push_back(mask);
  const Value y = node.graph().add(op, heads).result();
  return reshape(y, {y.dim(0), y.dim(1), y.dim(2) * y.dim(3)});
}

/// With an optional cache of earlier keys and values, which `heads` gains.
Value attend_after(OnnxNode& node, Values& heads, const Values& past, Value mask, Value bias) {
  Attention op{.causal = node.attribute("unidirectional", false)};
  if (!past.empty()) {
    op.causal_offset = with_rank(past[0], 4).dim(2);
    for (int i = 1; i < 3; ++i) heads[i] = swap_heads(concat({past[i - 1], swap_heads(heads[i])}, 2));
  }
  return attend(node, heads, padding_penalty(node, mask, heads[0].dim(0), heads[1].dim(1)), bias, op);
}

/// What Attention and QAttention do once their input is projected.
Values attend_projected(OnnxNode& node, Value projected, Value mask, Value past, Value bias) {
  for (const std::string_view name : {"do_rotary", "past_present_share_buffer"}) {
    if (node.attribute(name, false)) unsupported("{} is not supported", name);
  }
  node.ignore("rotary_embedding_dim");
  Dims widths = to_dims(node.attribute("qkv_hidden_sizes", Ints()));
  if (widths.empty()) widths.assign(3, floor_div(projected.dim(-1), 3));
  require(widths.size() == 3, "qkv_hidden_sizes needs 3 entries, not {}", widths);
  node.require_equal(widths[0] + widths[1] + widths[2], projected.dim(-1), "the hidden sizes and the weights' columns");
  Values heads;
  Dim start = 0;
  for (const Dim& width : widths) {
    heads.push_back(split_heads(slice(projected, -1, start, width), read_heads(node)));
    start = start + width;
  }
  const Value y = attend_after(node, heads, past ? Values{pick(past, 0, 0), pick(past, 0, 1)} : Values(), mask, bias);
  return {y, node.has_output(1) ? stacked({swap_heads(heads[1]), swap_heads(heads[2])}, 0) : Value()};
}

Values attention(OnnxNode& node) {
  refuse_inputs(node, 6, {"past_sequence_length"});
  const Value projected = plus_optional(matmul(node.input(0), node.input(1)), node.optional_input(2));
  return attend_projected(node, projected, node.optional_input(3), node.optional_input(4), node.optional_input(5));
}

Values quantized_attention(OnnxNode& node) {
  const Value sums = integer_matmul(node, node.input(0), node.optional_input(6), node.input(1), node.optional_input(7));
  const Value scaled = cast(sums, DType::f32) * (widen(node.input(3)) * widen(node.input(4)));
  const Value projected = cast(scaled, node.input(2).dtype()) + node.input(2);
  return attend_projected(node, projected, node.optional_input(5), node.optional_input(8), {});
}

Values multi_head_attention(OnnxNode& node) {
  refuse_inputs(node, 8, {"past_sequence_length", "cache_indirection"});
  if (node.has_output(3)) unsupported("the output qk is not supported");
  const int64_t count = read_heads(node);
  const Value query = node.input(0), key = query.rank() == 5 ? query : node.input(1);
  Values heads;
  if (query.rank() == 5)
    heads = {pick(query, 3, 0), pick(query, 3, 1), pick(query, 3, 2)};
  else if (key.rank() == 5)
    heads = {split_heads(query, count), pick(key, 3, 0), pick(key, 3, 1)};
  else if (key.rank() == 4)
    heads = {split_heads(query, count), swap_heads(key), swap_heads(node.input(2))};
  else
    heads = {split_heads(query, count), split_heads(key, count), split_heads(node.input(2), count)};
  // Keys and values that come as a cache have had their biases already.
  Dim start = 0;
  for (int i = 0; node.has_input(3) && i < (key.rank() == 4 ? 1 : 3); ++i) {
    const Dims shape = sizes_from(heads[i], 2);
    heads[i] = heads[i] + reshape(slice(node.input(3), 0, start, product(shape)), shape);
    start = start + product(shape);
  }
  const Values past = node.has_input(6) ? Values{node.input(6), node.input(7)} : Values();
  const Value y = attend_after(node, heads, past, node.optional_input(4), node.optional_input(5));
  return {y, swap_heads(heads[1]), swap_heads(heads[2])};
}

/// A cache of `capacity` in which each row has its first `lengths[batch, 1]` entries of `past`, the `fresh` heads, and
/// then zeros.
Value extend_cache(Value past, Value fresh, Value lengths, const Dim& capacity) {
  Graph& graph = fresh.graph();
  const Value added = pad(swap_heads(fresh), Dims(4, 0), {0, 0, 1, 0});
  const Value slots = iota(graph, capacity);
  const Value after = minimum(slots - lengths, size_value(graph, fresh.dim(1)));
  const Value sources = where(less(slots, lengths), slots, after + size_value(graph, past ? past.dim(2) : 0));
  const Value indices = broadcast_to(unsqueeze(sources, {1, 3}), {fresh.dim(0), fresh.dim(2), capacity, 1});
  return apply(GatherNd{2}, {past ? concat({past, added}, 2) : added, indices});
}

void refuse_group_query_variants(OnnxNode& node) {
  refuse_inputs(node, 11, {"head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight"});
  if (node.attribute("softcap", 0.0) != 0) unsupported("softcap is not supported");
  for (const std::string_view name : {"smooth_softmax", "qk_output"}) {
    if (node.attribute(name, 0) > 0) unsupported("{} is not supported", name);
  }
}

Values group_query_heads(OnnxNode& node) {
  const int64_t heads = read_heads(node), groups = read_heads(node, "kv_num_heads");
  if (node.has_input(1))
    return {split_heads(node.input(0), heads), split_heads(node.input(1), groups), split_heads(node.input(2), groups)};
  const Value all = split_heads(node.input(0), Dim(heads) + 2 * Dim(groups));
  return {slice(all, 2, 0, heads), slice(all, 2, heads, groups), slice(all, 2, Dim(heads) + groups, groups)};
}

Values group_query_attention(OnnxNode& node) {
  refuse_group_query_variants(node);
  Graph& graph = node.graph();
  Values heads = group_query_heads(node);
  const Dim batch = heads[0].dim(0), length = heads[0].dim(1), total = node.shape(node.scalar_input(6))[0];
  const Value ends = cast(reshape(node.input(5), {batch, 1}), DType::i64) + 1;
  // Only the first prompt may have padding at its end; later tokens are the last of their rows.
  const Value earlier = maximum(ends - size_value(graph, length), 0), places = earlier + iota(graph, length);
  const bool interleaved = node.attribute("rotary_interleaved", false);
  for (int i = 0; node.attribute("do_rotary", false) && i < 2; ++i) {
    const Value given = node.optional_input(9);
    const Value angles = given ? where(equal(size_value(graph, total), size_value(graph, length)),
                                       reshape(pick(pick(given, 0, 0), 0, 0), {1, 1}) + iota(graph, length), given)
                               : places;
    heads[i] = rotate_by_tables(heads[i], angles, node.input(7), node.input(8), 2 * node.input(7).dim(-1), interleaved);
  }
  const Dim capacity = node.has_input(3) ? max(total, with_rank(node.input(3), 4).dim(2)) : total;
  Values results(3);
  for (int i = 1; i < 3; ++i) {
    results[i] = extend_cache(node.optional_input(2 + i), heads[i], earlier, capacity);
    heads[i] = swap_heads(slice(results[i], 2, 0, total));
  }
  const Value keys = iota(graph, total), last = unsqueeze(places, {1, 3});
  Value seen = less_equal(keys, last);
  if (const int64_t window = node.attribute("local_window_size", -1); window >= 0)
    seen = logical_and(seen, greater(keys, last - size_value(graph, window)));
  const Value penalty = where(seen, scalar(graph, DType::f32, 0), -infinity);
  results[0] = attend(node, heads, penalty, node.has_input(10) ? slice(node.input(10), 3, 0, total) : Value(), {});
  return results;
}

constexpr OnnxOp operators[] = {
    // ONNX Runtime put this one in the default domain.
    {"SimplifiedLayerNormalization", 1, simplified_layer_normalization},
    {"Attention", 1, attention, microsoft},
    {"BiasGelu", 1, plain_gelu, microsoft},
    {"EmbedLayerNormalization", 1, embed_layer_normalization, microsoft},
    {"FastGelu", 1, fast_gelu, microsoft},
    {"FusedMatMul", 1, fused_matmul, microsoft},
    {"Gelu", 1, plain_gelu, microsoft},
    {"GroupQueryAttention", 1, group_query_attention, microsoft},
    {"MultiHeadAttention", 1, multi_head_attention, microsoft},
    {"QAttention", 1, quantized_attention, microsoft},
    {"QuickGelu", 1, quick_gelu, microsoft},
    {"RotaryEmbedding", 1, rotary_embedding, microsoft},
    {"SkipLayerNormalization", 1, skip_layer_normalization, microsoft},
    {"SkipSimplifiedLayerNormalization", 1, skip_simplified_layer_normalization, microsoft},
};

}  // namespace

OnnxOps microsoft_operators() { return operators; }

}  // namespace camshaft::onnx
