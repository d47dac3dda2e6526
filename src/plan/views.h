// Folding view nodes into operands' addressing.
#pragma once

#include "plan/step.h"

namespace camshaft {

/// All of a buffer, in row-major order.
Operand dense_operand(int buffer, DType dtype, const Dims& shape);
Operand broadcast_operand(Operand operand, const Dims& shape);
/// What `view` makes of `operand`. Nothing if no strides can express it, as when a reshape merges transposed axes.
std::optional<Operand> view_operand(const Operand& operand, const Node& view);

}  // namespace camshaft
