// A stretch of kernel steps that needs no help from the host, bound to the shapes that it has recently run with.
#pragma once

#include <list>

#include "plan/workspace.h"

namespace camshaft {

class Segment {
 public:
  Segment(Stream& stream, std::vector<const PlannedStep*> steps);

  /// `follows_others` says that the workspace holds results of earlier steps.
  void run(const SizeValues& sizes, Workspace& workspace, uint64_t random_seed, bool follows_others);

 private:
  struct Binding {
    Ints values;                                       // of `symbols_`
    std::vector<std::pair<int, size_t>> buffer_bytes;  // largest first, so that a slot grows only once
    size_t scratch_bytes = 0;
    std::vector<std::unique_ptr<Launch>> launches;  // by step; null where its outputs are empty
    std::vector<size_t> altered;  // the steps whose launches the sequence has changed, and which no other may have
    std::unique_ptr<Sequence> sequence;
  };

  Binding& binding_for(const SizeValues& sizes);
  /// The steps that `binding` does not suit at the sizes in `values_`.
  std::vector<size_t> stale_steps(const Binding& binding) const;
  /// Binds the steps at `places` anew. After an exception the binding is of no use.
  void bind(Binding& binding, const std::vector<size_t>& places, const SizeValues& sizes) const;
  void make_sequence(Binding& binding) const;
  std::unique_ptr<Launch> bind_step(Binding& binding, const PlannedStep& planned, const SizeValues& sizes) const;

  Stream& stream_;
  std::vector<const PlannedStep*> steps_;
  Dims symbols_;
  std::vector<std::vector<size_t>> step_symbols_;  // for each step, the places of its own in `symbols_`
  Ints values_;                                    // of `symbols_`, in the present run
  std::list<Binding> bindings_;                    // the most recent first
};

}  // namespace camshaft
