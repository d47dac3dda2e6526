// The CPU back end.
#pragma once

#include "plan/backend.h"

namespace camshaft {

/// `threads` of 0 means as many as the process's CPU quota allows.
std::shared_ptr<Backend> make_cpu_backend(int threads);

}  // namespace camshaft
