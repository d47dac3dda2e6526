// What the tensor-core tactics for matrix products and convolutions share.
#pragma once

#include "cuda/tactics/tactics.h"

namespace camshaft::cuda {

constexpr int block_k = 64, row_bytes = 128;

/// Rows of the input times packed weights. K runs over the taps of a window, of which a matrix has one, and over each
/// tap's channels in whole blocks.
struct Gemm {
  DType half = DType::f16;
  Dim rows;
  int64_t columns = 0, channels = 0;
  std::optional<Plane> plane;  ///< Unless the input is a plain matrix,
  int64_t row_stride = 0;      ///< which has this instead.

  int64_t taps() const { return plane ? plane->window[0] * plane->window[1] : 1; }
  int64_t tap_blocks() const { return ceil_div(channels, block_k); }
  int64_t k_blocks() const { return taps() * tap_blocks(); }
  /// How much of each block is worth multiplying.
  int64_t block_depth() const { return std::min<int64_t>(block_k, round_up(channels, 16)); }
};

/// Where the weights of each tap lie along K.
struct DepthLayout {
  int64_t taps_x = 1;  ///< in a row of the window
  int64_t tap_pitch = 0, row_pitch = 0;
  int64_t blocks = 0;
};

/// The step's weights, packed as kernels/mma.cuh describes.
std::shared_ptr<const void> pack_weights(const Step& step, const Gemm& gemm, const DepthLayout& layout,
                                         WeightPacker& weights);

/// Writes what `TileEnd` and the loaders of weights need. A thread finishes `slabs` of rows, and has
/// `spare_registers` for the epilogue's operands.
void write_tile_end(KernelWriter& writer, const Gemm& gemm, const DepthLayout& layout, WeightPacker& weights,
                    int tile_n, int slabs, int spare_registers);
/// Writes `origin(row)`, which gives the corner of a row's window, or just the row as x.
void write_origin(KernelWriter& writer, const Gemm& gemm);
DepthLayout usual_layout(const Gemm& gemm);

Tactics hopper_gemm_tactics(Device& device, const Step& step, const Gemm& gemm);

}  // namespace camshaft::cuda
