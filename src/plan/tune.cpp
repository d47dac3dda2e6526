#include "plan/tune.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <thread>

#include "base/error.h"
#include "camshaft/cancel.h"
#include "plan/custom.h"
#include "plan/executor.h"
#include "plan/hash.h"
#include "plan/jobs.h"
#include "plan/weights.h"
#include "reference/evaluate.h"

namespace camshaft {
namespace {

using Choice = PlannedStep::Choice;
using Runner = PlannedStep::Runner;

/// A tactic whose estimate is this many times the best one's is not worth timing.
constexpr double max_cost_ratio = 2;

/// Notes which of a step's operands its kernel packs.
class Packer : public WeightPacker {
 public:
  Packer(const Plan& plan, WeightCache& weights) : plan_(plan), weights_(weights) {}

  std::shared_ptr<const void> pack(const Operand& operand, const Packing& packing) override {
    if (!operand.is_weight) internal_error("a kernel packs an operand that is not a weight");
    packed.push_back(&operand);
    return weights_.pack(plan_.buffers[operand.buffer].value, operand, packing);
  }

  std::vector<const Operand*> packed;

 private:
  const Plan& plan_;
  WeightCache& weights_;
};

/// Steps that do the same work, and so share a choice.
struct Family {
  std::string key;
  std::vector<PlannedStep*> steps;
  std::vector<std::string> candidates;  // the best estimate first
  size_t best = 0;
  bool is_measured = false;  // now, or when the choice was recorded
};

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double weight_count(const Step& step) {
  double count = 0;
  for (const Operand* operand : step.operands()) count += operand->is_weight ? estimated_count(operand->shape, {}) : 0;
  return count;
}

/// Inputs that any model accepts, as a rule: small floats, and zeros, which are valid indices.
Tensor sample_input(const Type& type, const SizeValues& sizes) {
  Tensor tensor(is_floating(type.dtype) ? DType::f32 : type.dtype, evaluate(type.shape, sizes));
  if (!is_floating(type.dtype)) return tensor;
  uint64_t index = 0;
  for (float& x : tensor.values<float>()) x = random_uniform(0, 0, index++);
  return tensor.cast(type.dtype);
}

class Tuner {
 public:
  Tuner(Plan& plan, WeightCache& weights, const PlanOptions& options)
      : plan_(plan), backend_(*plan.backend), weights_(weights), options_(options) {}

  void run() {
    for (const auto& planned : plan_.steps) {
      if (planned->runner == Runner::kernel)
        tactics_[planned.get()] = offered_tactics(planned->step);
      else
        keep_on_host(*planned);
    }
    std::unordered_map<PlannedStep*, std::vector<Choice>> chosen;
    for (const SizeValues& sizes : plan_.tuning_sizes) {
      families_ = find_families(sizes);
      if (options_.time_tactics) time_families(sizes);
      prepare_in_parallel();
      for (const Family& family : families_) {
        if (family.is_measured) plan_.choices[family.key] = family.candidates[family.best];
        for (PlannedStep* planned : family.steps) {
          Choice choice = prepare(*planned, family.candidates[family.best]);
          choice.work = estimated_count(planned->step.outputs[0].shape, sizes);
          chosen[planned].push_back(std::move(choice));
        }
      }
    }
    for (auto& [planned, choices] : chosen) planned->choices = std::move(choices);
  }

 private:
  void report(std::string_view stage, size_t done, size_t all) const {
    CancelScope::check();
    if (options_.progress) options_.progress(stage, static_cast<double>(done) / static_cast<double>(all));
  }

  std::vector<Tactic> offered_tactics(const Step& step) {
    std::vector<Tactic> tactics = backend_.tactics(step);
    if (tactics.empty()) internal_error("the back end no longer offers a tactic for {}", kind_of(step));
    // "#7" takes each step's tactic of that number, counting round and round, so that a test can try them all in turn.
    if (options_.forced_tactic.starts_with('#'))
      return {tactics[std::strtoull(options_.forced_tactic.c_str() + 1, nullptr, 10) % tactics.size()]};
    const std::string& forced = options_.forced_tactic;
    // One tactic's whole name may be a part of another's.
    const bool is_whole = std::ranges::count(tactics, forced, &Tactic::name) > 0;
    const auto is_forced = [&](const Tactic& tactic) {
      return is_whole ? tactic.name == forced : tactic.name.find(forced) != std::string::npos;
    };
    if (std::ranges::any_of(tactics, is_forced)) std::erase_if(tactics, std::not_fn(is_forced));
    return tactics;
  }

  void make_resident(int index) {
    Buffer& buffer = plan_.buffers[index];
    if (buffer.role != Buffer::Role::weight) return;
    std::shared_ptr<const void> memory = weights_.resident(buffer.value, buffer.dtype);
    const std::lock_guard lock(mutex_);
    buffer.resident = std::move(memory);
  }

  /// Gives a step that the host runs its weights.
  void keep_on_host(const PlannedStep& planned) {
    for (const Operand* operand : planned.step.operands()) {
      Buffer& buffer = plan_.buffers[operand->buffer];
      if (buffer.role != Buffer::Role::weight) continue;
      if (!is_object(buffer.dtype) && (planned.runner == Runner::control || is_custom(planned) || backend_.is_host()))
        make_resident(operand->buffer);
      else if (!buffer.host)
        buffer.host = evaluate_weight(buffer.value, buffer.dtype).clone();
    }
  }

  Choice prepare(PlannedStep& planned, const std::string& name) {
    std::unique_lock lock(mutex_);
    std::shared_ptr<const Kernel>& kernel = kernels_[{&planned, name}];
    lock.unlock();
    if (kernel) return {name, kernel};
    const std::vector<Tactic>& tactics = tactics_.at(&planned);
    const auto tactic = std::ranges::find(tactics, name, &Tactic::name);
    Packer packer(plan_, weights_);
    kernel = tactic->prepare(planned.step, packer);
    for (const Operand* operand : planned.step.operands()) {
      if (std::ranges::find(packer.packed, operand) == packer.packed.end()) make_resident(operand->buffer);
    }
    return {name, kernel};
  }

  /// Prepares each step's best tactic so far. The largest weights go first, so that only small ones are held twice
  /// when nearly all are packed.
  void prepare_in_parallel() {
    std::vector<std::pair<PlannedStep*, const std::string*>> jobs;
    for (const Family& family : families_) {
      for (PlannedStep* planned : family.steps) jobs.emplace_back(planned, &family.candidates[family.best]);
    }
    std::ranges::stable_sort(jobs, std::greater(), [](const auto& job) { return weight_count(job.first->step); });
    const std::thread::id caller = std::this_thread::get_id();
    const auto job = [&](size_t i) {
      if (std::this_thread::get_id() == caller) report("preparing kernels", i, jobs.size());
      prepare(*jobs[i].first, *jobs[i].second);
    };
    run_jobs(jobs.size(), job, backend_.preparing_threads());
  }

  std::vector<Family> find_families(const SizeValues& sizes) {
    std::vector<Family> families;
    std::map<std::string, size_t> places;
    for (const auto& planned : plan_.steps) {
      if (planned->runner != Runner::kernel) continue;
      const std::vector<Tactic>& tactics = tactics_.at(planned.get());
      Family family{.candidates = {tactics[0].name}};
      try {
        if (tactics.size() > 1) family = new_family(planned->step, tactics, sizes);
      } catch (const Error& error) {
        log(LogLevel::debug, "the sizes to tune for do not suit {}: {}", kind_of(planned->step), error.what());
      }
      const size_t place =
          family.key.empty() ? families.size() : places.try_emplace(family.key, families.size()).first->second;
      if (place == families.size()) families.push_back(std::move(family));
      families[place].steps.push_back(planned.get());
    }
    return families;
  }

  Family new_family(const Step& step, const std::vector<Tactic>& tactics, const SizeValues& sizes) const {
    std::string work = signature(step, sizes);
    for (const Tactic& tactic : tactics) work += tactic.name;
    Family family{.key = format("{} {} {}", backend_.identity(),
                                step.anchor != nullptr ? step.anchor->op.info().name : "map", hash_text(work))};
    const auto known = options_.known_choices.find(family.key);
    if (known != options_.known_choices.end() &&
        std::ranges::find(tactics, known->second, &Tactic::name) != tactics.end()) {
      return {.key = family.key, .candidates = {known->second}, .is_measured = true};
    }
    std::multimap<double, std::string> by_cost;
    for (const Tactic& tactic : tactics) by_cost.emplace(tactic.cost ? tactic.cost(sizes) : 0, tactic.name);
    // A GPU times a candidate in a millisecond, while a CPU may have to pack weights and run for a second.
    const size_t limit = backend_.is_host() ? 4 : 24;
    for (const auto& [cost, name] : by_cost) {
      const bool is_close = family.candidates.size() < limit && cost <= max_cost_ratio * by_cost.begin()->first;
      if (family.candidates.empty() || is_close) family.candidates.push_back(name);
    }
    return family;
  }

  // ---- Timing ----

  void time_families(const SizeValues& sizes) {
    const auto is_open = [](const Family& family) { return family.candidates.size() > 1; };
    // With made-up inputs a loop might never end.
    const auto is_control = [](const auto& planned) { return planned->runner == Runner::control; };
    if (std::ranges::none_of(families_, is_open) || std::ranges::any_of(plan_.steps, is_control)) return;
    try {
      stream_ = backend_.create_stream();
      load_samples(sizes);
      prepare_in_parallel();
      if (backend_.overlaps_kernels())
        time_whole_graph();
      else
        time_steps();
      for (Family& family : families_) family.is_measured |= is_open(family);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid) throw;
      log(LogLevel::debug, "tactics are chosen by estimate, since sample inputs do not run: {}", error.what());
    }
    samples_.clear();
  }

  void load_samples(const SizeValues& sizes) {
    for (const Value input : plan_.graph->inputs()) {
      require(!is_object(input.dtype()), "there are no samples of {}", input);
      // The buffer of an input that is appended to is the larger.
      const Buffer& buffer = plan_.buffers[plan_.inputs[samples_.size()]];
      const Tensor sample = sample_input({buffer.dtype, buffer.value.shape()}, sizes);
      const std::shared_ptr<void> memory = backend_.allocate(sample.bytes());
      stream_->upload(memory.get(), sample.data(), sample.bytes());
      samples_.push_back(Tensor::borrow(sample.dtype(), evaluate(input.shape(), sizes), memory.get(), memory));
    }
  }

  void use(Family& family, size_t candidate) {
    for (PlannedStep* planned : family.steps) planned->choices = {prepare(*planned, family.candidates[candidate])};
  }

  /// An executor for the present choices, already run once.
  std::unique_ptr<Executor> warm_executor() {
    backend_.finish_kernels();
    auto executor = std::make_unique<Executor>(plan_, *stream_);
    for (size_t i = 0; i < samples_.size(); ++i) executor->set_input(i, samples_[i], Memory::device);
    executor->run();
    stream_->wait();
    return executor;
  }

  /// In round r, one step of every family tries its candidate r. The whole graph runs, so caches are as in real use.
  void time_steps() {
    std::unordered_map<const PlannedStep*, size_t> places;
    for (size_t i = 0; i < plan_.steps.size(); ++i) places[plan_.steps[i].get()] = i;
    size_t rounds = 0;
    for (Family& family : families_) {
      use(family, 0);
      rounds = std::max(rounds, family.candidates.size());
    }
    std::vector<double> fastest(families_.size(), INFINITY);
    for (size_t round = 0; round < rounds; ++round) {
      report("timing tactics", round, rounds);
      for (Family& family : families_) {
        if (round < family.candidates.size())
          family.steps[0]->choices = {prepare(*family.steps[0], family.candidates[round])};
      }
      const auto executor = warm_executor();
      for (int repeat = 0; repeat < 3; ++repeat) {
        const std::vector<double> seconds = executor->run_timed();
        for (size_t i = 0; i < families_.size(); ++i) {
          // A candidate has to win clearly to overrule a better estimate.
          const double time = seconds[places[families_[i].steps[0]]] * (round == 0 ? 1 : 1.02);
          if (round >= families_[i].candidates.size() || time >= fastest[i]) continue;
          fastest[i] = time;
          families_[i].best = round;
        }
      }
    }
  }

  /// The graph's time with the present choices, over that of `rival`. A GPU near its power limit changes its clock by
  /// more than tactics differ, so the two take turns, run by run.
  double time_against(Executor& rival, double seconds) {
    const auto executor = warm_executor();
    std::vector<double> ratios;
    for (double total = 0; ratios.size() < 5 || (ratios.size() < 50 && total < seconds);) {
      const double own = stream_->time([&] { executor->run(); }), theirs = stream_->time([&] { rival.run(); });
      ratios.push_back(own / theirs);
      total += own + theirs;
    }
    return median(ratios);
  }

  /// Changes one family at a time, and keeps what makes the whole graph faster. A tactic's worth depends on its
  /// neighbours', so there are several passes, the last over only the candidates that came close.
  void time_whole_graph() {
    // Compiling is what takes the time, so it is spent on the families that weigh most.
    for (Family& family : families_)
      family.candidates.resize(std::min(family.candidates.size(), 5 + 4 * family.steps.size()));
    for (Family& family : families_) {
      for (size_t candidate = family.candidates.size(); candidate-- > 0;) use(family, candidate);
    }
    if (options_.progress) options_.progress("compiling kernels", 0);
    std::vector<std::vector<double>> times(families_.size());
    constexpr size_t passes = 3;
    for (size_t pass = 0; pass < passes; ++pass) {
      for (size_t i = 0; i < families_.size(); ++i) {
        if (families_[i].candidates.size() > 1) descend(families_[i], times[i], pass == passes - 1);
        report("timing tactics", pass * families_.size() + i, passes * families_.size());
      }
    }
  }

  void descend(Family& family, std::vector<double>& times, bool is_final) {
    constexpr size_t finalists = 4;
    std::vector<double> sorted = times;
    std::ranges::sort(sorted);
    const double cutoff = is_final && sorted.size() > finalists ? sorted[finalists - 1] : INFINITY;
    times.resize(family.candidates.size());
    const auto incumbent = warm_executor();
    for (size_t candidate = 0; candidate < times.size(); ++candidate) {
      use(family, candidate);
      times[candidate] = times[candidate] <= cutoff ? time_against(*incumbent, is_final ? 0.02 : 0.003) : INFINITY;
      log(LogLevel::debug, "{} x{} with {}: the graph takes {:.3f} times as long", kind_of(family.steps[0]->step),
          family.steps.size(), family.candidates[candidate], times[candidate]);
    }
    family.best = std::ranges::min_element(times) - times.begin();
    use(family, family.best);
  }

  Plan& plan_;
  Backend& backend_;
  WeightCache& weights_;
  const PlanOptions& options_;
  std::unordered_map<const PlannedStep*, std::vector<Tactic>> tactics_;
  std::map<std::pair<const PlannedStep*, std::string>, std::shared_ptr<const Kernel>> kernels_;
  std::mutex mutex_;  // for the kernels and the buffers, while preparing
  std::vector<Family> families_;
  std::unique_ptr<Stream> stream_;
  Tensors samples_;
};

}  // namespace

void choose_tactics(Plan& plan, WeightCache& weights, const PlanOptions& options) {
  Tuner(plan, weights, options).run();
}

double estimated_count(const Dims& shape, const SizeValues& sizes, int64_t least) {
  double count = 1;
  try {
    for (const Dim& size : shape) count *= static_cast<double>(std::max(size.evaluate(sizes), least));
  } catch (const Error&) {
    return count;
  }
  return count;
}

}  // namespace camshaft
