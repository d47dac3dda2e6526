// A graph under construction, with values for its inputs, for tests that run kernels.
#pragma once

#include "base/format.h"
#include "graph/builder.h"
#include "graph/weight.h"
#include "reference/evaluate.h"

namespace camshaft {

/// Numbers are drawn from a fixed sequence.
class TestGraph {
 public:
  /// Floats lie between -1 and 1, and integers cover their type's range.
  Tensor random(const Shape& shape, DType dtype = DType::f32) {
    Tensor tensor = Tensor::uninitialized(DType::f64, shape);
    const double lowest = is_floating(dtype) ? -1 : static_cast<double>(lowest_integer(dtype));
    const double range = is_floating(dtype) ? 2 : static_cast<double>(highest_integer(dtype)) - lowest + 1;
    for (double& x : tensor.values<double>()) x = lowest + range * random_uniform(1, 0, draws_++);
    return tensor.cast(dtype == DType::boolean ? DType::u8 : dtype).cast(dtype);
  }

  /// The sizes of `varying` axes are symbols.
  Value input(const Tensor& values, const Ints& varying = {}) {
    Type type = type_of(values);
    for (const int64_t axis : varying) type.shape[axis] = Dim::symbol(format("size{}", axis));
    inputs.push_back(values);
    return graph.add_input(format("x{}", inputs.size()), type);
  }
  Value input(const Shape& shape, DType dtype = DType::f32) { return input(random(shape, dtype)); }
  Value weight(const Shape& shape, DType dtype = DType::f32) {
    return parameter(graph, std::make_shared<Weight>(format("w{}", draws_), random(shape, dtype)));
  }
  /// An input of i64 indices from -size up to size.
  Value indices(const Shape& shape, int64_t size) {
    Tensor tensor = random(shape, DType::u16).cast(DType::i64);
    for (int64_t& index : tensor.values<int64_t>()) index = index % (2 * size) - size;
    return input(tensor);
  }
  void output(Value value) { graph.add_output(format("y{}", graph.outputs().size()), value); }

  Graph graph;
  Tensors inputs;

 private:
  uint64_t draws_ = 0;
};

}  // namespace camshaft
