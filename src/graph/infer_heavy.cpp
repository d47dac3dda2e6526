// Type inference for products and windows.
#include <algorithm>

#include "graph/inference.h"
#include "graph/ops.h"

namespace camshaft {
namespace {

DType product_type(Value a, Value b) {
  const auto is_byte = [](Value x) { return x.dtype() == DType::i8 || x.dtype() == DType::u8; };
  if (is_byte(a) && is_byte(b)) return DType::i32;
  require(a.dtype() == b.dtype(), "element types must match: {} and {}", a, b);
  require(is_floating(a.dtype()) || is_integer(a.dtype()), "needs numbers, not {}", a);
  return a.dtype();
}

/// Returns the number of spatial axes.
int check_window(const Window& window, Value x) {
  const size_t axes = window.strides.size();
  require(x.rank() == axes + 2 && axes > 0, "a window of {} axes does not suit {}", axes, x);
  require(window.dilations.size() == axes && window.before.size() == axes && window.after.size() == axes,
          "strides, dilations and padding need an entry for each spatial axis of {}", x);
  require(std::ranges::min(window.strides) > 0 && std::ranges::min(window.dilations) > 0,
          "strides and dilations must be positive, not {} and {}", window.strides, window.dilations);
  return static_cast<int>(axes);
}

Dim reach(Inference& in, const Window& window, int axis, const Dim& size) {
  in.require_at_most(1, size, "a window cannot be empty");
  return (size - 1) * window.dilations[axis] + 1;
}

/// [N, windows..., channels]
Dims windows_shape(Inference& in, const Window& window, std::span<const Dim> size, const Dim& channels) {
  const Value x = in[0];
  Dims shape = {x.dim(0)};
  for (int axis = 0; axis < std::ssize(size); ++axis) {
    const Dim &before = window.before[axis], &after = window.after[axis];
    in.require_at_most(0, min(before, after), "padding cannot be negative: {} and {}", before, after);
    const Dim count =
        floor_div(x.dim(axis + 1) + before + after - reach(in, window, axis, size[axis]), window.strides[axis]) + 1;
    in.require_at_most(0, count, "a window of {} does not fit in the channels-last {}", size, x);
    shape.push_back(count);
  }
  shape.push_back(channels);
  return shape;
}

void check_filters(Inference& in, int64_t groups) {
  const Value filters = in[1];
  require(filters.rank() == in[0].rank(), "ranks must match: {} and the filters {}", in[0], filters);
  require(groups > 0, "the number of groups must be positive, not {}", groups);
  in.require_equal(mod(filters.dim(0), groups), 0, "{} filters do not divide into {} groups", filters.dim(0), groups);
}

}  // namespace

Types MatMul::infer(Inference& in) const {
  in.expect_inputs(2);
  const Value a = in[0], b = in[1];
  require(a.rank() >= 2 && b.rank() >= 2, "needs matrices: {} times {}", a, b);
  in.require_equal(a.dim(-1), b.dim(-2), "inner dimensions must match: {} times {}", a, b);
  const auto batch = [](Value x) { return Dims(x.shape().begin(), x.shape().end() - 2); };
  Dims shape = in.broadcast({batch(a), batch(b)}, in.inputs());
  shape.insert(shape.end(), {a.dim(-2), b.dim(-1)});
  return {{product_type(a, b), shape}};
}

Types Conv::infer(Inference& in) const {
  in.expect_inputs(2);
  const Value x = in[0], filters = in[1];
  const int axes = check_window(window, x);
  check_filters(in, groups);
  const Dim channels = filters.dim(-1) * groups;
  in.require_equal(x.dim(-1), channels, "the filters need {} input channels, but there are {}", channels, x.dim(-1));
  return {{product_type(x, filters),
           windows_shape(in, window, std::span(filters.shape()).subspan(1, axes), filters.dim(0))}};
}

Types ConvTranspose::infer(Inference& in) const {
  in.expect_inputs(2);
  const Value x = in[0], filters = in[1];
  const int axes = check_window(window, x);
  check_filters(in, groups);
  in.require_equal(x.dim(-1), filters.dim(0), "the filters need {} input channels, but there are {}", filters.dim(0),
                   x.dim(-1));
  Dims shape = {x.dim(0)};
  for (int axis = 0; axis < axes; ++axis) {
    const Dim full = (x.dim(axis + 1) - 1) * window.strides[axis] + reach(in, window, axis, filters.dim(axis + 1));
    shape.push_back(full - window.before[axis] - window.after[axis]);
    in.require_at_most(0, shape.back(), "the padding is larger than the result of {}", full);
  }
  shape.push_back(filters.dim(-1) * groups);
  return {{product_type(x, filters), shape}};
}

Types Pool::infer(Inference& in) const {
  in.expect_inputs(1);
  const Value x = in[0];
  require(check_window(window, x) == std::ssize(size), "the window {} does not suit {}", size, x);
  require(is_floating(x.dtype()) || is_integer(x.dtype()), "needs numbers, not {}", x);
  require(reduction != Reduction::product && reduction != Reduction::min, "pooling takes a max, sum or mean");
  return {{x.dtype(), windows_shape(in, window, to_dims(size), x.dim(-1))}};
}

Types Attention::infer(Inference& in) const {
  in.expect_inputs(3, 4);
  const Value q = in[0], k = in[1], v = in[2];
  for (const Value x : in.inputs())
    require(x.rank() == 4 && is_floating(x.dtype()), "needs floats of rank 4, not {}", x);
  require(q.dtype() == k.dtype() && q.dtype() == v.dtype(), "element types must match: {}, {} and {}", q, k, v);
  in.require_equal(q.dim(0), k.dim(0), "batch sizes must match: {} and {}", q, k);
  in.require_equal(q.dim(3), k.dim(3), "head sizes must match: {} and {}", q, k);
  for (int axis = 0; axis < 3; ++axis)
    in.require_equal(k.dim(axis), v.dim(axis), "keys and values must match: {} and {}", k, v);
  in.require_equal(mod(q.dim(2), k.dim(2)), 0, "the heads of {} do not divide among those of {}", q, k);
  if (in.inputs().size() == 4) {
    const Dims scores = {q.dim(0), q.dim(2), q.dim(1), k.dim(1)};
    for (int axis = 0; axis < 4; ++axis) {
      in.require_broadcasts(in[3].dim(axis), scores[axis], "the mask {} must broadcast to {}", in[3], scores);
    }
  }
  return {{q.dtype(), {q.dim(0), q.dim(1), q.dim(2), v.dim(3)}}};
}

}  // namespace camshaft
