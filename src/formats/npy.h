// NumPy's file of one array.
#pragma once

#include "camshaft/tensor.h"

namespace camshaft {

/// The tensor shares no memory with `bytes`.
Tensor parse_npy(std::string_view bytes);

}  // namespace camshaft
