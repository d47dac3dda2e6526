// The routines for AVX-512, and for AMX.
#if defined(__x86_64__)
#define HWY_BASELINE_TARGETS HWY_AVX3
#include "cpu/simd/matrix_unit.h"
#include "cpu/simd/table.h"

namespace camshaft::cpu {
Routines avx512_routines() { return HWY_NAMESPACE::make_routines("avx512"); }
const MatrixUnit* amx_unit() { return &HWY_NAMESPACE::amx; }
}  // namespace camshaft::cpu
#endif
