// The operators of object detectors that choose boxes and pool regions.
#include <cmath>

#include "formats/onnx/operators/compose.h"

namespace camshaft::onnx {
namespace {

/// Boxes along the last axis as two pairs of coordinates: corners, or a centre and a size.
Value first_pair(Value boxes) { return slice(boxes, -1, 0, 2); }
Value second_pair(Value boxes) { return slice(boxes, -1, 2, 2); }

Value to_corners(Value center, Value size) { return concat({center - size / 2, center + size / 2}, -1); }

Value non_max_suppression(OnnxNode& node) {
  const Value scores = with_rank(node.input(1), 3);
  Value boxes = with_shape(node.input(0), {scores.dim(0), scores.dim(2), 4});
  if (node.attribute("center_point_box", false)) boxes = to_corners(first_pair(boxes), second_pair(boxes));
  const auto setting = [&](int index, double fallback) {
    return node.has_input(index) && node.input(index).shape() != Dims{0} ? Term(node.scalar_input(index))
                                                                         : Term(fallback);
  };
  return call_host("non_max_suppression", {boxes, scores, setting(2, 0), setting(3, 0), setting(4, NAN)},
                   {{DType::i64, {varying_size, 3}}})[0];
}

/// The corners of boxes[batch, boxes, 1 or classes, 4], which are relative to `anchors` if there are any.
Value decode_boxes(Value boxes, Value anchors, bool centered) {
  if (!anchors) return centered ? to_corners(first_pair(boxes), second_pair(boxes)) : boxes;
  anchors = unsqueeze(with_shape(anchors, {anchors.dim(0), boxes.dim(1), 4}), {2});
  if (centered) {
    return to_corners(first_pair(boxes) * second_pair(anchors) + first_pair(anchors),
                      exp(second_pair(boxes)) * second_pair(anchors));
  }
  const auto ordered = [](Value x) {
    return concat({minimum(first_pair(x), second_pair(x)), maximum(first_pair(x), second_pair(x))}, -1);
  };
  return ordered(boxes) + ordered(anchors);
}

/// TensorRT's plugin. Its thresholds are inclusive, and its results are padded with zeros to a fixed length.
Values efficient_nms(OnnxNode& node) {
  node.ignore("plugin_version");
  node.ignore("plugin_namespace");
  Graph& graph = node.graph();
  Value boxes = node.input(0), scores = node.input(1);
  if (boxes.rank() == 3) boxes = unsqueeze(boxes, {2});
  scores = with_rank(scores.rank() == 4 ? squeeze(scores, {3}) : scores, 3);
  const Dim batch = scores.dim(0), count = scores.dim(1), classes = scores.dim(2), variants = boxes.dim(2);
  boxes = decode_boxes(with_shape(boxes, {batch, count, variants, 4}), node.optional_input(2),
                       node.attribute("box_coding", false));
  if (node.attribute("score_activation", false)) scores = sigmoid(scores);
  const int64_t background = node.attribute("background_class", -1), limit = node.attribute("max_output_boxes", 100);
  require(limit > 0, "max_output_boxes must be positive, not {}", limit);
  if (background >= 0) scores = where(equal(iota(graph, classes), size_value(graph, background)), NAN, scores);
  const auto just_below = [&](std::string_view name) {
    return std::nextafter(static_cast<float>(node.attribute(name, 0.5)), -INFINITY);
  };
  const Value chosen = call_host("select_detections",
                                 {boxes, scores, size_value(graph, limit), std::max(just_below("iou_threshold"), 0.f),
                                  just_below("score_threshold"), flag(node.attribute("class_agnostic", false))},
                                 {{DType::i64, {batch, limit}}})[0];

  const Value found = greater_equal(chosen, 0), indices = maximum(chosen, 0);
  const Value box_indices = unsqueeze(indices / size_value(graph, floor_div(classes, variants)), {2});
  const Value corners = apply(GatherNd{1}, {reshape(boxes, {batch, count * variants, 4}), box_indices});
  return {reduce(Reduction::sum, cast(found, DType::i32), {1}), where(unsqueeze(found, {2}), corners, 0.0),
          where(found, gather_elements(reshape(scores, {batch, count * classes}), indices, 1), 0.0),
          cast(apply(Function::mod, indices, size_value(graph, classes)), DType::i32)};
}

Value pool_regions(std::string function, Value x, Value corners, Value images, const Ints& size,
                   const std::vector<Term>& settings) {
  require(is_floating(with_rank(x, 4).dtype()), "needs floating numbers, not {}", x);
  require(size.size() == 2 && size[0] > 0 && size[1] > 0, "needs a positive height and width, not {}", size);
  const Dim count = corners.dim(0);
  std::vector<Term> inputs = {channels_last(x), corners, with_shape(images, {count}), size_value(x.graph(), size[0]),
                              size_value(x.graph(), size[1])};
  inputs.insert(inputs.end(), settings.begin(), settings.end());
  return channels_first(call_host(std::move(function), inputs, {{x.dtype(), {count, size[0], size[1], x.dim(1)}}})[0]);
}

Value roi_align(OnnxNode& node) {
  constexpr std::string_view mapping = "coordinate_transformation_mode";
  const bool half_pixel = (node.opset() >= 16 || node.has_attribute(mapping)) &&
                          node.choice(mapping, {"half_pixel", "output_half_pixel"}) == 0;
  const Value regions = cast(with_shape(node.input(1), {node.input(1).dim(0), 4}), DType::f32);
  const Value corners = regions * node.attribute("spatial_scale", 1.0) - (half_pixel ? 0.5 : 0);
  return pool_regions("roi_align", node.input(0), corners, node.input(2),
                      {node.attribute("output_height", 1), node.attribute("output_width", 1)},
                      {size_value(node.graph(), node.attribute("sampling_ratio", 0)), half_pixel ? -INFINITY : 1,
                       flag(node.choice("mode", {"avg", "max"}) == 1)});
}

Value max_roi_pool(OnnxNode& node) {
  const Value regions = cast(with_shape(node.input(1), {node.input(1).dim(0), 5}), DType::f32);
  return pool_regions("max_roi_pool", node.input(0), slice(regions, 1, 1, 4) * node.attribute("spatial_scale", 1.0),
                      pick(regions, 1, 0), node.attribute<Ints>("pooled_shape"), {});
}

constexpr OnnxOp operators[] = {
    // Exporters disagree on the domain of TensorRT's plugins.
    {"EfficientNMS_TRT", 1, efficient_nms},
    {"EfficientNMS_TRT", 1, efficient_nms, "TRT"},
    {"EfficientNMS_TRT", 1, efficient_nms, "trt.plugins"},
    {"MaxRoiPool", 1, max_roi_pool},
    {"NonMaxSuppression", 10, non_max_suppression},
    {"RoiAlign", 10, roi_align},
};

}  // namespace

OnnxOps detection_operators() { return operators; }

}  // namespace camshaft::onnx
