#include "plan/views.h"

namespace camshaft {
namespace {

Operand with_layout(Operand operand, Dims shape, Dims strides) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  operand.is_weight = operand.is_weight && is_static(shape) && is_static(strides) && operand.offset.is_static();
  operand.shape = std::move(shape);
  operand.strides = std::move(strides);
  return operand;
}

/// Evenly spaced elements.
struct Run {
  Dim size, stride;
};

/// The operand's axes, merged wherever they can be.
std::vector<Run> runs_of(const Operand& operand) {
  std::vector<Run> runs;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    const Run run{operand.shape[axis], operand.strides[axis]};
    if (run.size == 1) continue;
    if (!runs.empty() && runs.back().stride == run.stride * run.size)
      runs.back() = {runs.back().size * run.size, run.stride};
    else
      runs.push_back(run);
  }
  return runs;
}

std::optional<Operand> reshape_operand(const Operand& operand, const Dims& shape) {
  std::vector<Run> runs = runs_of(operand);
  Dims strides = dense_strides(shape);
  if (operand.is_dense()) return with_layout(operand, shape, strides);
  if (runs.size() == 1) {
    for (Dim& stride : strides) stride = stride * runs[0].stride;
    return with_layout(operand, shape, strides);
  }
  // Each new axis has to lie within one run.
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    const auto rest = runs.empty() ? std::nullopt : exact_quotient(runs.back().size, shape[axis]);
    if (!rest) return std::nullopt;
    strides[axis] = runs.back().stride;
    runs.back() = {*rest, strides[axis] * shape[axis]};
    if (*rest == 1) runs.pop_back();
  }
  return runs.empty() ? std::optional(with_layout(operand, shape, strides)) : std::nullopt;
}

Operand slice_operand(Operand operand, const Slice& slice) {
  Dims strides = operand.strides;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    operand.offset = operand.offset + slice.starts[axis] * strides[axis];
    if (slice.sizes[axis] != 1) strides[axis] = strides[axis] * slice.steps[axis];
  }
  return with_layout(std::move(operand), slice.sizes, strides);
}

}  // namespace

Operand dense_operand(int buffer, DType dtype, const Dims& shape) {
  return with_layout({.buffer = buffer, .dtype = dtype}, shape, dense_strides(shape));
}

Operand broadcast_operand(Operand operand, const Dims& shape) {
  const size_t added = shape.size() - operand.shape.size();
  Dims strides(shape.size(), 0);
  for (int axis = 0; axis < operand.rank(); ++axis) {
    const Dim &size = operand.shape[axis], &stride = operand.strides[axis];
    strides[added + axis] = size == shape[added + axis] ? stride : if_zero(size - 1, 0, stride);
  }
  return with_layout(std::move(operand), shape, strides);
}

std::optional<Operand> view_operand(const Operand& operand, const Node& view) {
  if (const auto* reshape = view.as<Reshape>()) return reshape_operand(operand, reshape->shape);
  if (const auto* slice = view.as<Slice>()) return slice_operand(operand, *slice);
  if (const auto* broadcast = view.as<Broadcast>()) return broadcast_operand(operand, broadcast->shape);
  Dims strides;
  for (const int64_t axis : view.as<Transpose>()->order) strides.push_back(operand.strides[axis]);
  return with_layout(operand, view.types[0].shape, strides);
}

}  // namespace camshaft
