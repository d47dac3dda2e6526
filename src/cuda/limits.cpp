#include "cuda/limits.h"

#include <algorithm>
#include <mutex>

#include "plan/analysis.h"

namespace camshaft::cuda {
namespace {

/// Operations by one SM in one cycle. Tensor cores do half as many in tf32.
struct Rates {
  int architecture, fp32, half;
};

constexpr Rates all_rates[] = {{75, 128, 1024}, {80, 128, 2048},  {86, 256, 1024}, {89, 256, 1024},
                               {90, 256, 4096}, {100, 256, 8192}, {120, 256, 1024}};

/// The driver takes milliseconds to read a clock, and a profile asks for each step.
double attribute(int index, int which) {
  static std::mutex mutex;
  static std::map<std::pair<int, int>, int> known;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = known.try_emplace({index, which}, 0);
  int device = 0;
  // A GPU that does not tell leaves the limit unknown.
  if (is_new && driver().device_at(&device, index) == 0) driver().device_attribute(&entry->second, which, device);
  return entry->second;
}

}  // namespace

double peak_flops(const Device& device, const Step& step) {
  const auto* rates = std::ranges::find(all_rates, device.architecture(), &Rates::architecture);
  if (rates == std::end(all_rates) || step.outputs.empty() || step.outputs[0].dtype == DType::f64) return 0;
  int rate = rates->fp32;
  if (step.anchor != nullptr && is_product(*step.anchor) && step.precision != Precision::fp32)
    rate = step.precision == Precision::tf32 ? rates->half / 2 : rates->half;
  return 1e3 * attribute(device.index(), device_kilohertz) * device.sm_count() * rate;
}

double peak_bandwidth(const Device& device) {
  // The bus moves data twice in a cycle.
  return 2e3 * attribute(device.index(), device_memory_kilohertz) * attribute(device.index(), device_memory_bus_bits) /
         8;
}

}  // namespace camshaft::cuda
