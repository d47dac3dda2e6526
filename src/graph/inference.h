// What an op sees while it infers the types of its results.
#pragma once

#include "base/error.h"
#include "graph/graph.h"

namespace camshaft {

constexpr int max_rank = 32;

class Inference {
 public:
  /// New symbols are taken from `reused` while it lasts, which lets a node be inferred a second time.
  Inference(Graph& graph, const Values& inputs, Dims reused = {})
      : graph_(graph), inputs_(inputs), reused_(std::move(reused)) {}

  Graph& graph() { return graph_; }
  const Values& inputs() const { return inputs_; }
  Value operator[](size_t index) const { return inputs_[index]; }
  void expect_inputs(size_t fewest, size_t most) const;
  void expect_inputs(size_t count) const { expect_inputs(count, count); }
  void expect_axis(int64_t axis, Value x) const;

  // Conditions that cannot be decided now become checks, with the same wording.

  /// Returns the simpler of the two.
  template <class... Args>
  Dim require_equal(const Dim& a, const Dim& b, std::string_view pattern, const Args&... args) {
    if (a != b) graph_.require_zero(a - b, [&] { return camshaft::format(pattern, args...); });
    return b.is_static() || (b.is_symbol() && !a.is_static() && !a.is_symbol()) ? b : a;
  }
  template <class... Args>
  void require_at_most(const Dim& a, const Dim& b, std::string_view pattern, const Args&... args) {
    if (min(a, b) != a) graph_.require_zero(max(a - b, 0), [&] { return camshaft::format(pattern, args...); });
  }
  /// Requires that `from` is 1 or `to`.
  template <class... Args>
  void require_broadcasts(const Dim& from, const Dim& to, std::string_view pattern, const Args&... args) {
    if (from != to)
      graph_.require_zero(if_zero(from - 1, 0, from - to), [&] { return camshaft::format(pattern, args...); });
  }
  /// The shape that all of `shapes` broadcast to. `values` are named if they don't.
  Dims broadcast(const std::vector<Dims>& shapes, const Values& values);

  /// A new symbol that the node defines.
  Dim define(std::string name, bool is_signed = false);
  /// `type`, with a new symbol for each varying size.
  Type define_varying(Type type);
  Dims& defined() { return defined_; }

 private:
  Graph& graph_;
  const Values& inputs_;
  Dims reused_, defined_;
};

}  // namespace camshaft
