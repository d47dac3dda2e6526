// Products, windows and attention, at sizes that leave partial tiles, vectors, panels and chunks.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/format.h"
#include "cpu/products.h"

namespace camshaft::cpu_test {
namespace {

struct ProductSize {
  int64_t rows, depth, columns;
};

TEST(MatMul, EveryTileShape) {
  TestGraph m;
  for (int64_t rows = 1; rows <= 6; ++rows) {
    for (const int64_t columns : {4, 8, 12, 16, 32, 48, 64}) {
      m.output(matmul(m.input({rows, 5}), m.weight({5, columns})));
      m.output(matmul(m.input({rows, 5}, DType::u8), m.weight({5, columns}, DType::i8)));
    }
  }
  expect_matches(m);
}

/// One row meets several panels at a time, so these have each number of them on each instruction set.
TEST(MatMul, OneRow) {
  TestGraph m;
  for (const int64_t width : {8, 16, 64}) {
    for (int64_t panels = 1; panels <= 7; ++panels) {
      const int64_t columns = panels * width + panels % 2 * 3;
      m.output(relu(matmul(m.input({1, 9}), m.weight({9, columns})) + m.weight({columns}) + m.input({1, columns})));
      m.output(matmul(m.input({1, 9}, DType::i8), m.weight({9, columns}, DType::i8)));
      m.output(matmul(m.input({1, 9}, DType::u8), m.weight({9, columns}, DType::i8) / 2));
    }
  }
  m.output(matmul(m.input({1, 2100}, DType::i8), m.weight({2100, 140}, DType::i8)));
  m.output(matmul(m.input({9, 1, 5}), m.input({9, 5, 848})));
  m.output(cast(gelu(matmul(m.input({1, 600}), m.weight({600, 850}))), DType::f16));
  m.output(ConvCase{{1, 1, 1, 24}, {300, 1, 1, 12}, 2}.conv(m.input({1, 1, 1, 24}), m.weight({300, 1, 1, 12})));
  expect_matches(m, long_sums);
}

TEST(MatMul, WeightsAndActivations) {
  for (const auto [rows, depth, columns] : {ProductSize{1, 1, 1},
                                            {1, 700, 131},
                                            {2, 37, 64},
                                            {7, 19, 1},
                                            {70, 33, 2},
                                            {13, 1100, 67},
                                            {280, 9, 150},
                                            {25, 530, 200},
                                            {3, 0, 5}}) {
    SCOPED_TRACE(format("{} x {} x {}", rows, depth, columns));
    TestGraph m;
    const Value a = m.input({rows, depth});
    m.output(matmul(a, m.weight({depth, columns})));
    m.output(matmul(a, m.input({depth, columns})));
    m.output(matmul(a, transpose(m.input({columns, depth}), {1, 0})) + m.weight({columns}));
    m.output(matmul(transpose(m.input({depth, rows}), {1, 0}), transpose(m.weight({columns, depth}), {1, 0})));
    expect_matches(m, long_sums);
  }
}

TEST(MatMul, Batches) {
  TestGraph m;
  m.output(matmul(m.input({2, 3, 7, 9}), m.weight({9, 21})));
  m.output(matmul(m.input({2, 1, 7, 9}), m.weight({3, 9, 21})));
  m.output(matmul(m.weight({7, 9}), m.input({2, 3, 9, 16})));
  m.output(matmul(m.input({5, 1, 9}), m.input({5, 9, 32})));
  m.output(matmul(transpose(m.input({2, 17, 3, 8}), {0, 2, 1, 3}), transpose(m.input({2, 19, 3, 8}), {0, 2, 3, 1})));
  m.output(matmul(slice(m.input({4, 9, 20}), 1, 1, 3, 2), slice(m.input({20, 50}), 1, 40, 11, -3)));
  m.output(matmul(m.input({3, 2, 40}), transpose(m.input({3, 45, 40}), {0, 2, 1})));
  expect_matches(m);
}

TEST(MatMul, Epilogues) {
  for (const int64_t columns : {80, 75}) {
    TestGraph m;
    const Shape shape = {2, 11, columns};
    Tensor a = m.random({2, 11, 600});
    a.values<float>()[3] = NAN;
    const auto product = [&, x = m.input(a)] { return matmul(x, m.weight({600, columns})); };
    const auto bias = [&] { return m.weight({columns}); };
    m.output(relu(product() + bias() + m.input(shape)));
    m.output(clamp(m.input(shape) + product() + bias(), -1, 6));
    m.output(relu(minimum(product(), 0.5)) + bias());
    m.output(gelu(product() + bias()));
    m.output(product() + bias() + bias() + m.input({2, 1, columns}));
    m.output(product() * m.input({11, 1}) + transpose(m.input({2, columns, 11}), {0, 2, 1}));
    const Value twice = product() + bias();
    m.output(twice * sigmoid(twice));
    m.output(cast(product() + bias(), DType::f16));
    m.output(cast(product(), DType::f64));
    expect_matches(m, long_sums);
  }
}

TEST(Conv, AsProduct) {
  for (const ConvCase& c : conv_cases) {
    SCOPED_TRACE(c.name());
    TestGraph m;
    const Value y = c.conv(m.input(c.input), m.weight(c.filters));
    m.output(relu(y + m.weight({c.filters[0]}) + m.input(to_shape(y.shape()))));
    // Channels first, as models have them, and filters that are not known in advance.
    const auto channels_second = [](Shape shape) {
      std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
      return shape;
    };
    const Value x = channels_last(m.input(channels_second(c.input)));
    m.output(c.conv(x, channels_last(m.weight(channels_second(c.filters)))));
    m.output(c.conv(x, channels_last(m.input(channels_second(c.filters)))));
    expect_matches(m, {.tolerance = long_sums.tolerance, .tactic = "gemm"});
  }
}

TEST(Conv, Winograd) {
  for (const ConvCase& c : {ConvCase{{2, 7, 9, 35}, {21, 3, 3, 35}, 1, 1, 1, 1, 1},
                            {{1, 3, 3, 16}, {80, 3, 3, 16}},
                            {{1, 23, 21, 16}, {16, 3, 3, 16}, 1, 1, 1, 2, 0}}) {
    for (const char* tactic : {"winograd2", "winograd4"}) {
      SCOPED_TRACE(c.name() + " by " + tactic);
      TestGraph m;
      const Value x = m.input(c.input), y = c.conv(x, m.weight(c.filters));
      m.output(relu(y + m.weight({c.filters[0]}) + m.input(to_shape(y.shape()))));
      m.output(c.conv(x, m.weight(c.filters)) * m.weight({c.filters[0]}));
      m.output(cast(c.conv(x, m.weight(c.filters)) + m.input(to_shape(y.shape())), DType::f16));
      m.output(c.conv(x, m.weight(c.filters)) * m.input(to_shape(y.shape())) + m.input(Shape{}));
      expect_matches(m, {.tolerance = 2e-5, .tactic = tactic});
    }
  }
}

TEST(Conv, Depthwise) {
  for (const ConvCase& c : {ConvCase{{2, 9, 11, 53}, {53, 3, 3, 1}, 53, 1, 1, 1, 1},
                            {{1, 30, 31, 96}, {96, 3, 3, 1}, 96, 2, 1, 1, 1},
                            {{1, 13, 19, 32}, {32, 3, 3, 1}, 32, 1, 1, 0, 1},
                            {{1, 8, 8, 3}, {3, 5, 5, 1}, 3, 1, 2, 4, 4},
                            {{2, 6, 9, 20}, {20, 5, 5, 1}, 20, 1, 1, 2, 2},
                            {{1, 9, 10, 7}, {7, 5, 5, 1}, 7, 2, 1, 1, 2},
                            {{1, 3, 1, 17}, {17, 7, 7, 1}, 17, 1, 1, 8, 3},
                            {{2, 40, 18}, {18, 7, 1}, 18, 2, 1, 3, 0},
                            {{1, 3, 4, 5, 16}, {16, 2, 3, 3, 1}, 16, 1, 1, 1, 1}}) {
    SCOPED_TRACE(c.name());
    TestGraph m;
    const Value x = m.input(c.input), y = c.conv(x, m.weight(c.filters));
    m.output(clamp(y + m.weight({c.groups}) + m.input(to_shape(y.shape())), 0, 1));
    m.output(clamp(c.conv(x, m.weight(c.filters)) + m.weight({c.groups}), 0, 1));
    m.output(cast(tanh(c.conv(x, m.weight(c.filters))), DType::f16));
    expect_matches(m, {.tactic = "depthwise"});
  }
}

TEST(Conv, Transposed) {
  for (const ConvCase& c : {ConvCase{{2, 5, 4, 7}, {7, 4, 4, 19}, 1, 2, 1, 1, 1},
                            {{1, 3, 3, 6}, {6, 3, 2, 5}, 2, 3, 2, 2, -2},
                            {{1, 120, 5}, {5, 8, 70}, 1, 4, 1, 2, 2},
                            {{1, 2, 3, 2, 4}, {4, 2, 2, 3, 3}, 1, 1, 1, 0, 1}}) {
    SCOPED_TRACE(c.name());
    TestGraph m;
    const ConvTranspose op{c.window(), c.groups};
    m.output(relu(apply(op, {m.input(c.input), m.weight(c.filters)}) + m.weight({c.filters.back() * c.groups})));
    m.output(apply(op, {m.input(c.input), m.input(c.filters)}));
    expect_matches(m);
  }
}

TEST(Conv, TransposedByAHugeStride) {
  for (const int64_t stride : {int64_t{1} << 59, int64_t{1} << 62}) {
    TestGraph m;
    const ConvTranspose op{{{stride}, {1}, {0}, {0}}, 1};
    m.output(apply(op, {m.input(Tensor::of<float>({1, 1, 1}, {2})), m.input(Tensor::of<float>({1, 3, 1}, {1, 2, 3}))}));
    EXPECT_EQ(to_ints(run(m)[0]), (Ints{2, 4, 6})) << stride;
  }
}

TEST(Pool, AllReductions) {
  for (const ConvCase& c : {ConvCase{{2, 13, 12, 37}, {3, 3}, 1, 2, 1, 1, 1},
                            {{1, 40, 40, 3}, {40, 40}},
                            {{2, 21, 16}, {4}, 1, 1, 2, 3, 1},
                            {{1, 4, 5, 6, 5}, {2, 3, 2}, 1, 1, 1, 1, 0}}) {
    SCOPED_TRACE(c.name());
    TestGraph m;
    Tensor values = m.random(c.input);
    values.values<float>()[40] = NAN;
    const Value x = m.input(values);
    for (const Reduction reduction : {Reduction::max, Reduction::sum, Reduction::mean})
      m.output(apply(Pool{reduction, c.filters, c.window()}, {x}) + m.weight({c.input.back()}));
    m.output(apply(Pool{Reduction::max, c.filters, c.window()}, {m.input(c.input, DType::i8)}) + 100);
    expect_matches(m);
  }
}

TEST(Pool, AWindowBeyondAnyMemoryIsAnError) {
  for (const int64_t size : {int64_t{1} << 28, int64_t{1} << 30, int64_t{1} << 32}) {
    TestGraph m;
    const Window window{{1, 1, 1}, {1, 1, 1}, {size - 1, size - 1, 0}, {0, 0, 0}};
    m.output(apply(Pool{Reduction::max, {size, size, 1}, window}, {m.input({1, 1, 1, 1, 2})}));
    EXPECT_THROW(run(m), Error) << size;
  }
}

/// The tensors between the steps are large enough for them to run as chains.
TEST(Conv, Chains) {
  TestGraph m;
  const auto layer = [&](Value x, const ConvCase& c) {
    return relu(c.conv(x, m.weight(c.filters)) + m.weight({c.filters[0]}));
  };
  const auto block = [&](Value x, int64_t stride) {
    const Value wide = layer(x, {{0, 0, 0, 0}, {44, 1, 1, 3}});
    return layer(layer(wide, {{0, 0, 0, 0}, {44, 3, 3, 1}, 44, stride, 1, 1, 1}), {{0, 0, 0, 0}, {3, 1, 1, 44}});
  };
  const Value image = channels_last(m.input({2, 3, 51, 45}));
  // The second block's output takes the place of its input.
  m.output(transpose(block(transpose(block(image, 1), {0, 2, 1, 3}), 2), {0, 2, 1, 3}));
  const Value stem = layer(image, {{0, 0, 0, 0}, {48, 2, 2, 1}, 3, 1, 2, 3, 0});
  const Value pooled = apply(Pool{Reduction::max, {3, 3}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}}, {stem});
  m.output(layer(pooled, {{0, 0, 0, 0}, {2, 1, 1, 48}, 1, 3, 1, 9, 9}));
  expect_matches(m, {.tolerance = 2e-5});
}

/// By itself this product is cut into blocks of columns, and its sums cannot wait in its output.
TEST(Conv, ChainsIntoAWideProductOfHalves) {
  TestGraph m;
  const Value pooled =
      apply(Pool{Reduction::max, {2, 2}, {{1, 1}, {1, 1}, {0, 0}, {0, 0}}}, {m.input({1, 120, 40, 32})});
  const ConvCase c{{0, 0, 0, 0}, {400, 3, 3, 32}, 1, 2};
  m.output(cast(c.conv(pooled, m.weight(c.filters)), DType::f16));
  expect_matches(m, {.tactic = "gemm"});
}

struct AttentionCase {
  int64_t queries, keys, heads, groups, depth, value_depth;
};

TEST(Attention, SizesMasksAndCausality) {
  for (const auto [queries, keys, heads, groups, depth, value_depth] : {AttentionCase{53, 70, 2, 2, 8, 16},
                                                                        {1, 131, 4, 2, 24, 16},
                                                                        {3, 5, 3, 1, 7, 5},
                                                                        {9, 4, 1, 1, 5, 70},
                                                                        {2, 0, 1, 1, 4, 4}}) {
    SCOPED_TRACE(format("{} queries, {} keys", queries, keys));
    TestGraph m;
    const Value q = m.input({2, queries, heads, depth}), v = m.input({2, keys, groups, value_depth});
    const Value k = transpose(m.input({2, groups, keys, depth}), {0, 2, 1, 3});
    m.output(apply(Attention{.scale = 2}, {q, k, v}));
    m.output(cast(apply(Attention{}, {q, k, v}), DType::f16));
    m.output(apply(Attention{.scale = 0.3}, {q, k, v, m.input({2, 1, 1, keys})}) * m.input({2, queries, heads, 1}));
    m.output(apply(Attention{.scale = -1, .causal = true, .causal_offset = keys - queries},
                   {q, k, v, m.input({1, heads, queries, keys})}));
    m.output(apply(Attention{.causal = true, .causal_offset = -1, .zero_masked_rows = true},
                   {q, k, v, m.input({2, 1, queries, 1})}));
    const Value columns_first = transpose(m.input({2, groups, depth, keys}), {0, 3, 1, 2});
    m.output(apply(Attention{}, {q, columns_first, columns_first}));
    expect_matches(m, long_sums);
  }
}

TEST(Attention, FiniteMasksStayFinite) {
  TestGraph m;
  constexpr float lowest = std::numeric_limits<float>::lowest();
  const Value mask = m.input(Tensor::of<float>({1, 1, 4, 3}, {lowest, lowest, lowest, -INFINITY, -INFINITY, -INFINITY,
                                                              0, -INFINITY, lowest, NAN, -INFINITY, -INFINITY}));
  const Value q = m.input({1, 4, 2, 8}), k = m.input({1, 3, 2, 8}), v = m.input({1, 3, 2, 8});
  m.output(apply(Attention{}, {q, k, v, mask}));
  m.output(apply(Attention{.zero_masked_rows = true}, {q, k, v, mask}));
  expect_matches(m);
}

}  // namespace
}  // namespace camshaft::cpu_test
