// The host functions that `Call` nodes name, by family. Engine files store the names, so these never change.
#pragma once

#include "reference/evaluate.h"

namespace camshaft::reference {

/// Nothing has checked a function's inputs, which may come from a damaged engine file. Its results are checked
/// against the types that the node declares.
struct HostFunction {
  std::string_view name;
  Tensors (*run)(const Tensors& inputs);
};

std::span<const HostFunction> numeric_functions();
std::span<const HostFunction> detection_functions();
std::span<const HostFunction> table_functions();
std::span<const HostFunction> string_functions();

/// Runs the function of this name, or throws if there is none.
Tensors call(std::string_view name, const Tensors& inputs);

constexpr int any_rank = -1;

/// Input `index`. Throws unless there is one, of this rank.
const Tensor& argument(const Tensors& inputs, size_t index, int rank = any_rank);
/// Inputs that hold one element.
int64_t integer_argument(const Tensors& inputs, size_t index);
double number_argument(const Tensors& inputs, size_t index);
const std::string& string_argument(const Tensors& inputs, size_t index);

}  // namespace camshaft::reference
