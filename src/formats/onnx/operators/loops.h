// Building a `Loop` node from a function that builds its body.
#pragma once

#include "formats/onnx/operator.h"

namespace camshaft::onnx {

/// A loop's body while it is being built.
class LoopBody {
 public:
  LoopBody(OnnxNode& node, const Types& carried_types);

  Graph& graph() const { return iteration.graph(); }
  /// A value from outside the loop, as the body sees it.
  Value capture(Value outer);
  /// Adds one of the node's subgraphs to the body, and returns its outputs.
  Values call(const LinkedGraph& subgraph, const Values& arguments);

  Value iteration;  ///< a rank-0 i64 that counts from 0
  Values carried;
  Values captured;  ///< the outer values that have become inputs
  Scope& scope;

 private:
  OnnxNode& node_;
};

struct LoopStep {
  Values carried;
  Values stacked;
  Value proceed;  ///< A rank-0 boolean; none means true.
};

/// Returns the last carried values, and then the stacked ones. `limit` is a rank-0 i64, and `condition`, if there is
/// one, a rank-0 boolean. `build` is called again whenever a carried size turns out to change.
Values make_loop(OnnxNode& node, Value limit, const Values& initial, const std::function<LoopStep(LoopBody&)>& build,
                 Value condition = {});

/// Adds one of the node's subgraphs to the node's own graph, and returns its outputs.
Values inline_subgraph(OnnxNode& node, const LinkedGraph& subgraph, const Values& arguments);

}  // namespace camshaft::onnx
