#include "graph/inference.h"

#include <algorithm>

namespace camshaft {

void Inference::expect_inputs(size_t fewest, size_t most) const {
  require(inputs_.size() >= fewest, "needs {} inputs, but has {}", fewest, inputs_.size());
  require(inputs_.size() <= most, "takes {} inputs, but has {}", most, inputs_.size());
}

void Inference::expect_axis(int64_t axis, Value x) const {
  require(axis >= 0 && axis < x.rank(), "{} has no axis {}", x, axis);
}

Dims Inference::broadcast(const std::vector<Dims>& shapes, const Values& values) {
  Dims result;
  for (const Dims& shape : shapes) {
    if (shape.size() > result.size()) result.insert(result.begin(), shape.size() - result.size(), 1);
    const size_t skipped = result.size() - shape.size();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Dim& size = result[skipped + axis];
      const Dim both = broadcast_size(size, shape[axis]);
      for (const Dim& part : {size, shape[axis]}) {
        if (part == both || part == 1) continue;
        const std::string names = values.empty() ? join(shapes, " and ") : join(values, " and ");
        require_broadcasts(part, both, "shapes must broadcast: {}", names);
      }
      size = both;
    }
  }
  return result;
}

Dim Inference::define(std::string name, bool is_signed) {
  if (defined_.size() < reused_.size()) return defined_.emplace_back(reused_[defined_.size()]);
  return defined_.emplace_back(is_signed ? Dim::signed_symbol(std::move(name)) : Dim::symbol(std::move(name)));
}

Type Inference::define_varying(Type type) {
  for (Dim& size : type.shape) {
    if (size == varying_size) size = define("size");
  }
  return type;
}

}  // namespace camshaft
