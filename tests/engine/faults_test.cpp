// Faults that are put into an engine on purpose, each of which `verify` has to name.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>

#include "camshaft/network.h"
#include "cpu/backend.h"
#include "engine/engine_file.h"
#include "engine/start.h"
#include "engine/verify.h"
#include "passes/match.h"
#include "passes/rewriter.h"

namespace camshaft {
namespace {

using testing::HasSubstr;

/// Three layers, of which only the middle one has a Tanh.
PortableModel layered_model() {
  net::Network network;
  net::Value x = network.add_input("x", DType::f32, {1, 2});
  for (const std::string kind : {"Sigmoid", "Tanh", "Relu"}) {
    const net::Value weight = network.add_weight("before_" + kind, Tensor::of<float>({2, 2}, {1, 0.5, 0.25, 0.5}));
    x = network.apply(kind, {net::matmul(x, weight)});
  }
  network.set_output("y", x);
  const std::vector<std::byte> file = build(network, {.device = "cpu"}).serialize();
  PortableModel model = read_engine(open_engine_bytes(file));
  for (const StoredWeight& stored : model.weights) stored.weight->detach();
  return model;
}

Verification verified(PortableModel model, std::shared_ptr<Backend> backend, const Optimizer& optimizer = optimize) {
  const auto compiled = std::make_shared<CompiledModel>(std::move(model), std::move(backend), CompileOptions());
  const Engine engine = make_engine(compiled, {}, std::nullopt);
  return verify_engine(engine, *compiled, {{"x", Tensor::of<float>({1, 2}, {0.5, -1})}}, {}, optimizer);
}

passes::Rewrite tanh_to_erf(Value root, passes::Rewriter& /*context*/) {
  return passes::applies(root, Function::tanh) ? erf(root.input(0)) : passes::no_match;
}

passes::Rewrite relu_to_max(Value root, passes::Rewriter& /*context*/) {
  return passes::applies(root, Function::relu) ? apply(Function::max, root.input(0), 0) : passes::no_match;
}

/// The real rewrites, then a wrong one, and then a right one.
std::vector<AppliedRewrite> optimize_wrongly(Graph& graph, const OptimizeOptions& options) {
  passes::History history{.applied = optimize(graph, options), .limit = options.rewrite_limit};
  passes::apply_rules(graph, {{"tanh_to_erf", tanh_to_erf}, {"relu_to_max", relu_to_max}}, history);
  return history.applied;
}

/// Fills a weight with zeros in place of its values.
class ForgetfulPacker : public WeightPacker {
 public:
  explicit ForgetfulPacker(WeightPacker& inner) : inner_(inner) {}

  std::shared_ptr<const void> pack(const Operand& operand, const Packing& packing) override {
    const auto fill = [bytes = packing.bytes](const WeightView&, void* packed) { std::memset(packed, 0, bytes); };
    return inner_.pack(operand, {.name = "forgotten", .dtype = packing.dtype, .bytes = packing.bytes, .pack = fill});
  }

 private:
  WeightPacker& inner_;
};

/// The CPU, but for a wrong kernel in the step that has a Tanh.
class FaultyBackend : public Backend {
 public:
  std::string description() const override { return cpu_->description(); }
  std::string identity() const override { return cpu_->identity(); }
  bool is_host() const override { return true; }
  bool supports(Precision precision) const override { return cpu_->supports(precision); }
  DType storage_type(DType dtype, Precision precision) const override { return cpu_->storage_type(dtype, precision); }
  std::shared_ptr<void> allocate(size_t bytes) override { return cpu_->allocate(bytes); }
  std::unique_ptr<Stream> create_stream() override { return cpu_->create_stream(); }

  std::vector<Tactic> tactics(const Step& step) override {
    std::vector<Tactic> all = cpu_->tactics(step);
    if (all.empty() || kind_of(step) != "matmul+tanh") return all;
    const auto prepare = [right = all[0].prepare](const Step& own, WeightPacker& weights) {
      ForgetfulPacker forgetful(weights);
      return right(own, forgetful);
    };
    return {{"forgetful", all[0].cost, prepare}};
  }

 private:
  std::shared_ptr<Backend> cpu_ = make_cpu_backend(1);
};

TEST(Verify, PassesTheModelWithNoFault) { EXPECT_TRUE(verified(layered_model(), make_cpu_backend(1)).matches); }

TEST(Verify, NamesAWrongRewrite) {
  PortableModel model = layered_model();
  optimize_wrongly(*model.variants[0].graph, {});
  const Verification found = verified(std::move(model), make_cpu_backend(1), optimize_wrongly);
  EXPECT_FALSE(found.matches);
  EXPECT_THAT(found.report, HasSubstr("the first step that goes wrong is step 1, matmul+erf"));
  EXPECT_THAT(found.report, testing::ContainsRegex("tanh_to_erf, applied to \"[^\"]*\" \\(Tanh\\)"));
}

TEST(Verify, NamesAWrongKernel) {
  const Verification found = verified(layered_model(), std::make_shared<FaultyBackend>());
  EXPECT_FALSE(found.matches);
  EXPECT_THAT(found.report, HasSubstr("the first step that goes wrong is step 1, matmul+tanh"));
  EXPECT_THAT(found.report, HasSubstr("tactic  forgetful"));
  EXPECT_THAT(found.report, HasSubstr("the step itself"));
}

}  // namespace
}  // namespace camshaft
