// The functions that read like NumPy's, each a few ONNX operators.
#include <algorithm>

#include "base/error.h"
#include "base/tensor.h"
#include "camshaft/network.h"

namespace camshaft::net {
namespace {

/// Adds a node to the network of its operands.
Value make(const std::string& kind, const Terms& operands, const Attributes& attributes = {}) {
  for (const Term& operand : operands) {
    const auto* value = std::get_if<Value>(&operand.held);
    if (value != nullptr && *value) return value->network().apply(kind, operands, attributes);
  }
  invalid("{} needs a value of a network among its operands", kind);
}

Tensor integers(const Ints& list) { return Tensor::of({std::ssize(list)}, list); }

bool is_size(const Value& value) { return value && (!value.has_type() || is_integer(value.dtype())); }

/// An i64 vector of numbers and computed sizes.
Term size_vector(const Value& beside, const Terms& sizes) {
  Terms parts;
  Ints numbers;
  for (const Term& size : sizes) {
    if (const auto* number = std::get_if<int64_t>(&size.held)) {
      numbers.push_back(*number);
      parts.emplace_back(integers({*number}));
      continue;
    }
    const auto* value = std::get_if<Value>(&size.held);
    require(value != nullptr && is_size(*value), "a size must be an integer, or a value that holds one");
    parts.emplace_back(reshape(cast(*value, DType::i64), {1}));
  }
  if (numbers.size() == sizes.size()) return integers(numbers);
  return beside.network().apply("Concat", parts, {{"axis", 0}});
}

Term from_other_end(const Term& index) {
  if (const auto* number = std::get_if<int64_t>(&index.held)) return ~*number;
  const auto* value = std::get_if<Value>(&index.held);
  return value != nullptr && is_size(*value) ? make("Sub", {int64_t{-1}, cast(*value, DType::i64)}) : index;
}

Attributes window(int axes, int stride, int padding) {
  require(axes > 0, "an image needs a batch, channels and at least one spatial axis");
  return {{"strides", Ints(axes, stride)}, {"pads", Ints(2 * static_cast<size_t>(axes), padding)}};
}

}  // namespace

Value operator-(const Value& x) { return make("Neg", {x}); }
Value operator+(const Term& a, const Term& b) { return make("Add", {a, b}); }
Value operator-(const Term& a, const Term& b) { return make("Sub", {a, b}); }
Value operator*(const Term& a, const Term& b) { return make("Mul", {a, b}); }
Value operator/(const Term& a, const Term& b) { return make("Div", {a, b}); }
Value pow(const Value& x, const Term& exponent) { return make("Pow", {x, exponent}); }
Value minimum(const Term& a, const Term& b) { return make("Min", {a, b}); }
Value maximum(const Term& a, const Term& b) { return make("Max", {a, b}); }
Value equal(const Term& a, const Term& b) { return make("Equal", {a, b}); }
Value less(const Term& a, const Term& b) { return make("Less", {a, b}); }
Value greater(const Term& a, const Term& b) { return make("Greater", {a, b}); }

Value where(const Value& condition, const Term& then, const Term& otherwise) {
  return make("Where", {condition, then, otherwise});
}

Value cast(const Value& x, DType dtype) { return make("Cast", {x}, {{"to", dtype}}); }
Value abs(const Value& x) { return make("Abs", {x}); }
Value sqrt(const Value& x) { return make("Sqrt", {x}); }
Value exp(const Value& x) { return make("Exp", {x}); }
Value log(const Value& x) { return make("Log", {x}); }
Value tanh(const Value& x) { return make("Tanh", {x}); }
Value sigmoid(const Value& x) { return make("Sigmoid", {x}); }
Value relu(const Value& x) { return make("Relu", {x}); }
Value gelu(const Value& x) { return make("Gelu", {x}); }

Value reshape(const Value& x, const Terms& shape) {
  return make("Reshape", {x, size_vector(x, shape)}, {{"allowzero", 1}});
}

Value transpose(const Value& x, const Ints& order) {
  Ints positive = order;
  for (int64_t& axis : positive) axis += axis < 0 ? std::ssize(order) : 0;
  return make("Transpose", {x}, {{"perm", positive}});
}

Value expand_dims(const Value& x, const Ints& axes) { return make("Unsqueeze", {x, integers(axes)}); }
Value squeeze(const Value& x, const Ints& axes) { return axes.empty() ? x : make("Squeeze", {x, integers(axes)}); }

Value slice(const Value& x, int axis, const Term& start, const Term& stop, int64_t step) {
  // Going backwards from before the first element, ONNX takes that one and Python none. Forwards they agree.
  const auto* first = std::get_if<int64_t>(&start.held);
  if (step < 0 && (first == nullptr || *first < -1)) {
    const Value reversed = slice(x, axis, -1, INT64_MIN, -1);
    return slice(reversed, axis, from_other_end(start), from_other_end(stop), -std::max(step, -INT64_MAX));
  }
  return make("Slice", {x, size_vector(x, {start}), size_vector(x, {stop}), integers({axis}), integers({step})});
}

Value concat(const Values& parts, int axis) { return make("Concat", {parts.begin(), parts.end()}, {{"axis", axis}}); }

Value take(const Value& x, const Term& indices, int axis) {
  const auto* index = std::get_if<int64_t>(&indices.held);
  return make("Gather", {x, index != nullptr ? Tensor::of<int64_t>({}, {*index}) : indices}, {{"axis", axis}});
}

Value sum(const Value& x, const Ints& axes, bool keep_dims) {
  return make("ReduceSum", {x, integers(axes)}, {{"keepdims", keep_dims}});
}

Value mean(const Value& x, const Ints& axes, bool keep_dims) {
  return make("ReduceMean", {x, integers(axes)}, {{"keepdims", keep_dims}});
}

Value softmax(const Value& x, int axis) { return make("Softmax", {x}, {{"axis", axis}}); }
Value matmul(const Value& a, const Value& b) { return make("MatMul", {a, b}); }

Value linear(const Value& x, const Value& weight, const Value& bias) {
  const Value product = matmul(x, transpose(weight, {1, 0}));
  return bias ? product + bias : product;
}

Value layer_norm(const Value& x, const Value& scale, const Value& bias, double epsilon) {
  return make("LayerNormalization", {x, scale, bias}, {{"epsilon", epsilon}});
}

Value batch_norm(const Value& x, const Value& scale, const Value& bias, const Value& mean, const Value& variance,
                 double epsilon) {
  return make("BatchNormalization", {x, scale, bias, mean, variance}, {{"epsilon", epsilon}});
}

Value attention(const Value& q, const Value& k, const Value& v, int heads, const Value& mask, bool causal) {
  if (mask && mask.has_type()) {
    require(!is_integer(mask.dtype()), "the mask {} must be boolean or floating; cast it", mask);
  }
  // Later opsets take a mask of one key to hide all the others, where NumPy would broadcast it.
  const Attributes attributes = {{"q_num_heads", heads}, {"kv_num_heads", heads}, {"is_causal", causal}};
  return q.network().add_node({"Attention", {q, k, v, mask}, attributes, 1, "", 23}).outputs()[0];
}

Value conv(const Value& x, const Value& filters, const Value& bias, int stride, int padding, int groups) {
  Attributes attributes = window(filters.rank() - 2, stride, padding);
  attributes["group"] = groups;
  return make("Conv", {x, filters, bias}, attributes);
}

Value max_pool(const Value& x, int size, int stride, int padding) {
  Attributes attributes = window(x.rank() - 2, stride, padding);
  attributes["kernel_shape"] = Ints(x.rank() - 2, size);
  return make("MaxPool", {x}, attributes);
}

}  // namespace camshaft::net
