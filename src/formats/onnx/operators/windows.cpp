// Convolution and pooling.
#include "formats/onnx/operators/common.h"

namespace camshaft::onnx {
namespace {

enum class AutoPad : uint8_t { none, valid, same_upper, same_lower };

AutoPad read_auto_pad(OnnxNode& node) {
  if (node.attribute("auto_pad", "").empty()) return AutoPad::none;
  return static_cast<AutoPad>(node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

Ints read_list(OnnxNode& node, std::string_view name, size_t count, int64_t fallback) {
  Ints list = node.attribute(name, Ints());
  require(list.empty() || list.size() == count, "\"{}\" needs {} entries, not {}", name, count, list);
  return list.empty() ? Ints(count, fallback) : list;
}

Window read_explicit_window(OnnxNode& node, size_t axes) {
  const Dims pads = to_dims(read_list(node, "pads", 2 * axes, 0));
  const auto middle = pads.begin() + static_cast<ptrdiff_t>(axes);
  Window window{read_list(node, "strides", axes, 1),
                read_list(node, "dilations", axes, 1),
                {pads.begin(), middle},
                {middle, pads.end()}};
  require(axes > 0 && std::ranges::min(window.strides) > 0 && std::ranges::min(window.dilations) > 0,
          "strides and dilations must be positive, not {} and {}", window.strides, window.dilations);
  if (read_auto_pad(node) == AutoPad::valid) window.before = window.after = Dims(axes, 0);
  return window;
}

Dim reach(const Window& window, size_t axis, const Dim& size) { return (size - 1) * window.dilations[axis] + 1; }

Dims spatial_sizes(Value channels_first) {
  require_rank_from(channels_first, 3);
  return sizes_between(channels_first, 2, channels_first.rank());
}

// ---- Convolution ----

Dims filter_size(OnnxNode& node, Value x, Value filters) {
  require(filters.rank() == x.rank(), "ranks must match: {} and the filters {}", x, filters);
  Dims size = spatial_sizes(filters);
  const Ints stated = node.attribute("kernel_shape", Ints());
  require(stated.empty() || stated.size() == size.size(), "kernel_shape {} does not suit {}", stated, filters);
  for (size_t axis = 0; axis < stated.size(); ++axis) {
    node.require_equal(stated[axis], size[axis], "kernel_shape and the filters' size");
  }
  return size;
}

Value add_bias(const OnnxNode& node, Value y) {
  if (!node.has_input(2)) return channels_first(y);
  require_rank(node.input(2), 1);
  node.require_equal(node.input(2).dim(0), y.dim(-1), "the numbers of biases and of filters");
  return channels_first(y + node.input(2));
}

Value conv(OnnxNode& node) { return add_bias(node, convolve_to_channels_last(node, node.input(0), node.input(1))); }

Value conv_transpose(OnnxNode& node) {
  const Value x = node.input(0), filters = node.input(1);
  const Dims extents = spatial_sizes(x), size = filter_size(node, x, filters);
  const size_t axes = extents.size();
  Window window = read_explicit_window(node, axes);
  const AutoPad auto_pad = read_auto_pad(node);
  const Ints extra = read_list(node, "output_padding", axes, 0);
  Ints wanted = node.attribute("output_shape", Ints());
  if (wanted.size() == axes + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  require(wanted.empty() || wanted.size() == axes, "output_shape {} does not suit {}", wanted, x);
  for (size_t axis = 0; axis < axes; ++axis) {
    if (!wanted.empty() || auto_pad >= AutoPad::same_upper) {
      const Dim full = (extents[axis] - 1) * window.strides[axis] + reach(window, axis, size[axis]) + extra[axis];
      const Dim total = full - (wanted.empty() ? extents[axis] * window.strides[axis] : wanted[axis]);
      // What is missing rather than too much is all added at the end.
      window.before[axis] = floor_div(max(total, 0) + (auto_pad == AutoPad::same_upper ? 0 : 1), 2);
      window.after[axis] = total - window.before[axis];
    }
    window.after[axis] = window.after[axis] - extra[axis];
  }
  const ConvTranspose op{window, node.attribute("group", 1)};
  return add_bias(node, apply(op, {channels_last(x), channels_last(filters)}));
}

// ---- Pooling ----

struct Pooling {
  Pool op;
  Dims overhang;  ///< The part of the padding at the end that `ceil_mode` adds.

  Value operator()(Value x) const { return apply(op, {x}); }
};

Pooling read_pooling(OnnxNode& node, Reduction reduction) {
  const Dims extents = spatial_sizes(node.input(0));
  const auto size = node.attribute<Ints>("kernel_shape");
  require(size.size() == extents.size(), "kernel_shape {} does not suit {}", size, node.input(0));
  Pooling pooling{{reduction, size, read_window(node, extents, to_dims(size))}, Dims(size.size(), 0)};
  if (!node.attribute("ceil_mode", false)) return pooling;
  Window& window = pooling.op.window;
  for (size_t axis = 0; axis < size.size(); ++axis) {
    const int64_t stride = window.strides[axis];
    const Dim span = reach(window, axis, size[axis]);
    const Dim room = extents[axis] + window.before[axis] + window.after[axis] - span;
    // Padding that rounds the number of windows up, but not so much that one starts beyond the input.
    const Dim most = max(span - 1 - window.after[axis], 0);
    pooling.overhang[axis] = min(room.is_static() ? mod(-room, stride) : stride - 1, most);
    window.after[axis] = window.after[axis] + pooling.overhang[axis];
  }
  return pooling;
}

Value average_pool(OnnxNode& node) { return average_windows(node, node.input(0)); }

/// Where in the flattened `x` each of its windows' maxima `y` first appears. Both are channels-first.
Value indices_of_maxima(Value x, Value y, const Pool& pool, bool column_major) {
  Graph& graph = x.graph();
  const int axes = x.rank() - 2;
  const Dims extents = spatial_sizes(x), counts = spatial_sizes(y), strides = dense_strides(extents);
  // These three have the shape [windows..., size...].
  Value place = size_value(graph, 0), reported = place, inside = scalar(graph, DType::boolean, 1);
  for (int axis = 0; axis < axes; ++axis) {
    const auto steps = [&](const Dim& count, int64_t step, int along) {
      return along_axis(iota(graph, count) * size_value(graph, step), along, 2 * axes);
    };
    const Value at = steps(counts[axis], pool.window.strides[axis], axis) -
                     size_value(graph, pool.window.before[axis]) +
                     steps(pool.size[axis], pool.window.dilations[axis], axes + axis);
    inside = logical_and(inside, logical_and(greater_equal(at, 0), less(at, size_value(graph, extents[axis]))));
    place = place + at * size_value(graph, strides[axis]);
    reported =
        reported + at * size_value(graph, column_major ? product(std::span(extents).first(axis)) : strides[axis]);
  }
  const Dim planes = x.dim(0) * x.dim(1), windows = product(counts);
  const Dims table = {windows, element_count(pool.size)};
  const Value candidates = gather(reshape(x, {planes, product(extents)}), reshape(where(inside, place, 0), table), 1);
  const Value wins = logical_or(equal(candidates, reshape(y, {planes, windows, 1})), is_nan(candidates));
  const Value winner = apply(ArgReduce{2}, {cast(logical_and(wins, reshape(inside, table)), DType::i32)});
  const Value within = gather_elements(broadcast_to(reshape(reported, table), candidates.shape()), winner, 2);
  return reshape(within + positions(within, 0) * size_value(graph, product(extents)), y.shape());
}

Values max_pool(OnnxNode& node) {
  const Pooling pooling = read_pooling(node, Reduction::max);
  const Value x = node.input(0), y = channels_first(pooling(channels_last(x)));
  const bool column_major = node.attribute("storage_order", false);
  return {y, node.has_output(1) ? indices_of_maxima(x, y, pooling.op, column_major) : Value()};
}

/// The p-norm of what `add_up` sums.
Value p_norm(OnnxNode& node, const std::function<Value(Value)>& add_up) {
  const double p = node.attribute("p", 2.0);
  const Value x = channels_last(widen(node.input(0)));
  const Value norm = p == 2 ? sqrt(add_up(x * x)) : pow(add_up(pow(abs(x), p)), 1 / p);
  return cast(channels_first(norm), node.input(0).dtype());
}

Value lp_pool(OnnxNode& node) { return p_norm(node, read_pooling(node, Reduction::sum)); }

template <Reduction reduction>
Value over_space(Value x) {
  return reduce(reduction, x, axis_range(1, x.rank() - 1));
}

Value global_lp_pool(OnnxNode& node) { return p_norm(node, over_space<Reduction::sum>); }

template <Reduction reduction>
Value global_pool(OnnxNode& node) {
  return channels_first(over_space<reduction>(channels_last(node.input(0))));
}

constexpr OnnxOp operators[] = {
    {"AveragePool", 1, average_pool},
    {"Conv", 1, conv},
    {"ConvTranspose", 1, conv_transpose},
    {"GlobalAveragePool", 1, global_pool<Reduction::mean>},
    {"GlobalLpPool", 1, global_lp_pool},
    {"GlobalMaxPool", 1, global_pool<Reduction::max>},
    {"LpPool", 1, lp_pool},
    {"MaxPool", 1, max_pool},
};

}  // namespace

Window read_window(OnnxNode& node, const Dims& extents, const Dims& size) {
  Window window = read_explicit_window(node, extents.size());
  const AutoPad auto_pad = read_auto_pad(node);
  if (auto_pad < AutoPad::same_upper) return window;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const int64_t stride = window.strides[axis];
    const Dim last_start = (ceil_div(extents[axis], stride) - 1) * stride;
    const Dim span = reach(window, axis, size[axis]), lacking = last_start + span - extents[axis];
    // Without the maximum, where it cannot matter, the result's size simplifies.
    const Dim total = span.lowest() >= stride ? lacking : max(lacking, 0);
    window.before[axis] = floor_div(total + (auto_pad == AutoPad::same_upper ? 0 : 1), 2);
    window.after[axis] = total - window.before[axis];
  }
  return window;
}

Value convolve_to_channels_last(OnnxNode& node, Value x, Value filters) {
  const Dims size = filter_size(node, x, filters);
  const Conv op{read_window(node, spatial_sizes(x), size), node.attribute("group", 1)};
  return apply(op, {channels_last(x), channels_last(filters)});
}

Value average_windows(OnnxNode& node, Value input) {
  const Value x = channels_last(input);
  Pooling pooling = read_pooling(node, Reduction::mean);
  Window& window = pooling.op.window;
  const Dims none(window.before.size(), 0);
  if (!node.attribute("count_include_pad", false) || (window.before == none && window.after == pooling.overhang)) {
    return channels_first(pooling(x));
  }
  if (pooling.overhang == none && !is_half(x.dtype())) {
    pooling.op.reduction = Reduction::sum;
    return channels_first(pooling(x) * (1 / static_cast<double>(element_count(pooling.op.size))));
  }
  // The stated padding counts as elements, while the overhang does not.
  Dims before(x.rank(), 0), after(x.rank(), 0);
  for (size_t axis = 0; axis < none.size(); ++axis) {
    before[axis + 1] = window.before[axis];
    after[axis + 1] = window.after[axis] - pooling.overhang[axis];
  }
  window.before = none;
  window.after = pooling.overhang;
  return channels_first(pooling(pad(x, before, after)));
}

OnnxOps window_operators() { return operators; }

}  // namespace camshaft::onnx
