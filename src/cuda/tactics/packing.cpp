// Packing weights for the tensor cores.
#include <algorithm>
#include <cstring>

#include "base/format.h"
#include "cuda/tactics/gemm.h"

namespace camshaft::cuda {
namespace {

/// The widest tile may reach this far past the last column.
constexpr int64_t spare_columns = 256;

/// Within 32 columns, swaps the thread that holds a pair with the register that holds it: see `TileEnd`.
int64_t packed_column(int64_t column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
}

/// `from` is [columns, taps, channels].
void pack(const uint16_t* from, int64_t columns, int64_t taps, int64_t channels, const DepthLayout& layout,
          uint16_t* to) {
  const int64_t padded = round_up(columns, 32);
  for (int64_t column = 0; column < columns; ++column) {
    const int64_t place = packed_column(column);
    for (int64_t tap = 0; tap < taps; ++tap, from += channels) {
      const int64_t first = tap / layout.taps_x * layout.row_pitch + tap % layout.taps_x * layout.tap_pitch;
      for (int64_t channel = 0; channel < channels; channel += 8) {
        const int64_t k = first + channel, chunk = (k % block_k / 8) ^ (place % 8);
        std::copy_n(from + channel, std::min<int64_t>(8, channels - channel),
                    to + (k / block_k * padded + place) * block_k + chunk * 8 + k % 8);
      }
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
    pack(static_cast<const uint16_t*>(weight.dense().data()), gemm.columns, gemm.taps(), gemm.channels, layout,
         static_cast<uint16_t*>(to));
  };
  const std::string name = format("tiles {} {} {}", is_matmul, layout.tap_pitch, layout.row_pitch);
  return weights.pack(step.inputs[1], {.name = name, .dtype = gemm.half, .bytes = bytes, .pack = fill});
}

}  // namespace camshaft::cuda
