#include "cpu/harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "allocations.h"
#include "base/format.h"
#include "cpu/backend.h"
#include "cpu/routines.h"
#include "graph/weight.h"
#include "plan/executor.h"

namespace camshaft::cpu_test {
namespace {

constexpr char filler = 0x55;

/// A copy that is followed by the padding that kernels may read, and then by an inaccessible page.
Tensor fenced(const Tensor& tensor) {
  const size_t page = sysconf(_SC_PAGESIZE), padded = tensor.bytes() + memory_alignment;
  const size_t bytes = (padded + page - 1) / page * page;
  auto* memory =
      static_cast<char*>(mmap(nullptr, bytes + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(memory + bytes, page, PROT_NONE);
  std::memset(memory, filler, bytes);
  std::memcpy(memory + bytes - padded, tensor.data(), tensor.bytes());
  const std::shared_ptr<void> owner(memory, [=](void* mapped) { munmap(mapped, bytes + page); });
  return Tensor::borrow(tensor.dtype(), tensor.shape(), memory + bytes - padded, owner);
}

bool has_intact_padding(const Tensor& tensor) {
  const char* end = static_cast<const char*>(tensor.data()) + tensor.bytes();
  return std::all_of(end, end + memory_alignment, [](char byte) { return byte == filler; });
}

void expect_close(const Tensor& actual, const Tensor& expected, const Expectation& expectation) {
  if (identical(actual, expected)) return;
  ASSERT_TRUE(is_floating(expected.dtype())) << to_string(actual, 40) << "\ninstead of\n" << to_string(expected, 40);
  const std::vector<double> got = to_doubles(actual), wanted = to_doubles(expected);
  double squares = 0;
  for (const double x : wanted) squares += std::isfinite(x) ? x * x : 0;
  const double absolute = expectation.absolute.value_or(std::sqrt(squares / static_cast<double>(wanted.size())));
  // A half type's results may fall on the other side of a rounding.
  const double rounding = expected.dtype() == DType::f16 ? 0x1p-9 : (expected.dtype() == DType::bf16 ? 0x1p-6 : 0);
  const double tolerance = std::max(expectation.tolerance, rounding);
  for (size_t i = 0; i < got.size(); ++i) {
    const double x = got[i], y = wanted[i];
    const bool close = std::isfinite(y) ? std::fabs(x - y) <= tolerance * (std::fabs(y) + absolute)
                                        : x == y || (std::isnan(x) && std::isnan(y));
    if (!close) FAIL() << format("element {} of {} is {} instead of {}", i, expected.shape(), x, y);
  }
}

void expect_kernels(const Plan& plan, const std::string& tactic) {
  bool uses_tactic = tactic.empty();
  for (const auto& planned : plan.steps) {
    ASSERT_EQ(planned->runner, PlannedStep::Runner::kernel) << kind_of(planned->step) << " has no kernel";
    uses_tactic |= planned->choices[0].tactic == tactic;
  }
  EXPECT_TRUE(uses_tactic) << "no step uses " << tactic;
}

/// Runs twice, into tensors like `expected`.
Tensors run_checked(const TestGraph& model, const std::shared_ptr<Backend>& backend, const Tensors& expected,
                    const Expectation& expectation) {
  const auto weights = make_weight_cache(backend);
  const auto plan = make_plan(model.graph, backend, *weights,
                              {.precision = expectation.precision, .forced_tactic = expectation.tactic});
  expect_kernels(*plan, expectation.tactic);
  const auto stream = backend->create_stream();
  Executor executor(*plan, *stream);
  Tensors inputs, outputs;
  for (size_t i = 0; i < model.inputs.size(); ++i) executor.set_input(i, inputs.emplace_back(fenced(model.inputs[i])));
  for (size_t i = 0; i < expected.size(); ++i) {
    Tensor& output = outputs.emplace_back(fenced(expected[i]));
    std::memset(output.data(), filler, output.bytes());
    executor.set_output(i, output.data(), output.bytes());
  }
  executor.run();
  const int64_t before = allocation_count();
  executor.run();
  EXPECT_EQ(allocation_count(), before) << "a repeated run allocates";
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(executor.output_shape(i), expected[i].shape());
    EXPECT_TRUE(has_intact_padding(outputs[i])) << "a kernel writes beyond output " << i;
  }
  return outputs;
}

}  // namespace

void use_instruction_set(std::string_view name) { setenv("CAMSHAFT_CPU_ISA", std::string(name).c_str(), 1); }

bool has_instruction_set(std::string_view name) {
  const auto names = cpu::available_instruction_sets();
  return std::find(names.begin(), names.end(), name) != names.end();
}

void expect_matches(TestGraph& model, const Expectation& expectation) {
  Evaluation evaluation{.random_seed = 2};  // that of an executor's second run
  const Tensors expected = evaluate(model.graph, model.inputs, evaluation);
  const auto weights = weights_of(model.graph);
  Tensors originals;
  originals.reserve(weights.size());
  for (const auto& weight : weights) originals.push_back(weight->read());

  for (const std::string_view name : cpu::available_instruction_sets()) {
    SCOPED_TRACE(name);
    use_instruction_set(name);
    const auto backend = make_cpu_backend(1);
    if (!backend->supports(expectation.precision)) continue;
    Expectation here = expectation;
    if (name.ends_with("amx")) here.tactic = expectation.amx_tactic.value_or(expectation.tactic);
    const Tensors alone = run_checked(model, backend, expected, here);
    const Tensors together = run_checked(model, make_cpu_backend(3), expected, here);
    for (size_t i = 0; i < expected.size(); ++i) {
      SCOPED_TRACE(format("output {}", i));
      expect_close(alone[i], expected[i], expectation);
      EXPECT_TRUE(identical(alone[i], together[i])) << "the result depends on the thread count";
    }
    for (size_t i = 0; i < weights.size(); ++i)
      EXPECT_TRUE(identical(weights[i]->read(), originals[i])) << "weight " << i << " has changed";
  }
  use_instruction_set("");
}

Tensors run(const TestGraph& model) {
  const auto backend = make_cpu_backend(1);
  const auto plan = make_plan(model.graph, backend, *make_weight_cache(backend), {});
  const auto stream = backend->create_stream();
  Executor executor(*plan, *stream);
  for (size_t i = 0; i < model.inputs.size(); ++i) executor.set_input(i, model.inputs[i]);
  executor.run();
  Tensors outputs;
  outputs.reserve(plan->outputs.size());
  for (size_t i = 0; i < plan->outputs.size(); ++i) outputs.push_back(executor.output(i));
  return outputs;
}

}  // namespace camshaft::cpu_test
