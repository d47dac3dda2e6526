// The matrix product's micro-kernel. Every sum adds its terms in order, so the tiling never changes a result.
#pragma once

#include "cpu/simd/narrow.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

/// The vectors across a tile: as many as leave registers for one row of b and one element of a.
constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
constexpr int64_t panel_width = tile_vectors * lanes;
static_assert(panel_width <= widest_panel);

template <Format format>
constexpr bool sums_integers = format >= Format::i16;

/// Adds the products within each word.
template <Format format>
HWY_INLINE Floats add_products(Floats a, Floats b, Floats sum) {
  if constexpr (format == Format::f32) sum = hn::MulAdd(a, b, sum);
#if HWY_ARCH_X86
  if constexpr (format == Format::i16) {
    const hn::ScalableTag<int16_t> shorts;
    Integers unused = hn::Zero(ints);
    sum = from_bits(
        hn::ReorderWidenMulAccumulate(ints, hn::BitCast(shorts, a), hn::BitCast(shorts, b), bits(sum), unused));
  }
#else
  if constexpr (format == Format::i16) {
    const int16x8_t x = vreinterpretq_s16_f32(a.raw), y = vreinterpretq_s16_f32(b.raw);
    sum =
        from_bits(bits(sum) + Integers(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y))));
  }
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if constexpr (format == Format::u8i7) {
    // As one piece, or the compiler would begin all of a tile's products at once and run out of registers.
    const auto ones = hn::Set(hn::ScalableTag<int16_t>(), 1);
    Floats pairs;
    asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(pairs.raw)
        : "v"(a.raw), "v"(b.raw), "vm"(ones.raw));
  }
#endif
#if HWY_TARGET == HWY_AVX3
  // Intrinsics would need these extensions to be enabled for all of the code around them.
  if constexpr (format == Format::bf16) asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  if constexpr (format == Format::u8i8) asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#endif
  return sum;
}

template <Format format>
HWY_INLINE Floats add_sums(Floats a, Floats b) {
  return sums_integers<format> ? from_bits(bits(a) + bits(b)) : a + b;
}

/// Walks through `Product::upcoming`, a little at each step of each tile.
struct Prefetcher {
  const char* next;
  int64_t step;
};

/// Completes a tile of sums that starts at this row and column of a product, and stores it. Each vector has `count`
/// elements.
template <Format format, int rows, int vectors>
HWY_INLINE void finish_tile(Floats (&sums)[rows][vectors], const Product& p, int64_t row, int64_t column,
                            int64_t count) {
#define CAMSHAFT_EACH_SUM \
  CAMSHAFT_UNROLL for (int r = 0; r < rows; ++r) CAMSHAFT_UNROLL for (int v = 0; v < vectors; ++v)
  const int64_t c_stride = p.c_stride, residual_stride = p.finish.residual_stride;
  float* const c = p.c + row * c_stride + column;
  if (const float* bias = p.finish.bias) {
    CAMSHAFT_EACH_SUM sums[r][v] = add_sums<format>(sums[r][v], load(bias + column + v * lanes, count));
  }
  if constexpr (sums_integers<format>) {
    if (const NarrowFinish narrow = p.narrow; narrow.rescaling.scales != nullptr) {
      // A row at a time, since neighbouring steps take different units of the processor, and can then overlap.
      CAMSHAFT_UNROLL
      for (int r = 0; r < rows; ++r) rescale(sums[r], narrow, row + r, column, c + r * c_stride, count);
      return;
    }
  } else {
    if (const float* residual = p.finish.residual) {
      CAMSHAFT_EACH_SUM sums[r][v] += load(residual + (row + r) * residual_stride + column + v * lanes, count);
    }
#if HWY_TARGET == HWY_AVX3
    if (const Rows residual = p.narrow.residual; format == Format::bf16 && residual.data != nullptr) {
      CAMSHAFT_EACH_SUM sums[r][v] += load_bf16(residual.row<uint16_t>(row + r) + column + v * lanes, count);
    }
#endif
    if (p.finish.lowest != -infinity) {
      CAMSHAFT_EACH_SUM sums[r][v] = at_least(sums[r][v], splat(p.finish.lowest));
    }
    if (p.finish.highest != infinity) {
      CAMSHAFT_EACH_SUM sums[r][v] = at_most(sums[r][v], splat(p.finish.highest));
    }
#if HWY_TARGET == HWY_AVX3
    if (const Rows out = p.narrow.out; format == Format::bf16 && out.data != nullptr) {
      CAMSHAFT_EACH_SUM store_bf16(sums[r][v], out.row<uint16_t>(row + r) + column + v * lanes, count);
      return;
    }
#endif
  }
  CAMSHAFT_EACH_SUM store(sums[r][v], c + r * c_stride + v * lanes, count);
}

/// Calls `fetch` for each cache line of a tile's part of an array.
template <int rows, int64_t row_bytes, class Fetch>
HWY_INLINE void for_each_line(Rows array, int64_t row, Fetch fetch) {
  CAMSHAFT_UNROLL
  for (int r = 0; r < rows; ++r) {
    CAMSHAFT_UNROLL
    for (int64_t byte = 0; byte < row_bytes; byte += 64) fetch(array.row<char>(row + r) + byte);
  }
}

/// Starts to fetch what a tile reads and writes once its sums are complete.
template <Format format, int rows, int vectors>
HWY_INLINE void prefetch_finish(const Product& p, int64_t row) {
  constexpr int64_t word = sizeof(float), wide = vectors * lanes * word,
                    narrow = wide / (sums_integers<format> ? 4 : 2);
  const auto to_read = [](const char* line) { __builtin_prefetch(line); };
  const Rows narrow_out = p.narrow.out.data != nullptr ? p.narrow.out : p.narrow.later_out;
  if (format != Format::f32 && narrow_out.data != nullptr)
    for_each_line<rows, narrow>(narrow_out, row, prefetch_to_write);
  else if (!p.accumulate)
    for_each_line<rows, wide>({p.c, p.c_stride * word}, row, prefetch_to_write);
  if (format != Format::f32 && p.narrow.residual.data != nullptr)
    for_each_line<rows, narrow>(p.narrow.residual, row, to_read);
  else if (p.finish.residual != nullptr)
    for_each_line<rows, wide>({p.finish.residual, p.finish.residual_stride * word}, row, to_read);
}

/// Computes `rows` rows of whole vectors, from `row` on.
template <Format format, int rows, int vectors>
void multiply_tile(const Product& p, int64_t row, Prefetcher& prefetcher) {
  Floats sums[rows][vectors];
  if (p.accumulate) {
    CAMSHAFT_EACH_SUM sums[r][v] = load(p.c + (row + r) * p.c_stride + v * lanes);
  } else {
    CAMSHAFT_EACH_SUM sums[r][v] = splat(0);
  }
  prefetch_finish<format, rows, vectors>(p, row);

  const float* b = p.b;
  const char* upcoming = prefetcher.next;
  const int64_t b_stride = p.b_stride, upcoming_step = prefetcher.step, depth = p.depth;
  for (int64_t segment = 0; segment < p.segments && depth > 0; ++segment) {
    // These point at the ends of their runs, so that one counter is both the index and the loop's condition.
    const float* a[rows];
    CAMSHAFT_UNROLL
    for (int r = 0; r < rows; ++r) {
      a[r] = depth + (p.table != nullptr ? p.table[segment * p.table_stride + row + r] + p.table_offset
                                         : p.a + (row + r) * p.a_stride);
    }
    int64_t k = -depth;
    do {
      Floats right[vectors];
      CAMSHAFT_UNROLL
      for (int v = 0; v < vectors; ++v) right[v] = load(b + v * lanes);
      __builtin_prefetch(upcoming, 0, 2);
      CAMSHAFT_EACH_SUM sums[r][v] = add_products<format>(splat(a[r][k]), right[v], sums[r][v]);
      b += b_stride;
      upcoming += upcoming_step;
    } while (++k != 0);
  }
  prefetcher.next = upcoming;

  finish_tile<format>(sums, p, row, 0, lanes);
#undef CAMSHAFT_EACH_SUM
}

using TileFunction = void (*)(const Product&, int64_t, Prefetcher&);

template <Format format, int... index>
TileFunction tile_function(int64_t rows, int64_t vectors, std::integer_sequence<int, index...>) {
  static constexpr TileFunction table[] = {multiply_tile<format, index % tile_rows + 1, index / tile_rows + 1>...};
  return table[(vectors - 1) * tile_rows + rows - 1];
}

/// Completes `rows` rows of sums that wait in a buffer, one vector wide at a time.
template <Format format, int rows>
void finish_buffered(const float* buffer, const Product& p, int64_t row) {
  for (int64_t column = 0; column < p.columns; column += lanes) {
    Floats sums[rows][1];
    CAMSHAFT_UNROLL
    for (int r = 0; r < rows; ++r) sums[r][0] = load(buffer + r * panel_width + column);
    finish_tile<format>(sums, p, row, column, p.columns - column);
  }
}

/// A tile whose last vector is partial goes through a buffer.
template <Format format>
void multiply_ragged_tile(TileFunction function, const Product& p, int64_t row, int64_t rows, Prefetcher& prefetcher) {
  HWY_ALIGN float buffer[tile_rows * panel_width];
  Product whole = p;
  if (p.table != nullptr)
    whole.table += row;
  else
    whole.a += row * p.a_stride;
  whole.c = buffer;
  whole.c_stride = panel_width;
  whole.finish = {};
  whole.narrow = {};
  for (int64_t r = 0; r < rows && p.accumulate; ++r) {
    for (int64_t i = 0; i < p.columns; i += lanes)
      store(load(p.c + (row + r) * p.c_stride + i, p.columns - i), buffer + r * panel_width + i);
  }
  function(whole, 0, prefetcher);
  if (rows == tile_rows) return finish_buffered<format, tile_rows>(buffer, p, row);
  for (int64_t r = 0; r < rows; ++r) finish_buffered<format, 1>(buffer + r * panel_width, p, row + r);
}

/// There must be at least one row and one column.
template <Format format>
void multiply(const Product& p) {
  const int64_t tiles = (p.rows + tile_rows - 1) / tile_rows, vectors = (p.columns + lanes - 1) / lanes;
  Prefetcher prefetcher{reinterpret_cast<const char*>(p.b), 0};
  if (p.upcoming_words > 0) {
    const auto steps = static_cast<float>(tiles * p.segments * p.depth);
    const auto step = static_cast<int64_t>(static_cast<float>(p.upcoming_words * sizeof(float)) / steps + 0.9f);
    prefetcher = {reinterpret_cast<const char*>(p.upcoming), std::min<int64_t>(step, 128)};
  }
  // Tiles of nearly equal height, since a low one cannot keep the multipliers busy.
  const int64_t height = static_cast<uint32_t>(p.rows) / static_cast<uint32_t>(tiles), taller = p.rows - height * tiles;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = height + (tile < taller ? 1 : 0);
    const TileFunction function =
        tile_function<format>(rows, vectors, std::make_integer_sequence<int, tile_rows * tile_vectors>());
    if (p.columns % lanes == 0)
      function(p, row, prefetcher);
    else
      multiply_ragged_tile<format>(function, p, row, rows, prefetcher);
    row += rows;
  }
}

inline void dequantize(const Dequantization& given) {
  const Dequantization d = given;  // A copy cannot alias the stores.
  Floats scales[tile_vectors], zeros[tile_vectors];
  CAMSHAFT_UNROLL
  for (int v = 0; v < tile_vectors; ++v) {
    scales[v] = load(d.scales + v * lanes);
    zeros[v] = load(d.zeros + v * lanes);
  }
  const uint8_t* from = d.integers;
  for (int64_t row = 0; row < d.rows; row += d.nibbles ? 2 : 1, from += panel_width) {
    // The next rows are far enough ahead to hide the memory's latency.
    __builtin_prefetch(from + 2048, 0, 2);
    CAMSHAFT_UNROLL
    for (int v = 0; v < tile_vectors; ++v) {
      Integers x = hn::PromoteTo(ints, hn::LoadU(bytes, from + v * lanes));
      float* to = d.out + row * panel_width + v * lanes;
      if (d.nibbles) {
        store((hn::ConvertTo(floats, hn::ShiftRight<4>(x)) - zeros[v]) * scales[v], to + panel_width);
        x = x & hn::Set(ints, 15);
      }
      store((hn::ConvertTo(floats, x) - zeros[v]) * scales[v], to);
    }
  }
}

inline void dots(const float* a, const float* b, int64_t b_stride, int64_t depth, int64_t count, float* out,
                 int64_t out_stride) {
  constexpr int together = 4;
  for (int64_t first = 0; first < count; first += together) {
    Floats sums[together];
    int64_t row[together];
    CAMSHAFT_UNROLL
    for (int i = 0; i < together; ++i) {
      sums[i] = splat(0);
      row[i] = std::min(first + i, count - 1);
    }
    for (int64_t k = 0; k < depth; k += lanes) {
      const Floats x = load(a + k, depth - k);
      CAMSHAFT_UNROLL
      for (int i = 0; i < together; ++i) sums[i] = hn::MulAdd(x, load(b + row[i] * b_stride + k, depth - k), sums[i]);
    }
    CAMSHAFT_UNROLL
    for (int i = 0; i < together; ++i) out[row[i] * out_stride] = sum_of(sums[i]);
  }
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
