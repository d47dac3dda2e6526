#include "options.h"

#include <algorithm>
#include <charconv>
#include <iomanip>

namespace camshaft::tensorrt {
namespace {

using Text = std::string_view;
using Flag = nv::BuilderFlag;

// ---- Values ----

std::vector<Text> split(Text text, char separator) {
  std::vector<Text> parts;
  for (size_t start = 0; start <= text.size(); start += parts.back().size() + 1) {
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

/// Scripts that were saved on Windows end their last word with a carriage return.
Text trim(Text text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

template <class T>
T number(Text given, T least, T most = std::numeric_limits<T>::max()) {
  given = trim(given);
  T value{};
  const auto [end, error] = std::from_chars(given.data(), given.data() + given.size(), value);
  if (error != std::errc() || end != given.data() + given.size()) {
    invalid(quote(given), std::is_integral_v<T> ? " is not a whole number" : " is not a number");
  }
  if (value >= least && value <= most) return value;
  if (most == std::numeric_limits<T>::max()) invalid("it must be at least ", least, ", not ", given);
  invalid("it must be from ", least, " to ", most, ", not ", given);
}

/// The place of `given` among the names.
size_t choice(Text given, std::initializer_list<Text> names) {
  const auto* found = std::ranges::find(names, given);
  if (found != names.end()) return found - names.begin();
  std::string all;
  for (const Text name : names) all += text(all.empty() ? "" : ", ", name);
  invalid(quote(given), " is not one of ", all);
}

nv::DataType data_type(Text name) {
  return static_cast<nv::DataType>(
      choice(name, {"fp32", "fp16", "int8", "int32", "bool", "uint8", "fp8", "bf16", "int64"}));
}

Shape shape(Text given) {
  Shape sizes;
  if (given.empty() || given == "scalar") return sizes;
  std::string lower(given);
  std::ranges::replace(lower, 'X', 'x');
  // The values of an input that holds sizes are given in the same way, and may be -1.
  for (const Text size : split(lower, 'x')) sizes.push_back(number<int64_t>(size, -1));
  return sizes;
}

/// An entry divides at its last colon, unless its name is in single quotes.
template <class T, class Parse>
void append_entries(NamedList<T>& list, Text given, Parse parse) {
  for (Text entry : split(given, ',')) {
    entry = trim(entry);
    const size_t quoted_end = entry.starts_with('\'') ? entry.find("':", 1) : Text::npos;
    const size_t colon = quoted_end != Text::npos ? quoted_end + 1 : entry.rfind(':');
    if (colon == Text::npos || colon == 0) invalid(quote(entry), " is not of the form name:value");
    const Text name = quoted_end != Text::npos ? entry.substr(1, quoted_end - 1) : entry.substr(0, colon);
    list.emplace_back(name, parse(entry.substr(colon + 1)));
  }
}

std::vector<std::optional<nv::DataType>> io_types(Text given) {
  std::vector<std::optional<nv::DataType>> types;
  for (const Text entry : split(given, ',')) {
    const size_t colon = entry.find(':');
    const std::vector<Text> layouts = split(entry.substr(colon + 1), '+');
    if (std::ranges::count(layouts, "chw") == 0) invalid("the only layout is chw, so ", quote(entry), " cannot be had");
    types.push_back(colon == Text::npos ? std::nullopt : std::optional(data_type(trim(entry.substr(0, colon)))));
  }
  return types;
}

// ---- Options ----

struct Parser : Options {
  size_t current_profile = 0;

  void set(Flag flag) { flags |= 1U << static_cast<int>(flag); }
  void add_shapes(size_t which, Text given) {
    profiles.resize(std::max(profiles.size(), current_profile + 1));
    append_entries(profiles[current_profile][which], given, shape);
  }
};

struct Option {
  Text name, value, help;  ///< `value` is empty for a switch.
  void (*take)(Parser& parser, Text value);
};

template <auto member>
void store(Parser& parser, Text value) {
  if constexpr (std::is_same_v<decltype(member), bool Options::*>) {
    parser.*member = true;
  } else {
    if (value.empty()) invalid("the path is empty");
    parser.*member = value;
  }
}

template <auto member, int least>
void store_number(Parser& parser, Text value) {
  parser.*member = number<std::remove_reference_t<decltype(parser.*member)>>(value, least);
}

template <Flag flag>
void allow(Parser& parser, Text) {
  parser.set(flag);
}

template <auto member>
void store_files(Parser& parser, Text value) {
  append_entries(parser.*member, value, [](Text path) { return std::string(path); });
}

template <auto member>
void store_precisions(Parser& parser, Text value) {
  // A layer has one precision here, so the type of its first output decides.
  append_entries(parser.*member, value, [](Text types) { return data_type(split(types, '+')[0]); });
}

void store_percentiles(Parser& parser, Text value) {
  parser.percentiles.clear();
  for (const Text percent : split(value, ',')) parser.percentiles.push_back(number<double>(percent, 0, 100));
}

/// A row with no help is another name for the one before it.
constexpr Option options[] = {
    {"onnx", "FILE", "The model to build", store<&Options::onnx>},
    {"saveEngine", "FILE", "Write the engine", store<&Options::save_engine>},
    {"loadEngine", "FILE", "Run this engine; --onnx then only gives weights that it lacks",
     store<&Options::load_engine>},
    {"fp16", "", "Compute in fp16", allow<Flag::kFP16>},
    {"bf16", "", "Compute in bf16", allow<Flag::kBF16>},
    {"best", "", "Compute in fp16, or in bf16 on the CPU",
     [](Parser& parser, Text) {
       parser.set(Flag::kFP16);
       parser.set(Flag::kBF16);
     }},
    {"noTF32", "", "Do not round fp32 products to tf32",
     [](Parser& parser, Text) { parser.flags &= ~(1U << static_cast<int>(Flag::kTF32)); }},
    {"layerPrecisions", "NODE:TYPE,...", "Keep nodes in fp32; later entries win",
     store_precisions<&Options::layer_precisions>},
    {"layerOutputTypes", "NODE:TYPE,...", "Likewise", store_precisions<&Options::layer_output_types>},
    {"inputIOFormats", "TYPE:chw,...", "The inputs' types: one for all, or one for each",
     [](Parser& parser, Text value) { parser.input_types = io_types(value); }},
    {"outputIOFormats", "TYPE:chw,...", "The outputs' types",
     [](Parser& parser, Text value) { parser.output_types = io_types(value); }},
    {"minShapes", "NAME:SIZES,...", "A profile's smallest shapes",
     [](Parser& parser, Text value) { parser.add_shapes(0, value); }},
    {"optShapes", "NAME:SIZES,...", "Its usual shapes, which alone serve for all three",
     [](Parser& parser, Text value) { parser.add_shapes(1, value); }},
    {"maxShapes", "NAME:SIZES,...", "Its largest shapes",
     [](Parser& parser, Text value) { parser.add_shapes(2, value); }},
    {"profile", "N", "The profile that the shapes after this belong to",
     [](Parser& parser, Text value) { parser.current_profile = number<int>(value, 0, 1000); }},
    {"timingCacheFile", "FILE", "Use and extend a timing cache", store<&Options::timing_cache>},
    {"builderOptimizationLevel", "0..5", "From 3 (4 on the CPU), tune for a profile's ends as well (default: 3)",
     [](Parser& parser, Text value) { parser.optimization_level = number(value, 0, 5); }},
    {"stripWeights", "", "Save the engine without its weights", allow<Flag::kSTRIP_PLAN>},
    {"stripAllWeights", "", "", allow<Flag::kSTRIP_PLAN>},
    {"profilingVerbosity", "LEVEL", "layer_names_only (the default), detailed or none",
     [](Parser& parser, Text value) {
       parser.verbosity = static_cast<nv::ProfilingVerbosity>(choice(value, {"layer_names_only", "none", "detailed"}));
     }},
    {"skipInference", "", "Only build", store<&Options::skip_inference>},
    {"buildOnly", "", "", store<&Options::skip_inference>},

    {"device", "N", "The GPU (default: 0)", store_number<&Options::device, 0>},
    {"useProfile", "N", "The profile to run (default: 0)", store_number<&Options::profile, 0>},
    {"shapes", "NAME:SIZES,...", "The shapes to run (default: the profile's usual ones)",
     [](Parser& parser, Text value) { append_entries(parser.shapes, value, shape); }},
    {"loadInputs", "NAME:FILE,...", "Inputs, as raw elements", store_files<&Options::input_files>},
    {"loadRefOutputs", "NAME:FILE,...", "Fail unless the outputs are close to these",
     store_files<&Options::reference_files>},
    {"atol", "X", "The absolute tolerance (default: 1e-5)", store_number<&Options::atol, 0>},
    {"rtol", "X", "The relative tolerance (default: 1e-5)", store_number<&Options::rtol, 0>},
    {"accuracyThreshold", "X", "The fraction of elements that may lie outside those (default: 0)",
     store_number<&Options::accuracy_threshold, 0>},
    {"iterations", "N", "The fewest runs (default: 10)", store_number<&Options::iterations, 0>},
    {"duration", "S", "The fewest seconds; -1 never ends (default: 3)", store_number<&Options::duration_s, -1>},
    {"warmUp", "MS", "How long to run before timing (default: 200)", store_number<&Options::warm_up_ms, 0>},
    {"infStreams", "N", "Contexts that run at once, each with a thread and a stream (default: 1)",
     [](Parser& parser, Text value) { parser.streams = number(value, 1, 1024); }},
    {"streams", "N", "", [](Parser& parser, Text value) { parser.streams = number(value, 1, 1024); }},
    {"noDataTransfers", "", "Do not copy inputs and outputs in each run",
     [](Parser& parser, Text) { parser.transfers = false; }},
    {"includeDataTransfers", "", "Copy them (the default)", [](Parser& parser, Text) { parser.transfers = true; }},

    {"avgRuns", "N", "Runs for each line of the trace (default: 10)", store_number<&Options::average_runs, 1>},
    {"percentile", "P,...", "The percentiles to report (default: 90,95,99)", store_percentiles},
    {"dumpOutput", "", "Print the outputs", store<&Options::dump_output>},
    {"dumpProfile", "", "Print each step's time, from runs of their own", store<&Options::dump_profile>},
    {"dumpLayerInfo", "", "Print the steps", store<&Options::dump_layers>},
    {"dumpRefit", "", "Print the weights that can be replaced", store<&Options::dump_refit>},
    {"exportOutput", "FILE", "Write the outputs as JSON", store<&Options::export_output>},
    {"exportProfile", "FILE", "Write each step's time as JSON", store<&Options::export_profile>},
    {"exportLayerInfo", "FILE", "Write the steps as JSON", store<&Options::export_layers>},
    {"exportTimes", "FILE", "Write each run's times as JSON", store<&Options::export_times>},
    {"verbose", "", "Log everything", store<&Options::verbose>},
};

/// Options that have nothing to act on here.
struct Unused {
  Text names;  ///< with spaces between
  Text reason;
  /// Whether ignoring it would change the result. `harmless` lists the values for which it would not.
  bool is_error = false;
  Text harmless;
};

constexpr Unused unused_options[] = {
    {"workspace memPoolSize", "an engine takes the memory that it needs"},
    {"explicitBatch", "the batch is always explicit"},
    {"int8 fp8 int4", "only a model's own quantisation nodes quantise"},
    {"stronglyTyped", "without a precision flag, a model computes in its own types"},
    {"precisionConstraints strictTypes", "--layerPrecisions is always obeyed"},
    {"useCudaGraph noCudaGraph", "a shape that is repeated always replays a CUDA graph"},
    {"useSpinWait noSpinWait", "the driver chooses how to wait"},
    {"threads", "each stream always has a thread"},
    {"separateProfileRun", "steps are always timed in runs of their own"},
    {"refit", "every engine can be refitted"},
    {"versionCompatible vc hardwareCompatibilityLevel excludeLeanRuntime",
     "every engine loads in later releases and on other devices"},
    {"tacticSources", "every kernel is Camshaft's own"},
    {"avgTiming minTiming heuristic noBuilderCache maxAuxStreams", "Camshaft times and orders its kernels its own way"},
    {"nvtxMode directIO allowGPUFallback", "Camshaft has nothing of the kind"},
    {"sparsity", "Camshaft does not prune weights, and has no sparse kernels", true, "disable enable"},
    {"batch maxBatch", "Camshaft has no implicit batch: give the batch in --shapes", true, "0 1"},
    {"useDLACore", "Camshaft does not use the DLA", true, "-1"},
    {"calib", "Camshaft does not calibrate: quantise the model itself, with QuantizeLinear nodes", true},
    {"plugins staticPlugins dynamicPlugins", CAMSHAFT_NO_PLUGINS, true},
    {"deploy model uff uffInput uffNHWC output", "Camshaft does not read Caffe or UFF: convert the model to ONNX",
     true},
};

bool has_word(Text words, Text word) { return !word.empty() && std::ranges::count(split(words, ' '), word) > 0; }

void take_word(Parser& parser, Text word) {
  if (!word.starts_with("--")) invalid(quote(word), " is no option; a value follows its option after =");
  const size_t equals = word.find('=');
  const Text name = word.substr(2, equals - 2), value = equals == Text::npos ? "" : word.substr(equals + 1);
  for (const Unused& unused : unused_options) {
    if (!has_word(unused.names, name)) continue;
    if (unused.is_error && !has_word(unused.harmless, value)) invalid(word, " is not supported. ", unused.reason);
    parser.notes.push_back(text("--", name, " changes nothing here: ", unused.reason));
    return;
  }
  const Option* option = std::ranges::find(options, name, &Option::name);
  if (option == std::end(options)) invalid("Unknown option: --", name, " (see --help)");
  if (option->value.empty() && equals != Text::npos) invalid("--", name, " takes no value");
  if (!option->value.empty() && equals == Text::npos)
    invalid("--", name, " takes a value: --", name, "=", option->value);
  try {
    option->take(parser, value);
  } catch (const Error& error) {
    invalid("--", name, ": ", error.what());
  }
}

}  // namespace

bool matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == Text::npos) return pattern == name;
  return name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

Options parse_options(std::span<const std::string> words) {
  Parser parser;
  for (const std::string& word : words) {
    if (!trim(word).empty()) take_word(parser, trim(word));
  }
  if (parser.onnx.empty() && parser.load_engine.empty())
    invalid("give a model with --onnx, or an engine with --loadEngine");
  if (parser.profiles.empty() && !parser.shapes.empty()) parser.profiles.push_back({{{}, parser.shapes, {}}});
  return parser;
}

std::string usage() {
  std::ostringstream page;
  page << "Build and time an engine, with the options and the output of TensorRT's trtexec.\n"
          "Usage: camshaft trtexec --onnx=FILE | --loadEngine=FILE [OPTIONS]\n\n";
  for (const Option& option : options) {
    page << "  " << std::left << std::setw(36) << text("--", option.name, option.value.empty() ? "" : "=", option.value)
         << (option.help.empty() ? "The same" : option.help) << '\n';
  }
  for (const bool is_error : {false, true}) {
    page << (is_error ? "\nErrors:\n" : "\nAccepted with a note:\n");
    for (const Unused& unused : unused_options) {
      if (unused.is_error != is_error) continue;
      for (const Text name : split(unused.names, ' ')) page << "  --" << name;
      page << (unused.harmless.empty() ? "" : text(" (unless one of: ", unused.harmless, ")")) << '\n';
    }
  }
  page << "\nExample:\n  camshaft trtexec --onnx=model.onnx --fp16 --optShapes=input:8x3x224x224 "
          "--saveEngine=model.engine\n";
  return page.str();
}

}  // namespace camshaft::tensorrt
