#include "cpu/gemm.h"

#include <algorithm>

namespace camshaft::cpu {
namespace {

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
  // A depthwise one works in f32.
  return filters.back() > 1 && !suits_winograd(device.routines, Format::bf16, *conv, filters);
}

GemmLaunch::GemmLaunch(const Device& device, const Step& step, const SizeValues& sizes, const RightFactor& right,
                       int64_t groups, LeftFactor::ByRows by_rows)
    : BandedLaunch(device),
      left_(*this, step.inputs[0], sizes, right.format(), groups, by_rows),
      right_(*this, right, sizes, step.outputs[0].shape.end()[-2].evaluate(sizes)),
      epilogue_(*this, step, sizes, right.format() == Format::f32 ? Finishes::yes : Finishes::narrow),
      unit_(right_.panels().unit()),
      multiply_(routines.multiplier(right.format(), unit_)),
      multiply_row_(routines.multiply_row[static_cast<int>(right.format())]),
      is_f32_(right.format() == Format::f32),
      prepared_rows_(pool.size()) {}

void GemmLaunch::plan() {
  batch_.merge(0, batch_.rank());
  plan_chunks();
  const bool buffers_sums = !epilogue_.works_in_place() && epilogue_.start().rest().has_value();
  blocking_.emplace(right_.panels(), element_count(batch_.shape), rows_, pool.size(), buffers_sums);
  most_rows_ = blocking_->most_rows();
  if (unit_ != nullptr) plan_squares();
  left_.reserve_rows(*this, most_rows_);
  if (window_) window_->reserve(*this, most_rows_);
  // In a chain, a task takes all of the panels.
  const int64_t most_panels = ceil_div(right_.panels().count(), bands() ? 1 : blocking_->column_blocks());
  epilogue_.reserve(*this, most_rows_ * most_panels * routines.panel_width);
}

void GemmLaunch::plan_chunks() {
  // A narrow panel's chunk fits the first-level cache. A wide one streams from the second.
  const int64_t most = routines.panel_width <= 16 ? 256 : 512;
  const int64_t segments = window_ ? window_->segments() : 1;
  const int64_t depth = segments == 0 ? 0 : right_.panels().given_depth() / segments;
  if (depth == 0) {
    chunks_.push_back({});
  } else if (unit_ != nullptr || is_one_row()) {
    // These keep their sums in registers throughout. Even for one row, `set_finish` counts from the last chunk.
    chunks_.push_back({0, segments, 0, depth, 0});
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

void GemmLaunch::plan_squares() {
  const int64_t depth = right_.panels().depth();
  // Squares load quickest in one piece. Plain rows lie an odd number of cache lines apart, to use all of the sets.
  if (chunks_[0].segments == 1 || chunks_[0].depth % square == 0)
    squares_ = {.stride = square, .down = square * depth, .across = square * square};
  else
    squares_ = Squares::in_rows(nullptr, (depth + square) | square);
  gathered_ = reserve_for_each_thread(most_rows_ / square * squares_.down * int64_t{sizeof(float)});
}

GemmLaunch::Task GemmLaunch::task_at(int64_t index) const {
  const Blocking::Part part = blocking_->part(index);
  return {part, index, batch_.offset(right_matrix, part.batch)};
}

/// Has a product prefetch the part of the right factor that this thread is likely to need next.
void GemmLaunch::aim_at_panel(Product& product, const Task& task, size_t chunk, int64_t panel) const {
  int64_t matrix = task.matrix;
  if (++panel == task.end_panel) {
    panel = task.first_panel;
    if (++chunk == chunks_.size()) {
      const Task next = task.index + 1 < blocking_->count() ? task_at(task.index + 1) : task;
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
  product.upcoming_words = blocking_->output_stays() ? 0 : task.rows * product.columns;
  return true;
}

/// The same for the left factor, if its rows follow one another.
bool GemmLaunch::aim_at_left(Product& product, const Task& task, size_t chunk, int64_t panel) const {
  const Panels& panels = right_.panels();
  if (window_ || row_stride_ != panels.given_depth()) return false;
  const auto parts = static_cast<int64_t>(chunks_.size()) * panels.count(),
             part = static_cast<int64_t>(chunk) * panels.count() + panel;
  product.upcoming_words = task.rows * row_stride_ / parts;
  product.upcoming = product.a + (task.rows * row_stride_ - chunks_[chunk].start + part * product.upcoming_words);
  return true;
}

/// Chooses what a product prefetches: rows where the right factor stays in the cache, and otherwise more of that.
void GemmLaunch::aim(Product& product, const Task& task, size_t chunk, int64_t panel) const {
  const bool streams_rows = blocking_->column_blocks() == 1 && task.row + 2 * task.rows <= rows_ &&
                            batch_.shape.back() == 1 &&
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
    product.finish.bias = product.b + (right_.panels().depth() - chunks_.back().right_row) * product.b_stride;
}

/// Tells a matrix unit where the factors lie, and has it gather the left one with the first panel that meets it.
void GemmLaunch::set_squares(Product& product, const Frame& frame, bool is_gathered, int thread) const {
  const Panels& panels = right_.panels();
  product.b_squares = Squares::in_strips(product.b, panels.depth());
  // A copy loads more quickly, which repays it only over several panels.
  if (!window_ && product.depth % square == 0 && product.rows % square == 0 && panels.count() <= 2) {
    product.a_squares = Squares::in_rows(product.a, product.a_stride);
    return;
  }
  product.a_squares = squares_;
  product.a_squares.data = gathered_.in<float>(frame, thread);
  product.gathering = is_gathered ? Gathering::no : (panels.count() == 1 ? Gathering::by_bands : Gathering::all);
}

Block GemmLaunch::block_of(const Task& task) const {
  const int64_t left_edge = right_.panels().column(task.first_panel);
  return {batch_.offset(first_row, task.batch) + task.row, task.rows,
          batch_.offset(first_column, task.batch) + left_edge, right_.panels().column(task.end_panel) - left_edge};
}

/// Sums a row's whole panels several at a time. Products without depth then finish them.
void GemmLaunch::run_row(const Frame& frame, const Task& task, int thread) const {
  const Panels& panels = right_.panels();
  const Block block = block_of(task);
  const Rows sums = epilogue_.sums(frame, block, thread);
  const float* left = left_.rows(frame, batch_.offset(left_start, task.batch), 1, thread, /*again=*/false);
  const auto product_with = [&](int64_t panel) {
    return Product{.rows = 1,
                   .columns = panels.columns(panel),
                   .depth = panels.depth(),
                   .a = left,
                   .b = right_.panel(task.matrix, panel),
                   .b_stride = right_.stride(panel),
                   .c = sums.row<float>(0) + (panel - task.first_panel) * panels.width()};
  };
  const int64_t end_of_whole = task.first_panel + block.columns / panels.width();
  for (int64_t panel = task.first_panel; panel < end_of_whole; panel += tile_rows)
    multiply_row_(product_with(panel), std::min(tile_rows, end_of_whole - panel), right_.panel_step());

  ColumnFactors factors;
  for (int64_t panel = task.first_panel; panel < task.end_panel; ++panel) {
    Product product = product_with(panel);
    product.accumulate = panel < end_of_whole;
    if (product.accumulate) product.depth = 0;
    set_finish(product, frame, block.row, block.column + (panel - task.first_panel) * panels.width(), factors);
    multiply_(product);
  }
  epilogue_.complete(frame, block, sums, thread);
}

void GemmLaunch::run_task(const Frame& frame, const Task& task, int thread) const {
  if (is_one_row()) return run_row(frame, task, thread);
  const Panels& panels = right_.panels();
  const int64_t start = batch_.offset(left_start, task.batch), left_edge = panels.column(task.first_panel);
  const Block block = block_of(task);
  const bool again = task.index >= 0 && !prepared_rows_.change(thread, task.index / blocking_->column_blocks());
  const bool is_gathered = again && unit_ != nullptr;
  const float* const* table =
      window_ && !is_gathered ? window_->fill(frame, left_.data(frame), task.row, task.rows, thread) : nullptr;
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
  const MatrixUnitScope scope(unit_);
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
      if (unit_ != nullptr) set_squares(product, frame, is_gathered || panel > task.first_panel, thread);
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
      run_task(frame, {{group, first + row, std::min(step, rows - row), 0, right_.panels().count()}, -1, group},
               thread);
  }
}

void GemmLaunch::run(const Frame& frame) {
  begin(frame);
  if (blocking_->is_small()) {
    for (int64_t index = 0; index < blocking_->count(); ++index) run_task(frame, task_at(index), 0);
  } else {
    pool.run(blocking_->count(), [&](int64_t index, int thread) { run_task(frame, task_at(index), thread); });
  }
}

}  // namespace camshaft::cpu
