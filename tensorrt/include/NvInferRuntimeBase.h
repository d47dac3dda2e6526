// The types that building and running share.
//
// One library serves both versions of the API: it takes and gives 64-bit sizes, and inline functions narrow them for
// 8.x. No type of the standard library crosses into it, so a program may use any. Names in `detail`, and members that
// end in 64, are not part of the API.
#pragma once

#include <cstddef>
#include <cstdint>

#include "NvInferVersion.h"

// Programs count on getting CUDA's declarations from here.
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
#endif

#define TENSORRTAPI __attribute__((visibility("default")))
#define TRT_DEPRECATED
#define TRTNOEXCEPT

namespace nvinfer1 {

using AsciiChar = char;
using char_t = char;

enum class DataType : int32_t { kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64, kINT4, kFP4, kE8M0 };
enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
enum class TensorLocation : int32_t { kDEVICE, kHOST };
/// Inputs and outputs are always kLINEAR.
enum class TensorFormat : int32_t {
  kLINEAR,
  kCHW2,
  kHWC8,
  kCHW4,
  kCHW16,
  kCHW32,
  kDHWC8,
  kCDHW32,
  kHWC,
  kDLA_LINEAR,
  kDLA_HWC4,
  kHWC16,
  kDHWC,
};
using TensorFormats = uint32_t;

/// A size of -1 is known only at run time, and a rank of -1 marks a failure.
class Dims64 {
 public:
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int64_t d[MAX_DIMS];
};

class Dims32 {
 public:
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int32_t d[MAX_DIMS];

  operator Dims64() const noexcept {
    Dims64 wide{nbDims, {}};
    for (int32_t axis = 0; axis < nbDims && axis < MAX_DIMS; ++axis) wide.d[axis] = d[axis];
    return wide;
  }
};

#if NV_TENSORRT_MAJOR == 8
using Dims = Dims32;
#else
using Dims = Dims64;
#endif

/// Values that are borrowed until a build or a refit has ended. A refitter of 10.x reads them again at each refit,
/// until `unsetNamedWeights`. `count` is in elements.
class Weights {
 public:
  DataType type;
  void const* values;
  int64_t count;
};

class ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };

  virtual ~ILogger() = default;
  virtual void log(Severity severity, char const* message) noexcept = 0;
};

class INoCopy {
 public:
  INoCopy(INoCopy const&) = delete;
  INoCopy& operator=(INoCopy const&) = delete;

 protected:
  INoCopy() = default;
  virtual ~INoCopy() = default;
};

namespace detail {

/// An object that belongs to the caller. Objects may be deleted in any order.
class Owned : public INoCopy {
 public:
  ~Owned() override = default;
  void destroy() noexcept { delete this; }
};

#if NV_TENSORRT_MAJOR == 8
using Size = int32_t;
#else
using Size = int64_t;
#endif

constexpr int32_t byVersion(int32_t in8, int32_t in10) noexcept { return NV_TENSORRT_MAJOR == 8 ? in8 : in10; }

inline Dims narrow(Dims64 const& wide) noexcept {
  Dims dims{wide.nbDims, {}};
  for (int32_t axis = 0; axis < wide.nbDims && axis < Dims::MAX_DIMS; ++axis) {
    dims.d[axis] = static_cast<Size>(wide.d[axis]);
  }
  return dims;
}

/// How the program was compiled.
struct Dialect {
  bool is8;
  bool hasHostCuda;  ///< Its cudaMalloc is the stand-in, which gives host memory.
};

#ifdef CAMSHAFT_HOST_CUDA
constexpr Dialect dialect{NV_TENSORRT_MAJOR == 8, true};
#else
constexpr Dialect dialect{NV_TENSORRT_MAJOR == 8, false};
#endif

}  // namespace detail

class IHostMemory : public detail::Owned {
 public:
  virtual void* data() const noexcept = 0;
  virtual size_t size() const noexcept = 0;
  DataType type() const noexcept { return DataType::kINT8; }
};

}  // namespace nvinfer1

inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
inline int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
inline int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
inline int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
inline int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }
