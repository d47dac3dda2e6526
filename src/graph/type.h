// The type of a value in the graph.
#pragma once

#include "base/dim.h"

namespace camshaft {

/// In the type of a container's items, and in a declared result, a size that is known only once there is data.
constexpr int64_t varying_size = -1;

struct Type {
  DType dtype = DType::f32;
  Dims shape;
  /// What a sequence or optional holds. Null if it is known to be empty, and for all other types.
  std::shared_ptr<const Type> item;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const Type& other) const;
};

using Types = std::vector<Type>;

/// Such as "f32[batch, 3]".
std::string to_string(const Type& type);
Type type_of(const Tensor& tensor);
/// The narrowest type that covers both: sizes that differ become `varying_size`. Throws if elements or ranks differ.
Type common_type(const Type& a, const Type& b);

}  // namespace camshaft
