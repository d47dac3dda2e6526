// How a batch of products is cut into tasks that suit the caches and the threads.
#pragma once

#include "cpu/factors.h"

namespace camshaft::cpu {

/// What a task may expect to keep in a core's second-level cache, beside what streams through it.
constexpr int64_t cached_words = 96 * 1024;

class Blocking {
 public:
  /// Some rows of one product, by some panels.
  struct Part {
    int64_t batch, row, rows, first_panel, end_panel;
  };

  /// Each of the `batches` products has `rows` rows. With `buffers_sums`, their sums wait in a buffer and not in the
  /// output.
  Blocking(const Panels& panels, int64_t batches, int64_t rows, int64_t threads, bool buffers_sums);

  int64_t count() const { return batches_ * row_blocks_ * column_blocks_; }
  /// Those with the same rows follow one another.
  Part part(int64_t index) const;
  int64_t column_blocks() const { return column_blocks_; }
  int64_t most_rows() const { return ceil_div(tiles_, row_blocks_) * tile_height_; }
  /// Whether there is too little work for a second thread.
  bool is_small() const { return is_small_; }
  /// Whether the results stay in the cores' own caches.
  bool output_stays() const { return output_stays_; }

 private:
  void cut_for_vectors(bool shares_columns, bool buffers_sums);
  void cut_for_matrix_unit(bool shares_columns);
  void balance();

  int64_t batches_, rows_, columns_, depth_, panels_, panel_width_;
  int64_t tile_height_, tiles_;
  bool is_small_;
  int64_t threads_;
  bool output_stays_;
  int64_t row_blocks_ = 1, column_blocks_ = 1;
};

}  // namespace camshaft::cpu
