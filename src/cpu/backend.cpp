#include "cpu/backend.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/error.h"
#include "cpu/chain.h"
#include "cpu/gemm.h"
#include "cpu/limits.h"
#include "cpu/program.h"
#include "cpu/quantized.h"

namespace camshaft {
namespace cpu {
namespace {

/// Each thread's scratch memory. It is the same for every launch, because writing to a line that another core holds
/// takes many times as long, most of all between the dies of a large processor.
class ThreadScratch {
 public:
  explicit ThreadScratch(int threads) : addresses_(threads) {}

  void reserve(size_t bytes) {
    if (bytes <= bytes_) return;
    // The gap keeps the processor's prefetching away from the next thread's lines.
    const size_t stride = bytes + 4096;
    memory_ = allocate_host(element_count(Ints{std::ssize(addresses_), static_cast<int64_t>(stride)}));
    bytes_ = bytes;
    for (size_t i = 0; i < addresses_.size(); ++i) addresses_[i] = static_cast<char*>(memory_.get()) + i * stride;
  }
  std::span<void* const> addresses() const { return addresses_; }

 private:
  std::shared_ptr<void> memory_;
  size_t bytes_ = 0;
  std::vector<void*> addresses_;
};

class CpuSequence final : public Sequence {
 public:
  CpuSequence(const Device& device, const std::vector<Launch*>& launches, ThreadScratch& scratch)
      : launches_(link_chains(device, launches, chains_)), scratch_(scratch) {
    size_t bytes = 0;
    for (const CpuLaunch* launch : launches_) bytes = std::max(bytes, launch->thread_scratch_bytes());
    scratch.reserve(bytes);
  }

  void run(const Frame& given) override {
    Frame frame = given;
    frame.thread_scratch = scratch_.addresses();
    for (CpuLaunch* launch : launches_) launch->run(frame);
  }

 private:
  std::vector<std::unique_ptr<CpuLaunch>> chains_;
  std::vector<CpuLaunch*> launches_;
  const ThreadScratch& scratch_;
};

/// Does everything at once, so there is never anything to wait for.
class CpuStream final : public Stream {
 public:
  explicit CpuStream(const Device& device) : device_(device), scratch_(device.pool->size()) {}

  std::unique_ptr<Sequence> sequence(std::vector<Launch*> launches) override {
    return std::make_unique<CpuSequence>(device_, launches, scratch_);
  }
  void upload(void* to, const void* from, size_t bytes) override { copy(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override { copy(to, from, bytes); }
  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes != 0) std::memmove(to, from, bytes);
  }
  void wait() override {}
  double time(const std::function<void()>& work) override {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  const Device& device_;
  ThreadScratch scratch_;
};

bool holds_objects(const Step& step) {
  const auto is_of_objects = [](const Operand& operand) { return is_object(operand.dtype); };
  return std::any_of(step.inputs.begin(), step.inputs.end(), is_of_objects) ||
         std::any_of(step.outputs.begin(), step.outputs.end(), is_of_objects) || !can_interpret(step.prologue) ||
         !can_interpret(step.epilogue);
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : device_{choose_routines(), ThreadPool::shared(threads)} {}

  std::string description() const override {
    const int threads = device_.pool->size();
    return camshaft::format("cpu ({}, {} thread{})", device_.routines.name, threads, threads == 1 ? "" : "s");
  }
  // The thread count is left out, so that it changes no recorded choice and hence no result.
  std::string identity() const override { return camshaft::format("cpu {}", device_.routines.name); }
  bool is_host() const override { return true; }
  // Each holds an unpacked weight, so more would raise the peak of memory for little gain.
  size_t preparing_threads() const override { return std::min(device_.pool->size(), 4); }

  bool supports(Precision precision) const override {
    return precision == Precision::fp32 || (precision == Precision::bf16 && device_.routines.has(Format::bf16));
  }
  DType storage_type(DType dtype, Precision) const override { return is_half(dtype) ? DType::f32 : dtype; }
  bool rounds_first_input(const Step& step) const override { return rounds_left_factor(device_, step); }

  void adapt(Graph& graph, const PlanOptions&) const override { adapt_quantized_weights(device_.routines, graph); }
  Values decompose(const Op& op, const Values& inputs) const override { return decompose_scaled_product(op, inputs); }

  std::vector<Tactic> tactics(const Step& step) override {
    if (holds_objects(step) || step.has_computed_input()) return {};
    for (const auto family :
         {elementwise_tactics, matmul_tactics, scaled_matmul_tactics, sweep_tactics, attention_tactics, row_tactics,
          movement_tactics, line_tactics, random_tactics, region_tactics}) {
      if (std::vector<Tactic> found = family(device_, step); !found.empty()) return found;
    }
    std::vector<Tactic> rivals = conv_tactics(device_, step);
    for (Tactic& tactic : winograd_tactics(device_, step)) rivals.push_back(std::move(tactic));
    return rivals;
  }

  double peak_flops(const Step& step) const override { return cpu::peak_flops(device_, step); }
  double peak_bandwidth() const override { return cpu::peak_bandwidth(device_); }

  std::shared_ptr<void> allocate(size_t bytes) override { return allocate_host(bytes); }
  std::unique_ptr<Stream> create_stream() override { return std::make_unique<CpuStream>(device_); }

 private:
  Device device_;
};

}  // namespace
}  // namespace cpu

std::shared_ptr<Backend> make_cpu_backend(int threads) {
  constexpr int most_threads = 1024;
  require(threads >= 0 && threads <= most_threads, "the number of threads must be from 0 to {}, but is {}",
          most_threads, threads);
  return std::make_shared<cpu::CpuBackend>(threads == 0 ? cpu::available_threads() : threads);
}

}  // namespace camshaft
