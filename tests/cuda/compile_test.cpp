// Compiles the GPU's kernels wherever NVRTC is, which needs no GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "base/error.h"
#include "cuda/backend.h"
#include "cuda/cases.h"
#include "cuda/kernel.h"
#include "plan/lower.h"

namespace camshaft::cuda_test {
namespace {

using Texts = std::set<std::string>;
using Codes = std::vector<std::shared_ptr<const cuda::Code>>;

std::string between(const std::string& text, std::string_view before, std::string_view after) {
  const size_t start = text.rfind(before) + before.size();
  return text.substr(start, text.find(after, start) - start);
}

/// The functions in kernels/ that take a step and nothing else, which is what a kernel calls.
Texts all_templates() {
  Texts names;
  for (const auto& file : std::filesystem::directory_iterator(CAMSHAFT_SOURCE_DIR "/src/cuda/kernels")) {
    std::ifstream text(file.path());
    for (std::string line; std::getline(text, line);) {
      if (line.starts_with("DEVICE void ") && line.ends_with("(const Step& step) {"))
        names.insert(between(line, "void ", "("));
    }
  }
  return names;
}

std::string template_of(const cuda::Code& code) { return between(code.source, "Step step) { ", "("); }

Texts lines_of(const cuda::Code& code, std::string_view start) {
  Texts found;
  std::istringstream text(code.source);
  for (std::string line; std::getline(text, line);) {
    if (line.starts_with(start)) found.insert(line);
  }
  return found;
}

struct NoWeights : WeightPacker {
  std::shared_ptr<const void> pack(const Operand&, const Packing&) override { return std::make_shared<char>(); }
};

/// The code of each of a step's tactics, not yet compiled.
Codes generate(Backend& backend, const Step& step) {
  Codes codes;
  NoWeights weights;
  for (const Tactic& tactic : backend.tactics(step)) {
    const std::unique_ptr<Kernel> kernel = tactic.prepare(step, weights);
    for (const cuda::KernelCall& call : static_cast<const cuda::CudaKernel&>(*kernel).calls())
      codes.push_back(call.code);
  }
  return codes;
}

/// Kernels are specialised on sizes and tiles, so there is no end of them. This keeps each step's first, and every
/// other that instantiates its template anew: with another combination of flags and types, or another value of a
/// constant that tactics choose.
class Variants {
 public:
  void add(const Codes& of_step) {
    std::map<std::string, Codes> by_template;
    for (const auto& code : of_step) by_template[template_of(*code)].push_back(code);
    for (const auto& [name, codes] : by_template) {
      templates.insert(name);
      const Texts first = lines_of(*codes[0], "  static constexpr int");
      for (const auto& code : codes) {
        const size_t before = seen_.size();
        seen_.insert(format("{} {} {}", name, join(lines_of(*code, "  static constexpr bool")),
                            join(lines_of(*code, "  using"))));
        for (const std::string& constant : lines_of(*code, "  static constexpr int")) {
          if (!first.contains(constant)) seen_.insert(name + constant);
        }
        if (code == of_step[0] || seen_.size() > before) kept.push_back(code);
      }
    }
  }

  Texts templates;
  Codes kept;

 private:
  Texts seen_;
};

Variants compile_variants(std::string_view architecture, const std::function<bool(const Case&)>& is_wanted) {
  const auto backend = make_cuda_compiler(architecture);
  Variants variants;
  for (const Case& test : cases()) {
    if (!is_wanted(test)) continue;
    TestGraph g;
    test.build(g);
    const PlanOptions options{.precision = backend->supports(test.precision) ? test.precision : Precision::fp32};
    Plan plan{.backend = backend, .graph = clone(g.graph)};
    plan.graph->prune();
    backend->adapt(*plan.graph, options);
    lower(plan, options);
    for (const auto& planned : plan.steps) {
      EXPECT_EQ(planned->runner, PlannedStep::Runner::kernel) << kind_of(planned->step) << " in " << test.name;
      variants.add(generate(*backend, planned->step));
    }
  }
  backend->finish_kernels();
  for (const auto& code : variants.kept) EXPECT_FALSE(code->binary.empty()) << code->source;
  std::printf("compiled %zu kernels for %s\n", backend->export_code().size(), std::string(architecture).c_str());
  return variants;
}

class Compile : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string problem = cuda_compiler_problem(); !problem.empty()) GTEST_SKIP() << problem;
  }
};

TEST_F(Compile, EveryKernelForHopper) {
  EXPECT_EQ(compile_variants("sm_90a", [](const Case&) { return true; }).templates, all_templates());
}

TEST_F(Compile, EveryOtherKernelForAmpere) {
  Texts expected = all_templates();
  expected.erase("gemm_hopper");
  EXPECT_EQ(compile_variants("sm_80", [](const Case&) { return true; }).templates, expected);
}

TEST_F(Compile, GpusWithLessSharedMemory) {
  const auto is_wanted = [](const Case& test) { return test.name == "conv_1d" || test.name == "attention_odd_heads"; };
  EXPECT_EQ(compile_variants("sm_75", is_wanted).templates, (Texts{"general_attention", "product"}));
  EXPECT_TRUE(compile_variants("sm_89", is_wanted).templates.contains("gemm_mma"));
}

TEST(Bind, RefusesPartialSumsThatAreTooManyToIndex) {
  TestGraph g;
  g.output(matmul(g.input(g.random({1, 384}), {0}), g.weight({384, 256})));
  Plan plan{.backend = make_cuda_compiler("sm_90"), .graph = clone(g.graph)};
  lower(plan, {});
  const Step& step = plan.steps.at(0)->step;
  const std::vector<Tactic> tactics = plan.backend->tactics(step);
  const auto split = std::ranges::find(tactics, "product_16x16_split12", &Tactic::name);
  ASSERT_NE(split, tactics.end());
  NoWeights weights;
  const std::unique_ptr<Kernel> kernel = split->prepare(step, weights);

  const Dim rows = step.outputs[0].shape[0];
  SizeValues few, many;
  few.set(rows, 1000);
  many.set(rows, 1'000'000);  // The input and the result can still be indexed.
  EXPECT_GE(kernel->bind(few)->scratch_bytes(), sizeof(float) * 12 * 1000 * 256);
  EXPECT_THROW(kernel->bind(many), Error);
  EXPECT_TRUE(std::isinf(split->cost(many)));
}

}  // namespace
}  // namespace camshaft::cuda_test
