// What a device offers the planner, which itself knows no device.
//
// Backend -(step)-> Tactic -(prepare, at load)-> Kernel -(bind, for each shape)-> Launch -(every run)-> Stream
#pragma once

#include <map>

#include "plan/step.h"

namespace camshaft {

struct PlanOptions;

/// The memory of one run.
struct Frame {
  std::span<void* const> buffers;  ///< Addresses on the device, by `Operand::buffer`. They may change between runs.
  void* scratch = nullptr;         ///< At least `Launch::scratch_bytes`, holding nothing from one launch to the next.
  uint64_t random_seed = 0;
  std::span<void* const> thread_scratch;  ///< Each host thread's own, which the stream adds.
};

/// A kernel with its sizes worked out, owned by one context. Each back end derives the kind that its streams run.
class Launch {
 public:
  virtual ~Launch() = default;
  virtual size_t scratch_bytes() const { return 0; }
};

/// A step made ready to run: code chosen, weights packed. It never changes, and contexts share it.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Works for any sizes. It is not called when the step's outputs are empty, but inputs may be.
  virtual std::unique_ptr<Launch> bind(const SizeValues& sizes) const = 0;
};

/// A weight's values on the host: `tensor` is the buffer that the operand's offset and strides address.
struct WeightView {
  Tensor tensor;
  Shape shape;
  Ints strides;
  int64_t offset = 0;

  Tensor dense() const { return copy_strided(tensor, shape, strides, offset); }
};

/// A kernel's own layout for a weight.
struct Packing {
  std::string name;          ///< Kernels that ask for the same weight under the same name share one copy.
  DType dtype = DType::f32;  ///< The type in which `pack` wants the values.
  size_t bytes = 0;
  /// Fills `bytes` of host memory, which the planner then moves to the device.
  std::function<void(const WeightView& weight, void* packed)> pack;
  /// Optional: recovers the operand's dense values exactly, which lets the engine drop the original.
  std::function<Tensor(const void* packed)> unpack;
};

class WeightPacker {
 public:
  virtual ~WeightPacker() = default;
  /// The packed weight on the device. `operand` must be the step's own, not a copy: every weight operand that is not
  /// packed is put in `Frame::buffers` instead.
  virtual std::shared_ptr<const void> pack(const Operand& operand, const Packing& packing) = 0;
};

/// One way to compute a step.
struct Tactic {
  std::string name;  ///< Unique for the step, and stable: engines and timing caches record it.
  /// Estimated seconds at these sizes. It picks the candidates to time, and decides when nothing is timed.
  std::function<double(const SizeValues& sizes)> cost;
  /// The step outlives the kernel.
  std::function<std::unique_ptr<Kernel>(const Step& step, WeightPacker& weights)> prepare;
};

/// Launches that run one after another with no help from the host. A GPU replays them as one graph.
class Sequence {
 public:
  virtual ~Sequence() = default;
  virtual void run(const Frame& frame) = 0;
  /// Later runs use `launch` in place of the one at `index`, which is destroyed only afterwards. False means that a
  /// new sequence has to be made, and this one is then not run again.
  virtual bool replace(size_t /*index*/, Launch* /*launch*/) { return false; }
};

/// An ordered queue of work on a device, used by one thread at a time.
class Stream {
 public:
  virtual ~Stream() = default;
  /// The launches outlive the sequence. Their `scratch_bytes` may grow in this call.
  virtual std::unique_ptr<Sequence> sequence(std::vector<Launch*> launches) = 0;
  /// The host's memory may be reused as soon as this returns.
  virtual void upload(void* to, const void* from, size_t bytes) = 0;
  /// Returns once the bytes have arrived.
  virtual void download(void* to, const void* from, size_t bytes) = 0;
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  /// Waits for all work, and throws what it found wrong, such as an index out of range.
  virtual void wait() = 0;
  /// The seconds that the device takes over what `work` puts on this stream.
  virtual double time(const std::function<void()>& work) = 0;
  /// Sends later work to a stream of the caller's, such as a `cudaStream_t`. Devices without streams ignore it.
  virtual void use_native_stream(void* /*handle*/) {}
};

/// Compiled device code, by a hash of its source and architecture.
using CodeCache = std::map<std::string, std::string>;

class Backend {
 public:
  virtual ~Backend() = default;

  /// For people, such as "cpu (AVX-512, 2 threads)".
  virtual std::string description() const = 0;
  /// Equal for devices on which the same tactics are the fastest. Recorded choices are filed under it.
  virtual std::string identity() const = 0;
  /// Whether the device's memory is the host's.
  virtual bool is_host() const = 0;
  /// False for a back end that only compiles, for an architecture that is not present.
  virtual bool can_run() const { return true; }
  /// Whether neighbouring kernels overlap, so that a tactic can be judged only by the whole graph's time.
  virtual bool overlaps_kernels() const { return false; }
  /// How many threads may prepare kernels, and so pack weights, at once.
  virtual size_t preparing_threads() const { return SIZE_MAX; }

  virtual bool supports(Precision precision) const = 0;
  /// How values of type `dtype` are kept between steps, where they may be reduced to `precision`.
  virtual DType storage_type(DType dtype, Precision precision) const = 0;
  /// Whether a step's kernel would round its first input to the step's half type, and could be given it so. This is
  /// for a back end that keeps values wide by default; its programs must read and write half types too.
  virtual bool rounds_first_input(const Step& /*step*/) const { return false; }

  /// Rewrites a plan's own copy of the graph to suit this device's kernels, before any step is made.
  virtual void adapt(Graph& /*graph*/, const PlanOptions& /*options*/) const {}
  /// As the `decompose` of builder.h, for the kinds of node that only `adapt` makes. Empty for any other.
  virtual Values decompose(const Op& /*op*/, const Values& /*inputs*/) const { return {}; }
  /// The ways to compute a step. If there are none, the planner tries again with the anchor's inputs copied into dense
  /// buffers, with less fused, and with the anchor decomposed; at last it falls back to the reference evaluator.
  /// This is called often, so it must be quick.
  virtual std::vector<Tactic> tactics(const Step& step) = 0;
  /// Completes the kernels prepared since the last call, all at once; a GPU compiles them here.
  virtual void finish_kernels() {}
  /// The code of the kernels that still exist, for an engine to store.
  virtual CodeCache export_code() const { return {}; }
  virtual void import_code(const CodeCache& /*code*/) {}

  /// The operations a second that the device can do on such work, and the bytes a second that its memory can move.
  /// 0 if unknown. A first call may take a moment to measure.
  virtual double peak_flops(const Step& /*step*/) const { return 0; }
  virtual double peak_bandwidth() const { return 0; }

  /// Uninitialised device memory, aligned and padded as by `allocate_host`.
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
  virtual std::unique_ptr<Stream> create_stream() = 0;
};

}  // namespace camshaft
