#include "passes/affine.h"

#include <algorithm>

#include "passes/match.h"
#include "reference/known.h"

namespace camshaft::passes {
namespace {

constexpr int max_depth = 8;

/// How much further a formula may be followed. Tensors wrap where sizes overflow, so its numbers must stay small.
struct Room {
  int depth = max_depth;
  int64_t magnitude = INT32_MAX;

  bool holds(int64_t number) const { return number >= -magnitude && number <= magnitude; }
};

std::optional<Affine> analyse(Value value, Room room);

std::optional<Affine> from_constant(const Tensor& tensor, Room room) {
  const Ints values = to_ints(tensor), strides = dense_strides(tensor.shape());
  if (values.empty() || !std::all_of(values.begin(), values.end(), [&](int64_t v) { return room.holds(v); }))
    return std::nullopt;
  Affine result{values[0], Dims(tensor.rank(), 0)};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t size = tensor.shape()[axis], stride = strides[axis];
    if (size == 1) continue;
    const int64_t step = values[stride] - values[0];
    for (int64_t i = stride; i < std::ssize(values); ++i)
      if (i / stride % size > 0 && values[i] != values[i - stride] + step) return std::nullopt;
    result.steps[axis] = step;
  }
  return result;
}

/// An operand, broadcast to `shape`.
std::optional<Affine> analyse_operand(Value value, const Dims& shape, Room room) {
  std::optional<Affine> result = analyse(value, room);
  if (!result) return result;
  const Dims own = with_rank(value.shape(), static_cast<int>(shape.size()));
  result->steps.insert(result->steps.begin(), shape.size() - value.rank(), 0);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (result->steps[axis] != 0 && own[axis] != shape[axis]) return std::nullopt;  // It may turn out to be 1.
  return result;
}

Affine scaled(Affine affine, const Dim& factor) {
  affine.offset = affine.offset * factor;
  for (Dim& step : affine.steps) step = step * factor;
  return affine;
}

/// `first * a + second * b`, for the two inputs of `value`.
std::optional<Affine> combine_inputs(Value value, int first, int second, Room room) {
  const auto a = analyse_operand(value.input(0), value.shape(), room);
  const auto b = a ? analyse_operand(value.input(1), value.shape(), room) : std::nullopt;
  if (!a || !b) return std::nullopt;
  Affine result = scaled(*a, first);
  result.offset = result.offset + b->offset * second;
  for (size_t axis = 0; axis < result.steps.size(); ++axis)
    result.steps[axis] = result.steps[axis] + b->steps[axis] * second;
  return result;
}

std::optional<Affine> from_product(Value value, Room room) {
  for (const int side : {0, 1}) {
    const auto factor = is_all_ones(value.input(side).shape()) ? analyse(value.input(side), room) : std::nullopt;
    if (!factor) continue;
    if (factor->offset.is_static()) room.magnitude /= std::max<int64_t>(1, std::abs(factor->offset.value()));
    const auto other = analyse_operand(value.input(1 - side), value.shape(), room);
    return other ? std::optional(scaled(*other, factor->offset)) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<Affine> from_view(Value view, Room room) {
  const Value x = view.input(0);
  if (view.as<Broadcast>()) return analyse_operand(x, view.shape(), room);
  const auto inner = analyse(x, room);
  if (!inner) return std::nullopt;
  if (const auto* op = view.as<Transpose>()) return Affine{inner->offset, permuted(inner->steps, op->order)};
  Affine result{inner->offset, Dims(view.rank(), 0)};
  if (const auto* op = view.as<Slice>()) {
    for (int axis = 0; axis < view.rank(); ++axis) {
      result.offset = result.offset + op->starts[axis] * inner->steps[axis];
      if (op->sizes[axis] != 1) result.steps[axis] = op->steps[axis] * inner->steps[axis];
    }
    return result;
  }
  const auto groups = group_axes(x.shape(), view.shape());
  if (!groups) return std::nullopt;
  for (const AxisGroup& group : *groups) {
    auto step = merged_step(*inner, x.shape(), group.from);
    if (!step) return std::nullopt;
    for (auto axis = group.to.rbegin(); axis != group.to.rend(); ++axis) {
      result.steps[*axis] = *step;
      step = *step * view.shape()[*axis];
    }
  }
  return result;
}

std::optional<Affine> analyse(Value value, Room room) {
  if ((value.dtype() != DType::i64 && value.dtype() != DType::i32) || --room.depth < 0) return std::nullopt;
  if (const auto* op = value.as<Constant>()) return from_constant(op->value, room);
  if (const auto* op = value.as<Iota>()) return Affine{0, {op->count == 1 ? 0 : 1}};
  if (const auto* op = value.as<Sizes>(); op != nullptr && op->values.size() == 1)
    return Affine{op->values[0], Dims(value.rank(), 0)};
  if (value.node().op_class() == OpClass::view) return from_view(value, room);
  if (value.as<Cast>()) {
    if (value.dtype() == DType::i32) room.magnitude = std::min(room.magnitude, max_plain_term);
    return analyse(value.input(0), room);
  }
  if (value.dtype() != DType::i64) return std::nullopt;
  if (applies(value, Function::add)) return combine_inputs(value, 1, 1, room);
  if (applies(value, Function::sub)) return combine_inputs(value, 1, -1, room);
  return applies(value, Function::mul) ? from_product(value, room) : std::nullopt;
}

}  // namespace

std::optional<Affine> as_affine(Value value) { return analyse(value, {}); }

std::optional<Affine> column_as_affine(Value value, int64_t column) {
  const Values& parts = value.node().inputs;
  std::optional<Affine> result;
  if (const auto* table = value.as<Constant>()) {
    Shape shape = table->value.shape();
    shape.back() = 1;
    result = from_constant(copy_strided(table->value, shape, dense_strides(table->value.shape()), column), {});
  } else if (const auto* joined = value.as<Concat>(); joined != nullptr && joined->axis == value.rank() - 1) {
    if (std::all_of(parts.begin(), parts.end(), [](Value part) { return part.dim(-1) == 1; }))
      result = as_affine(parts[column]);
  } else if (value.dim(-1) == 1) {
    result = as_affine(value);
  }
  if (result) result->steps.pop_back();
  return result;
}

std::optional<Affine> margin_of(Value comparison) {
  const bool strict = applies(comparison, Function::less);
  if (!strict && !applies(comparison, Function::less_equal)) return std::nullopt;
  auto margin = combine_inputs(comparison, -1, 1, {});
  if (margin && strict) margin->offset = margin->offset - 1;
  return margin;
}

Affine opposite(Affine margin) {
  margin = scaled(std::move(margin), -1);
  margin.offset = margin.offset - 1;
  return margin;
}

std::optional<Dim> merged_step(const Affine& affine, const Dims& shape, const Ints& axes) {
  for (size_t i = 1; i < axes.size(); ++i)
    if (affine.steps[axes[i - 1]] != affine.steps[axes[i]] * shape[axes[i]]) return std::nullopt;
  return axes.empty() ? 1 : affine.steps[axes.back()];
}

bool is_never_negative(const Affine& affine, const Dims& shape) {
  Dim least = affine.offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (affine.steps[axis].lowest() >= 0) continue;
    if (affine.steps[axis].highest() > 0) return false;
    least = least + affine.steps[axis] * (shape[axis] - 1);
  }
  return least.lowest() >= 0;
}

}  // namespace camshaft::passes
