// Compares the GPU's kernels with the reference evaluator, wherever a GPU is.
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "base/error.h"
#include "cuda/backend.h"
#include "cuda/cases.h"
#include "plan/executor.h"

namespace camshaft::cuda_test {
namespace {

/// Up to `limit` of the tactics that the plan's steps have, evenly spread, and those in the case's focus. Each case
/// starts elsewhere among them.
std::set<std::string> some_tactics(const Plan& plan, const Case& test, size_t limit, size_t start) {
  std::set<std::string> names;
  for (const auto& planned : plan.steps) {
    const std::vector<Tactic> tactics = plan.backend->tactics(planned->step);
    for (const Tactic& tactic : tactics) {
      if (tactics.size() > 1) names.insert(tactic.name);
    }
  }
  const std::vector<std::string> all(names.begin(), names.end());
  const size_t count = std::min(limit, all.size());
  std::set<std::string> some;
  for (size_t i = 0; i < count; ++i) some.insert(all[(start + i * all.size() / count) % all.size()]);
  for (const std::string& name : all) {
    if (std::ranges::any_of(test.focus, [&](const std::string& part) { return name.find(part) != std::string::npos; }))
      some.insert(name);
  }
  return some;
}

void expect_close(const Tensor& actual, const Tensor& expected, Precision precision) {
  if (identical(actual, expected)) return;
  ASSERT_EQ(actual.shape(), expected.shape());
  ASSERT_TRUE(is_floating(expected.dtype())) << to_string(actual, 40) << "\ninstead of\n" << to_string(expected, 40);
  const std::vector<double> got = to_doubles(actual), wanted = to_doubles(expected);
  double squares = 0;
  for (const double x : wanted) squares += std::isfinite(x) ? std::min(x * x, 1e4) : 0;
  const double typical = std::sqrt(squares / static_cast<double>(wanted.size()));
  const double tolerance = precision == Precision::fp32 ? 1e-5 : (precision == Precision::bf16 ? 3e-2 : 4e-3);
  for (size_t i = 0; i < got.size(); ++i) {
    const double x = got[i], y = wanted[i];
    const bool close = std::isfinite(y) ? std::fabs(x - y) <= tolerance * (std::fabs(y) + typical)
                                        : x == y || (std::isnan(x) && std::isnan(y));
    if (!close) FAIL() << format("element {} of {} is {} instead of {}", i, expected.shape(), x, y);
  }
}

/// Runs once by direct launches and once as a graph, into new memory that is filled with NaN.
void expect_runs(const TestGraph& g, const Plan& plan, const Tensors& expected, Precision precision) {
  const auto stream = plan.backend->create_stream();
  Executor executor(plan, *stream);
  for (size_t i = 0; i < g.inputs.size(); ++i) executor.set_input(i, g.inputs[i]);
  Tensors first;
  std::vector<std::shared_ptr<void>> memories;
  for (int run = 0; run < 3; ++run) {
    for (size_t i = 0; i < expected.size(); ++i) {
      const std::string poison(expected[i].bytes(), '\xff');
      void* memory = memories.emplace_back(plan.backend->allocate(poison.size())).get();
      stream->upload(memory, poison.data(), poison.size());
      executor.set_output(i, memory, poison.size(), Memory::device);
    }
    executor.seed(0);
    executor.run();
    for (size_t i = 0; i < expected.size(); ++i) {
      SCOPED_TRACE(format("output {}", i));
      if (run == 0)
        expect_close(first.emplace_back(executor.output(i)), expected[i], precision);
      else
        EXPECT_TRUE(identical(executor.output(i), first[i])) << "run " << run << " differs from the first";
    }
  }
}

class Kernels : public testing::TestWithParam<size_t> {
 protected:
  void SetUp() override {
    if (const std::string problem = cuda_device_problem(0) + cuda_compiler_problem(); !problem.empty())
      GTEST_SKIP() << problem;
    test.build(g);
  }

  const Case& test = cases()[GetParam()];
  TestGraph g;
};

TEST_P(Kernels, Run) {
  Evaluation evaluation{.random_seed = 1};
  const Tensors expected = evaluate(g.graph, g.inputs, evaluation);
  const auto backend = make_cuda_backend(0);
  const auto plan = plan_with(g, backend, test.precision);
  expect_runs(g, *plan, expected, test.precision);
  for (const std::string& tactic : some_tactics(*plan, test, 20, GetParam())) {
    SCOPED_TRACE(tactic);
    expect_runs(g, *plan_with(g, backend, test.precision, tactic), expected, test.precision);
  }
}

INSTANTIATE_TEST_SUITE_P(Cuda, Kernels, testing::Range<size_t>(0, cases().size()),
                         [](const auto& info) { return cases()[info.param].name; });

TEST(Cuda, ReportsAnIndexOutOfRangeAndGoesOn) {
  if (const std::string problem = cuda_device_problem(0) + cuda_compiler_problem(); !problem.empty())
    GTEST_SKIP() << problem;
  TestGraph g;
  g.graph.origins = {{"lookup", "Gather"}};
  g.output(gather(g.weight({5, 4}), g.input(Tensor::of<int64_t>({2}, {1, 9})), 0));
  const auto plan = plan_with(g, make_cuda_backend(0), Precision::fp32);
  const auto stream = plan->backend->create_stream();
  Executor executor(*plan, *stream);
  executor.set_input(0, g.inputs[0]);
  executor.run();
  try {
    stream->wait();
    ADD_FAILURE() << "the index was accepted";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "node \"lookup\" (Gather): the index 9 is out of range for an axis of size 5");
  }
  executor.set_input(0, Tensor::of<int64_t>({2}, {1, -5}));
  executor.run();
  EXPECT_EQ(executor.output(0).shape(), (Shape{2, 4}));
}

}  // namespace
}  // namespace camshaft::cuda_test
