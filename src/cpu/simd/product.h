// The matrix product's micro-kernel. Every sum adds its terms in order, so the tiling never changes a result.
#pragma once

#include "cpu/simd/rescale.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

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

/// What the tiles of a product share.
struct Tiling {
  /// Walks through `Product::upcoming`, a little at each step of each tile.
  const char* upcoming;
  int64_t upcoming_step;
  Rescaler rescaler;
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
  if constexpr (!sums_integers<format>) {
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
      CAMSHAFT_EACH_SUM {
        uint16_t* const to = out.row<uint16_t>(row + r) + column + v * lanes;
        if constexpr (vectors % 2 != 0)
          store_bf16(sums[r][v], to, count);
        else if (v % 2 == 0)
          store_bf16(sums[r][v], sums[r][v + 1], to);
      }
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
  const Rows narrow_out = p.narrow.out.data != nullptr ? p.narrow.out : p.narrow.later_out;
  if (format != Format::f32 && narrow_out.data != nullptr)
    for_each_line<rows, narrow>(narrow_out, row, prefetch_to_write);
  else if (!p.accumulate)
    for_each_line<rows, wide>({p.c, p.c_stride * word}, row, prefetch_to_write);
  if (format != Format::f32 && p.narrow.residual.data != nullptr)
    for_each_line<rows, narrow>(p.narrow.residual, row, prefetch_to_read);
  else if (p.finish.residual != nullptr)
    for_each_line<rows, wide>({p.finish.residual, p.finish.residual_stride * word}, row, prefetch_to_read);
}

/// Computes `rows` rows of whole vectors, from `row` on.
template <Format format, int rows, int vectors>
void multiply_tile(const Product& p, int64_t row, Tiling& tiling) {
  Floats sums[rows][vectors];
  if (p.accumulate) {
    CAMSHAFT_EACH_SUM sums[r][v] = load(p.c + (row + r) * p.c_stride + v * lanes);
  } else {
    CAMSHAFT_EACH_SUM sums[r][v] = splat(0);
  }
  prefetch_finish<format, rows, vectors>(p, row);

  const float* b = p.b;
  const char* upcoming = tiling.upcoming;
  const int64_t b_stride = p.b_stride, upcoming_step = tiling.upcoming_step, depth = p.depth;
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
  tiling.upcoming = upcoming;

  if (!sums_integers<format> || tiling.rescaler == nullptr) return finish_tile<format>(sums, p, row, 0, lanes);
  if (const float* bias = p.finish.bias) {
    CAMSHAFT_EACH_SUM sums[r][v] = add_sums<format>(sums[r][v], load(bias + v * lanes));
  }
  HWY_ALIGN float buffer[rows * panel_width];
  CAMSHAFT_EACH_SUM store(sums[r][v], buffer + r * panel_width + v * lanes);
  tiling.rescaler(buffer, p, row, rows);
#undef CAMSHAFT_EACH_SUM
}

using TileFunction = void (*)(const Product&, int64_t, Tiling&);

template <Format format, int... index>
TileFunction tile_function(int64_t rows, int64_t vectors, std::integer_sequence<int, index...>) {
  static constexpr TileFunction table[] = {multiply_tile<format, index % tile_rows + 1, index / tile_rows + 1>...};
  return table[(vectors - 1) * tile_rows + rows - 1];
}

/// Completes a tile of sums that wait in a buffer.
template <Format format, int rows, int vectors>
HWY_INLINE void finish_part(const float* buffer, const Product& p, int64_t row, int64_t column, int64_t count) {
  Floats sums[rows][vectors];
  CAMSHAFT_UNROLL
  for (int r = 0; r < rows; ++r) {
    CAMSHAFT_UNROLL
    for (int v = 0; v < vectors; ++v) sums[r][v] = load(buffer + r * panel_width + column + v * lanes);
  }
  finish_tile<format>(sums, p, row, column, count);
}

/// Completes `rows` rows of sums that wait in a buffer, one vector wide at a time.
template <Format format, int rows>
void finish_buffered(const float* buffer, const Product& p, int64_t row) {
  for (int64_t column = 0; column < p.columns; column += lanes)
    finish_part<format, rows, 1>(buffer, p, row, column, p.columns - column);
}

/// A tile whose last vector is partial goes through a buffer.
template <Format format>
void multiply_ragged_tile(TileFunction function, const Product& p, int64_t row, int64_t rows, Tiling& tiling) {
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
  const Rescaler rescaler = std::exchange(tiling.rescaler, nullptr);
  // The bias of integers is part of the panel, and so can be read in whole vectors.
  if (rescaler != nullptr) whole.finish.bias = p.finish.bias;
  function(whole, 0, tiling);
  tiling.rescaler = rescaler;
  if (rescaler != nullptr) return rescaler(buffer, p, row, rows);
  if (rows == tile_rows) return finish_buffered<format, tile_rows>(buffer, p, row);
  for (int64_t r = 0; r < rows; ++r) finish_buffered<format, 1>(buffer + r * panel_width, p, row + r);
}

/// There must be at least one row and one column.
template <Format format>
void multiply(const Product& p) {
  const int64_t tiles = (p.rows + tile_rows - 1) / tile_rows, vectors = (p.columns + lanes - 1) / lanes;
  Tiling tiling{reinterpret_cast<const char*>(p.b), 0, nullptr};
  if constexpr (sums_integers<format>)
    tiling.rescaler = find_rescaler(p.narrow, std::make_integer_sequence<int, rescaling_forms>());
  if (p.upcoming_words > 0) {
    const auto steps = static_cast<float>(tiles * p.segments * p.depth);
    const auto step = static_cast<int64_t>(static_cast<float>(p.upcoming_words * sizeof(float)) / steps + 0.9f);
    tiling.upcoming = reinterpret_cast<const char*>(p.upcoming);
    tiling.upcoming_step = std::min<int64_t>(step, 128);
  }
  // A rescaler copes with a partial vector by itself.
  const bool is_whole = p.columns % lanes == 0 || (tiling.rescaler != nullptr && !p.accumulate);
  // Tiles of nearly equal height, since a low one cannot keep the multipliers busy.
  const int64_t height = static_cast<uint32_t>(p.rows) / static_cast<uint32_t>(tiles), taller = p.rows - height * tiles;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = height + (tile < taller ? 1 : 0);
    const TileFunction function =
        tile_function<format>(rows, vectors, std::make_integer_sequence<int, tile_rows * tile_vectors>());
    if (is_whole)
      function(p, row, tiling);
    else
      multiply_ragged_tile<format>(function, p, row, rows, tiling);
    row += rows;
  }
}

template <Format format, int most = tile_rows>
void multiply_row(const Product& p, int64_t panels, int64_t panel_step) {
  if constexpr (most > 1) {
    if (panels < most) return multiply_row<format, most - 1>(p, panels, panel_step);
  }
#define CAMSHAFT_EACH_SUM \
  CAMSHAFT_UNROLL for (int i = 0; i < most; ++i) CAMSHAFT_UNROLL for (int v = 0; v < tile_vectors; ++v)
  Floats sums[most][tile_vectors];
  CAMSHAFT_EACH_SUM sums[i][v] = splat(0);
  const float* b = p.b;
  for (int64_t k = 0; k < p.depth; ++k, b += p.b_stride) {
    const Floats left = splat(p.a[k]);
    CAMSHAFT_EACH_SUM sums[i][v] = add_products<format>(left, load(b + i * panel_step + v * lanes), sums[i][v]);
  }
  CAMSHAFT_EACH_SUM store(sums[i][v], p.c + i * panel_width + v * lanes);
#undef CAMSHAFT_EACH_SUM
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
