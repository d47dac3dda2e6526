#include "formats/onnx/linked.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "formats/onnx/custom.h"
#include "formats/onnx/operator.h"

namespace camshaft::onnx {
namespace {

/// Functions that call each other can expand to any number of nodes.
constexpr size_t max_nodes = 1'000'000;
/// How much of a call's name goes before those of its function's nodes.
constexpr size_t max_prefix = 256;

/// The names that a graph or a function's body sees.
struct Names {
  const Names* outer = nullptr;
  std::unordered_map<std::string_view, ValueId> own;

  ValueId find(std::string_view name, std::string_view user) const {
    if (name.empty()) return no_value;
    for (const Names* names = this; names != nullptr; names = names->outer) {
      if (const auto found = names->own.find(name); found != names->own.end()) return found->second;
    }
    invalid("{} uses \"{}\", which is no input, initializer or node's output", user, name);
  }
};

/// Where nodes stand: in the model itself, or in one call of a function.
struct Frame {
  const Opsets* opsets;
  std::string prefix;  ///< of the nodes' names
  std::map<std::string_view, LinkedAttribute> arguments;
};

std::string_view name_of(const NodeProto& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

/// Keeps the model's order where it is valid.
std::vector<LinkedNode> sort_nodes(std::vector<LinkedNode> nodes) {
  std::unordered_map<ValueId, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const ValueId output : nodes[i].outputs) {
      if (output != no_value) producers[output] = i;
    }
  }
  enum class State : uint8_t { waiting, started, placed };
  std::vector<State> states(nodes.size(), State::waiting);
  std::vector<LinkedNode> sorted;
  std::vector<size_t> stack;
  for (size_t i = nodes.size(); i-- > 0;) stack.push_back(i);
  while (!stack.empty()) {
    const size_t i = stack.back();
    if (states[i] != State::waiting) {
      if (states[i] == State::started) sorted.push_back(std::move(nodes[i]));
      states[i] = State::placed;
      stack.pop_back();
      continue;
    }
    states[i] = State::started;
    for (const auto* uses : {&nodes[i].inputs, &nodes[i].captures}) {
      for (const ValueId used : *uses) {
        const auto producer = producers.find(used);
        if (producer == producers.end() || states[producer->second] == State::placed) continue;
        require(states[producer->second] == State::waiting, "node \"{}\" depends on its own output", nodes[i].name);
        stack.push_back(producer->second);
      }
    }
  }
  return sorted;
}

std::vector<ValueId> find_captures(const LinkedGraph& graph, ValueId first_own) {
  std::set<ValueId> used(graph.outputs.begin(), graph.outputs.end());
  for (const LinkedNode& node : graph.nodes) {
    used.insert(node.inputs.begin(), node.inputs.end());
    used.insert(node.captures.begin(), node.captures.end());
  }
  return {used.upper_bound(no_value), used.lower_bound(first_own)};
}

class Linker {
 public:
  explicit Linker(const ModelProto& model) : model_(model) {
    for (const FunctionProto& function : model.functions) {
      functions_[{function.domain, function.name, function.overload}] = &function;
    }
  }

  LinkedModel run() {
    measure(model_.graph.nodes, 0);
    LinkedGraph graph = link_graph(model_.graph, nullptr, Frame{&model_.opsets});
    return {std::move(graph), std::move(values_), std::move(custom_rows_)};
  }

 private:
  ValueId define(Names& names, std::string_view name) {
    if (name.empty()) return no_value;
    const auto id = static_cast<ValueId>(values_.size());
    require(names.own.emplace(name, id).second, "\"{}\" is defined more than once", name);
    values_.push_back({name});
    return id;
  }

  const FunctionProto* function_of(const NodeProto& node) const {
    const auto found = functions_.find({node.domain, node.kind, node.overload});
    return found == functions_.end() ? nullptr : found->second;
  }

  struct Extent {
    size_t nodes = 0;  ///< One with many operands or a long name counts as several.
    int depth = 0;
  };

  /// What the nodes come to once functions are expanded. Throws if that is beyond a limit, without the work.
  Extent measure(const std::vector<NodeProto>& nodes, int level) {
    Extent total;
    const auto add = [&](Extent inner) {
      total = {total.nodes + inner.nodes, std::max(total.depth, inner.depth + 1)};
      if (total.nodes > max_nodes) unsupported("with its functions expanded, it has over {} nodes", max_nodes);
    };
    const auto require_depth = [](int depth) {
      if (depth > max_nesting) unsupported("functions and subgraphs are nested more than {} deep", max_nesting);
    };
    require_depth(level);
    for (const NodeProto& node : nodes) {
      const size_t parts = node.inputs.size() + node.outputs.size() + node.attributes.size();
      add({1 + parts / 32 + name_of(node).size() / 512, -1});
      for (const AttributeProto& attribute : node.attributes) {
        if (!attribute.graph) continue;
        add({attribute.graph->initializers.size() + attribute.graph->inputs.size() + attribute.graph->outputs.size()});
        add(measure(attribute.graph->nodes, level + 1));
      }
      if (const FunctionProto* function = function_of(node)) {
        if (!extents_.contains(function)) extents_.emplace(function, measure(function->nodes, level + 1));
        add({extents_[function].nodes + (function->inputs.size() + function->defaults.size()) / 32,
             extents_[function].depth});
      }
    }
    require_depth(level + total.depth);
    return total;
  }

  LinkedGraph link_graph(const GraphProto& proto, const Names* outer, const Frame& frame) {
    const auto first_own = static_cast<ValueId>(values_.size());
    LinkedGraph graph{&proto};
    Names names{outer};
    for (const ValueInfoProto& input : proto.inputs) {
      require(!input.name.empty(), "an input has no name");
      graph.inputs.push_back(define(names, input.name));
    }
    for (const TensorProto& tensor : proto.initializers) {
      require(!tensor.name.empty(), "an initializer has no name");
      // As in ONNX Runtime, the last of several initializers of one name counts.
      values_[names.own.contains(tensor.name) ? names.own[tensor.name] : define(names, tensor.name)].stored = &tensor;
    }
    // Before IR version 4, initializers had to be listed among the inputs, without being inputs.
    if (outer != nullptr || model_.ir_version < 4) {
      std::erase_if(graph.inputs, [&](ValueId input) { return values_[input].stored != nullptr; });
    }
    link_nodes(proto.nodes, names, frame, graph.nodes);
    for (const ValueInfoProto& output : proto.outputs) {
      require(!output.name.empty(), "an output has no name");
      graph.outputs.push_back(names.find(output.name, "an output"));
      require(graph.outputs.back() != no_value, "a subgraph returns \"{}\", which its function's caller leaves out",
              output.name);
    }
    graph.nodes = sort_nodes(std::move(graph.nodes));
    graph.captures = find_captures(graph, first_own);
    return graph;
  }

  void link_nodes(const std::vector<NodeProto>& protos, Names& names, const Frame& frame,
                  std::vector<LinkedNode>& nodes) {
    for (const NodeProto& proto : protos) {
      for (const std::string_view output : proto.outputs) define(names, output);
    }
    for (const NodeProto& proto : protos) {
      LinkedNode node = link_node(proto, names, frame);
      if (const FunctionProto* function = function_of(proto)) {
        expand(*function, node, nodes);
      } else if (proto.kind == "Constant" && proto.domain.empty() && holds_one_tensor(node)) {
        values_[node.outputs[0]].stored = node.attributes[0].proto->tensor.get();
      } else {
        choose_operator(proto, frame, node);
        nodes.push_back(std::move(node));
      }
    }
  }

  static bool holds_one_tensor(const LinkedNode& node) {
    return node.attributes.size() == 1 && node.attributes[0].proto->tensor && node.outputs.size() == 1 &&
           node.outputs[0] != no_value;
  }

  LinkedNode link_node(const NodeProto& proto, const Names& names, const Frame& frame) {
    LinkedNode node{frame.prefix + std::string(name_of(proto))};
    const std::string user = format("node \"{}\" ({})", node.name, proto.kind);
    for (const std::string_view input : proto.inputs) node.inputs.push_back(names.find(input, user));
    for (const std::string_view output : proto.outputs) node.outputs.push_back(names.find(output, user));
    for (const AttributeProto& attribute : proto.attributes) {
      if (attribute.name == opset_attribute) continue;
      LinkedAttribute linked{attribute.name, &attribute};
      if (!attribute.reference.empty()) {
        const auto argument = frame.arguments.find(attribute.reference);
        if (argument == frame.arguments.end()) continue;
        linked = {attribute.name, argument->second.proto, argument->second.graph};
      } else if (attribute.graph) {
        linked.graph = std::make_shared<LinkedGraph>(link_graph(*attribute.graph, &names, frame));
      }
      if (linked.graph) {
        node.captures.insert(node.captures.end(), linked.graph->captures.begin(), linked.graph->captures.end());
      }
      node.attributes.push_back(std::move(linked));
    }
    return node;
  }

  void choose_operator(const NodeProto& proto, const Frame& frame, LinkedNode& node) {
    int64_t version = 1;  // Files often forget to list a domain that has only ever had one version.
    for (const Opsets* opsets : {&model_.opsets, frame.opsets}) {
      if (opsets->contains(proto.domain)) version = opsets->at(proto.domain);
    }
    for (const AttributeProto& attribute : proto.attributes) {
      if (attribute.name == opset_attribute && !attribute.integers.empty()) version = attribute.integers[0];
    }
    if (proto.domain.empty() && version > newest_opset) {
      unsupported("it uses opset {}, and the newest that this release knows is {}", version, newest_opset);
    }
    node.opset = static_cast<int>(std::clamp<int64_t>(version, 0, INT32_MAX));
    node.op = find_operator(proto.domain, proto.kind, version);
    if (node.op == nullptr) node.op = custom_rows_.emplace_back(custom_row(proto.domain, proto.kind)).get();
  }

  void expand(const FunctionProto& function, const LinkedNode& call, std::vector<LinkedNode>& nodes) {
    require(call.inputs.size() <= function.inputs.size() && call.outputs.size() <= function.outputs.size(),
            "node \"{}\" has more inputs or outputs than its function, {}", call.name, function.name);
    Frame frame{&function.opsets, call.name.substr(0, max_prefix) + "/"};
    for (const LinkedAttribute& attribute : call.attributes) frame.arguments.emplace(attribute.name, attribute);
    for (const AttributeProto& given : function.defaults) {
      frame.arguments.emplace(given.name, LinkedAttribute{given.name, &given});
    }
    Names names;
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      names.own[function.inputs[i]] = i < call.inputs.size() ? call.inputs[i] : no_value;
    }
    link_nodes(function.nodes, names, frame, nodes);
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i] == no_value) continue;
      const ValueId result = names.find(function.outputs[i], format("function {}", function.name));
      nodes.push_back({call.name, find_operator("", "Identity", 1), 1, {result}, {call.outputs[i]}});
    }
  }

  const ModelProto& model_;
  std::map<std::array<std::string_view, 3>, const FunctionProto*> functions_;
  std::vector<LinkedValue> values_;
  std::vector<std::shared_ptr<const OnnxOp>> custom_rows_;
  std::map<const FunctionProto*, Extent> extents_;
};

}  // namespace

LinkedModel link(const ModelProto& model) { return Linker(model).run(); }

}  // namespace camshaft::onnx
