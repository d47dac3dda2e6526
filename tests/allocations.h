// Counts allocations. A program that links allocations.cpp has its operator new replaced.
#pragma once

#include <cstdint>

namespace camshaft {

/// How often operator new has been called so far, on any thread.
int64_t allocation_count();

}  // namespace camshaft
