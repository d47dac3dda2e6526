#include "plan/jobs.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace camshaft {

void run_jobs(size_t count, const std::function<void(size_t)>& job) {
  constexpr size_t max_threads = 32;
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < count; i = next++) job(i);
  };
  std::vector<std::future<void>> workers(
      std::min<size_t>({count, std::max(1u, std::thread::hardware_concurrency()), max_threads}));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) worker.get();
}

}  // namespace camshaft
