// What the CPU's kernels have in common.
#pragma once

#include "plan/backend.h"

namespace camshaft::cpu {

class CpuLaunch : public Launch {
 public:
  /// Does the work before it returns.
  virtual void run(const Frame& frame) = 0;
};

}  // namespace camshaft::cpu
