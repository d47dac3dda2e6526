// The refitter.
#include <algorithm>

#include "camshaft/gpu_memory.h"
#include "engine.h"

namespace camshaft::tensorrt {
namespace {

class Refitter final : public nv::IRefitter {
 public:
  Refitter(std::shared_ptr<Model> model, nv::ILogger& logger) : model_(std::move(model)), logger_(logger) {
    for (const WeightInfo& info : model_->engine.weights()) weights_.push_back({info.name, info.dtype, info.shape});
  }

  bool setNamedWeights(const char* name, nv::Weights given, nv::TensorLocation location) noexcept override {
    return succeeds(logger_, __func__, [&] { set(find(name), given, location); });
  }
  bool unsetNamedWeights(const char* name) noexcept override {
    return guarded(logger_, __func__, [&] { return fresh_.erase(find(name).name) > 0; });
  }
  nv::Weights getWeightsPrototype(const char* name) const noexcept override {
    const auto describe = [&] {
      const WeightInfo& weight = find(name);
      return nv::Weights{to_data_type(weight.dtype), nullptr, count_of(weight.shape)};
    };
    return guarded(logger_, __func__, describe, {nv::DataType::kFLOAT, nullptr, -1});
  }
  int32_t getAllWeights(int32_t size, const char** names) noexcept override { return list(false, size, names); }
  int32_t getMissingWeights(int32_t size, const char** names) noexcept override { return list(true, size, names); }

  bool setWeights(const char* layer, nv::WeightsRole role, nv::Weights given) noexcept override {
    return succeeds(logger_, __func__, [&] {
      for (const WeightUse& use : model_->record.uses) {
        if (use.layer != name_of(layer) || use.role != role) continue;
        return set(find(use.weight.c_str()), given, nv::TensorLocation::kHOST);
      }
      invalid("no layer ", quote(name_of(layer)), " has weights of role ", static_cast<int>(role),
              "; those of a parsed model go by name, with setNamedWeights");
    });
  }
  int32_t getAll(int32_t size, const char** layers, nv::WeightsRole* roles) noexcept override {
    return list_uses(false, size, layers, roles);
  }
  int32_t getMissing(int32_t size, const char** layers, nv::WeightsRole* roles) noexcept override {
    return list_uses(true, size, layers, roles);
  }

  bool refitCudaEngine() noexcept override {
    return succeeds(logger_, __func__, [&] {
      const char* first = nullptr;
      if (const int32_t missing = getMissingWeights(1, &first)) {
        invalid("the engine was saved without its weights, and lacks ", missing, ", of which one is ", quote(first));
      }
      if (!fresh_.empty()) model_->engine.refit(fresh_);
      model_->lacks_weights = false;
      if (model_->is8) fresh_.clear();  // The program may now free them.
    });
  }

  void take(const net::Network& model) {
    Weights all;
    for (const net::Value& weight : model.weights()) all[find(weight.name().c_str()).name] = weight.read();
    all.merge(fresh_);
    fresh_ = std::move(all);
  }

 private:
  const WeightInfo& find(const char* name) const {
    const auto found = std::ranges::find(weights_, name_of(name), &WeightInfo::name);
    if (found == weights_.end()) invalid("the engine has no weight ", quote(name), "; getAllWeights lists them");
    return *found;
  }

  void set(const WeightInfo& weight, nv::Weights given, nv::TensorLocation location) {
    if (given.count != count_of(weight.shape) || given.values == nullptr) {
      invalid(quote(weight.name), " is ", weight.dtype, weight.shape, ", and so needs ", count_of(weight.shape),
              " values, not ", given.values == nullptr ? 0 : given.count);
    }
    Tensor values = Tensor::borrow(to_dtype(given.type), weight.shape, given.values);
    if (location == nv::TensorLocation::kDEVICE && model_->device.is_gpu()) {
      values = Tensor::uninitialized(values.dtype(), weight.shape);
      copy_from_gpu(values.data(), given.values, values.bytes(), model_->device.gpu);
    }
    fresh_[weight.name] = values;
  }

  bool is_missing(const std::string& name) const { return model_->lacks_weights && !fresh_.contains(name); }

  int32_t list(bool only_missing, int32_t size, const char** names) const {
    int32_t count = 0;
    for (const WeightInfo& weight : weights_) {
      if (only_missing && !is_missing(weight.name)) continue;
      if (count < size && names != nullptr) names[count] = weight.name.c_str();
      ++count;
    }
    return count;
  }

  int32_t list_uses(bool only_missing, int32_t size, const char** layers, nv::WeightsRole* roles) const {
    int32_t count = 0;
    for (const WeightUse& use : model_->record.uses) {
      if (only_missing && !is_missing(use.weight)) continue;
      if (count < size && layers != nullptr) layers[count] = use.layer.c_str();
      if (count < size && roles != nullptr) roles[count] = use.role;
      ++count;
    }
    return count;
  }

  const std::shared_ptr<Model> model_;
  nv::ILogger& logger_;
  std::vector<WeightInfo> weights_;  // without their values, which a refit would otherwise leave alive
  Weights fresh_;
};

}  // namespace

void set_weights(nv::IRefitter& refitter, const net::Network& model) { static_cast<Refitter&>(refitter).take(model); }

}  // namespace camshaft::tensorrt

nvinfer1::IRefitter* nvinfer1::createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept {
  using namespace camshaft::tensorrt;
  return guarded(logger, __func__, [&]() -> IRefitter* { return new Refitter(model_of(engine), logger); });
}
