// Products of any type and layout on the plain arithmetic units, exact in f32: matrix products with any strides, and
// convolutions with any groups and axes. `step.left` and `step.right` give single elements, and 0 for padding.
#pragma once
#include "functions.cuh"

// A block of 16 x 16 threads computes a square tile, `Step::share` results on a side for each thread.
template <class Step>
DEVICE void product(const Step& step) {
  using T = typename Step::Number;
  constexpr int share = Step::share, tile = 16 * share, depth = Step::tile_depth, loads = tile * depth / 256;
  constexpr int run = share < 4 ? share : 4;  // a thread's neighbouring rows or columns, which it reads at once
  __shared__ __align__(32) T left[depth][tile + 4], right[depth][tile + 4];
  start_next_kernel();
  const u32 row_tiles = ceil_div(step.rows(), tile), column_tiles = ceil_div(step.columns(), tile);
  const int batch = blockIdx.x / column_tiles / row_tiles;
  const int first_row = blockIdx.x / column_tiles % row_tiles * tile, first_column = blockIdx.x % column_tiles * tile;
  const u32 x = threadIdx.x % 16, y = threadIdx.x / 16;

  // Neighbouring threads load along whichever axis is the denser one in memory.
  const auto place = [](int load, bool along_depth) {
    const u32 index = load * 256 + threadIdx.x;
    return along_depth ? int2{int(index / depth), int(index % depth)} : int2{int(index % tile), int(index / tile)};
  };
  T next_left[loads], next_right[loads];
  const auto fetch = [&](int first_k) {
#pragma unroll
    for (int load = 0; load < loads; ++load) {
      const int2 a = place(load, Step::left_along_depth), b = place(load, Step::right_along_depth);
      const int row = first_row + a.x, column = first_column + b.x;
      next_left[load] = row < step.rows() && first_k + a.y < step.depth() ? step.left(batch, row, first_k + a.y) : T(0);
      next_right[load] =
          column < step.columns() && first_k + b.y < step.depth() ? step.right(batch, first_k + b.y, column) : T(0);
    }
  };
  const auto spread = [](int i, u32 thread) { return i / run * 16 * run + thread * run + i % run; };

  T sums[share][share] = {};
  wait_for_previous_kernel();
  fetch(0);
  for (int first_k = 0; first_k < step.depth(); first_k += depth) {
    __syncthreads();
#pragma unroll
    for (int load = 0; load < loads; ++load) {
      const int2 a = place(load, Step::left_along_depth), b = place(load, Step::right_along_depth);
      left[a.y][a.x] = next_left[load];
      right[b.y][b.x] = next_right[load];
    }
    __syncthreads();
    fetch(first_k + depth);
#pragma unroll 8
    for (int k = 0; k < depth; ++k) {
      Stored<T, run> a[share / run], b[share / run];
#pragma unroll
      for (int i = 0; i < share; i += run) {
        a[i / run] = load_aligned<run>(&left[k][spread(i, y)]);
        b[i / run] = load_aligned<run>(&right[k][spread(i, x)]);
      }
#pragma unroll
      for (int i = 0; i < share * share; ++i) {
        T& sum = sums[i / share][i % share];
        sum = fn::add(sum, fn::mul(a[i / share / run][i / share % run], b[i % share / run][i % run]));
      }
    }
  }

#pragma unroll
  for (int i = 0; i < share * share; i += Step::width) {
    const int row = first_row + spread(i / share, y), column = first_column + spread(i % share, x);
    if (row >= step.rows() || column >= step.columns()) continue;
    Vector<T, Step::width> result;
#pragma unroll
    for (int j = 0; j < Step::width; ++j) result[j] = sums[i / share][i % share + j];
    const int2 at = step.output_place(batch, row, column);
    typename Step::EpilogueData data;
    step.epilogue_weights(data, at.x, at.y);
    step.epilogue_inputs(data, at.x, at.y);
    step.store(at.x, at.y, step.epilogue(data, result));
  }
}
