// Rules, and the driver that applies them.
#pragma once

#include "graph/builder.h"
#include "passes/optimize.h"
#include "reference/known.h"

namespace camshaft::passes {

/// What a rule makes of a node: nothing, a reason for leaving a near match alone, or a replacement.
struct Rewrite {
  Rewrite() = default;
  Rewrite(Value replacement) : replacements{replacement} {}  // NOLINT(google-explicit-constructor)

  Values replacements;
  Values replaced;  ///< What the replacements stand for, if not the node's own results.
  std::string_view reason;
};

inline const Rewrite no_match;

inline Rewrite decline(std::string_view reason) {
  Rewrite rewrite;
  rewrite.reason = reason;
  return rewrite;
}

class Rewriter;

struct Rule {
  std::string_view name;
  /// `root` is the first result of a node whose inputs have been rewritten already. A rule adds nodes but changes none.
  /// Adding a node may record a check on sizes, so a rule builds only what the original graph implies.
  Rewrite (*apply)(Value root, Rewriter& context);
};

using Rules = std::vector<Rule>;

/// The numbered rewrites of one optimisation.
struct History {
  std::vector<AppliedRewrite> applied;
  int64_t limit = -1;

  bool is_full() const { return limit >= 0 && std::ssize(applied) >= limit; }
};

/// Applies rules until none fires, merging equal nodes on the way, and prunes the graph.
void apply_rules(Graph& graph, const Rules& rules, History& history);

/// One sweep over a graph. Its public part is what rules may ask about the graph as it stands.
class Rewriter {
 public:
  /// How many inputs of live nodes, and how many outputs, are this value.
  int uses(Value value) { return result_state(value).uses; }
  /// The live nodes that use a value, each once.
  std::vector<Node*> users(Value value);
  /// Whether the value follows from parameters and constants alone.
  bool is_fixed(Value value) { return state(value.node()).fixed; }
  /// Whether it is fixed and is also computed when loading, which what follows a `Dequantize` is not.
  bool is_weight(Value value) { return state(value.node()).weight; }
  /// Whether its axes are those of a convolution's or a pool's result, which no transpose or reshape has changed since.
  bool is_channels_last(Value value) { return state(value.node()).channels_last; }
  KnownValues& known() { return known_; }

 private:
  friend void apply_rules(Graph& graph, const Rules& rules, History& history);

  struct ResultState {
    int uses = 0;
    std::vector<Node*> users;  ///< may hold repeats and dead nodes
    Value replacement;
  };
  struct NodeState {
    int references = 0;  ///< The node is live while there are any.
    std::vector<ResultState> results;
    bool fixed = false, weight = false, channels_last = false;
  };
  struct Refusal {
    std::string_view rule, reason;
    const Node* node;
  };

  Rewriter(Graph& graph, const Rules& rules, History& history) : graph_(graph), rules_(rules), history_(history) {}

  /// Returns whether anything changed.
  bool sweep();
  void visit(Node& node, int depth);
  bool try_rule(const Rule& rule, Node& node, int depth);
  void commit(std::string_view rule, const Node& root, const Rewrite& rewrite, size_t first_new);
  Node* find_equal(Node& node);

  NodeState& state(const Node& node);
  ResultState& result_state(Value value) { return state(value.node()).results[value.index()]; }
  Value resolve(Value value);
  void remap_inputs(Node& node);
  void acquire(Value value, int count);
  /// Adds the nodes that die to `dead`.
  void release(Value value, int count, std::vector<Node*>& dead);

  Graph& graph_;
  const Rules& rules_;
  History& history_;
  KnownValues known_;
  std::unordered_map<const Node*, NodeState> states_;
  std::unordered_multimap<size_t, Node*> settled_;  ///< The nodes that no rule changed, by hash.
  std::vector<Refusal> refusals_;
};

}  // namespace camshaft::passes
