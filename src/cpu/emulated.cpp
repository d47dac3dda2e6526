#include "cpu/emulated.h"

#include <algorithm>
#include <cmath>

namespace camshaft::cpu {
namespace {

/// Adds one word's products to a sum, as the instructions do, except that they take subnormal numbers for zero.
float add_products(uint32_t a, uint32_t b, float sum) {
  return sum + bf16_to_float(a >> 16) * bf16_to_float(b >> 16) + bf16_to_float(a) * bf16_to_float(b);
}

uint32_t add_products(uint32_t a, uint32_t b, uint32_t sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += static_cast<uint8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  return sum;
}

void finish_plainly(const Product& p, int64_t row, int64_t column, float& x) {
  if (p.finish.residual != nullptr) x += p.finish.residual[row * p.finish.residual_stride + column];
  if (p.narrow.residual.data != nullptr) x += bf16_to_float(p.narrow.residual.row<uint16_t>(row)[column]);
  x = std::min(std::max(x, p.finish.lowest), p.finish.highest);
  if (p.narrow.out.data != nullptr) p.narrow.out.row<uint16_t>(row)[column] = float_to_bf16(x);
}

void finish_plainly(const Product& p, int64_t row, int64_t column, uint32_t& sum) {
  const Rescaling& r = p.narrow.rescaling;
  const Rows residual = p.narrow.residual, out = p.narrow.out;
  if (r.scales == nullptr) return;
  float x = std::fma(static_cast<float>(static_cast<int32_t>(sum)), r.scales[column], r.offsets[column]);
  if (r.snaps) x = std::min(std::max(std::nearbyint(x), r.lowest), r.highest);
  if (r.second_offsets != nullptr) x = std::fma(x, r.second_scale, r.second_offsets[column]);
  if (residual.data != nullptr)
    x = std::fma(static_cast<float>(residual.row<uint8_t>(row)[column]), r.residual_scale, x);
  sum = std::bit_cast<uint32_t>(x);
  if (out.data != nullptr)
    out.row<uint8_t>(row)[column] =
        static_cast<uint8_t>(std::fmin(std::fmax(std::nearbyint(x) + static_cast<float>(r.zero), 0.0f), 255.0f));
}

template <class Sum>
void finish_row_plainly(const Product& p, int64_t row, Sum* sums) {
  for (int64_t i = 0; i < p.columns; ++i) {
    if (p.finish.bias != nullptr) sums[i] += reinterpret_cast<const Sum*>(p.finish.bias)[i];
    finish_plainly(p, row, i, sums[i]);
  }
}

const uint32_t* left_words(const Product& p, int64_t segment, int64_t row) {
  return reinterpret_cast<const uint32_t*>(p.table != nullptr ? p.table[segment * p.table_stride + row] + p.table_offset
                                                              : p.a + row * p.a_stride);
}

template <class Sum>
void multiply_plainly(const Product& p) {
  for (int64_t row = 0; row < p.rows; ++row) {
    auto* sums = reinterpret_cast<Sum*>(p.c + row * p.c_stride);
    if (!p.accumulate) std::fill_n(sums, p.columns, Sum{});
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      const uint32_t* a = left_words(p, segment, row);
      for (int64_t k = 0; k < p.depth; ++k) {
        const uint32_t left = a[k];
        const auto* right = reinterpret_cast<const uint32_t*>(p.b + (segment * p.depth + k) * p.b_stride);
        for (int64_t i = 0, count = p.columns; i < count; ++i) sums[i] = add_products(left, right[i], sums[i]);
      }
    }
    finish_row_plainly(p, row, sums);
  }
}

template <class Sum>
void multiply_row_plainly(const Product& first, int64_t panels, int64_t panel_step) {
  for (Product p = first; panels > 0; --panels, p.b += panel_step, p.c += p.columns) multiply_plainly<Sum>(p);
}

uint32_t& word_in(const Squares& factor, uint64_t row, uint64_t column) {
  float* first = factor.data + row / square * factor.down + column / square * factor.across;
  return reinterpret_cast<uint32_t*>(first)[row % square * factor.stride + column % square];
}

template <class Sum>
void multiply_squares_plainly(const Product& p) {
  const int64_t given = p.segments * p.depth, depth = whole_squares(given);
  for (int64_t row = 0; row < p.rows; ++row) {
    const int64_t left_row = p.gathering == Gathering::by_bands ? row % band_rows : row;
    for (int64_t k = 0; k < depth && p.gathering != Gathering::no; ++k)
      word_in(p.a_squares, left_row, k) = k < given ? left_words(p, k / p.depth, row)[k % p.depth] : 0;
    auto* sums = reinterpret_cast<Sum*>(p.c + row * p.c_stride);
    std::fill_n(sums, p.columns, Sum{});
    for (int64_t k = 0; k < depth; ++k) {
      const uint32_t left = word_in(p.a_squares, left_row, k);
      for (int64_t column = 0; column < p.columns; column += square) {
        const uint32_t* right = &word_in(p.b_squares, k, column);
        for (int64_t i = 0, count = std::min(square, p.columns - column); i < count; ++i)
          sums[column + i] = add_products(left, right[i], sums[column + i]);
      }
    }
    finish_row_plainly(p, row, sums);
  }
}

constexpr MatrixUnit emulated_unit{[] {}, [] {}, multiply_squares_plainly<float>, multiply_squares_plainly<uint32_t>};

}  // namespace

std::vector<Routines> emulated_routines(Routines best) {
  best.name = "emulated";
  best.has_quick_integers = true;
  best.multiply[static_cast<int>(Format::bf16)] = multiply_plainly<float>;
  best.multiply[static_cast<int>(Format::u8i8)] = multiply_plainly<uint32_t>;
  best.multiply_row[static_cast<int>(Format::bf16)] = multiply_row_plainly<float>;
  best.multiply_row[static_cast<int>(Format::u8i8)] = multiply_row_plainly<uint32_t>;
  best.matrix_unit = nullptr;
  if (best.panel_width < square) return {best};
  Routines with_unit = best;
  with_unit.name = "emulated-amx";
  with_unit.matrix_unit = &emulated_unit;
  return {best, with_unit};
}

}  // namespace camshaft::cpu
