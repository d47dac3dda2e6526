#include "cpu/gemm.h"

#include <algorithm>

namespace camshaft::cpu {
namespace {

/// What a task may expect to keep in a core's second-level cache, beside what streams through it.
constexpr int64_t cached_words = 96 * 1024;

/// The sums that may wait for their epilogue in the first-level cache.
constexpr int64_t waiting_sums = 6 * 1024;

}  // namespace

double product_seconds(const Routines& routines, double multiplications, double bytes) {
  const double computing = multiplications / (4e9 * static_cast<double>(routines.lanes)), fetching = bytes / 1e10;
  // The two overlap, but not perfectly.
  return std::max(computing, fetching) + 0.25 * std::min(computing, fetching);
}

bool rounds_left_factor(const Device& device, const Step& step) {
  const auto* conv = step.as<Conv>();
  if ((conv == nullptr && step.as<MatMul>() == nullptr) || product_format(device, step) != Format::bf16) return false;
  if (conv == nullptr) return true;
  const Shape filters = to_shape(step.inputs[1].shape);
  return filters.back() > 1 && !suits_winograd(*conv, filters);  // A depthwise one works in f32.
}

GemmLaunch::GemmLaunch(const Device& device, const Step& step, const SizeValues& sizes, const RightFactor& right,
                       int64_t groups, LeftFactor::ByRows by_rows)
    : BandedLaunch(device),
      left_(*this, step.inputs[0], sizes, right.format(), groups, by_rows),
      right_(*this, right, sizes, step.outputs[0].shape.end()[-2].evaluate(sizes)),
      epilogue_(*this, step, sizes, right.format() == Format::f32 ? Finishes::yes : Finishes::narrow),
      multiply_(routines.multiply[static_cast<int>(right.format())]),
      is_f32_(right.format() == Format::f32),
      prepared_rows_(pool.size()) {}

void GemmLaunch::plan() {
  batch_.merge(0, batch_.rank());
  plan_chunks();
  plan_tasks();
  most_rows_ = ceil_div(ceil_div(rows_, tile_rows), row_blocks_) * tile_rows;
  left_.reserve_rows(*this, most_rows_);
  if (window_) window_->reserve(*this, most_rows_);
  // In a chain, a task takes all of the panels.
  const int64_t most_panels = ceil_div(right_.panels().count(), bands() ? 1 : column_blocks_);
  epilogue_.reserve(*this, most_rows_ * most_panels * routines.panel_width);
}

void GemmLaunch::plan_chunks() {
  // A narrow panel's chunk fits the first-level cache. A wide one streams from the second.
  const int64_t most = routines.panel_width <= 16 ? 256 : 512;
  const int64_t segments = window_ ? window_->segments() : 1;
  const int64_t depth = segments == 0 ? 0 : right_.panels().depth() / segments;
  if (depth == 0) {
    chunks_.push_back({});
  } else if (depth <= most) {
    const int64_t step = ceil_div(segments, ceil_div(segments, most / depth));
    for (int64_t first = 0; first < segments; first += step)
      chunks_.push_back({first, std::min(step, segments - first), 0, depth, first * depth});
  } else {
    const int64_t step = round_up(ceil_div(depth, ceil_div(depth, most)), 16);
    for (int64_t segment = 0; segment < segments; ++segment) {
      for (int64_t start = 0; start < depth; start += step)
        chunks_.push_back({segment, 1, start, std::min(step, depth - start), segment * depth + start});
    }
  }
}

void GemmLaunch::plan_tasks() {
  const Panels& panels = right_.panels();
  const int64_t batches = element_count(batch_.shape), tiles = ceil_div(rows_, tile_rows);
  const int64_t columns = right_.matrices().columns, depth = panels.depth();
  is_small_ =
      static_cast<double>(batches * std::max(rows_, tile_rows) * columns) * static_cast<double>(depth + 16) < 2e5;
  const int64_t threads = is_small_ ? 1 : pool.size();
  output_stays_ = batches * rows_ * columns <= 3 * cached_words * threads;

  // Each thread reads all of the factor that is not shared out, which should thus be the smaller one.
  const bool shares_columns = threads > 1 && batches * rows_ < columns && panels.count() >= 2 * threads;
  if (!shares_columns && depth * columns <= cached_words && batches * tiles >= 4 * threads) {
    // The right factor stays in each core's cache, so the threads share out the rows.
    row_blocks_ = ceil_div(tiles, std::clamp<int64_t>(cached_words / 4 / (depth + columns) / tile_rows, 4, 32));
    // Results that are not prefetched are best written in long rows, and so a few at a time.
    if ((output_stays_ || !epilogue_.works_in_place()) && columns > depth && columns >= 4 * routines.panel_width)
      row_blocks_ = ceil_div(tiles, 4);
  } else {
    // It streams past, so each panel should meet as many rows as can stay in the cache meanwhile.
    row_blocks_ = ceil_div(tiles, 44);
    const int64_t rows = ceil_div(rows_, row_blocks_);
    const bool left_stays = rows * depth <= cached_words;
    const int64_t block_panels =
        std::clamp<int64_t>((left_stays ? 64 : cached_words / 2 / rows) / routines.panel_width, 1, 6);
    column_blocks_ = ceil_div(panels.count(), block_panels);
  }

  // Cuts more finely until no thread has much more than its share.
  const auto is_balanced = [&] {
    const int64_t turns = ceil_div(batches * row_blocks_ * column_blocks_, threads);
    const int64_t largest_share = turns * ceil_div(panels.count(), column_blocks_);
    const int64_t all = batches * row_blocks_ * panels.count();
    return turns >= 8 || largest_share * threads * 10 <= all * 11;
  };
  while (!is_balanced() && (column_blocks_ < panels.count() || row_blocks_ < tiles)) {
    const bool by_rows =
        column_blocks_ == panels.count() || (depth * columns <= cached_words && tiles >= 2 * (row_blocks_ + 1));
    ++(by_rows ? row_blocks_ : column_blocks_);
  }
  tasks_ = batches * row_blocks_ * column_blocks_;
}

GemmLaunch::Task GemmLaunch::task_at(int64_t index) const {
  const int64_t column_block = index % column_blocks_, row_block = index / column_blocks_ % row_blocks_;
  const int64_t batch = index / column_blocks_ / row_blocks_;
  const int64_t tiles = ceil_div(rows_, tile_rows), panels = right_.panels().count();
  const int64_t row = tiles * row_block / row_blocks_ * tile_rows;
  const int64_t end = std::min(rows_, tiles * (row_block + 1) / row_blocks_ * tile_rows);
  return {index,
          batch,
          batch_.offset(right_matrix, batch),
          row,
          end - row,
          panels * column_block / column_blocks_,
          panels * (column_block + 1) / column_blocks_};
}

/// Has a product prefetch the part of the right factor that this thread is likely to need next.
void GemmLaunch::aim_at_panel(Product& product, const Task& task, size_t chunk, int64_t panel) const {
  int64_t matrix = task.matrix;
  if (++panel == task.end_panel) {
    panel = task.first_panel;
    if (++chunk == chunks_.size()) {
      const Task next = task.index + 1 < tasks_ ? task_at(task.index + 1) : task;
      matrix = next.matrix;
      panel = next.first_panel;
      chunk = 0;
    }
  }
  const int64_t stride = right_.stride(panel);
  product.upcoming = right_.panel(matrix, panel) + chunks_[chunk].right_row * stride;
  product.upcoming_words = chunks_[chunk].segments * chunks_[chunk].depth * stride;
}

/// Has a product prefetch its share of the next task's rows of the output, if they are longer than the left factor's.
bool GemmLaunch::aim_at_output(Product& product, const Task& task, int64_t panel) const {
  const Panels& panels = right_.panels();
  const int64_t columns = right_.matrices().columns;
  if (columns <= panels.depth() || !epilogue_.works_in_place() || product.c_stride != columns) return false;
  product.upcoming = product.c + (task.rows * columns + (task.rows - 1) * panels.column(panel));
  // Reading a line that another core holds would only add to the cost of taking it over.
  product.upcoming_words = output_stays_ ? 0 : task.rows * product.columns;
  return true;
}

/// The same for the left factor, if its rows follow one another.
bool GemmLaunch::aim_at_left(Product& product, const Task& task, size_t chunk, int64_t panel) const {
  const Panels& panels = right_.panels();
  if (window_ || row_stride_ != panels.depth()) return false;
  const auto parts = static_cast<int64_t>(chunks_.size()) * panels.count(),
             part = static_cast<int64_t>(chunk) * panels.count() + panel;
  product.upcoming_words = task.rows * row_stride_ / parts;
  product.upcoming = product.a + (task.rows * row_stride_ - chunks_[chunk].start + part * product.upcoming_words);
  return true;
}

/// Chooses what a product prefetches: rows where the right factor stays in the cache, and otherwise more of that.
void GemmLaunch::aim(Product& product, const Task& task, size_t chunk, int64_t panel) const {
  const bool streams_rows = column_blocks_ == 1 && task.row + 2 * task.rows <= rows_ && batch_.shape.back() == 1 &&
                            right_.panels().depth() * right_.matrices().columns <= cached_words;
  if (task.index < 0) {
    // Only a chain's first step reads what is not in the core's own cache.
    if (streams_rows && leads_chain()) aim_at_left(product, task, chunk, panel);
  } else if (!streams_rows || !(aim_at_output(product, task, panel) || aim_at_left(product, task, chunk, panel))) {
    aim_at_panel(product, task, chunk, panel);
  }
}

/// For a product that takes the last chunk of its panel.
void GemmLaunch::set_finish(Product& product, const Frame& frame, int64_t row, int64_t column,
                            ColumnFactors& factors) const {
  product.finish = epilogue_.start().finish(frame, row, column);
  if (is_f32_) return;
  product.narrow = epilogue_.start().narrow_finish(frame, row, column);
  epilogue_.start().add_factors(product.narrow.rescaling, frame, column, factors);
  if (right_.panels().is_shifted())
    product.finish.bias = product.b + product.segments * product.depth * product.b_stride;
}

void GemmLaunch::run_task(const Frame& frame, const Task& task, int thread) const {
  const Panels& panels = right_.panels();
  const int64_t start = batch_.offset(left_start, task.batch), left_edge = panels.column(task.first_panel);
  const Block block{batch_.offset(first_row, task.batch) + task.row, task.rows,
                    batch_.offset(first_column, task.batch) + left_edge, panels.column(task.end_panel) - left_edge};
  const float* const* table = window_ ? window_->fill(frame, left_.data(frame), task.row, task.rows, thread) : nullptr;
  const bool again = task.index >= 0 && !prepared_rows_.change(thread, task.row);
  const float* left = left_.rows(frame, start + task.row * row_stride_, task.rows, thread, again);
  // Sums that are complete after one chunk need a place for only a group of panels, which stays in the first-level
  // cache.
  const bool reuses_sums = chunks_.size() == 1 && !epilogue_.works_in_place();
  const int64_t group = reuses_sums ? std::max<int64_t>(1, waiting_sums / (task.rows * routines.panel_width)) : 1;
  const int64_t width = reuses_sums ? std::min(block.columns, group * routines.panel_width) : block.columns;
  const Rows sums = epilogue_.sums(frame, {block.row, block.rows, block.column, width}, thread);

  Product product{.rows = task.rows, .table_stride = task.rows, .a_stride = row_stride_};
  product.c_stride = sums.stride / int64_t{sizeof(float)};
  ColumnFactors factors;
  for (size_t i = 0; i < chunks_.size(); ++i) {
    const Chunk& chunk = chunks_[i];
    const bool is_last = i + 1 == chunks_.size();
    product.segments = chunk.segments;
    product.depth = chunk.depth;
    product.accumulate = i > 0;
    product.table = table == nullptr ? nullptr : table + chunk.segment * task.rows;
    product.table_offset = start + chunk.start;
    product.a = left + chunk.start;
    int64_t done = 0;  // the columns that have been through the epilogue
    for (int64_t panel = task.first_panel; panel < task.end_panel; ++panel) {
      const int64_t column = panels.column(panel) - left_edge;
      product.columns = panels.columns(panel);
      product.b_stride = right_.stride(panel);
      product.b = right_.panel(task.matrix, panel) + chunk.right_row * product.b_stride;
      product.c = sums.row<float>(0) + (reuses_sums ? column - done : column);
      if (is_last) set_finish(product, frame, block.row, block.column + column, factors);
      aim(product, task, i, panel);
      multiply_(product);
      const int64_t waiting = column + product.columns - done;
      if (!is_last || (waiting < group * routines.panel_width && panel + 1 < task.end_panel)) continue;
      epilogue_.complete(frame, {block.row, block.rows, block.column + done, waiting},
                         {product.c - (column - done), sums.stride}, thread);
      done += waiting;
    }
  }
}

void GemmLaunch::begin(const Frame& frame) {
  left_.prepare(frame);
  prepared_rows_.forget();
  right_.prepare(frame);
}

void GemmLaunch::run_lines(const Frame& frame, int64_t line, int64_t lines, int thread) const {
  const int64_t first = line * bands()->line_pixels, rows = lines * bands()->line_pixels;
  const int64_t step = ceil_div(rows, ceil_div(rows, most_rows_));
  for (int64_t row = 0; row < rows; row += step) {
    for (int64_t group = 0; group < batch_.shape[0]; ++group)
      run_task(frame, {-1, group, group, first + row, std::min(step, rows - row), 0, right_.panels().count()}, thread);
  }
}

void GemmLaunch::run(const Frame& frame) {
  begin(frame);
  if (is_small_) {
    for (int64_t index = 0; index < tasks_; ++index) run_task(frame, task_at(index), 0);
  } else {
    pool.run(tasks_, [&](int64_t index, int thread) { run_task(frame, task_at(index), thread); });
  }
}

}  // namespace camshaft::cpu
