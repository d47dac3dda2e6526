// Operators that make tensors from nothing, and those that rearrange, cut, join or pad them.
#include <cmath>

#include "formats/onnx/operators/common.h"

namespace camshaft::onnx {
namespace {

// ---- Sources ----

/// A Constant node's plain tensor never gets here: it is stored like an initializer.
Value literal(OnnxNode& node) {
  const auto make = [&](const auto& values, bool is_list, DType dtype) {
    require(is_list || values.size() == 1, "needs one value, not {}", values.size());
    return constant(node.graph(), Tensor::of(is_list ? Shape{std::ssize(values)} : Shape{}, values).cast(dtype));
  };
  for (const bool is_list : {false, true}) {
    const auto name = [&](std::string_view kind) { return format("value_{}{}", kind, is_list ? "s" : ""); };
    if (node.has_attribute(name("int"))) return make(node.attribute<Ints>(name("int")), is_list, DType::i64);
    if (node.has_attribute(name("float"))) {
      return make(node.attribute<std::vector<double>>(name("float")), is_list, DType::f32);
    }
    if (node.has_attribute(name("string"))) {
      return make(node.attribute<std::vector<std::string>>(name("string")), is_list, DType::string);
    }
  }
  return constant(node.graph(), node.attribute<Tensor>("value"));
}

Value constant_of_shape(OnnxNode& node) {
  const Tensor fill = node.attribute("value", Tensor(DType::f32, {}));
  return broadcast_to(constant(node.graph(), fill.reshaped({})), node.shape(node.input(0)));
}

Value shape_of(OnnxNode& node) {
  const Value x = node.input(0);
  const auto bound = [&](std::string_view name, int fallback) {
    const int64_t axis = node.attribute(name, fallback);
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const int start = bound("start", 0), end = bound("end", x.rank());
  return sizes(node.graph(), sizes_between(x, start, std::max(start, end)));
}

Value count_of(OnnxNode& node) { return size_value(node.graph(), product(node.input(0).shape())); }

/// A floating scalar as a size, if it is a whole constant or was converted from one.
std::optional<Dim> whole_number(const OnnxNode& node, Value x) {
  if (const Tensor known = node.known(x)) {
    const double number = to_doubles(known)[0];
    if (number == std::trunc(number) && std::abs(number) < 0x1p24) return static_cast<int64_t>(number);
  }
  const std::optional<Dims> source = x.as<Cast>() != nullptr ? node.known_sizes(x.input(0)) : std::nullopt;
  return source && bits_of(x.dtype()) >= 32 ? std::optional(source->front()) : std::nullopt;
}

/// How many steps of `step` stay short of `distance`.
Dim step_count(const OnnxNode& node, const Dim& distance, const Dim& step) {
  node.graph().require_zero(if_zero(step, 1, 0), [] { return "a step cannot be 0"; });
  const Dim forward = if_negative(step, -distance, distance);
  return ceil_div(max(forward, 0), max(if_negative(step, -step, step), 1));
}

Value range(OnnxNode& node) {
  const DType dtype = node.input(0).dtype();
  const DType stash = node.attribute("stash_type", DType::f32);
  Values operands;
  std::vector<std::optional<Dim>> whole;
  for (int i = 0; i < 3; ++i) {
    const Value x = node.scalar_input(i);
    operands.push_back(is_half(dtype) ? cast(x, stash) : x);
    whole.push_back(is_integer(x.dtype()) ? node.sizes(x)[0] : whole_number(node, x));
  }
  const Value start = operands[0], limit = operands[1], delta = operands[2];
  Dim count;
  if (whole[0] && whole[1] && whole[2]) {
    count = step_count(node, *whole[1] - *whole[0], *whole[2]);
  } else {
    const Value steps = cast(limit - start, DType::f64) / cast(delta, DType::f64);
    count = max(node.sizes(cast(apply(Function::ceil, steps), DType::i64))[0], 0);
  }
  Value result = cast(iota(node.graph(), count), start.dtype());
  if (whole[2] != Dim(1)) result = result * delta;
  return cast(whole[0] == Dim(0) ? result : result + start, dtype);
}

Value eye_like(OnnxNode& node) {
  const Value x = node.input(0);
  require_rank(x, 2);
  const Value diagonal = size_value(node.graph(), node.attribute("k", 0));
  return cast(equal(positions(x, 1) - positions(x, 0), diagonal), node.attribute("dtype", x.dtype()));
}

// ---- Reshaping ----

Value identity(OnnxNode& node) { return node.input(0); }

/// A size of 0 in Reshape's operand stands for the input's size there.
Dim resolve_zero(const OnnxNode& node, const Dim& size, const Dim& kept) {
  if (size == 0) return kept;
  if (size.is_static() || exact_quotient(kept, size) || node.assume_zero(if_zero(size, kept, 0))) return size;
  return if_zero(size, kept, size);
}

Value reshape_to(OnnxNode& node) {
  const Value x = node.input(0);
  Dims shape = node.opset() < 5 ? to_dims(node.attribute<Ints>("shape")) : node.sizes(node.input(1));
  const bool allow_zero = node.attribute("allowzero", false);
  const bool has_inferred = std::ranges::count(shape, Dim(-1)) > 0;
  std::vector<size_t> maybe_inferred;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& size = shape[axis];
    const bool may_be_negative = !size.is_static() && !has_inferred && !node.assume_zero(min(size, 0));
    if (may_be_negative) maybe_inferred.push_back(axis);
    if (!allow_zero && axis < x.shape().size()) size = resolve_zero(node, size, x.shape()[axis]);
  }
  Dims others = shape;
  Dim negatives = 0;
  for (const size_t axis : maybe_inferred) {
    others[axis] = if_negative(shape[axis], 1, shape[axis]);
    negatives = negatives - min(shape[axis], 0);
  }
  node.graph().require_zero(max(negatives - 1, 0), [&] { return format("a shape may hold one -1 only: {}", shape); });
  for (const size_t axis : maybe_inferred) {
    shape[axis] = if_negative(shape[axis], floor_div(product(x.shape()), max(product(others), 1)), max(shape[axis], 0));
  }
  return reshape(x, shape);
}

Value flatten(OnnxNode& node) {
  const Value x = node.input(0);
  const int axis = node.attribute("axis", 1) == x.rank() ? x.rank() : node.axis_attribute("axis", 1, x);
  return reshape(x, {product(sizes_between(x, 0, axis)), product(sizes_between(x, axis, x.rank()))});
}

Value squeeze_axes(OnnxNode& node) {
  const Value x = node.input(0);
  Ints axes = integers_of(node, "axes", 1).value_or(Ints());
  if (axes.empty()) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (node.specialize(if_zero(x.dim(axis) - 1, 1, 0)) == 1) axes.push_back(axis);
    }
  }
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return squeeze(x, axes);
}

Value unsqueeze_axes(OnnxNode& node) {
  const std::optional<Ints> axes = integers_of(node, "axes", 1);
  require(axes.has_value(), "the axes are missing");
  return unsqueeze(node.input(0), *axes);
}

Value permute(OnnxNode& node) {
  Ints reversed = axis_range(0, node.input(0).rank());
  std::ranges::reverse(reversed);
  return transpose(node.input(0), node.attribute("perm", reversed));
}

Value expand(OnnxNode& node) {
  const Value x = node.input(0);
  return broadcast_to(x, broadcast_shapes(node.graph(), x.shape(), node.shape(node.input(1))));
}

Value tile(OnnxNode& node) {
  const Value x = node.input(0);
  const Dims repeats = node.shape(node.input(1));
  require(std::ssize(repeats) == x.rank(), "needs a count for each axis of {}, but has {}", x, repeats);
  Dims spread, repeated, result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) {
      spread.emplace_back(1);
      repeated.push_back(repeats[axis]);
    }
    spread.push_back(x.dim(axis));
    repeated.push_back(x.dim(axis));
    result.push_back(x.dim(axis) * repeats[axis]);
  }
  return reshape(broadcast_to(reshape(x, spread), repeated), result);
}

Dim block_size(OnnxNode& node) {
  require_rank(node.input(0), 4);
  const auto block = node.attribute<int64_t>("blocksize");
  require(block > 0, "the block size must be positive, not {}", block);
  return block;
}

Value depth_to_space(OnnxNode& node) {
  const Value x = node.input(0);
  const Dim block = block_size(node), n = x.dim(0), c = floor_div(x.dim(1), block * block), h = x.dim(2), w = x.dim(3);
  const Value blocks = node.choice("mode", {"DCR", "CRD"}) == 0
                           ? transpose(reshape(x, {n, block, block, c, h, w}), {0, 3, 4, 1, 5, 2})
                           : transpose(reshape(x, {n, c, block, block, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {n, c, h * block, w * block});
}

Value space_to_depth(OnnxNode& node) {
  const Value x = node.input(0);
  const Dim block = block_size(node), h = floor_div(x.dim(2), block), w = floor_div(x.dim(3), block);
  const Value blocks = reshape(x, {x.dim(0), x.dim(1), h, block, w, block});
  const Ints order = node.choice("mode", {"DCR", "CRD"}) == 0 ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4};
  return reshape(transpose(blocks, order), {x.dim(0), x.dim(1) * block * block, h, w});
}

// ---- Cutting, joining and padding ----

/// No axis is this long, so a bound beyond it means the very end.
constexpr int64_t endless = int64_t{1} << 56;
/// A bound such as INT32_MAX is meant to be beyond the end too.
constexpr int64_t huge = 1'000'000'000;

/// A slice's bound as an index from `lowest` to `highest`, on an axis of `size` elements.
Dim resolve_bound(const OnnxNode& node, const Dim& bound, const Dim& size, const Dim& lowest, const Dim& highest) {
  if (bound.lowest() >= endless) return highest;
  if (bound.highest() <= -endless) return min(lowest, highest);
  if (bound.lowest() >= huge && node.assume_zero(max(size - bound, 0))) return highest;
  // A bound that is computed from sizes is meant to be in range.
  if (!bound.is_static() && node.assume_zero(min(bound, 0) - max(bound, highest) + highest)) return bound;
  if (!bound.is_static() && node.assume_zero(max(bound, -1) + 1 - min(bound, -size) - size)) return bound + size;
  // Clamping comes before adding, which could overflow.
  return if_negative(bound, min(max(bound, lowest - size) + size, highest), min(bound, highest));
}

/// The usual slice, in which a start that counts from the end has an end that does too, or none. Its length mentions
/// the axis's size only once, or the expression would double along a chain of them.
Value slice_forward(Value x, int axis, int64_t start, int64_t end, int64_t step) {
  const Dim size = x.dim(axis);
  if (start < 0) {
    const Dim tail = min(size, -start), kept = end < 0 ? max(tail + end, 0) : tail;
    return slice(x, axis, size - tail, ceil_div(kept, step), step);
  }
  const Dim last = end >= endless ? size : (end < 0 ? size + end : min(size, end));
  const Dim count = ceil_div(max(last - start, 0), step);
  return slice(x, axis, count == 0 ? 0 : start, count, step);
}

Value slice_axis(const OnnxNode& node, Value x, int axis, const Dim& start, const Dim& end, const Dim& given_step) {
  const auto within = [](const Dim& number, int64_t lowest) {
    return number.is_static() && number.value() >= lowest && number.value() < huge;
  };
  if (within(start, -huge) && within(given_step, 1) && end.is_static() && end.value() > -huge) {
    const bool to_end = end.value() >= endless || (end.value() >= huge && node.assume_zero(max(x.dim(axis) - end, 0)));
    if (to_end || start.value() >= 0 || end.value() < 0) {
      return slice_forward(x, axis, start.value(), to_end ? endless : end.value(), given_step.value());
    }
  }
  const Dim size = x.dim(axis), step = max(min(given_step, int64_t{1} << 40), -(int64_t{1} << 40));
  const Dim highest = size + if_negative(step, -1, 0);
  const Dim first = resolve_bound(node, start, size, 0, highest);
  const Dim last = resolve_bound(node, end, size, if_negative(step, -1, 0), highest);
  const bool computed = !start.is_static() || !end.is_static();
  if (step == 1 && (first == 0 || (computed && node.assume_zero(min(last - first, 0))))) {
    return slice(x, axis, first, last - first);
  }
  return slice(x, axis, first, step_count(node, last - first, step), step);
}

Value slice_axes(OnnxNode& node) {
  Value x = node.input(0);
  const bool by_attributes = node.opset() < 10;
  const Dims starts = by_attributes ? to_dims(node.attribute<Ints>("starts")) : node.sizes(node.input(1));
  const Dims ends = by_attributes ? to_dims(node.attribute<Ints>("ends")) : node.sizes(node.input(2));
  Ints axes = integers_of(node, "axes", 3).value_or(axis_range(0, static_cast<int>(starts.size())));
  const Dims steps = node.has_input(4) ? node.sizes(node.input(4)) : Dims(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "there must be as many starts {} as ends {}, axes {} and steps {}", starts, ends, axes, steps);
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    require(std::ranges::count(axes, axes[i]) == 1, "an axis is repeated in {}", axes);
    x = slice_axis(node, x, static_cast<int>(axes[i]), starts[i], ends[i], steps[i]);
  }
  return x;
}

Dims split_sizes(OnnxNode& node, const Dim& total) {
  if (node.has_input(1)) return node.shape(node.input(1));
  if (Ints given = node.attribute("split", Ints()); !given.empty()) return to_dims(given);
  const int count = node.output_count();
  require(count > 0 && node.attribute("num_outputs", count) == count, "num_outputs must count the outputs");
  if (node.opset() < 18) return Dims(count, floor_div(total, count));
  Dims parts(count, ceil_div(total, count));
  parts.back() = total - parts.front() * (count - 1);
  return parts;
}

Values split(OnnxNode& node) {
  const Value x = node.input(0);
  const int axis = node.axis_attribute("axis", 0, x);
  const Dims lengths = split_sizes(node, x.dim(axis));
  require(std::ssize(lengths) == node.output_count(), "has {} outputs for the parts {}", node.output_count(), lengths);
  Values parts;
  Dim start = 0;
  for (const Dim& length : lengths) {
    parts.push_back(slice(x, axis, start, length));
    start = start + length;
  }
  node.require_equal(start, x.dim(axis), "the parts' total and the axis");
  return parts;
}

Value concatenate(OnnxNode& node) {
  Values parts = node.inputs();
  require(node.opset() < 4 || node.has_attribute("axis"), "the attribute \"axis\" is missing");
  // As in PyTorch and ONNX Runtime, an empty part need not match the others.
  const auto is_empty = [](Value part) { return product(part.shape()) == 0; };
  if (const auto full = std::ranges::find_if_not(parts, is_empty); full != parts.end()) {
    require(parts[0].dtype() == full->dtype(), "element types must match: {} and {}", parts[0], *full);
    const int axis = node.axis_attribute("axis", 1, *full), rank = full->rank();
    std::erase_if(parts, [&](Value part) { return is_empty(part) && (part.rank() != rank || part.dim(axis) == 0); });
  }
  return concat(parts, node.axis_attribute("axis", 1, parts.empty() ? node.input(0) : parts[0]));
}

Value pad_axes(OnnxNode& node) {
  const Value x = node.input(0);
  constexpr PadMode modes[] = {PadMode::constant, PadMode::edge, PadMode::reflect, PadMode::wrap};
  const PadMode mode = modes[node.choice("mode", {"constant", "edge", "reflect", "wrap"})];
  const Dims amounts = node.opset() < 11 ? to_dims(node.attribute<Ints>("pads")) : node.sizes(node.input(1));
  const Ints axes = node.has_input(3) ? node.integers(node.input(3)) : axis_range(0, x.rank());
  require(amounts.size() == 2 * axes.size(), "needs two amounts for each of {} axes, not {}", axes.size(), amounts);
  Dims before(x.rank(), 0), after = before, front_cuts = before, back_cuts = before;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = normalize_axis(axes[i], x.rank());
    const Dim &front = amounts[i], &back = amounts[i + axes.size()];
    // A negative amount cuts elements off.
    front_cuts[axis] = node.assume_zero(min(front, 0)) ? 0 : -min(front, 0);
    back_cuts[axis] = node.assume_zero(min(back, 0)) ? 0 : -min(back, 0);
    before[axis] = front + front_cuts[axis];
    after[axis] = back + back_cuts[axis];
  }
  const bool has_fill = node.has_input(2) && product(node.input(2).shape()) != 0;
  const double old_fill = node.opset() < 11 ? node.attribute("value", 0.f) : 0;
  const Term fill = has_fill ? Term(node.scalar_input(2)) : Term(old_fill);
  const auto cut = [&](Value y) {
    for (int axis = 0; axis < y.rank(); ++axis)
      y = slice(y, axis, front_cuts[axis], y.dim(axis) - front_cuts[axis] - back_cuts[axis]);
    return y;
  };
  // A cut may reach into the constant at the other end, while the other modes repeat only what remains.
  return mode == PadMode::constant ? cut(pad(x, before, after, mode, fill)) : pad(cut(x), before, after, mode, fill);
}

constexpr OnnxOp operators[] = {
    {"Concat", 1, concatenate},
    {"Constant", 1, literal},
    {"ConstantOfShape", 9, constant_of_shape},
    {"DepthToSpace", 1, depth_to_space},
    {"Expand", 8, expand},
    {"EyeLike", 9, eye_like},
    {"Flatten", 1, flatten},
    {"Identity", 1, identity},
    {"Pad", 2, pad_axes},
    {"Range", 11, range},
    {"Reshape", 1, reshape_to},
    {"Shape", 1, shape_of},
    {"Size", 1, count_of},
    {"Slice", 1, slice_axes},
    {"SpaceToDepth", 1, space_to_depth},
    {"Split", 2, split},
    {"Squeeze", 1, squeeze_axes},
    {"Tile", 6, tile},
    {"Transpose", 1, permute},
    {"Unsqueeze", 1, unsqueeze_axes},
};

}  // namespace

OnnxOps shape_operators() { return operators; }

}  // namespace camshaft::onnx
