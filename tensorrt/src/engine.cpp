// The runtime and its engines.
#include "engine.h"

#include <algorithm>
#include <cstdio>

#include "camshaft/network.h"

namespace camshaft::tensorrt {
namespace {

/// An engine from "x" to "y", which puts the conversion on the same stream as the run.
Engine make_converter(DType from, DType to, Device device) {
  net::Network network;
  network.set_output("y", net::cast(network.add_input("x", from, {"count"}), to));
  return build(network, {.device = device.name(), .threads = 1});
}

/// Exporters leave sizes open that follow from fixed inputs, and programs allocate by what the engine says.
void fix_output_shapes(const Engine& engine, std::vector<Port>& ports) {
  const auto is_open = [](const Port& port) { return !port.shape || !is_fixed(*port.shape); };
  // The values of a vector of integers may be axes, and then decide a shape.
  const auto varies = [&](const Port& port) {
    return port.is_input && (is_open(port) || (port.shape->size() < 2 && !is_floating(port.dtype)));
  };
  if (std::ranges::none_of(ports, is_open) || std::ranges::any_of(ports, varies)) return;
  Context context = engine.create_context();
  for (Port& port : ports) {
    if (port.is_input)
      context.set_input(port.name, Tensor(port.dtype, *port.shape));
    else if (const std::optional<Shape> shape = context.output_shape(port.name))
      port.shape = shape;
  }
}

class CudaEngine final : public nv::ICudaEngine {
 public:
  explicit CudaEngine(std::shared_ptr<Model> shared) : model(std::move(shared)) {
    if (model->handle == nullptr) model->handle = this;
  }
  ~CudaEngine() override {
    if (model->handle == this) model->handle = nullptr;
  }

  const char* getName() const noexcept override { return model->record.name.c_str(); }
  int32_t getNbLayers() const noexcept override {
    return guarded(logger(), __func__, [&] { return model->engine.summary().steps; });
  }
  nv::ProfilingVerbosity getProfilingVerbosity() const noexcept override { return model->record.verbosity; }
  nv::IHostMemory* serialize() const noexcept override {
    return guarded(logger(), __func__,
                   [&] { return make_host_memory(model->engine.serialize({.strip_weights = model->lacks_weights})); });
  }

  int32_t getNbIOTensors() const noexcept override { return static_cast<int32_t>(model->ports.size()); }
  const char* getIOTensorName(int32_t index) const noexcept override {
    return guarded(logger(), __func__, [&] { return at(model->ports, index, "tensor").name.c_str(); });
  }
  nv::TensorIOMode getTensorIOMode(const char* name) const noexcept override {
    const int32_t index = getBindingIndex(name);
    if (index < 0 || index >= getNbIOTensors()) return nv::TensorIOMode::kNONE;
    return model->ports[index].is_input ? nv::TensorIOMode::kINPUT : nv::TensorIOMode::kOUTPUT;
  }
  nv::DataType getTensorDataType(const char* name) const noexcept override {
    return guarded(logger(), __func__, [&] { return to_data_type(model->port(name).shown); });
  }
  bool isShapeInferenceIO(const char* name) const noexcept override {
    return guarded(logger(), __func__, [&] { return model->port(name).holds_sizes; });
  }
  int32_t getTensorBytesPerComponent(const char* name, int32_t) const noexcept override {
    return guarded(logger(), __func__, [&] { return static_cast<int32_t>(size_of(model->port(name).shown)); });
  }

  int32_t getNbOptimizationProfiles() const noexcept override {
    return static_cast<int32_t>(model->record.profiles.size());
  }
  const int64_t* getProfileTensorValuesV2(const char* name, int32_t profile,
                                          nv::OptProfileSelector which) const noexcept override {
    return guarded(logger(), __func__, [&] {
      const auto& values = at(model->record.profiles, profile, "profile").values;
      if (!values.contains(model->port(name).name)) invalid("the profile gives no values for ", quote(name));
      return at(values.at(name), static_cast<int>(which), "selector").data();
    });
  }

  nv::IExecutionContext* createExecutionContext(nv::ExecutionContextAllocationStrategy) noexcept override {
    return guarded(logger(), __func__, [&] { return make_context(model); });
  }
  nv::IEngineInspector* createEngineInspector() const noexcept override {
    return guarded(logger(), __func__, [&] { return make_inspector(model); });
  }

  int32_t getBindingIndex(const char* name) const noexcept override {
    const std::vector<std::string>& names = model->binding_names;
    const auto found = name != nullptr ? std::ranges::find(names, name) : names.end();
    return found == names.end() ? -1 : static_cast<int32_t>(found - names.begin());
  }
  const char* getBindingName(int32_t binding) const noexcept override {
    return guarded(logger(), __func__, [&] { return at(model->binding_names, binding, "binding").c_str(); });
  }

  const std::shared_ptr<Model> model;

 private:
  nv::ILogger& logger() const { return model->logger; }

  const char* tensorAt(int32_t binding) const noexcept override {
    return guarded(logger(), "a call by binding index", [&] { return model->binding(binding).name.c_str(); });
  }

  nv::Dims64 getTensorShape64(const char* name) const noexcept override {
    const auto declared = [&] {
      const Port& port = model->port(name);
      if (!port.shape) invalid("the rank of ", quote(name), " varies: ask a context whose inputs are set");
      return to_dims(*port.shape);
    };
    return guarded(logger(), "getTensorShape", declared, no_dims);
  }

  nv::Dims64 getProfileShape64(const char* name, int32_t profile,
                               nv::OptProfileSelector which) const noexcept override {
    const auto find = [&] {
      const Range range = range_of(model->port(name), at(model->record.profiles, profile, "profile"));
      return to_dims(at(range, static_cast<int>(which), "selector"));
    };
    return guarded(logger(), "getProfileShape", find, no_dims);
  }

  /// Programs size their buffers by the range, so one is made up where the profile has none.
  Range range_of(const Port& port, const Profile& profile) const {
    if (!port.is_input) invalid(quote(port.name), " is not an input");
    if (profile.shapes.contains(port.name)) return profile.shapes.at(port.name);
    if (port.shape && is_fixed(*port.shape)) return {*port.shape, *port.shape, *port.shape};
    std::optional<Range> range;
    for (const Shapes& tuned : model->engine.summary().shapes) {
      if (!tuned.contains(port.name)) continue;
      const Shape& shape = tuned.at(port.name);
      if (!range) range = {shape, shape, shape};
      auto& [least, usual, most] = *range;
      for (size_t axis = 0; shape.size() == usual.size() && axis < shape.size(); ++axis) {
        if (!port.shape || (*port.shape)[axis] < 0) least[axis] = std::min<int64_t>({least[axis], shape[axis], 1});
        most[axis] = std::max(most[axis], shape[axis]);
      }
    }
    if (!range) invalid("the engine was built with no shape for ", quote(port.name), ", and takes any");
    return *range;
  }
};

/// In TensorRT, weights that were left out come from a refitter, after loading. Until then zeros stand in for them,
/// which this leaves in `options`.
Engine load_even_if_stripped(std::span<const std::byte> bytes, LoadOptions& options) {
  try {
    return load(bytes, options);
  } catch (const Error& error) {
    // Only the message tells weights that were left out from damaged ones.
    if (std::string_view(error.what()).find("was saved without its weights") == std::string_view::npos) throw;
  }
  const ScratchFile file(bytes);
  Weights zeros;
  for (const WeightInfo& info : list_weights(file.path())) zeros[info.name] = Tensor(info.dtype, info.shape);
  options.weights = std::move(zeros);
  return load(bytes, options);
}

class Runtime final : public nv::IRuntime {
 public:
  Runtime(nv::ILogger& logger, nv::detail::Dialect dialect) : logger_(logger), dialect_(dialect) {}

  nv::ICudaEngine* deserializeCudaEngine(const void* data, size_t size, nv::IPluginFactory*) noexcept override {
    return guarded(logger_, __func__, [&] {
      const Device device = choose_device(dialect_, logger_);
      LoadOptions options{.device = device.name(), .threads = threads_};
      const Engine engine = load_even_if_stripped(bytes_of(data, size), options);
      log_summary(engine, logger_);
      auto model = std::make_shared<Model>(engine, device, dialect_.is8, logger_);
      model->lacks_weights = options.weights && !engine.weights().empty();
      return make_engine(std::move(model));
    });
  }

  nv::ILogger* getLogger() const noexcept override { return &logger_; }
  bool setMaxThreads(int32_t threads) noexcept override {
    if (threads > 0) threads_ = threads;
    return threads > 0;
  }
  int32_t getMaxThreads() const noexcept override { return threads_; }
  void setDLACore(int32_t core) noexcept override {
    if (core >= 0) logger_.log(Severity::kWARNING, "setDLACore: Camshaft does not use the DLA");
  }

 private:
  nv::ILogger& logger_;
  nv::detail::Dialect dialect_;
  int threads_ = 0;
};

}  // namespace

Model::Model(Engine built, Device where, bool for8, nv::ILogger& log)
    : engine(std::move(built)), device(where), is8(for8), logger(log), record(read_record(engine.metadata())) {
  if (record.profiles.empty()) record.profiles.emplace_back();
  std::map<std::pair<DType, DType>, Engine> converters;
  for (const bool is_input : {true, false}) {
    for (const TensorInfo& info : is_input ? engine.inputs() : engine.outputs()) {
      if (info.has_default) continue;  // To TensorRT it is a weight.
      Port& port = ports.emplace_back(Port{info.name, is_input, info.dtype, shown_type(info.dtype, is8), info.shape});
      to_data_type(port.shown);
      port.holds_sizes = is_input && record.profiles[0].values.contains(info.name);
      if (port.shown == port.dtype || port.holds_sizes) continue;
      const auto types = is_input ? std::pair(port.shown, port.dtype) : std::pair(port.dtype, port.shown);
      if (!converters.contains(types)) converters.emplace(types, make_converter(types.first, types.second, device));
      port.converter = converters.at(types);
    }
  }
  fix_output_shapes(engine, ports);
  for (size_t profile = 0; profile < record.profiles.size(); ++profile) {
    for (const Port& port : ports) {
      binding_names.push_back(profile == 0 ? port.name : text(port.name, " [profile ", profile, "]"));
    }
  }
}

size_t Model::find(const char* name) const {
  const auto found = std::ranges::find(ports, name_of(name), &Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "" : ", ") + quote(port.name);
  invalid("the engine has no input or output ", quote(name), "; it has ", names);
}

const Port& Model::binding(int32_t index) const {
  at(binding_names, index, "binding");
  return ports[index % ports.size()];
}

nv::ICudaEngine* make_engine(std::shared_ptr<Model> model) { return new CudaEngine(std::move(model)); }

const std::shared_ptr<Model>& model_of(const nv::ICudaEngine& engine) {
  return static_cast<const CudaEngine&>(engine).model;
}

void log_summary(const Engine& engine, nv::ILogger& logger) {
  const EngineSummary summary = engine.summary();
  logger.log(
      Severity::kINFO,
      text("the engine runs on ", summary.device, " in ", summary.precision, ", in ", summary.steps, " steps").c_str());
  for (const std::string& note : summary.notes) logger.log(Severity::kWARNING, note.c_str());
  for (const std::string& step : summary.widened) logger.log(Severity::kINFO, text("kept wider: ", step).c_str());
  for (const std::string& step : summary.fallbacks) {
    logger.log(Severity::kINFO, text("runs in the slow reference evaluator: ", step).c_str());
  }
}

}  // namespace camshaft::tensorrt

namespace nvinfer1 {

IRuntime* detail::createRuntime(ILogger& logger, Dialect dialect) noexcept {
  return new (std::nothrow) camshaft::tensorrt::Runtime(logger, dialect);
}

IPluginCreator* IPluginRegistry::getPluginCreator(const char* name, const char*, const char*) noexcept {
  std::fprintf(stderr, "getPluginCreator(\"%s\"): " CAMSHAFT_NO_PLUGINS "\n", name != nullptr ? name : "");
  return nullptr;
}

}  // namespace nvinfer1
