// The evaluator's routines for each kind of node, and what they share. Each checks the shapes that it relies on.
#pragma once

#include "base/error.h"
#include "base/tensor.h"
#include "graph/ops.h"
#include "reference/evaluate.h"

namespace camshaft::reference {

// ---- Numbers are computed as `double` or as `int64_t`, which holds the bits of a u64 too. ----

double compute(Function function, DType dtype, double a, double b);
int64_t compute(Function function, DType dtype, int64_t a, int64_t b);
/// The function that takes one more element into a reduction.
Function step_of(Reduction reduction);
/// The rank-0 result of a reduction over nothing, as f64 or i64. A mean starts as a sum does.
Tensor start_of(Reduction reduction, DType dtype);

/// Calls `body` with a zero of the wide type for `dtype`, and converts the tensor that it returns to `dtype`.
template <class Body>
Tensor in_wide_type(DType dtype, Body body) {
  return (is_floating(dtype) ? body(0.0) : body(int64_t{0})).cast(dtype);
}

// ---- Addressing ----

/// Walks a shape in row-major order, a row at a time, keeping a place in each of several strided arrays.
class Rows {
 public:
  Rows(const Shape& shape, const std::vector<Ints>& strides);

  explicit operator bool() const { return !done_; }
  void next();

  int64_t length() const { return axes_.back().size; }
  int64_t start(size_t array) const { return starts_[array]; }
  int64_t stride(size_t array) const { return axes_.back().strides[array]; }

 private:
  struct Axis {
    int64_t size, index;
    Ints strides;
  };
  std::vector<Axis> axes_;
  Ints starts_;
  bool done_;
};

/// A shape seen as [outer, size, inner] around one axis.
struct AroundAxis {
  AroundAxis(const Shape& shape, int axis);
  /// How many lines run along the axis, and where each begins. A line's elements are `inner` apart.
  int64_t lines() const { return outer * inner; }
  int64_t start(int64_t line) const { return line / inner * size * inner + line % inner; }
  int64_t outer, size, inner;
};

Shape common_shape(const Shape& a, const Shape& b);
/// The strides that read a dense `from` as though it had the shape `to`.
Ints broadcast_strides(const Shape& from, const Shape& to);
/// `sum(index * strides)` for each index of `shape`, in row-major order.
Ints strided_offsets(const Shape& shape, const Ints& strides);
/// The `block` elements, of any type, from each of `offsets`.
Tensor take(const Tensor& x, const Ints& offsets, int64_t block, Shape shape);

// ---- Kinds ----

Tensor elementwise(Function function, const Tensors& inputs);
Tensor cast(const Tensor& x, const Cast& op);
Tensor where(const Tensor& condition, const Tensor& then, const Tensor& otherwise);

Tensor transpose(const Tensor& x, const Ints& order);
Tensor slice(const Tensor& x, const Ints& starts, const Shape& sizes, const Ints& steps);
Tensor broadcast(const Tensor& x, const Shape& shape);
Tensor concat(const Tensors& parts, int axis);
Tensor pad(Tensor x, const Tensor& fill, PadMode mode, const Ints& before, const Ints& after);
Tensor gather(const Tensor& x, const Tensor& indices, int axis);
Tensor gather_elements(const Tensor& x, const Tensor& indices, int axis);
Tensor gather_nd(const Tensor& x, const Tensor& indices, int batch_axes);
Tensor scatter_elements(const Tensor& x, const Tensor& indices, const Tensor& updates, const ScatterElements& op);
Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Tensor& updates, Combine combine);
Tensor nonzero(const Tensor& x);

Tensor reduce(const Tensor& x, const Reduce& op);
Tensor arg_reduce(const Tensor& x, const ArgReduce& op);
Tensor scan(const Tensor& x, const Scan& op);
Tensors sort(const Tensor& x, int axis, int64_t count, bool descending);
/// Integers that are ordered as the numbers or strings of `x` are. NaN has the largest of all.
Ints sort_keys(const Tensor& x);

/// A `Window` at known sizes, and the shape of the result.
struct Sliding {
  Ints strides, dilations, before;
  Shape result;
};

Tensor matmul(const Tensor& a, const Tensor& b, DType dtype);
Tensor conv(const Tensor& x, const Tensor& filters, const Sliding& sliding, int64_t groups, DType dtype);
Tensor conv_transpose(const Tensor& x, const Tensor& filters, const Sliding& sliding, int64_t groups, DType dtype);
Tensor pool(const Tensor& x, const Ints& size, const Sliding& sliding, Reduction reduction);

}  // namespace camshaft::reference
