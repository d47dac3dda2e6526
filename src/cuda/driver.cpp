#include "cuda/driver.h"

#include <dlfcn.h>

#include "base/error.h"

namespace camshaft::cuda {
namespace {

std::string status_text(const Driver& api, Status status) {
  const char* text = nullptr;
  api.error_string(status, &text);
  return text != nullptr ? text : format("error {}", status);
}

Driver open_driver() {
  Driver api;
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return {.problem = "no NVIDIA driver was found"};
  bool complete = true;
  const auto find = [&]<class Pointer>(Pointer& function, const char* symbol) {
    function = reinterpret_cast<Pointer>(dlsym(library, symbol));
    complete = complete && function != nullptr;
  };
#define CAMSHAFT_FIND(name, symbol, parameters) find(api.name, #symbol);
  CAMSHAFT_DRIVER_FUNCTIONS(CAMSHAFT_FIND)
#undef CAMSHAFT_FIND
  if (!complete) return {.problem = "the NVIDIA driver is too old: version 545 or later is needed"};
  if (const Status status = api.init(0); status != 0)
    api.problem = format("the NVIDIA driver cannot start: {}", status_text(api, status));
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = open_driver();
  return api;
}

void check(Status status, const char* what) {
  if (status != 0) device_error("the GPU failed to {}: {}", what, status_text(driver(), status));
}

}  // namespace camshaft::cuda
