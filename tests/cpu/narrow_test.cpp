// Products of integers and of bf16, and what becomes of their sums.
#include <algorithm>

#include "cpu/backend.h"
#include "cpu/products.h"

namespace camshaft::cpu_test {
namespace {

TEST(Int8, ProductsAreExact) {
  for (const DType left : {DType::u8, DType::i8}) {
    for (const DType right : {DType::u8, DType::i8}) {
      SCOPED_TRACE(format("{} times {}", left, right));
      TestGraph m;
      m.output(matmul(m.input({2, 7, 2100}, left), m.weight({2100, 21}, right)));
      m.output(matmul(m.input({2, 9, 33}, left), m.input({2, 33, 80}, right)));
      m.output(
          cast(matmul(m.input({13, 64}, left), m.weight({64, 70}, right)) - m.weight({70}, DType::i32), DType::f32) *
          m.weight({70}));
      for (const int i : {0, 2, 3, 7, 8, 11})
        m.output(conv_cases[i].conv(m.input(conv_cases[i].input, left), m.weight(conv_cases[i].filters, right)));
      expect_matches(m, {.tolerance = 0});
    }
  }
}

/// Pairs of products of 255 and 64 just fit in 16 bits, and those of 255 and 65 do not.
TEST(Int8, ReducedRangeIsExact) {
  for (const DType left : {DType::u8, DType::i8}) {
    TestGraph m;
    const Value highest = m.input(Tensor::of<int>({1}, {left == DType::u8 ? 255 : 127}).cast(left));
    for (const double weight : {-65, -64, 64, 65})
      m.output(matmul(broadcast_to(highest, {7, 9}), full(m.graph, DType::i8, {9, 20}, weight)));
    m.output(matmul(m.input({2, 7, 2100}, left), m.weight({2100, 85}, DType::i8) / 2));
    for (const int i : {0, 2, 3, 7})
      m.output(conv_cases[i].conv(m.input(conv_cases[i].input, left), m.weight(conv_cases[i].filters, DType::i8) / 2));
    expect_matches(m, {.tolerance = 0});
  }
}

/// Whole numbers are divided by odd scales, so nothing comes near a tie, and the bytes must be the reference's.
TEST(Int8, Requantization) {
  for (const DType dtype : {DType::u8, DType::i8}) {
    SCOPED_TRACE(to_string(dtype));
    TestGraph m;
    const auto settings = [&](Value x, double scale, double zero) {
      return Values{x, scalar(m.graph, DType::f32, scale), scalar(m.graph, dtype, zero + lowest_integer(dtype))};
    };
    const auto quantized = [&](Value x, double scale, double zero) {
      return camshaft::apply(Quantize{}, settings(x, scale, zero));
    };
    const auto rounded = [&](Value x, double scale, double zero) {
      return camshaft::apply(Dequantize{}, settings(quantized(x, scale, zero), 1, zero));
    };
    const auto weight = [&](const Shape& shape, DType type) {
      return apply(Dequantize{}, {m.weight(shape, DType::i8), cast(m.weight({}, DType::u2), DType::f32) + 1,
                                  scalar(m.graph, type, 0)});
    };
    const auto layer = [&](Value x, const Shape& filters, int64_t groups, int64_t stride) {
      const ConvCase c{{0, 0, 0, 0}, filters, groups, stride, 1, filters[1] / 2, filters[1] / 2};
      return c.conv(x, weight(filters, DType::i8)) + weight({filters[0]}, DType::i8);
    };
    const Value image = rounded(channels_last(m.input({2, 3, 35, 33})) * 128, 1, 127);
    const Value stem = rounded(layer(image, {20, 3, 3, 3}, 1, 1), 999, 101);
    const Value wide = rounded(clamp(layer(stem, {68, 1, 1, 20}, 1, 1), 0, 401 * 90), 401, 0);
    const Value narrow =
        rounded(layer(rounded(layer(wide, {68, 3, 3, 1}, 68, 1), 201, 0), {20, 1, 1, 68}, 1, 1), 777, 128);
    const Value sum = rounded(narrow + stem, 3, 50);
    const Value last = rounded(relu(layer(sum, {17, 1, 1, 20}, 1, 2)), 201, 9);
    m.output(quantized(matmul(last, weight({17, 70}, DType::i8)), 301, 77));
    m.output(quantized(layer(last, {19, 3, 3, 17}, 1, 1), 601, 130));
    m.output(sum);
    expect_matches(m, {.tolerance = 0, .tactic = "gemm"});
  }
}

/// With scales that are powers of two, nothing rounds but what is meant to, and so ties are tested too.
TEST(Int8, EveryFormOfRescaling) {
  for (const auto [rows, depth, columns] :
       {std::array<int64_t, 3>{12, 8, 112}, {13, 8, 85}, {5, 2100, 70}, {6, 8, 1}, {1, 40, 213}}) {
    SCOPED_TRACE(format("{} x {} x {}", rows, depth, columns));
    TestGraph m;
    const auto wholes = [&](const Shape& shape) { return cast(m.weight(shape, DType::i4), DType::f32); };
    const auto scaled = [&](const Shape& scales, DType left = DType::u8) {
      const Value sums = matmul(m.input({rows, depth}, left), m.weight({depth, columns}, DType::i8) / 16);
      return cast(sums, DType::f32) * (wholes(scales) / 64);
    };
    const auto snapped = [&] { return clamp(round(scaled({columns}) + wholes({columns})), -100, 155); };
    const auto residual = [&] { return cast(m.input({rows, columns}, DType::u8), DType::f32); };
    const auto bytes = [](Value x, double zero) { return cast(round(x) + zero, DType::u8); };
    m.output(bytes(scaled({}, DType::i8) + wholes({}), 101));
    m.output(bytes(scaled({columns}) * 0x1p40, 255));
    m.output(bytes(scaled({columns}) + 0.5, 300));
    m.output(bytes(snapped() * 0.5 + residual() * 0.25 + -3, 0));
    m.output(bytes(residual() + snapped(), 7));
    m.output(snapped() * 0.5 + wholes({columns}));
    m.output(cast(abs(snapped()), DType::i16));
    m.output(scaled({rows, 1}) + residual());
    for (int parts = 0; parts < 16; ++parts) {
      Value x = (parts & 1) != 0 ? snapped() : scaled({columns}) + wholes({columns});
      if ((parts & 2) != 0) x = x * 0.5;
      if ((parts & 4) != 0) x = x + residual() * 0.25;
      m.output((parts & 8) != 0 ? bytes(x, 9) : x);
    }
    expect_matches(m, {.tolerance = 0});
  }
}

TEST(Int8, DequantizedFactors) {
  for (const DType left : {DType::u8, DType::i8}) {
    TestGraph m;
    const auto activation = [&](const Shape& shape, double zero) {
      return apply(Dequantize{},
                   {m.input(shape, left), scalar(m.graph, DType::f32, 0.02), scalar(m.graph, left, zero)});
    };
    const auto weight = [&](const Shape& shape, const Shape& scales, double zero = 0) {
      return apply(Dequantize{}, {m.weight(shape, DType::i8), m.weight(scales), scalar(m.graph, DType::i8, zero)});
    };
    m.output(matmul(activation({2, 9, 40}, 7), weight({40, 21}, {21})));
    m.output(matmul(activation({9, 40}, 0), transpose(weight({21, 40}, {}), {1, 0})));
    // These do not suit integers: scales along the summed axis, a zero point, and groups.
    m.output(matmul(activation({9, 40}, 7), weight({40, 21}, {40, 1})));
    m.output(matmul(activation({9, 40}, 7), weight({40, 21}, {21}, 3)));
    for (const int i : {7, 0, 2, 3}) {
      const ConvCase& c = conv_cases[i];
      for (const double zero : {0, 100})
        m.output(c.conv(activation(c.input, zero), weight(c.filters, {c.filters[0], 1, 1, 1})));
    }
    m.output(gather(weight({30, 8}, {}, 5), m.indices({4}, 30), 0));
    expect_matches(m, {.tolerance = long_sums.tolerance, .tactic = "gemm"});
  }
}

TEST(MatMul, QuantizedWeights) {
  for (const DType dtype : {DType::u2, DType::i4, DType::u4, DType::i8, DType::u8}) {
    SCOPED_TRACE(to_string(dtype));
    TestGraph m;
    const auto weight = [&](const Shape& shape, const Shape& settings) {
      return apply(Dequantize{}, {m.weight(shape, dtype), m.weight(settings), m.weight(settings, dtype)});
    };
    // Blocks of 24 rows, of which the last is cut short.
    const Value blocked = transpose(slice(reshape(weight({70, 25, 24}, {70, 25, 1}), {70, 600}), 1, 0, 591), {1, 0});
    m.output(matmul(m.input({1, 591}), blocked));
    m.output(relu(matmul(m.input({2, 7, 591}), blocked) + m.weight({70})));
    m.output(matmul(transpose(m.input({200, 2, 32}), {1, 0, 2}), reshape(weight({2, 16, 5}, {2, 1, 5}), {32, 5})));
    m.output(cast(matmul(m.input({3, 40}), weight({40, 33}, {33})), DType::f16));
    expect_matches(m, {.tolerance = long_sums.tolerance, .tactic = "dequantizing"});
  }
}

TEST(Int8, VnniIsAmongTheInstructionSetsTested) {
  if (!has_instruction_set("avx512-vnni"))
    GTEST_SKIP() << "this processor lacks AVX-512 VNNI, so its kernels have not run";
  use_instruction_set("avx512-vnni");
  TestGraph m;
  m.output(matmul(m.input(Tensor::of<uint8_t>({1, 2}, {255, 255})), m.input(Tensor::of<int8_t>({2, 1}, {-128, -128}))));
  EXPECT_EQ(to_ints(run(m)[0]), Ints{int64_t{-2} * 255 * 128});
  use_instruction_set("");
}

TEST(Bf16, Products) {
  // With factors that bf16 holds exactly, only the order of the sums differs.
  TestGraph m;
  const auto input = [&](const Shape& shape) { return m.input(m.random(shape, DType::bf16).cast(DType::f32)); };
  const auto weight = [&](const Shape& shape) { return cast(m.weight(shape, DType::bf16), DType::f32); };
  for (int64_t rows = 1; rows <= 6; ++rows) {
    for (const int64_t columns : {16, 32, 48, 64}) m.output(matmul(input({rows, 5}), weight({5, columns})));
  }
  m.output(relu(matmul(input({2, 7, 1101}), weight({1101, 83})) + input({2, 7, 83})));
  m.output(relu(matmul(input({1, 41}), weight({41, 470})) + input({1, 470})));
  for (const ConvCase& c : conv_cases) m.output(c.conv(input(c.input), weight(c.filters)));
  expect_matches(m, {.tolerance = long_sums.tolerance, .tactic = "gemm", .precision = Precision::bf16});
  if (!has_instruction_set("avx512-bf16"))
    GTEST_SKIP() << "this processor lacks AVX-512 bf16, so only an emulation of its kernels has run";
}

/// How many buffers a plan for bf16 keeps in that type, whether or not this processor has it.
int64_t buffers_in_bf16(const TestGraph& m) {
  use_instruction_set("emulated");
  const auto backend = make_cpu_backend(1);
  const auto plan = make_plan(m.graph, backend, *make_weight_cache(backend), {.precision = Precision::bf16});
  use_instruction_set("");
  return std::ranges::count(plan->buffers, DType::bf16, &Buffer::dtype);
}

/// Bf16 holds small whole numbers exactly, so storing them in it changes nothing.
TEST(Bf16, ValuesBetweenProducts) {
  for (const auto& [pixels, channels] : {std::pair<int64_t, int64_t>{6, 80}, {5, 21}}) {
    TestGraph m;
    const auto small = [&](Value x) { return cast(x / 100, DType::f32); };
    const auto layer = [&](Value x, int64_t window) {
      const ConvCase c{{0, 0, 0, 0}, {channels, window, window, channels}, 1, 1, 1, 0, window - 1};
      return c.conv(x, small(m.weight(c.filters, DType::i8))) + small(m.weight({channels}, DType::i8));
    };
    const Value first = clamp(layer(small(m.input({2, pixels, pixels, channels}, DType::i8)), 1), -9, 9);
    const Value second = clamp(layer(clamp(layer(first, 2), 0, 5), 1) + first, -200, 200);
    const Value third = abs(clamp(layer(second, 1), -50, 50)) - first;
    m.output(matmul(third, small(m.weight({channels, 9}, DType::i8))));
    expect_matches(m, {.tolerance = 0, .precision = Precision::bf16});
    EXPECT_EQ(buffers_in_bf16(m), 5);
  }
}

TEST(Bf16, DepthwiseResultsAreStoredSo) {
  for (const ConvCase& c : {ConvCase{{2, 11, 9, 37}, {37, 3, 3, 1}, 37, 1, 1, 1, 1},
                            {{1, 15, 8, 32}, {32, 3, 3, 1}, 32, 2, 1, 1, 1},
                            {{1, 6, 7, 50}, {50, 2, 3, 1}, 50}}) {
    SCOPED_TRACE(c.name());
    TestGraph m;
    const auto small = [&](const Shape& shape) { return cast(m.weight(shape, DType::i2), DType::f32); };
    const Value x = c.conv(cast(m.input(c.input, DType::i4), DType::f32), small(c.filters)) + small({c.groups});
    m.output(ConvCase{{0, 0, 0, 0}}.conv(clamp(x, -40, 30), small({9, 1, 1, c.groups})));
    expect_matches(m, {.tolerance = 0, .precision = Precision::bf16});
    EXPECT_EQ(buffers_in_bf16(m), 1);
  }
}

/// The transforms of F(2 x 2) only add and halve, so those of small whole numbers are exact in bf16.
TEST(Bf16, Winograd) {
  for (const ConvCase& c : {ConvCase{{2, 7, 9, 35}, {21, 3, 3, 35}, 1, 1, 1, 1, 1}, {{1, 5, 4, 16}, {80, 3, 3, 16}}}) {
    TestGraph m;
    const Value x = cast(m.input(c.input, DType::i8) / 8, DType::f32);
    m.output(relu(c.conv(x, cast(m.weight(c.filters, DType::i4), DType::f32))));
    expect_matches(m, {.tolerance = 0, .tactic = "winograd2", .precision = Precision::bf16, .amx_tactic = "gemm"});
  }
}

/// Of its factors, only the softmax's results are not exact in bf16, and each of those is within 2^-8.
TEST(Bf16, Attention) {
  for (const auto [queries, keys, depth, value_depth] :
       {std::array<int64_t, 4>{53, 71, 8, 16}, {7, 4, 34, 70}, {9, 16, 7, 5}, {8, 0, 4, 4}, {64, 48, 64, 32}}) {
    SCOPED_TRACE(format("{} queries, {} keys", queries, keys));
    TestGraph m;
    const auto input = [&](const Shape& shape) { return m.input(m.random(shape, DType::bf16).cast(DType::f32)); };
    const Value q = input({2, queries, 4, depth}), k = input({2, keys, 2, depth}), v = input({2, keys, 2, value_depth});
    m.output(apply(Attention{.scale = 2}, {q, k, v, m.input({2, 1, 1, keys})}));
    m.output(apply(Attention{.causal = true, .causal_offset = -1, .zero_masked_rows = true}, {q, k, v}));
    expect_matches(m, {.tolerance = 0x1p-8, .absolute = 1, .precision = Precision::bf16});
  }
}

}  // namespace
}  // namespace camshaft::cpu_test
