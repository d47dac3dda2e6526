// Small graphs for testing rewrites, and their comparison with the reference evaluator.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "graph/builder.h"
#include "graph/weight.h"
#include "passes/optimize.h"
#include "reference/evaluate.h"

namespace camshaft {

/// Floats lie in [-2, 2], and other numbers cover [-100, 100].
inline Tensor random_tensor(DType dtype, const Shape& shape, std::mt19937& random) {
  Tensor tensor(DType::f64, shape);
  for (double& number : tensor.values<double>()) {
    number = std::uniform_real_distribution<double>(-2, 2)(random);
    if (dtype == DType::boolean) number = number > 0 ? 1 : 0;
    if (is_integer(dtype)) number *= 50;
  }
  return tensor.cast(dtype);
}

/// A graph in the making, with two symbolic sizes.
struct Model {
  Value input(Dims shape, DType dtype = DType::f32) { return graph.add_input("x", {dtype, std::move(shape)}); }
  Value weight(const Shape& shape, DType dtype = DType::f32) {
    return parameter(graph, std::make_shared<Weight>("w", random_tensor(dtype, shape, random)));
  }
  Value number(double value, DType dtype = DType::f32) { return scalar(graph, dtype, value); }
  Value ints(const Shape& shape, const Ints& values) { return constant(graph, Tensor::of(shape, values)); }
  /// Makes `value` an output too.
  Value expose(Value value) {
    graph.add_output("exposed", value);
    return value;
  }
  Value linear(Value x, int64_t size) { return matmul(x, weight({x.dim(-1).value(), size})) + weight({size}); }
  /// A channels-first convolution that keeps the image's size, as the importer writes it.
  Value conv(Value x, int64_t channels, int64_t size = 3) {
    const Window window{{1, 1}, {1, 1}, {size / 2, size / 2}, {size / 2, size / 2}};
    const Value filters = channels_last(weight({channels, x.dim(1).value(), size, size})) * 0.3;
    return channels_first(camshaft::apply(Conv{window}, {channels_last(x), filters}));
  }

  Graph graph;
  Dim n = Dim::symbol("n"), s = Dim::symbol("s");
  std::mt19937 random{1};
};

/// The kinds of the nodes that depend on an input, with their counts: "add:2 matmul".
inline std::string census(const Graph& graph) {
  ValueMap<bool> varies;
  std::map<std::string_view, int> counts;
  for (const auto& node : graph.nodes()) {
    const bool from_input = std::ranges::any_of(node->inputs, [&](Value input) { return varies[input]; });
    for (const Value result : node->results()) varies[result] = from_input || node->as<Input>();
    const auto* op = node->as<Elementwise>();
    if (from_input) ++counts[op != nullptr ? to_string(op->function) : node->op.info().name];
  }
  std::string text;
  for (const auto& [kind, count] : counts)
    text += (text.empty() ? "" : " ") + std::string(kind) + (count > 1 ? ":" + std::to_string(count) : "");
  return text;
}

inline void expect_close(const Tensor& found, const Tensor& wanted) {
  ASSERT_EQ(found.dtype(), wanted.dtype());
  ASSERT_EQ(found.shape(), wanted.shape());
  const std::vector<double> a = to_doubles(found), b = to_doubles(wanted);
  double largest = 0;
  for (const double number : b) largest = std::isfinite(number) ? std::max(largest, std::abs(number)) : largest;
  const double tolerance = is_half(wanted.dtype()) ? 1e-2 : (is_floating(wanted.dtype()) ? 2e-5 : 0);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    ASSERT_NEAR(a[i], b[i], tolerance * largest) << "at element " << i;
  }
}

/// Compares two graphs over a model's symbols on random inputs, empty ones among them. With `extremes`, the floats
/// include NaN and the infinities.
inline void expect_same_results(const Model& model, const Graph& optimized, bool extremes = false) {
  std::mt19937 random(2);
  for (const auto& [n, s] : {std::pair{2, 3}, {1, 1}, {3, 5}, {0, 2}}) {
    SizeValues sizes;
    sizes.set(model.n, n);
    sizes.set(model.s, s);
    Tensors inputs;
    for (const Value input : model.graph.inputs()) {
      Tensor& tensor = inputs.emplace_back(random_tensor(input.dtype(), evaluate(input.shape(), sizes), random));
      if (!extremes || input.dtype() != DType::f32 || tensor.count() < 4) continue;
      std::ranges::copy(std::initializer_list<float>{-INFINITY, NAN, INFINITY, -0.0f}, tensor.values<float>().begin());
    }
    Evaluation before{sizes}, after{sizes};
    const Tensors wanted = evaluate(model.graph, inputs, before), found = evaluate(optimized, inputs, after);
    ASSERT_EQ(found.size(), wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) expect_close(found[i], wanted[i]);
  }
}

}  // namespace camshaft
