#include "passes/optimize.h"

#include "passes/rules.h"

namespace camshaft {
namespace {

using namespace passes;

struct Pass {
  std::string_view name;
  Rules rules;
};

Pass make_pass(std::string_view name, std::initializer_list<Rules> families) {
  Pass pass{name, {}};
  for (const Rules& family : families) pass.rules.insert(pass.rules.end(), family.begin(), family.end());
  return pass;
}

/// Every pass cleans up after its own rules. Recognition comes before scales disappear into weights.
const std::vector<Pass>& all_passes() {
  static const std::vector<Pass> passes = {
      make_pass("simplify", {algebra_rules(), view_rules(), index_rules(), sinking_rules()}),
      make_pass("recognize", {algebra_rules(), view_rules(), sinking_rules(), recognition_rules(), attention_rules()}),
      make_pass("fold", {algebra_rules(), view_rules(), folding_rules()}),
      make_pass("join", {joining_rules()}),
      make_pass("finish", {algebra_rules(), view_rules(), finishing_layout_rules(), finishing_algebra_rules()}),
  };
  return passes;
}

void optimize_subgraphs(Graph& graph, History& history) {
  for (const auto& node : graph.nodes()) {
    if (node->op_class() != OpClass::control) continue;
    for (const Field& field : node->op.mutable_fields()) {
      auto* const* place = std::get_if<std::shared_ptr<Graph>*>(&field.place);
      if (place == nullptr) continue;
      std::shared_ptr<Graph>& subgraph = **place;
      if (subgraph.use_count() > 1) subgraph = clone(*subgraph);
      subgraph->prune();
      for (const Pass& pass : all_passes()) apply_rules(*subgraph, pass.rules, history);
      optimize_subgraphs(*subgraph, history);
    }
  }
}

}  // namespace

std::vector<AppliedRewrite> optimize(Graph& graph, const OptimizeOptions& options) {
  History history{.limit = options.rewrite_limit};
  const auto finish = [&](std::string_view pass) {
    verify(graph);
    if (options.after_pass) options.after_pass(pass, graph);
  };
  graph.prune();
  for (const Pass& pass : all_passes()) {
    apply_rules(graph, pass.rules, history);
    finish(pass.name);
  }
  optimize_subgraphs(graph, history);
  finish("subgraphs");
  return std::move(history.applied);
}

}  // namespace camshaft
