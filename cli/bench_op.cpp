// `camshaft bench-op`.
#include <algorithm>
#include <charconv>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <set>

#include "camshaft/network.h"
#include "camshaft/test_case.h"
#include "commands.h"
#include "outputs.h"
#include "profile.h"
#include "terminal.h"

namespace camshaft::cli {
namespace {

// ---- An operator as the user typed it ----

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator)
      parts.emplace_back();
    else
      parts.back() += c;
  }
  return parts;
}

/// The items of "1,2" or "[1, 2]".
std::vector<std::string> list_items(std::string_view text) {
  std::vector<std::string> items = split(text, ',');
  for (std::string& item : items) item = trim(item, "()[] ");
  if (items.back().empty()) items.pop_back();
  return items;
}

template <class Number>
std::optional<std::vector<Number>> parse_numbers(const std::vector<std::string>& items) {
  std::vector<Number> numbers;
  for (const std::string& item : items) {
    const auto [end, error] = std::from_chars(item.data(), item.data() + item.size(), numbers.emplace_back());
    if (error != std::errc() || end != item.data() + item.size()) return std::nullopt;
  }
  return numbers;
}

/// Operators take a list of one for a single value, and integers for numbers.
net::Attributes parse_attributes(const std::vector<std::string>& arguments) {
  net::Attributes attributes;
  for (const std::string& argument : arguments) {
    const size_t divide = argument.find('=');
    if (divide == std::string::npos)
      invalid("--attribute takes NAME=VALUE, as in pads=1,1,1,1, not " + quote(argument));
    const std::string name = argument.substr(0, divide), text = argument.substr(divide + 1);
    const std::vector<std::string> items = list_items(text);
    net::Attribute& value = attributes[name];
    if (const auto integers = parse_numbers<int64_t>(items))
      value = *integers;
    else if (const auto numbers = parse_numbers<double>(items))
      value = *numbers;
    else if (const auto dtype = parse_type(text))
      value = *dtype;
    else if (text.starts_with('['))
      value = items;
    else
      value = text;  // An equation has commas too.
  }
  return attributes;
}

/// "[weight:][TYPE:]SIZES", "TYPE=VALUES" for a constant, or "none".
net::Value add_operand(net::Network& network, const std::string& text, const std::string& name) {
  if (text == "none") return {};
  const auto refuse = [&] {
    invalid("--shape takes an operand such as 8x64, f16:8x64, weight:64x32, i64=0,1 or none, not " + quote(text));
  };
  if (const size_t divide = text.find('='); divide != std::string::npos) {
    const std::string values = text.substr(divide + 1);
    const auto dtype = parse_type(text.substr(0, divide));
    const auto numbers = parse_numbers<double>(list_items(values));
    if (!dtype || !numbers) refuse();
    const bool is_scalar = numbers->size() == 1 && values.find_first_of("[(,") == std::string::npos;
    return network.add_constant(Tensor::of(is_scalar ? Shape() : Shape{std::ssize(*numbers)}, *numbers).cast(*dtype));
  }
  const std::vector<std::string> words = split(text, ':');
  const size_t first = words[0] == "weight" ? 1 : 0, count = words.size() - first;
  const auto dtype = count == 2 ? parse_type(words[first]) : DType::f32;
  const auto shape = parse_sizes(words.back());
  if (count < 1 || count > 2 || !dtype || !shape) refuse();
  if (first == 1) return network.add_weight(name, generate_values({.dtype = *dtype}, *shape, Filling::plain));
  return network.add_input(name, *dtype, {shape->begin(), shape->end()});
}

net::Network single_node(const OperatorArguments& op) {
  net::Network network;
  const size_t dot = op.name.rfind('.');
  net::NodeSpec spec{.kind = op.name.substr(dot + 1), .attributes = parse_attributes(op.attributes)};
  if (dot != std::string::npos) spec.domain = op.name.substr(0, dot);
  spec.opset = op.opset.value_or(spec.domain.empty() ? spec.opset : 1);
  spec.outputs = op.outputs;
  for (const std::string& operand : op.operands)
    spec.inputs.emplace_back(add_operand(network, operand, "x" + std::to_string(spec.inputs.size())));
  int index = 0;
  for (const net::Value& output : network.add_node(spec).outputs())
    network.set_output("y" + std::to_string(index++), output);
  return network;
}

// ---- ONNX's test cases ----

/// Where the onnx package of the Python on the PATH keeps them.
std::filesystem::path installed_cases() {
  constexpr const char* ask =
      "python3 -c 'import importlib.util as u; print(*u.find_spec(\"onnx\").submodule_search_locations)' 2>/dev/null";
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> python(popen(ask, "r"), pclose);
  char answer[4096] = "";
  const bool is_installed = python && std::fgets(answer, sizeof answer, python.get()) != nullptr;
  const std::filesystem::path folder = std::filesystem::path(trim(answer, "\n")) / "backend/test/data/node";
  if (is_installed && std::filesystem::is_directory(folder)) return folder;
  invalid("no onnx package with test cases is installed: give their folder with --cases, or operands with --shape");
}

bool is_just(const std::filesystem::path& folder, const std::string& kind) try {
  const std::vector<net::Node> nodes = net::import_network(find_test_case(folder).model).nodes();
  return nodes.size() == 1 && lower_case(nodes[0].kind()) == kind;
} catch (const Error&) {
  return false;
}

/// The cases whose model is that one operator, or failing that those that are so named.
std::set<std::filesystem::path> find_cases(const std::filesystem::path& folder, const std::string& name) {
  if (!std::filesystem::is_directory(folder)) invalid(quote(folder.string()) + " is not a folder of test cases");
  const std::string lower = lower_case(name), start = (lower.starts_with("test_") ? "" : "test_") + lower + "_";
  std::set<std::filesystem::path> by_operator, by_name;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder)) {
    if (!entry.is_directory()) continue;
    if (is_just(entry, lower.substr(lower.rfind('.') + 1))) by_operator.insert(entry);
    if ((lower_case(entry.path().filename().string()) + "_").starts_with(start)) by_name.insert(entry);
  }
  if (by_operator.empty() && by_name.empty())
    invalid(quote(folder.string()) + " has no test case of " + quote(name) + ": give operands with --shape");
  return by_operator.empty() ? by_name : by_operator;
}

// ---- Timing each tactic ----

/// Has builds prefer a tactic, while it exists.
class ForcedTactic {
 public:
  explicit ForcedTactic(const std::string& name) { setenv(variable, name.c_str(), 1); }
  ForcedTactic(const ForcedTactic&) = delete;
  ForcedTactic& operator=(const ForcedTactic&) = delete;
  ~ForcedTactic() { unsetenv(variable); }

 private:
  static constexpr const char* variable = "CAMSHAFT_FORCE_TACTIC";
};

std::string tactics_text(const Inspection& profile) {
  std::vector<std::string> names(profile.steps.size());
  std::ranges::transform(profile.steps, names.begin(), &StepInfo::tactic);
  return join(names, " + ");
}

/// The whole run's rate, as though it were one step.
Rate overall_rate(const Timing& timing) {
  StepInfo all{.seconds = timing.percentile(50) / 1000};
  for (const StepInfo& step : timing.profile.steps) {
    all.flops += step.flops;
    all.bytes += step.bytes;
    all.peak_flops = std::max(all.peak_flops, step.peak_flops);
  }
  return rate_of(all, timing.profile);
}

/// The first is with the tactics that a build chooses.
std::vector<Timing> time_tactics(const Engine& engine, const std::function<Engine()>& rebuild, const Inputs& inputs,
                                 double seconds) {
  std::vector<Timing> timings = {measure(engine, inputs, seconds, true)};
  std::set<std::string> others;
  for (const StepInfo& step : timings[0].profile.steps) {
    for (const std::string& tactic : step.tactics) {
      if (tactic != step.tactic) others.insert(tactic);
    }
  }
  for (const std::string& tactic : others) {
    const ForcedTactic forced(tactic);
    timings.push_back(measure(rebuild(), inputs, seconds, true));
  }
  std::ranges::sort(timings.begin() + 1, timings.end(), {}, [](const Timing& timing) { return timing.percentile(50); });
  return timings;
}

void report(const std::string& title, const Engine& engine, const std::vector<Timing>& timings, Json results,
            const std::filesystem::path& folder) {
  const EngineSummary summary = engine.summary();
  results.update({{"device", summary.device}, {"precision", summary.precision}});
  std::vector<std::vector<std::string>> rows = {{"median", "rate", "of limit", "tactic"}};
  for (const Timing& timing : timings) {
    const Rate rate = overall_rate(timing);
    const bool is_chosen = &timing == timings.data();
    rows.push_back({time_text(timing.percentile(50) / 1000), rate.text, fixed(100 * rate.share_of_limit, 0) + "%",
                    tactics_text(timing.profile) + (is_chosen ? " (chosen)" : "")});
    Json& result =
        results["results"].emplace_back(Json{{"tactic", tactics_text(timing.profile)}, {"chosen", is_chosen}});
    result.update(timing_json(timing));
  }
  print(title + ": " + shapes_text(timings[0].shapes) + ", on " + summary.device + " in " + summary.precision);
  print_table(rows);
  write_text(folder / (safe_stem(title) + ".json"), json_text(results) + "\n");
}

void time_given_node(const BuildOptions& options, const OperatorArguments& op) {
  const net::Network network = single_node(op);
  const auto rebuild = [&] { return build(network, options); };
  const Engine engine = rebuild();
  std::vector<std::string> words = {op.name};
  for (const auto* more : {&op.operands, &op.attributes}) words.insert(words.end(), more->begin(), more->end());
  report(join(words, " "), engine, time_tactics(engine, rebuild, generate_inputs(engine, {}, {}), op.seconds),
         {{"operator", op.name}, {"operands", op.operands}, {"attributes", op.attributes}}, op.folder);
}

void time_case(const BuildOptions& options, const OperatorArguments& op, const std::filesystem::path& folder) {
  const TestCase found = find_test_case(folder);
  const auto rebuild = [&] { return build(found.model, options); };
  const Engine engine = rebuild();
  for (const TestData& data : found.data_sets) {
    const std::string title = folder.filename().string() + "/" + data.folder.filename().string();
    report(title, engine, time_tactics(engine, rebuild, read_test_inputs(engine.inputs(), data), op.seconds),
           {{"operator", op.name}, {"case", title}}, op.folder);
  }
}

void time_cases(const BuildOptions& options, const OperatorArguments& op) {
  const auto cases = find_cases(op.cases.empty() ? installed_cases() : std::filesystem::path(op.cases), op.name);
  size_t skipped = 0;
  for (const std::filesystem::path& folder : cases) {
    try {
      time_case(options, op, folder);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported || ++skipped == cases.size()) throw;
      print_message("note", folder.filename().string() + " is skipped: " + error.what());
    }
  }
}

}  // namespace

void bench_op_command(const EngineArguments& arguments, const OperatorArguments& op) {
  make_folder(op.folder);
  const BuildOptions options{.device = arguments.device.empty() ? "auto" : arguments.device,
                             .precision = arguments.precision,
                             .threads = arguments.threads};
  if (op.operands.empty())
    time_cases(options, op);
  else
    time_given_node(options, op);
  print("saved in " + op.folder);
}

}  // namespace camshaft::cli
