// Loading and storing vectors as the bf16 or the bytes that products read.
#pragma once

#include "cpu/simd/pipeline.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3
HWY_INLINE __mmask16 first_lanes(int64_t count) { return count >= lanes ? 0xffff : hn::FirstN(floats, count).raw; }

/// Up to a vector's worth.
HWY_INLINE Floats load_bf16(const uint16_t* from, int64_t count) {
  const __m256i halves = _mm256_maskz_loadu_epi16(first_lanes(count), from);
  return from_bits(hn::ShiftLeft<16>(Integers{_mm512_maskz_cvtepu16_epi32(0xffff, halves)}));
}

/// Only for processors with the bf16 extension, which takes subnormal numbers for zero.
HWY_INLINE void store_bf16(Floats x, uint16_t* to, int64_t count) {
  __m256i halves;
  asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(x.raw));
  _mm256_mask_storeu_epi16(to, first_lanes(count), halves);
}

/// Two whole vectors, which fill a cache line.
HWY_INLINE void store_bf16(Floats first, Floats second, uint16_t* to) {
  __m512i halves;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(first.raw), "v"(second.raw));
  _mm512_storeu_si512(to, halves);
}

/// The conversion from f32 to bf16, for the same processors.
inline void round_to_bf16(const Operation& operation) {
  const Operation o = operation;
  constexpr int subnormal = 0x20;
  for (int64_t row = 0; row < o.rows; ++row) {
    const float* from = o.in[0].row<float>(row);
    auto* to = o.out.row<uint16_t>(row);
    const auto convert = [&](int64_t first, int64_t count) HWY_ATTR {
      const Floats x = load(from + first, count);
      if (_mm512_fpclass_ps_mask(x.raw, subnormal) == 0) return store_bf16(x, to + first, count);
      for (int64_t i = first; i < first + count; ++i) to[i] = float_to_bf16(from[i]);
    };
    int64_t column = 0;
    for (; column + lanes <= o.columns; column += lanes) convert(column, lanes);
    if (column < o.columns) convert(column, o.columns - column);
  }
}
#endif

/// A plain loop, which the compiler vectorises.
inline void pair_rows(const Operation& operation) {
  const Operation o = operation;
  for (int64_t row = 0; row < o.rows; row += 2) {
    const float *low = o.in[0].row<float>(row), *high = o.in[0].row<float>(std::min(row + 1, o.rows - 1));
    const uint32_t kept = row + 1 < o.rows ? 0xffffffff : 0xffff;
    auto* words = o.out.row<uint32_t>(row / 2);
    for (int64_t i = 0; i < o.columns; ++i)
      words[i] = (float_to_bf16(low[i]) | uint32_t{float_to_bf16(high[i])} << 16) & kept;
  }
}

/// Stores round(x) + zero as bytes, saturating, for neighbouring vectors of `count` elements each.
template <int vectors>
HWY_INLINE void store_quantized(const Floats (&x)[vectors], int zero, uint8_t* to, int64_t count) {
  // x86's packing instructions saturate, and what its conversion makes of NaN packs to 0.
#if HWY_TARGET == HWY_AVX3
  if constexpr (vectors == 4) {
    const auto whole = [&](int v) HWY_ATTR { return _mm512_maskz_cvtps_epi32(0xffff, at_most(x[v], splat(255)).raw); };
    const __m512i zeros = _mm512_set1_epi16(static_cast<int16_t>(zero));
    const __m512i packed = _mm512_packus_epi16(_mm512_add_epi16(_mm512_packs_epi32(whole(0), whole(1)), zeros),
                                               _mm512_add_epi16(_mm512_packs_epi32(whole(2), whole(3)), zeros));
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm512_storeu_si512(to, _mm512_maskz_permutexvar_epi32(0xffff, order, packed));
  }
#endif
  CAMSHAFT_UNROLL
  for (int v = 0; v < vectors; ++v) store_bytes(nearest_byte(x[v], zero), to + v * lanes, count);
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
