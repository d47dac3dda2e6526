// Storing weights in a reduced precision.
#pragma once

#include "base/tensor.h"

namespace camshaft {

/// An f32 weight rounded to `half`, if that is safe and saves enough to matter; otherwise no tensor.
Tensor narrow_weight(const Tensor& values, DType half);

}  // namespace camshaft
