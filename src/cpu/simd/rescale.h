// Turning a product's i32 sums into the floats or the bytes of a quantised layer.
#pragma once

#include "cpu/simd/narrow.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

/// The optional parts of a `Rescaling`, as bits. Each set of them has its own code, since tests for them in every row
/// would take longer than the arithmetic.
constexpr int with_snap = 1, with_second_scale = 2, with_residual = 4, with_bytes_out = 8, rescaling_forms = 16;

/// Rescales `vectors` neighbouring vectors of `count` sums each, in each row of a tile.
template <int form, int vectors>
HWY_INLINE void rescale_columns(const float* sums, const Product& p, int64_t row, int64_t rows, int64_t column,
                                int64_t count) {
#define CAMSHAFT_EACH CAMSHAFT_UNROLL for (int v = 0; v < vectors; ++v)
  const Rescaling& r = p.narrow.rescaling;
  Floats scales[vectors], offsets[vectors], second_offsets[vectors];
  CAMSHAFT_EACH {
    scales[v] = load(r.scales + column + v * lanes);
    offsets[v] = load(r.offsets + column + v * lanes);
    second_offsets[v] = (form & with_second_scale) != 0 ? load(r.second_offsets + column + v * lanes) : splat(0);
  }
  const Floats lowest = splat(r.lowest), highest = splat(r.highest);
  const Floats second_scale = splat(r.second_scale), residual_scale = splat(r.residual_scale);
  const int zero = r.zero;
  const Rows residual = p.narrow.residual;
  const Rows out = (form & with_bytes_out) != 0 ? p.narrow.out : Rows(p.c, p.c_stride * int64_t{sizeof(float)});
  for (const int64_t end = row + rows; row < end; ++row, sums += panel_width) {
    Floats x[vectors];
    CAMSHAFT_EACH x[v] =
        hn::MulAdd(hn::ConvertTo(floats, bits(load(sums + column + v * lanes))), scales[v], offsets[v]);
    if constexpr ((form & with_snap) != 0) {
      CAMSHAFT_EACH x[v] = at_most(at_least(hn::Round(x[v]), lowest), highest);
    }
    if constexpr ((form & with_second_scale) != 0) {
      CAMSHAFT_EACH x[v] = hn::MulAdd(x[v], second_scale, second_offsets[v]);
    }
    if constexpr ((form & with_residual) != 0) {
      CAMSHAFT_EACH {
        const Floats steps = load_bytes(residual.row<uint8_t>(row) + column + v * lanes, count);
        x[v] = hn::MulAdd(hn::ConvertTo(floats, bits(steps)), residual_scale, x[v]);
      }
    }
    if constexpr ((form & with_bytes_out) != 0) {
      store_quantized(x, zero, out.row<uint8_t>(row) + column, count);
    } else {
      CAMSHAFT_EACH store(x[v], out.row<float>(row) + column + v * lanes, count);
    }
  }
#undef CAMSHAFT_EACH
}

/// Takes a tile of i32 sums, whose rows lie `panel_width` apart, through a product's `Rescaling`, as `rows` of its
/// rows.
template <int form>
void rescale(const float* sums, const Product& p, int64_t row, int64_t rows) {
  if (p.columns == panel_width) return rescale_columns<form, tile_vectors>(sums, p, row, rows, 0, lanes);
  int64_t column = 0;
  for (; column + lanes <= p.columns; column += lanes) rescale_columns<form, 1>(sums, p, row, rows, column, lanes);
  if (column < p.columns) rescale_columns<form, 1>(sums, p, row, rows, column, p.columns - column);
}

using Rescaler = void (*)(const float* sums, const Product&, int64_t row, int64_t rows);

/// Null if the sums stay as they are.
template <int... forms>
Rescaler find_rescaler(const NarrowFinish& n, std::integer_sequence<int, forms...>) {
  static constexpr Rescaler table[] = {rescale<forms>...};
  if (n.rescaling.scales == nullptr) return nullptr;
  return table[(n.rescaling.snaps ? with_snap : 0) | (n.rescaling.second_offsets != nullptr ? with_second_scale : 0) |
               (n.residual.data != nullptr ? with_residual : 0) | (n.out.data != nullptr ? with_bytes_out : 0)];
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
