// Spreading the work of building and loading over the machine's cores.
#pragma once

#include <cstddef>
#include <functional>

namespace camshaft {

/// Calls `job` with each number below `count`, from several threads, and passes on an exception that it throws.
void run_jobs(size_t count, const std::function<void(size_t)>& job);

}  // namespace camshaft
