// What can be known about a value's contents before anything runs.
#pragma once

#include "graph/graph.h"

namespace camshaft {

/// Arithmetic on sizes with larger numbers than this may be a hash, which is meant to wrap in 32 bits.
constexpr int64_t max_plain_term = 1 << 20;

/// Works out contents on demand, and remembers them. It must not outlive a pruning of the graphs that it has seen.
class KnownValues {
 public:
  /// The value's contents, if they follow from constants and static sizes alone and are not too large to fold.
  /// Parameters and random numbers are never known. Otherwise, no tensor.
  Tensor constant(Value value);
  /// The elements of a small integer or boolean tensor, in row-major order, if they follow from constants and sizes.
  std::optional<Dims> contents(Value value);

 private:
  /// Fills both maps for `value` and for what it needs.
  void visit(Value value);
  /// Fills both maps for the results of a node whose inputs are all known.
  void work_out(const Node& node);
  bool is_worth_folding(const Node& node, const std::vector<Tensor>& inputs);
  std::optional<Dims> derive_contents(const Node& node);

  ValueMap<Tensor> constants_;
  ValueMap<std::optional<Dims>> contents_;
  int64_t folded_elements_ = 0;
};

}  // namespace camshaft
