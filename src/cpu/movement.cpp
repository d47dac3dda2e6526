// Steps that move elements: concatenation, padding, gathers and scatters.
#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "cpu/operators.h"
#include "cpu/program.h"

namespace camshaft::cpu {
namespace {

/// Calls `body` with a function that copies `bytes` bytes, and is a single move for the sizes of elements.
template <class Body>
void with_copier(int64_t bytes, const Body& body) {
  if (bytes == 4) return body([](char* to, const char* from) { std::memcpy(to, from, 4); });
  body([bytes](char* to, const char* from) { std::memcpy(to, from, bytes); });
}

/// Copies each of several operands into its own part of the output.
class PiecesLaunch : public CpuLaunch {
 public:
  void run(const Frame& frame) final {
    for (const auto& [map, offset] : pieces_) map.run(frame, output_.data<char>(frame) + offset * output_.element_size);
  }

 protected:
  PiecesLaunch(const Device& device, const Step& step, const SizeValues& sizes)
      : CpuLaunch(device), output_(step.outputs[0], sizes), strides_(dense_strides(output_.shape)) {}

  void add(const Operand& piece, const SizeValues& sizes, int64_t offset) {
    if (element_count(evaluate(piece.shape, sizes)) == 0) return;
    pieces_.emplace_back(Map(*this, load_program(piece), sizes, output_.dtype, strides_), offset);
  }

  Array output_;
  Ints strides_;

 private:
  std::vector<std::pair<Map, int64_t>> pieces_;
};

class ConcatLaunch final : public PiecesLaunch {
 public:
  ConcatLaunch(const Device& device, const Step& step, const SizeValues& sizes) : PiecesLaunch(device, step, sizes) {
    const int axis = step.as<Concat>()->axis;
    int64_t start = 0;
    for (const Operand& input : step.inputs) {
      add(input, sizes, start * strides_[axis]);
      start += input.shape[axis].evaluate(sizes);
    }
  }
};

/// Copies the input into the middle, and then grows it along one axis after another.
class PadLaunch final : public PiecesLaunch {
 public:
  PadLaunch(const Device& device, const Step& step, const SizeValues& sizes)
      : PiecesLaunch(device, step, sizes), mode_(step.as<Pad>()->mode) {
    const Ints before = evaluate(step.as<Pad>()->before, sizes);
    Shape done = evaluate(step.inputs[0].shape, sizes);
    require(mode_ == PadMode::constant || element_count(done) > 0, "{}: an empty tensor has no elements to pad with",
            describe(*step.anchor));
    int64_t corner = 0;
    for (size_t axis = 0; axis < done.size(); ++axis) corner += before[axis] * strides_[axis];
    add(step.inputs[0], sizes, corner);
    for (size_t axis = done.size(); axis-- > 0;) {
      const int64_t size = done[axis], end = output_.shape[axis] - before[axis];
      add_border(step, sizes, done, axis, corner, -before[axis], 0);
      add_border(step, sizes, done, axis, corner, size, end);
      done[axis] = output_.shape[axis];
      corner -= before[axis] * strides_[axis];
    }
  }

 private:
  /// A stretch of a border: the index that it starts at, its step, and how long it can go on.
  struct Run {
    int64_t source, step, length;
  };

  Run run_at(int64_t index, int64_t size) const {
    if (mode_ == PadMode::edge || size == 1) return {index < 0 ? 0 : size - 1, 0, INT64_MAX};
    const int64_t period = mode_ == PadMode::wrap ? size : 2 * size - 2, phase = (index % period + period) % period;
    return phase < size ? Run{phase, 1, size - phase} : Run{period - phase, -1, period - phase};
  }

  /// Fills the indices from `begin` up to `end` of an axis, counted from the part that is done.
  void add_border(const Step& step, const SizeValues& sizes, const Shape& done, size_t axis, int64_t corner,
                  int64_t begin, int64_t end) {
    const bool is_constant = mode_ == PadMode::constant;
    Operand piece = is_constant ? step.inputs[1] : step.outputs[0];
    piece.shape = to_dims(done);
    piece.strides = is_constant ? Dims(done.size()) : to_dims(strides_);
    for (int64_t length = 0; begin < end; begin += length) {
      length = end - begin;
      if (!is_constant) {
        const Run run = run_at(begin, done[axis]);
        length = std::min(length, run.length);
        piece.offset = corner + run.source * strides_[axis];
        piece.strides[axis] = run.step * strides_[axis];
      }
      piece.shape[axis] = length;
      add(piece, sizes, corner + begin * strides_[axis]);
    }
  }

  PadMode mode_;
};

/// Turns a step's indices into the offsets of blocks of its first input, and refuses those that are out of range.
class BlockOffsets {
 public:
  BlockOffsets(CpuLaunch& launch, const Step& step, const SizeValues& sizes)
      : node_(*step.anchor),
        indices_(step.inputs[1], sizes),
        shape_(evaluate(step.inputs[0].shape, sizes)),
        strides_(dense_strides(shape_)) {
    Shape places = indices_.shape;
    Ints index_strides = indices_.strides, base_strides(places.size());
    size_t block_axis = shape_.size();
    if (const auto* gather = step.as<Gather>()) {
      first_axis_ = gather->axis;
      block_axis = first_axis_ + 1;
    } else if (step.as<GatherNd>() != nullptr || step.as<ScatterNd>() != nullptr) {
      first_axis_ = step.as<GatherNd>() != nullptr ? step.as<GatherNd>()->batch_axes : 0;
      axes_ = std::exchange(places.back(), 1);
      axis_stride_ = index_strides.back();
      block_axis = first_axis_ + axes_;
      std::copy_n(strides_.begin(), first_axis_, base_strides.begin());
    } else {
      first_axis_ =
          step.as<GatherElements>() != nullptr ? step.as<GatherElements>()->axis : step.as<ScatterElements>()->axis;
      base_strides = strides_;
      base_strides[first_axis_] = 0;
    }
    block_ = element_count(std::span(shape_).subspan(block_axis));
    count_ = element_count(places);
    layout_ = {places, {index_strides, base_strides}};
    layout_.merge(0, layout_.rank());
    offsets_ = launch.reserve(count_ * int64_t{sizeof(int64_t)});
  }

  int64_t count() const { return count_; }
  /// The elements of a block.
  int64_t block() const { return block_; }

  const int64_t* compute(const Frame& frame) const {
    auto* offsets = offsets_.in<int64_t>(frame);
    if (indices_.dtype == DType::i64)
      fill(indices_.data<int64_t>(frame), offsets);
    else
      fill(indices_.data<int32_t>(frame), offsets);
    return offsets;
  }

 private:
  template <class T>
  void fill(const T* indices, int64_t* offsets) const {
    const int64_t length = layout_.shape.back(), index_step = layout_.strides[0].back(),
                  base_step = layout_.strides[1].back();
    for (int64_t first = 0; first < count_; first += length) {
      const T* line = indices + layout_.offset(0, first);
      const int64_t base = layout_.offset(1, first);
      for (int64_t i = 0; i < length; ++i) {
        int64_t offset = base + i * base_step;
        for (int64_t j = 0; j < axes_; ++j) offset += checked(line[i * index_step + j * axis_stride_], first_axis_ + j);
        offsets[first + i] = offset;
      }
    }
  }

  int64_t checked(int64_t index, int64_t axis) const {
    const int64_t size = shape_[axis];
    if (index < -size || index >= size) refuse(index, axis);
    return (index < 0 ? index + size : index) * strides_[axis];
  }

  [[noreturn, gnu::noinline]] void refuse(int64_t index, int64_t axis) const {
    invalid("{}: index {} is out of range for axis {}, of size {}", describe(node_), index, axis, shape_[axis]);
  }

  const Node& node_;
  Array indices_;
  Shape shape_;
  Ints strides_;
  Layout layout_;  ///< Of the places in the indices: where each is, and the offset that it starts from.
  int64_t first_axis_ = 0, axes_ = 1, axis_stride_ = 0, block_ = 1, count_ = 0;
  Region offsets_;
};

class GatherLaunch final : public CpuLaunch {
 public:
  GatherLaunch(const Device& device, const Step& step, const SizeValues& sizes)
      : CpuLaunch(device),
        input_(step.inputs[0], sizes),
        output_(step.outputs[0], sizes),
        offsets_(*this, step, sizes) {
    const size_t outer_axes = step.as<Gather>() != nullptr ? step.as<Gather>()->axis : 0;
    outer_ = input_.count(0, outer_axes);
    outer_stride_ = input_.count(outer_axes, input_.shape.size());
  }

  void run(const Frame& frame) override {
    const int64_t* offsets = offsets_.compute(frame);
    const int64_t count = offsets_.count(), size = input_.element_size, bytes = offsets_.block() * size;
    share(outer_ * count, offsets_.block() + 3, [&](int64_t begin, int64_t end, int) {
      with_copier(bytes, [&](auto copy) {
        char* to = output_.data<char>(frame) + begin * bytes;
        for (int64_t outer = begin / count; outer * count < end; ++outer) {
          const char* from = input_.data<char>(frame) + outer * outer_stride_ * size;
          const int64_t last = std::min(count, end - outer * count);
          for (int64_t i = std::max<int64_t>(begin - outer * count, 0); i < last; ++i, to += bytes)
            copy(to, from + offsets[i] * size);
        }
      });
    });
  }

 private:
  Array input_, output_;
  BlockOffsets offsets_;
  int64_t outer_, outer_stride_;  ///< The axes before a `Gather`'s, for each of which it takes the same blocks.
};

Combine combine_of(const Step& step) {
  return step.as<ScatterNd>() != nullptr ? step.as<ScatterNd>()->combine : step.as<ScatterElements>()->combine;
}

/// The updates are applied by one thread, since their order matters where indices repeat.
class ScatterLaunch final : public CpuLaunch {
 public:
  ScatterLaunch(const Device& device, const Step& step, const SizeValues& sizes)
      : CpuLaunch(device),
        updates_(step.inputs[2], sizes),
        output_(step.outputs[0], sizes),
        copy_(*this, load_program(step.inputs[0]), sizes, output_.dtype),
        offsets_(*this, step, sizes),
        operation_{.rows = 1, .columns = offsets_.block(), .from = output_.dtype} {
    if (combine_of(step) == Combine::replace) return;
    constexpr std::array functions = {Function::add, Function::mul, Function::min, Function::max};
    operation_.function = functions.at(static_cast<int>(combine_of(step)) - static_cast<int>(Combine::add));
    combine_ = function_operator(routines, operation_.function, output_.dtype);
  }

  void run(const Frame& frame) override {
    const int64_t* offsets = offsets_.compute(frame);
    auto* out = output_.data<char>(frame);
    copy_.run(frame, out);
    const int64_t size = output_.element_size, bytes = offsets_.block() * size;
    for (int64_t i = 0; i < offsets_.count(); ++i) {
      const Rows target(out + offsets[i] * size, 0), update(updates_.data<char>(frame) + i * bytes, 0);
      if (combine_ == nullptr) {
        std::memcpy(target.data, update.data, bytes);
      } else {
        operation_.in = {target, update};
        operation_.out = target;
        combine_(operation_);
      }
    }
  }

 private:
  Array updates_, output_;
  Map copy_;
  BlockOffsets offsets_;
  Operation operation_;
  Operator combine_ = nullptr;
};

}  // namespace

std::vector<Tactic> movement_tactics(const Device& device, const Step& step) {
  if (step.as<Concat>() != nullptr) return only_tactic("concat", device, step, make_launch<ConcatLaunch>);
  if (step.as<Pad>() != nullptr) return only_tactic("pad", device, step, make_launch<PadLaunch>);
  const bool gathers =
      step.as<Gather>() != nullptr || step.as<GatherElements>() != nullptr || step.as<GatherNd>() != nullptr;
  if (!gathers && step.as<ScatterElements>() == nullptr && step.as<ScatterNd>() == nullptr) return {};
  const DType dtype = step.outputs[0].dtype, index_type = step.inputs[1].dtype;
  const Operand& blocks = step.inputs[gathers ? 0 : 2];
  if ((index_type != DType::i64 && index_type != DType::i32) || !blocks.is_dense() || blocks.dtype != dtype) return {};
  if (gathers) return only_tactic("gather", device, step, make_launch<GatherLaunch>);
  if (combine_of(step) != Combine::replace && dtype != computed_type(dtype)) return {};
  return only_tactic("scatter", device, step, make_launch<ScatterLaunch>);
}

}  // namespace camshaft::cpu
