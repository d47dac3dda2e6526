// Running `If` and `Loop` steps, whose bodies have executors of their own.
#pragma once

#include "plan/executor.h"
#include "plan/workspace.h"

namespace camshaft {

class ControlStep {
 public:
  ControlStep(const PlannedStep& planned, Stream& stream);

  /// The step's results, as `Workspace::view` gives them, valid until the next run.
  std::vector<Tensor> run(Workspace& workspace, const SizeValues& sizes, uint64_t random_seed);

 private:
  /// A loop's result so far.
  struct Held {
    Block block;
    Tensor view;
  };

  std::vector<Tensor> run_loop(Workspace& workspace, const SizeValues& sizes);
  void carry(Held& held, const Tensor& result);
  void stack(Held& held, const Tensor& result, int64_t iteration);
  Tensor argument(size_t index, Workspace& workspace, const SizeValues& sizes) const;

  const Step& step_;
  const Plan& first_body_;
  Stream& stream_;
  std::vector<std::unique_ptr<Executor>> bodies_;
  std::vector<Held> held_;
};

}  // namespace camshaft
