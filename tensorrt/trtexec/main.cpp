// trtexec: builds or loads an engine through the TensorRT API beside it, and times it.
#include <NvOnnxParser.h>

#include <algorithm>
#include <chrono>
#include <csignal>

#include "camshaft/timing_cache.h"
#include "measure.h"

namespace camshaft::tensorrt {
namespace {

template <class T>
std::unique_ptr<T> own(T* object) {
  return std::unique_ptr<T>(checked(object));
}

std::span<const std::byte> contents(const nv::IHostMemory& memory) { return bytes_of(memory.data(), memory.size()); }

/// Finds what would go wrong only after the work.
void check_destinations(const Options& options) {
  std::error_code ignored;
  for (const std::filesystem::path path : {options.save_engine, options.timing_cache, options.export_output,
                                           options.export_profile, options.export_layers, options.export_times}) {
    if (path.empty()) continue;
    const std::string start = "cannot write " + quote(path.string());
    if (std::filesystem::equivalent(path, options.onnx, ignored)) invalid(start, ": it is the model itself");
    if (path != options.save_engine && std::filesystem::equivalent(path, options.load_engine, ignored))
      invalid(start, ": it is the engine itself");
    if (std::filesystem::is_directory(path, ignored)) invalid(start, ": it is a folder");
    if (!std::filesystem::is_directory(path.parent_path() / ".", ignored))
      invalid(start, ": its folder does not exist");
  }
}

// ---- Building ----

void set_types(const std::vector<nv::ITensor*>& tensors, const std::vector<std::optional<nv::DataType>>& types,
               const char* option) {
  if (types.size() > 1 && types.size() != tensors.size()) {
    invalid(option, " needs one entry or ", tensors.size(), ", not ", types.size());
  }
  for (size_t i = 0; i < tensors.size() && !types.empty(); ++i) {
    if (const std::optional<nv::DataType> type = types[types.size() == 1 ? 0 : i]) tensors[i]->setType(*type);
  }
}

void set_precisions(nv::INetworkDefinition& network, const Options& options, Log& log) {
  for (const auto* list : {&options.layer_precisions, &options.layer_output_types}) {
    for (const auto& [pattern, type] : *list) {
      bool is_used = false;
      for (int32_t i = 0; i < network.getNbLayers(); ++i) {
        nv::ILayer& layer = *network.getLayer(i);
        if (!matches(pattern, layer.getName())) continue;
        is_used = true;
        if (list == &options.layer_precisions)
          layer.setPrecision(type);
        else
          layer.setOutputType(0, type);
      }
      if (!is_used) log.warn("No node of the model is named ", pattern);
    }
  }
}

/// For a short vector of integers, what cannot be its shape is its values.
bool holds_sizes(const nv::ITensor& input, const Shape& given) {
  const nv::Dims dims = input.getDimensions();
  const bool is_integer = input.getType() == nv::DataType::kINT32 || input.getType() == nv::DataType::kINT64;
  if (!is_integer || dims.nbDims < 0 || dims.nbDims > 1 || !is_fixed(to_shape(dims))) return false;
  return given != to_shape(dims) && std::ssize(given) == count_of(to_shape(dims));
}

void add_profile(nv::IBuilder& builder, nv::IBuilderConfig& config, const std::vector<nv::ITensor*>& inputs,
                 const std::array<NamedList<Shape>, 3>& lists) {
  nv::IOptimizationProfile& profile = *checked(builder.createOptimizationProfile());
  std::vector<std::string> names;
  for (const nv::ITensor* input : inputs) {
    const char* name = names.emplace_back(input->getName()).c_str();
    std::array range = {find_entry(lists[0], name), find_entry(lists[1], name), find_entry(lists[2], name)};
    if (range[0] == nullptr && range[2] == nullptr) range.fill(range[1]);
    if (std::ranges::count(range, nullptr) == 3) continue;
    if (std::ranges::count(range, nullptr) > 0) {
      invalid(quote(name), " needs --optShapes alone, or all of --minShapes, --optShapes and --maxShapes");
    }
    for (int i = 0; i < 3; ++i) {
      const auto which = static_cast<nv::OptProfileSelector>(i);
      checked(holds_sizes(*input, *range[2])
                  ? profile.setShapeValuesV2(name, which, range[i]->data(), static_cast<int32_t>(range[i]->size()))
                  : profile.setDimensions(name, which, to_dims(*range[i])));
    }
  }
  for (const NamedList<Shape>& list : lists) check_names(list, names, "input");
  checked(config.addOptimizationProfile(&profile) >= 0);
}

std::unique_ptr<nv::IHostMemory> build_engine(const Options& options, Log& log) {
  const auto builder = own(nv::createInferBuilder(log));
  const auto network = own(builder->createNetworkV2(0));
  checked(own(nvonnxparser::createParser(*network, log))->parseFromFile(options.onnx.c_str(), 0));
  std::vector<nv::ITensor*> inputs(network->getNbInputs()), outputs(network->getNbOutputs());
  for (int32_t i = 0; i < network->getNbInputs(); ++i) inputs[i] = network->getInput(i);
  for (int32_t i = 0; i < network->getNbOutputs(); ++i) outputs[i] = network->getOutput(i);
  set_types(inputs, options.input_types, "--inputIOFormats");
  set_types(outputs, options.output_types, "--outputIOFormats");
  set_precisions(*network, options, log);

  const auto config = own(builder->createBuilderConfig());
  config->setFlags(options.flags);
  config->setProfilingVerbosity(options.verbosity);
  config->setBuilderOptimizationLevel(options.optimization_level);
  for (const auto& lists : options.profiles) add_profile(*builder, *config, inputs, lists);

  const Bytes known = std::filesystem::exists(options.timing_cache) ? read_bytes(options.timing_cache) : Bytes();
  const auto cache =
      options.timing_cache.empty() ? nullptr : own(config->createTimingCache(known.data(), known.size()));
  if (cache) config->setTimingCache(*cache, false);

  const auto start = std::chrono::steady_clock::now();
  auto plan = own(builder->buildSerializedNetwork(*network, *config));
  log.info("Engine built in ", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
           " sec.");
  log.info("Created engine with size: ", static_cast<double>(plan->size()) / (1 << 20), " MiB");
  if (cache) {
    // This adds to what other builds have written meanwhile, and keeps a file that is no cache of ours.
    const ScratchFile ours(contents(*own(cache->serialize())));
    merge_timing_cache(ours.path(), options.timing_cache);
  }
  return plan;
}

// ---- The engine ----

std::unique_ptr<nv::ICudaEngine> open_engine(const Options& options, Log& log) {
  const auto plan =
      options.load_engine.empty() ? build_engine(options, log) : own(make_host_memory(read_bytes(options.load_engine)));
  if (!options.save_engine.empty()) write_bytes(options.save_engine, contents(*plan));
  const bool is_read = options.dump_layers || options.dump_refit || !options.export_layers.empty();
  if (options.skip_inference && options.load_engine.empty() && !is_read) return nullptr;
  return own(own(nv::createInferRuntime(log))->deserializeCudaEngine(plan->data(), plan->size()));
}

void report_weights(nv::ICudaEngine& engine, const Options& options, Log& log) {
  const auto refitter = own(nv::createInferRefitter(engine, log));
  std::vector<const char*> names(options.dump_refit ? refitter->getAllWeights(0, nullptr) : 0);
  refitter->getAllWeights(static_cast<int32_t>(names.size()), names.data());
  for (const char* name : names) log.info("Refittable weights: ", name);
  if (options.skip_inference || refitter->getMissingWeights(0, nullptr) == 0) return;
  if (options.onnx.empty()) invalid("the engine was saved without its weights: give its model with --onnx");
  checked(own(nvonnxparser::createParserRefitter(*refitter, log))->refitFromFile(options.onnx.c_str()));
  checked(refitter->refitCudaEngine());
}

void report_layers(const nv::ICudaEngine& engine, const Options& options, Log& log) {
  const auto inspector = own(engine.createEngineInspector());
  if (options.dump_layers) {
    log.info("Layer Information:\n", checked(inspector->getEngineInformation(nv::LayerInformationFormat::kONELINE)));
  }
  if (options.export_layers.empty()) return;
  const std::string_view json = checked(inspector->getEngineInformation(nv::LayerInformationFormat::kJSON));
  write_bytes(options.export_layers, std::as_bytes(std::span(json)));
}

void run(const Options& options, Log& log) {
  log.is_verbose = options.verbose;
  for (const std::string& note : options.notes) log.info(note);
  check_destinations(options);
  select_device(options.device);
  const std::unique_ptr<nv::ICudaEngine> engine = open_engine(options, log);
  if (!engine) return;
  report_weights(*engine, options, log);
  report_layers(*engine, options, log);
  if (!options.skip_inference) report(measure(*engine, options, log), options, log);
}

}  // namespace
}  // namespace camshaft::tensorrt

int main(int count, char** words) {
  using namespace camshaft::tensorrt;
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then an error like a full disk.
  const std::vector<std::string> arguments(words + 1, words + count);
  std::string banner = text("TensorRT.trtexec [TensorRT v", NV_TENSORRT_VERSION, "] # ", words[0]);
  for (const std::string& argument : arguments) banner += " " + argument;
  const auto announce = [&](const char* state) {
    std::printf("&&&& %s %s\n", state, banner.c_str());
    std::fflush(stdout);
  };

  if (arguments.empty() || std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
    std::fputs(usage().c_str(), stdout);
    return 0;
  }
  announce("RUNNING");
  Log log;
  try {
    run(parse_options(arguments), log);
  } catch (const Logged&) {
    log.has_errors = true;
  } catch (const std::exception& error) {
    log.log(Severity::kERROR, error.what());
  }
  announce(log.has_errors ? "FAILED" : "PASSED");
  return log.has_errors ? 1 : 0;
}
