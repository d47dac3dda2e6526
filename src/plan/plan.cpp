#include "plan/plan.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "plan/lower.h"
#include "plan/tune.h"
#include "plan/weights.h"

namespace camshaft {
namespace {

/// A guess at a size that the user has said nothing about: one item, of an image or a sentence.
int64_t usual_size(const Type& type, int axis, int64_t batch) {
  if (axis == 0 && type.rank() > 1) return batch;
  if (type.rank() == 4 && type.shape[1].highest() <= 4) return 224;
  // Tactics are timed on inputs of these sizes, so together they stay within 128^3.
  const int64_t guesses = std::count_if(type.shape.begin() + 1, type.shape.end(), std::mem_fn(&Dim::is_symbol));
  return guesses <= 3 ? 128 : int64_t{1} << (21 / guesses);
}

SizeValues completed(SizeValues sizes, const Graph& graph, int64_t batch) {
  for (const Value input : graph.inputs()) {
    for (int axis = 0; axis < input.rank(); ++axis) {
      const Dim& size = input.dim(axis);
      if (size.is_symbol() && !sizes.find(size)) sizes.set(size, usual_size(input.type(), axis, batch));
    }
  }
  for (const auto& node : graph.nodes()) {
    for (const Dim& symbol : node->defines) sizes.set(symbol, 64);
  }
  return sizes;
}

std::vector<SizeValues> tuning_sizes(const Plan& plan, const std::vector<SizeValues>& given) {
  std::vector<SizeValues> all;
  const auto add = [&](const SizeValues& sizes, int64_t batch) {
    SizeValues whole = completed(sizes, *plan.graph, batch);
    if (std::ranges::find(all, whole) == all.end()) all.push_back(std::move(whole));
  };
  for (const SizeValues& sizes : given) add(sizes, 1);
  if (given.empty()) add({}, 1);
  // A GPU's tactics for one item are poor ones for many.
  if (given.empty() && !plan.backend->is_host()) add({}, 16);
  return all;
}

std::unique_ptr<Plan> plan_graph(std::shared_ptr<Graph> graph, const std::shared_ptr<Backend>& backend,
                                 WeightCache& weights, const PlanOptions& options) {
  auto plan = std::make_unique<Plan>(Plan{.backend = backend, .graph = std::move(graph), .appends = options.appends});
  plan->graph->prune();
  if (options.forced_tactic != "reference") backend->adapt(*plan->graph, options);
  lower(*plan, options);
  plan->tuning_sizes = tuning_sizes(*plan, options.tuning_sizes);
  assign_slots(*plan, plan->tuning_sizes[0]);

  for (const auto& planned : plan->steps) {
    if (planned->runner != PlannedStep::Runner::control) continue;
    PlanOptions inner = options;
    inner.tuning_sizes = plan->tuning_sizes;
    inner.time_tactics = false;
    inner.appends.clear();
    for (const auto& subgraph : subgraphs(*planned->step.anchor)) {
      const auto& body = planned->bodies.emplace_back(plan_graph(clone(*subgraph), backend, weights, inner));
      plan->choices.insert(body->choices.begin(), body->choices.end());
    }
  }
  choose_tactics(*plan, weights, options);
  return plan;
}

}  // namespace

const PlannedStep::Choice& PlannedStep::choice_for(const SizeValues& sizes) const {
  if (choices.size() == 1) return choices[0];
  const double work = estimated_count(step.outputs[0].shape, sizes);
  return *std::ranges::min_element(choices, {},
                                   [&](const Choice& choice) { return std::fabs(std::log(choice.work / work)); });
}

std::shared_ptr<const Plan> make_plan(const Graph& graph, const std::shared_ptr<Backend>& backend, WeightCache& weights,
                                      const PlanOptions& options) {
  const std::lock_guard lock(weights.mutex);
  weights.forget_values();  // those of a plan that failed
  std::unique_ptr<Plan> plan = plan_graph(clone(graph), backend, weights, options);
  backend->finish_kernels();
  weights.release_originals();
  return plan;
}

void for_each_step(const Plan& plan, const std::function<void(const PlannedStep&)>& visit) {
  for (const auto& planned : plan.steps) {
    visit(*planned);
    for (const auto& body : planned->bodies) for_each_step(*body, visit);
  }
}

}  // namespace camshaft
