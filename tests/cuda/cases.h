// Small graphs that between them reach every GPU kernel, at awkward sizes.
#pragma once

#include "plan/plan.h"
#include "test_graph.h"

namespace camshaft::cuda_test {

struct Case {
  std::string name;
  Precision precision;
  std::function<void(TestGraph&)> build;
  std::vector<std::string> focus = {};  ///< Every tactic with one of these in its name is tried, and not just a sample.
};

const std::vector<Case>& cases();

/// Prefers the tactics whose names contain `tactic`.
std::shared_ptr<const Plan> plan_with(const TestGraph& g, const std::shared_ptr<Backend>& backend, Precision precision,
                                      const std::string& tactic = "");

}  // namespace camshaft::cuda_test
