#include "cuda/backend.h"

#include "base/error.h"

namespace camshaft {

std::string cuda_device_problem(int) { return "this build has no GPU kernels"; }
std::string cuda_compiler_problem() { return cuda_device_problem(0); }
std::shared_ptr<Backend> make_cuda_backend(int index) { device_error("{}", cuda_device_problem(index)); }
std::shared_ptr<Backend> make_cuda_compiler(std::string_view) { return make_cuda_backend(0); }

}  // namespace camshaft
