// Graphs as text.
#include "base/format.h"
#include "graph/graph.h"

namespace camshaft {
namespace {

void print(const Graph& graph, const std::string& indent, std::string& text) {
  ValueMap<std::string> labels;
  const auto list = [&](const Values& values) {
    std::vector<std::string> parts;
    for (const Value value : values)
      parts.push_back(labels.try_emplace(value, format("%{}", labels.size())).first->second);
    return join(parts);
  };
  for (const auto& node : graph.nodes()) {
    text += format("{}{} = {}({}): {}", indent, list(node->results()), node->op, list(node->inputs), join(node->types));
    if (!node->names.empty() && !node->names[0].empty()) text += format("  # {}", join(node->names));
    text += "\n";
    for (const auto& subgraph : subgraphs(*node)) print(*subgraph, indent + "    ", text);
  }
  for (const Check& check : graph.checks()) text += format("{}require {} == 0\n", indent, check.violation);
  for (const Output& output : graph.outputs())
    text += format("{}output \"{}\" = {}\n", indent, output.name, list({output.value}));
}

}  // namespace

std::string to_string(const Value& value) {
  return value.name().empty() ? to_string(value.type()) : format("\"{}\" {}", value.name(), value.type());
}

std::string to_string(const Graph& graph) {
  std::string text;
  print(graph, "", text);
  return text;
}

}  // namespace camshaft
