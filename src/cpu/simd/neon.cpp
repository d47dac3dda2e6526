// The routines for 64-bit Arm.
#if defined(__aarch64__)
#define HWY_BASELINE_TARGETS HWY_NEON
#include "cpu/simd/table.h"

namespace camshaft::cpu {
Routines neon_routines() { return HWY_NAMESPACE::make_routines("neon"); }
}  // namespace camshaft::cpu
#endif
