// The beginning of an epilogue, in the few fixed forms that a kernel applies while its sums are still in registers.
#pragma once

#include "cpu/program.h"

namespace camshaft::cpu {

/// What a kernel can apply.
enum class Finishes : uint8_t {
  no,
  yes,      ///< A `Finish`.
  rounded,  ///< That, and the rounding to bytes or to bf16.
  narrow,   ///< A `Finish`, and all of a `NarrowFinish`, as a product of narrow factors can.
};

/// Room for one panel's scales and offsets, where the model's are all equal, or too few to be read in whole vectors.
struct ColumnFactors {
  std::array<float, widest_panel> scales, offsets, second_offsets;
};

class FinishPlan {
 public:
  /// Follows the anchor through the step's epilogue as far as the kernel can stand for it.
  FinishPlan(const Step& step, const SizeValues& sizes, Finishes finishes);

  /// What is left of the epilogue, with the finished sums as its anchor. None if they are the output.
  const std::optional<Program>& rest() const { return rest_; }
  /// The type of the finished sums.
  DType sum_type() const { return sum_type_; }
  bool has_residual() const { return residual_.has_value(); }

  /// These are for sums that start at this row and column.
  Finish finish(const Frame& frame, int64_t row, int64_t column) const;
  /// It lacks the scales and offsets.
  NarrowFinish narrow_finish(const Frame& frame, int64_t row, int64_t column) const;
  /// Adds those of one panel.
  void add_factors(Rescaling& rescaling, const Frame& frame, int64_t column, ColumnFactors& room) const;

 private:
  /// An operand whose rows lie evenly apart.
  struct Matrix {
    Array array;
    int64_t stride;

    Rows at(const Frame& frame, int64_t row, int64_t column) const;
  };
  class Path;

  void take_float_finish(Path& path, Finishes finishes);
  void take_rescaling(Path& path);
  void take_snap(Path& path);
  void take_residual_bytes(Path& path);
  bool take_bytes(Path& path);

  Matrix output_;
  DType sum_type_;
  std::optional<Program> rest_;
  std::optional<Matrix> bias_, residual_, scales_, offsets_, second_offsets_;
  std::optional<float> second_offset_;  ///< For all columns, where there are no `second_offsets_`.
  Finish limits_;                       ///< All but the addresses.
  Rescaling rescaling_;                 ///< Likewise.
  bool writes_narrow_output_ = false;
};

}  // namespace camshaft::cpu
