#include "formats/onnx/custom.h"

#include <set>

#include "formats/onnx/operator.h"
#include "reference/custom.h"

namespace camshaft::onnx {
namespace {

/// No operator set has this version.
constexpr int custom_version = 0;

using NodesByKind = std::map<std::string, std::vector<std::string_view>>;

void collect_unsupported(const LinkedGraph& graph, std::set<const LinkedGraph*>& seen, NodesByKind& found) {
  if (!seen.insert(&graph).second) return;  // A function may pass one subgraph on many times.
  for (const LinkedNode& node : graph.nodes) {
    for (const LinkedAttribute& attribute : node.attributes) {
      if (attribute.graph) collect_unsupported(*attribute.graph, seen, found);
    }
    if (is_supported(*node.op)) continue;
    const std::string domain = node.op->domain.empty() ? "" : format("{} ", node.op->domain);
    found[format("{} ({}opset {})", node.op->name, domain, node.opset)].push_back(node.name);
  }
}

}  // namespace

std::shared_ptr<const OnnxOp> custom_row(std::string_view domain, std::string_view name) {
  const auto never = [](OnnxNode&) -> Value { internal_error("a custom operator has no import function"); };
  return std::make_shared<OnnxOp>(OnnxOp{name, custom_version, +never, domain});
}

bool is_custom(const OnnxOp& op) { return op.since == custom_version; }

bool is_supported(const OnnxOp& op) {
  return !is_custom(op) || find_custom_operator(custom_name(op.domain, op.name)) != nullptr;
}

void require_supported(const LinkedGraph& graph) {
  std::set<const LinkedGraph*> seen;
  NodesByKind found;
  collect_unsupported(graph, seen, found);
  std::string list;
  for (const auto& [kind, names] : found) {
    list += format("\n  {}: node \"{}\"", kind, names.front());
    if (names.size() > 1) list += format(" and {} more", names.size() - 1);
  }
  if (!list.empty()) unsupported("these operators are not supported:{}", list);
}

}  // namespace camshaft::onnx
