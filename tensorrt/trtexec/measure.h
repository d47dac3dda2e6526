// Running an engine as trtexec does, and reporting on it.
#pragma once

#include "device.h"
#include "log.h"
#include "options.h"

namespace camshaft::tensorrt {

/// One run, in milliseconds since the first began.
struct RunTimes {
  double enqueue_start = 0, enqueue_end = 0;
  /// Before and after copying the inputs, computing, and copying the outputs.
  std::array<double, 4> marks{};
};

struct StepTimes {
  std::string name;
  std::vector<double> milliseconds;
};

struct Measurements {
  std::vector<RunTimes> runs;  ///< after the warm-up
  NamedList<Tensor> outputs;
  std::vector<StepTimes> steps;  ///< if the options ask for them
};

/// Makes a GPU the thread's current one. The CPU stands for GPU 0 where there is none.
void select_device(int index);

/// Reads a file of raw elements.
Tensor read_raw(const std::string& path, const std::string& name, DType dtype, const Shape& shape);

/// Throws unless each entry matches one of the names.
template <class T>
void check_names(const NamedList<T>& list, const std::vector<std::string>& names, const char* what) {
  for (const auto& entry : list) {
    std::string all;
    bool is_used = false;
    for (const std::string& name : names) {
      is_used = is_used || matches(entry.first, name);
      all += (all.empty() ? "" : ", ") + quote(name);
    }
    if (!is_used) invalid("the model has no ", what, " ", quote(entry.first), "; it has ", all.empty() ? "none" : all);
  }
}

Measurements measure(nv::ICudaEngine& engine, const Options& options, Log& log);
/// Prints and exports what the options ask for. Throws if an output differs from its reference.
void report(const Measurements& measurements, const Options& options, Log& log);

}  // namespace camshaft::tensorrt
