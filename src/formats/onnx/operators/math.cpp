// Elementwise maths, logic, activations and casts, and products of matrices.
#include "formats/onnx/operators/common.h"

namespace camshaft::onnx {
namespace {

template <Function function>
Value unary(OnnxNode& node) {
  return apply(function, node.input(0));
}

/// Before opset 7, the second operand was aligned at `axis`.
Value second_operand(OnnxNode& node) {
  const Value a = node.input(0), b = node.input(1);
  if (node.opset() >= 7) return b;
  node.ignore("broadcast");
  if (!node.has_attribute("axis")) return b;
  const int trailing = a.rank() - node.axis_attribute("axis", 0, a) - b.rank();
  return reshape(b, joined(b.shape(), Dims(std::max(trailing, 0), 1)));
}

template <Function function>
Value binary(OnnxNode& node) {
  return apply(function, node.input(0), second_operand(node));
}

template <Function function>
Value swapped(OnnxNode& node) {
  return apply(function, second_operand(node), node.input(0));
}

template <Function function>
Value variadic(OnnxNode& node) {
  Value result = node.input(0);
  for (const Value x : node.inputs(1)) result = apply(function, result, x);
  return result;
}

/// Rounding has nothing to do to integers.
template <Function function>
Value rounding(OnnxNode& node) {
  return is_integer(node.input(0).dtype()) ? node.input(0) : unary<function>(node);
}

Value mean(OnnxNode& node) { return variadic<Function::add>(node) / node.input_count(); }
Value reciprocal(OnnxNode& node) { return 1 / node.input(0); }
Value not_a_number(OnnxNode& node) { return is_nan(widen(node.input(0))); }

Value error_function(OnnxNode& node) {
  const Value x = node.input(0);
  return is_integer(x.dtype()) ? cast(erf(cast(x, DType::f64)), x.dtype()) : erf(x);
}

Value modulo(OnnxNode& node) {
  return apply(node.attribute("fmod", false) ? Function::rem : Function::mod, node.input(0), node.input(1));
}

Value bit_shift(OnnxNode& node) {
  node.raw_attribute("direction");
  const bool left = node.choice("direction", {"LEFT", "RIGHT"}) == 0;
  return apply(left ? Function::shift_left : Function::shift_right, node.input(0), node.input(1));
}

Value power(OnnxNode& node) {
  const Value base = node.input(0), exponent = second_operand(node);
  DType common = base.dtype();
  if (exponent.dtype() != common) {
    const bool wide = common == DType::f64 || exponent.dtype() == DType::f64;
    if (is_floating(common))
      common = wide ? DType::f64 : DType::f32;
    else
      common = is_floating(exponent.dtype()) ? DType::f64 : DType::i64;
  }
  return cast(pow(cast(base, common), cast(exponent, common)), base.dtype());
}

Value is_infinite(OnnxNode& node) {
  const Value x = widen(node.input(0));
  const bool positive = node.attribute("detect_positive", true), negative = node.attribute("detect_negative", true);
  if (!positive && !negative) return full(node.graph(), DType::boolean, x.shape(), 0);
  return positive ? equal(negative ? abs(x) : x, infinity) : equal(x, -infinity);
}

Value select(OnnxNode& node) { return where(node.input(0), node.input(1), node.input(2)); }

Value clip_by_attributes(OnnxNode& node) {
  Value x = node.input(0);
  if (node.has_attribute("min")) x = maximum(x, node.attribute<double>("min"));
  return node.has_attribute("max") ? minimum(x, node.attribute<double>("max")) : x;
}

Value clip(OnnxNode& node) {
  Value x = node.input(0);
  if (node.has_input(1)) x = maximum(x, node.scalar_input(1));
  return node.has_input(2) ? minimum(x, node.scalar_input(2)) : x;
}

// ---- Activations ----

/// A formula of several steps, computed in at least f32.
template <Value (*formula)(OnnxNode&, Value)>
Value activation(OnnxNode& node) {
  return cast(formula(node, widen(node.input(0))), node.input(0).dtype());
}

Value expm1(Value x) { return apply(Function::expm1, x); }

Value leaky_relu(OnnxNode& node, Value x) { return where(less(x, 0), x * node.attribute("alpha", 0.01f), x); }
Value elu(OnnxNode& node, Value x) { return where(less(x, 0), expm1(x) * node.attribute("alpha", 1.f), x); }
Value thresholded_relu(OnnxNode& node, Value x) { return where(greater(x, node.attribute("alpha", 1.f)), x, 0); }
Value hard_swish(OnnxNode&, Value x) { return x * clamp(x * (1.f / 6) + 0.5, 0, 1); }
Value softsign(OnnxNode&, Value x) { return x / (abs(x) + 1); }
Value softplus(OnnxNode&, Value x) { return relu(x) + apply(Function::log1p, exp(-abs(x))); }
Value mish(OnnxNode& node, Value x) { return x * tanh(softplus(node, x)); }
Value swish(OnnxNode& node, Value x) { return x * sigmoid(x * node.attribute("alpha", 1.f)); }

Value swish_gate(OnnxNode& node, Value x) { return swish(node, x) * widen(node.input(1)); }

Value hard_sigmoid(OnnxNode& node, Value x) {
  return clamp(x * node.attribute("alpha", 0.2f) + node.attribute("beta", 0.5f), 0, 1);
}

Value selu(OnnxNode& node, Value x) {
  const double alpha = node.attribute("alpha", 1.67326319217681884765625);
  return where(less(x, 0), expm1(x) * alpha, x) * node.attribute("gamma", 1.05070102214813232421875);
}

Value celu(OnnxNode& node, Value x) {
  const double alpha = node.attribute("alpha", 1.f);
  return relu(x) + minimum(expm1(x / alpha) * alpha, 0);
}

Value shrink(OnnxNode& node, Value given) {
  const Value x = is_integer(given.dtype()) ? cast(given, DType::f64) : given;
  const double bias = node.attribute("bias", 0.f), limit = node.attribute("lambd", 0.5f);
  return where(less(x, -limit), x + bias, where(greater(x, limit), x - bias, 0));
}

Value prelu(OnnxNode& node) {
  const Value x = node.input(0);
  Value slope = node.input(1);
  // Before opset 7, a vector had an entry for each channel.
  if (node.opset() < 7 && slope.rank() == 1 && x.rank() > 2) slope = along_axis(slope, 1, x.rank());
  return where(less(x, 0), x * slope, x);
}

Function gelu_form(OnnxNode& node) {
  return node.choice("approximate", {"none", "tanh"}) == 0 ? Function::gelu : Function::gelu_tanh;
}

Value gaussian_unit(OnnxNode& node) { return apply(gelu_form(node), node.input(0)); }
Value gaussian_gate(OnnxNode& node, Value x) { return apply(gelu_form(node), x) * widen(node.input(1)); }

// ---- Casts ----

/// Moves `x` to the power of two above or below it. Converting to f8e8m0 would take the nearest.
Value round_to_power_of_two(Value given, bool up) {
  const Value x = cast(given, DType::f64), nearest = cast(cast(x, DType::f8e8m0, true), DType::f64);
  const Value rounded =
      up ? where(less(nearest, x), nearest * 2, nearest) : where(less(x, nearest), nearest / 2, nearest);
  // Zero and what is far out of range are left for the conversion to saturate, or not.
  return where(logical_and(less(nearest / 2, x), less(x, nearest * 2)), rounded, x);
}

Value convert(OnnxNode& node, DType to) {
  Value x = node.input(0);
  const size_t mode = node.choice("round_mode", {"up", "down", "nearest"});
  if (to == DType::f8e8m0 && x.dtype() != to && mode != 2) x = round_to_power_of_two(x, mode == 0);
  // Floats that are out of range wrap around, as they do in ONNX's own tests of these types.
  if (is_floating(x.dtype()) && is_integer(to) && bits_of(to) < 8) x = cast(x, DType::i32);
  return cast(x, to, node.attribute("saturate", true));
}

Value cast_to(OnnxNode& node) { return convert(node, node.attribute<DType>("to")); }
Value cast_like(OnnxNode& node) { return convert(node, node.input(1).dtype()); }

Value reinterpret(OnnxNode& node) {
  const Value x = node.input(0);
  const auto to = node.attribute<DType>("to");
  require(!is_object(to) && !is_object(x.dtype()) && bits_of(to) == bits_of(x.dtype()),
          "cannot take the bits of {} as {}", x, to);
  return apply(Call{"bit_cast", {{to, x.shape()}}}, {x, constant(node.graph(), Tensor(to, {0}))});
}

// ---- Products ----

Value matrix_product(OnnxNode& node) { return matmul(node.input(0), node.input(1)); }

Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  return is_integer(x.dtype()) ? cast(cast(x, DType::f64) * factor, x.dtype()) : x * factor;
}

Value gemm(OnnxNode& node) {
  const auto operand = [&](int index, std::string_view transposed) {
    const Value x = node.input(index);
    return node.attribute(transposed, false) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  if (node.opset() < 29) require_rank(node.input(0), 2);
  require_rank(node.input(1), 2);
  if (node.opset() < 7) node.ignore("broadcast");
  const Value a = operand(0, "transA"), b = operand(1, "transB");
  const Value result = scaled(matmul(a, b), node.attribute("alpha", 1.f));
  const double beta = node.attribute("beta", 1.f);
  if (!node.has_input(2) || beta == 0) return result;
  return broadcast_to(result + scaled(node.input(2), beta), result.shape());
}

/// Multiplies by every group and then selects, which takes far less memory than a matrix for each selection.
Value grouped_product(OnnxNode& node) {
  const Value x = node.input(0), weights = node.input(1), groups = node.input(2);
  require_rank(x, 2);
  require_rank(weights, 3);
  require_rank(groups, 2);
  Value products = move_axis(matmul(x, node.attribute("transB", false) ? move_axis(weights, 1, 2) : weights), 0, 1);
  if (node.has_input(3)) products = broadcast_to(products + node.input(3), products.shape());
  return apply(GatherNd{1}, {products, unsqueeze(groups, {2})});
}

constexpr OnnxOp operators[] = {
    {"Abs", 1, unary<Function::abs>},
    {"Acos", 7, unary<Function::acos>},
    {"Acosh", 9, unary<Function::acosh>},
    {"Add", 1, binary<Function::add>},
    {"And", 1, binary<Function::bit_and>},
    {"Asin", 7, unary<Function::asin>},
    {"Asinh", 9, unary<Function::asinh>},
    {"Atan", 7, unary<Function::atan>},
    {"Atanh", 9, unary<Function::atanh>},
    {"BitCast", 26, reinterpret},
    {"BitShift", 11, bit_shift},
    {"BitwiseAnd", 18, binary<Function::bit_and>},
    {"BitwiseNot", 18, unary<Function::bit_not>},
    {"BitwiseOr", 18, binary<Function::bit_or>},
    {"BitwiseXor", 18, binary<Function::bit_xor>},
    {"Cast", 6, cast_to},
    {"CastLike", 15, cast_like},
    {"Ceil", 1, rounding<Function::ceil>},
    {"Celu", 12, activation<celu>},
    {"Clip", 1, clip_by_attributes},
    {"Clip", 11, clip},
    {"Cos", 7, unary<Function::cos>},
    {"Cosh", 9, unary<Function::cosh>},
    {"Div", 1, binary<Function::div>},
    {"Elu", 1, activation<elu>},
    {"Equal", 1, binary<Function::equal>},
    {"Erf", 9, error_function},
    {"Exp", 1, unary<Function::exp>},
    {"Expm1", 29, unary<Function::expm1>},
    {"Floor", 1, rounding<Function::floor>},
    {"GeGLU", 29, activation<gaussian_gate>},
    {"Gelu", 20, gaussian_unit},
    {"Gemm", 1, gemm},
    {"Greater", 1, swapped<Function::less>},
    {"GreaterOrEqual", 12, swapped<Function::less_equal>},
    {"GroupedMatMul", 29, grouped_product},
    {"HardSigmoid", 1, activation<hard_sigmoid>},
    {"HardSwish", 14, activation<hard_swish>},
    {"IsInf", 10, is_infinite},
    {"IsNaN", 9, not_a_number},
    {"LeakyRelu", 1, activation<leaky_relu>},
    {"Less", 1, binary<Function::less>},
    {"LessOrEqual", 12, binary<Function::less_equal>},
    {"Log", 1, unary<Function::log>},
    {"Log1p", 29, unary<Function::log1p>},
    {"MatMul", 1, matrix_product},
    {"Max", 1, variadic<Function::max>},
    {"Mean", 1, mean},
    {"Min", 1, variadic<Function::min>},
    {"Mish", 18, activation<mish>},
    {"Mod", 10, modulo},
    {"Mul", 1, binary<Function::mul>},
    {"Neg", 1, unary<Function::neg>},
    {"Not", 1, unary<Function::bit_not>},
    {"Or", 1, binary<Function::bit_or>},
    {"PRelu", 1, prelu},
    {"Pow", 1, power},
    {"Reciprocal", 1, reciprocal},
    {"Relu", 1, unary<Function::relu>},
    {"Round", 11, rounding<Function::round>},
    {"Selu", 6, activation<selu>},
    {"Shrink", 9, activation<shrink>},
    {"Sigmoid", 1, unary<Function::sigmoid>},
    {"Sign", 9, unary<Function::sign>},
    {"Sin", 7, unary<Function::sin>},
    {"Sinh", 9, unary<Function::sinh>},
    {"Softplus", 1, activation<softplus>},
    {"Softsign", 1, activation<softsign>},
    {"Sqrt", 1, unary<Function::sqrt>},
    {"Sub", 1, binary<Function::sub>},
    {"Sum", 1, variadic<Function::add>},
    {"SwiGLU", 28, activation<swish_gate>},
    {"Swish", 24, activation<swish>},
    {"Tan", 7, unary<Function::tan>},
    {"Tanh", 1, unary<Function::tanh>},
    {"ThresholdedRelu", 1, activation<thresholded_relu>},
    {"Where", 9, select},
    {"Xor", 1, binary<Function::bit_xor>},
};

}  // namespace

OnnxOps math_operators() { return operators; }

}  // namespace camshaft::onnx
