#include "engine/simulation.h"

#include <algorithm>

#include "engine/narrow.h"
#include "graph/builder.h"
#include "graph/weight.h"
#include "plan/executor.h"
#include "plan/lower.h"
#include "plan/precision.h"
#include "reference/difference.h"

namespace camshaft {
namespace {

/// Other inputs than the samples may give numbers this many times as large.
constexpr double headroom = 2;

Values add_inputs(Graph& graph, const Tensors& inputs) {
  for (const Tensor& input : inputs) graph.add_input("", type_of(input));
  return graph.inputs();
}

/// The CPU's kernels are many times as fast as the reference evaluator.
Tensor multiply_on(const std::shared_ptr<Backend>& host, const Op& op, const Tensors& inputs, const SizeValues& sizes) {
  Graph graph;
  graph.add_output("", apply(op, add_inputs(graph, inputs)));
  const auto plan = make_plan(graph, host, *make_weight_cache(host), {.tuning_sizes = {sizes}});
  const auto stream = host->create_stream();
  Executor executor(*plan, *stream);
  executor.enter(sizes);
  for (size_t i = 0; i < inputs.size(); ++i) executor.set_input(i, inputs[i]);
  executor.run();
  return executor.output(0);
}

Tensor as_tf32(const Tensor& tensor) {
  Tensor result = tensor.clone();
  round_to_tf32({static_cast<uint32_t*>(result.data()), static_cast<size_t>(result.count())});
  return result;
}

Precision precision_of(DType stored) {
  return stored == DType::f16 ? Precision::fp16 : (stored == DType::bf16 ? Precision::bf16 : Precision::fp32);
}

}  // namespace

Tensors evaluate_planned(const Backend& backend, const Node& node, const Tensors& inputs, Evaluation& evaluation) {
  Graph graph;
  if (std::ranges::none_of(inputs, is_object, &Tensor::dtype)) {
    for (const Value result : backend.decompose(node.op, add_inputs(graph, inputs))) graph.add_output("", result);
  }
  if (graph.outputs().empty()) return evaluate(node, inputs, evaluation);
  Evaluation inner{evaluation.sizes};
  return evaluate(graph, inputs, inner);
}

Simulation::Simulation(const Graph& graph, const std::shared_ptr<Backend>& backend, const PlanOptions& options,
                       std::shared_ptr<Backend> host)
    : backend_(backend),
      host_(std::move(host)),
      weight_type_(factor_type(options.precision)),
      exact_weights_(exact_weights(graph, options.widenings)) {
  lower_in_place(clone(graph), options);
}

void Simulation::lower_in_place(const std::shared_ptr<Graph>& graph, const PlanOptions& options) {
  Plan& plan = *plans_.emplace_back(std::make_unique<Plan>(Plan{.backend = backend_, .graph = graph}));
  graph->prune();
  backend_->adapt(*graph, options);
  lower(plan, options);
  readers_.merge(count_uses(*graph));
  for (const auto& planned : plan.steps) {
    const Step& step = planned->step;
    if (step.nodes.empty()) continue;  // A copy narrows only what a product is about to.
    if (planned->runner == PlannedStep::Runner::control) {
      for (const auto& subgraph : subgraphs(*step.anchor)) lower_in_place(subgraph, options);
      continue;
    }
    if (step.anchor != nullptr && is_product(*step.anchor) && step.anchor->inputs[0].dtype() == DType::f32)
      products_[step.anchor] = step.precision;
    for (const Operand& output : step.outputs)
      kept_[plan.buffers[output.buffer].value] = {&step, precision_of(output.dtype)};
  }
}

Tensors Simulation::run(const Tensors& inputs) {
  Evaluation evaluation{.intercept = std::bind_front(&Simulation::compute_rounded, this)};
  return evaluate(*plans_[0]->graph, inputs, evaluation);
}

std::vector<Simulation::Loss> Simulation::losses(const Tensors& inputs) {
  Evaluation evaluation{.intercept = std::bind_front(&Simulation::compute_both, this)};
  evaluate(*plans_[0]->graph, inputs, evaluation);
  std::vector<Loss> all;
  for (const auto& plan : plans_) {
    for (const auto& planned : plan->steps) {
      if (!losses_.contains(&planned->step)) continue;
      Loss& loss = all.emplace_back(Loss{.error = losses_[&planned->step]});
      for (const Node* node : planned->step.nodes) std::ranges::copy(node->origins, std::back_inserter(loss.origins));
    }
  }
  return all;
}

Tensors Simulation::compute(const Node& node, const Tensors& inputs, Evaluation& evaluation) {
  if (node.as<MatMul>() != nullptr || node.as<Conv>() != nullptr || node.as<Attention>() != nullptr)
    return {multiply_on(host_, node.op, inputs, evaluation.sizes)};
  return evaluate_planned(*backend_, node, inputs, evaluation);
}

Tensors Simulation::compute_rounded(const Node& node, Tensors inputs, Evaluation& evaluation) {
  if (const auto product = products_.find(&node); product != products_.end()) {
    for (size_t i = 0; is_factor(node, i); ++i) inputs[i] = rounded(inputs[i], product->second, node, true);
  }
  Tensors results = compute(node, inputs, evaluation);
  const auto* parameter = node.as<Parameter>();
  if (parameter != nullptr && is_half(weight_type_) && !exact_weights_.contains(parameter->weight.get())) {
    if (const Tensor narrow = narrow_weight(results[0], weight_type_)) results[0] = narrow.cast(DType::f32);
  }
  for (const Value result : node.results()) {
    if (const auto kept = kept_.find(result); kept != kept_.end())
      results[result.index()] = rounded(results[result.index()], kept->second.precision, node, false);
  }
  return results;
}

/// Gives the exact results. Rounded ones go alongside, and start afresh from the exact ones after each step.
Tensors Simulation::compute_both(const Node& node, const Tensors& inputs, Evaluation& evaluation) {
  Tensors seen = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto shadow = shadows_.find(node.inputs[i]);
    if (shadow == shadows_.end()) continue;
    seen[i] = shadow->second.tensor;
    if (--shadow->second.readers_left == 0) shadows_.erase(shadow);
  }
  Evaluation aside = evaluation;
  Tensors exact = compute(node, inputs, evaluation);
  if (node.op_class() == OpClass::control) return exact;
  Tensors results = compute_rounded(node, seen, aside);
  for (const Value result : node.results()) {
    Tensor& tensor = results[result.index()];
    if (const auto kept = kept_.find(result); kept != kept_.end()) {
      double& loss = losses_[kept->second.step];
      loss = std::max(loss, compare(tensor, exact[result.index()]).error);
      tensor = rounded(exact[result.index()], kept->second.precision, node, false);
    }
    shadows_[result] = {tensor, readers_[result]};
  }
  return exact;
}

Tensor Simulation::rounded(const Tensor& tensor, Precision precision, const Node& node, bool is_factor) {
  if (tensor.dtype() != DType::f32 || precision == Precision::fp32) return tensor;
  const float largest = largest_finite(tensor);
  if (largest * headroom > highest_float(factor_type(precision))) {
    overflows_.push_back({node.origins, is_factor, precision, largest});
    return tensor;
  }
  return precision == Precision::tf32 ? as_tf32(tensor) : tensor.cast(factor_type(precision)).cast(DType::f32);
}

}  // namespace camshaft
