// The list of node kinds, and what follows from their fields.
#include <algorithm>

#include "base/error.h"
#include "graph/ops.h"
#include "graph/weight.h"

namespace camshaft {
namespace {

template <class... Kinds>
std::vector<Op> defaults_of() {
  return {Op(Kinds{})...};
}

bool same_value(const Field& a, const Field& b) {
  return std::visit(
      [&]<class Place>(Place x) {
        const Place y = std::get<Place>(b.place);
        if constexpr (std::is_same_v<Place, EnumField>)
          return *x.value == *y.value;
        else if constexpr (std::is_same_v<Place, Tensor*>)
          return identical(*x, *y);
        else
          return *x == *y;
      },
      a.place);
}

std::string value_text(const Field& field) {
  return std::visit(
      []<class Place>(Place x) {
        if constexpr (std::is_same_v<Place, EnumField>)
          return std::string(x.names[*x.value]);
        else if constexpr (std::is_same_v<Place, std::shared_ptr<Weight>*>)
          return format("\"{}\"", (*x)->name());
        else if constexpr (std::is_same_v<Place, std::shared_ptr<Graph>*>)
          return std::string("...");
        else
          return format("{}", *x);
      },
      field.place);
}

}  // namespace

Op Op::named(std::string_view name) {
  static const std::vector<Op> kinds =
      defaults_of<Input, Constant, Parameter, Sizes, Iota, Random, Elementwise, Cast, Quantize, Dequantize, Reshape,
                  Transpose, Slice, Broadcast, Concat, Pad, Gather, GatherElements, GatherNd, ScatterElements,
                  ScatterNd, Reduce, Softmax, Norm, ArgReduce, Scan, Sort, MatMul, Conv, ConvTranspose, Pool, Attention,
                  ReadSizes, NonZero, Wrap, Unwrap, If, Loop, Call>();
  const auto found = std::ranges::find(kinds, name, [](const Op& op) { return op.info().name; });
  if (found == kinds.end()) unsupported("there is no kind of node named \"{}\"", name);
  return *found;
}

std::vector<Field> Op::mutable_fields() {
  held_ = held_->clone();
  return held_->fields();
}

bool Op::operator==(const Op& other) const {
  return held_ == other.held_ || (&info() == &other.info() && std::ranges::equal(fields(), other.fields(), same_value));
}

std::string to_string(const Op& op) {
  if (const auto* elementwise = op.as<Elementwise>()) return std::string(to_string(elementwise->function));
  std::vector<std::string> parts;
  for (const Field& field : op.fields()) parts.push_back(format("{}={}", field.name, value_text(field)));
  return parts.empty() ? std::string(op.info().name) : format("{}{{{}}}", op.info().name, join(parts));
}

std::span<const std::string_view> enum_names(PadMode) {
  static constexpr std::string_view names[] = {"constant", "edge", "reflect", "wrap"};
  return names;
}

std::span<const std::string_view> enum_names(Combine) {
  static constexpr std::string_view names[] = {"replace", "add", "mul", "min", "max"};
  return names;
}

std::span<const std::string_view> enum_names(Reduction) {
  static constexpr std::string_view names[] = {"sum", "mean", "product", "min", "max"};
  return names;
}

std::span<const std::string_view> enum_names(Function) {
  static constexpr std::string_view names[] = {
      "neg",     "abs",        "sign",        "relu",    "floor", "ceil",       "round", "sqrt",  "exp",     "log",
      "log1p",   "expm1",      "erf",         "sigmoid", "gelu",  "gelu_tanh",  "sin",   "cos",   "tan",     "asin",
      "acos",    "atan",       "sinh",        "cosh",    "tanh",  "asinh",      "acosh", "atanh", "bit_not", "add",
      "sub",     "mul",        "div",         "mod",     "rem",   "pow",        "min",   "max",   "bit_and", "bit_or",
      "bit_xor", "shift_left", "shift_right", "equal",   "less",  "less_equal", "where"};
  static_assert(std::size(names) == static_cast<size_t>(Function::where) + 1);
  return names;
}

std::string_view to_string(Function function) { return enum_names(function)[static_cast<size_t>(function)]; }

bool accepts(Function function, DType dtype) {
  if (function >= Function::floor && function <= Function::atanh) return is_floating(dtype);
  switch (function) {
    case Function::equal:
    case Function::where: return !is_container(dtype);
    case Function::min:
    case Function::max:
    case Function::less:
    case Function::less_equal: return !is_object(dtype);
    case Function::bit_not:
    case Function::bit_and:
    case Function::bit_or:
    case Function::bit_xor: return is_integer(dtype) || dtype == DType::boolean;
    case Function::shift_left:
    case Function::shift_right: return is_integer(dtype);
    default: return is_integer(dtype) || is_floating(dtype);
  }
}

}  // namespace camshaft
