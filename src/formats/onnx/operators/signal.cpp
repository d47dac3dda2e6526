// Fourier transforms, and the windows and filter banks that go with them.
#include <cmath>
#include <numbers>

#include "formats/onnx/operators/compose.h"

namespace camshaft::onnx {
namespace {

/// x[..., 1 or 2] as real and imaginary parts.
Value as_complex(Value x) {
  x.graph().require_zero((x.dim(-1) - 1) * (x.dim(-1) - 2),
                         [&] { return format("the last axis of the signal {} must have size 1 or 2", x); });
  Dims after(x.rank(), 0);
  after.back() = 2 - x.dim(-1);
  return pad(x, Dims(x.rank(), 0), after);
}

/// The signals x[..., length, 2], cut or extended with zeros.
Value with_length(Value x, const Dim& length) {
  const Dim kept = min(x.dim(-2), length);
  Dims after(x.rank(), 0);
  after[x.rank() - 2] = length - kept;
  return pad(slice(x, -2, 0, kept), Dims(x.rank(), 0), after);
}

/// Transforms the signals x[..., length, 2], which are required to have that length.
Value transform(Value x, const Dim& length, bool inverse) {
  const Dims leading(x.shape().begin(), x.shape().end() - 2), rows = {product(leading), length, 2};
  const Value y = call_host("fourier_transform", {reshape(x, rows), flag(inverse)}, {{x.dtype(), rows}})[0];
  return reshape(y, joined(leading, {length, 2}));
}

Value first_half(Value spectrum) { return slice(spectrum, -2, 0, floor_div(spectrum.dim(-2), 2) + 1); }

/// The real signals of `length` whose spectra begin with x. Each frequency that is left out mirrors one that is given,
/// so those count twice.
Value inverse_of_half(Value x, const Dim& length) {
  Graph& graph = x.graph();
  const Value doubled = unsqueeze(iota(graph, length), {1}) * 2, end = size_value(graph, length);
  const Value count =
      cast(less_equal(doubled, end), x.dtype()) + cast(logical_and(greater(doubled, 0), less(doubled, end)), x.dtype());
  return slice(transform(with_length(x, length) * count, length, true), -1, 0, 1);
}

Value dft(OnnxNode& node) {
  const Value input = node.input(0);
  const int64_t given =
      node.opset() < 20 ? node.attribute("axis", 1) : (node.has_input(2) ? node.integers(node.scalar_input(2))[0] : -2);
  const int axis = normalize_axis(given, input.rank());
  require(axis < input.rank() - 1, "the last axis of {} holds the parts of a number, and cannot be transformed", input);
  const bool inverse = node.attribute("inverse", false), onesided = node.attribute("onesided", false);
  const Value x = as_complex(move_axis(input, axis, -2));
  const Dim usual = inverse && onesided ? 2 * (x.dim(-2) - 1) : x.dim(-2);
  const Dim length = node.has_input(1) ? node.shape(node.scalar_input(1))[0] : usual;
  if (inverse && onesided) return move_axis(inverse_of_half(x, length), -2, axis);
  const Value y = transform(with_length(x, length), length, inverse);
  return move_axis(onesided ? first_half(y) : y, -2, axis);
}

Value stft(OnnxNode& node) {
  Graph& graph = node.graph();
  // PyTorch leaves out the last axis of a real signal.
  const Value x = node.input(0).rank() == 2 ? unsqueeze(node.input(0), {2}) : with_rank(node.input(0), 3);
  const Dim step = node.shape(node.scalar_input(1))[0];
  graph.require_zero(if_zero(step, 1, 0), [] { return "frame_step must be positive"; });
  const Value window = node.optional_input(2);
  const Dim length = node.has_input(3) ? node.shape(node.scalar_input(3))[0] : (window ? window.dim(0) : x.dim(1));
  const Dim count = node.nonnegative(floor_div(x.dim(1) - length, max(step, 1)) + 1, "the number of frames");
  Value frames = gather(x, unsqueeze(iota(graph, count), {1}) * size_value(graph, step) + iota(graph, length), 1);
  if (window) frames = frames * unsqueeze(with_shape(window, {length}), {1});
  const Value y = transform(as_complex(frames), length, false);
  return node.attribute("onesided", true) ? first_half(y) : y;
}

/// a0 - a1 cos(t) + a2 cos(2 t), as t goes once around.
Value cosine_window(OnnxNode& node, double a0, double a1, double a2) {
  const Dim size = node.shape(node.scalar_input(0))[0], period = node.attribute("periodic", true) ? size : size - 1;
  const Value t =
      iota_as(node.graph(), DType::f64, size) * (2 * std::numbers::pi) / size_as(node.graph(), DType::f64, period);
  return cast(a0 - a1 * apply(Function::cos, t) + a2 * apply(Function::cos, t * 2),
              node.attribute("output_datatype", DType::f32));
}

Value hann_window(OnnxNode& node) { return cosine_window(node, 0.5, 0.5, 0); }
Value blackman_window(OnnxNode& node) { return cosine_window(node, 0.42, 0.5, 0.08); }

Value hamming_window(OnnxNode& node) {
  if (node.opset() < 29) return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(node, node.attribute("alpha", 0.54f), node.attribute("beta", 0.46f), 0);
}

/// Triangles whose corners are evenly spaced on the mel scale, rounded down to whole frequency bins.
Value mel_weight_matrix(OnnxNode& node) {
  Graph& graph = node.graph();
  const Dim bands = node.shape(node.scalar_input(0))[0], length = node.shape(node.scalar_input(1))[0];
  const auto number = [&](int index) { return cast(node.scalar_input(index), DType::f64); };
  // A mel is a constant times this logarithm.
  const Value low = log(1 + number(3) / 700), high = log(1 + number(4) / 700);
  const Value mels = low + iota_as(graph, DType::f64, bands + 2) * (high - low) / size_as(graph, DType::f64, bands + 2);
  const Value corners = floor((number(1) + 1) * 700 * (exp(mels) - 1) / number(2));
  const Value left = slice(corners, 0, 0, bands), top = slice(corners, 0, 1, bands),
              right = slice(corners, 0, 2, bands);
  const Value bin = unsqueeze(iota_as(graph, DType::f64, floor_div(length, 2) + 1), {1});
  const Value slope = where(less(bin, top), (bin - left) / (top - left), (right - bin) / (right - top));
  return cast(where(equal(bin, top), 1.0, relu(slope)), node.attribute("output_datatype", DType::f32));
}

constexpr OnnxOp operators[] = {
    {"BlackmanWindow", 17, blackman_window},    {"DFT", 17, dft},
    {"HammingWindow", 17, hamming_window},      {"HannWindow", 17, hann_window},
    {"MelWeightMatrix", 17, mel_weight_matrix}, {"STFT", 17, stft},
};

}  // namespace

OnnxOps signal_operators() { return operators; }

}  // namespace camshaft::onnx
