#include "graph/type.h"

#include "base/error.h"

namespace camshaft {

bool Type::operator==(const Type& other) const {
  const bool same_items = item && other.item ? *item == *other.item : item == other.item;
  return dtype == other.dtype && shape == other.shape && same_items;
}

std::string to_string(const Type& type) {
  const std::string text = format("{}{}", type.dtype, type.shape);
  return type.item ? format("{} of {}", text, *type.item) : text;
}

Type type_of(const Tensor& tensor) {
  Type type{tensor.dtype(), to_dims(tensor.shape())};
  if (!is_container(tensor.dtype())) return type;
  for (const Tensor& item : tensor.values<Tensor>()) {
    type.item = std::make_shared<Type>(type.item ? common_type(*type.item, type_of(item)) : type_of(item));
  }
  return type;
}

Type common_type(const Type& a, const Type& b) {
  require(a.dtype == b.dtype, "element types must match: {} and {}", a, b);
  if (a.rank() != b.rank()) unsupported("a value's rank would depend on data: {} or {}", a, b);
  Type type = a;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) type.shape[axis] = varying_size;
  }
  if (b.item) type.item = a.item ? std::make_shared<Type>(common_type(*a.item, *b.item)) : b.item;
  return type;
}

}  // namespace camshaft
