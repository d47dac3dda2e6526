// Steps with a prologue: `Softmax`, `Norm` and `Reduce`.
#include <algorithm>

#include "cpu/epilogue.h"
#include "cpu/operators.h"
#include "reference/kernels.h"

namespace camshaft::cpu {
namespace {

/// The elements that are worked on together, and stay in the first-level cache meanwhile.
constexpr int64_t block_elements = 2048;

Layout by_rows(Layout layout) {
  layout.merge(0, layout.rank() - 1);
  return layout;
}

class NormalizingLaunch final : public CpuLaunch {
 public:
  NormalizingLaunch(const Device& device, const Step& step, const SizeValues& sizes)
      : CpuLaunch(device),
        norm_(step.as<Norm>()),
        prologue_(*this, step.prologue, sizes, by_rows(layout_of(step.prologue, sizes)), DType::f32, DType::f32),
        epilogue_(*this, step, sizes, Finishes::no),
        columns_(prologue_.layout().shape.back()),
        rows_(element_count(prologue_.layout().shape) / columns_),
        block_rows_(ceil_div(block_elements, columns_)),
        factors_(reserve_for_each_thread(block_rows_ * int64_t{sizeof(float)})) {
    epilogue_.reserve(*this, block_rows_ * columns_);
  }

  void run(const Frame& frame) override {
    share(rows_, 2 * columns_, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t row = begin; row < end; row += block_rows_) {
        const Block block{row, std::min(block_rows_, end - row), 0, columns_};
        const Rows x = epilogue_.sums(frame, block, thread);
        prologue_.run(frame, block, x, x, thread);
        normalize(x.row<float>(0), block.rows, factors_.in<float>(frame, thread));
        epilogue_.complete(frame, block, x, thread);
      }
    });
  }

 private:
  void normalize(float* x, int64_t rows, float* factors) const {
    if (norm_ != nullptr) {
      for (int64_t i = 0; i < rows; ++i)
        routines.normalize(x + i * columns_, columns_, static_cast<float>(norm_->epsilon), norm_->center);
      return;
    }
    routines.exponentials({.x = x, .stride = columns_, .rows = rows, .columns = columns_, .sums = factors});
    for (int64_t i = 0; i < rows; ++i) factors[i] = 1 / factors[i];
    routines.scale_rows(x, columns_, rows, columns_, factors);
  }

  const Norm* norm_;  ///< Null for a softmax.
  Interpreter prologue_;
  Epilogue epilogue_;
  int64_t columns_, rows_, block_rows_;
  Region factors_;
};

/// A reduction's input as [outer, count, width], where `count` is reduced.
struct Reducing {
  Layout layout;
  int64_t outer, count, width;
};

/// Makes the columns whichever of the last kept and the last reduced axis lies closer together in memory.
Reducing arrange(Layout layout, const Ints& reduced) {
  Ints order;
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    if (std::find(reduced.begin(), reduced.end(), axis) == reduced.end()) order.push_back(axis);
  }
  int kept = static_cast<int>(order.size());
  order.insert(order.end(), reduced.begin(), reduced.end());
  layout.permute(order);
  // Counting comes before merging, which would overflow unnoticed on a huge broadcast.
  const int64_t results = element_count(std::span(layout.shape).first(kept));
  const int64_t count = element_count(std::span(layout.shape).subspan(kept));
  layout.merge(kept, layout.rank());
  kept = layout.merge(0, kept);

  const auto scattered = [&](int axis) {
    return std::count_if(layout.strides.begin(), layout.strides.end(),
                         [&](const Ints& s) { return std::abs(s[axis]) > 1; });
  };
  const int64_t width = layout.shape[kept - 1];
  if (width == 1 || scattered(kept - 1) >= scattered(layout.rank() - 1)) return {layout, results, count, 1};
  order.clear();
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (axis != kept - 1) order.push_back(axis);
  }
  order.push_back(kept - 1);
  layout.permute(order);
  return {layout, results / width, count, width};
}

/// Folds pieces of the input in halves with the elementwise operators, which serves every type and rounds little.
class ReduceLaunch final : public CpuLaunch {
 public:
  ReduceLaunch(const Device& device, const Step& step, const SizeValues& sizes)
      : CpuLaunch(device),
        op_(*step.as<Reduce>()),
        dtype_(computed_type(step.anchor->types[0].dtype)),
        size_(static_cast<int64_t>(size_of(dtype_))),
        function_(reference::step_of(op_.reduction)),
        combine_(function_operator(routines, function_, dtype_)),
        copy_(copy_operator(routines, size_)),
        input_(arrange(layout_of(step.prologue, sizes), op_.axes)),
        parts_(count_parts(input_)),
        prologue_(*this, step.prologue, sizes, input_.layout, dtype_, dtype_),
        output_(step.outputs[0], sizes),
        epilogue_(*this, step.epilogue, sizes, output_.dtype, {}, dtype_),
        pieces_(reserve_for_each_thread(block_elements * size_)),
        results_(reserve(parts_ * input_.outer * input_.width * size_)) {
    const Program& prologue = step.prologue;
    if (dtype_ == DType::f32 && op_.reduction == Reduction::max) extreme_ = routines.largest;
    if (dtype_ == DType::f32 && op_.reduction == Reduction::min) extreme_ = routines.smallest;
    if (extreme_ != nullptr && prologue.code.size() == 1 && prologue.code[0].code == Instruction::Code::load &&
        prologue.operands[0].dtype == DType::f32 && input_.layout.strides[0].back() == 1)
      plain_input_.emplace(prologue.operands[0], sizes);
    if (input_.count == 0) start_ = reference::start_of(op_.reduction, step.anchor->types[0].dtype).cast(dtype_);
  }

  void run(const Frame& frame) override {
    auto* results = results_.in<char>(frame);
    const int64_t total = input_.outer * input_.width;
    if (input_.count == 0)
      copy_({.in = {Rows(start_.data(), 0)}, .out = {results, 0}, .rows = 1, .columns = total, .step = 0});
    else if (input_.width == 1 && input_.count <= block_elements)
      reduce_short(frame, results);
    else
      reduce_in_parts(frame, results);
    if (op_.reduction == Reduction::mean && dtype_ == DType::f32) divide(reinterpret_cast<float*>(results), total);
    if (op_.reduction == Reduction::mean && dtype_ == DType::f64) divide(reinterpret_cast<double*>(results), total);
    epilogue_.run(frame, output_.data<void>(frame), results);
  }

 private:
  template <class T>
  void divide(T* results, int64_t total) const {
    for (int64_t i = 0; i < total; ++i) results[i] /= static_cast<T>(input_.count);
  }

  void combine(Rows into, Rows other, int64_t rows, int64_t columns) const {
    combine_(
        {.in = {into, other}, .out = into, .rows = rows, .columns = columns, .from = dtype_, .function = function_});
  }

  /// Reduces the block, seen as [groups, count, width], into `results`, which already hold something unless `first`.
  void fold(const Frame& frame, const Block& block, int64_t groups, int64_t width, char* results, bool first,
            int thread) const {
    auto* piece = pieces_.in<char>(frame, thread);
    const Rows dense(piece, block.columns * size_);
    int64_t count = block.rows * block.columns / (groups * width);
    const Rows front(piece, count * width * size_), target(results, width * size_);
    const bool reads_in_place = plain_input_ && width == 1 && input_.width == 1 && block.rows == 1;
    if (!reads_in_place) prologue_.run(frame, block, dense, dense, thread);
    if (reads_in_place || (extreme_ != nullptr && width == 1 && count >= 4 * routines.lanes)) {
      const Layout& layout = input_.layout;
      const float* x = reads_in_place ? plain_input_->data<float>(frame) +
                                            layout.offset(0, block.row, layout.rank() - 1) + block.column
                                      : front.row<float>(0);
      for (int64_t group = 0; group < groups; ++group) *front.row<float>(group) = extreme_(x + group * count, count);
      count = 1;
    }
    for (; count > 1; count -= count / 2)
      combine(front, {piece + (count - count / 2) * width * size_, front.stride}, groups, count / 2 * width);
    if (first)
      copy_({.in = {front}, .out = target, .rows = groups, .columns = width});
    else
      combine(target, front, groups, width);
  }

  /// Reduces one part of `count` for some of the `width` columns.
  void reduce_strip(const Frame& frame, int64_t outer, int64_t column, int64_t part, char* results, int thread) const {
    const int64_t width = std::min(strip_columns, input_.width - column), rows = block_elements / width;
    const int64_t begin = input_.count * part / parts_, end = input_.count * (part + 1) / parts_;
    for (int64_t row = begin; row < end; row += rows) {
      fold(frame, {outer * input_.count + row, std::min(rows, end - row), column, width}, 1, width, results,
           row == begin, thread);
    }
  }

  /// Reduces one part of `count`, whose last axis gives the columns.
  void reduce_long(const Frame& frame, int64_t outer, int64_t part, char* result, int thread) const {
    const int64_t length = input_.layout.shape.back();
    const int64_t begin = input_.count * part / parts_, end = input_.count * (part + 1) / parts_;
    for (int64_t done = begin; done < end;) {
      const int64_t column = done % length, room = std::min(end - done, block_elements);
      const int64_t rows = column == 0 ? std::max<int64_t>(room / length, 1) : 1,
                    columns = std::min(room, length - column);
      fold(frame, {(outer * input_.count + done) / length, rows, column, columns}, 1, 1, result, done == begin, thread);
      done += rows * columns;
    }
  }

  void reduce_in_parts(const Frame& frame, char* results) const {
    const int64_t strips = ceil_div(input_.width, strip_columns), total = input_.outer * input_.width;
    const int64_t elements = input_.count / parts_ * std::min(input_.width, strip_columns);
    share(input_.outer * parts_ * strips, elements, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t outer = item / strips / parts_, part = item / strips % parts_,
                      column = item % strips * strip_columns;
        char* target = results + (part * total + outer * input_.width + column) * size_;
        if (input_.width > 1)
          reduce_strip(frame, outer, column, part, target, thread);
        else
          reduce_long(frame, outer, part, target, thread);
      }
    });
    for (int64_t part = 1; part < parts_; ++part) combine({results, 0}, {results + part * total * size_, 0}, 1, total);
  }

  /// Reduces as many whole rows at a time as fit in a piece.
  void reduce_short(const Frame& frame, char* results) const {
    const int64_t length = input_.layout.shape.back(), lines = input_.count / length;
    const int64_t groups = block_elements / input_.count;
    share(input_.outer, input_.count, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t outer = begin; outer < end; outer += groups) {
        const int64_t together = std::min(groups, end - outer);
        fold(frame, {outer * lines, together * lines, 0, length}, together, 1, results + outer * size_, true, thread);
      }
    });
  }

  /// Few results leave threads idle unless each is found in parts. Their number follows from the sizes alone, so that
  /// the order of the sums does.
  static int64_t count_parts(const Reducing& input) {
    constexpr int64_t least_elements = 8192, enough_items = 32;
    const int64_t items = input.outer * ceil_div(input.width, strip_columns);
    const int64_t possible = input.count * std::min(input.width, strip_columns) / least_elements;
    return std::max<int64_t>(1, std::min(possible, enough_items / std::max<int64_t>(items, 1)));
  }

  static constexpr int64_t strip_columns = 128;

  const Reduce& op_;
  DType dtype_;
  int64_t size_;
  Function function_;
  Operator combine_, copy_;
  float (*extreme_)(const float*, int64_t) = nullptr;  ///< A quicker way for a min or max of neighbouring floats.
  std::optional<Array> plain_input_;                   ///< What it can read without a prologue.
  Reducing input_;
  int64_t parts_;
  Interpreter prologue_;
  Array output_;
  Map epilogue_;
  Region pieces_, results_;
  Tensor start_;  ///< The result over nothing.
};

}  // namespace

std::vector<Tactic> row_tactics(const Device& device, const Step& step) {
  if (step.anchor == nullptr || step.anchor->op_class() != OpClass::row_wise) return {};
  const DType dtype = step.anchor->types[0].dtype;
  const bool as_f32 = dtype == DType::f32 || is_half(dtype);
  const auto* reduce = step.as<Reduce>();
  if (reduce == nullptr)
    return as_f32 ? only_tactic("rows", device, step, make_launch<NormalizingLaunch>) : std::vector<Tactic>();
  const bool selects = reduce->reduction == Reduction::min || reduce->reduction == Reduction::max;
  const bool wraps_alike =
      dtype == computed_type(dtype) && (reduce->reduction != Reduction::mean || is_floating(dtype));
  if (!as_f32 && !selects && !wraps_alike) return {};
  return only_tactic("reduce", device, step, make_launch<ReduceLaunch>);
}

}  // namespace camshaft::cpu
