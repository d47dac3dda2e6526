// Uniform random numbers, which are the same on every device.
#include "cpu/launch.h"
#include "reference/evaluate.h"

namespace camshaft::cpu {
namespace {

class RandomLaunch final : public CpuLaunch {
 public:
  RandomLaunch(const Device& device, const Step& step, const SizeValues& sizes)
      : CpuLaunch(device), stream_(step.as<Random>()->stream), output_(step.outputs[0], sizes) {}

  void run(const Frame& frame) override {
    share(element_count(output_.shape), 4, [&](int64_t begin, int64_t end, int) {
      auto* out = output_.data<float>(frame);
      for (int64_t i = begin; i < end; ++i) out[i] = random_uniform(frame.random_seed, stream_, i);
    });
  }

 private:
  int64_t stream_;
  Array output_;
};

}  // namespace

std::vector<Tactic> random_tactics(const Device& device, const Step& step) {
  if (step.as<Random>() == nullptr) return {};
  return only_tactic("random", device, step, make_launch<RandomLaunch>);
}

}  // namespace camshaft::cpu
