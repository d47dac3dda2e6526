#include "cpu/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"

namespace camshaft::cpu {
namespace {

/// Long enough to bridge the gap between two steps, and short enough to go unnoticed after a run.
constexpr std::chrono::microseconds spin_time{500};

void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Whether `done` came true within `spin_time`.
template <class Condition>
bool spin_until(const Condition& done) {
  std::chrono::steady_clock::time_point deadline;
  for (int round = 0;; ++round) {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
      pause();
    }
    const auto now = std::chrono::steady_clock::now();
    if (round == 0) deadline = now + spin_time;
    if (now > deadline) return false;
    // The thread that we wait for may need this very core.
    std::this_thread::yield();
  }
}

/// How many forks lie between the first process and this one.
int fork_depth() {
  static std::atomic<int> depth = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth.load(std::memory_order_relaxed);
}

/// The CPUs' worth of time that one control group allows; infinite if it sets no limit.
double group_quota(const std::string& group) {
  double quota = 0, period = 0;
  if (!(std::ifstream("/sys/fs/cgroup" + group + "/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu" + group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu" + group + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : HUGE_VAL;
}

/// The tightest quota of the process's control groups and their ancestors.
double process_quota() {
  double quota = group_quota("");
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::") && line.find("cpu,") == line.npos && line.find("cpu:") == line.npos) continue;
    std::string group = line.substr(std::min(line.find('/'), line.size()));
    for (; !group.empty(); group.resize(group.rfind('/'))) quota = std::min(quota, group_quota(group));
  }
  return quota;
}

/// The tasks that one thread has yet to do. It takes them from the front, and its helpers from the back.
class alignas(64) Share {
 public:
  void assign(uint64_t begin, uint64_t end) { range_.store(begin | end << 32, std::memory_order_relaxed); }

  /// A task, or -1.
  int64_t take(bool front) {
    uint64_t range = range_.load(std::memory_order_relaxed);
    for (;;) {
      const int64_t begin = static_cast<uint32_t>(range), end = static_cast<uint32_t>(range >> 32);
      if (begin == end) return -1;
      const uint64_t rest = front ? range + 1 : range - (uint64_t{1} << 32);
      if (range_.compare_exchange_weak(range, rest, std::memory_order_relaxed)) return front ? begin : end - 1;
    }
  }

 private:
  std::atomic<uint64_t> range_ = 0;
};

}  // namespace

int available_threads() {
  cpu_set_t allowed;
  const double cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, static_cast<int>(std::min(cores, std::round(process_quota()))));
}

/// The workers of one process. A job ends when its tasks are done, so a worker that is slow to wake delays nobody.
class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : shares_(threads) {
    try {
      for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
    } catch (const std::system_error& error) {
      log(LogLevel::warning, "only {} of {} threads could start: {}", workers_.size() + 1, threads, error.what());
    }
  }

  ~Crew() {
    stopping_ = true;
    announce(0);
    for (std::thread& worker : workers_) worker.join();
  }

  bool is_of_this_process() const { return depth_ == fork_depth(); }

  /// False if the crew is busy.
  bool try_run(int64_t tasks, const void* body, Call call) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    body_ = body;
    call_ = call;
    const auto threads = static_cast<int64_t>(shares_.size());
    const auto start = [&](int64_t thread) { return (tasks * thread + threads - 1) / threads; };
    for (int64_t thread = 0; thread < threads; ++thread) shares_[thread].assign(start(thread), start(thread + 1));
    announce(open);
    work(0);
    state_.fetch_and(~open);
    while (!spin_until([&] { return (state_.load(std::memory_order_acquire) & helpers) == 0; })) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  // The fields of `state_`: the job's number, whether workers may still join it, and how many are in it.
  static constexpr uint64_t one_job = uint64_t{1} << 32, open = one_job >> 1, helpers = open - 1;

  void announce(uint64_t flags) {
    state_.fetch_add(one_job + flags);
    if (sleepers_.load() == 0) return;
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  void work(int thread) {
    const size_t threads = shares_.size();
    for (size_t i = 0; i < threads; ++i) {
      Share& share = shares_[(thread + i) % threads];
      for (int64_t task = share.take(i == 0); task >= 0; task = share.take(i == 0)) call_(body_, task, thread);
    }
  }

  void serve(int thread) {
    for (uint64_t seen = 0; !stopping_;) {
      const auto has_news = [&] { return state_.load() / one_job != seen; };
      if (!spin_until(has_news)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, has_news);
        --sleepers_;
      }
      uint64_t state = state_.load();
      while ((state & open) != 0 && !state_.compare_exchange_weak(state, state + 1)) pause();
      seen = state / one_job;
      if ((state & open) == 0) continue;
      work(thread);
      state_.fetch_sub(1, std::memory_order_release);
    }
  }

  alignas(64) std::atomic<uint64_t> state_ = 0;
  const void* body_ = nullptr;
  Call call_ = nullptr;
  std::vector<Share> shares_;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<bool> busy_ = false;
  const int depth_ = fork_depth();
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

// A crew inherited through a fork is abandoned: its threads do not exist here, and its lock may be held for ever.
ThreadPool::~ThreadPool() {
  const Crew* current = crew_.load();
  if (current != nullptr && current->is_of_this_process()) delete current;
}

ThreadPool::Crew& ThreadPool::crew() {
  Crew* current = crew_.load(std::memory_order_acquire);
  if (current != nullptr && current->is_of_this_process()) return *current;
  auto fresh = std::make_unique<Crew>(threads_);
  return crew_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

std::shared_ptr<ThreadPool> ThreadPool::shared(int threads) {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<ThreadPool>> pools;
  const std::lock_guard lock(mutex);
  std::shared_ptr<ThreadPool> pool = pools[threads].lock();
  if (!pool) pools[threads] = pool = std::make_shared<ThreadPool>(threads);
  return pool;
}

void ThreadPool::run(int64_t tasks, const void* body, Call call) {
  if (threads_ > 1 && tasks > 1 && tasks <= UINT32_MAX && crew().try_run(tasks, body, call)) return;
  for (int64_t task = 0; task < tasks; ++task) call(body, task, 0);
}

}  // namespace camshaft::cpu
