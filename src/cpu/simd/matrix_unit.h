// Products on Intel's AMX. A block of 2 x 2 squares of sums takes half of its eight registers, and the factors the
// rest.
#pragma once

#include "cpu/simd/product.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

// Intrinsics would need the extension to be enabled for all of the code around them, and do not tell the compiler that
// they touch memory.

inline void acquire_matrix_unit() {
  alignas(64) static constexpr struct {
    uint8_t palette = 1, reserved[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  } shapes;
  asm volatile("ldtilecfg %0" : : "m"(shapes));
}

inline void release_matrix_unit() { asm volatile("tilerelease"); }

template <int to>
HWY_INLINE void clear_square() {
  asm volatile("tilezero %%tmm%c0" : : "i"(to));
}

/// A factor that cannot stay in the first-level cache comes sooner if it does not try to.
template <int to, bool passes>
HWY_INLINE void load_square(const float* from, int64_t stride) {
  if constexpr (passes)
    asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(to) : "memory");
  else
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(to) : "memory");
}

template <int from>
HWY_INLINE void store_square(float* to, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(from) : "memory");
}

template <Format format, int sums, int a, int b>
HWY_INLINE void add_square_product() {
  if constexpr (format == Format::bf16)
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(a), "i"(b));
  else
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(a), "i"(b));
}

/// Copies up to a square's rows of the left factor.
HWY_NOINLINE inline void gather_rows(const Product& p, int64_t row, int64_t rows, float* to) {
  const int64_t depth = p.depth, stride = p.a_squares.stride, across = p.a_squares.across;
  const int64_t offset = p.table != nullptr ? p.table_offset : 0;
  const float* starts[square];
  for (int64_t i = 0; i < rows && p.table == nullptr; ++i) starts[i] = p.a + (row + i) * p.a_stride;
  const auto place = [&](uint64_t word) { return to + word / square * across + word % square; };
  int64_t written = 0;
  for (int64_t segment = 0; segment < p.segments; ++segment) {
    const float* const* table = p.table != nullptr ? p.table + segment * p.table_stride + row : starts;
    for (int64_t k = 0; k < depth; k += square) {
      const __mmask16 present = first_lanes(depth - k);
      float* column = place(segment * depth + k);
#pragma GCC unroll 4
      for (int64_t i = 0; i < rows; ++i)
        _mm512_storeu_ps(column + i * stride, _mm512_maskz_loadu_ps(present, table[i] + offset + k));
      written = segment * depth + k + square;
    }
  }
  if (written >= whole_squares(p.segments * depth)) return;
  for (int64_t i = 0; i < rows; ++i) store(splat(0), place(written) + i * stride);
}

/// Completes rows of sums that wait in a buffer, `together` at a time and the rest fewer at a time.
template <Format format, int together>
HWY_NOINLINE void finish_rows(const float* buffer, const Product& p, int64_t row, int64_t rows) {
  for (; rows >= together; rows -= together, row += together, buffer += together * panel_width) {
    int64_t column = 0;
    for (; column + 2 * lanes <= p.columns; column += 2 * lanes)
      finish_part<format, together, 2>(buffer, p, row, column, lanes);
    for (; column < p.columns; column += lanes)
      finish_part<format, together, 1>(buffer, p, row, column, p.columns - column);
  }
  if constexpr (together > 1) {
    if (rows > 0) finish_rows<format, together / 8>(buffer, p, row, rows);
  }
}

/// Into the second-level cache. GCC would drop the calls to a function that had only the builtin in it.
HWY_INLINE void prefetch_far(const char* line) { asm volatile("prefetcht1 (%0)" : : "r"(line)); }

/// Starts to fetch what rows read and write once their sums are complete.
template <Format format>
HWY_NOINLINE void prefetch_rows(const Product& p, int64_t row, int64_t rows) {
  constexpr int64_t word = sizeof(float);
  const auto fetch = [&](Rows narrow, Rows wide) {
    const Rows array = narrow.data != nullptr ? narrow : wide;
    const int64_t bytes = p.columns * (narrow.data == nullptr ? word : (sums_integers<format> ? 1 : 2));
    for (int64_t byte = 0; byte < bytes && array.data != nullptr; byte += 64) {
      const char* line = array.row<char>(row) + byte;
#pragma GCC unroll 8
      for (int64_t r = 0; r < rows; ++r, line += array.stride) prefetch_far(line);
    }
  };
  fetch(p.narrow.residual, {p.finish.residual, p.finish.residual_stride * word});
  fetch(p.narrow.out.data != nullptr ? p.narrow.out : p.narrow.later_out, {p.c, p.c_stride * word});
}

/// Takes a product a band of rows at a time. While the matrix unit works on one band, the vector units finish the one
/// before, a slice after every few steps, since the processor does not look far enough ahead to overlap more.
template <Format format>
class BandedProduct {
 public:
  HWY_INLINE explicit BandedProduct(const Product& p)
      : p_(p), depth_(whole_squares(p.segments * p.depth)), upcoming_(reinterpret_cast<const char*>(p.upcoming)) {
    if constexpr (sums_integers<format>)
      rescaler_ = find_rescaler(p.narrow, std::make_integer_sequence<int, rescaling_forms>());
    const auto steps = static_cast<uint32_t>(std::max(depth_, square) / square * (p.columns > 2 * square ? 2 : 1));
    const uint32_t slices = std::min(std::bit_floor(steps), 4U);
    slice_rows_ = static_cast<uint32_t>(band_rows) / slices;
    slice_steps_ = steps / slices;
    const auto all_steps = steps * static_cast<uint32_t>((p.rows + band_rows - 1) / band_rows);
    upcoming_lines_ = std::min((static_cast<uint32_t>(p.upcoming_words / square) + all_steps - 1) / all_steps, 32U);
  }

  HWY_INLINE void run() {
    HWY_ALIGN float buffers[2][band_rows * panel_width];
    const bool is_plain = rescaler_ == nullptr && p_.narrow.out.data == nullptr && p_.narrow.residual.data == nullptr &&
                          p_.finish.is_empty() && p_.columns % square == 0;
    for (int64_t row = 0; row < p_.rows; row += band_rows) {
      const int64_t rows = std::min(band_rows, p_.rows - row);
      const bool waits = !is_plain || rows % square != 0;
      float* const sums = waits ? buffers[row / band_rows % 2] : p_.c + row * p_.c_stride;
      countdown_ = 1;
      fetched_ = row;
      fetched_end_ = row + rows;
      multiply_band(left_band(row, rows), rows, sums, waits ? panel_width : p_.c_stride);
      finish(band_rows);
      waiting_ = {sums, row, waits ? rows : 0};
    }
    finish(band_rows);
  }

 private:
  HWY_INLINE const float* left_band(int64_t row, int64_t rows) const {
    const Squares& left = p_.a_squares;
    float* band = left.data + (p_.gathering == Gathering::by_bands ? 0 : row / square * left.down);
    for (int64_t i = 0; i < rows && p_.gathering != Gathering::no; i += square)
      gather_rows(p_, row + i, std::min(square, rows - i), band + i / square * left.down);
    return band;
  }

  HWY_INLINE void multiply_band(const float* a, int64_t rows, float* sums, int64_t stride) {
    constexpr int64_t cached_depth = 4 * square;
    for (int64_t column = 0; column < p_.columns; column += 2 * square) {
      const float* b = p_.b_squares.data + column / square * p_.b_squares.across;
      const bool is_wide = p_.columns - column > square;
      if (rows > square && is_wide && depth_ > cached_depth)
        multiply_block<true, true, true>(a, b, sums + column, stride);
      else if (rows > square && is_wide)
        multiply_block<true, true>(a, b, sums + column, stride);
      else if (rows > square)
        multiply_block<true, false>(a, b, sums + column, stride);
      else if (is_wide)
        multiply_block<false, true>(a, b, sums + column, stride);
      else
        multiply_block<false, false>(a, b, sums + column, stride);
    }
  }

  template <bool is_tall, bool is_wide, bool passes = false>
  HWY_INLINE void multiply_block(const float* a, const float* b, float* sums, int64_t stride) {
    const Squares left = p_.a_squares, right = p_.b_squares;
    clear_square<0>();
    if (is_wide) clear_square<1>();
    if (is_tall) clear_square<2>();
    if (is_tall && is_wide) clear_square<3>();
    for (int64_t rest = depth_; rest > 0; rest -= square, a += left.across, b += right.down) {
      load_square<4, passes>(a, left.stride);
      load_square<6, passes>(b, right.stride);
      add_square_product<format, 0, 4, 6>();
      if (is_wide) load_square<7, passes>(b + right.across, right.stride);
      if (is_wide) add_square_product<format, 1, 4, 7>();
      if (is_tall) load_square<5, passes>(a + left.down, left.stride);
      if (is_tall) add_square_product<format, 2, 5, 6>();
      if (is_tall && is_wide) add_square_product<format, 3, 5, 7>();
      work_meanwhile();
    }
    store_square<0>(sums, stride);
    if (is_wide) store_square<1>(sums + square, stride);
    if (is_tall) store_square<2>(sums + square * stride, stride);
    if (is_tall && is_wide) store_square<3>(sums + square * stride + square, stride);
  }

  HWY_INLINE void work_meanwhile() {
    for (int64_t line = 0; line < upcoming_lines_; ++line, upcoming_ += 64) prefetch_far(upcoming_);
    if (--countdown_ > 0) return;
    countdown_ = slice_steps_;
    finish(slice_rows_);
    if (fetched_ < fetched_end_)
      prefetch_rows<format>(p_, std::exchange(fetched_, fetched_ + slice_rows_), slice_rows_);
  }

  HWY_INLINE void finish(int64_t most_rows) {
    const int64_t rows = std::min(most_rows, waiting_.rows);
    if (rows == 0) return;
    if (rescaler_ != nullptr && p_.finish.bias != nullptr) add_bias(rows);
    if (rescaler_ != nullptr)
      rescaler_(waiting_.sums, p_, waiting_.row, rows);
    else
      finish_rows<format, 8>(waiting_.sums, p_, waiting_.row, rows);
    waiting_ = {waiting_.sums + rows * panel_width, waiting_.row + rows, waiting_.rows - rows};
  }

  /// That of integers is part of the panel, and so can be read in whole vectors.
  HWY_INLINE void add_bias(int64_t rows) const {
    for (int64_t column = 0; column < p_.columns; column += lanes) {
      const Floats bias = load(p_.finish.bias + column);
      float* sums = waiting_.sums + column;
      for (int64_t r = 0; r < rows; ++r, sums += panel_width) store(add_sums<format>(load(sums), bias), sums);
    }
  }

  const Product& p_;
  int64_t depth_;
  Rescaler rescaler_ = nullptr;
  const char* upcoming_;
  int64_t upcoming_lines_;  ///< To fetch in each step.
  int64_t slice_rows_, slice_steps_, countdown_ = 0;
  int64_t fetched_ = 0, fetched_end_ = 0;  ///< The band's rows whose residual and output have yet to be fetched.
  struct {
    float* sums = nullptr;
    int64_t row = 0, rows = 0;
  } waiting_;
};

template <Format format>
void multiply_squares(const Product& p) {
  BandedProduct<format>(p).run();
}

constexpr MatrixUnit amx{acquire_matrix_unit, release_matrix_unit, multiply_squares<Format::bf16>,
                         multiply_squares<Format::u8i8>};

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
