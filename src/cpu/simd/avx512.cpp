// The routines for AVX-512.
#if defined(__x86_64__)
#define HWY_BASELINE_TARGETS HWY_AVX3
#include "cpu/simd/table.h"

namespace camshaft::cpu {
Routines avx512_routines() { return HWY_NAMESPACE::make_routines("avx512"); }
}  // namespace camshaft::cpu
#endif
