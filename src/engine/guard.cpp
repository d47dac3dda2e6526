#include "engine/guard.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "cpu/backend.h"
#include "engine/narrow.h"
#include "engine/simulation.h"
#include "graph/weight.h"
#include "plan/jobs.h"
#include "plan/weights.h"
#include "reference/difference.h"

namespace camshaft {
namespace {

/// The share of the tolerance that the samples may use. The rest is for other inputs, and for kernels' own rounding.
constexpr double aim = 0.8;

Widenings pinned_nodes(const ModelSource& source, const std::vector<std::string>& patterns) {
  Widenings widenings;
  for (const std::string& pattern : patterns) {
    std::vector<Origin> nodes = source.nodes();
    std::erase_if(nodes, [&](const Origin& node) {
      return node.name != pattern && fnmatch(pattern.c_str(), node.name.c_str(), 0) != 0;
    });
    require(!nodes.empty(), "no node's whole name matches \"{}\", so none can be kept in fp32; * stands for any text",
            pattern);
    widen(widenings, nodes, {Precision::fp32, Precision::fp32, format("it matches \"{}\"", pattern)});
  }
  return widenings;
}

struct Trial {
  Widenings widenings;
  double error = 0;  ///< The largest of any output's, for any sample.
};

class Guard {
 public:
  Guard(const PortableModel& model, const ModelSource& source, std::shared_ptr<Backend> backend,
        const BuildOptions& options)
      : backend_(std::move(backend)),
        host_(make_cpu_backend(options.threads)),
        options_(options),
        precision_(model.precision),
        target_(aim * options.tolerance) {
    for (const auto& inputs : options.samples) {
      try {
        samples_.push_back(make_sample(model, source, inputs));
      } catch (const Error& error) {
        fail(error.kind(), format("sample {}: {}", samples_.size() + 1, error.what()));
      }
    }
  }

  /// Tries ever slower remedies. bf16 has the range of f32 at the speed of fp16, but fewer digits than either.
  Trial run(const Widenings& pinned) {
    Trial trial = cure_overflows(pinned, Precision::bf16);
    if (trial.error > target_ && trial.widenings != pinned) trial = cure_overflows(pinned, Precision::fp32);
    return trial.error > target_ ? cure_losses(trial.widenings) : trial;
  }

 private:
  struct Sample {
    std::shared_ptr<Graph> graph;
    Tensors inputs, expected;
  };

  Sample make_sample(const PortableModel& model, const ModelSource& source,
                     const std::map<std::string, Tensor>& inputs) const {
    const GivenInputs given = arrange_inputs(model.inputs, inputs);
    SizeValues sizes;
    const auto serves = [&](const Variant& variant) {
      return guards_hold(variant, model.inputs, given.samples, sizes);
    };
    const auto found = std::ranges::find_if(model.variants, serves);
    const std::optional<Variant> variant = found != model.variants.end() ? *found : make_variant(source, given.samples);
    if (!variant) unsupported("a rank or an axis in the model depends on values that are not known before it runs");
    return {variant->graph, given.tensors, Simulation(*variant->graph, host_, {}, host_).run(given.tensors)};
  }

  Simulation simulate(const Sample& sample, const Widenings& widenings) {
    // How many it will take is not known beforehand.
    if (options_.progress) options_.progress("guarding the precision", 1 - std::exp(-0.2 * simulations_++));
    return {*sample.graph, backend_, {.precision = precision_, .widenings = widenings}, host_};
  }

  static double error_of(Simulation& simulation, const Sample& sample) try {
    const Tensors outputs = simulation.run(sample.inputs);
    double error = 0;
    for (size_t i = 0; i < outputs.size(); ++i) error = std::max(error, compare(outputs[i], sample.expected[i]).error);
    return error;
  } catch (const Error& error) {
    // Rounding has led an index or a size astray, since the sample runs in fp32.
    if (error.kind() != ErrorKind::invalid) throw;
    return INFINITY;
  }

  /// Keeps the results that overflow fp16 in `storage`, and has products multiply such numbers in bf16.
  Trial cure_overflows(Widenings widenings, Precision storage) {
    for (;;) {
      double error = 0;
      std::vector<Simulation::Overflow> overflows;
      for (const Sample& sample : samples_) {
        Simulation simulation = simulate(sample, widenings);
        error = std::max(error, error_of(simulation, sample));
        std::ranges::copy(simulation.overflows(), std::back_inserter(overflows));
      }
      std::ranges::stable_sort(overflows, std::greater(), &Simulation::Overflow::largest);
      // Results go first: a norm of one that is kept in f32 is no longer folded, which spares the products after it.
      if (!widen_all(widenings, overflows, false, storage) && !widen_all(widenings, overflows, true, Precision::bf16))
        return {widenings, error};
    }
  }

  static bool widen_all(Widenings& widenings, const std::vector<Simulation::Overflow>& overflows, bool factors,
                        Precision beyond_fp16) {
    bool changed = false;
    for (const Simulation::Overflow& overflow : overflows) {
      if (overflow.is_factor != factors) continue;
      Widening more{.reason = format("its {} reaches {:.2g}", factors ? "input" : "result", overflow.largest)};
      (factors ? more.arithmetic : more.results) =
          overflow.precision == Precision::fp16 ? beyond_fp16 : Precision::fp32;
      changed |= widen(widenings, overflow.origins, more);
    }
    return changed;
  }

  /// The steps, with those that add the most error first.
  std::vector<Simulation::Loss> rank_steps(const Widenings& widenings) {
    std::vector<Simulation::Loss> losses;
    for (const Sample& sample : samples_)
      std::ranges::move(simulate(sample, widenings).losses(sample.inputs), std::back_inserter(losses));
    std::ranges::stable_sort(losses, std::greater(), &Simulation::Loss::error);
    return losses;
  }

  /// Widens the fewest of the worst steps that will do: to tf32, which is far quicker, if that is enough.
  Trial cure_losses(const Widenings& start) {
    const std::vector<Simulation::Loss> steps = rank_steps(start);
    const auto widen_worst = [&](size_t count, Precision arithmetic) {
      Widenings widenings = start;
      for (const auto& [origins, error] : std::span(steps).first(count))
        widen(widenings, origins, {arithmetic, Precision::fp32, format("it adds an error of {:.2g}", error)});
      return cure_overflows(std::move(widenings), Precision::fp32);
    };
    Precision arithmetic = Precision::tf32;
    Trial best{.error = INFINITY};
    if (precision_ != arithmetic && backend_->supports(arithmetic)) best = widen_worst(steps.size(), arithmetic);
    if (best.error > target_) best = widen_worst(steps.size(), arithmetic = Precision::fp32);

    // Few steps are to blame as a rule, so the count doubles from one before the gap is halved.
    for (size_t too_few = 0, enough = steps.size(); best.error <= target_ && too_few + 1 < enough;) {
      const size_t count = std::clamp(2 * too_few, size_t{1}, (too_few + enough) / 2);
      Trial trial = widen_worst(count, arithmetic);
      (trial.error > target_ ? too_few : enough) = count;
      if (enough == count) best = std::move(trial);
    }
    return best;
  }

  std::shared_ptr<Backend> backend_, host_;
  const BuildOptions& options_;
  Precision precision_;
  double target_;
  std::vector<Sample> samples_;
  int simulations_ = 0;
};

/// At least the largest finite magnitude in a weights-only value, without the work of folding large weights.
class WeightBounds {
 public:
  double of(Value value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    const double bound = compute(value);
    return known_[value] = bound;
  }

 private:
  double compute(Value value) {
    const Node& node = value.node();
    if (const auto* parameter = node.as<Parameter>()) return largest_finite(parameter->weight->read_stored());
    if (node.as<Elementwise>() != nullptr && node.as<Elementwise>()->function == Function::mul)
      return of(node.inputs[0]) * of(node.inputs[1]);
    if (node.op_class() != OpClass::view && node.as<Concat>() == nullptr && node.as<Cast>() == nullptr)
      return largest_finite(evaluate_weight(value, value.dtype()));
    double bound = 0;
    for (const Value input : node.inputs) bound = std::max(bound, of(input));
    return bound;
  }

  ValueMap<double> known_;  // since the paths to a value may double with every node
};

}  // namespace

Widenings guard_precision(const PortableModel& model, const ModelSource& source,
                          const std::shared_ptr<Backend>& backend, const BuildOptions& options,
                          std::vector<std::string>& notes) {
  require(options.tolerance >= 0, "the tolerance cannot be {}", options.tolerance);
  Widenings pinned = pinned_nodes(source, options.keep_fp32);
  if (options.samples.empty()) return pinned;
  if (model.precision == Precision::fp32 || !backend->supports(model.precision)) {
    notes.emplace_back("the samples were not used, as nothing is reduced in precision");
    return pinned;
  }
  Trial trial = Guard(model, source, backend, options).run(pinned);
  notes.push_back(format("on the samples, the outputs are estimated to differ from fp32 by {:.2g}", trial.error));
  if (trial.error > options.tolerance)
    log(LogLevel::warning, "no wider steps bring the samples' error within the tolerance of {}", options.tolerance);
  return std::move(trial.widenings);
}

bool widen_for_weights(const Plan& plan, Widenings& widenings) {
  bool changed = false;
  std::vector<std::pair<const Step*, Value>> factors;
  for (const auto& planned : plan.steps) {
    const Step& step = planned->step;
    for (const auto& body : planned->bodies) changed |= widen_for_weights(*body, widenings);
    for (size_t i = 0; step.precision == Precision::fp16 && i < step.inputs.size(); ++i) {
      if (!is_factor(*step.anchor, i) || step.inputs[i].buffer < 0) continue;
      const Buffer& buffer = plan.buffers[step.inputs[i].buffer];
      if (buffer.role == Buffer::Role::weight && buffer.value.dtype() == DType::f32)
        factors.emplace_back(&step, buffer.value);
    }
  }
  if (factors.empty()) return changed;

  const double highest = highest_float(DType::f16);
  std::vector<double> bounds(factors.size());
  run_jobs(factors.size(), [&](size_t i) { bounds[i] = WeightBounds().of(factors[i].second); });
  for (size_t i = 0; i < factors.size(); ++i) {
    const auto& [step, weight] = factors[i];
    const double largest = bounds[i] > highest ? largest_finite(evaluate_weight(weight, DType::f32)) : bounds[i];
    if (largest <= highest) continue;
    const Precision arithmetic = largest <= highest_float(DType::bf16) ? Precision::bf16 : Precision::fp32;
    const std::string reason = format("its weights reach {:.2g}", largest);
    changed |= widen(widenings, step->anchor->origins, {.arithmetic = arithmetic, .reason = reason});
    widen(widenings, step->nodes.back()->origins, {.results = Precision::fp32, .reason = reason});
    log(LogLevel::warning, "{} computes in {}, as {}: give samples to see whether its results fit fp16",
        describe(*step->anchor), arithmetic, reason);
  }
  return changed;
}

std::vector<std::string> widened_steps(const CompiledModel& compiled) {
  std::vector<std::string> lines;
  std::set<std::string> seen;
  if (compiled.precision() == Precision::fp32) return lines;
  for (const auto& variant : compiled.variants()) {
    for_each_step(*variant->plan, [&](const PlannedStep& planned) {
      const Step& step = planned.step;
      std::string reason;
      for (size_t i = 0; i < step.nodes.size() && reason.empty(); ++i)
        reason = widening_of(variant->widenings, step.nodes[i]->origins).reason;
      if (reason.empty() || step.outputs.empty()) return;
      const Node& node = step.anchor != nullptr ? *step.anchor : *step.nodes.back();
      const std::string work = is_product(node) ? format("multiplies in {} and ", step.precision) : "";
      std::string line = format("{} {}writes {}, as {}", describe(node), work, step.outputs[0].dtype, reason);
      if (seen.insert(line).second) lines.push_back(std::move(line));
    });
  }
  return lines;
}

}  // namespace camshaft
