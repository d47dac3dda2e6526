// What the planner makes of small graphs. The kernels' own tests check the numbers.
#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "plan/executor.h"
#include "plan/jobs.h"
#include "plan/lower.h"
#include "test_graph.h"

namespace camshaft {
namespace {

using Names = std::vector<std::string>;

/// Lowering compiles nothing, so it needs no NVRTC.
Plan lowered(const TestGraph& g, std::shared_ptr<Backend> backend, Precision precision = Precision::fp32) {
  Plan plan{.backend = std::move(backend), .graph = clone(g.graph)};
  plan.backend->adapt(*plan.graph, {.precision = precision});
  lower(plan, {.precision = precision});
  return plan;
}

Names kinds(const Plan& plan) {
  Names names;
  for_each_step(plan, [&](const PlannedStep& planned) { names.push_back(kind_of(planned.step)); });
  return names;
}

TEST(Jobs, RunOnceEachAndStopAtAnException) {
  std::vector<int> runs(1000);
  run_jobs(runs.size(), [&](size_t i) { ++runs[i]; });
  EXPECT_EQ(std::ranges::count(runs, 1), 1000);

  const auto fail_at_ten = [&](size_t i) { require(++runs[i] > 0 && i != 10, "the job failed"); };
  EXPECT_THROW(run_jobs(runs.size(), fail_at_ten, 1), Error);
  EXPECT_EQ(std::ranges::count(runs, 2), 11);
  EXPECT_THROW(run_jobs(runs.size(), fail_at_ten), Error);
}

TEST(Plan, FusesProgramsAndFoldsViews) {
  TestGraph g;
  const Value x = slice(g.input({4, 32}), 1, 8, 16);
  const Value hidden = relu(matmul(x, transpose(g.weight({8, 16}), {1, 0}) * 2) + g.weight({8}));
  g.output(hidden);
  g.output(softmax(hidden * 3) + 1);
  EXPECT_EQ(kinds(lowered(g, make_cuda_compiler("sm_80"))), (Names{"matmul+add+relu", "mul+softmax+add"}));
}

TEST(Plan, CopiesOnlyAViewThatStridesCannotExpress) {
  TestGraph g;
  const Value turned = transpose(g.input(g.random({2, 3, 4}), {0}), {0, 2, 1});
  g.output(exp(reshape(turned, {-1, 2, 2, 3})));
  g.output(exp(reshape(turned, {-1, 12})));
  EXPECT_EQ(kinds(lowered(g, make_cuda_compiler("sm_80"))), (Names{"exp", "copy", "exp"}));
}

TEST(Plan, FoldsANormOnlyWhereNothingElseNeedsIt) {
  for (const bool is_output : {false, true}) {
    TestGraph g;
    const Value y = normalize(matmul(g.input({4, 64}), g.weight({64, 64})), -1, 1e-5) * g.weight({64});
    g.output(matmul(y, g.weight({64, 8})));
    if (is_output) g.output(y);
    const Names steps = kinds(lowered(g, make_cuda_compiler("sm_90"), Precision::fp16));
    EXPECT_EQ(std::ranges::count(steps, "norm+mul"), is_output ? 1 : 0) << join(steps);
  }
}

TEST(Plan, KeepsAHugeMaskInF32) {
  TestGraph g;
  const Value masked = matmul(g.input({4, 8}), g.weight({8, 8})) + g.input({8}) * -3e38;
  g.output(softmax(masked));
  const Plan plan = lowered(g, make_cuda_compiler("sm_90"), Precision::fp16);
  EXPECT_EQ(plan.steps.back()->step.prologue.operands.at(0).dtype, DType::f32);
}

TEST(Plan, GuessesSmallerSizesTheMoreAreUnknown) {
  TestGraph g;
  const Value x = g.input(g.random({1, 2, 2, 2, 2, 2}), {0, 1, 2, 3, 4, 5});
  g.output(exp(x));
  const auto backend = make_cpu_backend(1);
  const auto plan = make_plan(g.graph, backend, *make_weight_cache(backend), {});
  EXPECT_EQ(evaluate(x.shape(), plan->tuning_sizes[0]), (Shape{1, 16, 16, 16, 16, 16}));
}

TEST(Executor, RunsGrowingShapesWhoseSizesComeFromData) {
  TestGraph g;
  const Value x = g.input(g.random({1}), {0});
  const Value doubled = x * 2, places = reshape(apply(NonZero{}, {greater(doubled, 0)}), {-1});
  g.output(gather(doubled, places, 0) + reduce(Reduction::sum, doubled, {0}));
  const auto backend = make_cpu_backend(1);
  const auto plan = make_plan(g.graph, backend, *make_weight_cache(backend), {});
  const auto stream = backend->create_stream();
  Executor executor(*plan, *stream);
  for (const int64_t count : {3, 0, 5000, 3}) {
    const Tensor input = g.random({count}, DType::i8).cast(DType::f32);
    executor.set_input(0, input);
    executor.run();
    Evaluation evaluation;
    EXPECT_TRUE(identical(executor.output(0), evaluate(g.graph, {input}, evaluation)[0])) << count;
  }
}

}  // namespace
}  // namespace camshaft
