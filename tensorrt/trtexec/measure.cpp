#include "measure.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <deque>
#include <future>
#include <random>

namespace camshaft::tensorrt {
namespace {

using Clock = std::chrono::steady_clock;
using Owned = std::shared_ptr<void>;

double milliseconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double, std::milli>(end - start).count();
}

// ---- A stream of the GPU's, or the same calls done at once on the CPU ----

template <class Argument>
Owned create(const char* creator, const char* destroyer, Argument argument) {
  void* handle = nullptr;
  const DriverCall<void**, Argument> call(creator);
  call(&handle, argument);
  return {handle, [destroy = DriverCall<void*>(destroyer)](void* owned) { destroy.status(owned); }};
}

/// A point in a stream.
class Mark {
 public:
  explicit Mark(Device device) : event_(device.is_gpu() ? create("cuEventCreate", "cuEventDestroy_v2", 0U) : nullptr) {}

  void place(void* stream) {
    if (event_)
      record_event(event_.get(), stream);
    else
      time_ = Clock::now();
  }
  void wait() const {
    static const DriverCall<void*> synchronize("cuEventSynchronize");
    if (event_) synchronize(event_.get());
  }
  /// In milliseconds. Both have been reached.
  double since(const Mark& earlier) const {
    if (!event_) return milliseconds_between(earlier.time_, time_);
    static const DriverCall<float*, void*, void*> elapsed("cuEventElapsedTime");
    float milliseconds = 0;
    elapsed(&milliseconds, earlier.event_.get(), event_.get());
    return milliseconds;
  }

 private:
  Owned event_;
  Clock::time_point time_;
};

/// An input or an output, on the host and on the device. On the CPU those are the same memory.
class Buffer final : public nv::IOutputAllocator {
 public:
  Buffer(std::string tensor, DType type, Device where) : name(std::move(tensor)), dtype(type), device_(where) {}

  void* reallocateOutput(const char*, void*, uint64_t bytes, uint64_t) noexcept override {
    try {
      reserve(bytes);
      return address();
    } catch (const std::exception&) {
      return nullptr;  // The run then says that the output got no memory.
    }
  }
  void notifyShape(const char*, const nv::Dims& dims) noexcept override { shape.assign(dims.d, dims.d + dims.nbDims); }

  void resize(const Shape& sizes) {
    shape = sizes;
    reserve(bytes());
  }
  void copy(bool to_device, void* stream) const {
    static const DriverCall<void*, void*, size_t, void*> copy("cuMemcpyAsync");
    if (!device_.is_gpu() || bytes() == 0) return;
    copy((to_device ? memory_ : host_).get(), (to_device ? host_ : memory_).get(), bytes(), stream);
  }
  void* address() const { return memory_.get(); }
  Tensor on_host() const { return Tensor::borrow(dtype, shape, host_.get()); }

  const std::string name;
  const DType dtype;
  Shape shape;

 private:
  size_t bytes() const { return count_of(shape) * size_of(dtype); }

  void reserve(size_t bytes) {
    if (memory_ && bytes <= capacity_) return;
    host_ = memory_ = device_.allocate(bytes);
    if (device_.is_gpu()) host_ = create("cuMemAllocHost_v2", "cuMemFreeHost", bytes + 1);
    capacity_ = bytes;
  }

  Device device_;
  Owned host_, memory_;
  size_t capacity_ = 0;
};

// ---- Inputs ----

std::vector<std::string> tensor_names(const nv::ICudaEngine& engine, nv::TensorIOMode mode) {
  std::vector<std::string> names;
  const bool wants_inputs = mode == nv::TensorIOMode::kINPUT;
  for (int32_t i = 0; i < engine.getNbIOTensors(); ++i) {
    if (engine.bindingIsInput(i) == wants_inputs) names.emplace_back(engine.getIOTensorName(i));
  }
  return names;
}

/// Wide integers are often indices, which Camshaft checks, so they cannot be random. One is a valid id, count or
/// mask, but some models have a single token type.
Tensor made_up(const std::string& name, DType dtype, const Shape& shape) {
  Tensor values = Tensor::uninitialized(DType::f32, shape);
  std::pair<float, float> range = {-1, 1};
  if (dtype == DType::i8) range = {-128, 128};
  if (dtype == DType::u8) range = {0, 256};
  if (dtype == DType::boolean) range = {0, 2};
  if (dtype == DType::i32 || dtype == DType::i64) {
    range.first = range.second = matches("*type_ids", name) || matches("segment*", name) ? 0 : 1;
  }
  std::minstd_rand random;
  for (float& value : values.values<float>()) {
    value = range.first + (range.second - range.first) * static_cast<float>(random() % 65536) / 65536;
    if (!is_floating(dtype)) value = std::floor(value);
  }
  return values.cast(dtype);
}

Shape shape_to_run(const nv::ICudaEngine& engine, const std::string& name, const Options& options, Log& log) {
  if (const Shape* given = find_entry(options.shapes, name)) return *given;
  Shape shape = to_shape(engine.getTensorShape(name.c_str()));
  if (is_fixed(shape)) return shape;
  log.is_muted = true;  // An engine need have no shape to offer.
  const nv::Dims usual = engine.getProfileShape(name.c_str(), options.profile, nv::OptProfileSelector::kOPT);
  log.is_muted = false;
  if (usual.nbDims >= 0) return to_shape(usual);
  std::ranges::replace(shape, -1, 1);
  log.warn("No shape is given for the input ", name, ", so it runs as ", sizes_text(shape));
  return shape;
}

/// For an input that holds sizes, --shapes gives the values.
Tensor sizes_to_run(const nv::ICudaEngine& engine, const std::string& name, const Options& options) {
  const Shape shape = to_shape(engine.getTensorShape(name.c_str()));
  if (const Shape* given = find_entry(options.shapes, name)) return Tensor::of(shape, *given);
  const int64_t* usual = engine.getProfileTensorValuesV2(name.c_str(), options.profile, nv::OptProfileSelector::kOPT);
  return Tensor::borrow(DType::i64, shape, checked(usual));
}

NamedList<Tensor> make_inputs(const nv::ICudaEngine& engine, const Options& options, Log& log) {
  const std::vector<std::string> names = tensor_names(engine, nv::TensorIOMode::kINPUT);
  check_names(options.shapes, names, "input");
  check_names(options.input_files, names, "input");
  NamedList<Tensor> inputs;
  for (const std::string& name : names) {
    const DType dtype = to_dtype(engine.getTensorDataType(name.c_str()));
    Tensor values =
        engine.isShapeInferenceIO(name.c_str()) ? sizes_to_run(engine, name, options).cast(dtype) : Tensor();
    const Shape shape = values ? values.shape() : shape_to_run(engine, name, options, log);
    count_of(shape);
    const std::string* file = find_entry(options.input_files, name);
    if (file != nullptr) values = read_raw(*file, name, dtype, shape);
    log.info("Input binding for ", name, " with dimensions ", sizes_text(shape), " is created, ",
             file != nullptr ? "from " + *file : (values ? "with the given sizes" : "with made-up values"), ".");
    inputs.emplace_back(name, values ? values : made_up(name, dtype, shape));
  }
  return inputs;
}

// ---- Running ----

/// A context with its stream and its buffers.
class Lane final : private nv::IProfiler {
 public:
  Lane(nv::ICudaEngine& engine, const NamedList<Tensor>& inputs, const Options& options)
      : options_(options), device_(Device::current()), context_(checked(engine.createExecutionContext())) {
    if (device_.is_gpu()) stream_ = create("cuStreamCreate", "cuStreamDestroy_v2", /*non-blocking*/ 1U);
    checked(context_->setOptimizationProfile(options.profile));
    for (const auto& [name, values] : inputs) {
      checked(context_->setInputShape(name.c_str(), to_dims(values.shape())));
      Buffer& input =
          inputs_.emplace_back(name, values.dtype(), engine.isShapeInferenceIO(name.c_str()) ? Device() : device_);
      input.resize(values.shape());
      if (values.count() > 0) std::memcpy(input.on_host().data(), values.data(), values.bytes());
      input.copy(true, stream_.get());
      checked(context_->setInputTensorAddress(name.c_str(), input.address()));
    }
    for (const std::string& name : tensor_names(engine, nv::TensorIOMode::kOUTPUT)) {
      Buffer& output = outputs_.emplace_back(name, to_dtype(engine.getTensorDataType(name.c_str())), device_);
      checked(context_->setOutputAllocator(name.c_str(), &output));
    }
    run_and_wait();  // The first run binds the shapes, and may compile.
  }

  /// Keeps one run ahead of the device, so that it never waits for the host.
  std::vector<RunTimes> run(const Mark& origin, Clock::time_point start) {
    std::array<Flight, 2> flights = {Flight(device_), Flight(device_)};
    std::vector<RunTimes> runs;
    const double end_ms = options_.warm_up_ms + 1000 * options_.duration_s;
    int64_t count = 0, timed = 0;
    for (;; ++count) {
      Flight& flight = flights[count % 2];
      flight.land(origin, runs);
      const double now = milliseconds_between(start, Clock::now());
      if (options_.duration_s >= 0 && now >= end_ms && timed >= std::max(options_.iterations, 1)) break;
      enqueue(flight.marks, options_.transfers);
      const bool is_timed = now >= options_.warm_up_ms && options_.duration_s >= 0;
      timed += is_timed ? 1 : 0;
      flight.times = {is_timed ? now : -1, milliseconds_between(start, Clock::now())};
    }
    flights[(count + 1) % 2].land(origin, runs);
    return runs;
  }

  NamedList<Tensor> outputs() {
    run_and_wait();
    NamedList<Tensor> copies;
    for (const Buffer& output : outputs_) copies.emplace_back(output.name, output.on_host().clone());
    return copies;
  }

  std::vector<StepTimes> profile() {
    context_->setProfiler(this);
    for (int i = 0; i < std::max(options_.iterations, 1); ++i) {
      next_step_ = 0;
      run_and_wait();
    }
    context_->setProfiler(nullptr);
    return std::move(steps_);
  }

 private:
  using Marks = std::array<Mark, 4>;

  /// A run that may still be going on.
  struct Flight {
    explicit Flight(Device device) : marks{Mark(device), Mark(device), Mark(device), Mark(device)} {}

    void land(const Mark& origin, std::vector<RunTimes>& runs) {
      if (!times) return;
      marks.back().wait();
      // The clock's own numbers are floats, so only short spans are exact.
      times->marks[0] = marks[0].since(origin);
      for (size_t i = 1; i < marks.size(); ++i) times->marks[i] = times->marks[i - 1] + marks[i].since(marks[i - 1]);
      if (times->enqueue_start >= 0) runs.push_back(*times);
      times.reset();
    }

    Marks marks;
    std::optional<RunTimes> times;  ///< Its start is negative during the warm-up.
  };

  void enqueue(Marks& marks, bool transfers) {
    void* stream = stream_.get();
    marks[0].place(stream);
    for (size_t i = 0; transfers && i < inputs_.size(); ++i) inputs_[i].copy(true, stream);
    marks[1].place(stream);
    checked(context_->enqueueV3(static_cast<cudaStream_t>(stream)));
    marks[2].place(stream);
    for (size_t i = 0; transfers && i < outputs_.size(); ++i) outputs_[i].copy(false, stream);
    marks[3].place(stream);
  }

  void run_and_wait() {
    Flight flight(device_);
    enqueue(flight.marks, true);
    flight.marks.back().wait();
  }

  void reportLayerTime(const char* name, float milliseconds) noexcept override {
    if (next_step_ == steps_.size()) steps_.push_back({name});
    steps_[next_step_++].milliseconds.push_back(milliseconds);
  }

  const Options& options_;
  const Device device_;
  Owned stream_;
  std::deque<Buffer> inputs_, outputs_;
  std::unique_ptr<nv::IExecutionContext> context_;
  std::vector<StepTimes> steps_;
  size_t next_step_ = 0;
};

}  // namespace

void select_device(int index) {
  if (!Device::current().is_gpu()) {
    if (index > 0) invalid("--device=", index, " names a GPU, but there is none");
    return;
  }
  int device = 0;
  void* context = nullptr;
  if (DriverCall<int*, int>("cuDeviceGet").status(&device, index) != 0) invalid("there is no GPU ", index);
  DriverCall<void**, int>("cuDevicePrimaryCtxRetain")(&context, device);
  DriverCall<void*>("cuCtxSetCurrent")(context);
}

Tensor read_raw(const std::string& path, const std::string& name, DType dtype, const Shape& shape) {
  const Bytes bytes = read_bytes(path);
  const size_t needed = count_of(shape) * size_of(dtype);
  const bool is_npy =
      std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()).starts_with("\x93NUMPY");
  if (is_npy) invalid(quote(path), " is a .npy file, but raw elements are needed, as NumPy's tofile writes them");
  // trtexec takes the first half of a file that is twice as long.
  if (bytes.size() != needed && bytes.size() != 2 * needed) {
    invalid(quote(path), " has ", bytes.size(), " bytes, but ", quote(name), " is ", dtype, shape, " and needs ",
            needed);
  }
  Tensor values = Tensor::borrow(dtype == DType::boolean ? DType::u8 : dtype, shape, bytes.data()).clone();
  return values.cast(dtype);
}

Measurements measure(nv::ICudaEngine& engine, const Options& options, Log& log) {
  check_names(options.reference_files, tensor_names(engine, nv::TensorIOMode::kOUTPUT), "output");
  const NamedList<Tensor> inputs = make_inputs(engine, options, log);
  std::deque<Lane> lanes;
  for (int i = 0; i < options.streams; ++i) lanes.emplace_back(engine, inputs, options);

  log.info("Starting inference");
  Mark origin(Device::current());
  origin.place(nullptr);
  origin.wait();
  const Clock::time_point start = Clock::now();
  std::vector<std::future<std::vector<RunTimes>>> threads;
  threads.reserve(lanes.size());
  for (Lane& lane : lanes) {
    threads.push_back(std::async(std::launch::async, [&] {
      select_device(options.device);
      return lane.run(origin, start);
    }));
  }
  Measurements measurements;
  for (auto& thread : threads) std::ranges::copy(thread.get(), std::back_inserter(measurements.runs));
  std::ranges::sort(measurements.runs, {}, &RunTimes::marks);
  measurements.outputs = lanes[0].outputs();
  if (options.dump_profile || !options.export_profile.empty()) measurements.steps = lanes[0].profile();
  return measurements;
}

}  // namespace camshaft::tensorrt
