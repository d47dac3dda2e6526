// A plan: a graph lowered for one device into steps, buffers and prepared kernels.
#pragma once

#include "plan/backend.h"

namespace camshaft {

/// The tactic chosen for each kind of step: device identity and step signature, to the tactic's name. An engine
/// records its own choices in this form, and a timing cache is the union of many.
using Choices = std::map<std::string, std::string>;

class WeightCache;
/// Holds weights on a device, so that the plans of one engine share them.
std::shared_ptr<WeightCache> make_weight_cache(std::shared_ptr<Backend> backend);

/// An output that is a `Concat`, along the first axis, of an input and new rows. Only the rows are written, straight
/// after the input, whose memory must have room for them. That buffer holds both, in a type that the plan chooses.
struct Append {
  size_t input = 0, output = 0;
};

/// The least precision that a node may have. fp16 is the narrowest, and so asks for nothing.
struct Widening {
  Precision arithmetic = Precision::fp16;  ///< Of its work, and so of its inputs.
  Precision results = Precision::fp16;
  std::string reason;

  bool operator==(const Widening& other) const { return arithmetic == other.arithmetic && results == other.results; }
};
/// By the names of the model's nodes, which outlast rewrites and hold for every variant.
using Widenings = std::map<std::string, Widening>;

struct PlanOptions {
  /// Reduces f32 work to this. The back end must support it. Work in other types keeps them.
  Precision precision = Precision::fp32;
  Widenings widenings;  ///< The exceptions to that.
  /// Values of the inputs' symbols to choose tactics for. Each is completed with usual sizes; none means the usual.
  std::vector<SizeValues> tuning_sizes;
  /// Steps found here are not timed.
  Choices known_choices;
  /// Whether to time the other steps' tactics on the device, rather than trust their estimates.
  bool time_tactics = false;
  /// For tests: where a step has tactics whose names contain this, only those are considered.
  std::string forced_tactic;
  /// Told the stage's name and how much of it is done, from 0 to 1. May be empty.
  std::function<void(std::string_view stage, double done)> progress;
  std::vector<Append> appends;
};

struct Buffer {
  enum class Role : uint8_t { input, output, weight, temporary };
  Role role = Role::temporary;
  Value value;  ///< What it holds, densely.
  DType dtype = DType::f32;
  /// Buffers that are never live together share a slot of memory. -1 for weights.
  int slot = -1;
  std::shared_ptr<const void> resident;  ///< A weight's memory on the device, if a kernel reads it unpacked.
  Tensor host;                           ///< A weight's values, if the host reads them.
};

struct Plan;

struct PlannedStep {
  enum class Runner : uint8_t {
    kernel,
    reference,  ///< A fallback: the anchor runs on the host, in the reference evaluator.
    host,       ///< What belongs on the host: reading sizes, moving containers' items, and custom operators.
    control,    ///< An `If` or `Loop`, whose subgraphs are `bodies`.
  };
  struct Choice {
    std::string tactic;
    std::shared_ptr<const Kernel> kernel;
    double work = 0;  ///< The step's size where this was chosen. Binding takes the choice whose size is nearest.
  };

  Step step;
  Runner runner = Runner::kernel;
  std::vector<Choice> choices;  ///< One for each tuning size.
  std::vector<std::unique_ptr<Plan>> bodies;

  const Choice& choice_for(const SizeValues& sizes) const;
};

struct Plan {
  std::shared_ptr<Backend> backend;
  std::shared_ptr<Graph> graph;  ///< The plan's own copy, with what the device lacks decomposed.
  std::vector<Buffer> buffers;
  std::vector<int> inputs, outputs;  ///< Their buffers, which have the graph's own types.
  std::vector<Append> appends;       ///< The exceptions to that. Such an output's buffer is that of the new rows.
  std::vector<std::unique_ptr<PlannedStep>> steps;
  int slot_count = 0;
  std::vector<SizeValues> tuning_sizes;  ///< As completed.
  Choices choices;                       ///< Those of this plan and its bodies.
};

std::shared_ptr<const Plan> make_plan(const Graph& graph, const std::shared_ptr<Backend>& backend, WeightCache& weights,
                                      const PlanOptions& options);

/// Calls `visit` for each step of a plan and of its bodies.
void for_each_step(const Plan& plan, const std::function<void(const PlannedStep&)>& visit);

}  // namespace camshaft
