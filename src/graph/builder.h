// Building graphs with functions that read like NumPy's. Each infers its result's type and throws at a mistake.
// A negative axis counts from the end, and a view that changes nothing returns its input.
#pragma once

#include "graph/graph.h"
#include "graph/ops.h"

namespace camshaft {

/// Adds a node to the graph of its inputs, and returns its first result.
Value apply(Op op, Values inputs);
/// `axis` as a number from 0 to rank - 1.
int normalize_axis(int64_t axis, int rank);

// ---- Sources ----

Value constant(Graph& graph, Tensor value);
Value parameter(Graph& graph, std::shared_ptr<Weight> weight);
Value scalar(Graph& graph, DType dtype, double value);
/// A scalar in the graph and type of `like`.
Value scalar_like(Value like, double value);
/// An i64 vector of sizes; a constant if they are all static.
Value sizes(Graph& graph, const Dims& values);
/// One size as a rank-0 i64.
Value size_value(Graph& graph, const Dim& value);
Value iota(Graph& graph, const Dim& count);
Value full(Graph& graph, DType dtype, const Dims& shape, double value);
/// New symbols for the elements of an integer tensor of static shape.
Dims read_sizes(Value integers);

// ---- Elementwise ----

/// An argument that may be a plain number, which then takes the type of the value beside it.
struct Term {
  Term(Value given) : value(given) {}    // NOLINT(google-explicit-constructor)
  Term(double given) : number(given) {}  // NOLINT(google-explicit-constructor)
  Value value;
  double number = 0;
};

Value apply(Function function, Value x);
Value apply(Function function, Term a, Term b);
Value where(Value condition, Term then, Term otherwise);
Value cast(Value x, DType dtype, bool saturate = false);

inline Value operator-(Value x) { return apply(Function::neg, x); }
inline Value operator+(Term a, Term b) { return apply(Function::add, a, b); }
inline Value operator-(Term a, Term b) { return apply(Function::sub, a, b); }
inline Value operator*(Term a, Term b) { return apply(Function::mul, a, b); }
inline Value operator/(Term a, Term b) { return apply(Function::div, a, b); }
inline Value minimum(Term a, Term b) { return apply(Function::min, a, b); }
inline Value maximum(Term a, Term b) { return apply(Function::max, a, b); }
inline Value clamp(Value x, Term lowest, Term highest) { return minimum(maximum(x, lowest), highest); }
inline Value pow(Value a, Term b) { return apply(Function::pow, a, b); }
inline Value equal(Term a, Term b) { return apply(Function::equal, a, b); }
inline Value less(Term a, Term b) { return apply(Function::less, a, b); }
inline Value less_equal(Term a, Term b) { return apply(Function::less_equal, a, b); }
inline Value greater(Term a, Term b) { return less(b, a); }
inline Value greater_equal(Term a, Term b) { return less_equal(b, a); }
inline Value logical_not(Value x) { return apply(Function::bit_not, x); }
inline Value logical_and(Value a, Value b) { return apply(Function::bit_and, a, b); }
inline Value logical_or(Value a, Value b) { return apply(Function::bit_or, a, b); }
inline Value abs(Value x) { return apply(Function::abs, x); }
inline Value floor(Value x) { return apply(Function::floor, x); }
inline Value round(Value x) { return apply(Function::round, x); }
inline Value sqrt(Value x) { return apply(Function::sqrt, x); }
inline Value exp(Value x) { return apply(Function::exp, x); }
inline Value log(Value x) { return apply(Function::log, x); }
inline Value erf(Value x) { return apply(Function::erf, x); }
inline Value tanh(Value x) { return apply(Function::tanh, x); }
inline Value sigmoid(Value x) { return apply(Function::sigmoid, x); }
inline Value relu(Value x) { return apply(Function::relu, x); }
inline Value gelu(Value x) { return apply(Function::gelu, x); }

// ---- Views and movement ----

/// One static size may be -1, and is then inferred.
Value reshape(Value x, Dims shape);
Value transpose(Value x, const Ints& order);
Value move_axis(Value x, int from, int to);
/// Inserts axes of size 1 at these places in the result.
Value unsqueeze(Value x, const Ints& axes);
Value squeeze(Value x, const Ints& axes);
/// `size` elements of one axis, from `start`, which must all exist.
Value slice(Value x, int axis, const Dim& start, const Dim& size, const Dim& step = 1);
Value broadcast_to(Value x, const Dims& shape);
/// The shape that two shapes broadcast to. Conditions that remain open become checks in `graph`.
Dims broadcast_shapes(Graph& graph, const Dims& a, const Dims& b);
Value concat(const Values& parts, int axis);
Value pad(Value x, const Dims& before, const Dims& after, PadMode mode = PadMode::constant, Term fill = 0.0);
Value gather(Value x, Value indices, int axis);
Value gather_elements(Value x, Value indices, int axis);

// ---- Along axes ----

enum class KeepDims : bool { no, yes };

Value reduce(Reduction reduction, Value x, const Ints& axes, KeepDims keep = KeepDims::yes);
Value softmax(Value x, int axis = -1);
/// Normalises over the axes from `first_axis` on, with no scale or bias.
Value normalize(Value x, int first_axis, double epsilon, bool center = true);

// ---- Heavy ----

/// As NumPy's, vectors included.
Value matmul(Value a, Value b);
/// [N, C, spatial...] to [N, spatial..., C], and back. Convolution filters convert in the same way.
inline Value channels_last(Value x) { return move_axis(x, 1, -1); }
inline Value channels_first(Value x) { return move_axis(x, -1, 1); }

/// Adds nodes of simpler kinds to `graph` that compute what `op` does from `inputs`. This is a composite kind's
/// definition, its fallback on any device, and its test oracle. Empty for a kind that has no such form.
Values decompose(const Op& op, const Values& inputs);

}  // namespace camshaft
