// The back end for NVIDIA GPUs. The driver and NVRTC are opened at run time, so every build has it.
#pragma once

#include "plan/backend.h"

namespace camshaft {

/// Why GPU `index` cannot be used, such as "no NVIDIA driver was found"; empty if it can.
std::string cuda_device_problem(int index);
/// Why GPU code cannot be compiled here; empty if it can. Kernels whose code is stored in an engine need no compiler.
std::string cuda_compiler_problem();

/// Throws a device error if the GPU cannot be used.
std::shared_ptr<Backend> make_cuda_backend(int index);
/// A back end that compiles for an architecture such as "sm_90", needs no GPU, and cannot run.
std::shared_ptr<Backend> make_cuda_compiler(std::string_view architecture);

}  // namespace camshaft
