// TensorRT's API, call by call, in whichever version this is compiled for. It prints each check that fails.
// The working folder has the models that test_programs.py writes.
#include <NvInferPlugin.h>
#include <NvOnnxParser.h>
#include <cuda_runtime_api.h>

#include <cstdio>
#include <fstream>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

using namespace nvinfer1;
using Floats = std::vector<float>;

namespace {

int failures = 0;

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)

struct Logger : ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kERROR) errors += message + std::string("\n");
    if (severity == Severity::kWARNING) std::puts(message);
  }
  std::string errors;
} logger;

void expect(bool holds, const char* text, int line) {
  if (!holds) std::fprintf(stderr, "line %d: %s\n%s", line, text, logger.errors.c_str());
  failures += holds ? 0 : 1;
}

/// Whether an error since the last call has this text.
bool logged(const char* text) {
  const bool found = logger.errors.find(text) != std::string::npos;
  if (found) logger.errors.clear();
  return found;
}

template <class T>
std::unique_ptr<T> own(T* object) {
  return std::unique_ptr<T>(object);
}

struct Buffer {
  template <class T>
  explicit Buffer(const std::vector<T>& values) {
    cudaMalloc(&data, values.size() * sizeof(T));
    cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { cudaFree(data); }

  template <class T = float>
  std::vector<T> read(size_t count) const {
    std::vector<T> values(count);
    cudaDeviceSynchronize();
    cudaMemcpy(values.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost);
    return values;
  }

  void* data = nullptr;
};

struct Build {
  explicit Build(const char* model = nullptr) {
    if (model != nullptr) is_parsed = parser->parseFromFile(model, 0);
  }
  std::unique_ptr<IHostMemory> plan() const { return own(builder->buildSerializedNetwork(*network, *config)); }
  std::unique_ptr<ICudaEngine> engine() const {
    const auto bytes = plan();
    return bytes ? own(own(createInferRuntime(logger))->deserializeCudaEngine(bytes->data(), bytes->size())) : nullptr;
  }
  void add_profile(int least, int most) const {
    IOptimizationProfile* profile = builder->createOptimizationProfile();
    profile->setDimensions("x", OptProfileSelector::kMIN, Dims2(least, 2));
    profile->setDimensions("x", OptProfileSelector::kOPT, Dims2(most, 2));
    profile->setDimensions("x", OptProfileSelector::kMAX, Dims2(most, 2));
    config->addOptimizationProfile(profile);
  }

  std::unique_ptr<IBuilder> builder = own(createInferBuilder(logger));
  std::unique_ptr<INetworkDefinition> network = own(builder->createNetworkV2(1));
  std::unique_ptr<IBuilderConfig> config = own(builder->createBuilderConfig());
  std::unique_ptr<nvonnxparser::IParser> parser = own(nvonnxparser::createParser(*network, logger));
  bool is_parsed = false;
};

/// scale.onnx computes y = x * w, where x is [rows, 2] and w is {2, 3}.
Floats scale(IExecutionContext& context) {
  const Buffer x(Floats{1, 2, 3, 4}), y(Floats(4));
  void* bindings[] = {x.data, y.data};
  return context.setInputShape("x", Dims2(2, 2)) && context.executeV2(bindings) ? y.read(4) : Floats();
}

void test_a_dynamic_network_needs_no_profile() {
  const auto engine = Build("scale.onnx").engine();
  EXPECT(engine->getNbIOTensors() == 2 && engine->getTensorIOMode("y") == TensorIOMode::kOUTPUT);
  EXPECT(engine->getTensorIOMode("z") == TensorIOMode::kNONE && engine->getBindingIndex("z") == -1);
  EXPECT(engine->getTensorShape("y").d[0] == -1 && engine->getBindingDimensions(0).d[1] == 2);
  const auto context = own(engine->createExecutionContext());
  const char* missing = nullptr;
  EXPECT(context->inferShapes(1, &missing) == 1 && missing == std::string("x"));
  EXPECT(!context->enqueueV3(nullptr) && logged("has not been set"));
  EXPECT(!context->setInputShape("x", Dims2(2, 3)) && logged("must have the shape"));
  EXPECT(!context->setTensorAddress("z", nullptr) && logged("it has \"x\", \"y\""));
  EXPECT(context->setInputShape("x", Dims2(7, 2)) && context->getMaxOutputSize("y") == 56);
  EXPECT(!context->enqueueV3(nullptr) && logged("has no address"));
  EXPECT(scale(*context) == Floats{2, 6, 6, 12});
}

void test_profiles() {
  const Build build("scale.onnx");
  build.add_profile(3, 8);
  build.add_profile(1, 2);
  const auto engine = build.engine();
  EXPECT(engine->getNbBindings() == 4 && engine->getBindingIndex("y [profile 1]") == 3);
  EXPECT(engine->getProfileShape("x", 0, OptProfileSelector::kMAX).d[0] == 8);
  const auto context = own(engine->createExecutionContext());
  EXPECT(!context->setInputShape("x", Dims2(2, 2)) && logged("the profile goes from [3, 2] to [8, 2]"));
  EXPECT(context->setOptimizationProfileAsync(1, nullptr) && context->setBindingDimensions(2, Dims2(1, 2)));
  const Buffer x(Floats{1, 2}), y(Floats(2));
  void* bindings[] = {nullptr, nullptr, x.data, y.data};
  EXPECT(context->enqueueV2(bindings, nullptr, nullptr) && y.read(2) == Floats{2, 6});
  build.add_profile(4, 3);
  EXPECT(build.config->getNbOptimizationProfiles() == 2 && logged("kMIN <= kOPT <= kMAX"));
}

void test_parser_errors() {
  const Build unknown("unknown.onnx"), junk;
  EXPECT(!unknown.is_parsed && unknown.parser->getNbErrors() == 2 && logged("custom operator"));
  EXPECT(unknown.parser->getError(1)->nodeOperator() == std::string("Second"));
  EXPECT(unknown.parser->getError(0)->code() == nvonnxparser::ErrorCode::kUNSUPPORTED_NODE);
  EXPECT(!unknown.plan() && logged("could not be parsed"));
  EXPECT(!Build("absent.onnx").is_parsed && logged("absent.onnx"));
  EXPECT(!junk.parser->parse("junk", 4) && junk.parser->getNbErrors() == 1 && logged("ONNX"));
  EXPECT(junk.parser->supportsOperator("Loop") && !junk.parser->supportsOperator("First"));
  EXPECT(!own(createInferRuntime(logger))->deserializeCudaEngine("ftrt\0\0\0\0", 8) && logged("engine"));
}

void test_layers_follow_a_parsed_model() {
  const Build build;
  std::ifstream file("scale.onnx", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  EXPECT(build.parser->parse(bytes.data(), bytes.size()));
  ITensor& y = *build.network->getOutput(0);
  build.network->unmarkOutput(y);
  build.network->markOutput(*build.network->addUnary(y, UnaryOperation::kNEG)->getOutput(0));
  EXPECT(scale(*own(build.engine()->createExecutionContext())) == Floats{-2, -6, -6, -12});
}

void test_a_mistake_names_its_layer() {
  const Build build;
  ITensor& x = *build.network->addInput("x", DataType::kFLOAT, Dims4(1, 3, 4, 4));
  const Floats kernel(5);
  ILayer* layer = build.network->addConvolutionNd(x, 2, DimsHW(1, 1), {DataType::kFLOAT, kernel.data(), 5}, {});
  layer->setName("stem");
  EXPECT(layer->getOutput(0)->getDimensions().nbDims == -1 && logged("\"stem\": the kernel of shape [2, 3, 1, 1]"));
  EXPECT(!build.plan() && logged("markOutput"));
}

struct Allocator : IOutputAllocator {
  void* reallocateOutput(const char*, void*, uint64_t size, uint64_t) noexcept override {
    buffer = std::make_unique<Buffer>(std::vector<char>(size));
    return buffer->data;
  }
  void notifyShape(const char*, const Dims& dims) noexcept override { shape = dims; }

  std::unique_ptr<Buffer> buffer;
  Dims shape{};
};

/// places.onnx gives the places of what is not zero in the int64 vector x.
void test_output_allocator_and_64_bit_integers() {
  using Integer = std::conditional_t<NV_TENSORRT_MAJOR == 8, int32_t, int64_t>;
  const auto engine = Build("places.onnx").engine();
  for (const char* name : {"x", "y"}) EXPECT(engine->getTensorBytesPerComponent(name) == sizeof(Integer));
  const auto context = own(engine->createExecutionContext());
  const Buffer x(std::vector<Integer>{0, -5, 0, 7});
  Allocator allocator;
  EXPECT(context->setInputShape("x", Dims{1, {4}}) && context->setTensorAddress("x", x.data));
  EXPECT(context->getMaxOutputSize("y") == -1 && logged("IOutputAllocator"));
  EXPECT(context->setOutputAllocator("y", &allocator) && context->enqueueV3(nullptr));
  EXPECT(allocator.shape.d[1] == 2 && allocator.buffer->read<Integer>(2) == std::vector<Integer>{1, 3});
}

void test_inputs_that_hold_sizes() {
  const Build build;
  IShuffleLayer* layer = build.network->addShuffle(*build.network->addInput("x", DataType::kFLOAT, Dims2(2, 2)));
  layer->setInput(1, *build.network->addInput("sizes", DataType::kINT32, Dims{1, {2}}));
  layer->getOutput(0)->setName("y");
  build.network->markOutput(*layer->getOutput(0));
  IOptimizationProfile* profile = build.builder->createOptimizationProfile();
  int32_t range[3][2] = {{1, 1}, {1, 4}, {4, 4}};
  for (int i = 0; i < 3; ++i) profile->setShapeValues("sizes", static_cast<OptProfileSelector>(i), range[i], 2);
  build.config->addOptimizationProfile(profile);
  const auto engine = build.engine();
  const auto context = own(engine->createExecutionContext());
  EXPECT(engine->getTensorLocation("sizes") == TensorLocation::kHOST && context->setTensorAddress("sizes", range[1]));
  EXPECT(context->getTensorShape("y").d[1] == 4);
}

struct Profiler : IProfiler {
  void reportLayerTime(const char* name, float) noexcept override { names += name; }
  std::string names;
};

void test_profiler_and_inspector() {
  for (const bool is_detailed : {false, true}) {
    const Build build("scale.onnx");
    if (is_detailed) build.config->setProfilingVerbosity(ProfilingVerbosity::kDETAILED);
    const auto engine = build.engine();
    const auto inspector = own(engine->createEngineInspector());
    for (const auto format : {LayerInformationFormat::kJSON, LayerInformationFormat::kONELINE}) {
      for (const std::string& text : {std::string(inspector->getEngineInformation(format)),
                                      std::string(inspector->getLayerInformation(0, format))}) {
        EXPECT(text.find("y_node") != std::string::npos &&
               (text.find("LayerType") != std::string::npos) == is_detailed);
      }
    }
    EXPECT(!inspector->getLayerInformation(1, LayerInformationFormat::kJSON) && logged("no layer 1"));
    const auto context = own(engine->createExecutionContext());
    Profiler profiler;
    context->setProfiler(&profiler);
    EXPECT(scale(*context) == Floats{2, 6, 6, 12} && profiler.names == "y_node");
  }
}

void test_refitting() {
  const Build build("scale.onnx");
  build.config->setFlag(BuilderFlag::kSTRIP_PLAN);
  const auto engine = build.engine();
  const auto context = own(engine->createExecutionContext());
  const auto refitter = own(createInferRefitter(*engine, logger));
  EXPECT(scale(*context).empty() && logged("without its weights") && refitter->getMissingWeights(0, nullptr) == 1);
  EXPECT(own(nvonnxparser::createParserRefitter(*refitter, logger))->refitFromFile("scale.onnx"));
  EXPECT(refitter->refitCudaEngine() && scale(*context) == Floats{2, 6, 6, 12});
  Floats fresh = {10, 100};
  EXPECT(!refitter->setNamedWeights("w", {DataType::kFLOAT, fresh.data(), 1}) && logged("needs 2 values"));
  EXPECT(refitter->setNamedWeights("w", {DataType::kFLOAT, fresh.data(), 2}) && refitter->refitCudaEngine());
  EXPECT(scale(*context) == Floats{10, 200, 30, 400});
  fresh[0] = 0;  // Only a refitter of 10.x still borrows them.
  EXPECT(refitter->refitCudaEngine() && scale(*context).at(0) == (NV_TENSORRT_MAJOR == 8 ? 10 : 0));
}

void test_refitting_by_layer() {
  const Build build;
  const Floats first = {1, 1}, fresh = {5, 7};
  ITensor& x = *build.network->addInput("x", DataType::kFLOAT, Dims2(-1, 2));
  ILayer* layer = build.network->addScaleNd(x, ScaleMode::kCHANNEL, {}, {DataType::kFLOAT, first.data(), 2}, {}, 1);
  layer->setName("gain");
  build.network->markOutput(*layer->getOutput(0));
  const auto engine = build.engine();
  const auto refitter = own(createInferRefitter(*engine, logger));
  const char* name = nullptr;
  WeightsRole role{};
  EXPECT(refitter->getAll(1, &name, &role) == 1 && name == std::string("gain") && role == WeightsRole::kSCALE);
  EXPECT(refitter->setWeights("gain", role, {DataType::kFLOAT, fresh.data(), 2}) && refitter->refitCudaEngine());
  EXPECT(scale(*own(engine->createExecutionContext())) == Floats{5, 14, 15, 28});
}

void test_timing_cache() {
  const Build build("conv.onnx");
  const auto cache = own(build.config->createTimingCache(nullptr, 0));
  const size_t empty = own(cache->serialize())->size();
  EXPECT(build.config->setTimingCache(*cache, false) && build.plan());
  const auto bytes = own(cache->serialize());
  const auto copy = own(build.config->createTimingCache(bytes->data(), bytes->size()));
  EXPECT(bytes->size() > empty && own(copy->serialize())->size() == bytes->size());
  EXPECT(cache->reset() && cache->combine(*copy, false) && own(cache->serialize())->size() == bytes->size());
}

struct Calibrator : IInt8EntropyCalibrator2 {
  int32_t getBatchSize() const noexcept override { return 1; }
  bool getBatch(void*[], const char*[], int32_t) noexcept override { return false; }
  const void* readCalibrationCache(size_t&) noexcept override { return nullptr; }
  void writeCalibrationCache(const void*, size_t) noexcept override {}
};

void test_what_is_left_out_says_so() {
  const Build int8("scale.onnx"), dla("scale.onnx");
  Calibrator calibrator;
  int8.config->setFlag(BuilderFlag::kINT8);
  int8.config->setInt8Calibrator(&calibrator);
  EXPECT(!int8.plan() && logged("calibrators"));
  dla.config->setDefaultDeviceType(DeviceType::kDLA);
  EXPECT(!dla.plan() && logged("DLA"));
  EXPECT(initLibNvInferPlugins(&logger, "") && !getPluginRegistry()->getPluginCreator("YoloLayer_TRT", "1"));

  const auto implicit = own(dla.builder->createNetworkV2(0));
  if (implicit) {
    dla.builder->setMaxBatchSize(8);
    implicit->markOutput(*implicit->addInput("x", DataType::kFLOAT, Dims3(3, 4, 4)));
    EXPECT(!dla.builder->buildEngineWithConfig(*implicit, *dla.config));
  }
  EXPECT(logged("no implicit batch"));
}

}  // namespace

int main() {
  for (const auto test :
       {test_a_dynamic_network_needs_no_profile, test_profiles, test_parser_errors, test_layers_follow_a_parsed_model,
        test_a_mistake_names_its_layer, test_output_allocator_and_64_bit_integers, test_inputs_that_hold_sizes,
        test_profiler_and_inspector, test_refitting, test_refitting_by_layer, test_timing_cache,
        test_what_is_left_out_says_so}) {
    test();
    EXPECT(logger.errors.empty());
    logger.errors.clear();
  }
  return failures > 0 ? 1 : 0;
}
