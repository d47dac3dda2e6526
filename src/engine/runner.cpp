#include "engine/runner.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "engine/inspect.h"

namespace camshaft {
namespace {

/// Each holds the memory of one variant's runs.
constexpr size_t max_executors = 8;

Tensor host_copy(const Tensor& tensor, Memory memory, Stream& stream) {
  if (memory == Memory::host) return tensor.clone();
  Tensor values = Tensor::uninitialized(tensor.dtype(), tensor.shape());
  if (values.count() > 0) stream.download(values.data(), tensor.data(), values.bytes());
  return values;
}

}  // namespace

template <class Work>
auto Runner::rolling_back_on_error(Work work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    for (TiedState& state : states_) state.roll_back();
    device_error("out of host memory");
  } catch (...) {
    for (TiedState& state : states_) state.roll_back();
    throw;
  }
}

Runner::Runner(const Engine::State& engine)
    : engine_(engine),
      compiled_(engine.compiled()),
      inputs_(model().inputs.size()),
      outputs_(model().outputs.size()),
      samples_(inputs_.size()) {
  Backend& backend = *compiled_->backend();
  if (!backend.can_run()) {
    device_error("an engine built for {} cannot run as it is: save it, and load it on a device", backend.description());
  }
  stream_ = backend.create_stream();
  for (size_t i = 0; i < samples_.size(); ++i) samples_[i].read = [this, i] { return read_input(i); };
  clear_inputs();
}

Runner::~Runner() {
  if (!is_pending_) return;  // The caller may have destroyed its stream.
  try {
    stream_->wait();  // Enqueued work uses the executors' memory.
  } catch (const std::exception& error) {
    log(LogLevel::warning, "a run that nobody waited for has failed: {}", error.what());
  }
}

size_t Runner::input_index(std::string_view name) const { return find_declaration(model().inputs, name, "input"); }
size_t Runner::output_index(std::string_view name) const { return find_declaration(model().outputs, name, "output"); }

Memory Runner::memory_for(Location location, const Declaration& declared) const {
  if (location == Location::host) return Memory::host;
  require(!compiled_->backend()->is_host(), "\"{}\" cannot be in a GPU's memory, as the engine runs on the CPU",
          declared.name);
  require(!is_object(declared.dtype), "\"{}\" is a {}, which cannot be in a GPU's memory", declared.name,
          declared.dtype);
  return Memory::device;
}

void Runner::set_input(size_t index, const Tensor& tensor, Location location) {
  const Declaration& declared = model().inputs[index];
  const Memory memory = memory_for(location, declared);
  check_input(declared, tensor);
  InputBinding& input = inputs_[index];
  input.tensor = tensor;
  input.memory = memory;
  input.resident = {};
  samples_[index].omitted = false;
  samples_[index].shape = tensor.shape();
  inputs_changed_ = true;
  if (input.state) take_as_state(index);
}

void Runner::tie(size_t output, size_t input) {
  const Declaration &from = model().outputs[output], &to = model().inputs[input];
  OutputBinding& binding = outputs_[output];
  if (binding.state && binding.state == inputs_[input].state) return;
  require(!binding.state, "the output \"{}\" is already tied", from.name);
  require(!inputs_[input].state, "the input \"{}\" is already tied", to.name);
  require(binding.data == nullptr, "the output \"{}\" goes to the caller's memory, so it cannot be tied", from.name);
  require(from.dtype == to.dtype, "the output \"{}\" is {}, so it cannot be tied to \"{}\", which is {}", from.name,
          from.dtype, to.name, to.dtype);
  require(!from.has_rank || !to.has_rank || from.sizes.size() == to.sizes.size(),
          "the output \"{}\" has rank {}, so it cannot be tied to \"{}\", which has rank {}", from.name,
          from.sizes.size(), to.name, to.sizes.size());
  if (is_pending_) wait();
  last_run_ = nullptr;
  executors_.clear();
  binding.state = inputs_[input].state = states_.size();
  states_.emplace_back(output, input, *compiled_->backend(), *stream_);
  if (!samples_[input].omitted) take_as_state(input);
}

void Runner::take_as_state(size_t index) {
  InputBinding& input = inputs_[index];
  const Tensor given = std::exchange(input.tensor, {});
  states_[*input.state].set(rolling_back_on_error([&] { return host_copy(given, input.memory, *stream_); }));
}

void Runner::sample_states() {
  for (const TiedState& state : states_) {
    const Declaration& declared = model().inputs[state.input()];
    samples_[state.input()].omitted = !state.shape();
    samples_[state.input()].shape = state.shape();
    if (state.shape() && !is_container(declared.dtype)) check_shape(declared, *state.shape());
  }
}

void Runner::clear_inputs() {
  for (InputSample& sample : samples_) sample.omitted = true;
}

void Runner::set_output(size_t index, void* data, size_t bytes, Location location) {
  const Declaration& declared = model().outputs[index];
  require(data == nullptr || !is_object(declared.dtype),
          "output \"{}\" is a {}, which cannot go to the caller's memory", declared.name, declared.dtype);
  require(data == nullptr || !outputs_[index].state, "output \"{}\" is tied, so it cannot go to the caller's memory",
          declared.name);
  outputs_[index] = {data, bytes, memory_for(location, declared), outputs_[index].state};
}

void Runner::set_stream(void* stream) {
  rolling_back_on_error([&] { stream_->use_native_stream(stream); });
}

Tensor Runner::read_input(size_t index) {
  const InputBinding& input = inputs_[index];
  if (input.state) return states_[*input.state].read(model().inputs[index].dtype);
  return input.memory == Memory::host ? input.tensor : host_copy(input.tensor, input.memory, *stream_);
}

void Runner::complete_inputs() {
  std::vector<std::string> missing;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Declaration& declared = model().inputs[i];
    if (!samples_[i].omitted || declared.has_default) continue;
    if (declared.dtype == DType::optional)
      set_input(i, Tensor(DType::optional, {0}), Location::host);
    else
      missing.push_back(format("\"{}\"", declared.name));
  }
  if (missing.size() == 1) invalid("the input {} is missing", missing[0]);
  if (!missing.empty()) invalid("the inputs {} are missing", join(missing));
}

void Runner::follow_refit() {
  std::shared_ptr<CompiledModel> current = engine_.compiled();
  if (current == compiled_) return;
  wait();
  executors_.clear();
  compiled_ = std::move(current);
}

Executor& Runner::executor_for(const std::shared_ptr<const PlannedVariant>& variant) {
  auto found = std::ranges::find(executors_, variant, &VariantExecutor::variant);
  if (found == executors_.end()) {
    if (executors_.size() == max_executors) {
      wait();
      executors_.pop_back();
    }
    std::vector<Tie> ties;
    ties.reserve(states_.size());
    for (const TiedState& state : states_) ties.push_back({state.output(), model().inputs[state.input()].name});
    const TiedPlan tied = compiled_->tied_plan(variant, ties);
    found = executors_.insert(executors_.end(), {variant, tied, std::make_unique<Executor>(*tied.plan, *stream_)});
  }
  std::rotate(executors_.begin(), found, found + 1);
  return *executors_.front().executor;
}

Executor& Runner::prepare(Feed feed) {
  last_run_ = nullptr;
  sample_states();
  complete_inputs();
  follow_refit();
  // Done for every run, since the caller may have changed a guarded value in place.
  Executor& executor = executor_for(compiled_->variant_for(samples_, sizes_));
  Backend& backend = *compiled_->backend();
  size_t place = 0;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (samples_[i].omitted) continue;
    auto& [tensor, memory, resident, state] = inputs_[i];
    if (state) {
      states_[*state].feed(executor, place++, executors_.front().tied.states[*state].layout);
      continue;
    }
    if (feed == Feed::as_bound || memory == Memory::device || backend.is_host() || is_object(tensor.dtype())) {
      executor.set_input(place++, tensor, memory);
      continue;
    }
    if (!resident) {
      const std::shared_ptr<void> copy = backend.allocate(tensor.bytes());
      stream_->upload(copy.get(), tensor.data(), tensor.bytes());
      resident = Tensor::borrow(tensor.dtype(), tensor.shape(), copy.get(), copy);
    }
    executor.set_input(place++, resident, Memory::device);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    executor.set_output(i, outputs_[i].data, outputs_[i].bytes, outputs_[i].memory);
  }
  inputs_changed_ = false;
  return executor;
}

template <class Start>
void Runner::run(Feed feed, Start start) {
  rolling_back_on_error([&] {
    Executor& executor = prepare(feed);
    const auto& [plan, planned] = executors_.front().tied;
    executor.bind();
    is_pending_ = true;
    for (size_t i = 0; i < states_.size(); ++i) states_[i].make_room(executor, *plan, planned[i]);
    executor.seed(seed_++);
    start(executor);
    for (size_t i = 0; i < states_.size(); ++i) states_[i].advance(executor, *plan, planned[i]);
    last_run_ = &executor;
  });
}

void Runner::enqueue() {
  run(Feed::as_bound, [](Executor& executor) { executor.run(); });
}

void Runner::wait() {
  Executor* const run = std::exchange(last_run_, nullptr);
  is_pending_ = false;
  rolling_back_on_error([&] { stream_->wait(); });
  for (TiedState& state : states_) state.settle();
  last_run_ = run;
}

double Runner::time_run() {
  double seconds = 0;
  run(Feed::resident, [&](Executor& executor) { seconds = stream_->time([&executor] { executor.run(); }); });
  wait();
  return seconds;
}

Inspection Runner::profile() {
  std::vector<double> seconds;
  run(Feed::resident, [&](Executor& executor) { seconds = executor.run_timed(); });
  wait();
  const Plan& plan = *executors_.front().tied.plan;
  Inspection inspection = inspect_plan(*compiled_, plan, last_run_->sizes());
  size_t next = 0;
  for (StepInfo& step : inspection.steps) {
    if (step.depth > 0) continue;
    step.peak_flops = plan.backend->peak_flops(plan.steps[next]->step);
    step.seconds = seconds[next++];
  }
  inspection.peak_bandwidth = plan.backend->peak_bandwidth();
  return inspection;
}

std::optional<Shape> Runner::output_shape(size_t index) {
  if (last_run_ != nullptr && !inputs_changed_) return last_run_->output_shape(index);
  Executor& executor = *rolling_back_on_error([&] { return &prepare(Feed::as_bound); });
  executor.bind();
  return executor.output_shape(index);
}

Tensor Runner::output(size_t index) {
  const Declaration& declared = model().outputs[index];
  if (is_pending_) wait();
  if (const auto state = outputs_[index].state; state && states_[*state].shape())
    return states_[*state].read(declared.dtype);
  require(last_run_ != nullptr, "there is no output \"{}\" to read until a run has succeeded", declared.name);
  return last_run_->output(index);
}

void Runner::copy_output(size_t index, void* data, size_t bytes, Location location) {
  const Declaration& declared = model().outputs[index];
  require(!is_object(declared.dtype), "output \"{}\" is a {}, which cannot go to the caller's memory", declared.name,
          declared.dtype);
  const bool to_device = memory_for(location, declared) == Memory::device;
  // A tied value is kept in a layout of its own, which only the host can undo.
  const bool from_device = to_device && last_run_ != nullptr && !outputs_[index].state;
  const Tensor values = from_device ? last_run_->output_view(index) : output(index);
  require(values.bytes() <= bytes, "the output \"{}\" needs {} bytes, but its buffer has {}", declared.name,
          values.bytes(), bytes);
  if (values.count() == 0 || values.data() == data) return;
  require(data != nullptr, "the buffer for the output \"{}\" has a null address", declared.name);
  if (!to_device) {
    std::memcpy(data, values.data(), values.bytes());
    return;
  }
  is_pending_ = true;
  if (from_device)
    stream_->copy(data, values.data(), values.bytes());
  else
    stream_->upload(data, values.data(), values.bytes());
}

}  // namespace camshaft
