#include "plan/precision.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "plan/norms.h"

namespace camshaft {
namespace {

/// Whether a constant has finite numbers beyond f16's range, as masks do.
bool is_huge(const Tensor& tensor) {
  if (tensor.dtype() != DType::f32) return false;
  return std::ranges::any_of(tensor.values<float>(), [](float x) { return std::isfinite(x) && std::fabs(x) > 65504; });
}

/// Sums and squares leave f16's range long before their terms do.
bool may_overflow(const Node& node) {
  const auto* op = node.as<Elementwise>();
  if (op != nullptr) return op->function == Function::mul && node.inputs[0] == node.inputs[1];
  return node.as<Reduce>() != nullptr || node.as<Scan>() != nullptr || node.as<RowMoments>() != nullptr;
}

ValueSet find_near_products(const Graph& graph, const ValueSet& weights) {
  ValueSet near, huge;
  // What a product multiplies is rounded in any case.
  for (const auto& node : graph.nodes()) {
    for (size_t i = 0; is_factor(*node, i); ++i) {
      const Value input = behind_views(node->inputs[i]);
      if (!weights.contains(input) && !input.node().inputs.empty()) near.insert(input);
    }
  }
  // So is what follows from products, except what may overflow, and whatever a huge mask has been added to.
  for (const auto& node : graph.nodes()) {
    const auto takes_from = [&](const ValueSet& set) {
      return std::ranges::any_of(node->inputs, [&](Value input) { return set.contains(input); });
    };
    const bool rescales = is_product(*node) || node->as<Softmax>() != nullptr || node->as<Norm>() != nullptr;
    const auto* constant = node->as<Constant>();
    if (constant != nullptr ? is_huge(constant->value) : takes_from(huge) && !rescales) {
      for (const Value result : node->results()) huge.insert(result);
    } else if ((is_product(*node) || takes_from(near)) && !may_overflow(*node)) {
      for (const Value result : node->results()) {
        if (result.dtype() == DType::f32 && !weights.contains(result)) near.insert(result);
      }
    }
  }
  return near;
}

/// What the nodes that read a value ask of it.
struct Demand {
  Precision precision = Precision::fp16;
  bool is_only_multiplied = true;
};

ValueMap<Demand> find_demands(const Graph& graph, const PlanOptions& options) {
  ValueMap<Demand> demands;
  for (const auto& node : graph.nodes()) {
    if (node->op_class() == OpClass::view) continue;
    const Precision arithmetic = arithmetic_of(*node, options);
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      Demand& demand = demands[behind_views(node->inputs[i])];
      demand.precision = wider(demand.precision, arithmetic);
      demand.is_only_multiplied &= is_factor(*node, i);
    }
  }
  for (const Output& output : graph.outputs()) demands[behind_views(output.value)].is_only_multiplied = false;
  return demands;
}

/// Nodes that come from no node of the model all go by the empty name.
std::span<const Origin> or_nameless(std::span<const Origin> origins) {
  static const std::vector<Origin> nameless(1);
  return origins.empty() ? std::span(nameless) : origins;
}

}  // namespace

Precision wider(Precision a, Precision b) {
  constexpr Precision order[] = {Precision::fp16, Precision::bf16, Precision::tf32, Precision::fp32};
  return std::ranges::find(order, a) < std::ranges::find(order, b) ? b : a;
}

Widening wider(const Widening& a, const Widening& b) {
  Widening both{wider(a.arithmetic, b.arithmetic), wider(a.results, b.results), a.reason};
  if (both != a) both.reason = b.reason;
  return both;
}

Widening widening_of(const Widenings& widenings, const std::vector<Origin>& origins) {
  Widening widest;
  for (const Origin& origin : or_nameless(origins)) {
    if (const auto found = widenings.find(origin.name); found != widenings.end()) widest = wider(widest, found->second);
  }
  return widest;
}

bool widen(Widenings& widenings, const std::vector<Origin>& origins, const Widening& more) {
  const Widening old = widening_of(widenings, origins);
  for (const Origin& origin : or_nameless(origins)) widenings[origin.name] = wider(widenings[origin.name], more);
  return wider(old, more) != old;
}

Precision arithmetic_of(const Node& node, const PlanOptions& options) {
  return wider(options.precision, widening_of(options.widenings, node.origins).arithmetic);
}

bool is_factor(const Node& node, size_t input) {
  return is_product(node) && input < std::min<size_t>(node.inputs.size(), 3);
}

void round_to_tf32(std::span<uint32_t> words) {
  for (uint32_t& word : words)
    word = std::isnan(std::bit_cast<float>(word)) ? word | 0x400000 : (word + 0x1000) & ~0x1fffu;
}

ValueMap<Precision> find_reducible(const Graph& graph, const ValueSet& weights, const PlanOptions& options) {
  ValueMap<Demand> demands = find_demands(graph, options);
  ValueMap<Precision> reducible;
  for (const Value value : find_near_products(graph, weights)) {
    const Value whole = behind_views(value);
    const Demand& demand = demands[whole];
    const Precision own = wider(options.precision, widening_of(options.widenings, whole.node().origins).results);
    // Products would round it all the same, with a kernel of their own.
    reducible[value] = wider(demand.precision, demand.is_only_multiplied ? options.precision : own);
  }
  return reducible;
}

}  // namespace camshaft
