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

constexpr int any_rank = -1;

/// Input `index`. Throws unless there is one, of this rank.
const Tensor& argument(const Tensors& inputs, size_t index, int rank = any_rank);

}  // namespace camshaft::reference
