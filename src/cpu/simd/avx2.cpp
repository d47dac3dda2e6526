// The routines for AVX2.
#if defined(__x86_64__)
#define HWY_BASELINE_TARGETS HWY_AVX2
#include "cpu/simd/table.h"

namespace camshaft::cpu {
Routines avx2_routines() { return HWY_NAMESPACE::make_routines("avx2"); }
}  // namespace camshaft::cpu
#endif
