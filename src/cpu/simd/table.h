// Gathers one instruction set's routines.
#pragma once

#include "cpu/simd/copies.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/pipeline.h"
#include "cpu/simd/product.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/windows.h"

namespace camshaft::cpu::HWY_NAMESPACE {

inline Routines make_routines(std::string_view name) {
  return {
      .name = name,
      .lanes = lanes,
      .panel_width = panel_width,
      .has_quick_integers = HWY_ARCH_X86,
      .function = find_function,
      .conversion = find_conversion,
      .copy_words = copy_words,
      .scatter = {scatter<uint8_t>, scatter<uint16_t>, scatter<uint32_t>, scatter<uint64_t>},
      .pair_rows = pair_rows,
      .pipeline = run_pipeline,
#if HWY_TARGET == HWY_AVX3
      .multiply = {multiply<Format::f32>, multiply<Format::bf16>, multiply<Format::i16>, multiply<Format::u8i8>,
                   multiply<Format::u8i7>},
#elif HWY_TARGET == HWY_AVX2
      .multiply = {multiply<Format::f32>, nullptr, multiply<Format::i16>, nullptr, multiply<Format::u8i7>},
#else
      .multiply = {multiply<Format::f32>, nullptr, multiply<Format::i16>},
#endif
      .multiply_row = {multiply_row<Format::f32>, multiply_row<Format::bf16>, multiply_row<Format::i16>,
                       multiply_row<Format::u8i8>, multiply_row<Format::u8i7>},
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
      .largest = extreme<true>,
      .smallest = extreme<false>,
      .normalize = normalize,
  };
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
