// What the quantised operators share with their relatives in other files.
#pragma once

#include "formats/onnx/operators/compose.h"

namespace camshaft::onnx {

/// The i32 product (a - a_zero) (b - b_zero) of two 8-bit matrices. A zero point may be no value, or one number, or
/// one for each row of `a` or column of `b`.
Value integer_matmul(const OnnxNode& node, Value a, Value a_zero, Value b, Value b_zero);

constexpr std::string_view microsoft = "com.microsoft";

}  // namespace camshaft::onnx
