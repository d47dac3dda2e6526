// Spreading the work of building and loading over the machine's cores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace camshaft {

/// Calls `job` with each number below `count` in order, from this thread and others. The first exception stops the
/// jobs that have not begun, and is passed on.
void run_jobs(size_t count, const std::function<void(size_t)>& job, size_t most_threads = SIZE_MAX);

}  // namespace camshaft
