#include "passes/optimize.h"

#include "passes/rules.h"

namespace camshaft {
namespace {

using namespace passes;

struct Pass {
  std::string_view name;
  Rules rules;
};

Rules combine(std::initializer_list<Rules> families) {
  Rules rules;
  for (const Rules& family : families) rules.insert(rules.end(), family.begin(), family.end());
  return rules;
}

/// Every pass cleans up after its own rules. Formulas are recognised before a sinking reshape can cut through them, and
/// again once it is out of their way.
const std::vector<Pass>& all_passes() {
  static const Rules cleaning = combine({algebra_rules(), view_rules()});
  static const Rules simplifying = combine({cleaning, index_rules(), transpose_sinking_rules()});
  static const Rules recognizing = combine({simplifying, recognition_rules(), attention_rules()});
  static const std::vector<Pass> passes = {
      {"simplify", simplifying},
      {"recognize", recognizing},
      {"fold", combine({recognizing, reshape_sinking_rules(), folding_rules()})},
      {"join", joining_rules()},
      {"finish", combine({cleaning, finishing_layout_rules(), finishing_algebra_rules()})},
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
