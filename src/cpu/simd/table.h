// Gathers one instruction set's routines.
#pragma once

#include "cpu/simd/elementwise.h"
#include "cpu/simd/product.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/windows.h"

namespace camshaft::cpu::HWY_NAMESPACE {

inline Routines make_routines(std::string_view name) {
  return {
      .name = name,
      .lanes = lanes,
      .panel_width = panel_width,
      .has_quick_integers = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSSE3,
      .function = find_function,
      .conversion = find_conversion,
      .copy_words = copy_words,
#if HWY_TARGET == HWY_AVX3
      .multiply = {multiply<Format::f32>, multiply<Format::bf16>, multiply<Format::i16>, multiply<Format::u8i8>},
#else
      .multiply = {multiply<Format::f32>, nullptr, multiply<Format::i16>, nullptr},
#endif
      .dots = dots,
      .dequantize = dequantize,
      .weighted_sweep = sweep<SweepKind::weighted>,
      .sum_sweep = sweep<SweepKind::sum>,
      .max_sweep = sweep<SweepKind::max>,
      .slider = find_slider,
      .winograd2 = {winograd_input<2>, winograd_output<2>},
      .winograd4 = {winograd_input<4>, winograd_output<4>},
      .exponentials = exponentials,
      .scale_rows = scale_rows,
      .normalize = normalize,
  };
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
