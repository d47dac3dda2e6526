#include "engine/narrow.h"

#include <cmath>

namespace camshaft {
namespace {

/// Biases, scales and statistics are smaller than this, or have one axis. They cost little, and need their range.
constexpr int64_t min_narrow_count = 4096;

/// Whether no value overflows f16, and the largest is far enough above its subnormal numbers to keep its precision.
bool suits_f16(float largest) { return largest == 0 || (largest >= 0x1p-10f && largest <= 65504); }

float largest_finite(std::span<const float> values) {
  // The bits of magnitudes order as their values do, and integers let the loop be vectorised.
  int32_t largest = 0;
  for (const float value : values) {
    const int32_t magnitude = std::bit_cast<int32_t>(value) & 0x7fffffff;
    const int32_t finite = magnitude < 0x7f800000 ? magnitude : 0;
    largest = finite > largest ? finite : largest;
  }
  return std::bit_cast<float>(largest);
}

}  // namespace

Tensor narrow_weight(const Tensor& values, DType half) {
  if (values.dtype() != DType::f32 || values.rank() < 2 || values.count() < min_narrow_count) return {};
  const float largest = largest_finite(values.values<float>());
  const bool safe = half == DType::f16 ? suits_f16(largest) : std::isfinite(bf16_to_float(float_to_bf16(largest)));
  return safe ? values.cast(half) : Tensor();
}

}  // namespace camshaft
