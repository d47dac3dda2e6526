// Evaluating weights-only subgraphs, and keeping the results on a device.
#pragma once

#include <mutex>

#include "plan/plan.h"

namespace camshaft {

class WeightCache {
 public:
  explicit WeightCache(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

  /// Held while a plan is made, which is the only time that the rest is used. Its threads may pack at once.
  std::mutex mutex;

  /// The operand, a view of the weights-only `value`, in a kernel's layout.
  std::shared_ptr<const void> pack(Value value, const Operand& operand, const Packing& packing);
  /// All of `value`, dense, as `dtype`.
  std::shared_ptr<const void> resident(Value value, DType dtype);

  /// Lets each weight that can be recovered from a copy still in use drop its original. The values given since the
  /// last call must still exist.
  void release_originals();
  /// Forgets those values instead.
  void forget_values();

 private:
  struct Recovery {
    Value value;
    std::weak_ptr<const void> memory;
    std::function<Tensor(const void*)> unpack;  // gives all of `value`
  };

  std::string key_of(Value value);
  /// The copy that exists already, or else the one that `make` gives for the operand's view.
  std::shared_ptr<const void> share(Value value, const Operand& operand, const Packing& packing,
                                    const std::function<std::shared_ptr<const void>(WeightView)>& make);
  std::shared_ptr<const void> to_device(size_t bytes, const std::function<void(void*)>& fill);

  std::shared_ptr<Backend> backend_;
  std::mutex stream_mutex_, copies_mutex_;
  std::unique_ptr<Stream> stream_;
  std::map<std::string, std::weak_ptr<const void>> copies_;
  std::map<std::weak_ptr<Weight>, size_t, std::owner_less<>> numbers_;
  ValueMap<std::string> keys_;
  std::vector<Recovery> recoveries_;
};

/// The contents of a weights-only value, as `dtype`.
Tensor evaluate_weight(Value value, DType dtype);

}  // namespace camshaft
