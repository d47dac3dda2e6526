// A wrong answer has one of three causes, which are told apart in turn:
//  - a rewrite, if the reference evaluator gets it from the engine's graph too;
//  - a kernel, if a step is wrong for the very inputs that it was given;
//  - rounding, if small errors only add up.
#include "engine/verify.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "engine/inspect.h"
#include "engine/narrow.h"
#include "engine/simulation.h"
#include "plan/executor.h"
#include "reference/difference.h"

namespace camshaft {
namespace {

using NamedTensors = std::map<std::string, Tensor>;

/// A context's first run draws its random numbers with this.
constexpr uint64_t first_seed = 1;
/// Of a loop that is wrong, so many iterations are looked into.
constexpr int64_t max_iterations = 64;

// ---- What counts as wrong ----

/// One wrong element hardly moves the norm of a large tensor.
double error_of(const Difference& difference) { return std::max(difference.error, difference.largest); }

bool quantizes(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const auto& node) {
    return node->template as<Quantize>() != nullptr ||
           std::ranges::any_of(subgraphs(*node), [](const auto& subgraph) { return quantizes(*subgraph); });
  });
}

class Tolerance {
 public:
  Tolerance(const VerifyOptions& options, std::string_view precision, const Graph& graph)
      : given_(options.tolerance), least_(options.expected.empty() ? 1e-4 : 1e-3) {  // as ONNX's own tests allow
    require(given_.value_or(0) >= 0, "the tolerance cannot be {}", given_.value_or(0));
    if (precision == "fp16" || precision == "tf32") rounding_ = 1e-2;
    // Quantising turns the least difference into a whole level now and then.
    if (precision == "bf16" || quantizes(graph)) rounding_ = 5e-2;
  }

  double of(const Tensor& tensor) const {
    const DType dtype = tensor.dtype();
    if (given_) return *given_;
    if (is_container(dtype) && tensor.count() > 0) return of(tensor.values<Tensor>()[0]);
    if (!is_floating(dtype)) return rounding_;
    return std::max(rounding_, bits_of(dtype) >= 32 ? least_ : (dtype == DType::f16 ? 1e-2 : 5e-2));
  }

  bool allows(const Tensors& found, const Tensors& expected) const {
    return std::ranges::equal(found, expected,
                              [&](const Tensor& a, const Tensor& b) { return error_of(compare(a, b)) <= of(b); });
  }

 private:
  std::optional<double> given_;
  double least_, rounding_ = 0;
};

// ---- Steps ----

struct Finding {
  const PlannedStep* step = nullptr;
  std::string value;  ///< The model's name for it, if it has one.
  Difference difference;
  bool overflows = false;
};

/// Runs a plan a step at a time, and compares each result both with what the step's own inputs imply and with the
/// model's value of the same name.
class StepChecker {
 public:
  StepChecker(const Plan& plan, const Tolerance& tolerance, const NamedTensors& right)
      : plan_(plan), tolerance_(tolerance), right_(right), stream_(plan.backend->create_stream()) {
    const auto add = [&](const std::string& name, Value value) {
      if (right.contains(name)) named_[behind_views(value)].emplace_back(name, value);
    };
    for (const auto& node : plan.graph->nodes()) {
      for (const Value result : node->results()) add(result.name(), result);
    }
    for (const Output& output : plan.graph->outputs()) add(output.name, output.value);
  }

  /// `outer` has the sizes around a subgraph's plan.
  Tensors run(const Tensors& inputs, const SizeValues& outer = {}) {
    Executor executor(plan_, *stream_);
    executor.enter(outer);
    observed_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
      executor.set_input(i, inputs[i]);
      observed_[plan_.graph->inputs()[i]] = inputs[i];
    }
    executor.run_observed([&](const PlannedStep& planned, const Tensors& results) {
      evaluation_.sizes = executor.sizes();
      computed_.clear();
      for (size_t i = 0; i < results.size(); ++i)
        check(planned, plan_.buffers[planned.step.outputs[i].buffer], results[i]);
    });
    Tensors outputs;
    for (size_t i = 0; i < plan_.outputs.size(); ++i) outputs.push_back(executor.output(i));
    return outputs;
  }

  std::optional<Finding> wrong_by_itself, wrong_for_model;  // the first of each

 private:
  /// What was observed of a value, or else what follows from that.
  Tensor get(Value value) {
    if (const auto found = observed_.find(value); found != observed_.end()) return found->second;
    const Node& node = value.node();
    if (!computed_.contains(&node)) {
      const Tensors inputs = inputs_of(node);
      Evaluation evaluation = evaluation_;
      computed_[&node] = evaluate_planned(*plan_.backend, node, inputs, evaluation);
    }
    return computed_[&node][value.index()];
  }

  Tensors inputs_of(const Node& node) {
    Tensors inputs;
    for (const Value input : node.inputs) inputs.push_back(get(input));
    return inputs;
  }

  void check(const PlannedStep& planned, const Buffer& buffer, const Tensor& found) {
    if (!wrong_by_itself) check_by_itself(planned, buffer, found);
    observed_.emplace(buffer.value, found);
    computed_.clear();
    for (const auto& [name, value] : named_[behind_views(buffer.value)]) {
      if (wrong_for_model) return;
      const Difference difference = compare(get(value), right_.at(name));
      if (error_of(difference) > tolerance_.of(right_.at(name))) wrong_for_model = {&planned, name, difference};
    }
  }

  void check_by_itself(const PlannedStep& planned, const Buffer& buffer, const Tensor& found) {
    const Tensor expected = get(buffer.value);
    const Difference difference = compare(found, expected);
    if (error_of(difference) <= tolerance_.of(expected)) return;
    if (planned.runner == PlannedStep::Runner::control) wrong_by_itself = check_bodies(planned);
    const bool overflows = buffer.dtype == DType::f16 && largest_finite(expected) > highest_float(DType::f16);
    if (!wrong_by_itself) wrong_by_itself = {&planned, buffer.value.name(), difference, overflows};
  }

  std::optional<Finding> check_bodies(const PlannedStep& planned) {
    const NamedTensors nothing;
    const Tensors inputs = inputs_of(*planned.step.anchor);
    const auto* loop = planned.step.as<Loop>();
    const int64_t first = to_ints(inputs[0])[0];  // a loop's limit, or a branch's condition
    StepChecker body(*planned.bodies[loop != nullptr || first != 0 ? 0 : 1], tolerance_, nothing);
    Tensors arguments(inputs.begin() + 1, inputs.end());
    if (loop == nullptr) body.run(arguments, evaluation_.sizes);
    bool goes_on = loop != nullptr && to_ints(inputs[1])[0] != 0;
    for (int64_t i = 0; goes_on && i < std::min(first, max_iterations) && !body.wrong_by_itself; ++i) {
      arguments[0] = Tensor::of<int64_t>({}, {i});
      const Tensors results = body.run(arguments, evaluation_.sizes);
      goes_on = to_ints(results[0])[0] != 0;
      std::copy_n(results.begin() + 1, loop->carried, arguments.begin() + 1);
    }
    return body.wrong_by_itself;
  }

  const Plan& plan_;
  const Tolerance& tolerance_;
  const NamedTensors& right_;
  std::unique_ptr<Stream> stream_;
  Evaluation evaluation_{.random_seed = first_seed};
  ValueMap<std::vector<std::pair<std::string, Value>>> named_;  // each value's views, by the model's names for them
  ValueMap<Tensor> observed_;
  std::unordered_map<const Node*, Tensors> computed_;  // for the present step
};

// ---- The diagnosis ----

template <class Nodes>
std::string nodes_text(const Nodes& nodes) {
  std::vector<std::string> names;
  names.reserve(nodes.size());
  for (const auto& node : nodes) names.push_back(format("\"{}\" ({})", node.name, node.kind));
  return names.empty() ? "none" : join(names);
}

class Verifier {
 public:
  Verifier(const Engine& engine, CompiledModel& compiled, const NamedTensors& inputs, const VerifyOptions& options,
           const Optimizer& optimizer)
      : engine_(engine),
        compiled_(compiled),
        optimizer_(optimizer),
        given_(arrange_inputs(compiled.model().inputs, inputs)),
        variant_(compiled.variant_for(given_.samples, sizes_)),
        tolerance_(options, engine.summary().precision, *variant_->variant.graph) {}

  Verification run(const NamedTensors& inputs, const Tensors& given) {
    const std::vector<TensorInfo>& outputs = engine_.outputs();
    require(given.empty() || given.size() == outputs.size(), "the model has {} outputs, but {} are expected",
            outputs.size(), given.size());
    Context context = engine_.create_context();
    for (const auto& [name, tensor] : inputs) context.set_input(name, tensor);
    context.run();
    const Tensors expected = given.empty() ? reference(*source_graph()) : given;

    Verification result{.matches = true};
    Tensors found;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Difference difference = compare(found.emplace_back(context.output(outputs[i].name)), expected[i]);
      const double error = result.errors.emplace_back(error_of(difference)), allowed = tolerance_.of(expected[i]);
      result.matches &= error <= allowed;
      result.report += error <= allowed ? format("{}: error {:.2g}, within {}\n", outputs[i].name, error, allowed)
                                        : format("{}: error {:.2g}, beyond {}: {}\n", outputs[i].name, error, allowed,
                                                 difference.worst);
    }
    if (!result.matches) result.report += diagnose(found);
    return result;
  }

 private:
  std::shared_ptr<Graph> source_graph() const {
    const std::shared_ptr<Graph> graph = compiled_.import_source(given_.samples);
    return graph ? graph : clone(*variant_->variant.graph);
  }

  Tensors reference(const Graph& graph, Evaluation evaluation = {}) const {
    evaluation.random_seed = first_seed;
    return evaluate(graph, given_.tensors, evaluation);
  }

  /// Fills in the model's outputs, and the values that it has names for.
  void evaluate_model() {
    const std::shared_ptr<Graph> graph = source_graph();
    const ValueSet weights = find_weights(*graph);
    const auto keep = [&](const Node& node, const Tensors& inputs, Evaluation& evaluation) {
      Tensors results = evaluate(node, inputs, evaluation);
      for (const Value result : node.results()) {
        if (node.graph == graph.get() && !result.name().empty() && !weights.contains(result))
          right_values_[result.name()] = results[result.index()];
      }
      return results;
    };
    right_outputs_ = reference(*graph, {.intercept = keep});
    for (size_t i = 0; i < right_outputs_.size(); ++i) right_values_[graph->outputs()[i].name] = right_outputs_[i];
  }

  bool is_right(const Graph& graph) const try {
    return tolerance_.allows(reference(graph), right_outputs_);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid) throw;
    return false;
  }

  /// Bisects the rewrites, after any number of which the graph ought to be right.
  std::string blame_rewrite() const {
    std::shared_ptr<Graph> graph = source_graph();
    const std::vector<AppliedRewrite> rewrites = optimizer_(*graph, {});
    if (is_right(*graph)) return "the engine's graph is wrong, but this release's rewrites are not: build it again";
    int64_t right = 0, wrong = std::ssize(rewrites);
    while (right + 1 < wrong) {
      const int64_t count = (right + wrong) / 2;
      graph = source_graph();
      optimizer_(*graph, {.rewrite_limit = count});
      (is_right(*graph) ? right : wrong) = count;
    }
    return format("rewrite {} of {}, {}, applied to {}; CAMSHAFT_REWRITE_LIMIT={} stops before it", wrong,
                  rewrites.size(), rewrites.at(right).rule, nodes_text(rewrites.at(right).origins), right);
  }

  /// The step's number and description, as `Engine::inspect` gives them.
  std::pair<size_t, StepInfo> inspect(const PlannedStep* step) const {
    std::vector<const PlannedStep*> steps;
    for_each_step(*variant_->plan, [&](const PlannedStep& planned) { steps.push_back(&planned); });
    const size_t number = std::ranges::find(steps, step) - steps.begin();
    return {number, inspect_plan(compiled_, *variant_->plan, sizes_).steps.at(number)};
  }

  std::string describe(const Finding& finding, const std::string& cause) const {
    const auto [number, step] = inspect(finding.step);
    return format(
        "the first step that goes wrong is step {}, {}\n  nodes   {}\n  tactic  {}, in {}\n"
        "  error   {:.2g}{}: {}\n  cause   {}\n",
        number, step.kind, nodes_text(step.nodes), step.tactic, step.precision, error_of(finding.difference),
        finding.value.empty() ? "" : format(" in \"{}\"", finding.value), finding.difference.worst, cause);
  }

  std::string diagnose(const Tensors& found) {
    evaluate_model();
    if (tolerance_.allows(found, right_outputs_)) {
      return "the reference evaluator agrees with the engine, so no step or rewrite is at fault: the expected outputs "
             "are wrong, or the model is read wrongly\n";
    }
    StepChecker steps(*variant_->plan, tolerance_, right_values_);
    const Tensors stepwise = steps.run(given_.tensors);
    if (!is_right(*variant_->variant.graph)) {
      const std::string cause = blame_rewrite();
      return steps.wrong_for_model ? describe(*steps.wrong_for_model, cause) : format("cause: {}\n", cause);
    }
    if (const std::optional<Finding>& finding = steps.wrong_by_itself) {
      return describe(*finding, finding->overflows
                                    ? "its result overflows f16; building with samples guards against that"
                                    : "the step itself, whose result does not follow from its inputs");
    }
    if (tolerance_.allows(stepwise, right_outputs_) || !steps.wrong_for_model)
      return "the steps are right one at a time, and so go wrong only when they run together\n";
    return describe(*steps.wrong_for_model, "rounding: each step is within the tolerance, but their errors add up");
  }

  const Engine& engine_;
  CompiledModel& compiled_;
  const Optimizer& optimizer_;
  GivenInputs given_;
  SizeValues sizes_;
  std::shared_ptr<const PlannedVariant> variant_;
  Tolerance tolerance_;
  Tensors right_outputs_;
  NamedTensors right_values_;
};

}  // namespace

Verification verify_engine(const Engine& engine, CompiledModel& compiled, const std::map<std::string, Tensor>& inputs,
                           const VerifyOptions& options, const Optimizer& optimizer) {
  return Verifier(engine, compiled, inputs, options, optimizer).run(inputs, options.expected);
}

}  // namespace camshaft
