// Integer tensors that are linear in their own position, as exporters' position ids and mask indices are.
#pragma once

#include "graph/graph.h"

namespace camshaft::passes {

/// Element `index` is `offset + sum(index * steps)`. The step of an axis of size 1 is 0.
struct Affine {
  Dim offset;
  Dims steps;
};

std::optional<Affine> as_affine(Value value);
/// Column `column` of the last axis, which has no step in the result.
std::optional<Affine> column_as_affine(Value value, int64_t column);
/// For an ordering of integers, a tensor of its shape that is zero or more exactly where it holds.
std::optional<Affine> margin_of(Value comparison);
/// The margin of the opposite comparison.
Affine opposite(Affine margin);

/// The one step that walks `axes` in row-major order, if there is one.
std::optional<Dim> merged_step(const Affine& affine, const Dims& shape, const Ints& axes);
/// Whether it is certain that no element is below zero.
bool is_never_negative(const Affine& affine, const Dims& shape);

}  // namespace camshaft::passes
