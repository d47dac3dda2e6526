#include "cpu/blocking.h"

#include <algorithm>

namespace camshaft::cpu {

Blocking::Blocking(const Panels& panels, int64_t batches, int64_t rows, int64_t threads, bool buffers_sums)
    : batches_(batches),
      rows_(rows),
      columns_(panels.column(panels.count())),
      depth_(panels.depth()),
      panels_(panels.count()),
      panel_width_(panels.width()),
      tile_height_(panels.unit() != nullptr ? band_rows : tile_rows),
      tiles_(ceil_div(rows, tile_height_)),
      is_small_(static_cast<double>(batches * std::max(rows, tile_rows) * columns_) * static_cast<double>(depth_ + 16) <
                2e5),
      threads_(is_small_ ? 1 : threads),
      output_stays_(batches * rows * columns_ <= 3 * cached_words * threads_) {
  // Each thread reads all of the factor that is not shared out, which should thus be the smaller one.
  const bool shares_columns = threads_ > 1 && batches * rows < columns_ && panels_ >= 2 * threads_;
  if (panels.unit() != nullptr)
    cut_for_matrix_unit(shares_columns);
  else
    cut_for_vectors(shares_columns, buffers_sums);
  balance();
}

void Blocking::cut_for_vectors(bool shares_columns, bool buffers_sums) {
  if (!shares_columns && depth_ * columns_ <= cached_words && batches_ * tiles_ >= 4 * threads_) {
    // The right factor stays in each core's cache, so the threads share out the rows.
    row_blocks_ = ceil_div(tiles_, std::clamp<int64_t>(cached_words / 4 / (depth_ + columns_) / tile_rows, 4, 32));
    // Results that are not prefetched are best written in long rows, and so a few at a time.
    if ((output_stays_ || buffers_sums) && columns_ > depth_ && columns_ >= 4 * panel_width_)
      row_blocks_ = ceil_div(tiles_, 4);
  } else if (rows_ == 1) {
    column_blocks_ = ceil_div(panels_, tile_rows);  // As many as a `RowMultiplier` takes.
  } else {
    // It streams past, so each panel should meet as many rows as can stay in the cache meanwhile.
    row_blocks_ = ceil_div(tiles_, 44);
    const int64_t rows = ceil_div(rows_, row_blocks_);
    const bool left_stays = rows * depth_ <= cached_words;
    const int64_t block_panels = std::clamp<int64_t>((left_stays ? 64 : cached_words / 2 / rows) / panel_width_, 1, 6);
    column_blocks_ = ceil_div(panels_, block_panels);
  }
}

/// The same two cases, for processors that have twice the cache.
void Blocking::cut_for_matrix_unit(bool shares_columns) {
  constexpr int64_t words = 2 * cached_words, most_bands = 16;
  if (!shares_columns && depth_ * columns_ <= words && batches_ * tiles_ >= 2 * threads_) {
    row_blocks_ = ceil_div(tiles_, std::clamp<int64_t>(words / 3 / (depth_ + columns_) / band_rows, 4, most_bands));
  } else {
    row_blocks_ = ceil_div(tiles_, std::clamp<int64_t>(words / depth_ / band_rows, 4, most_bands));
    column_blocks_ = panels_;
  }
  // Threads that shared a block of rows would each gather it.
  if (!shares_columns && batches_ == 1) row_blocks_ = std::min(tiles_, round_up(row_blocks_, threads_));
}

/// Cuts more finely until no thread has much more than its share.
void Blocking::balance() {
  const auto is_balanced = [&] {
    const int64_t turns = ceil_div(count(), threads_);
    const int64_t largest_share = turns * ceil_div(panels_, column_blocks_);
    return turns >= 8 || largest_share * threads_ * 10 <= batches_ * row_blocks_ * panels_ * 11;
  };
  while (!is_balanced() && (column_blocks_ < panels_ || row_blocks_ < tiles_)) {
    const bool by_rows =
        column_blocks_ == panels_ || (depth_ * columns_ <= cached_words && tiles_ >= 2 * (row_blocks_ + 1));
    ++(by_rows ? row_blocks_ : column_blocks_);
  }
}

Blocking::Part Blocking::part(int64_t index) const {
  const int64_t column_block = index % column_blocks_, row_block = index / column_blocks_ % row_blocks_;
  const int64_t row = tiles_ * row_block / row_blocks_ * tile_height_;
  const int64_t end = std::min(rows_, tiles_ * (row_block + 1) / row_blocks_ * tile_height_);
  return {index / column_blocks_ / row_blocks_, row, end - row, panels_ * column_block / column_blocks_,
          panels_ * (column_block + 1) / column_blocks_};
}

}  // namespace camshaft::cpu
