// The device-independent rewrites.
#pragma once

#include "graph/graph.h"

namespace camshaft {

struct OptimizeOptions {
  /// Stops after this many rewrites, so that a wrong answer can be bisected. Negative means no limit.
  int64_t rewrite_limit = -1;
  /// Told each pass's name once it has run. May be empty.
  std::function<void(std::string_view pass, const Graph& graph)> after_pass;
};

/// A rewrite that was applied. Its number is its place in the list.
struct AppliedRewrite {
  std::string_view rule;
  std::vector<Origin> origins;
};

/// Simplifies a graph and its subgraphs in place. Inputs and outputs keep their names and types.
std::vector<AppliedRewrite> optimize(Graph& graph, const OptimizeOptions& options = {});

}  // namespace camshaft
