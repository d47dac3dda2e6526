// Steps that walk along one axis, element by element: `ArgReduce`, `Sort` and `Scan`.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "cpu/launch.h"

namespace camshaft::cpu {
namespace {

/// An integer that is ordered as the number is. NaN has the largest of all.
template <class T>
int64_t key_of(T x) {
  if constexpr (std::is_integral_v<T>) {
    return x;
  } else {
    const int64_t magnitude = std::bit_cast<int32_t>(std::fabs(x));
    return std::isnan(x) ? INT64_MAX : (x < 0 ? -magnitude : magnitude);
  }
}

class LineLaunch : public CpuLaunch {
 protected:
  LineLaunch(const Device& device, const Step& step, const SizeValues& sizes, int axis)
      : CpuLaunch(device),
        input_(step.inputs[0], sizes),
        output_(step.outputs[0], sizes),
        length_(input_.size(axis)),
        step_(input_.stride(axis)),
        out_step_(output_.stride(axis)),
        lines_{output_.shape, {input_.strides, output_.strides}} {
    lines_.shape[axis] = 1;
    lines_.merge(0, lines_.rank());
  }

  /// Calls `body(the line's first element, its offset in the outputs, thread)`.
  template <class T, class Body>
  void for_each_line(const Frame& frame, const Body& body) const {
    share(element_count(lines_.shape), 4 * length_, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t line = begin; line < end; ++line)
        body(input_.data<T>(frame) + lines_.offset(0, line), lines_.offset(1, line), thread);
    });
  }

  Array input_, output_;
  int64_t length_, step_, out_step_;

 private:
  Layout lines_;
};

template <class T>
class ArgReduceLaunch final : public LineLaunch {
 public:
  ArgReduceLaunch(const Device& device, const Step& step, const SizeValues& sizes)
      : LineLaunch(device, step, sizes, step.as<ArgReduce>()->axis), op_(*step.as<ArgReduce>()) {
    require(length_ > 0, "{}: the empty axis {} has no largest or smallest element", describe(*step.anchor), op_.axis);
  }

  void run(const Frame& frame) override {
    for_each_line<T>(frame, [&, op = op_](const T* line, int64_t offset, int) {
      int64_t best = 0, best_key = INT64_MIN;
      for (int64_t i = 0; i < length_; ++i) {
        int64_t key = key_of(line[i * step_]);
        if (!op.largest && (std::is_integral_v<T> || key != INT64_MAX)) key = ~key;
        if (key < best_key || (key == best_key && !op.last)) continue;
        best = i;
        best_key = key;
      }
      output_.data<int64_t>(frame)[offset] = best;
    });
  }

 private:
  ArgReduce op_;
};

template <class T>
class SortLaunch final : public LineLaunch {
 public:
  SortLaunch(const Device& device, const Step& step, const SizeValues& sizes)
      : LineLaunch(device, step, sizes, step.as<Sort>()->axis),
        descending_(step.as<Sort>()->descending),
        count_(output_.size(step.as<Sort>()->axis)),
        indices_(step.outputs[1], sizes),
        entries_(reserve_for_each_thread(length_ * int64_t{sizeof(Entry)})) {
    require(count_ <= length_, "{}: cannot take {} elements from an axis of size {}", describe(*step.anchor), count_,
            length_);
  }

  void run(const Frame& frame) override {
    for_each_line<T>(frame, [&](const T* line, int64_t offset, int thread) {
      auto* entries = entries_.in<Entry>(frame, thread);
      for (int64_t i = 0; i < length_; ++i) entries[i] = {key_of(line[i * step_]) ^ (descending_ ? -1 : 0), i};
      std::partial_sort(entries, entries + count_, entries + length_);
      for (int64_t i = 0; i < count_; ++i) {
        output_.data<T>(frame)[offset + i * out_step_] = line[entries[i].second * step_];
        indices_.data<int64_t>(frame)[offset + i * out_step_] = entries[i].second;
      }
    });
  }

 private:
  /// Pairing each key with its index makes the order stable.
  using Entry = std::pair<int64_t, int64_t>;

  bool descending_;
  int64_t count_;
  Array indices_;
  Region entries_;
};

template <class T>
class ScanLaunch final : public LineLaunch {
 public:
  ScanLaunch(const Device& device, const Step& step, const SizeValues& sizes)
      : LineLaunch(device, step, sizes, step.as<Scan>()->axis), op_(*step.as<Scan>()) {}

  void run(const Frame& frame) override {
    // Unsigned integers wrap, and f64 keeps rounding errors from piling up.
    using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    for_each_line<T>(frame, [&, op = op_](const T* line, int64_t offset, int) {
      const bool adds = op.reduction == Reduction::sum;
      Total total = adds ? 0 : 1;
      for (int64_t done = 0; done < length_; ++done) {
        const int64_t i = op.reverse ? length_ - 1 - done : done;
        const Total before = total, element = static_cast<Total>(line[i * step_]);
        total = adds ? total + element : total * element;
        output_.data<T>(frame)[offset + i * out_step_] = static_cast<T>(op.exclusive ? before : total);
      }
    });
  }

 private:
  Scan op_;
};

template <template <class> class L>
std::vector<Tactic> typed_tactic(const Device& device, const Step& step) {
  switch (step.inputs[0].dtype) {
    case DType::f32: return only_tactic("lines", device, step, make_launch<L<float>>);
    case DType::i32: return only_tactic("lines", device, step, make_launch<L<int32_t>>);
    case DType::i64: return only_tactic("lines", device, step, make_launch<L<int64_t>>);
    default: return {};
  }
}

}  // namespace

std::vector<Tactic> line_tactics(const Device& device, const Step& step) {
  if (step.as<ArgReduce>() != nullptr) return typed_tactic<ArgReduceLaunch>(device, step);
  if (step.inputs.empty() || step.inputs[0].dtype != step.outputs[0].dtype) return {};
  if (step.as<Sort>() != nullptr) return typed_tactic<SortLaunch>(device, step);
  const auto* scan = step.as<Scan>();
  if (scan == nullptr || (scan->reduction != Reduction::sum && scan->reduction != Reduction::product)) return {};
  return typed_tactic<ScanLaunch>(device, step);
}

}  // namespace camshaft::cpu
