// The public classes, over the engine's state and runners.
#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "engine/engine_file.h"
#include "engine/guard.h"
#include "engine/inspect.h"
#include "engine/refit.h"
#include "engine/runner.h"
#include "engine/verify.h"
#include "formats/model_file.h"

namespace camshaft {
namespace {

std::vector<TensorInfo> tensor_infos(const Declarations& declarations) {
  std::vector<TensorInfo> infos;
  for (const Declaration& declared : declarations) {
    TensorInfo& info = infos.emplace_back(TensorInfo{.name = declared.name,
                                                     .dtype = declared.dtype,
                                                     .size_names = declared.size_names,
                                                     .item_dtype = declared.item_dtype,
                                                     .has_default = declared.has_default});
    if (declared.has_rank) info.shape = declared.sizes;
  }
  return infos;
}

/// A model that is not reduced computes in its own types, of which the one with the most weights names the precision.
std::string precision_name(const CompiledModel& compiled) {
  if (compiled.precision() != Precision::fp32) return std::string(to_string(compiled.precision()));
  std::map<DType, size_t> bytes = {{DType::f32, 0}};
  for (const StoredWeight& stored : compiled.model().weights) {
    if (stored.weight->dtype() >= DType::f16) bytes[stored.weight->dtype()] += stored.bytes();
  }
  const DType most = std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
  return most == DType::bf16 ? "bf16" : format("fp{}", bits_of(most));
}

Shapes complete_shapes(const Declarations& inputs, const Shapes& given) {
  const Samples samples = samples_for(inputs, given);
  Shapes shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (samples[i].shape) shapes[inputs[i].name] = *samples[i].shape;
  }
  return shapes;
}

std::vector<std::string> fallbacks(const std::vector<std::shared_ptr<const PlannedVariant>>& variants) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const auto& variant : variants) {
    for_each_step(*variant->plan, [&](const PlannedStep& planned) {
      if (planned.runner != PlannedStep::Runner::reference) return;
      const Step& step = planned.step;
      const std::string name = step.anchor != nullptr ? describe(*step.anchor) : kind_of(step);
      if (seen.insert(name).second) names.push_back(name);
    });
  }
  return names;
}

}  // namespace

std::vector<WeightInfo> weight_infos(const std::vector<StoredWeight>& weights) {
  std::vector<WeightInfo> infos;
  for (const StoredWeight& stored : weights) {
    const std::shared_ptr<Weight>& weight = stored.weight;
    infos.push_back({weight->name(), weight->dtype(), weight->shape(), [weight] { return weight->read().clone(); }});
  }
  return infos;
}

std::vector<TensorInfo> list_inputs(const std::filesystem::path& model) {
  return tensor_infos(open_model(model)->inputs());
}

// ---- Engine ----

Engine::State::State(std::shared_ptr<CompiledModel> compiled, std::vector<std::string> notes)
    : inputs_(tensor_infos(compiled->model().inputs)),
      outputs_(tensor_infos(compiled->model().outputs)),
      metadata_(compiled->model().metadata),
      notes_(std::move(notes)),
      compiled_(std::move(compiled)) {
  for (const std::string& note : notes_) log_message(LogLevel::info, note);
}

Engine::State::~State() = default;

std::shared_ptr<CompiledModel> Engine::State::compiled() const {
  const std::lock_guard lock(mutex_);
  return compiled_;
}

void Engine::State::refit(const WeightSource& weights) {
  const std::lock_guard refitting(refit_mutex_);
  const auto old = compiled();
  auto fresh = std::make_shared<CompiledModel>(with_weights(old->model_to_keep(), weights), *old);
  std::vector<std::unique_ptr<Runner>> stale;  // They hold the old weights, and are destroyed outside the lock.
  const std::lock_guard lock(mutex_);
  compiled_ = std::move(fresh);
  stale.swap(idle_runners_);
}

std::unique_ptr<Runner> Engine::State::borrow_runner() {
  std::unique_lock lock(mutex_);
  if (!idle_runners_.empty()) {
    std::unique_ptr<Runner> runner = std::move(idle_runners_.back());
    idle_runners_.pop_back();
    return runner;
  }
  // Each run takes the next seed, so runners start far apart.
  const uint64_t seed = uint64_t{runners_made_++} << 32;
  lock.unlock();
  auto runner = std::make_unique<Runner>(*this);
  runner->set_seed(seed);
  return runner;
}

void Engine::State::return_runner(std::unique_ptr<Runner> runner) {
  runner->clear_inputs();
  const std::lock_guard lock(mutex_);
  idle_runners_.push_back(std::move(runner));
}

const std::vector<TensorInfo>& Engine::inputs() const { return state_->inputs(); }
const std::vector<TensorInfo>& Engine::outputs() const { return state_->outputs(); }
const std::map<std::string, std::string>& Engine::metadata() const { return state_->metadata(); }

EngineSummary Engine::summary() const {
  const auto compiled = state_->compiled();
  const auto variants = compiled->variants();
  EngineSummary summary{.device = compiled->backend()->description(),
                        .precision = precision_name(*compiled),
                        .fallbacks = fallbacks(variants),
                        .notes = state_->notes(),
                        .widened = widened_steps(*compiled)};
  if (!variants.empty()) for_each_step(*variants[0]->plan, [&](const PlannedStep&) { ++summary.steps; });
  for (const StoredWeight& stored : compiled->model().weights) summary.weight_bytes += stored.bytes();
  for (const Shapes& given : compiled->model().tuning_shapes) {
    summary.shapes.push_back(complete_shapes(compiled->model().inputs, given));
  }
  return summary;
}

Inspection Engine::inspect(const Shapes& shapes) const {
  const auto compiled = state_->compiled();
  SizeValues sizes;
  const auto variants = shapes.empty()
                            ? compiled->variants()
                            : std::vector{compiled->variant_for(samples_for(compiled->model().inputs, shapes), sizes)};
  if (variants.empty()) return {};
  enforce_checks(*variants[0]->variant.graph, sizes);
  return inspect_plan(*compiled, *variants[0]->plan, sizes);
}

std::string Engine::report(ReportFormat format, const Shapes& shapes) const {
  return format_report(*this, inspect(shapes), format);
}

Verification Engine::verify(const std::map<std::string, Tensor>& inputs, const VerifyOptions& options) const {
  return verify_engine(*this, *state_->compiled(), inputs, options);
}

std::vector<WeightInfo> Engine::weights() const { return weight_infos(state_->compiled()->model().weights); }
void Engine::refit(const WeightSource& weights) { state_->refit(weights); }

std::vector<Tensor> Engine::run(const std::map<std::string, Tensor>& inputs) const {
  std::unique_ptr<Runner> runner = state_->borrow_runner();
  std::vector<Tensor> outputs;
  try {
    for (const auto& [name, tensor] : inputs) {
      // The runner outlives this call, and must not keep the caller's memory alive.
      const Tensor view = tensor ? Tensor::borrow(tensor.dtype(), tensor.shape(), tensor.data()) : tensor;
      runner->set_input(runner->input_index(name), view, Location::host);
    }
    runner->enqueue();
    for (size_t i = 0; i < state_->outputs().size(); ++i) outputs.push_back(runner->output(i));
    runner->wait();
  } catch (const Error& error) {
    // A runner that has met a bad input is as good as before, and costly to replace.
    if (error.kind() == ErrorKind::invalid) state_->return_runner(std::move(runner));
    throw;
  }
  state_->return_runner(std::move(runner));
  return outputs;
}

void Engine::save(const std::filesystem::path& path, const SaveOptions& options) const {
  AtomicFileWriter file(path);
  write_container(engine_magic, state_->compiled()->model_to_keep(), options,
                  [&](const void* data, size_t bytes) { file.write(data, bytes); });
  file.commit();
}

std::vector<std::byte> Engine::serialize(const SaveOptions& options) const {
  const auto compiled = state_->compiled();
  std::vector<std::byte> all;
  size_t weight_bytes = 0;
  for (const StoredWeight& stored : compiled->model().weights) weight_bytes += stored.bytes() + sizeof(uint64_t);
  if (options.strip_weights) weight_bytes = 0;
  write_container(engine_magic, compiled->model_to_keep(), options, [&](const void* data, size_t bytes) {
    // Only what precedes the weights can outgrow the room, so they are never moved.
    if (all.size() + bytes > all.capacity()) all.reserve(all.size() + bytes + weight_bytes);
    all.insert(all.end(), static_cast<const std::byte*>(data), static_cast<const std::byte*>(data) + bytes);
  });
  return all;
}

// ---- Context ----

class Context::State {
 public:
  explicit State(std::shared_ptr<const Engine::State> shared) : engine(std::move(shared)), runner(*engine) {}

  std::shared_ptr<const Engine::State> engine;
  Runner runner;
};

Context Engine::create_context() const { return Context(std::make_unique<Context::State>(state_)); }

Context::Context(std::unique_ptr<State> state) : state_(std::move(state)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

void Context::set_input(std::string_view name, const Tensor& tensor, Location location) {
  state_->runner.set_input(state_->runner.input_index(name), tensor, location);
}

void Context::set_output(std::string_view name, void* data, size_t bytes, Location location) {
  state_->runner.set_output(state_->runner.output_index(name), data, bytes, location);
}

void Context::tie(std::string_view output, std::string_view input) {
  state_->runner.tie(state_->runner.output_index(output), state_->runner.input_index(input));
}

void Context::set_stream(void* stream) { state_->runner.set_stream(stream); }
void Context::set_seed(uint64_t seed) { state_->runner.set_seed(seed); }

void Context::run() {
  enqueue();
  wait();
}

void Context::enqueue() { state_->runner.enqueue(); }
void Context::wait() { state_->runner.wait(); }
double Context::time_run() { return state_->runner.time_run(); }
Inspection Context::profile() { return state_->runner.profile(); }

std::optional<Shape> Context::output_shape(std::string_view name) {
  return state_->runner.output_shape(state_->runner.output_index(name));
}

Tensor Context::output(std::string_view name) { return state_->runner.output(state_->runner.output_index(name)); }

void Context::copy_output(std::string_view name, void* data, size_t bytes, Location location) {
  state_->runner.copy_output(state_->runner.output_index(name), data, bytes, location);
}

}  // namespace camshaft
