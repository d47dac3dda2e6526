// What the code of an ONNX operator works with. An operator is a function and a table row in its family's file, under
// operators/; each family's table is listed in registry.cpp.
#pragma once

#include <optional>

#include "base/error.h"
#include "graph/builder.h"

namespace camshaft::onnx {

class Importer;
struct AttributeProto;
struct LinkedGraph;
struct LinkedNode;
struct Scope;

/// The node that is being imported. The importer adds its name to whatever is thrown.
class OnnxNode {
 public:
  OnnxNode(Importer& importer, Scope& scope, const LinkedNode& node);

  Graph& graph() const;
  /// The version of the node's domain that the model uses.
  int opset() const;

  // ---- Inputs and outputs ----

  int input_count() const;
  bool has_input(int index) const;
  /// Throws if the input is left out.
  Value input(int index) const;
  /// No value if the input is left out.
  Value optional_input(int index) const { return has_input(index) ? input(index) : Value(); }
  /// All of the inputs from `first` on.
  Values inputs(int first = 0) const;
  /// An input of one element, with rank 0.
  Value scalar_input(int index) const;
  int output_count() const;
  /// An operator need not return the outputs that are left out, or may return no value in their place.
  bool has_output(int index) const;

  // ---- Attributes. One that the operator does not read is an error. ----

  bool has_attribute(std::string_view name) const;
  /// `T` is bool, int64_t, double, std::string, Ints, std::vector<double>, std::vector<std::string>, DType or Tensor.
  /// Throws if the attribute is missing.
  template <class T>
  T attribute(std::string_view name) {
    T value{};
    read(name, value);
    return value;
  }
  /// Integers come as int64_t, floating numbers as double, and text as std::string.
  template <class T>
  auto attribute(std::string_view name, const T& fallback) {
    using Number = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;
    using Other = std::conditional_t<std::is_convertible_v<T, std::string_view>, std::string, T>;
    using Result = std::conditional_t<std::is_arithmetic_v<T> && !std::is_same_v<T, bool>, Number, Other>;
    return has_attribute(name) ? attribute<Result>(name) : Result(fallback);
  }
  /// The place in `options` of a text attribute, whose default is the first.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> options);
  /// An axis of `x`, from 0 to its rank - 1.
  int axis_attribute(std::string_view name, int64_t fallback, Value x);
  /// Accepts an attribute that has no bearing on the result.
  void ignore(std::string_view name);
  const AttributeProto& raw_attribute(std::string_view name);
  const LinkedGraph& subgraph(std::string_view name);
  void require_all_attributes_read() const;

  // ---- Values that the graph needs as attributes ----

  /// The contents, if they follow from constants; otherwise no tensor.
  Tensor known(Value value) const;
  /// The elements of a small integer tensor, if they follow from constants and sizes.
  std::optional<Dims> known_sizes(Value value) const;
  /// The elements of a small integer tensor, which are read while running if they cannot be known before.
  Dims sizes(Value value) const;
  /// As `sizes`, for numbers that must not be negative.
  Dims shape(Value value) const;
  /// `size`, which is required not to be negative.
  Dim nonnegative(const Dim& size, std::string_view what) const;
  /// Requires two sizes to be equal, now or once they have values.
  void require_equal(const Dim& a, const Dim& b, std::string_view what) const;

  // The last resort, for ranks and axes: unless the answer is known, the graph is made for the present inputs alone.
  // These throw if the answer hangs on weights or on large inputs.
  Tensor specialize(Value value) const;
  int64_t specialize(const Dim& size) const;
  Ints integers(Value value) const { return to_ints(specialize(value)); }
  /// Whether `violation` may be taken for zero, as it is in ordinary use. Inputs for which it is not then get a graph
  /// of their own, in which this is false. It keeps rare cases from complicating every size downstream.
  bool assume_zero(const Dim& violation) const;

  Importer& importer() const { return importer_; }
  Scope& scope() const { return scope_; }

 private:
  void read(std::string_view name, bool& value);
  void read(std::string_view name, int64_t& value);
  void read(std::string_view name, double& value);
  void read(std::string_view name, std::string& value);
  void read(std::string_view name, Ints& value);
  void read(std::string_view name, std::vector<double>& value);
  void read(std::string_view name, std::vector<std::string>& value);
  void read(std::string_view name, DType& value);
  void read(std::string_view name, Tensor& value);
  size_t find_attribute(std::string_view name) const;

  Importer& importer_;
  Scope& scope_;
  const LinkedNode& node_;
  std::vector<bool> attributes_read_;
};

/// A function that returns an operator's one output, or all of them.
class ImportFunction {
 public:
  constexpr ImportFunction(Value (*one)(OnnxNode&)) : one_(one) {}      // NOLINT(google-explicit-constructor)
  constexpr ImportFunction(Values (*many)(OnnxNode&)) : many_(many) {}  // NOLINT(google-explicit-constructor)
  Values operator()(OnnxNode& node) const { return one_ != nullptr ? Values{one_(node)} : many_(node); }

 private:
  Value (*one_)(OnnxNode&) = nullptr;
  Values (*many_)(OnnxNode&) = nullptr;
};

struct OnnxOp {
  std::string_view name;
  int since;  ///< The row serves this opset and later ones, up to the next row of its name.
  ImportFunction import;
  std::string_view domain = "";
};

using OnnxOps = std::span<const OnnxOp>;

/// Every row of every family, in order of domain, name and opset.
const std::vector<OnnxOp>& all_operators();
/// Null if there is none.
const OnnxOp* find_operator(std::string_view domain, std::string_view name, int64_t opset);

/// The newest version of the default domain whose operators' meanings we know.
constexpr int newest_opset = 29;

}  // namespace camshaft::onnx
