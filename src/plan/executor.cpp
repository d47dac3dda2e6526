#include "plan/executor.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "plan/control.h"
#include "plan/custom.h"
#include "plan/segment.h"
#include "reference/evaluate.h"

namespace camshaft {
namespace {

using Runner = PlannedStep::Runner;

/// A segment of kernels, or one step that the host takes part in.
struct Stage {
  const PlannedStep* first = nullptr;
  std::unique_ptr<Segment> segment;
  std::unique_ptr<ControlStep> control;
  std::unique_ptr<CustomStep> custom;
  std::vector<const Check*> checks;  // those that can be tested once the stage has run
};

/// Memory of the caller's.
struct Port {
  Tensor tensor;  // of an input
  void* data = nullptr;
  size_t capacity = 0;
  Memory memory = Memory::host;
  bool grows = false;  // an input that is appended to
};

}  // namespace

class Executor::State {
 public:
  State(const Plan& the_plan, Stream& the_stream)
      : plan(the_plan),
        stream(the_stream),
        workspace(plan, stream),
        inputs(plan.inputs.size()),
        outputs(plan.outputs.size()) {
    stages = make_stages(true);
    for (const Append& append : plan.appends) inputs[append.input].grows = true;
    for (const Check& check : plan.graph->checks()) {
      if (last_definer(check.violation) == nullptr) input_checks_.push_back(&check);
    }
  }

  void bind() {
    if (is_bound) return;
    for (const bool setting : {true, false}) {
      for (size_t i = 0; i < inputs.size(); ++i) match_input(i, setting);
    }
    for (const Check* check : input_checks_) check->enforce(sizes);
    is_bound = true;
    has_run = false;
  }

  /// Runs `list`, passing each stage to `around`, which has to call its second argument.
  template <class Around>
  void run(std::vector<Stage>& list, Around around) {
    bind();
    has_run = false;
    ++random_seed;
    for (size_t i = 0; i < inputs.size(); ++i) feed(plan.inputs[i], inputs[i]);
    for (size_t i = 0; i < outputs.size(); ++i) place_output(i);
    for (const Append& append : plan.appends) {
      Tensor& rows = inputs[append.input].tensor;
      workspace.place(plan.outputs[append.output], static_cast<char*>(rows.data()) + rows.bytes());
    }
    for (Stage& stage : list) {
      around(stage, [&] { run_stage(stage, &stage != list.data()); });
      for (const Check* check : stage.checks) check->enforce(sizes);
    }
    has_run = true;
    for (size_t i = 0; i < outputs.size(); ++i) deliver(i);
  }

  std::vector<Stage>& single_steps() {
    if (single_steps_.empty()) single_steps_ = make_stages(false);
    return single_steps_;
  }

  const Dims& output_dims(size_t index) const { return plan.graph->outputs().at(index).value.shape(); }

  bool depends_on_data(size_t output) const {
    return has_defines_ &&
           std::ranges::any_of(output_dims(output), [&](const Dim& size) { return last_definer(size) != nullptr; });
  }

  const Plan& plan;
  Stream& stream;
  Workspace workspace;
  std::vector<Port> inputs, outputs;
  bool is_body = false;
  std::vector<Stage> stages;
  SizeValues sizes;
  uint64_t random_seed = 0;
  bool is_bound = false, has_run = false;

 private:
  /// The last step that has to run before `dim` has a value; null if the inputs' shapes are enough.
  const PlannedStep* last_definer(const Dim& dim) const {
    Dims symbols;
    if (has_defines_) collect_symbols(dim, symbols);
    for (auto planned = plan.steps.rbegin(); planned != plan.steps.rend() && !symbols.empty(); ++planned) {
      const Node* anchor = (*planned)->step.anchor;
      if (anchor != nullptr && std::ranges::find_first_of(anchor->defines, symbols) != anchor->defines.end())
        return planned->get();
    }
    return nullptr;
  }

  std::vector<Stage> make_stages(bool merges) {
    std::vector<Stage> list;
    for (size_t i = 0; i < plan.steps.size();) {
      const PlannedStep* first = plan.steps[i++].get();
      Stage& stage = list.emplace_back(Stage{.first = first});
      if (first->runner == Runner::control) stage.control = std::make_unique<ControlStep>(*first, stream);
      if (is_custom(*first)) stage.custom = std::make_unique<CustomStep>(first->step, stream);
      if (first->runner != Runner::kernel) continue;
      std::vector<const PlannedStep*> steps = {first};
      while (merges && i < plan.steps.size() && plan.steps[i]->runner == Runner::kernel)
        steps.push_back(plan.steps[i++].get());
      stage.segment = std::make_unique<Segment>(stream, std::move(steps));
    }
    for (const Check& check : plan.graph->checks()) {
      if (const PlannedStep* definer = last_definer(check.violation))
        std::ranges::find(list, definer, &Stage::first)->checks.push_back(&check);
    }
    return list;
  }

  /// Sets the symbols in an input's shape, or else checks that all of its sizes agree with them.
  void match_input(size_t index, bool setting) {
    const Value input = plan.graph->inputs()[index];
    const Tensor& tensor = inputs[index].tensor;
    require(static_cast<bool>(tensor), "the input {} has not been given", input);
    bool matches = tensor.dtype() == plan.buffers[plan.inputs[index]].dtype && tensor.rank() == input.rank();
    for (int axis = 0; matches && axis < input.rank(); ++axis) {
      if (!setting)
        matches = input.dim(axis).evaluate(sizes) == tensor.shape()[axis];
      else if (input.dim(axis).is_symbol())
        sizes.set(input.dim(axis), tensor.shape()[axis]);
    }
    require(matches, "the input {} cannot be {}{}", input, tensor.dtype(), tensor.shape());
  }

  /// Whether kernels can work in the caller's memory, which may lack the alignment and padding of our own.
  bool is_usable(const void* data, size_t bytes, Memory memory) const {
    constexpr uintptr_t page = 4096;
    const auto start = reinterpret_cast<uintptr_t>(data);
    if (bytes == 0) return false;
    if (plan.backend->is_host()) return (start + bytes - 1) / page == (start + bytes - 1 + memory_alignment) / page;
    return memory == Memory::device && start % 16 == 0;
  }

  void feed(int buffer, Port& port) {
    Tensor& tensor = port.tensor;
    if (is_object(tensor.dtype())) return workspace.write(buffer, tensor);
    // What a control step passes to its body is padded already, and a loop would copy it in every iteration.
    const bool is_padded = is_body && plan.backend->is_host() && port.memory == Memory::device && tensor.count() > 0;
    const bool in_place = port.grows || is_padded || is_usable(tensor.data(), tensor.bytes(), port.memory);
    workspace.place(buffer, in_place ? tensor.data() : nullptr);
    workspace.reserve(buffer, tensor.bytes(), false);
    if (in_place || tensor.count() == 0) return;
    if (port.memory == Memory::host)
      stream.upload(workspace.address(buffer), tensor.data(), tensor.bytes());
    else
      stream.copy(workspace.address(buffer), tensor.data(), tensor.bytes());
  }

  /// Throws if the output does not fit the caller's memory.
  size_t delivered_bytes(size_t index) const {
    const Output& output = plan.graph->outputs()[index];
    require(!is_object(output.value.dtype()), "the output \"{}\" holds {}, which cannot go to plain memory",
            output.name, output.value.dtype());
    Dim bytes = size_of(output.value.dtype());
    for (const Dim& size : output.value.shape()) bytes = bytes * size.evaluate(sizes);
    require(static_cast<size_t>(bytes.value()) <= outputs[index].capacity,
            "the output \"{}\" needs {} bytes, but its buffer has {}", output.name, bytes, outputs[index].capacity);
    return bytes.value();
  }

  void place_output(size_t index) {
    const Port& port = outputs[index];
    const bool in_place =
        port.data != nullptr && !depends_on_data(index) && is_usable(port.data, delivered_bytes(index), port.memory);
    workspace.place(plan.outputs[index], in_place ? port.data : nullptr);
  }

  void deliver(size_t index) {
    const Port& port = outputs[index];
    const void* address = workspace.address(plan.outputs[index]);
    if (port.data == nullptr || port.data == address || delivered_bytes(index) == 0) return;
    if (port.memory == Memory::host)
      stream.download(port.data, address, delivered_bytes(index));
    else
      stream.copy(port.data, address, delivered_bytes(index));
  }

  void run_stage(Stage& stage, bool follows_others) {
    if (stage.segment) return stage.segment->run(sizes, workspace, random_seed, follows_others);
    if (stage.custom) return stage.custom->run(workspace, sizes);
    const Step& step = stage.first->step;
    if (!stage.control) return run_on_host(step);
    const std::vector<Tensor> results = stage.control->run(workspace, sizes, std::rotl(random_seed + 1, 20));
    for (size_t i = 0; i < results.size(); ++i) {
      for (int axis = 0; axis < results[i].rank(); ++axis) {
        const Dim& size = step.outputs[i].shape[axis];
        if (std::ranges::count(step.anchor->defines, size) > 0) sizes.set(size, results[i].shape()[axis]);
      }
      require(evaluate(step.outputs[i].shape, sizes) == results[i].shape(),
              "{}: a result has the shape {} rather than {}", describe(*step.anchor), results[i].shape(),
              step.outputs[i].shape);
      workspace.write_view(step.outputs[i].buffer, results[i]);
    }
  }

  void run_on_host(const Step& step) {
    if (step.anchor == nullptr) return workspace.write(step.outputs[0].buffer, workspace.read(step.inputs[0], sizes));
    Tensors arguments;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const Tensor argument = workspace.read(step.inputs[i], sizes).cast(step.anchor->inputs[i].dtype());
      // An item outlives the buffer that it comes from.
      arguments.push_back(step.as<Wrap>() != nullptr ? argument.clone() : argument);
    }
    Evaluation evaluation{sizes, random_seed};
    const Tensors results = evaluate(*step.anchor, arguments, evaluation);
    sizes = std::move(evaluation.sizes);
    for (size_t i = 0; i < results.size(); ++i) workspace.write(step.outputs[i].buffer, results[i]);
  }

  const bool has_defines_ =
      std::ranges::any_of(plan.graph->nodes(), [](const auto& node) { return !node->defines.empty(); });
  std::vector<const Check*> input_checks_;
  std::vector<Stage> single_steps_;
};

Executor::Executor(const Plan& plan, Stream& stream) : state_(std::make_unique<State>(plan, stream)) {}
Executor::~Executor() = default;

void Executor::set_input(size_t index, const Tensor& tensor, Memory memory) {
  Port& port = state_->inputs.at(index);
  if (!port.tensor || !tensor || port.tensor.dtype() != tensor.dtype() || port.tensor.shape() != tensor.shape())
    state_->is_bound = false;
  port.tensor = tensor;
  port.memory = memory;
}

void Executor::set_output(size_t index, void* data, size_t capacity, Memory memory) {
  state_->outputs.at(index) = {.data = data, .capacity = capacity, .memory = memory};
}

void Executor::seed(uint64_t seed) { state_->random_seed = seed; }

void Executor::enter(const SizeValues& outer) {
  state_->sizes = outer;
  state_->is_body = true;
  state_->is_bound = false;
}

void Executor::bind() { state_->bind(); }

void Executor::run() {
  state_->run(state_->stages, [](const Stage&, const auto& work) { work(); });
}

std::vector<double> Executor::run_timed() {
  std::vector<double> seconds;
  state_->run(state_->single_steps(),
              [&](const Stage&, const auto& work) { seconds.push_back(state_->stream.time(work)); });
  return seconds;
}

void Executor::run_observed(const std::function<void(const PlannedStep&, const std::vector<Tensor>&)>& observe) {
  State& state = *state_;
  state.run(state.single_steps(), [&](const Stage& stage, const auto& work) {
    work();
    state.stream.wait();
    Tensors results;
    for (const Operand& output : stage.first->step.outputs) {
      results.push_back(
          state.workspace.read(output, state.sizes).cast(state.plan.buffers[output.buffer].value.dtype()).clone());
    }
    observe(*stage.first, results);
  });
}

const SizeValues& Executor::sizes() const { return state_->sizes; }

std::optional<Shape> Executor::output_shape(size_t index) const {
  if (!state_->is_bound || (!state_->has_run && state_->depends_on_data(index))) return std::nullopt;
  return evaluate(state_->output_dims(index), state_->sizes);
}

const void* Executor::output_address(size_t index) const {
  return state_->workspace.address(state_->plan.outputs.at(index));
}

Tensor Executor::output_view(size_t index) const {
  require(state_->has_run, "there are no outputs, since no run has succeeded");
  return state_->workspace.view(state_->plan.outputs.at(index), evaluate(state_->output_dims(index), state_->sizes));
}

Tensor Executor::output(size_t index) {
  const Tensor view = output_view(index);
  state_->stream.wait();
  if (is_object(view.dtype())) return view.clone();
  Tensor copy = Tensor::uninitialized(view.dtype(), view.shape());
  if (copy.count() > 0) state_->stream.download(copy.data(), view.data(), copy.bytes());
  return copy;
}

}  // namespace camshaft
