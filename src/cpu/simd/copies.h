// Copies of tiles, which may transpose, broadcast or interleave them.
#pragma once

#include "cpu/simd/elementwise.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

HWY_INLINE Floats unchanged(Floats a, Floats, Floats) { return a; }

/// A vector made of runs of four floats, which lie `stride` apart.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_runs(Tag tag, const float* from, int64_t stride) {
  constexpr int64_t runs = hn::MaxLanes(Tag()) / 4;
  if constexpr (runs == 1) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_runs(half, from + runs / 2 * stride, stride), load_runs(half, from, stride));
  }
}

/// to[row][column] = from[row + column * step], for four rows of one vector.
HWY_INLINE void transpose_block(const float* from, int64_t step, Rows to) {
  Floats x[4];
  CAMSHAFT_UNROLL
  for (int i = 0; i < 4; ++i) x[i] = load_runs(floats, from + i * step, 4 * step);
  const Floats low02 = hn::InterleaveLower(floats, x[0], x[2]), high02 = hn::InterleaveUpper(floats, x[0], x[2]);
  const Floats low13 = hn::InterleaveLower(floats, x[1], x[3]), high13 = hn::InterleaveUpper(floats, x[1], x[3]);
  store(hn::InterleaveLower(floats, low02, low13), to.row<float>(0));
  store(hn::InterleaveUpper(floats, low02, low13), to.row<float>(1));
  store(hn::InterleaveLower(floats, high02, high13), to.row<float>(2));
  store(hn::InterleaveUpper(floats, high02, high13), to.row<float>(3));
}

inline void copy_words(const Operation& operation) {
  const Operation o = operation;
  if (o.step == 1) return map_words<unchanged, 1>(o);
  if (o.step == 0) {
    for (int64_t row = 0; row < o.rows; ++row) {
      const Floats x = splat(*o.in[0].row<float>(row));
      for (int64_t i = 0; i < o.columns; i += lanes) store(x, o.out.row<float>(row) + i, o.columns - i);
    }
    return;
  }
  const bool transposes = o.in[0].stride == sizeof(float);
  if (transposes && o.rows >= 4 && o.columns >= lanes) {
    // The last blocks overlap their neighbours.
    for (int64_t left = 0; left < o.columns; left += lanes) {
      for (int64_t top = 0; top < o.rows; top += 4) {
        const int64_t row = std::min(top, o.rows - 4), column = std::min(left, o.columns - lanes);
        transpose_block(o.in[0].row<float>(row) + column * o.step, o.step,
                        {o.out.row<float>(row) + column, o.out.stride});
      }
    }
  } else if (o.rows > o.columns) {
    for (int64_t i = 0; i < o.columns; ++i) {
      for (int64_t row = 0; row < o.rows; ++row) o.out.row<float>(row)[i] = o.in[0].row<float>(row)[i * o.step];
    }
  } else {
    for (int64_t row = 0; row < o.rows; ++row) {
      for (int64_t i = 0; i < o.columns; ++i) o.out.row<float>(row)[i] = o.in[0].row<float>(row)[i * o.step];
    }
  }
}

/// Interleaves all of the rows, such as an image's colours, as far as whole vectors go. Returns the columns done.
template <class T, int rows>
int64_t interleave(const Operation& o) {
  const hn::ScalableTag<T> tag;
  constexpr auto width = static_cast<int64_t>(hn::MaxLanes(tag));
  int64_t column = 0;
  for (; column + width <= o.columns; column += width) {
    const auto row = [&](int index) HWY_ATTR { return hn::LoadU(tag, o.in[0].row<T>(index) + column); };
    T* to = o.out.row<T>(0) + column * rows;
    if constexpr (rows == 2) hn::StoreInterleaved2(row(0), row(1), tag, to);
    if constexpr (rows == 3) hn::StoreInterleaved3(row(0), row(1), row(2), tag, to);
    if constexpr (rows == 4) hn::StoreInterleaved4(row(0), row(1), row(2), row(3), tag, to);
  }
  return column;
}

/// For `rows` rows that are neighbours in the output. Returns the columns done, which may be none.
template <class T, int rows>
int64_t scatter_neighbours(const Operation& o) {
  if (o.step == 1 && o.out_step == rows) return interleave<T, rows>(o);
  if (o.in[0].stride != sizeof(T)) return 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < o.columns; ++i)
    std::memcpy(o.out.row<T>(0) + i * o.out_step, o.in[0].row<T>(0) + i * o.step, rows * sizeof(T));
  return o.columns;
}

template <class T>
void scatter(const Operation& operation) {
  const Operation o = operation;
  int64_t done = 0;
  if (o.out.stride == sizeof(T)) {
    if (o.rows == 2) done = scatter_neighbours<T, 2>(o);
    if (o.rows == 3) done = scatter_neighbours<T, 3>(o);
    if (o.rows == 4) done = scatter_neighbours<T, 4>(o);
  }
  for (int64_t row = 0; row < o.rows; ++row) {
    const T* from = o.in[0].row<T>(row);
    T* to = o.out.row<T>(row);
#pragma GCC unroll 4
    for (int64_t i = done; i < o.columns; ++i) std::memcpy(to + i * o.out_step, from + i * o.step, sizeof(T));
  }
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
