// What the planner works out about a whole graph before it makes any step.
#pragma once

#include <unordered_set>

#include "plan/plan.h"

namespace camshaft {

using ValueSet = std::unordered_set<Value, ValueHash>;

/// The values that depend on weights and constants alone, and are evaluated once, at load.
ValueSet find_weights(const Graph& graph);

/// The f32 values that may be kept in a reduced precision between steps.
ValueSet find_reducible(const Graph& graph, const ValueSet& weights, const PlanOptions& options);

/// Whether a node multiplies its inputs together, which is the work that a reduced precision speeds up.
bool is_product(const Node& node);

/// Nodes that could run as one step. Lists are in the graph's order, and each ends with the node whose result is kept.
struct Group {
  std::vector<const Node*> prologue;
  const Node* anchor = nullptr;
  std::vector<const Node*> epilogue;
};

/// Groups, in an order in which they can run, that cover all nodes but sources, views and weights.
std::vector<Group> fuse(const Graph& graph, const ValueSet& weights);

}  // namespace camshaft
