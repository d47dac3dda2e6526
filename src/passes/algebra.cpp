// Folding what is known, and identities that hold for every value, NaN and the infinities included.
#include <algorithm>
#include <cmath>

#include "passes/match.h"
#include "passes/rules.h"

namespace camshaft::passes {
namespace {

/// A folded constant may have this many elements even if its inputs have fewer. Loading computes larger ones.
constexpr int64_t small_count = 1024;

/// The elements that a constant takes to store, seen through a broadcast; nothing for other values.
std::optional<int64_t> stored_count(Value value) {
  if (value.as<Broadcast>() && is_static(value.shape())) value = value.input(0);
  if (const auto* op = value.as<Constant>()) return op->value.count();
  if (const auto* op = value.as<Iota>(); op != nullptr && op->count.is_static()) return op->count.value();
  return std::nullopt;
}

bool is_foldable(Value root) {
  return root.node().types.size() == 1 && root.node().op_class() != OpClass::source && !root.as<Broadcast>() &&
         is_static(root.shape());
}

/// f(constants)  ->  constant
Rewrite fold_constant(Value root, Rewriter& context) {
  if (!context.is_fixed(root) || !is_foldable(root)) return no_match;
  int64_t stored = 0;
  for (const Value input : root.node().inputs) {
    const auto count = stored_count(input);
    if (!count) return no_match;
    stored += *count;
  }
  const int64_t count = element_count(to_shape(root.shape()));
  if (count > std::max(stored, small_count)) return decline("the result is larger than its inputs");
  if (root.as<Dequantize>() && count > 1) return decline("it would undo a compression");
  const Tensor folded = context.known().constant(root);
  return folded ? constant(root.graph(), folded) : no_match;
}

/// f(sizes, constants)  ->  sizes, or a constant
Rewrite fold_sizes(Value root, Rewriter& context) {
  if ((!is_integer(root.dtype()) && root.dtype() != DType::boolean) || !is_foldable(root)) return no_match;
  const auto contents = context.known().contents(root);
  if (!contents) return no_match;
  const Shape shape = to_shape(root.shape());
  if (is_static(*contents)) return constant(root.graph(), Tensor::of(shape, to_shape(*contents)).cast(root.dtype()));
  if (root.dtype() != DType::i64) return no_match;
  return root.graph().add(Sizes{shape, *contents}, {}).result();
}

/// if (known) a else b  ->  a or b
Rewrite inline_branch(Value root, Rewriter& context) {
  const auto* op = root.as<If>();
  if (op == nullptr) return no_match;
  const Tensor condition = context.known().constant(root.input(0));
  if (!condition) return no_match;
  const Values& inputs = root.node().inputs;
  const Graph& branch = to_doubles(condition)[0] != 0 ? *op->then_branch : *op->else_branch;
  Rewrite rewrite;
  rewrite.replacements = inline_graph(root.graph(), branch, {inputs.begin() + 1, inputs.end()});
  return rewrite;
}

/// f(broadcast(a), b)  ->  broadcast(f(a, b)), where the last step is often not needed
Rewrite delay_broadcast(Value root, Rewriter&) {
  if (!is_elementwise(root)) return no_match;
  Values inputs = root.node().inputs;
  for (Value& input : inputs) input = compact(input);
  if (inputs == root.node().inputs) return no_match;
  return broadcast_to(reapply(root, inputs), root.shape());
}

/// Adding 0 turns -0 into 0, so it is -0 that leaves every float alone, and 0 that does when subtracted.
bool is_neutral_zero(Value value, bool subtracted) {
  const auto number = scalar_of(value);
  return number == 0.0 && (!is_floating(value.dtype()) || std::signbit(*number) != subtracted);
}

Value unchanged_operand(Value root, Function function) {
  const Value a = root.input(0), b = root.input(arity(function) > 1 ? 1 : 0);
  const bool boolean = root.dtype() == DType::boolean;
  switch (function) {
    case Function::add: return is_neutral_zero(b, false) ? a : (is_neutral_zero(a, false) ? b : Value());
    case Function::sub: return is_neutral_zero(b, true) ? a : Value();
    case Function::mul: return operand_beside(root, function, 1);
    case Function::div:
    case Function::pow: return scalar_of(b) == 1.0 ? a : Value();
    case Function::neg:
    case Function::bit_not: return applies(a, function) ? a.input(0) : Value();
    case Function::abs:
    case Function::relu: return applies(a, function) ? a : Value();
    case Function::min: return a == b ? a : operand_beside(root, function, HUGE_VAL);
    case Function::max: return a == b ? a : operand_beside(root, function, -HUGE_VAL);
    case Function::bit_and: return a == b ? a : (boolean ? operand_beside(root, function, 1) : Value());
    case Function::bit_or: return a == b ? a : operand_beside(root, function, 0);
    case Function::where:
      if (const auto condition = scalar_of(a)) return root.input(*condition != 0 ? 1 : 2);
      return b == root.input(2) ? b : Value();
    default: return {};
  }
}

/// x * 1, -(-x), where(true, x, y) and the like  ->  x
Rewrite drop_identity(Value root, Rewriter&) {
  const auto* op = root.as<Elementwise>();
  const Value kept = op != nullptr ? unchanged_operand(root, op->function) : Value();
  return kept ? broadcast_to(kept, root.shape()) : no_match;
}

/// where(not c, a, b)  ->  where(c, b, a)
Rewrite swap_where(Value root, Rewriter&) {
  if (!applies(root, Function::where) || !applies(root.input(0), Function::bit_not)) return no_match;
  return where(root.input(0).input(0), root.input(2), root.input(1));
}

/// max(x, 0)  ->  relu(x)
Rewrite max_to_relu(Value root, Rewriter&) {
  const Value x = operand_beside(root, Function::max, 0);
  return x && is_floating(x.dtype()) ? broadcast_to(relu(x), root.shape()) : no_match;
}

/// The significant bits of the floating types that have infinities and NaN of the usual kind; 0 for other types.
int float_precision(DType dtype) {
  switch (dtype) {
    case DType::bf16: return 8;
    case DType::f16: return 11;
    case DType::f32: return 24;
    case DType::f64: return 53;
    default: return 0;
  }
}

bool is_ordinary_number(DType dtype) {
  return dtype == DType::boolean || float_precision(dtype) > 0 || is_integer(dtype);
}

/// Whether every value of `from` is also one of `to`.
bool is_lossless(DType from, DType to) {
  if (from == DType::boolean) return true;
  if (is_floating(from)) return is_floating(to) && bits_of(to) > bits_of(from);
  if (is_floating(to)) return bits_of(from) <= float_precision(to);
  return is_integer(to) && lowest_integer(to) <= lowest_integer(from) && highest_integer(to) >= highest_integer(from);
}

/// cast(cast(x, a type that loses nothing), t)  ->  cast(x, t)
Rewrite merge_casts(Value root, Rewriter&) {
  if (!root.as<Cast>() || !is_ordinary_number(root.dtype())) return no_match;
  const Value middle = root.input(0);
  if (middle.dtype() == root.dtype()) return middle;
  if (!middle.as<Cast>() || !is_ordinary_number(middle.dtype())) return no_match;
  const Value x = middle.input(0);
  if (!is_ordinary_number(x.dtype()) || !is_lossless(x.dtype(), middle.dtype())) return no_match;
  if (x.dtype() == root.dtype()) return x;
  if (is_integer(x.dtype()) && is_floating(middle.dtype()) && is_integer(root.dtype()))
    return decline("floats saturate where integers wrap");
  return cast(x, root.dtype());
}

/// A reduction of single elements  ->  x
Rewrite drop_reduction(Value root, Rewriter&) {
  return root.as<Reduce>() && root.type() == root.input(0).type() ? root.input(0) : no_match;
}

/// x^2, x^3, x^-1 and x^0.5, without the general and slow function
Rewrite expand_power(Value root, Rewriter&) {
  if (!applies(root, Function::pow)) return no_match;
  const Value x = root.input(0);
  const auto exponent = scalar_of(root.input(1));
  const bool floating = float_precision(x.dtype()) > 0;
  Value result;
  if (exponent == 2.0) result = x * x;
  if (exponent == 3.0) result = x * x * x;
  if (exponent == -1.0 && floating) result = 1.0 / x;
  // A square root differs from the power at minus infinity and in the sign of zero.
  if (exponent == 0.5 && floating) result = where(equal(x, -HUGE_VAL), HUGE_VAL, abs(sqrt(x)));
  return result ? broadcast_to(result, root.shape()) : no_match;
}

}  // namespace

Rules algebra_rules() {
  return {
      {"fold_constant", fold_constant},     {"fold_sizes", fold_sizes},       {"inline_branch", inline_branch},
      {"delay_broadcast", delay_broadcast}, {"drop_identity", drop_identity}, {"swap_where", swap_where},
      {"max_to_relu", max_to_relu},         {"merge_casts", merge_casts},     {"drop_reduction", drop_reduction},
  };
}

Rules finishing_algebra_rules() { return {{"expand_power", expand_power}}; }

}  // namespace camshaft::passes
