// The kinds of node. Each states its meaning once and knows no device. Axes are never negative here, sizes are
// attributes and never tensors, and images are channels-last; builder.h offers the convenient forms.
#pragma once

#include "graph/function.h"
#include "graph/op.h"

namespace camshaft {

// ---- Sources ----

/// An input of a graph or subgraph.
struct Input {
  static constexpr OpInfo info{"input", OpClass::source};
  Types type;  ///< exactly one
  void fields(Fields& f) { f("type", type); }
  Types infer(Inference& in) const;
};

/// Data that rewrites may read: scalars, masks, indices.
struct Constant {
  static constexpr OpInfo info{"constant", OpClass::source};
  Tensor value;
  void fields(Fields& f) { f("value", value); }
  Types infer(Inference& in) const;
};

/// A learned tensor, which rewrites may not read.
struct Parameter {
  static constexpr OpInfo info{"parameter", OpClass::source};
  std::shared_ptr<Weight> weight;
  void fields(Fields& f) { f("weight", weight); }
  Types infer(Inference& in) const;
};

/// An i64 tensor of static shape that holds symbolic sizes.
struct Sizes {
  static constexpr OpInfo info{"sizes", OpClass::source};
  Ints shape;
  Dims values;
  void fields(Fields& f) {
    f("shape", shape);
    f("values", values);
  }
  Types infer(Inference& in) const;
};

/// The i64 vector 0, 1, ... count - 1.
struct Iota {
  static constexpr OpInfo info{"iota", OpClass::source};
  Dim count;
  void fields(Fields& f) { f("count", count); }
  Types infer(Inference& in) const;
};

/// f32 numbers, uniform in [0, 1), that differ from run to run. Never folded or merged.
struct Random {
  static constexpr OpInfo info{"random", OpClass::source};
  Dims shape;
  int64_t stream = 0;  ///< Nodes with different streams draw independently.
  void fields(Fields& f) {
    f("shape", shape);
    f("stream", stream);
  }
  Types infer(Inference& in) const;
};

// ---- Elementwise ----

/// Applies a function. Inputs broadcast as in NumPy.
struct Elementwise {
  static constexpr OpInfo info{"elementwise", OpClass::elementwise};
  Function function = Function::add;
  void fields(Fields& f) { f("function", function); }
  Types infer(Inference& in) const;
};

/// Converts numbers as `convert` does, or between numbers and strings.
struct Cast {
  static constexpr OpInfo info{"cast", OpClass::elementwise};
  DType to = DType::f32;
  bool saturate = false;  ///< for the floating types of 8 bits or fewer
  void fields(Fields& f) {
    f("to", to);
    f("saturate", saturate);
  }
  Types infer(Inference& in) const;
};

/// (x, scale, zero_point) -> clamp(round(x / scale) + zero_point), in the zero point's type; a floating type rounds
/// only by being converted to. The inputs broadcast.
struct Quantize {
  static constexpr OpInfo info{"quantize", OpClass::elementwise};
  bool saturate = true;  ///< as for `Cast`
  void fields(Fields& f) { f("saturate", saturate); }
  Types infer(Inference& in) const;
};

/// (x, scale, zero_point) -> (x - zero_point) * scale, in the scale's type. The inputs broadcast. Never folded into
/// a weight, which would undo its compression.
struct Dequantize {
  static constexpr OpInfo info{"dequantize", OpClass::elementwise};
  void fields(Fields&) {}
  Types infer(Inference& in) const;
};

// ---- Views ----

struct Reshape {
  static constexpr OpInfo info{"reshape", OpClass::view};
  Dims shape;
  void fields(Fields& f) { f("shape", shape); }
  Types infer(Inference& in) const;
};

/// Axis i of the result is axis `order[i]` of the input.
struct Transpose {
  static constexpr OpInfo info{"transpose", OpClass::view};
  Ints order;
  void fields(Fields& f) { f("order", order); }
  Types infer(Inference& in) const;
};

/// Index i of each axis reads `start + i * step`, for i below `size`. All of that must lie within the input.
struct Slice {
  static constexpr OpInfo info{"slice", OpClass::view};
  Dims starts, sizes, steps;
  void fields(Fields& f) {
    f("starts", starts);
    f("sizes", sizes);
    f("steps", steps);
  }
  Types infer(Inference& in) const;
};

/// Repeats axes of size 1, and adds leading ones, to reach exactly `shape`.
struct Broadcast {
  static constexpr OpInfo info{"broadcast", OpClass::view};
  Dims shape;
  void fields(Fields& f) { f("shape", shape); }
  Types infer(Inference& in) const;
};

// ---- Data movement. A negative index counts from the end; one out of range is an error when it is met. ----

struct Concat {
  static constexpr OpInfo info{"concat", OpClass::movement};
  int axis = 0;
  void fields(Fields& f) { f("axis", axis); }
  Types infer(Inference& in) const;
};

enum class PadMode : uint8_t { constant, edge, reflect, wrap };
std::span<const std::string_view> enum_names(PadMode);

/// (x, rank-0 fill). Grows each axis at both ends, by zero or more.
struct Pad {
  static constexpr OpInfo info{"pad", OpClass::movement};
  PadMode mode = PadMode::constant;
  Dims before, after;
  void fields(Fields& f) {
    f("mode", mode);
    f("before", before);
    f("after", after);
  }
  Types infer(Inference& in) const;
};

/// (x, indices), as NumPy's `take`: the indices' shape replaces `axis`.
struct Gather {
  static constexpr OpInfo info{"gather", OpClass::movement};
  int axis = 0;
  void fields(Fields& f) { f("axis", axis); }
  Types infer(Inference& in) const;
};

/// (x, indices) of one rank: result[i, j] = x[indices[i, j], j] for axis 0.
struct GatherElements {
  static constexpr OpInfo info{"gather_elements", OpClass::movement};
  int axis = 0;
  void fields(Fields& f) { f("axis", axis); }
  Types infer(Inference& in) const;
};

/// (x, indices[..., k]): each row of k indices picks a slice from the axes of x that follow its `batch_axes`.
struct GatherNd {
  static constexpr OpInfo info{"gather_nd", OpClass::movement};
  int batch_axes = 0;
  void fields(Fields& f) { f("batch_axes", batch_axes); }
  Types infer(Inference& in) const;
};

enum class Combine : uint8_t { replace, add, mul, min, max };
std::span<const std::string_view> enum_names(Combine);

/// (x, indices, updates): x, with updates combined in row-major order where `GatherElements` would read.
struct ScatterElements {
  static constexpr OpInfo info{"scatter_elements", OpClass::other};
  int axis = 0;
  Combine combine = Combine::replace;
  void fields(Fields& f) {
    f("axis", axis);
    f("combine", combine);
  }
  Types infer(Inference& in) const;
};

/// (x, indices, updates): x, with updates combined in row-major order where `GatherNd` would read.
struct ScatterNd {
  static constexpr OpInfo info{"scatter_nd", OpClass::other};
  Combine combine = Combine::replace;
  void fields(Fields& f) { f("combine", combine); }
  Types infer(Inference& in) const;
};

// ---- Along axes. Floats narrower than f32 accumulate in f32. ----

enum class Reduction : uint8_t { sum, mean, product, min, max };
std::span<const std::string_view> enum_names(Reduction);

/// Leaves each of `axes`, which ascend, with size 1. Over nothing, min and max give the type's extremes.
struct Reduce {
  static constexpr OpInfo info{"reduce", OpClass::row_wise};
  Reduction reduction = Reduction::sum;
  Ints axes;
  void fields(Fields& f) {
    f("reduction", reduction);
    f("axes", axes);
  }
  Types infer(Inference& in) const;
};

/// Exponentials along the last axis, scaled to sum to one.
struct Softmax {
  static constexpr OpInfo info{"softmax", OpClass::row_wise};
  void fields(Fields&) {}
  Types infer(Inference& in) const;
};

/// d / sqrt(mean(d^2) + epsilon) along the last axis, where d is x less its mean if `center` is set, or else x.
/// A scale and a bias are separate nodes, which fuse.
struct Norm {
  static constexpr OpInfo info{"norm", OpClass::row_wise};
  double epsilon = 1e-5;
  bool center = true;
  void fields(Fields& f) {
    f("epsilon", epsilon);
    f("center", center);
  }
  Types infer(Inference& in) const;
};

/// The i64 index of the largest or smallest element along `axis`, which keeps size 1. NaN wins either way.
struct ArgReduce {
  static constexpr OpInfo info{"arg_reduce", OpClass::other};
  int axis = 0;
  bool largest = true;
  bool last = false;  ///< which of several equal elements
  void fields(Fields& f) {
    f("axis", axis);
    f("largest", largest);
    f("last", last);
  }
  Types infer(Inference& in) const;
};

/// Running sums or products.
struct Scan {
  static constexpr OpInfo info{"scan", OpClass::other};
  Reduction reduction = Reduction::sum;
  int axis = 0;
  bool exclusive = false;
  bool reverse = false;
  void fields(Fields& f) {
    f("reduction", reduction);
    f("axis", axis);
    f("exclusive", exclusive);
    f("reverse", reverse);
  }
  Types infer(Inference& in) const;
};

/// The first `count` elements of a stable sort along `axis`, and their i64 indices. NaN is the largest number.
struct Sort {
  static constexpr OpInfo info{"sort", OpClass::other};
  int axis = 0;
  Dim count;
  bool descending = true;
  void fields(Fields& f) {
    f("axis", axis);
    f("count", count);
    f("descending", descending);
  }
  Types infer(Inference& in) const;
};

// ---- Heavy ----

/// [..., M, K] times [..., K, N]; the leading axes broadcast. Any two types of 8-bit integer give i32.
struct MatMul {
  static constexpr OpInfo info{"matmul", OpClass::heavy};
  void fields(Fields&) {}
  Types infer(Inference& in) const;
};

/// Where a sliding window goes. Each list has an entry for each spatial axis.
struct Window {
  Ints strides, dilations;
  Dims before, after;  ///< padding
  void fields(Fields& f) {
    f("strides", strides);
    f("dilations", dilations);
    f("before", before);
    f("after", after);
  }
};

/// x[N, spatial..., C] and filters[O, window..., C / groups] give [N, spatial..., O]. Padding is zero. Any two
/// types of 8-bit integer give i32.
struct Conv {
  static constexpr OpInfo info{"conv", OpClass::heavy};
  Window window;
  int64_t groups = 1;
  void fields(Fields& f) {
    window.fields(f);
    f("groups", groups);
  }
  Types infer(Inference& in) const;
};

/// x[N, spatial..., C] and filters[C, window..., O / groups]: input i adds to output `i * stride + k * dilation -
/// before`. The padding is cut from the result; where it is negative, zeros are added instead.
struct ConvTranspose {
  static constexpr OpInfo info{"conv_transpose", OpClass::heavy};
  Window window;
  int64_t groups = 1;
  void fields(Fields& f) {
    window.fields(f);
    f("groups", groups);
  }
  Types infer(Inference& in) const;
};

/// The max, sum or mean of each window of x[N, spatial..., C]. Padding takes no part, in a mean's divisor either.
struct Pool {
  static constexpr OpInfo info{"pool", OpClass::heavy};
  Reduction reduction = Reduction::max;
  Ints size;
  Window window;
  void fields(Fields& f) {
    f("reduction", reduction);
    f("size", size);
    window.fields(f);
  }
  Types infer(Inference& in) const;
};

/// softmax(q k^T * scale + mask) v, for q[B, Q, H, D], k[B, K, G, D] and v[B, K, G, E], giving [B, Q, H, E]. Head h
/// uses group h / (H / G). The optional fourth input is a floating mask of rank 4 that broadcasts to [B, H, Q, K];
/// it is added in f32.
struct Attention {
  static constexpr OpInfo info{"attention", OpClass::heavy};
  double scale = 1;
  bool causal = false;  ///< Query i sees no key beyond i + causal_offset.
  Dim causal_offset;
  bool zero_masked_rows = false;  ///< A row whose scores are all minus infinity gives zeros rather than NaN.
  void fields(Fields& f) {
    f("scale", scale);
    f("causal", causal);
    f("causal_offset", causal_offset);
    f("zero_masked_rows", zero_masked_rows);
  }
  Types infer(Inference& in) const;
};

// ---- Nodes that define new symbols from data ----

/// Defines a symbol for each element of an integer tensor of static shape, signed if its type is. Its result is empty.
struct ReadSizes {
  static constexpr OpInfo info{"read_sizes", OpClass::other};
  void fields(Fields&) {}
  Types infer(Inference& in) const;
};

/// The i64 indices [rank, count] of the elements that are not zero, in row-major order.
struct NonZero {
  static constexpr OpInfo info{"nonzero", OpClass::other};
  void fields(Fields&) {}
  Types infer(Inference& in) const;
};

/// A sequence or optional of one item. Slices, gathers and concatenations do the rest of a container's work.
struct Wrap {
  static constexpr OpInfo info{"wrap", OpClass::other};
  DType container = DType::sequence;
  void fields(Fields& f) { f("container", container); }
  Types infer(Inference& in) const;
};

/// The item of a container that holds exactly one.
struct Unwrap {
  static constexpr OpInfo info{"unwrap", OpClass::other};
  void fields(Fields&) {}
  Types infer(Inference& in) const;
};

/// (one boolean, arguments...). Both branches take all of the arguments. Subgraphs are closed: they see the symbols of
/// the graphs around them, but values only through their inputs.
struct If {
  static constexpr OpInfo info{"if", OpClass::control};
  std::shared_ptr<Graph> then_branch, else_branch;
  void fields(Fields& f) {
    f("then", then_branch);
    f("else", else_branch);
  }
  Types infer(Inference& in) const;
};

/// (rank-0 i64 limit, rank-0 boolean, carried..., fixed...) -> (carried..., stacked...).
/// The body maps (iteration, carried..., fixed...) to (rank-0 boolean, carried..., stacked...), and runs while the
/// boolean holds and the iteration is below the limit. A carried size that changes is a symbol of the body's own
/// input. Stacked results gain a first axis; if the body never runs, their sizes that it would have defined are 0.
struct Loop {
  static constexpr OpInfo info{"loop", OpClass::control};
  std::shared_ptr<Graph> body;
  int carried = 0;
  void fields(Fields& f) {
    f("body", body);
    f("carried", carried);
  }
  Types infer(Inference& in) const;
};

/// A host function, found by name, for what is too rare to deserve a kind. Its settings are constant inputs.
struct Call {
  static constexpr OpInfo info{"call", OpClass::other};
  std::string function;
  Types results;  ///< Each `varying_size` becomes a new symbol.
  void fields(Fields& f) {
    f("function", function);
    f("results", results);
  }
  Types infer(Inference& in) const;
};

}  // namespace camshaft
