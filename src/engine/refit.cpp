#include "engine/refit.h"

#include <algorithm>

#include "base/error.h"
#include "engine/engine_file.h"
#include "engine/narrow.h"
#include "formats/bytes.h"
#include "formats/model_file.h"
#include "formats/onnx/onnx.h"
#include "formats/weight_file.h"
#include "graph/ops.h"
#include "plan/jobs.h"

namespace camshaft {
namespace {

using Replacements = std::unordered_map<const Weight*, std::shared_ptr<Weight>>;

/// More than this many of one kind of mistake are only counted.
constexpr size_t max_listed = 50;

void add_weight(NamedWeights& weights, const std::string& name, const Tensor& values) {
  require(static_cast<bool>(values), "the weight \"{}\" was given no tensor", name);
  const bool is_new = weights.emplace(name, std::make_shared<Weight>(name, values)).second;
  require(is_new, "the weight \"{}\" is given twice", name);
}

NamedWeights named_weights(const std::vector<NamedTensor>& tensors) {
  NamedWeights weights;
  for (const auto& [name, values] : tensors) add_weight(weights, name, values);
  return weights;
}

NamedWeights weights_of_export(const PortableModel& model, const ModelSource& other) {
  const auto source = restore_source(model);
  require(source != nullptr, "the engine was not built from a model, so it cannot take its weights from one");
  return match_weights(*source, other, model.tuning_shapes);
}

NamedWeights weights_of_engine(const std::shared_ptr<const EngineBytes>& file) {
  NamedWeights weights;
  for (const StoredWeight& stored : read_engine(file).weights) weights[stored.weight->name()] = stored.weight;
  return weights;
}

NamedWeights read_source(const PortableModel& /*model*/, const Weights& tensors) {
  NamedWeights weights;
  for (const auto& [name, values] : tensors) add_weight(weights, name, values);
  return weights;
}

NamedWeights read_source(const PortableModel& model, const std::filesystem::path& path) {
  require_path_not_contents(path);
  if (is_model_folder(path)) {
    BuildOptions inputs{.shapes = model.tuning_shapes};
    for (const Declaration& input : model.inputs) inputs.input_types[input.name] = input.dtype;
    return weights_of_export(model, *open_model(path, inputs));
  }
  const auto file = MappedFile::open(path);
  if (looks_like_onnx(file->bytes())) return weights_of_export(model, *open_onnx(path));
  const FileKind kind = identify_file(file->bytes());
  if (kind == FileKind::camshaft_engine) return weights_of_engine(open_engine_bytes(path));
  if (kind == FileKind::unknown) return named_weights(read_tensors(path));  // An ONNX tensor has a name too.
  return named_weights(parse_weight_file(file->bytes(), format("\"{}\"", path), file));
}

NamedWeights read_source(const PortableModel& model, std::span<const std::byte> bytes) {
  const std::string_view text = as_text(bytes);
  if (looks_like_onnx(text)) return weights_of_export(model, *parse_onnx(text));
  if (text.starts_with(engine_magic)) return weights_of_engine(open_engine_bytes(bytes));
  const std::shared_ptr<const void> callers_memory(bytes.data(), [](const void*) {});
  return named_weights(parse_weight_file(text, "the data", callers_memory));
}

/// Half precision may stand for f32. A type that a file lacks comes in as it went out, if that loses nothing.
bool suits(const Weight& fresh, DType dtype) {
  if (fresh.dtype() == dtype || (dtype == DType::f32 && is_half(fresh.dtype()))) return true;
  if (fresh.dtype() != npy_dtype(dtype)) return false;
  const Tensor values = fresh.read();
  return identical(values.cast(dtype).cast(values.dtype()), values);
}

void add_problems(std::string& report, std::string_view heading, std::vector<std::string> problems) {
  if (problems.empty()) return;
  const size_t count = problems.size();
  problems.resize(std::min(count, max_listed));
  report += format("\n  {}: {}", heading, join(problems, problems[0].ends_with('"') ? ", " : "; "));
  if (count > max_listed) report += format(" and {} more", count - max_listed);
}

void check_weights(const PortableModel& model, const NamedWeights& given) {
  std::vector<std::string> unknown, unfit, missing;
  std::set<std::string_view> names;
  for (const StoredWeight& stored : model.weights) {
    const Weight& old = *stored.weight;
    names.insert(old.name());
    const auto found = given.find(old.name());
    if (found == given.end()) {
      if (model.is_stripped) missing.push_back(format("\"{}\"", old.name()));
      continue;
    }
    const Weight& fresh = *found->second;
    if (fresh.shape() == old.shape() && suits(fresh, old.dtype())) continue;
    unfit.push_back(
        format("\"{}\" must be {}{}, not {}{}", old.name(), old.dtype(), old.shape(), fresh.dtype(), fresh.shape()));
  }
  for (const auto& [name, weight] : given) {
    if (!names.contains(name)) unknown.push_back(format("\"{}\"", name));
  }
  std::string report;
  add_problems(report, "unknown names", std::move(unknown));
  add_problems(report, "wrong types or shapes", std::move(unfit));
  add_problems(report, "missing, as the engine holds no weights", std::move(missing));
  require(report.empty(), "the weights do not suit the engine:{}", report);
}

/// A new weight is kept as narrow as the old one was, unless that would be unsafe for its values.
StoredWeight replacement(const StoredWeight& old, const std::shared_ptr<Weight>& given) {
  const std::string& name = old.weight->name();
  const DType dtype = old.weight->dtype();
  const auto read = [given, dtype] { return dtype == DType::f32 ? given->read_stored() : given->read().cast(dtype); };
  auto weight = std::make_shared<Weight>(name, dtype, given->shape(), read);
  Tensor narrow = old.dtype == dtype ? Tensor() : narrow_weight(given->read().cast(dtype), old.dtype);
  if (narrow) weight->move_to([narrow] { return narrow; });
  return {std::move(weight), narrow ? old.dtype : dtype};
}

void replace_in(const Graph& graph, const Replacements& replacements) {
  for (const auto& node : graph.nodes()) {
    for (const auto& subgraph : subgraphs(*node)) replace_in(*subgraph, replacements);
    const auto* parameter = node->as<Parameter>();
    const auto found = parameter != nullptr ? replacements.find(parameter->weight.get()) : replacements.end();
    if (found != replacements.end()) node->op = Parameter{found->second};
  }
}

}  // namespace

PortableModel with_weights(const PortableModel& model, const WeightSource& source) {
  const NamedWeights given = std::visit([&](const auto& from) { return read_source(model, from); }, source);
  check_weights(model, given);

  PortableModel result = model;
  result.is_stripped = false;
  run_jobs(model.weights.size(), [&](size_t i) {
    const auto found = given.find(model.weights[i].weight->name());
    if (found != given.end()) result.weights[i] = replacement(model.weights[i], found->second);
  });
  Replacements replacements;
  for (size_t i = 0; i < model.weights.size(); ++i)
    replacements[model.weights[i].weight.get()] = result.weights[i].weight;
  for (Variant& variant : result.variants) {
    variant.graph = clone(*variant.graph);
    replace_in(*variant.graph, replacements);
  }
  return result;
}

}  // namespace camshaft
