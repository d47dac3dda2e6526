// Packing weights for the tensor cores.
#include <algorithm>
#include <cstring>

#include "base/format.h"
#include "cuda/tactics/gemm.h"
#include "plan/precision.h"

namespace camshaft::cuda {
namespace {

/// The widest tile may reach this far past the last column.
constexpr int64_t spare_columns = 256;

/// Within 32 columns, swaps the thread that holds a pair with the register that holds it: see `TileEnd`.
int64_t packed_column(int64_t column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
}

/// `from` is [columns, taps, bytes].
void pack(const char* from, int64_t columns, int64_t taps, int64_t bytes, const DepthLayout& layout, char* to) {
  const int64_t padded = round_up(columns, 32);
  for (int64_t column = 0; column < columns; ++column) {
    const int64_t place = packed_column(column);
    for (int64_t tap = 0; tap < taps; ++tap, from += bytes) {
      const int64_t first = tap / layout.taps_x * layout.row_pitch + tap % layout.taps_x * layout.tap_pitch;
      for (int64_t at = 0; at < bytes; at += 16) {
        const int64_t k = first + at, chunk = (k % row_bytes / 16) ^ (place % 8);
        std::copy_n(from + at, std::min<int64_t>(16, bytes - at),
                    to + (k / row_bytes * padded + place) * row_bytes + chunk * 16 + k % 16);
      }
    }
  }
}

/// Transposes the 4 x 4 words of each four chunks.
void reorder_for_prologue(std::span<uint32_t> words) {
  constexpr size_t row_words = row_bytes / 4;
  for (size_t row = 0; row < words.size() / row_words; ++row) {
    const auto word = [&](size_t chunk, size_t i) -> uint32_t& {
      return words[row * row_words + (chunk ^ row % 8) * 4 + i];
    };
    for (size_t chunk = 0; chunk < 8; ++chunk) {
      for (size_t i = 0; i < chunk % 4; ++i) std::swap(word(chunk, i), word(chunk / 4 * 4 + i, chunk % 4));
    }
  }
}

}  // namespace

std::shared_ptr<const void> pack_weights(const Step& step, const Gemm& gemm, const DepthLayout& layout,
                                         WeightPacker& weights) {
  const size_t bytes = (layout.blocks * round_up(gemm.columns, 32) + spare_columns) * row_bytes;
  const bool is_matmul = step.as<MatMul>() != nullptr;
  const auto fill = [&](WeightView weight, void* to) {
    if (is_matmul) {
      std::iter_swap(weight.shape.rbegin(), weight.shape.rbegin() + 1);
      std::iter_swap(weight.strides.rbegin(), weight.strides.rbegin() + 1);
    }
    std::memset(to, 0, bytes);
    pack(static_cast<const char*>(weight.dense().data()), gemm.columns, gemm.taps(), gemm.channel_bytes(), layout,
         static_cast<char*>(to));
    const std::span words(static_cast<uint32_t*>(to), bytes / 4);
    if (gemm.factor == DType::f32) round_to_tf32(words);
    if (layout.suits_prologue) reorder_for_prologue(words);
  };
  const std::string name =
      format("tiles {} {} {} {} {}", gemm.factor, is_matmul, layout.tap_pitch, layout.row_pitch, layout.suits_prologue);
  return weights.pack(step.inputs[1], {.name = name, .dtype = gemm.factor, .bytes = bytes, .pack = fill});
}

}  // namespace camshaft::cuda
