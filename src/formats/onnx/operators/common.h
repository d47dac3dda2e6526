// What several families of operators share.
#pragma once

#include <algorithm>
#include <limits>

#include "formats/onnx/operator.h"

namespace camshaft::onnx {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// first, first + 1, ... end - 1.
inline Ints axis_range(int first, int end) {
  Ints axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

/// The sizes of the axes from `first` up to `end`.
inline Dims sizes_between(Value x, int first, int end) { return {x.shape().begin() + first, x.shape().begin() + end}; }

inline Dims joined(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline void require_rank(Value x, int rank) { require(x.rank() == rank, "{} must have rank {}", x, rank); }
inline void require_rank_from(Value x, int rank) { require(x.rank() >= rank, "{} must have rank {} or more", x, rank); }

/// Floats of under 32 bits as f32, so that a formula of several steps rounds only once.
inline Value widen(Value x) { return is_floating(x.dtype()) && bits_of(x.dtype()) < 32 ? cast(x, DType::f32) : x; }

/// A vector, shaped to broadcast along `axis` of a tensor of rank `rank`.
inline Value along_axis(Value vector, int axis, int rank) {
  Dims shape(rank - axis, 1);
  shape[0] = product(vector.shape());
  return reshape(vector, shape);
}

/// The i64 index along `axis` of each element of `x`, in a shape that broadcasts to it.
inline Value positions(Value x, int axis) { return along_axis(iota(x.graph(), x.dim(axis)), axis, x.rank()); }

inline Value is_nan(Value x) { return logical_not(equal(x, x)); }

/// Optional integers that are an attribute in older opsets and an input in newer ones.
inline std::optional<Ints> integers_of(OnnxNode& node, std::string_view attribute, int input) {
  if (node.has_input(input)) return node.integers(node.input(input));
  return node.has_attribute(attribute) ? std::optional(node.attribute<Ints>(attribute)) : std::nullopt;
}

/// x - log(sum(exp(x))) along `axis`.
Value log_softmax(Value x, int axis);

/// Turns pairs of the leading features of heads[batch, length, heads, size] by angles[batch or 1, length, pairs].
Value rotate_pairs(Value heads, Value cosines, Value sines, bool interleaved);

/// Reads `strides`, `dilations`, `pads` and `auto_pad`, for a window of `size` over spatial axes of `extents`.
Window read_window(OnnxNode& node, const Dims& extents, const Dims& size);
/// ONNX's Conv without its bias, by the node's attributes. The arguments are channels-first, the result channels-last.
Value convolve_to_channels_last(OnnxNode& node, Value x, Value filters);
/// ONNX's AveragePool by the node's attributes, of a value in the shape of its first input.
Value average_windows(OnnxNode& node, Value input);

}  // namespace camshaft::onnx
