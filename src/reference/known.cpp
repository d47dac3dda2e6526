#include "reference/known.h"

#include <algorithm>

#include "reference/kernels.h"

namespace camshaft {
namespace {

/// A result of more elements is folded only if one of its inputs holds as many, so that no chain can keep growing.
constexpr int64_t max_new_elements = 1 << 16;
/// Every result is remembered. Once they hold this many elements, only those as small as sizes are folded.
constexpr int64_t max_folded_elements = 1 << 26;
/// Tensors of sizes are about as long as a rank.
constexpr int64_t max_symbolic_elements = 256;

bool is_integral(DType dtype) { return is_integer(dtype) || dtype == DType::boolean; }

/// Whether anything could be known of the node's results, judging by the node alone.
bool may_be_known(const Node& node) {
  if (node.as<Input>() || node.as<Parameter>() || node.as<Random>() || node.op_class() == OpClass::control)
    return false;
  return node.defines.empty() &&
         std::ranges::all_of(node.types, [](const Type& type) { return is_static(type.shape); });
}

bool has_large_term(const Dim& size) {
  const DimParts parts = to_parts(size);
  const bool is_arithmetic = parts.kind == DimParts::Kind::sum || parts.kind == DimParts::Kind::product;
  return std::ranges::any_of(parts.arguments, [&](const Dim& part) {
    if (!part.is_static()) return has_large_term(part);
    return is_arithmetic && (part.value() > max_plain_term || part.value() < -max_plain_term);
  });
}

/// Whether storing a size as `dtype` keeps its value. One of plain terms is taken to fit 32 bits unless it cannot.
bool fits(const Dim& size, DType dtype) {
  const int64_t lowest = lowest_integer(dtype);
  const auto highest = static_cast<int64_t>(highest_integer(dtype == DType::u64 ? DType::i64 : dtype));
  if (bits_of(dtype) < 32 || (bits_of(dtype) == 32 && has_large_term(size)))
    return size.lowest() >= lowest && size.highest() <= highest;
  return size.lowest() <= highest && (is_signed(dtype) ? size.highest() >= lowest : size.lowest() >= 0);
}

Dim truncated_quotient(const Dim& a, const Dim& b) {
  if (b == 0) return 0;
  if (const std::optional<Dim> exact = exact_quotient(a, b)) return *exact;
  const auto by_positive = [&](const Dim& divisor) {
    return a.lowest() >= 0 ? floor_div(a, divisor) : if_negative(a, -floor_div(-a, divisor), floor_div(a, divisor));
  };
  return b.lowest() >= 0 ? by_positive(b) : if_negative(b, -by_positive(-b), by_positive(b));
}

std::optional<Dim> apply_to_sizes(Function function, DType dtype, const Dims& arguments) {
  const Dim &a = arguments.front(), &b = arguments.back();
  switch (function) {
    case Function::neg: return -a;
    case Function::abs: return if_negative(a, -a, a);
    case Function::sign: return max(min(a, 1), -1);
    case Function::relu: return max(a, 0);
    case Function::add: return a + b;
    case Function::sub: return a - b;
    case Function::mul: return a * b;
    case Function::div: return truncated_quotient(a, b);
    case Function::mod: return b == 0 ? b : mod(a, b);
    case Function::rem: return b == 0 ? b : a - b * truncated_quotient(a, b);
    case Function::min: return min(a, b);
    case Function::max: return max(a, b);
    case Function::equal: return if_zero(a - b, 1, 0);
    case Function::less: return if_negative(a - b, 1, 0);
    case Function::less_equal: return if_negative(b - a, 0, 1);
    case Function::where: return if_zero(a, b, arguments[1]);
    default: break;
  }
  if (dtype != DType::boolean) return std::nullopt;
  switch (function) {
    case Function::bit_not: return if_zero(a, 1, 0);
    case Function::bit_and: return min(a, b);
    case Function::bit_or: return max(a, b);
    case Function::bit_xor: return if_zero(a - b, 0, 1);
    default: return std::nullopt;
  }
}

/// For each element of `to`, the element of `from` that broadcasts to it.
Ints broadcast_places(const Dims& from, const Dims& to) {
  return reference::strided_offsets(to_shape(to), reference::broadcast_strides(to_shape(from), to_shape(to)));
}

std::optional<Dims> elementwise_contents(const Node& node, Function function, const std::vector<Dims>& inputs) {
  std::vector<Dims> arguments(element_count(to_shape(node.types[0].shape)));
  for (size_t input = 0; input < inputs.size(); ++input) {
    const Ints places = broadcast_places(node.inputs[input].shape(), node.types[0].shape);
    for (size_t i = 0; i < places.size(); ++i) arguments[i].push_back(inputs[input][places[i]]);
  }
  Dims results;
  for (const Dims& each : arguments) {
    const std::optional<Dim> result = apply_to_sizes(function, node.types[0].dtype, each);
    if (!result) return std::nullopt;
    results.push_back(*result);
  }
  return results;
}

std::optional<Dims> reduced_contents(const Node& node, Reduction reduction, const Dims& input) {
  if (reduction == Reduction::mean || input.empty()) return std::nullopt;
  const Ints places = broadcast_places(node.types[0].shape, node.inputs[0].shape());
  Dims results;
  for (size_t i = 0; i < input.size(); ++i) {
    // Results are first met in their own order.
    if (places[i] == std::ssize(results))
      results.push_back(input[i]);
    else
      results[places[i]] =
          apply_to_sizes(reference::step_of(reduction), DType::i64, {results[places[i]], input[i]}).value();
  }
  return results;
}

bool only_moves_elements(const Node& node) {
  if (const auto* op = node.as<ScatterElements>()) return op->combine == Combine::replace;
  if (const auto* op = node.as<ScatterNd>()) return op->combine == Combine::replace;
  return node.op_class() == OpClass::view || node.op_class() == OpClass::movement;
}

/// Runs the node on the positions of its inputs' elements, to see where each goes.
std::optional<Dims> moved_contents(const Node& node, const std::vector<Dims>& inputs) {
  const bool indexed = !node.as<Concat>() && !node.as<Pad>();
  Dims elements;
  Tensors arguments;
  for (const Dims& input : inputs) {
    const bool is_indices = indexed && arguments.size() == 1;
    if (is_indices && !is_static(input)) return std::nullopt;
    Ints numbers;
    for (const Dim& element : input) {
      numbers.push_back(is_indices ? element.value() : std::ssize(elements));
      elements.push_back(element);
    }
    arguments.push_back(Tensor::of(to_shape(node.inputs[arguments.size()].shape()), numbers));
  }
  Evaluation evaluation;
  Dims results;
  for (const int64_t position : to_ints(evaluate(node, arguments, evaluation)[0]))
    results.push_back(elements[position]);
  return results;
}

}  // namespace

Tensor KnownValues::constant(Value value) {
  visit(value);
  return constants_.at(value);
}

std::optional<Dims> KnownValues::contents(Value value) {
  if (!is_integral(value.dtype())) return std::nullopt;
  const Tensor tensor = constant(value);
  if (!tensor) return contents_.at(value);
  if (tensor.count() > max_new_elements) return std::nullopt;
  const Ints numbers = to_ints(tensor);
  if (value.dtype() == DType::u64 && std::ranges::any_of(numbers, [](int64_t n) { return n < 0; })) return std::nullopt;
  return to_dims(numbers);
}

void KnownValues::visit(Value value) {
  if (constants_.contains(value)) return;
  // Each entry is a node and how many of its inputs are known. Chains may be too long for the call stack.
  std::vector<std::pair<const Node*, size_t>> path = {{&value.node(), 0}};
  while (!path.empty()) {
    auto& [node, known] = path.back();
    bool possible = known > 0 || may_be_known(*node);
    if (possible && known < node->inputs.size()) {
      const Value input = node->inputs[known];
      if (!constants_.contains(input)) {
        path.emplace_back(&input.node(), 0);
        continue;
      }
      possible = constants_.at(input) || contents_.at(input);
      ++known;
      if (possible) continue;
    }
    for (const Value result : node->results()) {
      constants_[result] = {};
      contents_[result] = std::nullopt;
    }
    if (possible) work_out(*node);
    path.pop_back();
  }
}

bool KnownValues::is_worth_folding(const Node& node, const Tensors& inputs) {
  if (node.as<Constant>()) return true;
  int64_t allowed = max_new_elements, made = 0;
  for (const Tensor& input : inputs) allowed = std::max(allowed, input.count());
  for (const Type& type : node.types) {
    const int64_t count = element_count(to_shape(type.shape));
    // A count of strings says nothing of their size.
    if (count > allowed || type.dtype == DType::string) return false;
    made += count;
  }
  if (made <= max_symbolic_elements || node.as<Reshape>()) return true;
  folded_elements_ += made;
  return folded_elements_ <= max_folded_elements;
}

void KnownValues::work_out(const Node& node) try {
  if (!node.as<Sizes>() && !symbols_used(node).empty()) return;
  Tensors inputs;
  for (const Value input : node.inputs) inputs.push_back(constants_.at(input));
  if (!node.as<Sizes>() && std::ranges::all_of(inputs, [](const Tensor& input) { return static_cast<bool>(input); })) {
    if (!is_worth_folding(node, inputs)) return;
    Evaluation evaluation;
    const Tensors results = evaluate(node, inputs, evaluation);
    for (const Value result : node.results()) constants_[result] = results[result.index()];
    return;
  }
  const Value result = node.result();
  std::optional<Dims> derived = derive_contents(node);
  if (!derived || !std::ranges::all_of(*derived, [&](const Dim& size) { return fits(size, result.dtype()); })) return;
  if (is_static(*derived))
    constants_[result] = Tensor::of(to_shape(result.shape()), to_shape(*derived)).cast(result.dtype());
  else
    contents_[result] = std::move(derived);
} catch (const Error& error) {
  // A bad index or an overflow is an error only if the node comes to run, so its results stay unknown.
  if (error.kind() == ErrorKind::internal) throw;
}

std::optional<Dims> KnownValues::derive_contents(const Node& node) {
  if (const auto* op = node.as<Sizes>()) return op->values;
  const Type& type = node.types[0];
  if (!is_integral(type.dtype) || element_count(to_shape(type.shape)) > max_symbolic_elements) return std::nullopt;
  std::vector<Dims> inputs;
  for (const Value input : node.inputs) {
    std::optional<Dims> known = contents(input);
    if (!known) return std::nullopt;
    inputs.push_back(std::move(*known));
  }
  if (node.as<Cast>()) {
    for (Dim& size : inputs[0]) size = type.dtype == DType::boolean ? if_zero(size, 0, 1) : size;
    return inputs[0];
  }
  if (const auto* op = node.as<Elementwise>()) return elementwise_contents(node, op->function, inputs);
  if (const auto* op = node.as<Reduce>()) return reduced_contents(node, op->reduction, inputs[0]);
  return only_moves_elements(node) ? moved_contents(node, inputs) : std::nullopt;
}

}  // namespace camshaft
