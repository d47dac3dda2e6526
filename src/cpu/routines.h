// The inner loops, which simd/ compiles once for each instruction set. They know nothing of graphs or threads.
#pragma once

#include <array>
#include <limits>

#include "graph/function.h"

namespace camshaft::cpu {

// These start to fetch a cache line: to read it, or to take it from whichever core holds it. They avoid the builtin,
// since GCC drops the calls to a function that does nothing else, and on x86 it would only ask to share the line.
#if defined(__x86_64__)
inline void prefetch_to_read(const void* address) { asm volatile("prefetcht0 (%0)" : : "r"(address)); }
inline void prefetch_to_write(const void* address) { asm volatile("prefetchw (%0)" : : "r"(address)); }
#else
inline void prefetch_to_read(const void* address) { asm volatile("prfm pldl1keep, [%0]" : : "r"(address)); }
inline void prefetch_to_write(const void* address) { asm volatile("prfm pstl1keep, [%0]" : : "r"(address)); }
#endif

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Rows of neighbouring elements, `stride` bytes apart.
struct Rows {
  char* data = nullptr;
  int64_t stride = 0;

  Rows() = default;
  Rows(const void* first, int64_t row_bytes) : data(static_cast<char*>(const_cast<void*>(first))), stride(row_bytes) {}
  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data + index * stride);
  }
};

/// One elementwise operation on a tile. Comparisons give, and `where` takes, i32 zeros and ones.
struct Operation {
  std::array<Rows, 3> in;
  Rows out;
  int64_t rows = 0, columns = 0;
  // Only operators that serve many cases look at the rest.
  int64_t step = 1, out_step = 1;  ///< For copies: the elements between the input's columns, and the output's.
  DType from = DType::f32, to = DType::f32;
  bool saturate = false;
  Function function = Function::add;
};
using Operator = void (*)(const Operation&);

/// One of the simple operations that a `Pipeline` can apply.
struct Stage {
  enum class Kind : uint8_t {
    // These take two operands, and round once. They serve what is computed from integers.
    mul_add,           ///< The second operand has equal rows.
    add_scaled_bytes,  ///< Adds the first, which is u8, times the second, which has equal rows.
    // These take one.
    add,
    sub,
    mul,
    div,
    at_least,  ///< The bounds must not be NaN.
    at_most,
    sub_integers,
    // These take none.
    relu,
    round,
    to_float,  ///< From i32.
    to_byte,   ///< The nearest u8, held as an i32.
  };
  Kind kind;
  Rows operand, second;

  int operand_count() const { return kind < Kind::add ? 2 : (kind < Kind::relu ? 1 : 0); }
};

/// Takes a tile through several stages while it stays in registers. The input and the output are f32, i32 or u8.
struct Pipeline {
  Rows in, out;
  DType from, to;
  int64_t rows, columns;
  std::span<const Stage> stages;
};

/// What happens to sums while they are still in registers: clamp(sum + bias + residual). Each part is optional.
struct Finish {
  const float* bias = nullptr;  ///< One for each column.
  const float* residual = nullptr;
  int64_t residual_stride = 0;
  float lowest = -infinity, highest = infinity;

  bool is_empty() const { return bias == nullptr && residual == nullptr && lowest == -infinity && highest == infinity; }
};

/// Takes i32 sums through the arithmetic of a quantised layer, in the order of these members.
struct Rescaling {
  /// x = x * scale + offset, by column. They are read in whole vectors. Without scales the sums stay as they are.
  const float *scales = nullptr, *offsets = nullptr;
  bool snaps = false;  ///< x = clamp(round(x))
  float lowest = 0, highest = 0;
  float second_scale = 1;
  const float* second_offsets = nullptr;  ///< Without them there is no second scale either.
  float residual_scale = 1;
  int zero = 0;  ///< Is added to round(x) where that becomes a byte.
};

/// What a product of narrow factors can do beyond a `Finish`. Its arrays are narrow too: bf16, or u8 with i32 sums.
struct NarrowFinish {
  Rows residual;
  Rows out;  ///< If null, the results go to the sums' own place, 32 bits wide.
  DType out_type = DType::f32;
  Rescaling rescaling;
  Rows later_out;  ///< Where the caller is going to put the results, which is worth fetching meanwhile.
};

/// How a product's factors are held. Each 32-bit word has one or more neighbours along the summed axis, so all
/// formats share their addressing, which counts words and calls them `float`.
enum class Format : uint8_t {
  f32,
  bf16,  ///< Pairs, with f32 sums.
  i16,   ///< Pairs, with i32 sums.
  u8i8,  ///< Four u8 on the left and four i8 on the right, with i32 sums.
  u8i7,  ///< The same, with the right factor from -64 to 64, so that the sum of two products fits in 16 bits.
};
constexpr int format_count = 5;

/// A matrix unit multiplies squares of this many words by as many.
constexpr int64_t square = 16;
constexpr int64_t whole_squares(int64_t words) { return (words + square - 1) & -square; }
/// The rows that it keeps in registers.
constexpr int64_t band_rows = 2 * square;

/// A factor that lies in squares. Steps count words.
struct Squares {
  float* data = nullptr;
  int64_t stride = 0;            ///< Between the rows of one square.
  int64_t down = 0, across = 0;  ///< To its neighbours.

  /// Those of a plain matrix.
  static Squares in_rows(const float* first, int64_t stride) {
    return {const_cast<float*>(first), stride, square * stride, square};
  }
  /// Those of a matrix with `depth` rows, in which each column of squares lies before the next.
  static Squares in_strips(const float* first, int64_t depth) {
    return {const_cast<float*>(first), square, square * square, square * depth};
  }
};

/// Whether a matrix unit first copies the left factor into its squares, joining the segments and filling up with zeros.
/// Where a segment ends within a square, they must be `in_rows`, with a square's width to spare after each row.
enum class Gathering : uint8_t {
  no,
  all,
  by_bands,  ///< Each band takes the place of the one before, which keeps it in the first-level cache.
};

/// c = a b, for one panel of b. A row of `a` is made of `segments` runs of `depth` words.
struct Product {
  int64_t rows = 0, columns = 0, segments = 1, depth = 0;
  /// Where each run starts: `table[segment * table_stride + row] + table_offset`, or without a table, in `a`.
  const float* const* table = nullptr;
  int64_t table_stride = 0, table_offset = 0;
  const float* a = nullptr;
  int64_t a_stride = 0;
  const float* b = nullptr;  ///< Its rows are read in whole vectors.
  int64_t b_stride = 0;
  float* c = nullptr;
  int64_t c_stride = 0;
  bool accumulate = false;  ///< Whether to continue the sums that are in `c`.
  Finish finish;            ///< For i32 sums, only a bias, which is i32 too.
  NarrowFinish narrow;
  /// Memory to bring into the cache meanwhile.
  const float* upcoming = nullptr;
  int64_t upcoming_words = 0;
  /// A `MatrixUnit` reads the factors from here.
  Squares a_squares, b_squares;
  Gathering gathering = Gathering::no;
};
using Multiplier = void (*)(const Product&);
/// Writes the bare sums of one row, from `a`, with up to `tile_rows` whole panels that lie `panel_step` words apart.
/// A single row waits for memory, which is quickest when it is read in several places at once.
using RowMultiplier = void (*)(const Product&, int64_t panels, int64_t panel_step);

/// Multiplies many times as fast as vectors do. It reads whole squares, which must have zeros beyond the factors'
/// depth, and it does not `accumulate`.
struct MatrixUnit {
  /// A thread calls these before and after its products, since other libraries set the unit up in their own ways.
  void (*acquire)(), (*release)();
  Multiplier multiply_bf16, multiply_u8i8;
};

/// Holds a matrix unit, if it is given one, for the calling thread.
class MatrixUnitScope {
 public:
  explicit MatrixUnitScope(const MatrixUnit* unit) : unit_(unit) {
    if (unit_ != nullptr) unit_->acquire();
  }
  MatrixUnitScope(const MatrixUnitScope&) = delete;
  MatrixUnitScope& operator=(const MatrixUnitScope&) = delete;
  ~MatrixUnitScope() {
    if (unit_ != nullptr) unit_->release();
  }

 private:
  const MatrixUnit* unit_;
};

/// out = (integers - zeros) * scales, for rows as wide as a whole panel, which all have the same scales and zeros.
struct Dequantization {
  const uint8_t* integers;
  bool nibbles;  ///< Each byte holds two rows, the first in its low bits. An even number of rows is then written.
  int64_t rows;
  const float *scales, *zeros;
  float* out;
};

/// Combines each channel over a window, for `rows` pixels whose taps are at `table[tap * rows + pixel]`.
struct Sweep {
  const float* const* table = nullptr;
  int64_t taps = 0, rows = 0, channels = 0;
  const float* weights = nullptr;  ///< [channels / lanes, rounded up][taps][lanes]
  float* out = nullptr;            ///< [rows][channels]
  Finish finish;
  NarrowFinish narrow;  ///< Only for a narrow output, and the zero of bytes.
};

/// Some lines of a depthwise convolution of one image, by a square window without dilation. Steps count floats.
struct Slide {
  const float* image;  ///< Up to a vector is read beyond each pixel's channels.
  int64_t height, width, line_step, step;
  int64_t top, left;  ///< Where the first window starts; negative in the padding.
  int64_t lines, line_pixels, channels;
  const float* weights;  ///< As for a `Sweep`.
  float* out;
  Finish finish;        ///< Without a residual.
  NarrowFinish narrow;  ///< As for a `Sweep`.
};
using Slider = void (*)(const Slide&);
/// The most lines that a `Slider` computes together, which then share their loads.
constexpr int slide_height = 3;

/// exp(t - max(t)) in place along each row, where t = x * scale + mask. A row of minus infinities gives zeros.
struct Exponentials {
  float* x = nullptr;
  int64_t stride = 0, rows = 0, columns = 0;
  float scale = 1;
  const float* mask = nullptr;
  int64_t mask_stride = 0;
  float* sums = nullptr;  ///< Receives each row's sum.
};

/// Winograd's F(m x m, 3 x 3) works on (m + 2)^2 planes, which lie `plane_stride` apart.
struct WinogradRoutines {
  /// Transforms the tile whose pixels are at `table[pixel * table_stride]`. It writes whole vectors.
  void (*input)(const float* const* table, int64_t table_stride, int64_t channels, float* planes, int64_t plane_stride);
  /// Transforms back, into `height` lines of `width` pixels. A line of the image has `line_pixels`, and one of `out`
  /// has `out_pixels`.
  struct Tile {
    float* out;
    int64_t pixel_stride, out_pixels, line_pixels, height, width, channels;
    Finish finish;
  };
  void (*output)(const float* planes, int64_t plane_stride, const Tile& tile);
};
/// F(4 x 4, 3 x 3) interpolates at 0, infinity and both signs of these, which round less than the usual 1 and 2.
constexpr float winograd_near = 0.625f, winograd_far = 1.5f;

/// The most rows that a product keeps in registers.
constexpr int64_t tile_rows = 6;
/// The most columns, on any instruction set.
constexpr int64_t widest_panel = 64;

struct Routines {
  std::string_view name;  ///< As `CAMSHAFT_CPU_ISA` spells it.
  int64_t lanes;          ///< The floats in a vector.
  int64_t panel_width;    ///< The most columns of a `Product`.

  bool has_quick_integers;      ///< Whether products of 8-bit integers beat those of floats.
  bool sweeps_to_bf16 = false;  ///< Whether a `Sweep` or a `Slide` can have an output of that type.

  /// These give null for what is left to scalar code.
  Operator (*function)(Function function, DType dtype);
  Operator (*conversion)(DType from, DType to);
  Operator copy_words;              ///< Copies 32-bit elements, with any `step`.
  std::array<Operator, 4> scatter;  ///< These copy elements of 1, 2, 4 and 8 bytes, with any `out_step` too.
  /// Rounds `rows` rows of f32 to bf16, and makes each two a row of words, as a right factor has them.
  Operator pair_rows;
  void (*pipeline)(const Pipeline&);

  /// By `Format`; null where the instructions are missing.
  std::array<Multiplier, format_count> multiply;
  bool has(Format format) const { return multiply[static_cast<int>(format)] != nullptr; }
  std::array<RowMultiplier, format_count> multiply_row;  ///< Only for the formats that it `has`.
  const MatrixUnit* matrix_unit = nullptr;
  /// The matrix unit, if there is one and it takes this format.
  const MatrixUnit* unit_for(Format format) const {
    return format == Format::bf16 || format == Format::u8i8 ? matrix_unit : nullptr;
  }
  /// That of a unit from `unit_for`, or without one, that of the vectors.
  Multiplier multiplier(Format format, const MatrixUnit* unit) const {
    if (unit == nullptr) return multiply[static_cast<int>(format)];
    return format == Format::bf16 ? unit->multiply_bf16 : unit->multiply_u8i8;
  }
  /// out[i * out_stride] = a . b[i * b_stride...], for i below `count`.
  void (*dots)(const float* a, const float* b, int64_t b_stride, int64_t depth, int64_t count, float* out,
               int64_t out_stride);

  void (*dequantize)(const Dequantization&);

  void (*weighted_sweep)(const Sweep&);
  void (*sum_sweep)(const Sweep&);
  void (*max_sweep)(const Sweep&);
  /// Null for all but the commonest windows.
  Slider (*slider)(int64_t window, int64_t stride);
  WinogradRoutines winograd2, winograd4;

  void (*exponentials)(const Exponentials&);
  /// Multiplies each row by its factor.
  void (*scale_rows)(float* x, int64_t stride, int64_t rows, int64_t columns, const float* factors);
  /// The largest or the smallest of one or more numbers; NaN if any is.
  float (*largest)(const float* x, int64_t count), (*smallest)(const float* x, int64_t count);
  /// As a `Norm` does, in place.
  void (*normalize)(float* x, int64_t count, float epsilon, bool center);
};

/// The best routines that this processor can run, or those that the variable `CAMSHAFT_CPU_ISA` names.
Routines choose_routines();
/// The names of the instruction sets that this processor can run, from worst to best. The worst are emulated:
/// they have every `Format`, with and without a matrix unit, and are for checking results on a processor that lacks
/// one.
std::vector<std::string_view> available_instruction_sets();

}  // namespace camshaft::cpu
