#include "cuda/backend.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/compiler.h"
#include "cuda/limits.h"
#include "cuda/stream.h"
#include "cuda/tactics/tactics.h"
#include "plan/norms.h"

namespace camshaft {
namespace cuda {
namespace {

/// Kernels work out a window's coordinates in 32 bits too.
template <class Op>
bool reaches_too_far(const Step& step) {
  const Op* op = step.as<Op>();
  if (op == nullptr) return false;
  const auto is_far = [](const Dim& distance) { return distance.is_static() && distance.value() > 1 << 24; };
  const auto& [strides, dilations, before, after] = op->window;
  return std::ranges::any_of(strides, is_far) || std::ranges::any_of(dilations, is_far) ||
         std::ranges::any_of(before, is_far) || std::ranges::any_of(after, is_far);
}

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(int index) : device_(std::make_shared<Device>(index)) {}
  explicit CudaBackend(std::string_view architecture) : device_(std::make_shared<Device>(architecture)) {}

  std::string description() const override {
    return device_->has_tensor_cores() ? device_->name() : device_->name() + ", general kernels only";
  }
  std::string identity() const override { return format("sm_{}", device_->architecture()); }
  bool is_host() const override { return false; }
  bool can_run() const override { return device_->context() != nullptr; }
  bool overlaps_kernels() const override { return true; }

  bool supports(Precision precision) const override {
    return precision == Precision::fp32 || device_->has_tensor_cores();
  }

  DType storage_type(DType dtype, Precision precision) const override {
    return dtype == DType::f32 ? factor_type(precision) : dtype;
  }

  void adapt(Graph& graph, const PlanOptions& options) const override { fold_norms(graph, options); }
  Values decompose(const Op& op, const Values& inputs) const override { return decompose_moments(op, inputs); }

  std::vector<Tactic> tactics(const Step& step) override {
    if (!can_compute(step)) return {};
    if (reaches_too_far<Conv>(step) || reaches_too_far<ConvTranspose>(step) || reaches_too_far<Pool>(step)) return {};
    if (step.has_computed_input()) return prologue_tactics(*device_, step);
    for (const auto family : {map_tactics, indexing_tactics, row_tactics, window_tactics, attention_tactics}) {
      if (Tactics found = family(*device_, step); !found.empty()) return found;
    }
    if (std::optional<Tactics> found = gemm_tactics(*device_, step)) return std::move(*found);
    return product_tactics(*device_, step);
  }

  void finish_kernels() override { device_->finish_code(); }
  CodeCache export_code() const override { return device_->export_code(); }
  void import_code(const CodeCache& code) override { device_->import_code(code); }
  double peak_flops(const Step& step) const override { return cuda::peak_flops(*device_, step); }
  double peak_bandwidth() const override { return cuda::peak_bandwidth(*device_); }
  std::shared_ptr<void> allocate(size_t bytes) override { return device_->allocate(bytes); }
  std::unique_ptr<Stream> create_stream() override { return make_stream(device_); }

 private:
  std::shared_ptr<Device> device_;
};

}  // namespace
}  // namespace cuda

std::string cuda_device_problem(int index) {
  const cuda::Driver& api = cuda::driver();
  if (!api.problem.empty()) return api.problem;
  int count = 0;
  api.device_count(&count);
  return index >= 0 && index < count ? "" : format("there is no GPU {}, as this machine has {}", index, count);
}

std::string cuda_compiler_problem() { return cuda::compiler_problem(); }

std::shared_ptr<Backend> make_cuda_backend(int index) {
  if (const std::string problem = cuda_device_problem(index); !problem.empty()) device_error("{}", problem);
  return std::make_shared<cuda::CudaBackend>(index);
}

std::shared_ptr<Backend> make_cuda_compiler(std::string_view architecture) {
  return std::make_shared<cuda::CudaBackend>(architecture);
}

}  // namespace camshaft
