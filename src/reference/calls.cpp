#include "reference/calls.h"

#include "base/error.h"
#include "base/tensor.h"

namespace camshaft::reference {
namespace {

const Tensor& single_argument(const Tensors& inputs, size_t index) {
  const Tensor& input = argument(inputs, index);
  require(input.count() == 1, "input {} must hold one element, but has the shape {}", index, input.shape());
  return input;
}

}  // namespace

Tensors call(std::string_view name, const Tensors& inputs) {
  for (const auto family : {numeric_functions(), detection_functions(), table_functions(), string_functions()}) {
    for (const HostFunction& function : family) {
      if (function.name == name) return function.run(inputs);
    }
  }
  unsupported("there is no host function \"{}\"", name);
}

const Tensor& argument(const Tensors& inputs, size_t index, int rank) {
  require(index < inputs.size(), "at least {} inputs are needed, but there are {}", index + 1, inputs.size());
  require(rank == any_rank || inputs[index].rank() == rank, "input {} must have rank {}, but has the shape {}", index,
          rank, inputs[index].shape());
  return inputs[index];
}

int64_t integer_argument(const Tensors& inputs, size_t index) { return to_ints(single_argument(inputs, index))[0]; }

double number_argument(const Tensors& inputs, size_t index) { return to_doubles(single_argument(inputs, index))[0]; }

const std::string& string_argument(const Tensors& inputs, size_t index) {
  return single_argument(inputs, index).values<std::string>()[0];
}

}  // namespace camshaft::reference
