// The routines for x86 processors without AVX2.
#if defined(__x86_64__)
#define HWY_BASELINE_TARGETS HWY_SSSE3
#include "cpu/simd/table.h"

namespace camshaft::cpu {
Routines ssse3_routines() { return HWY_NAMESPACE::make_routines("ssse3"); }
}  // namespace camshaft::cpu
#endif
