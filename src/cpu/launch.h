// What the CPU's kernels have in common: the device, operands at known sizes, scratch memory and the sharing of work.
#pragma once

#include <utility>

#include "cpu/routines.h"
#include "cpu/thread_pool.h"
#include "plan/backend.h"

namespace camshaft::cpu {

struct Device {
  Routines routines;
  std::shared_ptr<ThreadPool> pool;
};

/// An operand at known sizes. An axis of size 1 has stride 0.
struct Array {
  Array(const Operand& operand, const SizeValues& sizes);

  template <class T>
  T* data(const Frame& frame) const {
    return reinterpret_cast<T*>(static_cast<char*>(frame.buffers[buffer]) + offset * element_size);
  }
  /// A negative axis counts from the end.
  int64_t size(int axis) const { return shape[axis < 0 ? shape.size() + axis : axis]; }
  int64_t stride(int axis) const { return strides[axis < 0 ? shape.size() + axis : axis]; }
  bool is_contiguous(int axis) const { return size(axis) <= 1 || stride(axis) == 1; }
  /// The product of the sizes from `first` up to `last`.
  int64_t count(size_t first, size_t last) const;

  int buffer;
  DType dtype;
  int64_t element_size, offset;
  Shape shape;
  Ints strides;
};

/// One shape, and the strides of several arrays that have it.
struct Layout {
  Shape shape;
  std::vector<Ints> strides;

  int rank() const { return static_cast<int>(shape.size()); }
  /// Merges the axes from `first` up to `last` as far as every array allows, into at least one. Returns how many.
  int merge(int first, int last);
  void permute(const Ints& order);
  /// Where `array` has element number `index` of the first `axes` axes.
  int64_t offset(size_t array, int64_t index, int axes) const;
  int64_t offset(size_t array, int64_t index) const { return offset(array, index, rank()); }
};

/// A part of the scratch memory, of which each thread may have its own.
struct Region {
  size_t offset = 0;
  bool is_for_each_thread = false;

  template <class T>
  T* in(const Frame& frame, int thread = 0) const {
    void* memory = is_for_each_thread ? frame.thread_scratch[thread] : frame.scratch;
    return reinterpret_cast<T*>(static_cast<char*>(memory) + offset);
  }
};

class CpuLaunch : public Launch {
 public:
  explicit CpuLaunch(const Device& device) : routines(device.routines), pool(*device.pool) {}

  /// Does the work before it returns.
  virtual void run(const Frame& frame) = 0;

  size_t scratch_bytes() const final { return scratch_bytes_; }
  size_t thread_scratch_bytes() const { return thread_scratch_bytes_; }
  Region reserve(int64_t bytes);
  Region reserve_for_each_thread(int64_t bytes);

  /// Calls `body(begin, end, thread)` on ranges that cover `count` items, each of which touches about `elements`
  /// elements. Little work stays on one thread.
  template <class Body>
  void share(int64_t count, int64_t elements, const Body& body) const {
    const int64_t tasks = task_count(count, elements);
    pool.run(tasks, [&](int64_t task, int thread) { body(count * task / tasks, count * (task + 1) / tasks, thread); });
  }

  const Routines& routines;
  ThreadPool& pool;

 private:
  int64_t task_count(int64_t count, int64_t elements) const;

  size_t scratch_bytes_ = 0, thread_scratch_bytes_ = 0;
};

/// Which item each thread's scratch memory was last prepared for.
class PreparedItems {
 public:
  explicit PreparedItems(int threads) : slots_(threads) {}
  void forget() {
    for (Slot& slot : slots_) slot.item = -1;
  }
  /// Records the item, and tells whether it is a new one.
  bool change(int thread, int64_t item) { return std::exchange(slots_[thread].item, item) != item; }

 private:
  struct alignas(64) Slot {
    int64_t item = -1;
  };
  std::vector<Slot> slots_;
};

using Binder = std::function<std::unique_ptr<Launch>(const SizeValues&)>;
std::unique_ptr<Kernel> make_kernel(Binder bind);

using LaunchMaker = std::unique_ptr<Launch> (*)(const Device&, const Step&, const SizeValues&);
/// The one tactic of a step that has no rivals and packs no weights.
std::vector<Tactic> only_tactic(std::string name, const Device& device, const Step& step, LaunchMaker make);
std::vector<Tactic> only_tactic(std::string name, const Step& step, decltype(Tactic::prepare) prepare);

template <class L>
std::unique_ptr<Launch> make_launch(const Device& device, const Step& step, const SizeValues& sizes) {
  return std::make_unique<L>(device, step, sizes);
}

// Each family's tactics for a step whose programs can run. None if the step is of another family.
std::vector<Tactic> elementwise_tactics(const Device& device, const Step& step);
std::vector<Tactic> matmul_tactics(const Device& device, const Step& step);
std::vector<Tactic> scaled_matmul_tactics(const Device& device, const Step& step);
std::vector<Tactic> conv_tactics(const Device& device, const Step& step);
std::vector<Tactic> winograd_tactics(const Device& device, const Step& step);
std::vector<Tactic> sweep_tactics(const Device& device, const Step& step);
std::vector<Tactic> attention_tactics(const Device& device, const Step& step);
std::vector<Tactic> row_tactics(const Device& device, const Step& step);
std::vector<Tactic> movement_tactics(const Device& device, const Step& step);
std::vector<Tactic> line_tactics(const Device& device, const Step& step);
std::vector<Tactic> random_tactics(const Device& device, const Step& step);
std::vector<Tactic> region_tactics(const Device& device, const Step& step);

}  // namespace camshaft::cpu
