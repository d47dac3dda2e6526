// Operators that read an image at computed places: Resize, GridSample, DeformConv and their relatives. Places and
// weights are ordinary nodes, which fold where sizes are static, and the reading is done by gathers.
#include <cmath>

#include "formats/onnx/operators/compose.h"

namespace camshaft::onnx {
namespace {

// ---- Interpolation along one axis ----

/// In the order of the attribute's options.
enum class Filter : uint8_t { nearest, linear, cubic };

/// The type that an image of this type is interpolated in.
DType working_type(Value x) { return x.dtype() == DType::f64 ? DType::f64 : DType::f32; }

/// The elements that a place reads, and their weights, along a new first axis.
struct Taps {
  Value indices, weights;
};

/// `cubic_a` is the free coefficient of Keys's kernel. A `scale` below 1, if there is one, widens the filter to `reach`
/// elements on each side.
Taps filter_taps(Value places, Filter filter, double cubic_a, const Dim& reach, Value scale = {}) {
  Graph& graph = places.graph();
  const Value steps = iota_as(graph, places.dtype(), 2 * reach) - size_as(graph, places.dtype(), reach - 1);
  const Value taps = floor(places) + along_axis(steps, 0, places.rank() + 1);
  const Value d = scale ? abs(taps - places) * scale : abs(taps - places);
  if (filter == Filter::linear) return {cast(taps, DType::i64), maximum(1 - d, 0)};
  const Value inner = ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1, outer = (((d - 5) * d + 8) * d - 4) * cubic_a;
  return {cast(taps, DType::i64), where(less_equal(d, 1), inner, where(less(d, 2), outer, 0.0))};
}

int reach_of(Filter filter) { return filter == Filter::cubic ? 2 : 1; }

Value clamp_indices(Value indices, const Dim& size) { return clamp(indices, 0, size_value(indices.graph(), size - 1)); }

/// The sum of `values * weights` over one axis. A few terms are written out, so that they fuse into one pass.
Value weighted_sum(Value values, Value weights, int axis) {
  constexpr int64_t max_terms = 8;
  const Dim count = values.dim(axis);
  if (count.highest() > max_terms || !count.is_static())
    return reduce(Reduction::sum, values * weights, {axis}, KeepDims::no);
  Value sum;
  for (int64_t i = 0; i < count.value(); ++i) sum = plus_optional(pick(values, axis, i) * pick(weights, axis, i), sum);
  return sum;
}

/// Back from the working type. Integers round to the nearest.
Value restore_type(Value x, DType dtype) { return cast(is_floating(dtype) ? x : round(x), dtype); }

// ---- Resize ----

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
  Values elements;
  if (with_rank(vector, 1).as<Concat>() != nullptr) {
    for (const Value part : vector.node().inputs) {
      for (const Value element : elements_of(node, part)) elements.push_back(element);
    }
    return elements;
  }
  const int64_t count = node.specialize(vector.dim(0));
  require(count <= 64, "{} has too many elements", vector);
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

// ---- Sampling at places that are data ----

enum class Border : uint8_t { zeros, edge, reflect_about_edge, reflect_about_center };

/// The elements that stand for these, in an axis that has gained a zero at each end if that is its border.
Value within_border(Value indices, const Dim& size, Border border) {
  Graph& graph = indices.graph();
  if (border == Border::zeros) return clamp(indices, -1, size_value(graph, size)) + 1;
  if (border == Border::edge) return clamp_indices(indices, size);
  const Dim period = border == Border::reflect_about_edge ? 2 * size : 2 * size - 2;
  const Value phase = apply(Function::mod, indices, size_value(graph, max(period, 1)));
  return minimum(phase, size_value(graph, border == Border::reflect_about_edge ? period - 1 : period) - phase);
}

/// x[N, C, spatial...] at places[N, P], which are in elements and given for each spatial axis. The result is
/// [N, P, C], in the working type.
Value sample(Value x, const Values& places, Filter filter, Border border) {
  const Dim batch = x.dim(0), count = places[0].dim(1);
  Dims margins(x.rank(), border == Border::zeros ? 1 : 0);
  margins.front() = margins.back() = 0;
  const Value image = pad(channels_last(cast(x, working_type(x))), margins, margins);
  // Every tap so far is paired with every tap of the next axis.
  Value rows = reshape(iota(x.graph(), batch), {1, batch, 1}), weights;
  for (int axis = 0; axis < std::ssize(places); ++axis) {
    const Taps taps = filter == Filter::nearest ? Taps{unsqueeze(cast(round(places[axis]), DType::i64), {0}), {}}
                                                : filter_taps(places[axis], filter, -0.75, reach_of(filter));
    const Dims paired = {rows.dim(0) * taps.indices.dim(0), batch, count};
    const Value starts = unsqueeze(rows, {1}) * size_value(x.graph(), image.dim(axis + 1));
    rows = reshape(starts + within_border(taps.indices, x.dim(axis + 2), border), paired);
    weights = weights ? reshape(unsqueeze(weights, {1}) * taps.weights, paired) : taps.weights;
  }
  const Dim pixels = product(std::span(image.shape()).first(x.rank() - 1));
  const Value values = gather(reshape(image, {pixels, x.dim(1)}), rows, 0);
  return weights ? weighted_sum(values, unsqueeze(cast(weights, values.dtype()), {3}), 0) : squeeze(values, {0});
}

Value grid_sample(OnnxNode& node) {
  const Value x = node.input(0);
  require_rank_from(x, 3);
  const Value grid = with_rank(node.input(1), x.rank());
  constexpr Filter filters[] = {Filter::linear, Filter::linear, Filter::nearest, Filter::cubic, Filter::cubic};
  const Filter filter = filters[node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})];
  const bool align = node.attribute("align_corners", false);
  auto border = static_cast<Border>(node.choice("padding_mode", {"zeros", "border", "reflection"}));
  if (border == Border::reflect_about_edge && align) border = Border::reflect_about_center;

  const int axes = x.rank() - 2;
  const Dims spatial(grid.shape().begin() + 1, grid.shape().end() - 1), result = joined({x.dim(0)}, spatial);
  const Value points =
      reshape(cast(with_shape(grid, joined(result, {axes})), working_type(grid)), {x.dim(0), product(spatial), axes});
  Values places;
  for (int axis = 0; axis < axes; ++axis) {
    // The grid lists the last axis first, and runs from -1 to 1.
    const Value shifted = pick(points, 2, axes - 1 - axis) + 1;
    const Value size = size_as(node.graph(), points.dtype(), x.dim(axis + 2));
    places.push_back(align ? shifted / 2 * (size - 1) : (shifted * size - 1) / 2);
  }
  const Value samples = restore_type(sample(x, places, filter, border), x.dtype());
  return channels_first(reshape(samples, joined(result, {x.dim(1)})));
}

Value affine_grid(OnnxNode& node) {
  const Dims size = node.shape(node.input(1));
  require(size.size() == 4 || size.size() == 5, "the size must have 4 or 5 elements, not {}", size.size());
  const int axes = static_cast<int>(size.size()) - 2;
  const bool align = node.attribute("align_corners", false);
  const Value theta = cast(with_shape(node.input(0), {size[0], axes, axes + 1}), working_type(node.input(0)));
  const auto column = [&](int index) {
    return reshape(pick(theta, 2, index), joined(joined({size[0]}, Dims(axes, 1)), {axes}));
  };
  Value grid;
  for (int index = 0; index < axes; ++index) {
    const Dim& length = size[axes + 1 - index];
    const Value doubled = iota_as(node.graph(), theta.dtype(), length) * 2 + (align ? 0 : 1);
    const Value places = doubled / size_as(node.graph(), theta.dtype(), align ? max(length - 1, 1) : length) - 1;
    grid = plus_optional(along_axis(places, axes - index, axes + 2) * column(index), grid);
  }
  return cast(grid + column(axes), node.input(0).dtype());
}

// ---- Sliding windows, spelled out ----

/// Windows of `size` over an image, as the attributes place them.
struct Windows {
  Windows(OnnxNode& node, const Dims& image, Dims given) : size(std::move(given)) {
    require(size.size() == image.size(), "a window of {} does not suit an image of {}", size, image);
    window = read_window(node, image, size);
    for (size_t axis = 0; axis < size.size(); ++axis) {
      padded.push_back(image[axis] + node.nonnegative(window.before[axis], "a pad") +
                       node.nonnegative(window.after[axis], "a pad"));
      counts.push_back(floor_div(padded[axis] - (size[axis] - 1) * window.dilations[axis] - 1, window.strides[axis]) +
                       1);
    }
  }

  /// Where each element of each window lies along one axis of the padded image, as [elements, windows].
  Value places(Graph& graph, int axis) const {
    const auto axes = static_cast<int>(size.size());
    const Value within =
        along_axis(iota(graph, size[axis]) * size_value(graph, window.dilations[axis]), axis, 2 * axes);
    const Value start =
        along_axis(iota(graph, counts[axis]) * size_value(graph, window.strides[axis]), axes + axis, 2 * axes);
    return reshape(broadcast_to(within + start, joined(size, counts)), {product(size), product(counts)});
  }

  Dims size, padded, counts;
  Window window;
};

Value col2im(OnnxNode& node) {
  Graph& graph = node.graph();
  const Value x = with_rank(node.input(0), 3);
  const Dims image = node.shape(node.input(1));
  const Windows windows(node, image, node.shape(node.input(2)));
  const Dim elements = product(windows.size), count = product(windows.counts);
  const Dims leading = {x.dim(0), floor_div(x.dim(1), max(elements, 1))}, flat = joined(leading, {elements * count});
  const Value updates = reshape(with_shape(x, {x.dim(0), leading[1] * elements, count}), flat);
  Value indices = windows.places(graph, 0);
  for (int axis = 1; axis < std::ssize(image); ++axis)
    indices = indices * size_value(graph, windows.padded[axis]) + windows.places(graph, axis);
  const Value zeros = full(graph, x.dtype(), joined(leading, {product(windows.padded)}), 0);
  indices = broadcast_to(reshape(indices, {elements * count}), flat);
  Value result = apply(ScatterElements{2, Combine::add}, {zeros, indices, updates});
  result = reshape(result, joined(leading, windows.padded));
  for (int axis = 0; axis < std::ssize(image); ++axis)
    result = slice(result, axis + 2, windows.window.before[axis], image[axis]);
  return result;
}

Value deform_conv(OnnxNode& node) {
  const Value x = node.input(0), filters = with_rank(node.input(1), x.rank());
  require_rank_from(x, 3);
  const Dims kernel = sizes_from(filters, 2);
  if (node.has_attribute("kernel_shape"))
    with_shape(filters, joined({filters.dim(0), filters.dim(1)}, to_dims(node.attribute<Ints>("kernel_shape"))));
  const Windows windows(node, sizes_from(x, 2), kernel);
  const int64_t groups = node.attribute("group", 1), offset_groups = node.attribute("offset_group", 1);
  require(groups > 0 && offset_groups > 0, "the numbers of groups must be positive");
  node.require_equal(x.dim(1), filters.dim(1) * groups, "the input's and the filters' channels");
  const int axes = x.rank() - 2;
  const Dim batch = x.dim(0), images = batch * offset_groups, channels = floor_div(x.dim(1), offset_groups);
  const Dim taps = product(kernel), pixels = product(windows.counts);
  const auto per_tap = [&](int input, int count) {
    const Value given = with_shape(node.input(input), joined({batch, taps * offset_groups * count}, windows.counts));
    return reshape(cast(given, working_type(x)), {images, taps, count, pixels});
  };
  const Value offsets = per_tap(2, axes);
  Values places;
  for (int axis = 0; axis < axes; ++axis) {
    const Value regular = windows.places(node.graph(), axis) - size_value(node.graph(), windows.window.before[axis]);
    places.push_back(reshape(cast(regular, offsets.dtype()) + pick(offsets, 2, axis), {images, taps * pixels}));
  }
  Value samples =
      sample(reshape(x, joined({images, channels}, sizes_from(x, 2))), places, Filter::linear, Border::zeros);
  if (node.has_input(4)) samples = samples * reshape(per_tap(4, 1), {images, taps * pixels, 1});

  // What remains is a convolution with a window of one element.
  samples = reshape(cast(samples, x.dtype()), {batch, offset_groups, taps, pixels, channels});
  const Value columns = reshape(transpose(samples, {0, 3, 1, 4, 2}), {batch, pixels, x.dim(1) * taps});
  const Value rows = reshape(filters, {filters.dim(0), 1, filters.dim(1) * taps});
  const Value y = plus_optional(apply(Conv{{{1}, {1}, {0}, {0}}, groups}, {columns, rows}), node.optional_input(3));
  return channels_first(reshape(y, joined(joined({batch}, windows.counts), {filters.dim(0)})));
}

Value max_unpool(OnnxNode& node) {
  const Value x = node.input(0);
  const auto kernel = node.attribute<Ints>("kernel_shape");
  const size_t axes = kernel.size();
  const Ints strides = node.attribute("strides", Ints(axes, 1)), pads = node.attribute("pads", Ints(2 * axes, 0));
  require(x.rank() == axes + 2 && strides.size() == axes && pads.size() == 2 * axes,
          "the kernel's shape, strides and pads must each suit {}", x);
  Dims shape = x.shape();
  for (size_t axis = 0; axis < axes; ++axis)
    shape[axis + 2] = (shape[axis + 2] - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[axes + axis];
  if (node.has_input(2)) shape = node.shape(with_shape(node.input(2), {x.rank()}));
  const Dims flat = {product(x.shape())};
  const Value indices = reshape(with_shape(node.input(1), x.shape()), flat);
  const Value zeros = full(node.graph(), x.dtype(), {product(shape)}, 0);
  return reshape(apply(ScatterElements{}, {zeros, indices, reshape(x, flat)}), shape);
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
    {"AffineGrid", 20, affine_grid}, {"CenterCropPad", 18, center_crop_pad},
    {"Col2Im", 18, col2im},          {"DeformConv", 19, deform_conv},
    {"GridSample", 16, grid_sample}, {"MaxUnpool", 9, max_unpool},
    {"Resize", 10, upsample},        {"Resize", 11, resize},
    {"Upsample", 7, upsample},
};

}  // namespace

OnnxOps resampling_operators() { return operators; }

}  // namespace camshaft::onnx
