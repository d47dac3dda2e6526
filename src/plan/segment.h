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
    std::vector<std::unique_ptr<Launch>> launches;
    std::unique_ptr<Sequence> sequence;
  };

  Binding& binding_for(const SizeValues& sizes);
  Binding bind(const SizeValues& sizes) const;

  Stream& stream_;
  std::vector<const PlannedStep*> steps_;
  Dims symbols_;
  std::list<Binding> bindings_;  // the most recent first
};

}  // namespace camshaft
