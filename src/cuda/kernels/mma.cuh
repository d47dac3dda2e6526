// What the tensor-core kernels share: one warp's matrix instructions, and the end of a tile.
// Shared memory is named by 32-bit addresses, as these instructions take it.
#pragma once
#include "functions.cuh"

// Factors are of a half type, or else f32, which is multiplied as tf32. They lie in shared memory in rows of 128 bytes,
// a block of K, and an instruction takes a step of 32. Within each group of 8 rows, the 16-byte chunks of row r are
// permuted by xor with r, against bank conflicts. Weights are packed that way in global memory too, as
// [block of K][column][128 bytes].
constexpr int row_bytes = 128;
template <class T>
constexpr int block_k = row_bytes / sizeof(T);
template <class T>
constexpr int chunk_width = 16 / sizeof(T);
DEVICE u32 swizzled(u32 row, u32 chunk) { return row * row_bytes + (chunk ^ row % 8) * 16; }

DEVICE u32 shared_address(const void* p) { return u32(__cvta_generic_to_shared(p)); }

// Copies 16 bytes in the background, or writes zeros if the source is not valid.
DEVICE void copy_chunk(u32 to, const void* from, bool is_valid = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(is_valid ? 16 : 0) : "memory");
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Lanes 8i to 8i+7 give the row addresses of the i-th 8 x 8 matrix.
DEVICE uint4 load_matrices(u32 address) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(address)
               : "memory");
  return m;
}
DEVICE uint4 load_matrices_transposed(u32 address) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(address)
               : "memory");
  return m;
}

// d[16, 8] += a[16, k] * b[k, 8], for a step of K. Lane l holds, in d[2h + i], row 8h + l / 4 and column 2 (l % 4) + i.
template <class T>
DEVICE void mma_16x8(f32* d, uint4 a, u32 b0, u32 b1) {
  if constexpr (is_same<T, f16>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  } else if constexpr (is_same<T, f32>) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  }
}

// Tensor cores would cut off the last 13 bits instead.
DEVICE u32 round_to_tf32(f32 x) {
  u32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return rounded;
}
DEVICE uint4 round_to_tf32(uint4 x) {
  return {round_to_tf32(__uint_as_float(x.x)), round_to_tf32(__uint_as_float(x.y)), round_to_tf32(__uint_as_float(x.z)),
          round_to_tf32(__uint_as_float(x.w))};
}

// Adds a step of K to a warp's sums: its slabs of 16 rows, `a`, times `Columns` packed columns from `weights` on.
template <class T, int Columns, int Slabs>
DEVICE void multiply_slabs(f32 (&sums)[Slabs][Columns / 2], const uint4 (&a)[Slabs], u32 weights, int k_step) {
  const u32 lane = threadIdx.x % 32;
#pragma unroll
  for (int column = 0; column < Columns; column += 16) {
    const uint4 b =
        load_matrices(weights + column * row_bytes + swizzled(lane / 16 * 8 + lane % 8, 2 * k_step + lane / 8 % 2));
#pragma unroll
    for (int slab = 0; slab < Slabs; ++slab) {
      mma_16x8<T>(&sums[slab][column / 2], a[slab], b.x, b.y);
      mma_16x8<T>(&sums[slab][column / 2 + 4], a[slab], b.z, b.w);
    }
  }
}

// A thread has two rows, or lines, in each of its warp's slabs.
DEVICE int thread_row(int first_row, int slab_stride, int line) {
  return first_row + line / 2 * slab_stride + line % 2 * 8 + threadIdx.x % 32 / 4;
}

// A thread's shares of the moments of its rows, where its epilogue has a norm folded in.
template <class Step, int Lines, bool = Step::shares_moments>
struct MomentShares {
  static constexpr int registers = 0;
};
template <class Step, int Lines>
struct MomentShares<Step, Lines, true> {
  MomentShare<typename Step::epilogue_norm0, 4> lines[Lines];
  RowScale scales[Lines];
  static constexpr int registers = sizeof lines / 4;
};

// One thread's part of a tile's epilogue, straight from its registers.
//
// Tensor cores leave each thread with pairs of columns, 8 apart. Packing permutes every 32 columns of the weights so
// that these are really 8 neighbours, a chunk, which it can load and store in one instruction. A thread has a chunk in
// each band of 32 columns, for two rows of each slab. Operands are loaded as many bands before their use as there
// are registers for.
template <class Step, int Columns, int Slabs>
struct TileEnd {
  static constexpr int bands = Columns / 32, lines = 2 * Slabs, parts = 8 / Step::width;

  const Step& step;
  int rows[lines];   // `step.rows()` or more for one that does not exist
  int first_column;  // of the thread's first chunk
  u32 owned = ~0u;   // a bit for each chunk that this thread finishes, by band and then line
  typename Step::EpilogueData data[bands][lines][parts];
  MomentShares<Step, lines> moments;
  // Moments arrive while the products run, unless holding them would take too many registers.
  static constexpr bool holds_moments = MomentShares<Step, lines>::registers <= 32;

  DEVICE TileEnd(const Step& the_step, int first_row, int slab_stride, int tile_column)
      : step(the_step), first_column(tile_column + threadIdx.x % 4 * 8) {
#pragma unroll
    for (int line = 0; line < lines; ++line) rows[line] = thread_row(first_row, slab_stride, line);
  }

  static DEVICE f32& element(f32 (&sums)[Slabs][Columns / 2], int band, int line, int i) {
    return sums[line / 2][16 * band + i / 2 * 4 + line % 2 * 2 + i % 2];
  }

  template <class Visit>
  DEVICE void each_vector(int band, Visit visit) {
#pragma unroll
    for (int line = 0; line < lines; ++line) {
#pragma unroll
      for (int part = 0; part < parts; ++part) {
        if (owned >> (band * lines + line) & 1) visit(line, part, first_column + 32 * band + part * Step::width);
      }
    }
  }

  // Loads beyond the edge are clamped rather than skipped, so that the compiler can share and hoist them.
  DEVICE int clamped_row(int line) const { return min(rows[line], step.rows() - 1); }
  DEVICE int clamped_column(int column) const {
    return Step::has_whole_tiles ? column : min(column, Step::columns - Step::width);
  }

  DEVICE void load_weights(int band) {
    each_vector(band, [&](int line, int part, int column) {
      step.epilogue_weights(data[band][line][part], clamped_row(line), clamped_column(column));
    });
  }
  DEVICE void load_inputs(int band) {
    each_vector(band, [&](int line, int part, int column) {
      step.epilogue_inputs(data[band][line][part], clamped_row(line), clamped_column(column));
    });
  }
  DEVICE void load_moments() {
    if constexpr (Step::shares_moments) {
#pragma unroll
      for (int line = 0; line < lines; ++line) moments.lines[line].load(step.epilogue_norm0_moments(clamped_row(line)));
    }
  }

  // Waits for the previous kernel, with the first bands' loads on either side of the wait.
  DEVICE void begin() {
#pragma unroll
    for (int band = 0; band < bands && band < Step::weights_ahead; ++band) load_weights(band);
    wait_for_previous_kernel();
#pragma unroll
    for (int band = 0; band < bands && band < Step::inputs_ahead; ++band) load_inputs(band);
    load_moments();
    if (!holds_moments) combine_moments();
  }

  // The same loads one piece at a time, for a thread that has waited, and that holds its moments.
  static constexpr int pieces = 1 + bands;
  DEVICE void load_piece(int piece) {
    if (piece == 0) return load_moments();
    const int band = piece - 1;
    if (band < bands && band < Step::weights_ahead) load_weights(band);
    if (band < bands && band < Step::inputs_ahead) load_inputs(band);
  }

  // To be called once the last products have been started.
  DEVICE void get_ready() {
    if (holds_moments) combine_moments();
  }

  DEVICE void combine_moments() {
    if constexpr (Step::shares_moments) {
#pragma unroll
      for (int line = 0; line < lines; ++line) moments.scales[line] = moments.lines[line].combine();
    }
  }

  DEVICE void finish(f32 (&sums)[Slabs][Columns / 2]) {
#pragma unroll
    for (int band = 0; band < bands; ++band) {
      if (band + Step::weights_ahead < bands) load_weights(band + Step::weights_ahead);
      if (band + Step::inputs_ahead < bands) load_inputs(band + Step::inputs_ahead);
      each_vector(band, [&](int line, int part, int column) {
        Vector<f32, Step::width> result;
#pragma unroll
        for (int i = 0; i < Step::width; ++i) result[i] = element(sums, band, line, part * Step::width + i);
        if constexpr (Step::shares_moments) data[band][line][part].norm0 = moments.scales[line];
        const auto output = step.epilogue(data[band][line][part], result);
        const bool exists = rows[line] < step.rows() && (Step::has_whole_tiles || column < Step::columns);
        if (exists) step.store(rows[line], column, output);
        if constexpr (Step::writes_moments) {
          const f32 moment = band_moment<4>(output);
          if (exists && threadIdx.x % 4 < 2) step.moments_out(rows[line], column)[threadIdx.x % 2] = moment;
        }
      });
    }
  }
};
