// Operators that give an image another size.
#include <cmath>

#include "formats/onnx/operators/interpolation.h"

namespace camshaft::onnx {
namespace {

enum class Mapping : uint8_t {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_crop_and_resize,
  tf_half_pixel_for_nn
};
enum class Rounding : uint8_t { prefer_floor, prefer_ceil, floor, ceil, by_direction };

struct ResizeSettings {
  Filter filter = Filter::nearest;
  Mapping mapping = Mapping::asymmetric;
  Rounding rounding = Rounding::by_direction;
  double cubic_a = -0.75, extrapolation = 0;
  bool exclude_outside = false, antialias = false;
};

/// How one axis changes. The values are f32 scalars.
struct Stretch {
  int axis;
  Dim from, to;
  Value scale;
  bool exact;  ///< Whether `to` is known to be `from * scale`, with nothing rounded away.
  Value crop_start, crop_end;
};

/// The elements of a vector, as scalars. Looking through joins keeps those that are known apart from the rest.
Values elements_of(OnnxNode& node, Value vector) {
  constexpr int64_t max_elements = 64;
  Values elements;
  if (with_rank(vector, 1).as<Concat>() != nullptr && vector.dim(0) != 0) {
    for (const Value part : vector.node().inputs) {
      for (const Value element : elements_of(node, part)) elements.push_back(element);
      require(std::ssize(elements) <= max_elements, "{} has too many elements", vector);
    }
    return elements;
  }
  const int64_t count = node.specialize(vector.dim(0));
  require(count <= max_elements, "{} has too many elements", vector);
  for (int64_t i = 0; i < count; ++i) elements.push_back(pick(vector, 0, i));
  return elements;
}

Dim whole_size(OnnxNode& node, Value number) { return node.shape(cast(number, DType::i64))[0]; }

Stretch stretch_by(OnnxNode& node, int axis, const Dim& from, Value scale) {
  scale = cast(scale, DType::f32);
  if (const Tensor known = node.known(scale)) {
    // Scales such as 2 and 0.75 multiply exactly, which keeps a dynamic size an expression.
    constexpr int64_t denominator = 256;
    const double factor = to_doubles(known)[0], numerator = factor * denominator;
    require(factor > 0 && factor < 0x1p31, "a scale must be positive and finite, not {}", factor);
    if (numerator == std::floor(numerator)) {
      const Dim scaled = from * static_cast<int64_t>(numerator), to = floor_div(scaled, denominator);
      return {axis, from, to, scale, to * denominator == scaled};
    }
  }
  return {axis, from, whole_size(node, size_as(node.graph(), DType::f32, from) * scale), scale, false};
}

Stretch stretch_to(OnnxNode& node, int axis, const Dim& from, Value size) {
  Dim to = node.shape(size)[0];
  // Exporters write out the batch size that they traced with.
  if (axis == 0 && to.is_static() && !from.is_static() && node.assume_zero(to - from)) to = from;
  Graph& graph = node.graph();
  return {axis, from, to, size_as(graph, DType::f32, to) / size_as(graph, DType::f32, from), true};
}

void keep_aspect_ratio(OnnxNode& node, std::vector<Stretch>& stretches, Function choose) {
  Value scale;
  for (const Stretch& stretch : stretches) scale = scale ? apply(choose, scale, stretch.scale) : stretch.scale;
  for (Stretch& stretch : stretches) {
    stretch.to = whole_size(node, size_as(node.graph(), DType::f32, stretch.from) * scale + 0.5);
    stretch.scale = scale;
    stretch.exact = false;
  }
}

/// Where each element of the result lies in the input.
Value source_places(OnnxNode& node, const Stretch& stretch, Mapping mapping) {
  Graph& graph = node.graph();
  const Value i = iota_as(graph, DType::f32, stretch.to), scale = stretch.scale;
  const Value from = size_as(graph, DType::f32, stretch.from), to = size_as(graph, DType::f32, stretch.to);
  const Value centered = (i + 0.5) / scale - 0.5;
  const Value span = to - 1, several = greater(to, 1);
  switch (mapping) {
    case Mapping::half_pixel: return centered;
    case Mapping::half_pixel_symmetric: return from / 2 * (1 - to / (from * scale)) + centered;
    case Mapping::pytorch_half_pixel: return where(several, centered, 0.0);
    case Mapping::align_corners: return where(several, i * (from - 1) / span, 0.0);
    case Mapping::asymmetric: return i / scale;
    case Mapping::tf_half_pixel_for_nn: return (i + 0.5) / scale;
    default:
      const Value start = stretch.crop_start, end = stretch.crop_end;
      return where(several, start * (from - 1) + i * (end - start) * (from - 1) / span, (start + end) / 2 * (from - 1));
  }
}

Value round_places(Value places, Rounding rounding, Value scale) {
  switch (rounding) {
    case Rounding::prefer_floor: return apply(Function::ceil, places - 0.5);
    case Rounding::prefer_ceil: return floor(places + 0.5);
    case Rounding::floor: return floor(places);
    case Rounding::ceil: return apply(Function::ceil, places);
    default: return where(less(scale, 1), apply(Function::ceil, places), floor(places));
  }
}

/// How many times each element is repeated, if that is all that happens to the axis.
std::optional<Dim> repeats_of(const Stretch& stretch, const ResizeSettings& settings) {
  if (!stretch.exact || settings.mapping == Mapping::tf_crop_and_resize) return std::nullopt;
  const bool rounds_down = settings.rounding == Rounding::floor || settings.rounding == Rounding::by_direction;
  const bool from_corner = settings.mapping == Mapping::asymmetric || settings.mapping == Mapping::tf_half_pixel_for_nn;
  const bool from_center = settings.mapping <= Mapping::pytorch_half_pixel;
  const bool repeats = settings.filter == Filter::nearest &&
                       (from_corner ? rounds_down : from_center && settings.rounding <= Rounding::prefer_ceil);
  if (stretch.to == stretch.from && (repeats || settings.mapping != Mapping::tf_half_pixel_for_nn)) return 1;
  return repeats && stretch.from != 0 ? exact_quotient(stretch.to, stretch.from) : std::nullopt;
}

Value interpolate_axis(OnnxNode& node, Value x, int axis, Value places, const Stretch& stretch,
                       const ResizeSettings& settings) {
  Dim reach = reach_of(settings.filter);
  Value scale;
  if (settings.antialias) {
    scale = minimum(stretch.scale, 1);
    if (stretch.to != 0) reach = whole_size(node, apply(Function::ceil, reach_of(settings.filter) / scale));
  }
  auto [indices, weights] = filter_taps(places, settings.filter, settings.cubic_a, reach, scale);
  const Value inside = clamp_indices(indices, stretch.from);
  if (settings.exclude_outside) weights = where(equal(indices, inside), weights, 0.0);
  if (settings.exclude_outside || settings.antialias) weights = weights / reduce(Reduction::sum, weights, {0});
  Dims shape(x.rank() + 1, 1);
  shape[axis] = 2 * reach;
  shape[axis + 1] = stretch.to;
  x = cast(x, working_type(x));
  return weighted_sum(gather(x, inside, axis), reshape(cast(weights, x.dtype()), shape), axis);
}

/// Repeats every element along each axis, which takes only views.
Value repeat_elements(Value x, const Dims& repeats) {
  Dims split, repeated, merged;
  for (int axis = 0; axis < x.rank(); ++axis) {
    split.push_back(x.dim(axis));
    repeated.push_back(x.dim(axis));
    merged.push_back(x.dim(axis) * repeats[axis]);
    if (repeats[axis] == 1) continue;
    split.emplace_back(1);
    repeated.push_back(repeats[axis]);
  }
  return reshape(broadcast_to(reshape(x, split), repeated), merged);
}

Value resize_axes(OnnxNode& node, std::vector<Stretch> stretches, const ResizeSettings& settings) {
  std::erase_if(stretches, [&](const Stretch& stretch) { return repeats_of(stretch, settings) == Dim(1); });
  Value x = node.input(0), outside;
  const DType dtype = x.dtype();
  // An image is resized with its channels last, as the convolutions around it have them.
  const bool is_image = x.rank() > 2 && !stretches.empty() &&
                        std::ranges::all_of(stretches, [](const Stretch& stretch) { return stretch.axis > 1; });
  if (is_image) x = channels_last(x);
  Dims repeats(x.rank(), 1);
  for (const Stretch& stretch : stretches) {
    const int axis = is_image ? stretch.axis - 1 : stretch.axis;
    if (const std::optional<Dim> count = repeats_of(stretch, settings)) {
      repeats[axis] = *count;
      continue;
    }
    const Value places = source_places(node, stretch, settings.mapping);
    if (settings.filter == Filter::nearest) {
      const Value indices = cast(round_places(places, settings.rounding, stretch.scale), DType::i64);
      x = gather(x, clamp_indices(indices, stretch.from), axis);
    } else {
      x = interpolate_axis(node, x, axis, places, stretch, settings);
    }
    if (settings.mapping != Mapping::tf_crop_and_resize) continue;
    const Value last = size_as(node.graph(), DType::f32, stretch.from - 1);
    const Value beyond = along_axis(logical_or(less(places, 0), greater(places, last)), axis, x.rank());
    outside = outside ? logical_or(outside, beyond) : beyond;
  }
  x = repeat_elements(outside ? where(outside, settings.extrapolation, x) : x, repeats);
  if (x.dtype() != dtype) x = restore_type(x, dtype);
  return is_image ? channels_first(x) : x;
}

/// The elements of an input that is left out if it is empty, of which there must be `count`.
Values list_input(OnnxNode& node, int index, size_t count) {
  Values elements = node.has_input(index) ? elements_of(node, node.input(index)) : Values();
  if (!elements.empty()) require(elements.size() == count, "{} must have {} elements", node.input(index), count);
  return elements;
}

Ints resized_axes(OnnxNode& node) {
  const int rank = node.input(0).rank();
  Ints axes;
  for (const int64_t given : node.attribute("axes", Ints())) {
    require(std::ranges::count(axes, normalize_axis(given, rank)) == 0, "axis {} is repeated", given);
    axes.push_back(normalize_axis(given, rank));
  }
  return axes.empty() ? axis_range(0, rank) : axes;
}

Value resize(OnnxNode& node) {
  const ResizeSettings settings{.filter = static_cast<Filter>(node.choice("mode", {"nearest", "linear", "cubic"})),
                                .mapping = static_cast<Mapping>(node.choice(
                                    "coordinate_transformation_mode",
                                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                     "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"})),
                                .rounding = static_cast<Rounding>(node.choice(
                                    "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
                                .cubic_a = node.attribute("cubic_coeff_a", -0.75),
                                .extrapolation = node.attribute("extrapolation_value", 0.0),
                                .exclude_outside = node.attribute("exclude_outside", false),
                                .antialias = node.attribute("antialias", false)};
  const size_t policy = node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const Ints axes = resized_axes(node);
  const Values scales = list_input(node, 2, axes.size()), lengths = list_input(node, 3, axes.size());
  require(scales.empty() != lengths.empty(), "needs either scales or sizes");
  const bool crops = settings.mapping == Mapping::tf_crop_and_resize;
  const Values crop = crops ? list_input(node, 1, 2 * axes.size()) : Values();
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const Dim from = node.input(0).dim(axis);
    Stretch& stretch = stretches.emplace_back(scales.empty() ? stretch_to(node, axis, from, lengths[i])
                                                             : stretch_by(node, axis, from, scales[i]));
    stretch.crop_start = crop.empty() ? scalar_like(stretch.scale, 0) : cast(crop[i], DType::f32);
    stretch.crop_end = crop.empty() ? scalar_like(stretch.scale, 1) : cast(crop[axes.size() + i], DType::f32);
  }
  if (policy != 0 && scales.empty()) keep_aspect_ratio(node, stretches, policy == 1 ? Function::min : Function::max);
  return resize_axes(node, stretches, settings);
}

/// Upsample, and the first Resize.
Value upsample(OnnxNode& node) {
  const Value x = node.input(0);
  const bool nearest = node.choice("mode", {"nearest", "linear", "bilinear"}) == 0;
  const Value given =
      node.opset() < 9 ? vector_constant(node.graph(), node.attribute<std::vector<double>>("scales")) : node.input(1);
  const Values scales = elements_of(node, given);
  require(std::ssize(scales) == x.rank(), "needs a scale for each axis of {}, but has {}", x, scales.size());
  std::vector<Stretch> stretches;
  stretches.reserve(scales.size());
  for (int axis = 0; axis < x.rank(); ++axis) stretches.push_back(stretch_by(node, axis, x.dim(axis), scales[axis]));
  return resize_axes(node, stretches, {.filter = nearest ? Filter::nearest : Filter::linear});
}

Value center_crop_pad(OnnxNode& node) {
  Value x = node.input(0);
  const Ints axes = resized_axes(node);
  const Dims lengths = node.shape(with_shape(node.input(1), {axes.size()}));
  Dims before(x.rank(), 0), after = before;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const Dim kept = min(x.dim(axis), lengths[i]);
    x = slice(x, axis, floor_div(x.dim(axis) - kept, 2), kept);
    before[axis] = floor_div(lengths[i] - kept, 2);
    after[axis] = lengths[i] - kept - before[axis];
  }
  return pad(x, before, after);
}

constexpr OnnxOp operators[] = {
    {"CenterCropPad", 18, center_crop_pad},
    {"Resize", 10, upsample},
    {"Resize", 11, resize},
    {"Upsample", 7, upsample},
};

}  // namespace

OnnxOps resize_operators() { return operators; }

}  // namespace camshaft::onnx
