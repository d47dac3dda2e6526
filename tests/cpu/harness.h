// Runs small graphs on the CPU's kernels, for each instruction set, and compares them with the reference evaluator.
#pragma once

#include <gtest/gtest.h>

#include "plan/plan.h"
#include "test_graph.h"

namespace camshaft::cpu_test {

struct Expectation {
  /// An error may be this many times the expected number's magnitude plus `absolute`, which by default is the root
  /// mean square of the expected numbers. Integers must be exact.
  double tolerance = 4e-6;
  std::optional<double> absolute;
  std::string tactic;  ///< Forced, and must be in use.
  Precision precision = Precision::fp32;
  std::optional<std::string> amx_tactic;  ///< In place of `tactic`, on the sets with a matrix unit.
};

/// Has back ends that are made from now on use an instruction set.
void use_instruction_set(std::string_view name);
/// Whether this processor runs an instruction set.
bool has_instruction_set(std::string_view name);

/// Also expects that no step falls back, that the thread count changes no bit, that a repeated run allocates nothing,
/// that nothing beyond an input or output is touched, and that packed weights can be recovered.
void expect_matches(TestGraph& model, const Expectation& expectation = {});

/// The outputs of one run.
Tensors run(const TestGraph& model);

}  // namespace camshaft::cpu_test
