// `camshaft build`, and the engines that other subcommands work on.
#include <algorithm>
#include <chrono>
#include <fstream>

#include "commands.h"
#include "inputs.h"
#include "outputs.h"
#include "terminal.h"

namespace camshaft::cli {
namespace {

Engine build_model(const EngineArguments& arguments) {
  const std::filesystem::path path = arguments.path;
  BuildOptions options{.device = arguments.device.empty() ? "auto" : arguments.device,
                       .precision = arguments.precision,
                       .shapes = parse_shapes(arguments.shapes),
                       .arch = arguments.arch,
                       .threads = arguments.threads,
                       .progress = show_progress,
                       .timing_cache = arguments.timing_cache};
  options.input_types = parse_types(arguments.types);
  if (!arguments.samples.empty()) options.samples = read_samples(list_inputs(path), arguments.samples);
  options.tolerance = arguments.tolerance.value_or(options.tolerance);
  options.keep_fp32 = arguments.keep_fp32;
  Engine engine = build(path, options);
  if (!arguments.weights.empty()) engine.refit(std::filesystem::path(arguments.weights));
  return engine;
}

Engine load_engine(const EngineArguments& arguments) {
  const auto refuse = [&](const std::string& option, const auto& given) {
    if (!given.empty())
      invalid(option + " is for building a model, but " + quote(arguments.path) + " is already an engine");
  };
  refuse("--precision", arguments.precision);
  refuse("--arch", arguments.arch);
  refuse("--shape", arguments.shapes);
  refuse("--type", arguments.types);
  refuse("--sample", arguments.samples);
  refuse("--keep-fp32", arguments.keep_fp32);
  refuse("--timing-cache", arguments.timing_cache);
  LoadOptions options{.device = arguments.device, .threads = arguments.threads, .recompile = arguments.recompile};
  if (!arguments.weights.empty()) options.weights = std::filesystem::path(arguments.weights);
  return load(std::filesystem::path(arguments.path), options);
}

/// Calls `make`, and logs the engine's report if that is asked for.
Engine reported(Engine (*make)(const EngineArguments&), const EngineArguments& arguments) {
  if (arguments.log_report.empty()) return make(arguments);
  const ReportFormat format = parse_report_format(arguments.log_report);
  Engine engine = make(arguments);
  print_to_log(trim(engine.report(format), "\n"));
  return engine;
}

void print_fallbacks(const std::vector<std::string>& fallbacks) {
  constexpr size_t most = 10;
  if (fallbacks.empty()) print_field("fallbacks", "none");
  for (size_t i = 0; i < std::min(fallbacks.size(), most); ++i) print_field(i ? "" : "fallbacks", fallbacks[i]);
  if (fallbacks.size() > most) print_field("", "and " + std::to_string(fallbacks.size() - most) + " more");
}

}  // namespace

bool is_engine_file(const std::filesystem::path& path) {
  std::error_code ignored;
  std::string start(8, '\0');
  if (std::filesystem::is_regular_file(path, ignored)) std::ifstream(path).read(start.data(), std::ssize(start));
  // The suffix only chooses the better complaint about a file that is neither.
  return start == "CAMSHAFT" || lower_case(path.extension().string()) == ".engine";
}

Engine open_engine(const EngineArguments& arguments) {
  Engine engine = reported(is_engine_file(arguments.path) ? load_engine : build_model, arguments);
  for (const std::string& note : engine.summary().notes) print_message("note", note);
  return engine;
}

Engine open_engine_at_shapes(EngineArguments arguments) {
  if (is_engine_file(arguments.path)) arguments.shapes.clear();
  return open_engine(arguments);
}

void build_command(const EngineArguments& arguments, const std::filesystem::path& output, bool strip_weights) {
  check_output(arguments.path, output, "the model itself");
  check_output(arguments.weights, output, "the file of weights");
  const auto start = std::chrono::steady_clock::now();
  const Engine engine = reported(build_model, arguments);
  show_progress("saving", 1);
  engine.save(output, {.strip_weights = strip_weights});
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  const EngineSummary summary = engine.summary();
  print("Built " + output.string() + " in " + fixed(elapsed.count(), 1) + " s");
  print_field("device", summary.device);
  print_field("precision", summary.precision);
  for (const Shapes& shapes : summary.shapes) {
    if (!shapes.empty()) print_field("tuned for", shapes_text(shapes));
  }
  print_field("steps", std::to_string(summary.steps));
  print_field("size", size_text(std::filesystem::file_size(output)));
  print_fallbacks(summary.fallbacks);
  for (size_t i = 0; i < summary.widened.size(); ++i) print_field(i ? "" : "widened", summary.widened[i]);
  for (const std::string& note : summary.notes) print_field("note", note);
}

}  // namespace camshaft::cli
