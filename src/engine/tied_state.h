// A value that a context keeps on its device, as an output of each run and an input of the next.
#pragma once

#include "plan/executor.h"
#include "plan/ties.h"
#include "plan/workspace.h"

namespace camshaft {

/// A run calls `feed`, binds the executor, and calls `make_room`, and `advance` once the work is on the stream. Whether
/// that work succeeds shows only later, so the last value that is known to be good is kept until `settle`.
class TiedState {
 public:
  /// The places are those of the model's declarations. The back end and the stream outlive the state.
  TiedState(size_t output, size_t input, Backend& backend, Stream& stream)
      : output_(output), input_(input), backend_(&backend), stream_(&stream) {}

  size_t output() const { return output_; }
  size_t input() const { return input_; }
  /// The model's shape for the value. Nothing until it has been set, or a run has made it.
  const std::optional<Shape>& shape() const { return now_.shape; }

  /// Takes over a tensor on the host, in the model's type and layout.
  void set(Tensor tensor);
  /// A copy on the host, in the model's layout.
  Tensor read(DType dtype) const;

  /// Makes the value the executor's input at `place`, laid out as its plan wants.
  void feed(Executor& executor, size_t place, const StateLayout& layout);
  void make_room(Executor& executor, const Plan& plan, const TiedPlan::State& planned);
  void advance(Executor& executor, const Plan& plan, const TiedPlan::State& planned);
  void settle() { settled_ = now_; }
  void roll_back() { now_ = settled_; }

 private:
  struct Store {
    Block block;
    Tensor view;  // the last that was made of the block, so that a repeated shape allocates nothing
  };
  struct Contents {
    std::optional<Shape> shape;
    Tensor host;  // the value, if it is not in a store
    std::shared_ptr<Store> store;
    StateLayout layout;
  };

  /// One that holds neither the present value nor the settled one.
  std::shared_ptr<Store> free_store();
  /// The present value as it is stored.
  const Tensor& view() const;
  void move_to_device(const StateLayout& layout);
  /// Sets `next_shape_` from the executor's sizes, and returns the bytes that it takes.
  size_t measure_next(const Executor& executor, const Plan& plan, DType dtype);

  size_t output_, input_;
  Backend* backend_;
  Stream* stream_;
  std::vector<std::shared_ptr<Store>> stores_;  // at most three, and none is freed while work may use it
  Contents now_, settled_;
  size_t place_ = 0;
  Shape next_shape_;
};

}  // namespace camshaft
