// `camshaft verify`.
#include "camshaft/tensor_file.h"
#include "camshaft/test_case.h"
#include "commands.h"
#include "inputs.h"
#include "terminal.h"

namespace camshaft::cli {
namespace {

bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

/// Those of a test case, or just the one that `folder` is.
std::vector<TestData> data_sets_in(const std::filesystem::path& folder) {
  const std::filesystem::path whole = std::filesystem::canonical(folder);
  if (!whole.filename().string().starts_with("test_data_set_")) return find_test_case(folder).data_sets;
  std::vector<TestData> sets = find_test_case(whole.parent_path()).data_sets;
  std::erase_if(sets, [&](const TestData& set) { return set.folder != whole; });
  return sets;
}

std::vector<Tensor> read_expected(const Engine& engine, const TestData& data) {
  std::vector<Tensor> expected;
  for (size_t i = 0; i < data.outputs.size(); ++i) {
    const DType dtype = i < engine.outputs().size() ? engine.outputs()[i].dtype : DType::f32;
    expected.push_back(read_tensors(data.outputs[i], dtype).at(0).tensor);
  }
  return expected;
}

bool verify(const Engine& engine, const std::string& title, const Inputs& inputs, const VerifyOptions& options) {
  const Verification verification = engine.verify(inputs, options);
  print(title + (verification.matches ? ": matches " : ": DOES NOT MATCH ") +
        (options.expected.empty() ? "the reference evaluator" : "the expected outputs"));
  print_text(verification.report, "  ");
  return verification.matches;
}

}  // namespace

void verify_command(const EngineArguments& arguments, std::vector<std::string> inputs) {
  std::vector<TestData> data_sets;
  for (const std::string& path : inputs) {
    if (!is_folder(path)) continue;
    const std::vector<TestData> more = data_sets_in(path);
    if (more.empty()) invalid(quote(path) + " holds no test_data_set_N folder");
    data_sets.insert(data_sets.end(), more.begin(), more.end());
  }
  std::erase_if(inputs, is_folder);
  if (is_folder(arguments.path) && data_sets.empty() && inputs.empty() && arguments.shapes.empty())
    data_sets = find_test_case(arguments.path).data_sets;

  std::vector<Shapes> sets = parse_shapes(arguments.shapes);
  const Engine engine = open_engine_at_shapes(arguments);
  const Inputs given = read_inputs(engine.inputs(), inputs);
  if (sets.empty() && !given.empty()) sets.emplace_back();
  if (sets.empty() && data_sets.empty()) sets = engine.summary().shapes;
  if (sets.empty() && data_sets.empty()) sets = {engine.inspect().shapes};

  size_t mismatches = 0;
  for (const TestData& data : data_sets) {
    const VerifyOptions options{read_expected(engine, data), arguments.tolerance};
    mismatches += verify(engine, data.folder.string(), read_test_inputs(engine.inputs(), data), options) ? 0 : 1;
  }
  for (const Shapes& shapes : sets) {
    const Inputs all = generate_inputs(engine, shapes, given, Filling::varied);
    mismatches += verify(engine, shapes_text(shapes_of(all)), all, {.tolerance = arguments.tolerance}) ? 0 : 1;
  }
  if (mismatches == 0) return;
  invalid("the outputs are wrong in " + std::to_string(mismatches) + " of " +
          std::to_string(data_sets.size() + sets.size()) + " runs");
}

}  // namespace camshaft::cli
