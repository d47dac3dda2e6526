// Quantised operators, ONNX Runtime's among them. They become Quantize and Dequantize around a floating node, or
// products of 8-bit integers where the result has to be exact.
#include "formats/onnx/operators/quantization.h"

namespace camshaft::onnx {
namespace {

bool is_single(Value x) { return product(x.shape()) == 1; }

/// A scale or zero point that is one number, or one for each index of an axis of `x`, shaped to broadcast to `x`.
Value per_axis(Value setting, Value x, int64_t axis) {
  if (is_single(setting)) return reshape(setting, {});
  if (setting.rank() > 1) return setting;
  const int along = normalize_axis(axis, x.rank());
  const Dim count = setting.dim(0);
  x.graph().require_zero(if_zero(count - 1, 0, count - x.dim(along)),
                         [&] { return format("{} does not suit axis {} of {}", setting, along, x); });
  return along_axis(setting, along, x.rank());
}

/// Whether there is a zero point that may be other than zero.
bool shifts(const OnnxNode& node, Value zero) {
  if (!zero) return false;
  const Tensor known = node.known(zero);
  return !known || std::ranges::any_of(to_doubles(known), [](double value) { return value != 0; });
}

Value zero_or(Value zero, Value like, DType dtype) { return zero ? zero : scalar(like.graph(), dtype, 0); }

/// Applies `Quantize` or `Dequantize` with a scale and zero point for each `block` elements along `axis`. A zero
/// point may also be one number.
Value apply_in_blocks(const Op& op, Value x, Value scale, Value zero, int axis, int64_t block) {
  Dims blocks = x.shape();
  blocks[axis] = ceil_div(x.dim(axis), block);
  const bool whole = blocks[axis] * block == x.dim(axis);
  const auto spread = [&](Value setting) {
    if (is_single(setting)) return reshape(setting, {});
    setting = with_shape(setting, blocks);
    if (whole) return unsqueeze(setting, {axis + 1});
    return gather(setting, iota(x.graph(), x.dim(axis)) / size_value(x.graph(), block), axis);
  };
  Dims split = blocks;
  split.insert(split.begin() + axis + 1, block);
  return reshape(apply(op, {whole ? reshape(x, split) : x, spread(scale), spread(zero)}), x.shape());
}

/// By the attributes of QuantizeLinear and DequantizeLinear.
Value apply_linear(OnnxNode& node, const Op& op, Value x, Value scale, Value zero) {
  const int64_t axis = node.attribute("axis", 1), block = node.attribute("block_size", 0);
  require(block >= 0, "block_size cannot be {}", block);
  if (block > 0) return apply_in_blocks(op, x, scale, zero, normalize_axis(axis, x.rank()), block);
  for (const Value setting : {scale, zero})
    require(setting.rank() <= 1 || is_single(setting), "without a block_size, {} must be a scalar or a vector",
            setting);
  return with_shape(apply(op, {x, per_axis(scale, x, axis), per_axis(zero, x, axis)}), x.shape());
}

/// An attribute that names a type, with 0 standing for its absence.
DType type_attribute(OnnxNode& node, std::string_view name, DType fallback) {
  return node.attribute(name, 0) != 0 ? node.attribute<DType>(name) : fallback;
}

Value quantize_linear(OnnxNode& node) {
  Value x = node.input(0), scale = node.input(1);
  const Value zero = node.optional_input(2);
  const DType dtype = type_attribute(node, "output_dtype", zero ? zero.dtype() : DType::u8);
  if (zero) require(zero.dtype() == dtype, "the zero point {} must be of the output's type, {}", zero, dtype);
  const bool can_divide = is_floating(scale.dtype()) && bits_of(scale.dtype()) > 8;
  scale = cast(scale, type_attribute(node, "precision", can_divide ? scale.dtype() : DType::f32));
  if (!is_floating(x.dtype())) x = cast(x, scale.dtype());
  return apply_linear(node, Quantize{node.attribute("saturate", true)}, x, scale, zero_or(zero, x, dtype));
}

Value dequantize_linear(OnnxNode& node) {
  const Value x = node.input(0),
              scale = cast(node.input(1), type_attribute(node, "output_dtype", node.input(1).dtype()));
  return apply_linear(node, Dequantize{}, x, scale, zero_or(node.optional_input(2), x, x.dtype()));
}

/// u8 numbers, with the scale and zero point that just cover `x` and zero.
Values quantize_dynamically(Value x) {
  const Ints axes = axis_range(0, x.rank());
  const Value low = minimum(reduce(Reduction::min, x, axes, KeepDims::no), 0);
  const Value high = maximum(reduce(Reduction::max, x, axes, KeepDims::no), 0);
  const Value scale = where(equal(high, low), 1.0, (high - low) / 255);
  const Value zero = apply(Quantize{}, {-low, scale, scalar(x.graph(), DType::u8, 0)});
  return {apply(Quantize{}, {x, scale, zero}), scale, zero};
}

Values dynamic_quantize_linear(OnnxNode& node) { return quantize_dynamically(node.input(0)); }

// ---- Products of integers ----

Value matmul_integer(OnnxNode& node) {
  return integer_matmul(node, node.input(0), node.optional_input(2), node.input(1), node.optional_input(3));
}

Value conv_integer(OnnxNode& node) {
  const Value x = node.input(0), filters = node.input(1), x_zero = node.optional_input(2),
              w_zero = node.optional_input(3);
  require_rank_from(x, 3);
  const auto convolve = [&](Value a, Value b) { return convolve_to_channels_last(node, a, b); };
  // The padding stands for the zero point, so taking that away is a convolution too, but the same for every image.
  const auto centered = [&](Value weights) {
    if (!shifts(node, x_zero)) return convolve(x, weights);
    return convolve(x, weights) - convolve(broadcast_to(node.scalar_input(2), joined({1}, sizes_from(x, 1))), weights);
  };
  const Value y = centered(filters);
  if (!shifts(node, w_zero)) return channels_first(y);
  return channels_first(y - centered(broadcast_to(per_axis(w_zero, filters, 0), filters.shape())));
}

Value matmul_integer_to_float(OnnxNode& node) {
  const Value a = node.input(0), b = node.input(1);
  const Value sums = integer_matmul(node, a, node.optional_input(4), b, node.optional_input(5));
  const Value scale = per_axis(widen(node.input(2)), a, -1) * per_axis(widen(node.input(3)), b, -1);
  return plus_optional(cast(cast(sums, DType::f32) * scale, node.input(2).dtype()), node.optional_input(6));
}

Value dynamic_quantize_matmul(OnnxNode& node) {
  const Values a = quantize_dynamically(node.input(0));
  const Value b = node.input(1), sums = integer_matmul(node, a[0], a[2], b, node.optional_input(3));
  return plus_optional(cast(sums, DType::f32) * (a[1] * per_axis(node.input(2), b, -1)), node.optional_input(4));
}

// ---- The QLinear family, whose inputs come as (integers, scale, zero point) ----

Value dequantized(OnnxNode& node, int index, int axis = 1) {
  const Value x = node.input(index), zero = zero_or(node.optional_input(index + 2), x, x.dtype());
  return apply(Dequantize{}, {x, per_axis(widen(node.input(index + 1)), x, axis), per_axis(zero, x, axis)});
}

/// By the scale at `index` and the zero point after it, without which the type is that of the input `like`.
Value requantized(OnnxNode& node, Value y, int index, int like = 0) {
  const Value zero = node.has_input(index + 1) ? node.scalar_input(index + 1) : Value();
  return apply(Quantize{}, {y, widen(node.scalar_input(index)), zero_or(zero, y, node.input(like).dtype())});
}

/// An i32 bias has the product of its operands' scales.
Value dequantized_bias(OnnxNode& node, int index) {
  const Value bias = node.optional_input(index);
  if (!bias) return bias;
  return apply(Dequantize{}, {bias, widen(node.scalar_input(1)) * widen(node.input(4)), scalar_like(bias, 0)});
}

void require_channels_first(OnnxNode& node) {
  if (node.attribute("channels_last", false)) unsupported("channels_last is not supported");
}

Value qlinear_matmul(OnnxNode& node) {
  return requantized(node, matmul(dequantized(node, 0, -2), dequantized(node, 3, -1)), 6);
}

Value qlinear_conv(OnnxNode& node) {
  require_channels_first(node);
  const Value y = convolve_to_channels_last(node, dequantized(node, 0), dequantized(node, 3, 0));
  return channels_first(requantized(node, plus_optional(y, dequantized_bias(node, 8)), 6));
}

Value qgemm(OnnxNode& node) {
  const bool transpose_a = node.attribute("transA", false), transpose_b = node.attribute("transB", false);
  const Value a = with_rank(dequantized(node, 0), 2), b = with_rank(dequantized(node, 3, transpose_b ? 0 : 1), 2);
  const Value products = matmul(transpose_a ? transpose(a, {1, 0}) : a, transpose_b ? transpose(b, {1, 0}) : b);
  const Value y = plus_optional(products, dequantized_bias(node, 6)) * node.attribute("alpha", 1.0);
  return node.has_input(7) ? requantized(node, y, 7) : y;
}

Value qlinear_add(OnnxNode& node) { return requantized(node, dequantized(node, 0) + dequantized(node, 3), 6); }
Value qlinear_mul(OnnxNode& node) { return requantized(node, dequantized(node, 0) * dequantized(node, 3), 6); }
Value qlinear_sigmoid(OnnxNode& node) { return requantized(node, sigmoid(dequantized(node, 0)), 3); }

Value qlinear_leaky_relu(OnnxNode& node) {
  const Value x = dequantized(node, 0);
  return requantized(node, where(less(x, 0), x * node.attribute("alpha", 0.01), x), 3);
}

Value qlinear_softmax(OnnxNode& node) {
  const Value x = dequantized(node, 0);
  const int axis = node.axis_attribute("axis", -1, x);
  if (node.attribute<int64_t>("opset") >= 13) return requantized(node, softmax(x, axis), 3);
  const Value rows = reshape(x, joined(sizes_between(x, 0, axis), {product(sizes_from(x, axis))}));
  return requantized(node, reshape(softmax(rows), x.shape()), 3);
}

Value qlinear_where(OnnxNode& node) {
  return requantized(node, where(node.input(0), dequantized(node, 1), dequantized(node, 4)), 7, 1);
}

Value qlinear_concat(OnnxNode& node) {
  Values parts;
  for (int index = 2; index < node.input_count(); index += 3) parts.push_back(dequantized(node, index));
  return requantized(node, concat(parts, normalize_axis(node.attribute<int64_t>("axis"), node.input(2).rank())), 0, 2);
}

Value qlinear_average_pool(OnnxNode& node) {
  require_channels_first(node);
  return requantized(node, average_windows(node, dequantized(node, 0)), 3);
}

Value qlinear_global_average_pool(OnnxNode& node) {
  require_channels_first(node);
  const Value x = channels_last(dequantized(node, 0));
  return channels_first(requantized(node, reduce(Reduction::mean, x, axis_range(1, x.rank() - 1)), 3));
}

// ---- Weights of a few bits ----

/// The first `count` numbers of `bits` each, lowest first, from each row of u8[rows, bytes].
Value unpack(Value bytes, int64_t bits, const Dim& count) {
  require(bytes.dtype() == DType::u8, "packed numbers must be u8, not {}", bytes);
  if (bits == 8) return slice(bytes, 1, 0, count);
  Graph& graph = bytes.graph();
  Values parts;
  for (int64_t shift = 0; shift < 8; shift += bits) {
    const Value shifted = apply(Function::shift_right, bytes, scalar(graph, DType::u8, static_cast<double>(shift)));
    parts.push_back(cast(shifted, bits == 4 ? DType::u4 : DType::u2));
  }
  return slice(reshape(stacked(parts, 2), {bytes.dim(0), bytes.dim(1) * (8 / bits)}), 1, 0, count);
}

Value matmul_nbits(OnnxNode& node) {
  node.ignore("accuracy_level");  // a least accuracy, which floating products exceed
  if (node.has_input(4)) unsupported("the input g_idx is not supported");
  if (node.attribute("weight_prepacked", false)) unsupported("weight_prepacked is not supported");
  const auto depth = node.attribute<int64_t>("K"), width = node.attribute<int64_t>("N");
  const int64_t bits = node.attribute("bits", 4), block = node.attribute<int64_t>("block_size");
  if (bits != 2 && bits != 4 && bits != 8) unsupported("weights of {} bits are not supported", bits);
  require(depth > 0 && width > 0 && block > 0, "K, N and block_size must be positive");
  const Dim blocks = ceil_div(Dim(depth), block);
  const Value weights =
      unpack(reshape(node.input(1), {width, floor_div(blocks * block * bits, 8)}), bits, blocks * block);
  const Value scale = reshape(node.input(2), {width, blocks});
  Value zero = node.optional_input(3), whole;
  if (zero && is_floating(zero.dtype())) {
    const Value numbers = cast(weights, zero.dtype());
    whole = apply_in_blocks(Dequantize{}, numbers, scale, reshape(zero, {width, blocks}), 1, block);
  } else {
    zero = zero ? unpack(reshape(zero, {width, -1}), bits, blocks) : scalar_like(weights, 1 << (bits - 1));
    whole = apply_in_blocks(Dequantize{}, weights, scale, zero, 1, block);
  }
  return plus_optional(matmul(node.input(0), transpose(slice(whole, 1, 0, depth), {1, 0})), node.optional_input(5));
}

constexpr OnnxOp operators[] = {
    {"ConvInteger", 10, conv_integer},
    {"DequantizeLinear", 10, dequantize_linear},
    {"DynamicQuantizeLinear", 11, dynamic_quantize_linear},
    {"MatMulInteger", 10, matmul_integer},
    {"QLinearConv", 10, qlinear_conv},
    {"QLinearMatMul", 10, qlinear_matmul},
    {"QuantizeLinear", 10, quantize_linear},
    {"DequantizeLinear", 1, dequantize_linear, microsoft},
    {"DynamicQuantizeMatMul", 1, dynamic_quantize_matmul, microsoft},
    {"MatMulIntegerToFloat", 1, matmul_integer_to_float, microsoft},
    {"MatMulNBits", 1, matmul_nbits, microsoft},
    {"QGemm", 1, qgemm, microsoft},
    {"QLinearAdd", 1, qlinear_add, microsoft},
    {"QLinearAveragePool", 1, qlinear_average_pool, microsoft},
    {"QLinearConcat", 1, qlinear_concat, microsoft},
    {"QLinearConv", 1, qlinear_conv, microsoft},
    {"QLinearGlobalAveragePool", 1, qlinear_global_average_pool, microsoft},
    {"QLinearLeakyRelu", 1, qlinear_leaky_relu, microsoft},
    {"QLinearMul", 1, qlinear_mul, microsoft},
    {"QLinearSigmoid", 1, qlinear_sigmoid, microsoft},
    {"QLinearSoftmax", 1, qlinear_softmax, microsoft},
    {"QLinearWhere", 1, qlinear_where, microsoft},
    {"QuantizeLinear", 1, quantize_linear, microsoft},
};

}  // namespace

Value integer_matmul(const OnnxNode& node, Value a, Value a_zero, Value b, Value b_zero) {
  if (b.rank() == 1) return squeeze(integer_matmul(node, a, a_zero, unsqueeze(b, {1}), b_zero), {-1});
  if (a.rank() == 1) return squeeze(integer_matmul(node, unsqueeze(a, {0}), a_zero, b, b_zero), {-2});
  Value y = matmul(a, b);
  require(y.dtype() == DType::i32 && a.dtype() != DType::i32, "needs 8-bit integers, not {} and {}", a, b);
  // The zero points are multiplied out, so that the product itself stays narrow.
  const auto wide = [](Value x) { return cast(x, DType::i32); };
  const Value row_zero = shifts(node, a_zero) ? wide(per_axis(a_zero, a, -2)) : Value();
  if (row_zero) y = y - row_zero * reduce(Reduction::sum, wide(b), {-2});
  if (!shifts(node, b_zero)) return y;
  const Value row_sums = reduce(Reduction::sum, row_zero ? wide(a) - row_zero : wide(a), {-1});
  return y - row_sums * wide(per_axis(b_zero, b, -1));
}

OnnxOps quantization_operators() { return operators; }

}  // namespace camshaft::onnx
