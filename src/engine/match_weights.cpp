// Pairs the weights of two exports of one network, by walking both graphs back from their outputs in step.
#include <algorithm>

#include "base/error.h"
#include "engine/inputs.h"
#include "engine/refit.h"
#include "graph/ops.h"
#include "passes/optimize.h"

namespace camshaft {
namespace {

/// Everything but the weights' values has to agree, constants included, since refitting changes nothing else.
class Matcher {
 public:
  explicit Matcher(NamedWeights& matched) : matched_(matched) {}

  void match(const Graph& old, const Graph& fresh) {
    require(old.inputs().size() == fresh.inputs().size() && old.outputs().size() == fresh.outputs().size(),
            "it has another number of inputs or outputs");
    // The copy's sizes are in terms of the old graph's, whatever the new export calls them.
    Graph copy;
    Values inputs;
    for (const Value input : old.inputs()) inputs.push_back(copy.add_input(input.name(), input.type()));
    const Values outputs = inline_graph(copy, fresh, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) add(old.outputs()[i].value, outputs[i]);
    while (!pending_.empty()) {
      const auto [a, b] = pending_.back();
      pending_.pop_back();
      compare(*a, *b);
    }
  }

 private:
  using Pair = std::pair<const Node*, const Node*>;

  void add(Value old, Value fresh) {
    require_same(old.index() == fresh.index(), old.node());
    if (seen_.insert({&old.node(), &fresh.node()}).second) pending_.emplace_back(&old.node(), &fresh.node());
  }

  static void require_same(bool same, const Node& old) {
    if (same) return;
    if (old.origins.empty() && !old.names[0].empty()) invalid("it differs at \"{}\"", old.names[0]);
    invalid("it differs at {}", describe(old));
  }

  static auto place_of_input(const Node& node) {
    return std::ranges::find(node.graph->inputs(), node.result()) - node.graph->inputs().begin();
  }

  void pair(const Weight& old, const std::shared_ptr<Weight>& fresh) {
    const std::shared_ptr<Weight>& first = matched_.emplace(old.name(), fresh).first->second;
    require(first == fresh || identical(first->read(), fresh->read()),
            "it has two weights, \"{}\" and \"{}\", where the engine uses \"{}\" twice", first->name(), fresh->name(),
            old.name());
  }

  void compare(const Node& old, const Node& fresh) {
    if (const auto* parameter = old.as<Parameter>()) {
      const auto* other = fresh.as<Parameter>();
      const auto* constant = fresh.as<Constant>();  // New values may happen to look like a mask.
      require_same(other != nullptr || constant != nullptr, old);
      return pair(*parameter->weight,
                  other != nullptr ? other->weight : std::make_shared<Weight>(fresh.names[0], constant->value));
    }
    if (old.as<Constant>() != nullptr && fresh.as<Parameter>() != nullptr) {
      // What the engine took for a constant cannot change, whatever the new export is taken to have there.
      return require_same(identical(old.as<Constant>()->value, fresh.as<Parameter>()->weight->read()), old);
    }
    require_same(&old.op.info() == &fresh.op.info() && old.inputs.size() == fresh.inputs.size(), old);
    if (old.as<Input>() != nullptr) return require_same(place_of_input(old) == place_of_input(fresh), old);
    // Symbols that nodes define are never equal, so attributes are compared as text.
    require_same(old.as<Constant>() != nullptr ? old.op == fresh.op : to_string(old.op) == to_string(fresh.op), old);
    for (size_t i = 0; i < old.inputs.size(); ++i) add(old.inputs[i], fresh.inputs[i]);
    const auto old_bodies = subgraphs(old), fresh_bodies = subgraphs(fresh);
    for (size_t i = 0; i < old_bodies.size(); ++i) {
      const auto &a = old_bodies[i]->outputs(), &b = fresh_bodies[i]->outputs();
      require_same(a.size() == b.size(), old);
      for (size_t j = 0; j < a.size(); ++j) add(a[j].value, b[j].value);
    }
  }

  NamedWeights& matched_;
  std::set<Pair> seen_;
  std::vector<Pair> pending_;
};

/// Two spellings of one network, as from two opsets, often become one when optimised.
void match_graphs(Graph& old, Graph& fresh, NamedWeights& matched) {
  NamedWeights attempt = matched;
  try {
    Matcher(attempt).match(old, fresh);
    matched = std::move(attempt);
  } catch (const Error&) {
    optimize(old);
    optimize(fresh);
    Matcher(matched).match(old, fresh);
  }
}

void match_by_place(const ModelSource& model, const ModelSource& other, const Shapes& shapes, NamedWeights& matched) {
  const std::optional<Variant> old = model.import(samples_for(model.inputs(), shapes));
  const std::optional<Variant> fresh = other.import(samples_for(other.inputs(), shapes));
  require(old.has_value() == fresh.has_value(), "only one of the two depends on its inputs' values");
  if (old) match_graphs(*old->graph, *fresh->graph, matched);
}

/// For the weights of branches that the shapes do not reach.
void match_by_name(const ModelSource& model, const ModelSource& other, NamedWeights& matched) {
  std::set<const Weight*> placed;
  for (const auto& [name, weight] : matched) placed.insert(weight.get());
  NamedWeights unplaced;
  for (const auto& weight : other.weights()) {
    if (!placed.contains(weight.get())) unplaced[weight->name()] = weight;
  }
  for (const auto& weight : model.weights()) {
    if (matched.contains(weight->name())) continue;
    const auto found = unplaced.find(weight->name());
    require(found != unplaced.end(), "it has nothing in the place of \"{}\"", weight->name());
    matched.insert(*found);
  }
}

}  // namespace

NamedWeights match_weights(const ModelSource& model, const ModelSource& other, const std::vector<Shapes>& shapes) {
  NamedWeights matched;
  try {
    for (const Shapes& each : shapes.empty() ? std::vector<Shapes>(1) : shapes)
      match_by_place(model, other, each, matched);
    match_by_name(model, other, matched);
  } catch (const Error& error) {
    fail(error.kind(),
         format("the model is not the engine's network with new weights, so it needs a new build: {}", error.what()));
  }
  return matched;
}

}  // namespace camshaft
