// The summary lines and the files of trtexec, whose wording scripts depend on.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "measure.h"

namespace camshaft::tensorrt {
namespace {

using Json = nlohmann::ordered_json;
using Numbers = std::vector<double>;
using Runs = std::span<const RunTimes>;
using Span = double (*)(const RunTimes&);

double enqueue_ms(const RunTimes& run) { return run.enqueue_end - run.enqueue_start; }
template <int from, int to>
double marks_ms(const RunTimes& run) {
  return run.marks[to] - run.marks[from];
}
constexpr Span upload_ms = marks_ms<0, 1>, compute_ms = marks_ms<1, 2>, download_ms = marks_ms<2, 3>,
               latency_ms = marks_ms<0, 3>;

Numbers spans(Runs runs, Span span) {
  Numbers numbers(runs.size());
  std::ranges::transform(runs, numbers.begin(), span);
  return numbers;
}

double sum(const Numbers& numbers) { return std::accumulate(numbers.begin(), numbers.end(), 0.0); }
double mean(const Numbers& numbers) { return sum(numbers) / static_cast<double>(numbers.size()); }

double percentile(Numbers numbers, double percent) {
  const auto place = numbers.begin() + std::lround(percent / 100 * static_cast<double>(numbers.size() - 1));
  std::ranges::nth_element(numbers, place);
  return *place;
}

/// Six significant digits, with no exponent for a script's pattern to miss.
std::string plain(double number) {
  const int decimals = number > 0 ? std::clamp(5 - static_cast<int>(std::floor(std::log10(number))), 0, 9) : 0;
  return text(std::fixed, std::setprecision(decimals), number);
}

void save(const std::string& path, const Json& json) {
  const std::string page = json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  write_bytes(path, std::as_bytes(std::span(page)));
}

// ---- Runs ----

void print_summary(Runs runs, const Options& options, Log& log) {
  log.info("=== Trace details ===");
  log.info("Trace averages of ", options.average_runs, " runs:");
  for (size_t first = 0; first + options.average_runs <= runs.size(); first += options.average_runs) {
    const auto average = [&](Span span) { return plain(mean(spans(runs.subspan(first, options.average_runs), span))); };
    log.info("Average on ", options.average_runs, " runs - GPU latency: ", average(compute_ms),
             " ms - Host latency: ", average(latency_ms), " ms (enqueue ", average(enqueue_ms), " ms)");
  }
  const double end = std::ranges::max(spans(runs, [](const RunTimes& run) { return run.marks.back(); }));
  const double seconds = (end - runs.front().marks.front()) / 1000;
  log.info("=== Performance summary ===");
  log.info("Throughput: ", plain(static_cast<double>(runs.size()) / seconds), " qps");
  const std::pair<const char*, Span> lines[] = {{"Latency", latency_ms},
                                                {"Enqueue Time", enqueue_ms},
                                                {"H2D Latency", upload_ms},
                                                {"GPU Compute Time", compute_ms},
                                                {"D2H Latency", download_ms}};
  for (const auto& [label, span] : lines) {
    const Numbers times = spans(runs, span);
    const auto at = [&](double percent) { return plain(percentile(times, percent)) + " ms"; };
    std::string line =
        text(label, ": min = ", at(0), ", max = ", at(100), ", mean = ", plain(mean(times)), " ms, median = ", at(50));
    for (const double percent : options.percentiles) line += text(", percentile(", percent, "%) = ", at(percent));
    log.info(line);
  }
  log.info("Total Host Walltime: ", plain(seconds), " s");
  log.info("Total GPU Compute Time: ", plain(sum(spans(runs, compute_ms)) / 1000), " s");
}

Json times_json(Runs runs) {
  Json list = Json::array();
  for (const RunTimes& run : runs) {
    list.push_back({{"startEnqMs", run.enqueue_start},
                    {"endEnqMs", run.enqueue_end},
                    {"startH2dMs", run.marks[0]},
                    {"endH2dMs", run.marks[1]},
                    {"startComputeMs", run.marks[1]},
                    {"endComputeMs", run.marks[2]},
                    {"startD2hMs", run.marks[2]},
                    {"endD2hMs", run.marks[3]},
                    {"h2dMs", upload_ms(run)},
                    {"computeMs", compute_ms(run)},
                    {"d2hMs", download_ms(run)},
                    {"latencyMs", latency_ms(run)}});
  }
  return list;
}

// ---- Steps ----

void report_steps(const std::vector<StepTimes>& steps, const Options& options, Log& log) {
  const size_t count = steps.empty() ? 0 : steps[0].milliseconds.size();
  double total = 0;
  for (const StepTimes& step : steps) total += sum(step.milliseconds);
  Json list = Json::array({{{"count", count}}});
  std::ostringstream table;
  table << "=== Profile (" << count << " iterations ) ===\n    Time(ms)    Avg.(ms)  Median(ms)     Time(%)   Layer\n";
  for (const auto& [name, times] : steps) {
    const double median = percentile(times, 50), share = total > 0 ? 100 * sum(times) / total : 0;
    list.push_back({{"name", name},
                    {"timeMs", sum(times)},
                    {"averageMs", mean(times)},
                    {"medianMs", median},
                    {"percentage", share}});
    for (const double number : {sum(times), mean(times), median, share}) {
      table << std::fixed << std::setprecision(4) << std::setw(12) << number;
    }
    table << "   " << name << '\n';
  }
  if (options.dump_profile) log.info(table.str());
  if (!options.export_profile.empty()) save(options.export_profile, list);
}

// ---- Outputs ----

/// JSON has no word for what is not finite, which becomes null.
Json values_json(const Tensor& tensor) {
  const bool is_whole = !is_floating(tensor.dtype());
  const Tensor wide = tensor.cast(is_whole ? DType::i64 : DType::f64);
  return is_whole ? Json(wide.values<int64_t>()) : Json(wide.values<double>());
}

template <class Wide>
std::string values_text(const Tensor& tensor) {
  std::ostringstream line;
  const Tensor wide = tensor.cast(dtype_of<Wide>());
  for (const Wide& value : wide.values<Wide>()) line << (&value == wide.data() ? "" : " ") << value;
  return line.str();
}

void print_outputs(const NamedList<Tensor>& outputs, Log& log) {
  log.info("Output Tensors:");
  for (const auto& [name, tensor] : outputs) {
    log.info(name, ": (", sizes_text(tensor.shape()), ")");
    log.info(is_floating(tensor.dtype()) ? values_text<double>(tensor) : values_text<int64_t>(tensor));
  }
}

void compare_output(const std::string& name, const Tensor& output, const std::string& path, const Options& options,
                    Log& log) {
  const Tensor found = output.cast(DType::f64);
  const Tensor expected = read_raw(path, name, output.dtype(), output.shape()).cast(DType::f64);
  int64_t misses = 0;
  for (int64_t i = 0; i < found.count(); ++i) {
    const double a = found.values<double>()[i], b = expected.values<double>()[i];
    const bool is_close = std::isfinite(b) && std::abs(a - b) <= options.atol + options.rtol * std::abs(b);
    misses += is_close || a == b || (std::isnan(a) && std::isnan(b)) ? 0 : 1;
  }
  const std::string verdict = text(misses, " of the ", found.count(), " elements of ", name, " differ from ", path);
  if (static_cast<double>(misses) > options.accuracy_threshold * static_cast<double>(found.count())) invalid(verdict);
  log.info(verdict);
}

}  // namespace

void report(const Measurements& measurements, const Options& options, Log& log) {
  print_summary(measurements.runs, options, log);
  if (!options.export_times.empty()) save(options.export_times, times_json(measurements.runs));
  report_steps(measurements.steps, options, log);
  if (options.dump_output) print_outputs(measurements.outputs, log);
  if (!options.export_output.empty()) {
    Json list = Json::array();
    for (const auto& [name, tensor] : measurements.outputs) {
      list.push_back({{"name", name}, {"dimensions", sizes_text(tensor.shape())}, {"values", values_json(tensor)}});
    }
    save(options.export_output, list);
  }
  for (const auto& [name, tensor] : measurements.outputs) {
    if (const std::string* path = find_entry(options.reference_files, name))
      compare_output(name, tensor, *path, options, log);
  }
}

}  // namespace camshaft::tensorrt
