// The normalisations.
#include "formats/onnx/operators/common.h"

namespace camshaft::onnx {
namespace {

Value mean_over(Value x, const Ints& axes) { return reduce(Reduction::mean, x, axes); }
Value squared(Value x) { return x * x; }

/// `Norm` works in at least f32, so only a wish for f64 takes a cast.
Value stashed(OnnxNode& node, Value x) {
  return node.attribute("stash_type", DType::f32) == DType::f64 ? cast(x, DType::f64) : x;
}

Values batch_normalization(OnnxNode& node) {
  const Value given = node.input(0);
  require_rank_from(given, 1);
  const double epsilon = node.attribute("epsilon", 1e-5f), momentum = node.attribute("momentum", 0.9f);
  if (node.opset() < 7) node.ignore("is_test");
  // Statistics that are not spatial have the shape of a whole sample.
  const bool per_channel = node.attribute("spatial", true) && given.rank() > 2;
  const Value x = per_channel ? channels_last(given) : given;
  const DType wide = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
  Value mean = cast(node.input(3), wide), variance = cast(node.input(4), wide);
  Values results(3);
  if (node.attribute("training_mode", node.opset() < 14 && node.has_output(1))) {
    const Ints axes = axis_range(0, per_channel ? x.rank() - 1 : 1);
    const auto update = [&](Value& statistic, Value spread) {
      const Value old = statistic;
      statistic = reduce(Reduction::mean, spread, axes, KeepDims::no);
      return cast(old * momentum + statistic * (1 - momentum), node.input(3).dtype());
    };
    results[1] = update(mean, cast(x, wide));
    results[2] = update(variance, squared(cast(x, wide) - mean));
  }
  const Value factor = cast(node.input(1), wide) / sqrt(variance + epsilon);
  const Value shift = cast(node.input(2), wide) - mean * factor;
  const Value y = broadcast_to(x * cast(factor, x.dtype()) + cast(shift, x.dtype()), x.shape());
  results[0] = per_channel ? channels_first(y) : y;
  return results;
}

Value scale_channels(const OnnxNode& node, Value x) {
  return x * along_axis(node.input(1), 1, x.rank()) + along_axis(node.input(2), 1, x.rank());
}

Value instance_normalization(OnnxNode& node) {
  require_rank_from(node.input(0), 3);
  return scale_channels(node, normalize(node.input(0), 2, node.attribute("epsilon", 1e-5f)));
}

Value group_normalization(OnnxNode& node) {
  const Value x = node.input(0);
  require_rank_from(x, 2);
  const auto groups = node.attribute<int64_t>("num_groups");
  require(groups > 0, "the number of groups must be positive, not {}", groups);
  node.require_equal(floor_div(x.dim(1), groups) * groups, x.dim(1), "the channels of the groups and of the input");
  const Dim group_size = floor_div(x.dim(1), groups) * product(sizes_between(x, 2, x.rank()));
  const Value rows = stashed(node, reshape(x, {x.dim(0), groups, group_size}));
  const Value y = cast(normalize(rows, 2, node.attribute("epsilon", 1e-5f)), x.dtype());
  // Opset 18 has a scale for each group, and later ones for each channel.
  return node.opset() < 21 ? reshape(scale_channels(node, y), x.shape()) : scale_channels(node, reshape(y, x.shape()));
}

Values layer_normalization(OnnxNode& node) {
  const Value x = node.input(0);
  const int axis = node.axis_attribute("axis", -1, x);
  const double epsilon = node.attribute("epsilon", 1e-5f);
  Value y = cast(normalize(stashed(node, x), axis, epsilon), node.input(1).dtype()) * node.input(1);
  if (node.has_input(2)) y = y + node.input(2);
  if (!node.has_output(1) && !node.has_output(2)) return {y};
  const Ints axes = axis_range(axis, x.rank());
  const DType stash = node.attribute("stash_type", DType::f32);
  const Value wide = widen(stashed(node, x)), mean = mean_over(wide, axes);
  return {y, cast(mean, stash), cast(1 / sqrt(mean_over(squared(wide - mean), axes) + epsilon), stash)};
}

Value rms_normalization(OnnxNode& node) {
  const Value x = node.input(0), scale = node.input(1);
  const int axis = node.axis_attribute("axis", -1, x);
  return cast(normalize(stashed(node, x), axis, node.attribute("epsilon", 1e-5f), false), scale.dtype()) * scale;
}

Value lp_normalization(OnnxNode& node) {
  const Value x = widen(node.input(0));
  const int64_t axis = node.axis_attribute("axis", -1, x), p = node.attribute("p", 2);
  require(p == 1 || p == 2, "p must be 1 or 2, not {}", p);
  const Value total = reduce(Reduction::sum, p == 1 ? abs(x) : squared(x), {axis});
  return cast(where(equal(total, 0), 0, x / (p == 1 ? total : sqrt(total))), node.input(0).dtype());
}

Value mean_variance_normalization(OnnxNode& node) {
  const Value x = widen(node.input(0));
  Ints axes = node.attribute("axes", Ints{0, 2, 3});
  if (axes.empty()) axes = axis_range(0, x.rank());
  const double epsilon = node.attribute("epsilon", 1e-9f);
  const Value centered = x - mean_over(x, axes);
  return cast(centered / (sqrt(mean_over(squared(centered), axes)) + epsilon), node.input(0).dtype());
}

Value local_response_normalization(OnnxNode& node) {
  require_rank_from(node.input(0), 2);
  const Value x = channels_last(widen(node.input(0)));
  const auto size = node.attribute<int64_t>("size");
  require(size > 0, "the size must be positive, not {}", size);
  // The channels become the one spatial axis of a pool.
  const Value squares = reshape(squared(x), {product(sizes_between(x, 0, x.rank() - 1)), x.dim(-1), 1});
  const Pool pool{Reduction::sum, {size}, {{1}, {1}, {(size - 1) / 2}, {size / 2}}};
  const Value sums = reshape(apply(pool, {squares}), x.shape());
  const Value base = sums * (node.attribute("alpha", 1e-4f) / static_cast<double>(size)) + node.attribute("bias", 1.f);
  return cast(channels_first(x * pow(base, -node.attribute("beta", 0.75f))), node.input(0).dtype());
}

constexpr OnnxOp operators[] = {
    {"BatchNormalization", 1, batch_normalization},
    {"GroupNormalization", 18, group_normalization},
    {"InstanceNormalization", 1, instance_normalization},
    {"LRN", 1, local_response_normalization},
    // ONNX Runtime's optimiser writes this into models of any opset.
    {"LayerNormalization", 1, layer_normalization},
    {"LpNormalization", 1, lp_normalization},
    {"MeanVarianceNormalization", 9, mean_variance_normalization},
    {"RMSNormalization", 23, rms_normalization},
};

}  // namespace

OnnxOps normalization_operators() { return operators; }

}  // namespace camshaft::onnx
