// Small graphs that between them reach every GPU kernel, at awkward sizes.
#pragma once

#include "plan/step.h"
#include "test_graph.h"

namespace camshaft::cuda_test {

struct Case {
  std::string name;
  Precision precision;
  std::function<void(TestGraph&)> build;
};

const std::vector<Case>& cases();

}  // namespace camshaft::cuda_test
