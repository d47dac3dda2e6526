// `camshaft bench`.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "commands.h"
#include "inputs.h"
#include "terminal.h"

namespace camshaft::cli {
namespace {

struct Timing {
  Shapes shapes;
  int64_t batch = 1;
  std::vector<double> milliseconds;  // sorted

  double percentile(double percent) const {
    return milliseconds[std::lround(percent / 100 * static_cast<double>(milliseconds.size() - 1))];
  }
  double mean() const {
    return std::accumulate(milliseconds.begin(), milliseconds.end(), 0.0) / static_cast<double>(milliseconds.size());
  }
  double runs_per_second() const { return 1000 / mean(); }
  double samples_per_second() const { return runs_per_second() * static_cast<double>(batch); }
};

std::vector<double> time_runs(Context& context, double seconds, size_t least_runs) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  std::vector<double> milliseconds;
  while (milliseconds.size() < least_runs || std::chrono::steady_clock::now() < end) {
    milliseconds.push_back(context.time_run() * 1000);
  }
  std::ranges::sort(milliseconds);
  return milliseconds;
}

Timing measure(const Engine& engine, const Inputs& inputs, double seconds) {
  Timing timing;
  Context context = engine.create_context();
  for (const auto& [name, tensor] : inputs) {
    context.set_input(name, tensor);
    timing.shapes[name] = tensor.shape();
    if (name == engine.inputs()[0].name && tensor.rank() > 1) timing.batch = tensor.shape()[0];
  }
  context.run();
  time_runs(context, seconds / 10, 2);  // warms up
  timing.milliseconds = time_runs(context, seconds, 5);
  return timing;
}

void print_timing(const Timing& timing) {
  const auto at = [&](double percent) { return fixed(timing.percentile(percent), 3) + " ms"; };
  print(timing.shapes.empty() ? "no inputs" : shapes_text(timing.shapes));
  print_field("median", at(50));
  print_field("spread", "min " + at(0) + ", p90 " + at(90) + ", p99 " + at(99) + ", max " + at(100));
  std::string throughput = fixed(timing.runs_per_second(), 1) + " runs/s";
  if (timing.batch > 1) throughput += ", " + fixed(timing.samples_per_second(), 1) + " samples/s";
  print_field("throughput", throughput);
  print_field("runs", std::to_string(timing.milliseconds.size()));
}

void print_json(const EngineSummary& summary, const std::vector<Timing>& timings) {
  using Json = nlohmann::ordered_json;
  Json report = {{"device", summary.device}, {"precision", summary.precision}};
  for (const Timing& timing : timings) {
    report["results"].push_back({{"shapes", timing.shapes},
                                 {"runs", timing.milliseconds.size()},
                                 {"median_ms", timing.percentile(50)},
                                 {"mean_ms", timing.mean()},
                                 {"min_ms", timing.percentile(0)},
                                 {"p90_ms", timing.percentile(90)},
                                 {"p99_ms", timing.percentile(99)},
                                 {"max_ms", timing.percentile(100)},
                                 {"runs_per_second", timing.runs_per_second()},
                                 {"samples_per_second", timing.samples_per_second()}});
  }
  print(report.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

void bench_command(EngineArguments arguments, const std::vector<std::string>& inputs, const BenchArguments& bench) {
  if (!std::isfinite(bench.seconds) || bench.seconds < 0) invalid("--seconds takes a number that is zero or more");
  std::vector<Shapes> sets = parse_shapes(arguments.shapes);
  if (is_engine_file(arguments.path)) arguments.shapes.clear();  // An engine is timed at them, but not tuned again.
  const Engine engine = open_engine(arguments);
  const EngineSummary summary = engine.summary();
  const Inputs given = read_inputs(engine.inputs(), inputs);
  if (sets.empty() && given.empty()) sets = summary.shapes;
  if (sets.empty()) sets.emplace_back();

  std::vector<Timing> timings(sets.size());
  for (size_t i = 0; i < sets.size(); ++i) {
    timings[i] = measure(engine, generate_inputs(engine, sets[i], given), bench.seconds);
  }
  if (bench.json) {
    print_json(summary, timings);
    return;
  }
  print("Timed " + arguments.path + " on " + summary.device + " in " + summary.precision);
  for (const Timing& timing : timings) print_timing(timing);
}

}  // namespace camshaft::cli
