#include "plan/jobs.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace camshaft {

void run_jobs(size_t count, const std::function<void(size_t)>& job, size_t most_threads) {
  constexpr size_t max_threads = 32;
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) job(i);
    } catch (...) {
      next = count;
      throw;
    }
  };
  const size_t threads = std::min<size_t>({count, std::thread::hardware_concurrency(), most_threads, max_threads});
  std::vector<std::future<void>> helpers;
  // Either policy will do, so a limit on threads is no error.
  while (helpers.size() + 1 < threads) helpers.push_back(std::async(work));
  work();
  for (auto& helper : helpers) helper.get();
}

}  // namespace camshaft
