#include "graph/weight.h"

namespace camshaft {

Weight::Weight(std::string name, const Tensor& values)
    : name_(std::move(name)),
      dtype_(values.dtype()),
      shape_(values.shape()),
      source_([values] { return values; }),
      detached_(true) {}

Weight::Weight(std::string name, DType dtype, Shape shape, Source source)
    : name_(std::move(name)), dtype_(dtype), shape_(std::move(shape)), source_(std::move(source)), detached_(false) {}

Tensor Weight::read_stored() const {
  const std::lock_guard lock(mutex_);
  return source_();
}

void Weight::move_to(Source source) {
  const std::lock_guard lock(mutex_);
  source_ = std::move(source);
  detached_ = true;
}

void Weight::detach() {
  const std::lock_guard lock(mutex_);
  if (detached_) return;
  // The source may hand out a view of a mapped file, which is what has to be let go of.
  source_ = [values = source_().clone()] { return values; };
  detached_ = true;
}

}  // namespace camshaft
