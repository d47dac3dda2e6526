// The threads that kernels share their work among.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace camshaft::cpu {

/// How many threads the process can keep busy, given its affinity mask and its control groups' CPU quota.
int available_threads();

/// Workers start on first use, spin briefly between jobs and then sleep. A forked child starts its own.
class ThreadPool {
 public:
  /// `threads` counts the caller.
  explicit ThreadPool(int threads) : threads_(threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// The process's pool of this size. Engines share it, so that one's spinning workers do not hold up another's.
  static std::shared_ptr<ThreadPool> shared(int threads);

  int size() const { return threads_; }

  /// Calls `body(task, thread)`, which must not throw, for each task below `tasks`; `thread` is below `size()`.
  /// Each thread begins with its own run of neighbouring tasks, which keeps data in its cache from one job to the next,
  /// and then helps the others. While the workers serve another caller, this one works alone.
  template <class Body>
  void run(int64_t tasks, const Body& body) {
    run(tasks, &body,
        [](const void* erased, int64_t task, int thread) { (*static_cast<const Body*>(erased))(task, thread); });
  }

 private:
  using Call = void (*)(const void* body, int64_t task, int thread);
  class Crew;

  void run(int64_t tasks, const void* body, Call call);
  Crew& crew();

  int threads_;
  std::atomic<Crew*> crew_ = nullptr;
};

}  // namespace camshaft::cpu
