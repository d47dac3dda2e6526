// Compiling kernels with NVRTC, which is opened at run time.
#pragma once

#include <string>

namespace camshaft::cuda {

/// Why NVRTC cannot be used; empty if it can.
const std::string& compiler_problem();

/// Names the code that `compile` would give: a hash of the source, the headers that it may include, and the target.
std::string code_key(const std::string& source, int architecture);

/// Machine code for an architecture, such as 90 for sm_90. Any thread may call this.
std::string compile(const std::string& source, int architecture);

}  // namespace camshaft::cuda
