#include "cuda/cases.h"

#include <cfloat>
#include <cmath>

namespace camshaft::cuda_test {
namespace {

using Build = std::function<void(TestGraph&)>;

/// An input whose first axis varies.
Value batch(TestGraph& g, const Shape& shape) { return g.input(g.random(shape), {0}); }

Build linear(int64_t rows, int64_t depth, int64_t columns) {
  return [=](TestGraph& g) {
    const Value y = gelu(matmul(batch(g, {rows, depth}), g.weight({depth, columns})) * 0.25 + g.weight({columns}));
    g.output(y);
  };
}

/// Two products, so that the second reads a residual, and the first writes a half type.
Build residual(int64_t rows, int64_t depth, int64_t columns) {
  return [=](TestGraph& g) {
    const Value x = matmul(batch(g, {1, rows, depth}), g.weight({depth, columns})) * 0.1;
    g.output(relu(matmul(x, transpose(g.weight({columns, columns}), {1, 0})) * 0.1 + g.weight({columns}) + x));
  };
}

/// Two layers of a transformer's norms and products, on rows that are far from centred.
Build folded_norms(int64_t rows, int64_t width, int64_t depth, bool center) {
  return [=](TestGraph& g) {
    const auto linear = [&](Value x, int64_t columns) {
      return matmul(x, g.weight({x.dim(-1).value(), columns})) * 0.1 + g.weight({columns});
    };
    const auto norm = [&](Value x) { return normalize(x, -1, 1e-5, center) * g.weight({width}) + g.weight({width}); };
    const Value y = norm(linear(batch(g, {rows, depth}), width) + 2);
    const Value z = norm(linear(matmul(y, g.weight({width, 64})) + g.weight({64}), width) + y);
    g.output(matmul(z, g.weight({width, 40})));
  };
}

/// A gated unit, whose two halves are views of one product's result, before another product.
Build gated(int64_t rows, int64_t depth, int64_t columns) {
  return [=](TestGraph& g) {
    const Value both = matmul(batch(g, {rows, 16}), g.weight({16, 2 * depth})) * 0.5;
    const Value gate = slice(both, 1, 0, depth), x = gate * sigmoid(gate) * slice(both, 1, depth, depth);
    g.output(matmul(x, g.weight({depth, columns})) + g.weight({columns}));
  };
}

Window window(const Ints& strides, const Ints& before, const Ints& after, Ints dilations = {}) {
  dilations.resize(strides.size(), 1);
  return {strides, dilations, to_dims(before), to_dims(after)};
}

Build conv(const Shape& image, const Shape& filters, const Window& placing, int64_t groups = 1) {
  return [=](TestGraph& g) {
    const Value y = camshaft::apply(Conv{placing, groups}, {batch(g, image), g.weight(filters)});
    g.output(clamp(y + g.weight({filters[0]}), -1, 6));
  };
}

/// The activation comes first, as in DenseNet, and must not reach the padding.
Build activated_conv(const Shape& image, const Shape& filters, const Window& placing) {
  return [=](TestGraph& g) {
    const Value x = relu(batch(g, image) * g.weight({image.back()}) + g.weight({image.back()}));
    g.output(camshaft::apply(Conv{placing, 1}, {x, g.weight(filters)}));
  };
}

/// In a reduced precision, the window then reads a half type.
Value after_product(TestGraph& g, const Shape& shape) {
  return matmul(batch(g, shape), g.weight({shape.back(), shape.back()})) * 0.3;
}

Build pool(const Shape& image, Reduction reduction, const Ints& size, const Window& placing) {
  return [=](TestGraph& g) { g.output(apply(Pool{reduction, size, placing}, {after_product(g, image)})); };
}

/// The first item's keys are all masked by `fill`, and some of the others'.
Build attention(int64_t queries, int64_t keys, int64_t groups, int64_t size, const Attention& op,
                std::optional<float> fill) {
  return [=](TestGraph& g) {
    Values inputs = {g.input({2, queries, 4, size}), g.input(g.random({2, keys, groups, size}), {1}), {}};
    const Value values = g.input({2, keys, groups, size});
    inputs[2] = slice(values, 1, 0, inputs[1].dim(1));
    Tensor mask = g.random({2, 1, 1, keys});
    for (int64_t i = 0; i < mask.count(); ++i) mask.values<float>()[i] = i < keys || i % 3 == 1 ? fill.value_or(0) : 0;
    if (fill) inputs.push_back(g.input(mask));
    g.output(camshaft::apply(op, inputs));
  };
}

void all_functions(TestGraph& g, DType dtype) {
  Tensor first = g.random({3, 40}, dtype);
  if (dtype == DType::f32)
    std::ranges::copy(std::vector<float>{NAN, INFINITY, -INFINITY, 0, 30, -30}, first.values<float>().begin());
  const Value a = g.input(first), b = g.input({40}, dtype), small = is_floating(dtype) ? b : apply(Function::rem, b, 9);
  // A function joins the kernel of what uses it if their shapes agree, so this makes few kernels rather than dozens.
  const Value which = unsqueeze(iota(g.graph, static_cast<int>(Function::where)), {1, 2});
  const Dims shape = {which.dim(0), 3, 40};
  Value selected = broadcast_to(a, shape);
  for (int code = 0; code < static_cast<int>(Function::where); ++code) {
    const auto function = static_cast<Function>(code);
    if (!accepts(function, dtype)) continue;
    const Value x = broadcast_to(a, shape),
                result = arity(function) == 1 ? apply(function, x) : apply(function, x, small);
    selected = where(equal(broadcast_to(which, shape), code), cast(result, dtype), selected);
  }
  g.output(selected);
}

void movement(TestGraph& g) {
  const Value x = batch(g, {3, 5, 8});
  g.output(concat({transpose(x, {0, 2, 1}), g.input({3, 8, 2})}, 2));
  g.output(concat({x, slice(x, 1, 4, 3, -2)}, 1));
  for (const PadMode mode : {PadMode::constant, PadMode::edge, PadMode::reflect, PadMode::wrap})
    g.output(pad(x, {0, 6, 1}, {1, 2, 0}, mode, 1.5));
  g.output(sizes(g.graph, {x.dim(0), 7}));
}

void indexing(TestGraph& g) {
  const Value x = g.input({4, 5, 8}), rows = g.indices({6, 2}, 4), along = g.indices({4, 7, 3}, 5);
  g.output(gather(g.weight({50, 16}), g.indices({2, 3}, 50), 0));
  g.output(gather_elements(x, along, 1));
  g.output(apply(GatherNd{}, {x, rows}));
  g.output(apply(ScatterElements{1, Combine::replace}, {x, along, g.input({4, 7, 3})}));
  g.output(apply(ScatterNd{Combine::add}, {x, rows, g.input({6, 8})}));
  g.output(apply(Scan{Reduction::sum, 1, true, true}, {x}));
  g.output(apply(ArgReduce{2, false, true}, {round(x)}));
  for (const Value result : apply(Sort{2, 3, true}, {round(x * 2)}).node().results()) g.output(result);
}

Build rows(const Shape& shape, const Ints& varying) {
  return [=](TestGraph& g) {
    const Value x = g.input(g.random(shape), varying);
    g.output(normalize(x + 3, -1, 1e-5) * g.weight({shape.back()}) + g.weight({shape.back()}));
    g.output(softmax(x * 8));
  };
}

Build reduction(const Shape& shape, Reduction kind, const Ints& axes, DType dtype = DType::f32) {
  return [=](TestGraph& g) { g.output(reduce(kind, abs(g.input(g.random(shape, dtype), {0})), axes) + 1); };
}

std::vector<Case> make_cases() {
  constexpr Precision fp32 = Precision::fp32, fp16 = Precision::fp16, bf16 = Precision::bf16, tf32 = Precision::tf32;
  return {
      {"linear_few_rows", fp16, linear(70, 768, 200)},
      {"linear_one_row", fp16, linear(1, 1536, 1003)},
      {"linear_short", fp16, linear(300, 24, 20)},
      {"linear_many_rows", fp16, linear(40000, 136, 256)},
      {"linear_many_deep", fp16, linear(17050, 704, 232), {"_together", "_paired"}},
      {"linear_bf16", bf16, linear(130, 256, 192)},
      {"linear_exact", fp32, linear(70, 75, 133)},
      {"linear_exact_long", fp32, linear(33, 397, 44)},
      {"linear_tf32_odd", tf32, linear(170, 75, 134)},
      {"linear_tf32", tf32, linear(170, 380, 136)},
      {"linear_tf32_one_row", tf32, linear(1, 260, 70)},
      {"gated", fp16, gated(200, 760, 136)},
      {"gated_short", bf16, gated(70, 40, 24)},
      {"gated_one_row", fp16, gated(1, 512, 100)},
      {"gated_tf32", tf32, gated(130, 188, 64)},
      {"folded_norms", fp16, folded_norms(200, 384, 256, true)},
      {"folded_norms_few_rows", fp16, folded_norms(2, 192, 12, false)},
      {"folded_norms_deep", fp16, folded_norms(300, 704, 704, true), {"_together", "_paired"}},
      {"residual", fp16, residual(2500, 64, 384)},
      {"residual_deep", fp16, residual(300, 64, 704), {"_together"}},
      {"conv_wide", fp16, conv({3, 14, 13, 72}, {232, 3, 3, 72}, window({1, 1}, {1, 1}, {1, 1})), {"_paired"}},
      {"conv_3x3", fp16, conv({3, 14, 13, 128}, {96, 3, 3, 128}, window({1, 1}, {1, 1}, {1, 1}))},
      {"conv_lopsided", fp16, conv({2, 17, 23, 40}, {64, 2, 3, 40}, window({2, 3}, {0, 2}, {1, 0}, {2, 1}))},
      {"conv_strided_1x1", fp16, conv({2, 14, 14, 256}, {128, 1, 1, 256}, window({2, 2}, {0, 0}, {0, 0}))},
      {"conv_tf32", tf32, conv({2, 13, 9, 44}, {40, 3, 2, 44}, window({2, 1}, {1, 1}, {1, 0}))},
      {"activated_conv", fp16, activated_conv({2, 11, 10, 72}, {48, 3, 3, 72}, window({1, 2}, {1, 1}, {1, 0}))},
      {"activated_conv_1x1", fp16, activated_conv({3, 14, 14, 224}, {128, 1, 1, 224}, window({1, 1}, {0, 0}, {0, 0}))},
      {"conv_1d", fp16, conv({2, 100, 16}, {32, 5, 16}, window({2}, {2}, {1}))},
      {"conv_stem", fp16, conv({25, 61, 70, 3}, {72, 7, 7, 3}, window({2, 2}, {3, 3}, {3, 3}))},
      {"conv_stem_tf32", tf32, conv({2, 31, 40, 3}, {24, 5, 7, 3}, window({2, 2}, {2, 3}, {2, 3}))},
      {"conv_stem_small", bf16, conv({1, 9, 20, 1}, {6, 3, 2, 1}, window({1, 1}, {1, 0}, {1, 1}))},
      {"conv_grouped_3d", fp32, conv({2, 5, 6, 7, 6}, {9, 2, 3, 2, 2}, window({1, 2, 1}, {1, 1, 0}, {0, 1, 1}), 3)},
      {"conv_grouped_deep", fp32, conv({1, 6, 5, 48}, {10, 3, 3, 24}, window({1, 1}, {1, 1}, {1, 1}), 2)},
      {"depthwise", fp32, conv({2, 9, 15, 12}, {12, 3, 3, 1}, window({2, 2}, {1, 1}, {1, 0}, {1, 2}), 12)},
      {"depthwise_half", fp16,
       [](TestGraph& g) {
         g.output(apply(Conv{window({1, 1}, {1, 1}, {1, 1}), 24},
                        {after_product(g, {2, 9, 15, 24}), g.weight({24, 3, 3, 1})}));
       }},
      {"conv_transpose", fp32,
       [](TestGraph& g) {
         g.output(apply(ConvTranspose{window({2, 3}, {1, 0}, {-1, 1}), 2},
                        {batch(g, {2, 4, 5, 6}), g.weight({6, 3, 3, 4})}));
       }},
      {"matmul_batched", fp32,
       [](TestGraph& g) { g.output(matmul(batch(g, {2, 1, 33, 20}), transpose(g.input({3, 18, 20}), {0, 2, 1}))); }},
      {"matmul_batched_half", fp16,
       [](TestGraph& g) { g.output(matmul(after_product(g, {3, 70, 24}), after_product(g, {1, 24, 40}))); }},
      {"matmul_bytes", fp32,
       [](TestGraph& g) { g.output(matmul(g.input({5, 70}, DType::u8), g.weight({70, 9}, DType::i8))); }},
      {"max_pool", fp16, pool({2, 11, 12, 16}, Reduction::max, {3, 3}, window({2, 2}, {1, 1}, {1, 1}))},
      {"mean_pool", fp32, pool({2, 11, 3}, Reduction::mean, {4}, window({1}, {2}, {1}))},
      {"mean_pool_3d", fp32,
       pool({1, 4, 5, 6, 3}, Reduction::mean, {2, 3, 2}, window({1, 2, 1}, {1, 1, 0}, {0, 1, 1}))},
      {"attention_finite_mask", fp16, attention(128, 128, 4, 32, {.scale = 0.7}, -FLT_MAX)},
      {"attention_infinite_mask", fp16, attention(37, 301, 2, 40, {.scale = 0.7, .zero_masked_rows = true}, -INFINITY)},
      {"attention_nan_rows", fp16, attention(5, 9, 4, 64, {.scale = 0.7}, -INFINITY)},
      {"attention_wide", fp16, attention(70, 130, 2, 128, {.scale = 0.3}, -FLT_MAX)},
      {"attention_causal", bf16,
       attention(150, 197, 1, 64, {.scale = 0.5, .causal = true, .causal_offset = 47}, std::nullopt)},
      {"attention_exact", fp32, attention(9, 20, 2, 12, {.scale = 0.5, .causal = true}, -FLT_MAX)},
      {"attention_exact_long", fp32, attention(70, 201, 4, 80, {.scale = 0.3, .zero_masked_rows = true}, -INFINITY)},
      {"attention_tf32", tf32,
       attention(100, 133, 1, 64, {.scale = 0.3, .causal = true, .causal_offset = 33}, std::nullopt)},
      {"attention_odd_heads", fp16, attention(40, 50, 2, 26, {.scale = 0.5}, -INFINITY)},
      {"rows_static", fp32, rows({3, 7, 384}, {0})},
      {"rows_varying", fp32, rows({5, 1001}, {1})},
      {"reduce_columns", fp32, reduction({3, 7, 7, 40}, Reduction::mean, {1, 2})},
      {"reduce_rows", fp32, reduction({3, 5, 4, 130}, Reduction::max, {1, 3})},
      {"reduce_long_columns", fp32, reduction({2, 70, 61, 12}, Reduction::mean, {1, 2})},
      {"reduce_long_rows", fp32, reduction({2, 70001}, Reduction::mean, {1})},
      {"reduce_integers", fp32, reduction({9, 31}, Reduction::sum, {0, 1}, DType::i32)},
      {"functions_f32", fp32, [](TestGraph& g) { all_functions(g, DType::f32); }},
      {"functions_i8", fp32, [](TestGraph& g) { all_functions(g, DType::i8); }},
      {"movement", fp32, movement},
      {"indexing", fp32, indexing},
      {"random", fp32, [](TestGraph& g) { g.output(g.graph.add(Random{{3, 50}, 7}, {}).result()); }},
  };
}

}  // namespace

const std::vector<Case>& cases() {
  static const std::vector<Case> all = make_cases();
  return all;
}

std::shared_ptr<const Plan> plan_with(const TestGraph& g, const std::shared_ptr<Backend>& backend, Precision precision,
                                      const std::string& tactic) {
  SizeValues sizes;
  for (size_t i = 0; i < g.inputs.size(); ++i) {
    const Dims& shape = g.graph.inputs()[i].shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].is_symbol()) sizes.set(shape[axis], g.inputs[i].shape()[axis]);
    }
  }
  return make_plan(g.graph, backend, *make_weight_cache(backend),
                   {.precision = precision, .tuning_sizes = {sizes}, .forced_tactic = tactic});
}

}  // namespace camshaft::cuda_test
