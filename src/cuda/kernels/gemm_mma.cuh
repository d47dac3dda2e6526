// Matrix products and convolutions by packed weights, on any GPU from sm_80 on. All threads copy tiles through a ring
// of stages, and each warp multiplies `slabs` of 16 rows by `warp_columns`.
#pragma once
#include "mma.cuh"

template <class Step>
DEVICE void gemm_mma(const Step& step) {
  constexpr int tile_m = Step::tile_m, tile_n = Step::tile_n, slabs = Step::slabs, stages = Step::stages;
  constexpr int warp_columns = Step::warp_columns, warps_across = tile_n / warp_columns;
  constexpr int column_tiles = ceil_div(Step::columns, tile_n), rows_at_once = Step::threads / 8;
  extern __shared__ __align__(1024) char shared[];
  const auto input_tile = [&](u32 block) {
    return shared_address(shared) + block % stages * (tile_m + tile_n) * row_bytes;
  };
  const auto weight_tile = [&](u32 block) { return input_tile(block) + tile_m * row_bytes; };
  const int first_row = blockIdx.x / column_tiles * tile_m, first_column = blockIdx.x % column_tiles * tile_n;
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const u32 warp_row = warp / warps_across * 16 * slabs, warp_column = warp % warps_across * warp_columns;

  decltype(step.origin(0)) origins[tile_m / rows_at_once];
#pragma unroll
  for (int i = 0; i < tile_m / rows_at_once; ++i)
    origins[i] = step.origin(min(first_row + i * rows_at_once + int(threadIdx.x / 8), step.rows() - 1));
  const auto load_weights = [&](int block) {
    const char* from =
        step.weights() + (i64(block) * Step::packed_columns + first_column) * row_bytes + threadIdx.x * 16;
#pragma unroll
    for (int at = 0; at < tile_n * row_bytes; at += Step::threads * 16)
      copy_chunk(weight_tile(block) + at + threadIdx.x * 16, from + at);
  };
  const auto load_input = [&](int block) {
#pragma unroll
    for (int i = 0; i < tile_m / rows_at_once; ++i) {
      const int offset = step.input_offset(origins[i], block, threadIdx.x % 8 * 8);  // negative for padding
      const u32 to = input_tile(block) + swizzled(i * rows_at_once + threadIdx.x / 8, threadIdx.x % 8);
      copy_chunk(to, step.input() + max(offset, 0), offset >= 0);
    }
  };

  for (int block = 0; block < stages - 1 && block < Step::k_blocks; ++block) load_weights(block);
  TileEnd<Step, warp_columns, slabs> end(step, first_row + warp_row, 16, first_column + warp_column);
  end.begin();
#pragma unroll
  for (int block = 0; block < stages - 1; ++block) {
    if (block < Step::k_blocks) load_input(block);
    commit_copies();
  }

  f32 sums[slabs][warp_columns / 2] = {};
#pragma unroll 1
  for (int block = 0; block < Step::k_blocks; ++block) {
    wait_for_copies<stages - 2>();
    __syncthreads();
    if (block + stages - 1 < Step::k_blocks) load_weights(block + stages - 1), load_input(block + stages - 1);
    commit_copies();
#pragma unroll
    for (int k_step = 0; k_step < Step::block_depth / 16; ++k_step) {
      uint4 a[slabs];
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab)
        a[slab] = load_matrices(input_tile(block) + swizzled(warp_row + 16 * slab + lane % 16, 2 * k_step + lane / 16));
      multiply_slabs<typename Step::Half, warp_columns>(sums, a, weight_tile(block) + warp_column * row_bytes, k_step);
    }
  }
  end.get_ready();
  end.finish(sums);
}
