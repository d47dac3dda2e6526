#include "cuda/compiler.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <memory>

#include "base/error.h"
#include "base/file.h"
#include "plan/hash.h"

namespace camshaft::cuda {
namespace {

struct Header {
  const char* name;
  const char* text;
};

constexpr Header headers[] = {
#include "kernel_headers.inc"
};

struct Nvrtc {
  int (*create)(void**, const char*, const char*, int, const char* const*, const char* const*) = nullptr;
  int (*destroy)(void**) = nullptr;
  int (*compile)(void*, int, const char* const*) = nullptr;
  int (*log_size)(void*, size_t*) = nullptr;
  int (*log)(void*, char*) = nullptr;
  int (*code_size)(void*, size_t*) = nullptr;
  int (*code)(void*, char*) = nullptr;
  std::string problem;
};

void* open_library() {
  if (const char* path = std::getenv("CAMSHAFT_NVRTC")) return dlopen(path, RTLD_NOW | RTLD_LOCAL);
  for (const char* folder : {"", "/usr/local/cuda/lib64/"}) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
      if (void* library = dlopen(format("{}{}", folder, name).c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    }
  }
  return nullptr;
}

Nvrtc open_nvrtc() {
  void* library = open_library();
  if (library == nullptr) {
    return {.problem =
                "NVRTC 12 or 13 was not found: install the CUDA toolkit, or set CAMSHAFT_NVRTC to the library's path"};
  }
  Nvrtc api;
  const auto find = [&]<class Pointer>(Pointer& function, const char* symbol) {
    function = reinterpret_cast<Pointer>(dlsym(library, symbol));
    if (function == nullptr) api.problem = format("the NVRTC library lacks {}", symbol);
  };
  find(api.create, "nvrtcCreateProgram");
  find(api.destroy, "nvrtcDestroyProgram");
  find(api.compile, "nvrtcCompileProgram");
  find(api.log_size, "nvrtcGetProgramLogSize");
  find(api.log, "nvrtcGetProgramLog");
  find(api.code_size, "nvrtcGetCUBINSize");
  find(api.code, "nvrtcGetCUBIN");
  return api;
}

const Nvrtc& nvrtc() {
  static const Nvrtc api = open_nvrtc();
  return api;
}

std::string read_result(void* program, int (*size_of)(void*, size_t*), int (*read)(void*, char*)) {
  size_t size = 0;
  size_of(program, &size);
  std::string result(size, '\0');
  read(program, result.data());
  return result;
}

/// Hopper's own instructions need the target that later GPUs cannot run.
std::string target_of(int architecture) { return format("sm_{}{}", architecture, architecture == 90 ? "a" : ""); }

}  // namespace

const std::string& compiler_problem() { return nvrtc().problem; }

std::string code_key(const std::string& source, int architecture) {
  static const std::string headers_hash = [] {
    std::string text;
    for (const Header& header : headers) text += header.text;
    return hash_text(text);
  }();
  return format("{} {}", target_of(architecture), hash_text(headers_hash + source));
}

std::string compile(const std::string& source, int architecture) {
  const Nvrtc& api = nvrtc();
  if (!api.problem.empty()) device_error("GPU code has to be compiled, but {}", api.problem);
  std::vector<const char*> names, texts;
  for (const Header& header : headers) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  void* program = nullptr;
  if (api.create(&program, source.c_str(), "step.cu", static_cast<int>(names.size()), texts.data(), names.data()) !=
      0) {
    device_error("NVRTC cannot start");
  }
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, api.destroy);

  // For those who work on the kernels: a folder for each source, with what ptxas says of it.
  const char* folder = std::getenv("CAMSHAFT_KEEP_KERNELS");
  const std::string target = format("-arch={}", target_of(architecture));
  std::vector<const char*> options = {target.c_str(), "-std=c++17", "-default-device", "-w"};
  if (folder != nullptr) options.back() = "--ptxas-options=-v";
  const int status = api.compile(program, static_cast<int>(options.size()), options.data());
  std::string messages = read_result(program, api.log_size, api.log);
  std::erase(messages, '\0');
  if (folder != nullptr) {
    write_file(std::filesystem::path(folder) / format("{}-{}.cu", architecture, hash_text(source)),
               format("{}/*\n{}*/\n", source, messages));
  }
  constexpr int invalid_option = 5;
  if (status == invalid_option) unsupported("this NVRTC cannot compile for sm_{}", architecture);
  if (status != 0) internal_error("a GPU kernel does not compile:\n{}\n{}", messages, source);
  return read_result(program, api.code_size, api.code);
}

}  // namespace camshaft::cuda
