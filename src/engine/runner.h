// The work of a context: it holds the caller's bindings, picks the variant that suits them, and runs its plan.
#pragma once

#include "engine/engine_state.h"
#include "engine/tied_state.h"

namespace camshaft {

/// Inputs and outputs go by their place in the model's declarations. Used by one thread at a time.
class Runner {
 public:
  /// The engine outlives the runner.
  explicit Runner(const Engine::State& engine);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  size_t input_index(std::string_view name) const;
  size_t output_index(std::string_view name) const;

  void set_input(size_t index, const Tensor& tensor, Location location);
  void clear_inputs();
  void set_output(size_t index, void* data, size_t bytes, Location location);
  void tie(size_t output, size_t input);
  void set_stream(void* stream);
  void set_seed(uint64_t seed) { seed_ = seed; }

  void enqueue();
  void wait();
  double time_run();
  Inspection profile();

  std::optional<Shape> output_shape(size_t index);
  Tensor output(size_t index);
  void copy_output(size_t index, void* data, size_t bytes, Location location);

 private:
  struct InputBinding {
    Tensor tensor;
    Memory memory = Memory::host;
    Tensor resident;              ///< A copy on the device, for timed runs.
    std::optional<size_t> state;  ///< The place in `states_` of a tied input, which has no tensor here.
  };
  struct OutputBinding {
    void* data = nullptr;
    size_t bytes = 0;
    Memory memory = Memory::host;
    std::optional<size_t> state;
  };
  struct VariantExecutor {
    std::shared_ptr<const PlannedVariant> variant;
    TiedPlan tied;
    std::unique_ptr<Executor> executor;
  };
  enum class Feed : uint8_t { as_bound, resident };

  const PortableModel& model() const { return compiled_->model(); }
  Memory memory_for(Location location, const Declaration& declared) const;
  Tensor read_input(size_t index);
  void complete_inputs();
  void follow_refit();
  Executor& executor_for(const std::shared_ptr<const PlannedVariant>& variant);
  /// The executor for the present inputs, with them and the outputs bound. It gives up the last run's outputs.
  Executor& prepare(Feed feed);
  /// Prepares a run, has `start` put it on the stream, and advances the states.
  template <class Start>
  void run(Feed feed, Start start);

  /// Turns a tied input's tensor into its state.
  void take_as_state(size_t index);
  void sample_states();
  /// Whatever may wait for the stream may be the one to learn that a run has failed, and so goes through this.
  template <class Work>
  auto rolling_back_on_error(Work work);

  const Engine::State& engine_;
  std::shared_ptr<CompiledModel> compiled_;
  std::unique_ptr<Stream> stream_;
  std::vector<InputBinding> inputs_;
  std::vector<OutputBinding> outputs_;
  Samples samples_;              // of `inputs_`
  bool inputs_changed_ = false;  // since `prepare`
  bool is_pending_ = false;      // whether a run has been enqueued since `wait`
  std::vector<TiedState> states_;
  SizeValues sizes_;
  uint64_t seed_ = 0;                       // of the next run, whichever executor takes it
  std::vector<VariantExecutor> executors_;  // the most recently used first
  Executor* last_run_ = nullptr;            // null if there are no outputs to read
};

}  // namespace camshaft
