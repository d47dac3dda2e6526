// Vectors of the one instruction set that the including file names in HWY_BASELINE_TARGETS.
//
// No file is compiled with -mavx2 or the like, or else the linker could pick its copy of a shared inline function for
// the whole library. Only what lies between HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE uses the wider instructions,
// and that has a namespace of its own. So other headers must be included before it.
#pragma once

#define HWY_COMPILE_ONLY_STATIC
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "cpu/routines.h"

/// Unrolls a loop over registers completely. With a sanitizer's checks in every copy, compiling would take minutes.
#ifdef CAMSHAFT_SANITIZED
#define CAMSHAFT_UNROLL _Pragma("GCC unroll 1")
#else
#define CAMSHAFT_UNROLL _Pragma("GCC unroll 16")
#endif

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> floats;
constexpr hn::ScalableTag<int32_t> ints;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Integers = hn::Vec<hn::ScalableTag<int32_t>>;
constexpr int64_t lanes = HWY_LANES(float);

/// The vectors across a product's tile: as many as leave registers for one row of b and one element of a.
constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
constexpr int64_t panel_width = tile_vectors * lanes;
static_assert(panel_width <= widest_panel);

HWY_INLINE Floats splat(float x) { return hn::Set(floats, x); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(floats, from); }
HWY_INLINE void store(Floats x, float* to) { hn::StoreU(x, floats, to); }
HWY_INLINE Integers bits(Floats x) { return hn::BitCast(ints, x); }
HWY_INLINE Floats from_bits(Integers x) { return hn::BitCast(floats, x); }
HWY_INLINE float sum_of(Floats x) { return hn::GetLane(hn::SumOfLanes(floats, x)); }

/// Up to a vector's worth of floats, and zeros after them. It touches no other memory.
HWY_INLINE Floats load(const float* from, int64_t count) {
  if (count >= lanes) return load(from);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(floats, count), floats, from);
#else
  const float part[] = {from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
  return load(part);
#endif
}

HWY_INLINE void store(Floats x, float* to, int64_t count) {
  if (count >= lanes) return store(x, to);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  hn::BlendedStore(x, hn::FirstN(floats, count), floats, to);
#else
  float part[lanes];
  store(x, part);
  to[0] = part[0];
  if (count > 1) to[1] = part[1];
  if (count > 2) to[2] = part[2];
#endif
}

// Bounds that let a NaN in `x` through. x86's instructions give their second operand if either is NaN.
HWY_INLINE Floats at_least(Floats x, Floats bound) {
  return HWY_ARCH_X86 ? hn::Max(bound, x) : hn::IfThenElse(x < bound, bound, x);
}
HWY_INLINE Floats at_most(Floats x, Floats bound) {
  return HWY_ARCH_X86 ? hn::Min(bound, x) : hn::IfThenElse(x > bound, bound, x);
}
HWY_INLINE Floats maximum(Floats a, Floats b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE Floats minimum(Floats a, Floats b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

/// Finishes `count` sums of one row, from `column` on.
HWY_INLINE Floats finished(Floats x, const Finish& finish, int64_t row, int64_t column, int64_t count) {
  if (finish.bias != nullptr) x += load(finish.bias + column, count);
  if (finish.residual != nullptr) x += load(finish.residual + row * finish.residual_stride + column, count);
  return at_most(at_least(x, splat(finish.lowest)), splat(finish.highest));
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
