#include "plan/analysis.h"

#include <algorithm>

#include "plan/norms.h"

namespace camshaft {
namespace {

/// Kernels hold a program's values in registers, so a very long chain is cut.
constexpr size_t max_program_nodes = 48;

/// Finds the values that loading works out. What would take too much memory, stack or time is left to each run.
class WeightFinder {
 public:
  explicit WeightFinder(const Graph& graph) {
    for (const auto& node : graph.nodes()) stored_elements_ += is_stored(*node) ? elements(node->result()) : 0;
  }

  bool add(const Node& node) {
    Effort effort;
    for (const Value input : node.inputs) {
      const auto found = efforts_.find(&input.node());
      if (found == efforts_.end()) return false;
      effort.depth = std::max(effort.depth, found->second.depth + 1);
      // The results of other nodes are remembered, but these are made anew for each use.
      if (node.op_class() == OpClass::view || node.as<Concat>() != nullptr) effort.visits += found->second.visits;
    }
    if (!is_stored(node) && (effort.depth > max_depth || effort.visits > max_visits || !suits(node))) return false;
    efforts_[&node] = effort;
    return true;
  }

 private:
  static constexpr int64_t max_depth = 128, max_visits = 1 << 14;
  struct Effort {
    int64_t depth = 0, visits = 1;
  };

  static bool is_stored(const Node& node) { return node.as<Constant>() != nullptr || node.as<Parameter>() != nullptr; }
  static double elements(Value value) { return static_cast<double>(product(value.shape()).value()); }

  bool suits(const Node& node) const {
    if (node.inputs.empty() && node.as<Iota>() == nullptr) return false;
    if (node.op_class() == OpClass::control || node.as<Dequantize>() != nullptr) return false;
    return node.defines.empty() && symbols_used(node).empty() && !expands(node);
  }

  /// Whether evaluating a node ahead would keep far more in memory than its inputs do, or than the whole model does.
  bool expands(const Node& node) const {
    if (node.op_class() == OpClass::view) return false;
    double inputs = 0, results = 0;
    for (const Value input : node.inputs) inputs += elements(behind_views(input));
    for (const Value result : node.results()) {
      if (result.dtype() == DType::string) return true;  // A count of strings says nothing of their size.
      results += elements(result);
    }
    return results > std::max(4 * std::min(inputs, stored_elements_), 0x1p20);
  }

  double stored_elements_ = 0;
  std::unordered_map<const Node*, Effort> efforts_;
};

bool is_mappable(const Node& node) {
  if (node.as<Elementwise>() == nullptr && node.as<Cast>() == nullptr) return false;
  return !is_object(node.types[0].dtype) && !is_object(node.inputs.back().dtype());
}

bool takes_prologue(const Node& node) {
  return node.op_class() == OpClass::row_wise || node.as<MatMul>() != nullptr || node.as<Conv>() != nullptr;
}

class Fusion {
 public:
  Fusion(const Graph& graph, const ValueSet& weights) : weights_(weights) {
    for (const auto& node : graph.nodes()) {
      const bool is_free = node->op_class() == OpClass::view || node->as<Input>() != nullptr ||
                           node->as<Iota>() != nullptr || node->as<RowStatistic>() != nullptr ||
                           (node->as<Sizes>() != nullptr && node->as<Sizes>()->values.size() == 1);
      for (const Value input : node->inputs) users_[&input.node()].push_back(node.get());
      if (is_free || (!node->types.empty() && weights.contains(node->result()))) continue;
      places_[node.get()] = nodes_.size();
      nodes_.push_back(node.get());
    }
    for (const Output& output : graph.outputs()) users_[&output.value.node()].push_back(nullptr);
    groups_.resize(nodes_.size());
    owners_.resize(nodes_.size());
  }

  /// Going backwards, each node joins the group of its users if it can, and otherwise starts one.
  std::vector<Group> run(Epilogues epilogues) {
    for (size_t place = nodes_.size(); place-- > 0;) {
      const Node& node = *nodes_[place];
      const std::optional<size_t> user = sole_user(node);
      owners_[place] = user && can_join(node, groups_[*user]) ? *user : place;
      Group& group = groups_[owners_[place]];
      if (is_mappable(node))
        group.epilogue.insert(group.epilogue.begin(), &node);
      else
        group.anchor = &node;
    }
    for (Group& group : groups_) {
      if (epilogues == Epilogues::by_anchor) take_back_epilogue(group);
    }
    for (Group& group : groups_) take_prologue(group);
    std::erase_if(groups_, [](const Group& group) { return group.anchor == nullptr && group.epilogue.empty(); });
    return std::move(groups_);
  }

 private:
  /// The group whose epilogue holds every user of `node`.
  std::optional<size_t> sole_user(const Node& node) {
    std::optional<size_t> owner;
    for (const Node* user : users_[&node]) {
      const auto place = places_.find(user);
      if (place == places_.end() || !is_mappable(*user)) return std::nullopt;
      if (owner && *owner != owners_[place->second]) return std::nullopt;
      owner = owners_[place->second];
    }
    return owner;
  }

  /// A node with fewer elements than the group stays out, or it would be computed over and over.
  static bool can_join(const Node& node, const Group& group) {
    const Dims& shape = group.epilogue.back()->types[0].shape;
    if (is_mappable(node))
      return group.epilogue.size() < max_program_nodes && product(node.types[0].shape) == product(shape);
    const bool takes_epilogue = node.op_class() == OpClass::heavy || node.op_class() == OpClass::row_wise;
    return takes_epilogue && group.anchor == nullptr && node.types[0].shape == shape;
  }

  /// Where two products meet, the later has all of the work that follows either. This gives the earlier what needs
  /// only its result and weights, up to the last place where that result is narrowest.
  void take_back_epilogue(Group& group) {
    if (group.anchor == nullptr || !is_product(*group.anchor) || !group.epilogue.empty()) return;
    const std::optional<size_t> owner = sole_user(*group.anchor);
    if (!owner || groups_[*owner].anchor == nullptr) return;
    std::vector<const Node*> chain = {group.anchor};
    while (const Node* next = follower(*chain.back(), groups_[*owner])) chain.push_back(next);
    const auto width = [](const Node* node) { return size_of(node->types[0].dtype); };
    group.epilogue = {chain.begin() + 1, std::ranges::min_element(chain.rbegin(), chain.rend(), {}, width).base()};
    for (const Node* node : group.epilogue) std::erase(groups_[*owner].epilogue, node);
  }

  /// The only user of `node`, if that is in the group's epilogue, has the same shape, and reads only weights besides.
  const Node* follower(const Node& node, const Group& group) {
    const std::vector<const Node*>& users = users_[&node];
    if (users.size() != 1 || std::ranges::count(group.epilogue, users[0]) == 0) return nullptr;
    const auto is_at_hand = [&](Value input) { return &input.node() == &node || weights_.contains(input); };
    const bool follows =
        users[0]->types[0].shape == node.types[0].shape && std::ranges::all_of(users[0]->inputs, is_at_hand);
    return follows ? users[0] : nullptr;
  }

  /// Gives an anchor the elementwise work before its first input, unless that already ends another anchor.
  void take_prologue(Group& group) {
    if (group.anchor == nullptr || !takes_prologue(*group.anchor)) return;
    const Node* input = &group.anchor->inputs[0].node();
    const auto place = places_.find(input);
    if (place == places_.end() || users_[input].size() != 1 || groups_[place->second].anchor != nullptr) return;
    group.prologue.swap(groups_[place->second].epilogue);
  }

  const ValueSet& weights_;
  std::vector<const Node*> nodes_;
  std::unordered_map<const Node*, size_t> places_;
  std::unordered_map<const Node*, std::vector<const Node*>> users_;  // null stands for an output
  std::vector<size_t> owners_;                                       // by place
  std::vector<Group> groups_;                                        // by the place of their last node
};

}  // namespace

ValueSet find_weights(const Graph& graph) {
  ValueSet weights;
  WeightFinder finder(graph);
  for (const auto& node : graph.nodes()) {
    if (!finder.add(*node)) continue;
    for (const Value result : node->results()) weights.insert(result);
  }
  return weights;
}

std::vector<const Weight*> parameters_of(Value value) {
  std::vector<const Weight*> weights;
  std::unordered_set<const Node*> seen;
  for (Values pending = {value}; !pending.empty();) {
    const Node& node = pending.back().node();
    pending.pop_back();
    if (!seen.insert(&node).second) continue;
    if (const auto* parameter = node.as<Parameter>()) weights.push_back(parameter->weight.get());
    pending.insert(pending.end(), node.inputs.rbegin(), node.inputs.rend());
  }
  return weights;
}

Value behind_views(Value value) {
  while (value.node().op_class() == OpClass::view) value = value.input(0);
  return value;
}

bool is_product(const Node& node) { return node.op_class() == OpClass::heavy && node.as<Pool>() == nullptr; }

std::vector<Group> fuse(const Graph& graph, const ValueSet& weights, Epilogues epilogues) {
  return Fusion(graph, weights).run(epilogues);
}

}  // namespace camshaft
