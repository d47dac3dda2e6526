// Operators that draw random numbers.
#include <bit>
#include <numbers>

#include "formats/onnx/importer.h"
#include "formats/onnx/operators/common.h"

namespace camshaft::onnx {
namespace {

/// f32 numbers in [0, 1), independent of all others. A node's seed picks the stream of the context's generator.
Value draw(OnnxNode& node, const Dims& shape) {
  const auto seed = std::bit_cast<int32_t>(static_cast<float>(node.attribute("seed", 0.f)));
  return node.graph().add(Random{shape, (int64_t{seed} << 32) + node.importer().next_random_stream()}, {}).result();
}

Value uniform(OnnxNode& node, const Dims& shape) {
  const double low = node.attribute("low", 0.f), high = node.attribute("high", 1.f);
  return draw(node, shape) * (high - low) + low;
}

/// By the Box-Muller transform.
Value normal(OnnxNode& node, const Dims& shape) {
  const Value radius = sqrt(log(1 - draw(node, shape)) * -2);
  const Value angle = draw(node, shape) * (2 * std::numbers::pi);
  return radius * apply(Function::cos, angle) * node.attribute("scale", 1.f) + node.attribute("mean", 0.f);
}

template <Value (*distribution)(OnnxNode&, const Dims&)>
Value of_shape(OnnxNode& node) {
  return cast(distribution(node, to_dims(node.attribute<Ints>("shape"))), node.attribute("dtype", DType::f32));
}

template <Value (*distribution)(OnnxNode&, const Dims&)>
Value like_input(OnnxNode& node) {
  return cast(distribution(node, node.input(0).shape()), node.attribute("dtype", node.input(0).dtype()));
}

Value bernoulli(OnnxNode& node, const Dims& shape) { return less(draw(node, shape), cast(node.input(0), DType::f32)); }

Value multinomial(OnnxNode& node) {
  const Value logits = node.input(0);
  require_rank(logits, 2);
  const Value totals = unsqueeze(apply(Scan{Reduction::sum, 1}, {softmax(cast(logits, DType::f32))}), {1});
  // Scaling by the last total, which is only nearly 1, keeps a draw from passing every class.
  const Value drawn =
      draw(node, {logits.dim(0), node.attribute("sample_size", 1), 1}) * slice(totals, 2, logits.dim(1) - 1, 1);
  const Value passed = cast(less_equal(totals, drawn), node.attribute("dtype", DType::i32));
  return reduce(Reduction::sum, passed, {2}, KeepDims::no);
}

Values dropout(OnnxNode& node) {
  const Value x = node.input(0);
  const Tensor known_mode = node.has_input(2) ? node.known(node.scalar_input(2)) : Tensor(DType::boolean, {});
  if (known_mode && to_ints(known_mode)[0] == 0) {
    for (const std::string_view only_for_training : {"ratio", "seed", "is_test"}) node.ignore(only_for_training);
    return {x, full(node.graph(), node.opset() < 10 ? x.dtype() : DType::boolean, x.shape(), 1)};
  }
  const Value given =
      node.has_input(1) ? cast(node.scalar_input(1), DType::f32) : scalar(node.graph(), DType::f32, 0.5);
  const Value ratio = where(node.scalar_input(2), given, 0), kept = greater_equal(draw(node, x.shape()), ratio);
  const Value wide = widen(x);
  return {cast(where(kept, wide / cast(1 - ratio, wide.dtype()), 0), x.dtype()), kept};
}

constexpr OnnxOp operators[] = {
    {"Bernoulli", 15, like_input<bernoulli>},
    {"Dropout", 1, dropout},
    {"Multinomial", 7, multinomial},
    {"RandomNormal", 1, of_shape<normal>},
    {"RandomNormalLike", 1, like_input<normal>},
    {"RandomUniform", 1, of_shape<uniform>},
    {"RandomUniformLike", 1, like_input<uniform>},
};

}  // namespace

OnnxOps random_operators() { return operators; }

}  // namespace camshaft::onnx
