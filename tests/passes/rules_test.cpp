// Each rule fires and keeps the value, and leaves its near misses alone.
#include "passes/rules.h"

#include <cfloat>
#include <set>

#include "passes/model.h"

namespace camshaft {
namespace {

struct Case {
  /// The rule that has to fire or, after a "!", that must not.
  std::string_view rule;
  /// The `census` of the result.
  std::string_view left;
  Value (*build)(Model& m);
  bool extremes = false;
};

constexpr bool with_extremes = true;

Value mean(Value x, const Ints& axes = {-1}) { return reduce(Reduction::mean, x, axes); }
Value image(Model& m) { return m.input({m.n, 3, 4, 5}); }
Value rows(Model& m, DType dtype = DType::f32) { return m.input({m.n, m.s, 4}, dtype); }
Value pixels(Model& m) { return m.input({m.n, 4, 5, 3}); }
Value padded(Value x, double fill) { return pad(x, {0, 1, 0, 0}, {0, 1, 1, 0}, PadMode::constant, fill); }
const Window plain_window{{1, 1}, {1, 1}, {0, 0}, {0, 0}};
Value conv(Model& m, Value x) {
  return camshaft::apply(Conv{plain_window}, {x, m.weight({6, 2, 2, x.dim(3).value()})});
}
Value patches(Model& m, Value x, int64_t size) {
  return camshaft::apply(Conv{{{2, 2}, {1, 1}, {0, 0}, {0, 0}}}, {x, m.weight({6, size, size, 3})});
}
Value pool(Reduction reduction, Value x) { return camshaft::apply(Pool{reduction, {2, 2}, plain_window}, {x}); }

Value branch(Value condition, Value x) {
  If op{std::make_shared<Graph>(), std::make_shared<Graph>()};
  op.then_branch->add_output("y", exp(op.then_branch->add_input("x", x.type())) * 1.0);
  op.else_branch->add_output("y", -op.else_branch->add_input("x", x.type()));
  return camshaft::apply(op, {condition, x});
}

/// x[i, j + 1] or, if `swapped`, x[j + 1, i], for i below n and j below s.
Value gather_grid(Model& m, Value x, bool swapped) {
  const Value i = broadcast_to(unsqueeze(iota(m.graph, m.n), {1, 2, 3}), {m.n, 1, m.s, 1});
  const Value j = broadcast_to(unsqueeze(iota(m.graph, m.s) + 1.0, {1}), {m.n, 1, m.s, 1});
  return camshaft::apply(GatherNd{}, {x, swapped ? concat({j, i}, 3) : concat({i, j}, 3)});
}

/// [n, heads, s, 4], from an input that has the places first.
Value heads(Model& m, int count = 2, DType dtype = DType::f32) {
  return transpose(m.input({m.n, m.s, count, 4}, dtype), {0, 2, 1, 3});
}
Value dot(Value q, Value k) { return matmul(q, move_axis(k, -1, -2)); }
Value scores(Model& m) { return dot(heads(m), heads(m)); }
Value mix(Value probabilities, Value v) { return transpose(matmul(probabilities, v), {0, 2, 1, 3}); }
Value attend(Model& m, Value given) { return mix(softmax(given), heads(m)); }
Value keys_kept(Model& m) { return m.input({m.n, 1, 1, m.s}, DType::boolean); }
/// Whether each key is at most `offset` after each query.
Value keys_before(Model& m, double offset = 0) {
  return less_equal(iota(m.graph, m.s), unsqueeze(iota(m.graph, m.s), {1}) + offset);
}
Value attend_where(Model& m, Value kept, double fill) { return attend(m, scores(m) + where(kept, m.number(0), fill)); }
Value repeated_heads(Model& m) {
  return reshape(broadcast_to(unsqueeze(heads(m), {2}), {m.n, 2, 3, m.s, 4}), {m.n, 6, m.s, 4});
}

// clang-format off
const Case algebra_cases[] = {
    {"fold_constant", "mul", [](Model& m) { return rows(m) * (1.0 / sqrt(cast(size_value(m.graph, 64), DType::f32))); }},
    {"!fold_constant", "add", [](Model& m) { return rows(m) + exp(m.weight({4})); }},
    {"!fold_constant", "add", [](Model& m) { return rows(m) + exp(m.graph.add(Random{{4}}, {}).result()); }},
    {"!fold_constant", "add", [](Model& m) {
       const Value table = constant(m.graph, Tensor::of<int8_t>({4}, {1, 2, 3, 4}));
       return rows(m) + camshaft::apply(Dequantize{}, {table, m.number(0.5), m.number(1, DType::i8)}); }},
    {"fold_sizes", "mul", [](Model& m) {
       return rows(m, DType::i64) * gather(sizes(m.graph, {m.n, m.s}) + 1.0, m.ints({}, {1}), 0); }},
    {"inline_branch", "exp", [](Model& m) { return branch(less(size_value(m.graph, 1), 2.0), rows(m)); }},
    {"!inline_branch", "if", [](Model& m) { return branch(less(size_value(m.graph, m.s), 2.0), rows(m)); }},
    {"merge_duplicates", "add exp", [](Model& m) { const Value x = rows(m); return exp(x) + exp(x); }},
    {"!merge_duplicates", "add:2", [](Model& m) { const Random op{{4}};
       return rows(m) + m.graph.add(op, {}).result() + m.graph.add(op, {}).result(); }},
    {"delay_broadcast", "add exp", [](Model& m) { return rows(m) + exp(broadcast_to(m.input({4}), {m.n, m.s, 4})); }},
    {"delay_broadcast", "broadcast mul", [](Model& m) { return m.input({4}) * full(m.graph, DType::f32, {m.n, 4}, 2); }},
    {"drop_identity", "", [](Model& m) { return -(-(rows(m) * 1.0 / 1.0 - 0.0)); }, with_extremes},
    {"drop_identity", "", [](Model& m) { return 0.0 + rows(m, DType::i32); }},
    {"!drop_identity", "add div", [](Model& m) { return 1.0 / (rows(m) + 0.0); }, with_extremes},
    {"!drop_identity", "mul", [](Model& m) { return rows(m) * 0.0; }, with_extremes},
    {"!drop_identity", "sub", [](Model& m) { const Value x = rows(m); return x - x; }, with_extremes},
    {"swap_where", "where", [](Model& m) { return where(logical_not(rows(m, DType::boolean)), rows(m), 2.0); }},
    {"max_to_relu", "relu", [](Model& m) { return maximum(rows(m), 0.0); }, with_extremes},
    {"merge_casts", "", [](Model& m) { return cast(cast(rows(m, DType::f16), DType::f32), DType::f16); }},
    {"merge_casts", "cast", [](Model& m) { return cast(cast(rows(m, DType::i8), DType::i64), DType::f32); }},
    {"!merge_casts", "cast:2", [](Model& m) { return cast(cast(rows(m), DType::f16), DType::f32); }},
    {"!merge_casts", "cast:2", [](Model& m) { return cast(cast(rows(m, DType::i8), DType::f32), DType::u8); }},
    {"!merge_casts", "cast:2", [](Model& m) { return cast(cast(rows(m, DType::i8), DType::u32), DType::i64); }},
    {"drop_reduction", "", [](Model& m) { return mean(m.input({m.n, 1})); }},
    {"expand_power", "mul:2", [](Model& m) { return pow(rows(m), 3.0); }, with_extremes},
    {"expand_power", "abs equal sqrt where", [](Model& m) { return pow(rows(m), 0.5); }, with_extremes},
    {"!expand_power", "pow", [](Model& m) { return pow(rows(m, DType::i32), -1.0); }},
};

const Case view_cases[] = {
    {"drop_idle_view", "", [](Model& m) { return transpose(m.input({1, m.n, 1}), {2, 1, 0}); }},
    {"!drop_idle_view", "transpose", [](Model& m) { return transpose(m.input({3, 3}), {1, 0}); }},
    {"!drop_idle_view", "slice", [](Model& m) { return slice(rows(m), 2, 3, 4, -1); }},
    {"merge_reshapes", "", [](Model& m) { return reshape(reshape(rows(m), {m.n * m.s, 4}), {m.n, m.s, 4}); }},
    {"merge_transposes", "transpose", [](Model& m) { return transpose(transpose(rows(m), {1, 2, 0}), {0, 2, 1}); }},
    {"merge_slices", "slice", [](Model& m) { return slice(slice(m.input({m.n, 9}), 1, 8, 5, -2), 1, 1, 2, 2); }},
    {"merge_broadcasts", "broadcast", [](Model& m) { return broadcast_to(broadcast_to(m.input({1}), {m.s}), {m.n, m.s}); }},
    {"broadcast_to_reshape", "reshape", [](Model& m) { return broadcast_to(m.input({m.s}), {1, m.s}); }},
    {"reshape_before_broadcast", "broadcast reshape", [](Model& m) {
       return reshape(broadcast_to(m.input({6}), {4, 6}), {2, 2, 3, 2}); }},
    {"!reshape_before_broadcast", "broadcast reshape", [](Model& m) { return reshape(broadcast_to(m.input({6}), {4, 6}), {24}); }},
    {"slice_before_broadcast", "broadcast reshape slice", [](Model& m) {
       return slice(slice(broadcast_to(m.input({6}), {4, 6}), 1, 1, 3), 0, 2, 2); }},
    {"slice_before_transpose", "slice transpose", [](Model& m) { return slice(transpose(image(m), {3, 0, 1, 2}), 2, 1, 2); }},
    {"broadcast_before_transpose", "broadcast transpose", [](Model& m) {
       return broadcast_to(transpose(m.input({2, 1, 3}), {2, 0, 1}), {m.n, 3, 2, 4}); }},
    {"reshape_before_transpose", "reshape", [](Model& m) {
       return transpose(reshape(channels_first(pixels(m)), {m.n, 3, 20}), {0, 2, 1}); }},
    {"!reshape_before_transpose", "reshape transpose", [](Model& m) { return reshape(channels_first(pixels(m)), {m.n, 12, 5}); }},
    {"slice_one_part", "slice", [](Model& m) { return slice(concat({rows(m), rows(m)}, 2), 2, 5, 3); }},
    {"!slice_one_part", "concat slice", [](Model& m) { return slice(concat({rows(m), rows(m)}, 2), 2, 2, 3); }},
    {"flatten_concat", "concat", [](Model& m) { return concat({concat({rows(m), rows(m)}, 1), m.input({m.n, 0, 4}), rows(m)}, 1); }},
    {"!flatten_concat", "concat:2", [](Model& m) { return concat({concat({rows(m), rows(m)}, 2), m.input({m.n, m.s * 2, 8})}, 1); }},
    {"gather_to_slice", "reshape slice", [](Model& m) { return gather(rows(m), m.ints({}, {-1}), 1); }},
    {"gather_to_slice", "slice", [](Model& m) { return gather(image(m), m.ints({3}, {0, 2, 4}), 3); }},
    {"gather_to_slice", "add", [](Model& m) {
       const Value places = slice(m.ints({1, 6}, {1, 2, 3, 4, 5, 6}), 1, 0, m.s);
       return rows(m) + gather(m.weight({7, 4}), places, 0); }},
    {"!gather_to_slice", "gather", [](Model& m) { return gather(image(m), m.ints({3}, {-1, 0, 1}), 3); }},
    {"!gather_to_slice", "gather", [](Model& m) { return gather(image(m), m.ints({3}, {0, 1, 4}), 3); }},
    {"gather_to_slice", "reshape", [](Model& m) {
       const Value places = unsqueeze(iota(m.graph, m.n) * size_value(m.graph, m.s), {1, 2}) + iota(m.graph, m.s);
       return gather(reshape(m.input({m.n, m.s}), {m.n * m.s}), places, 0); }},
    {"!gather_to_slice", "gather", [](Model& m) {
       return gather(m.input({m.n + m.s}), unsqueeze(iota(m.graph, m.n), {1}) + iota(m.graph, m.s), 0); }},
    {"gather_nd_to_slice", "reshape slice", [](Model& m) { return gather_grid(m, m.input({m.n, m.s + 1}), false); }},
    {"!gather_nd_to_slice", "gather_nd", [](Model& m) { return gather_grid(m, m.input({m.s + 1, m.n}), true); }},
    {"gather_elements_to_gather", "add", [](Model& m) {
       const Value types = gather_elements(m.ints({1, 5}, {1, 1, 1, 1, 1}), unsqueeze(iota(m.graph, m.s), {0}), 1);
       return rows(m) + gather(m.weight({2, 4}), types, 0); }},
    {"gather_whole_slices", "gather", [](Model& m) {
       return gather_elements(image(m), broadcast_to(m.ints({3, 1}, {3, -1, 0}), {m.n, 3, 3, 5}), 2); }},
    {"gather_whole_slices", "gather", [](Model& m) {
       return gather_elements(m.input({m.n, 5, 2}), broadcast_to(m.ints({2, 2}, {4, 4, 1, 1}), {m.n, 2, 2}), 1); }},
    {"!gather_whole_slices", "gather_elements", [](Model& m) {
       return gather_elements(image(m), broadcast_to(m.ints({3, 1}, {3, -1, 0}), {m.n, 2, 3, 5}), 2); }},
    {"scatter_whole_slices", "scatter_nd", [](Model& m) {
       const Value indices = broadcast_to(m.ints({3, 1}, {2, 0, 2}), {3, m.s});
       return camshaft::apply(ScatterElements{0, Combine::add}, {m.input({4, m.s}), indices, m.input({3, m.s})}); }},
    {"gather_before_broadcast", "add gather reshape", [](Model& m) {
       const Value indices = broadcast_to(m.input({m.s}, DType::i32), {m.n, m.s});
       return rows(m) + gather(m.weight({200, 4}), indices, 0); }},
    {"decide_comparison", "", [](Model& m) {
       return where(less(iota(m.graph, m.s), size_value(m.graph, m.s)), m.input({m.s}), 0.0); }},
    {"!decide_comparison", "where", [](Model& m) { return where(less(0.0, iota(m.graph, m.s)), m.input({m.s}), 0.0); }},
    {"view_before_dequantize", "matmul", [](Model& m) {
       const Values parts{m.weight({3, 4}, DType::i8), m.weight({3, 1}), m.number(0, DType::i8)};
       return matmul(rows(m), transpose(camshaft::apply(Dequantize{}, parts), {1, 0})); }},
};

const Case layout_cases[] = {
    // A residual block, and squeeze-and-excite.
    {"sink_shared_transpose", "add:2 conv:2 relu:2 transpose:2", [](Model& m) {
       const Value x = relu(m.conv(image(m), 4) + m.weight({4, 1, 1})); return relu(m.conv(x, 4) + x); }},
    {"sink_transpose", "conv:3 mul reduce sigmoid transpose:2", [](Model& m) {
       const Value x = m.conv(image(m), 4); return m.conv(x * sigmoid(m.conv(mean(x, {2, 3}), 4, 1)), 2); }},
    // Skip connections from the input, which stays channels-first.
    {"sink_shared_transpose", "add conv:2 transpose:2", [](Model& m) { const Value x = image(m); return m.conv(m.conv(x, 3) + x, 2); }},
    {"sink_shared_transpose", "concat conv:2 transpose:2", [](Model& m) {
       const Value x = image(m); return m.conv(concat({x, m.conv(x, 2)}, 1), 2); }},
    {"!sink_shared_transpose", "add transpose", [](Model& m) { return transpose(m.input({3, 3}), {1, 0}) + m.input({3, 3}); }},
    {"sink_transpose", "arg_reduce pad reshape scan", [](Model& m) {
       const Value x = pad(channels_first(pixels(m)), {0, 1, 2, 0}, {0, 0, 1, 1}, PadMode::reflect);
       return camshaft::apply(ArgReduce{1}, {camshaft::apply(Scan{Reduction::sum, 2}, {x})}); }},
    {"!sink_transpose", "softmax transpose", [](Model& m) { return softmax(channels_first(pixels(m))); }},
    // Two ways to enlarge an image.
    {"sink_transpose_below_gather", "conv:2 gather transpose:2", [](Model& m) {
       return m.conv(gather(m.conv(image(m), 2), m.ints({4}, {0, 0, 3, 3}), 2), 2); }},
    {"broadcast_before_transpose", "broadcast conv:2 reshape:2 transpose:2", [](Model& m) {
       const Value x = broadcast_to(unsqueeze(m.conv(image(m), 2), {3, 5}), {m.n, 2, 4, 2, 5, 2});
       return m.conv(reshape(x, {m.n, 2, 8, 10}), 2); }},
    {"sink_transpose_below_gather", "gather transpose", [](Model& m) {
       return gather(channels_first(pixels(m)), m.ints({2, 2}, {3, 0, 1, 1}), 2); }},
    {"transpose_to_reshape", "reshape", [](Model& m) { return channels_first(m.input({m.n, 1, 1, 3})); }},
    {"sink_reshape", "add matmul relu reshape", [](Model& m) {
       return relu(reshape(matmul(rows(m), m.weight({4, 6})), {m.n, m.s, 2, 3}) + m.weight({2, 3})); }},
    {"sink_reshape", "exp reduce reshape", [](Model& m) { return exp(reduce(Reduction::max, m.input({2, 3}), {0, 1}, KeepDims::no)); }},
    {"!sink_reshape", "add reshape", [](Model& m) { return reshape(rows(m), {m.n, m.s, 2, 2}) + m.weight({2}); }},
    {"hoist_view", "add:2 matmul", [](Model& m) {
       const Value x = rows(m); return reshape(m.linear(reshape(x, {m.n * m.s, 4}), 4), x.shape()) + x; }},
    // Layers that put the places before the batch.
    {"hoist_view", "add:2 matmul", [](Model& m) { const Value x = rows(m), flat = reshape(transpose(x, {1, 0, 2}), {m.s * m.n, 4});
       return x + transpose(reshape(m.linear(flat, 4), {m.s, m.n, 4}), {1, 0, 2}); }},
    {"sink_transpose", "add matmul", [](Model& m) { return transpose(m.linear(transpose(rows(m), {1, 0, 2}), 3), {1, 0, 2}); }},
    // Only the first place is wanted, so one slice ends up above all of the work.
    {"hoist_view", "add:3 matmul:2 norm slice", [](Model& m) { const Value x = m.linear(rows(m), 4);
       return slice(x + m.linear(normalize(x, -1, 1e-2), 4), 1, 0, 1); }},
    {"hoist_transpose", "conv mul sigmoid sub transpose", [](Model& m) {
       const Value x = image(m) - m.weight({3, 1, 1}); return conv(m, channels_last(x * sigmoid(x))); }},
    {"!hoist_transpose", "conv relu softmax transpose", [](Model& m) { return conv(m, channels_last(relu(softmax(image(m))))); }},
    {"!hoist_view", "add matmul slice", [](Model& m) { return slice(m.linear(rows(m), 4), 2, 3, 4, -1); }},
};

const Case folding_cases[] = {
    {"fold_scale", "add conv relu", [](Model& m) {
       const Value x = conv(m, pixels(m)) + m.weight({6});
       return relu((x - m.weight({6})) / exp(m.weight({6})) * m.weight({1, 6}) + m.weight({6})); }},
    {"scale_before_bias", "add matmul", [](Model& m) { return m.weight({3}) * m.linear(rows(m), 3); }},
    {"fold_scale", "conv_transpose", [](Model& m) {
       return camshaft::apply(ConvTranspose{plain_window}, {pixels(m), m.weight({3, 2, 2, 6})}) * m.weight({6}); }},
    {"!fold_scale", "conv mul", [](Model& m) { return m.expose(conv(m, pixels(m))) * m.weight({6}); }},
    {"!fold_scale", "conv mul", [](Model& m) { return conv(m, pixels(m)) * m.weight({4, 1}); }},
    {"!fold_scale", "conv div", [](Model& m) { return m.weight({6}) / conv(m, pixels(m)); }},
    {"!fold_scale", "conv mul", [](Model& m) { return conv(m, pixels(m)) * m.input({6}); }},
    {"!fold_scale", "matmul mul", [](Model& m) {
       const Values parts{m.weight({4, 3}, DType::i8), m.number(0.5), m.number(0, DType::i8)};
       return matmul(rows(m), camshaft::apply(Dequantize{}, parts)) * m.weight({3}); }},
    {"merge_channel_steps", "add mul", [](Model& m) { return (rows(m) * m.weight({4}) + m.weight({4})) * m.weight({4}) - m.weight({4}); }},
    {"!merge_channel_steps", "add sub", [](Model& m) { return rows(m) + 12582912.0 - 12582912.0; }},
    {"fold_pad_into_conv", "conv", [](Model& m) { return conv(m, padded(pixels(m), 0)); }},
    {"!fold_pad_into_conv", "conv pad", [](Model& m) { return conv(m, padded(pixels(m), 1)); }},
    {"!fold_pad_into_conv", "conv pad", [](Model& m) { return conv(m, pad(pixels(m), {0, 1, 1, 1}, {0, 0, 0, 0})); }},
    {"fold_pad_into_pool", "pool", [](Model& m) { return pool(Reduction::max, padded(pixels(m), -HUGE_VAL)); }},
    {"fold_pad_into_pool", "pool relu", [](Model& m) { return pool(Reduction::max, padded(relu(pixels(m)), 0)); }},
    {"fold_pad_into_pool", "div pool", [](Model& m) { return pool(Reduction::mean, padded(pixels(m), 0)); }},
    {"!fold_pad_into_pool", "pad pool", [](Model& m) { return pool(Reduction::max, padded(pixels(m), 0)); }},
    {"patches_to_matmul", "matmul reshape:2 slice transpose", [](Model& m) { return patches(m, pixels(m), 2); }},
    {"patches_to_matmul", "matmul reshape:2 slice transpose", [](Model& m) {
       return patches(m, channels_last(m.input({m.n, 3, m.s * 3, 4})), 2); }},
    {"!patches_to_matmul", "conv", [](Model& m) { return patches(m, pixels(m), 3); }},
    {"join_projections", "add concat matmul slice:3", [](Model& m) {
       const Value x = rows(m); return concat({m.linear(x, 3), matmul(x, m.weight({4, 3})), m.linear(x, 3)}, 0); }},
    {"!join_projections", "concat matmul:2", [](Model& m) {
       const Value x = rows(m); return concat({matmul(x, m.weight({4, 3})), matmul(x, m.input({4, 3}))}, 0); }},
    {"!join_projections", "add:2 matmul:2 mul relu", [](Model& m) { const Value x = rows(m); return relu(m.linear(x, 3)) * m.linear(x, 3); }},
};

const Case recognition_cases[] = {
    {"recognize_norm", "add mul norm", [](Model& m) { const Value x = rows(m), d = x - mean(x);
       return d / sqrt(mean(pow(d, 2.0)) + 1e-2) * m.weight({4}) + m.weight({4}); }},
    {"recognize_norm", "mul norm", [](Model& m) { const Value x = rows(m);
       return (m.weight({4}) * pow(1e-2 + reduce(Reduction::sum, x * x, {2}) / 4.0, -0.5)) * x; }},
    {"recognize_norm", "norm reshape:2", [](Model& m) { const Value x = image(m), d = x - mean(x, {2, 3});
       return d * (1.0 / sqrt(mean(d * d, {2, 3}) + 1e-2)); }},
    {"recognize_norm", "norm reduce sub", [](Model& m) { const Value x = rows(m), d = x - mean(x, {1});
       return d / sqrt(mean(d * d) + 1e-2); }},
    {"!recognize_norm", "add div mul reduce sqrt", [](Model& m) { const Value x = rows(m); return x / (sqrt(mean(x * x)) + 1e-2); }},
    {"!recognize_norm", "add div mul reduce sqrt", [](Model& m) { const Value x = rows(m); return x / sqrt(mean(x * x, {1}) + 1e-2); }},
    {"!recognize_norm", "add div mul reduce sqrt", [](Model& m) { const Value x = rows(m); return rows(m) / sqrt(mean(x * x) + 1e-2); }},
    {"!recognize_norm", "div mul reduce reshape sqrt", [](Model& m) { const Value x = m.input({4});
       return x / sqrt(mean(pow(x, reshape(m.number(2), {1, 1})))); }},
    {"recognize_norm", "exp norm reshape", [](Model& m) { const Value x = reshape(exp(rows(m)), {m.n * m.s, 4}), d = x - mean(x);
       return d / sqrt(mean(d * d) + 1e-2); }},
    {"recognize_softmax", "softmax", [](Model& m) { const Value x = rows(m), e = exp(x - reduce(Reduction::max, x, {2}));
       return e * (1.0 / reduce(Reduction::sum, e, {2})); }, with_extremes},
    {"!recognize_softmax", "div exp reduce", [](Model& m) { const Value e = exp(rows(m)); return e / reduce(Reduction::sum, e, {2}); }},
    {"recognize_gelu", "gelu", [](Model& m) { const Value x = rows(m); return x * (erf(x / 1.4142135) + 1.0) * 0.5; }},
    {"recognize_gelu", "gelu mul:2", [](Model& m) { const Value x = rows(m) * 3.0;
       return (rows(m) * x) * (0.5 + 0.5 * erf(0.70710678 * x)); }},
    {"recognize_gelu", "gelu_tanh", [](Model& m) { const Value x = rows(m);
       return 0.5 * x * (1.0 + tanh(0.79788456 * (x + 0.044715 * pow(x, 3.0)))); }},
    {"recognize_gelu", "gelu_tanh", [](Model& m) { const Value x = rows(m);
       return x * (0.5 * (1.0 + tanh(x * 0.79788456 * (1.0 + 0.044715 * x * x)))); }},
    {"!recognize_gelu", "add div erf mul:2", [](Model& m) { const Value x = rows(m); return x * (erf(x / 1.41) + 1.0) * 0.5; }},
    {"!recognize_gelu", "add div erf mul:2", [](Model& m) { return rows(m) * (erf(rows(m) / 1.4142135) + 1.0) * 0.5; }},
};

const Case attention_cases[] = {
    {"recognize_attention", "attention", [](Model& m) { return attend(m, scores(m) / 2.0 + m.input({m.n, 1, 1, m.s})); }},
    {"recognize_attention", "add attention mul reshape where", [](Model& m) {
       return attend(m, where(keys_kept(m), (m.input({m.s, m.s}) + scores(m)) * 0.5, -FLT_MAX) - 1.0 * m.weight({2, 1, 1})); }},
    {"recognize_attention", "attention where", [](Model& m) { return attend(m, where(keys_kept(m), -HUGE_VAL, scores(m))); }},
    {"recognize_attention", "attention where", [](Model& m) {
       const Value p = softmax(scores(m) + where(keys_kept(m), m.number(0), -HUGE_VAL));
       return mix(where(logical_not(equal(p, p)), 0.0, p), heads(m)); }},
    {"recognize_attention", "attention", [](Model& m) {
       const Value given = cast(dot(heads(m, 2, DType::f16), heads(m, 2, DType::f16)), DType::f32);
       return mix(cast(softmax(given * 0.5), DType::f16), heads(m, 2, DType::f16)); }},
    {"recognize_attention", "attention reshape:4", [](Model& m) { return matmul(softmax(dot(rows(m), rows(m))), rows(m)); }},
    // Batch and heads are merged for the products, and split for the mask.
    {"recognize_attention", "attention", [](Model& m) {
       const auto merged = [&] { return reshape(heads(m), {m.n * 2, m.s, 4}); };
       const Value masked = reshape(dot(merged(), merged()), {m.n, 2, m.s, m.s}) + m.input({m.n, 1, 1, m.s});
       const Value mixed = matmul(softmax(reshape(masked, {m.n * 2, m.s, m.s})), merged());
       return transpose(reshape(mixed, {m.n, 2, m.s, 4}), {0, 2, 1, 3}); }},
    {"!recognize_attention", "matmul:2 softmax transpose:4 where", [](Model& m) { return attend(m, where(keys_kept(m), scores(m), -1e4)); }},
    {"!recognize_attention", "matmul:2 softmax transpose:4", [](Model& m) { return mix(m.expose(softmax(scores(m))), heads(m)); }},
    {"!recognize_attention", "matmul:2 softmax transpose:6", [](Model& m) { return mix(softmax(scores(m), 2), heads(m)); }},
    {"!recognize_attention", "matmul:2 softmax tanh transpose:4", [](Model& m) { return attend(m, tanh(scores(m))); }},
    {"absorb_attention_scale", "attention", [](Model& m) { return attend(m, dot(heads(m) * 0.7, heads(m) / 1.5)); }},
    {"!absorb_attention_scale", "attention mul", [](Model& m) { return attend(m, dot(heads(m) * m.weight({4}), heads(m))); }},
    {"share_attention_heads", "attention", [](Model& m) { return mix(softmax(dot(heads(m, 6), repeated_heads(m))), repeated_heads(m)); }},
    {"share_attention_heads", "attention", [](Model& m) { return mix(softmax(dot(heads(m, 6), heads(m, 1))), heads(m, 1)); }},
    {"!share_attention_heads", "attention broadcast reshape:2", [](Model& m) {
       return mix(softmax(dot(heads(m, 6), repeated_heads(m))), heads(m, 6)); }},
    {"recognize_causal_mask", "attention", [](Model& m) { return attend_where(m, keys_before(m, 1), -FLT_MAX); }},
    {"recognize_causal_mask", "attention", [](Model& m) { return attend_where(m, keys_before(m, -1), -HUGE_VAL); }},
    {"recognize_causal_mask", "attention where", [](Model& m) { return attend_where(m, logical_and(keys_kept(m), keys_before(m)), -HUGE_VAL); }},
    {"recognize_causal_mask", "attention", [](Model& m) {
       const Value later = less(unsqueeze(iota(m.graph, m.s), {1}), iota(m.graph, m.s));
       return attend(m, where(later, -HUGE_VAL, scores(m)) + m.input({1, 2, m.s, m.s})); }},
    {"recognize_causal_mask", "attention", [](Model& m) {
       const Value table = less_equal(iota(m.graph, 8), unsqueeze(iota(m.graph, 8), {1}));
       return attend_where(m, slice(slice(table, 0, 2, m.s), 1, 0, m.s), -HUGE_VAL); }},
    {"!recognize_causal_mask", "attention", [](Model& m) { return attend_where(m, keys_before(m, -1), -FLT_MAX); }},
    {"!recognize_causal_mask", "attention", [](Model& m) { return attend_where(m, keys_before(m), -3); }},
    {"!recognize_causal_mask", "attention", [](Model& m) { return attend_where(m, logical_not(keys_before(m)), -HUGE_VAL); }},
    {"!recognize_causal_mask", "attention bit_and where", [](Model& m) {
       return attend_where(m, logical_and(keys_kept(m), keys_before(m)), -FLT_MAX); }},
    {"shrink_attention_mask", "attention cast mul reshape", [](Model& m) {
       const Value wide = broadcast_to(unsqueeze(m.input({m.n, m.s}, DType::boolean), {1, 2}), {m.n, 1, m.s, m.s});
       const Value mask = broadcast_to(cast(wide, DType::f32) * -1e4, {m.n, 2, m.s, m.s});
       const Values inputs{m.input({m.n, m.s, 2, 4}), m.input({m.n, m.s, 2, 4}), m.input({m.n, m.s, 2, 4}), mask};
       return camshaft::apply(Attention{}, inputs); }},
};
// clang-format on

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const auto family : std::initializer_list<std::span<const Case>>{
           algebra_cases, view_cases, layout_cases, folding_cases, recognition_cases, attention_cases})
    cases.insert(cases.end(), family.begin(), family.end());
  return cases;
}

class RuleTest : public testing::TestWithParam<int> {};

TEST_P(RuleTest, KeepsTheValue) {
  const Case test = all_cases()[GetParam()];
  Model model;
  model.graph.add_output("y", test.build(model));
  const auto optimized = clone(model.graph);
  const std::vector<AppliedRewrite> applied = optimize(*optimized);
  SCOPED_TRACE(std::string(test.rule) + "\n" + to_string(*optimized));

  const bool wanted = !test.rule.starts_with('!');
  EXPECT_EQ(std::ranges::count(applied, test.rule.substr(wanted ? 0 : 1), &AppliedRewrite::rule) > 0, wanted);
  EXPECT_EQ(census(*optimized), test.left);
  EXPECT_LE(applied.size(), 4 * model.graph.nodes().size()) << "some rules undo each other";
  expect_same_results(model, *optimized, test.extremes);

  // Bisecting relies on the graph being right after any number of rewrites.
  const auto halfway = clone(model.graph);
  EXPECT_EQ(optimize(*halfway, {.rewrite_limit = std::ssize(applied) / 2}).size(), applied.size() / 2);
  expect_same_results(model, *halfway, test.extremes);
}

INSTANTIATE_TEST_SUITE_P(Rules, RuleTest, testing::Range(0, static_cast<int>(all_cases().size())));

TEST(Rules, EachHasACase) {
  using namespace passes;
  std::set<std::string_view> tested;
  for (const Case& test : all_cases()) tested.insert(test.rule);
  for (const Rules& family : {algebra_rules(), view_rules(), index_rules(), transpose_sinking_rules(),
                              reshape_sinking_rules(), recognition_rules(), attention_rules(), folding_rules(),
                              joining_rules(), finishing_layout_rules(), finishing_algebra_rules()})
    for (const Rule& rule : family) EXPECT_TRUE(tested.contains(rule.name)) << rule.name;
}

TEST(Optimize, KeepsNamesAndOrigins) {
  Model m;
  const auto from = [&](const char* name) { m.graph.origins = {{name, "Op"}}; };
  Value x = rows(m);
  from("erf");
  const Value gate = erf(x / std::sqrt(2.0)) + 1.0;
  from("product");
  x = x * gate * 0.5;
  from("projection");
  x = matmul(x, m.weight({4, 3}));
  from("scale");
  m.graph.add_output("y", x * m.weight({3}));
  optimize(m.graph);

  const auto& [name, y] = m.graph.outputs()[0];
  EXPECT_EQ(name, "y");
  EXPECT_EQ(y.node().origins[0].name, "projection");
  EXPECT_EQ(y.input(1).node().origins[0].name, "scale");
  EXPECT_EQ(y.input(0).node().origins, (std::vector<Origin>{{"product", "Op"}, {"erf", "Op"}}));
}

TEST(Optimize, RewritesItsOwnCopyOfASubgraph) {
  Model m;
  const Value y = m.expose(branch(m.input({}, DType::boolean), rows(m)));
  const std::shared_ptr<Graph> shared = y.as<If>()->then_branch;
  optimize(m.graph);
  EXPECT_EQ(census(*y.as<If>()->then_branch), "exp");
  EXPECT_EQ(census(*shared), "exp mul");
}

TEST(Optimize, NeverReadsAParameter) {
  Model m;
  const auto unreadable = [&](const Shape& shape) {
    return parameter(m.graph, std::make_shared<Weight>("w", DType::f32, shape, []() -> Tensor {
                       ADD_FAILURE() << "a parameter was read";
                       return {};
                     }));
  };
  const Value x = rows(m);
  for (int i = 0; i < 2; ++i) m.expose((matmul(x, unreadable({4, 3})) + unreadable({3})) * sqrt(unreadable({3})));
  optimize(m.graph);
  EXPECT_EQ(census(m.graph), "add matmul slice:2");
}

TEST(Optimize, RewritesGrowLinearlyAlongADeepChain) {
  Model m;
  constexpr size_t length = 2000;
  Value x = channels_first(pixels(m));
  for (size_t i = 0; i < length; ++i) x = tanh(x);
  m.expose(channels_last(x));
  EXPECT_LE(optimize(m.graph).size(), 3 * length);
  EXPECT_EQ(census(m.graph), "tanh:2000");
}

}  // namespace
}  // namespace camshaft
