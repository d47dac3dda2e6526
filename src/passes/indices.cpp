// Indices that are known: gathers that become views, and comparisons that are decided.
#include <algorithm>

#include "passes/affine.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace camshaft::passes {
namespace {

/// Evenly spaced places along one axis.
struct Run {
  Dim start, count, step;
  Ints axes;  ///< The axes of the indices that walk it. Along the others they repeat.
};

/// The places that some indices pick from an axis of `size`, if they ascend evenly and may all exist.
std::optional<Run> as_run(std::optional<Affine> indices, const Dims& shape, const Dim& size) {
  if (!indices || product(shape) == 0) return std::nullopt;
  if (is_never_negative(opposite(*indices), shape))
    indices->offset = indices->offset + size;
  else if (!is_never_negative(*indices, shape))
    return std::nullopt;
  Run run{.start = indices->offset};
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (indices->steps[axis] != 0) run.axes.push_back(static_cast<int64_t>(axis));
  const auto step = merged_step(*indices, shape, run.axes);
  if (!step || step->lowest() < 1) return std::nullopt;
  run.step = *step;
  run.count = product(permuted(shape, run.axes));
  // An index that is out of range is an error only if its node comes to run.
  const Dim last = run.start + (run.count - 1) * run.step;
  if (run.start.highest() < 0 || (last - size).lowest() >= 0) return std::nullopt;
  // With no indices at all, nothing has to exist.
  if (product(shape).lowest() == 0 && run.count.lowest() > 0 && (size - last).lowest() < 1) return std::nullopt;
  return run;
}

/// The result of a gather, from the `picked` elements. The indices' axes are the `rank` from `first` on.
Value arrange_picked(Value picked, Value root, int first, int rank, const Ints& walked) {
  Dims shape = root.shape();
  for (int axis = 0; axis < rank; ++axis)
    if (std::find(walked.begin(), walked.end(), axis) == walked.end()) shape[first + axis] = 1;
  return broadcast_to(reshape(picked, shape), root.shape());
}

/// gather(x, evenly spaced indices)  ->  slice(x)
Rewrite gather_to_slice(Value root, Rewriter&) {
  const auto* op = root.as<Gather>();
  if (op == nullptr || is_container(root.dtype())) return no_match;
  const Value x = root.input(0), indices = root.input(1);
  const auto run = as_run(as_affine(indices), indices.shape(), x.dim(op->axis));
  if (!run) return no_match;
  const Value picked = slice(x, op->axis, run->start, run->count, run->step);
  return arrange_picked(picked, root, op->axis, indices.rank(), run->axes);
}

/// x[rows[:, None], columns], where both are evenly spaced  ->  slice(x)
Rewrite gather_nd_to_slice(Value root, Rewriter&) {
  const auto* op = root.as<GatherNd>();
  if (op == nullptr || op->batch_axes != 0 || !root.input(1).dim(-1).is_static()) return no_match;
  const Value indices = root.input(1);
  const Dims shape(indices.shape().begin(), indices.shape().end() - 1);
  Value x = root.input(0);
  std::vector<Run> runs;
  Ints walked;
  for (int axis = 0; axis < indices.dim(-1).value(); ++axis) {
    auto run = as_run(column_as_affine(indices, axis), shape, x.dim(axis));
    if (!run) return no_match;
    if (!walked.empty() && !run->axes.empty() && run->axes[0] <= walked.back()) return no_match;
    walked.insert(walked.end(), run->axes.begin(), run->axes.end());
    runs.push_back(std::move(*run));
  }
  for (int axis = 0; axis < std::ssize(runs); ++axis)
    x = slice(x, axis, runs[axis].start, runs[axis].count, runs[axis].step);
  return arrange_picked(x, root, 0, indices.rank() - 1, walked);
}

/// gather_elements(x, indices)  ->  gather(x, indices), if x is one row
Rewrite gather_elements_to_gather(Value root, Rewriter&) {
  const auto* op = root.as<GatherElements>();
  if (op == nullptr) return no_match;
  const Value x = root.input(0);
  Dims others = x.shape();
  others[op->axis] = 1;
  return is_all_ones(others) ? gather(reshape(x, {x.dim(op->axis)}), root.input(1), 0) : no_match;
}

/// One index for each place on `axis`, if `indices` repeat along all other axes and cover those of `x`.
Value indices_of_slices(Value x, Value indices, int axis) {
  for (int other = 0; other < x.rank(); ++other)
    if (other != axis && (indices.dim(other) != x.dim(other) || repeats(indices, other) != x.dim(other))) return {};
  Dims shape(x.rank(), 1);
  shape[axis] = indices.dim(axis);
  return reshape(broadcast_to(compact(indices), shape), {shape[axis]});
}

/// gather_elements(x, broadcast(indices))  ->  gather(x, indices), which copies whole slices
Rewrite gather_whole_slices(Value root, Rewriter&) {
  const auto* op = root.as<GatherElements>();
  const Value indices = op != nullptr ? indices_of_slices(root.input(0), root.input(1), op->axis) : Value();
  return indices ? gather(root.input(0), indices, op->axis) : no_match;
}

/// scatter_elements(x, broadcast(indices), updates)  ->  scatter_nd(x, indices, updates), along the first axis
Rewrite scatter_whole_slices(Value root, Rewriter&) {
  const auto* op = root.as<ScatterElements>();
  if (op == nullptr || op->axis != 0 || root.input(1).shape() != root.input(2).shape()) return no_match;
  const Value indices = indices_of_slices(root.input(0), root.input(1), 0);
  if (!indices) return no_match;
  return camshaft::apply(ScatterNd{op->combine}, {root.input(0), unsqueeze(indices, {1}), root.input(2)});
}

/// gather(x, broadcast(indices))  ->  broadcast(gather(x, indices))
Rewrite gather_before_broadcast(Value root, Rewriter&) {
  if (!root.as<Gather>() || is_container(root.dtype())) return no_match;
  const Value indices = compact(root.input(1));
  if (indices == root.input(1)) return no_match;
  return broadcast_to(reapply(root, {root.input(0), with_rank(indices, root.input(1).rank())}), root.shape());
}

/// 0 <= iota, iota < count and the like  ->  true
Rewrite decide_comparison(Value root, Rewriter&) {
  const auto margin = margin_of(root);
  if (!margin) return no_match;
  const bool holds = is_never_negative(*margin, root.shape());
  if (!holds && !is_never_negative(opposite(*margin), root.shape())) return no_match;
  return full(root.graph(), DType::boolean, root.shape(), holds ? 1 : 0);
}

}  // namespace

Rules index_rules() {
  return {
      {"gather_to_slice", gather_to_slice},
      {"gather_nd_to_slice", gather_nd_to_slice},
      {"gather_elements_to_gather", gather_elements_to_gather},
      {"gather_whole_slices", gather_whole_slices},
      {"scatter_whole_slices", scatter_whole_slices},
      {"gather_before_broadcast", gather_before_broadcast},
      {"decide_comparison", decide_comparison},
  };
}

}  // namespace camshaft::passes
