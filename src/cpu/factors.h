// The two factors of a product, in the forms that the micro-kernel reads.
#pragma once

#include "cpu/program.h"

namespace camshaft::cpu {

/// The format for a step that multiplies its two inputs; none if their types are not supported.
std::optional<Format> product_format(const Device& device, const Step& step);
/// The same, or a quicker format if the values of the weights allow one.
Format quickest_format(const Device& device, const Step& step, Format format);
/// The words that hold this many elements.
int64_t words_for(Format format, int64_t elements);

/// A left factor as rows of words: the operand itself where it has that form, and otherwise a copy.
class LeftFactor {
 public:
  /// Whether it is read only through `rows`, so that a change of type can be made a few rows at a time.
  enum class ByRows : bool { no, yes };

  /// Each of the `groups` along the last axis starts at a whole word.
  LeftFactor(CpuLaunch& launch, const Operand& operand, const SizeValues& sizes, Format format, int64_t groups = 1,
             ByRows by_rows = ByRows::no);

  bool is_copied() const { return copy_.has_value(); }
  /// Makes the copy, if one is needed.
  void prepare(const Frame& frame) const;
  const float* data(const Frame& frame) const { return copy_ ? copied_.in<float>(frame) : array_.data<float>(frame); }

  /// Makes room for each thread to ask for this many rows.
  void reserve_rows(CpuLaunch& launch, int64_t rows);
  /// `count` rows from `offset` words on. With `again`, they are those that this thread asked for last.
  const float* rows(const Frame& frame, int64_t offset, int64_t count, int thread, bool again) const;

  /// The last axis, and all strides, count words.
  const Shape& shape() const { return shape_; }
  const Ints& strides() const { return strides_; }
  /// The word that stands for zeros.
  float zero() const;

 private:
  const CpuLaunch& launch_;
  Array array_;
  Shape shape_;
  Ints strides_;
  bool shifted_;
  std::optional<Map> copy_;
  Operator convert_rows_ = nullptr;
  Region copied_;
  int64_t words_to_clear_ = 0;
};

/// Matrices of `taps * channels` rows within an array.
struct Matrices {
  Layout batch;
  int64_t taps, channels, columns;
  int64_t row_stride, column_stride;
};
/// Finds the matrices in an array of this shape and these strides. None if they cannot be addressed, which never
/// happens for a dense array.
using MatrixFinder = std::function<std::optional<Matrices>(const Shape& shape, const Ints& strides)>;

/// Packed right factors: each matrix is cut into panels of columns, and a panel's rows lie one after another.
class Panels {
 public:
  /// With `shifted`, the left factor has 128 added to it, and each panel ends with a row that makes up for that.
  /// With a `unit`, a panel is filled up to whole squares, and each column of those lies before the next.
  Panels(const Routines& routines, Format format, bool shifted, const Matrices& matrices,
         const MatrixUnit* unit = nullptr);

  int64_t width() const { return width_; }
  int64_t count() const { return ceil_div(columns_, width_); }
  int64_t column(int64_t panel) const { return std::min(panel * width_, columns_); }
  int64_t columns(int64_t panel) const { return column(panel + 1) - column(panel); }
  /// The words in one row of a panel.
  int64_t stride(int64_t panel) const { return (columns(panel) + lanes_ - 1) & -lanes_; }
  int64_t offset(int64_t matrix, int64_t panel) const { return matrix * matrix_words_ + column(panel) * height_; }
  int64_t depth() const { return height_ - (shifted_ ? 1 : 0); }
  /// The same, without the zeros that fill up squares.
  int64_t given_depth() const { return given_depth_; }
  bool is_shifted() const { return shifted_; }
  /// The matrix unit that they are laid out for, or null.
  const MatrixUnit* unit() const { return unit_; }
  int64_t matrices() const { return matrices_; }
  int64_t bytes() const { return matrices_ * matrix_words_ * int64_t{sizeof(float)}; }

  /// Packs one panel of the matrix at `from`, whose elements are `dtype`.
  void pack(const Routines& routines, const Matrices& source, DType dtype, const void* from, int64_t panel,
            float* to) const;
  void pack_all(const Device& device, const Matrices& source, DType dtype, const void* from, float* to) const;
  void unpack_all(const Matrices& target, const float* from, Tensor& to) const;

 private:
  template <class Visit>
  void for_each_element(const Matrices& matrices, int64_t panel, Visit visit) const;

  Format format_;
  bool shifted_;
  const MatrixUnit* unit_;
  int64_t lanes_, width_, matrices_, columns_, given_depth_, height_, matrix_words_;
};

/// A step's second input, to be multiplied from the right. A weight is packed once, and anything else on every run.
class RightFactor {
 public:
  RightFactor(const Device& device, const Step& step, Format format, MatrixFinder find, WeightPacker* weights);

  /// The factor at known sizes.
  class Bound {
   public:
    /// A factor that only a few rows use is not worth packing, if the micro-kernel can read it where it lies.
    Bound(CpuLaunch& launch, const RightFactor& factor, const SizeValues& sizes, int64_t rows);

    /// Packs the factor, unless it is a weight.
    void prepare(const Frame& frame);
    const float* panel(int64_t matrix, int64_t panel) const;
    int64_t stride(int64_t panel) const { return in_place_ ? matrices_.row_stride : panels_.stride(panel); }
    /// The words from a whole panel to the next.
    int64_t panel_step() const { return in_place_ ? panels_.width() : panels_.offset(0, 1); }
    const Panels& panels() const { return panels_; }
    const Matrices& matrices() const { return matrices_; }

   private:
    const RightFactor& factor_;
    Array array_;
    Matrices matrices_;
    Panels panels_;
    bool in_place_;
    Region packed_;
    const float* data_ = nullptr;
  };

  Format format() const { return format_; }

 private:
  const Device& device_;
  const Operand& operand_;
  Format format_;
  bool shifted_;
  MatrixFinder find_;
  std::shared_ptr<const void> packed_;
};

}  // namespace camshaft::cpu
