#include "cpu/backend.h"

#include <chrono>
#include <cstring>

#include "base/error.h"
#include "cpu/launch.h"
#include "cpu/thread_pool.h"

namespace camshaft {
namespace cpu {
namespace {

class CpuSequence final : public Sequence {
 public:
  explicit CpuSequence(std::vector<Launch*> launches) : launches_(std::move(launches)) {}

  void run(const Frame& frame) override {
    for (Launch* launch : launches_) static_cast<CpuLaunch*>(launch)->run(frame);
  }

 private:
  std::vector<Launch*> launches_;
};

/// Does everything at once, so there is never anything to wait for.
class CpuStream final : public Stream {
 public:
  std::unique_ptr<Sequence> sequence(std::vector<Launch*> launches) override {
    return std::make_unique<CpuSequence>(std::move(launches));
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
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : pool_(ThreadPool::shared(threads)) {}

  std::string description() const override {
    return format("cpu ({} thread{})", pool_->size(), pool_->size() == 1 ? "" : "s");
  }
  std::string identity() const override { return "cpu"; }
  bool is_host() const override { return true; }
  bool supports(Precision precision) const override { return precision == Precision::fp32; }
  DType storage_type(DType dtype, Precision) const override { return is_half(dtype) ? DType::f32 : dtype; }
  std::vector<Tactic> tactics(const Step&) override { return {}; }
  std::shared_ptr<void> allocate(size_t bytes) override { return allocate_host(bytes); }
  std::unique_ptr<Stream> create_stream() override { return std::make_unique<CpuStream>(); }

 private:
  std::shared_ptr<ThreadPool> pool_;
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
