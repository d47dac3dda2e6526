#include "formats/onnx/operator.h"

#include <algorithm>

#include "formats/onnx/importer.h"
#include "formats/onnx/tensors.h"

namespace camshaft::onnx {
namespace {

using Kind = AttributeProto::Kind;

void require_kind(const AttributeProto& attribute, bool suits, std::string_view needed) {
  require(suits, "the attribute \"{}\" must be {}", attribute.name, needed);
}

}  // namespace

OnnxNode::OnnxNode(Importer& importer, Scope& scope, const LinkedNode& node)
    : importer_(importer), scope_(scope), node_(node), attributes_read_(node.attributes.size()) {}

Graph& OnnxNode::graph() const { return *scope_.graph; }
int OnnxNode::opset() const { return node_.opset; }
int OnnxNode::input_count() const { return static_cast<int>(node_.inputs.size()); }
int OnnxNode::output_count() const { return static_cast<int>(node_.outputs.size()); }
bool OnnxNode::has_input(int index) const { return index < input_count() && node_.inputs[index] != no_value; }
bool OnnxNode::has_output(int index) const { return index < output_count() && node_.outputs[index] != no_value; }

Value OnnxNode::input(int index) const {
  require(has_input(index), "input number {} is missing", index);
  return importer_.find(scope_, node_.inputs[index]);
}

Values OnnxNode::inputs(int first) const {
  Values values;
  for (int index = first; index < input_count(); ++index) values.push_back(input(index));
  return values;
}

Value OnnxNode::scalar_input(int index) const {
  const Value x = input(index);
  graph().require_zero(product(x.shape()) - 1, [&] { return format("{} must have one element", x); });
  return reshape(x, {});
}

size_t OnnxNode::find_attribute(std::string_view name) const {
  return std::ranges::find(node_.attributes, name, &LinkedAttribute::name) - node_.attributes.begin();
}

bool OnnxNode::has_attribute(std::string_view name) const { return find_attribute(name) < node_.attributes.size(); }

void OnnxNode::ignore(std::string_view name) {
  if (has_attribute(name)) attributes_read_[find_attribute(name)] = true;
}

const AttributeProto& OnnxNode::raw_attribute(std::string_view name) {
  require(has_attribute(name), "the attribute \"{}\" is missing", name);
  ignore(name);
  return *node_.attributes[find_attribute(name)].proto;
}

const LinkedGraph& OnnxNode::subgraph(std::string_view name) {
  const AttributeProto& given = raw_attribute(name);
  const auto& graph = node_.attributes[find_attribute(name)].graph;
  require_kind(given, graph != nullptr, "a graph");
  return *graph;
}

void OnnxNode::require_all_attributes_read() const {
  for (size_t i = 0; i < attributes_read_.size(); ++i) {
    const std::string_view name = node_.attributes[i].name;
    // Opset 1 has a hint about memory on many operators, and tools keep their own notes under two underscores.
    if (attributes_read_[i] || name == "consumed_inputs" || name.starts_with("__")) continue;
    require(find_attribute(name) == i, "the attribute \"{}\" is given twice", name);
    unsupported("the attribute \"{}\" is not supported", name);
  }
}

void OnnxNode::read(std::string_view name, bool& value) { value = attribute<int64_t>(name) != 0; }
void OnnxNode::read(std::string_view name, DType& value) { value = dtype_from_onnx(attribute<int64_t>(name)); }

void OnnxNode::read(std::string_view name, int64_t& value) {
  const AttributeProto& given = raw_attribute(name);
  require_kind(given, given.integers.size() == 1, "an integer");
  value = given.integers[0];
}

void OnnxNode::read(std::string_view name, double& value) {
  const auto numbers = attribute<std::vector<double>>(name);
  require_kind(raw_attribute(name), numbers.size() == 1, "a number");
  value = numbers[0];
}

void OnnxNode::read(std::string_view name, std::string& value) {
  const AttributeProto& given = raw_attribute(name);
  require_kind(given, given.texts.size() == 1, "a string");
  value = given.texts[0];
}

void OnnxNode::read(std::string_view name, Ints& value) {
  const AttributeProto& given = raw_attribute(name);
  require_kind(given, given.kind == Kind::integers || !given.integers.empty(), "a list of integers");
  value = given.integers;
}

void OnnxNode::read(std::string_view name, std::vector<double>& value) {
  const AttributeProto& given = raw_attribute(name);
  value = given.numbers;
  if (value.empty()) value.assign(given.integers.begin(), given.integers.end());
  require_kind(given, given.kind == Kind::numbers || !value.empty(), "numeric");
}

void OnnxNode::read(std::string_view name, std::vector<std::string>& value) {
  const AttributeProto& given = raw_attribute(name);
  require_kind(given, given.kind == Kind::texts || !given.texts.empty(), "a list of strings");
  value.assign(given.texts.begin(), given.texts.end());
}

void OnnxNode::read(std::string_view name, Tensor& value) {
  const AttributeProto& given = raw_attribute(name);
  require_kind(given, given.tensor != nullptr, "a tensor");
  value = read_tensor(*given.tensor);
}

size_t OnnxNode::choice(std::string_view name, std::initializer_list<std::string_view> options) {
  const std::string given = attribute(name, *options.begin());
  const auto* found = std::ranges::find(options, given);
  if (found == options.end()) unsupported("the attribute \"{}\" is \"{}\", not one of {}", name, given, options);
  return found - options.begin();
}

int OnnxNode::axis_attribute(std::string_view name, int64_t fallback, Value x) {
  const int64_t axis = attribute(name, fallback);
  require(axis >= -x.rank() && axis < x.rank(), "{} has no axis {}", x, axis);
  return normalize_axis(axis, x.rank());
}

Tensor OnnxNode::known(Value value) const { return importer_.known().constant(value); }
std::optional<Dims> OnnxNode::known_sizes(Value value) const { return importer_.known().contents(value); }
Dims OnnxNode::sizes(Value value) const { return importer_.sizes(value); }
Tensor OnnxNode::specialize(Value value) const { return importer_.assumptions().specialize(value); }
int64_t OnnxNode::specialize(const Dim& size) const { return importer_.assumptions().specialize(size); }
bool OnnxNode::assume_zero(const Dim& violation) const { return importer_.assumptions().assume_zero(violation); }

Dim OnnxNode::nonnegative(const Dim& size, std::string_view what) const {
  graph().require_zero(min(size, 0), [&] { return format("{} cannot be negative: {}", what, size); });
  // A number that is read from data is given its bound, while an expression in input sizes is best left as it is.
  return importer_.assumptions().follows_from_input_sizes(size) ? size : max(size, 0);
}

Dims OnnxNode::shape(Value value) const {
  Dims result = sizes(value);
  for (Dim& size : result) size = nonnegative(size, "a size");
  return result;
}

void OnnxNode::require_equal(const Dim& a, const Dim& b, std::string_view what) const {
  graph().require_zero(a - b, [&] { return format("{} must match: {} and {}", what, a, b); });
}

}  // namespace camshaft::onnx
