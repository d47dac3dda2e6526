// Products at the sizes where a matrix unit changes its ways. Small whole numbers make every sum exact.
#include <limits>

#include "cpu/products.h"

namespace camshaft::cpu_test {
namespace {

struct Sizes {
  int64_t rows, depth, columns;
};

/// Left factors that are read in place or gathered, and whole and partial bands and squares, in one block or several.
constexpr Sizes product_sizes[] = {{48, 64, 128}, {64, 192, 16}, {97, 128, 200}, {17, 70, 33},
                                   {80, 3, 48},   {600, 66, 24}, {33, 1600, 530}};

const std::vector<ConvCase> windows = {
    {{2, 9, 11, 64}, {70, 3, 3, 64}, 1, 1, 1, 1, 1},   // Segments fill whole squares,
    {{1, 21, 19, 3}, {64, 7, 7, 3}, 1, 2, 1, 3, 3},    // or share them,
    {{1, 8, 9, 136}, {20, 2, 2, 136}, 1, 1, 1, 1, 0},  // or do both.
    {{1, 7, 7, 128}, {600, 1, 1, 64}, 2},              // Groups have the same rows, but not the same left factor.
    {{1, 12, 12, 64}, {40, 1, 1, 64}, 1, 2},
};

Value wholes(Value x) { return cast(x, DType::f32); }

TEST(MatrixUnit, Bytes) {
  for (const DType left : {DType::u8, DType::i8}) {
    TestGraph m;
    for (const auto [rows, depth, columns] : product_sizes) {
      if (left == DType::i8 && depth > 1000) continue;
      const Value sums = matmul(m.input({rows, depth}, left), m.weight({depth, columns}, DType::i8));
      m.output(left == DType::u8
                   ? sums
                   : cast(round(wholes(sums) * (wholes(m.weight({columns}, DType::i4)) / 4096)), DType::u8));
    }
    m.output(matmul(m.input({3, 20, 64}, left), m.input({3, 64, 300}, DType::i8)));
    for (const ConvCase& c : windows) m.output(c.conv(m.input(c.input, left), m.weight(c.filters, DType::i8)));
    expect_matches(m, {.tolerance = 0});
  }
  if (!has_instruction_set("amx")) GTEST_SKIP() << "this processor lacks AMX, so only an emulation of it has run";
}

TEST(MatrixUnit, Bf16) {
  TestGraph m;
  const auto input = [&](const Shape& shape) { return wholes(m.input(shape, DType::i4)); };
  const auto weight = [&](const Shape& shape) { return wholes(m.weight(shape, DType::i4)); };
  for (const auto [rows, depth, columns] : product_sizes) {
    const Value sums = matmul(input({rows, depth}), weight({depth, columns}));
    m.output(rows % 2 == 0 ? sums : relu(sums + weight({columns}) + input({rows, columns})));
  }
  for (const ConvCase& c : windows) m.output(c.conv(input(c.input), weight(c.filters)));
  expect_matches(m, {.tolerance = 0, .tactic = "gemm", .precision = Precision::bf16});
}

/// Were a square filled up with its neighbours' numbers, the zeros that they meet would turn infinities into NaN.
TEST(MatrixUnit, AnInfinityStaysInItsRowAndColumn) {
  TestGraph m;
  const auto with_infinity = [&](const Shape& shape, size_t place) {
    std::vector<float> values(element_count(shape), 1);
    values[place] = std::numeric_limits<float>::infinity();
    return Tensor::of<float>(shape, values);
  };
  const Value weights = constant(m.graph, with_infinity({10, 40}, 17));
  m.output(matmul(m.input(with_infinity({20, 10}, 31)), weights));
  const ConvCase c{{1, 6, 9, 4}, {5, 3, 3, 4}, 1, 1, 1, 1, 1};
  m.output(c.conv(m.input(with_infinity(c.input, 88)), full(m.graph, DType::f32, to_dims(c.filters), 2)));
  expect_matches(m, {.tolerance = 0, .precision = Precision::bf16});
}

/// The images are large enough for their layers to run as a chain.
TEST(MatrixUnit, Chains) {
  TestGraph m;
  const auto layer = [&](Value x, const Shape& filters, int64_t groups = 1) {
    const ConvCase c{{0, 0, 0, 0}, filters, groups, 1, 1, filters[1] / 2, filters[1] / 2};
    return clamp(c.conv(x, wholes(m.weight(filters, DType::i2))), -9, 9);
  };
  const Value wide = layer(wholes(m.input({1, 50, 45, 8}, DType::i2)), {72, 1, 1, 8});
  m.output(layer(layer(wide, {72, 3, 3, 1}, 72), {8, 1, 1, 72}));
  expect_matches(m, {.tolerance = 0, .precision = Precision::bf16});
}

}  // namespace
}  // namespace camshaft::cpu_test
