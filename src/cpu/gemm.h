// Matrix products at large: running their tasks, for `MatMul` and for convolution alike.
#pragma once

#include "cpu/blocking.h"
#include "cpu/chain.h"
#include "cpu/epilogue.h"

namespace camshaft::cpu {

/// The seconds that one core takes over a product's multiplications and the bytes that it fetches, roughly.
double product_seconds(const Routines& routines, double multiplications, double bytes);

/// Whether a convolution with filters of this shape has Winograd's tactics, given floats of this format.
bool suits_winograd(const Routines& routines, Format format, const Conv& conv, const Shape& filters);

/// Whether a step is a product that reads its left factor as bf16 with every tactic.
bool rounds_left_factor(const Device& device, const Step& step);

class GemmLaunch : public BandedLaunch {
 public:
  void run(const Frame& frame) final;
  void begin(const Frame& frame) final;
  void run_lines(const Frame& frame, int64_t line, int64_t lines, int thread) const final;

 protected:
  /// The last axis of the left factor has `groups` parts, each with its own right matrix and columns of the output.
  GemmLaunch(const Device& device, const Step& step, const SizeValues& sizes, const RightFactor& right, int64_t groups,
             LeftFactor::ByRows by_rows = LeftFactor::ByRows::no);

  /// A derived constructor describes the products and then calls this.
  void plan();

  LeftFactor left_;
  int64_t rows_ = 0;  ///< Of each product.
  /// For each product: where its left factor starts, its right matrix, and its first row and column in the output.
  Layout batch_;
  /// A row of the left factor is either `row_stride_` after the last, or wherever the window says.
  int64_t row_stride_ = 0;
  std::optional<WindowTable> window_;

 private:
  enum BatchArray : uint8_t { left_start, right_matrix, first_row, first_column };

  /// A range of the summed axis, short enough for its part of a panel to stay in the cache.
  struct Chunk {
    int64_t segment, segments, start, depth;
    int64_t right_row;
  };
  struct Task : Blocking::Part {
    int64_t index;  ///< -1 for a task that is no part of the plan.
    int64_t matrix;
  };

  bool is_one_row() const { return rows_ == 1 && !window_ && unit_ == nullptr; }
  void plan_chunks();
  void plan_squares();
  Task task_at(int64_t index) const;
  void aim_at_panel(Product& product, const Task& task, size_t chunk, int64_t panel) const;
  bool aim_at_output(Product& product, const Task& task, int64_t panel) const;
  bool aim_at_left(Product& product, const Task& task, size_t chunk, int64_t panel) const;
  void aim(Product& product, const Task& task, size_t chunk, int64_t panel) const;
  void set_finish(Product& product, const Frame& frame, int64_t row, int64_t column, ColumnFactors& factors) const;
  void set_squares(Product& product, const Frame& frame, bool is_gathered, int thread) const;
  Block block_of(const Task& task) const;
  void run_row(const Frame& frame, const Task& task, int thread) const;
  void run_task(const Frame& frame, const Task& task, int thread) const;

  RightFactor::Bound right_;
  Epilogue epilogue_;
  const MatrixUnit* unit_;
  Multiplier multiply_;
  RowMultiplier multiply_row_;
  bool is_f32_;
  mutable PreparedItems prepared_rows_;
  std::vector<Chunk> chunks_;
  std::optional<Blocking> blocking_;
  int64_t most_rows_ = 0;
  Squares squares_;  ///< How a task's rows are gathered for a matrix unit, but for the address.
  Region gathered_;
};

}  // namespace camshaft::cpu
