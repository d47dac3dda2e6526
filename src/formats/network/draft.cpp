#include "formats/network/draft.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "formats/onnx/operator.h"
#include "formats/onnx/tensors.h"
#include "graph/inference.h"
#include "graph/weight.h"

namespace camshaft::net {
namespace {

using onnx::AttributeProto;
using onnx::LinkedGraph;
using onnx::no_value;
using Kind = AttributeProto::Kind;
using Role = DraftValue::Role;
using Renumbering = std::unordered_map<ValueId, ValueId>;
/// A function may pass one subgraph on many times, and it is still copied only once.
using Copies = std::map<std::shared_ptr<const LinkedGraph>, std::shared_ptr<LinkedGraph>>;

void renumber(Ids& ids, const Renumbering& numbers) {
  for (ValueId& id : ids) {
    if (const auto found = numbers.find(id); found != numbers.end()) id = found->second;
  }
}

void find_captures(LinkedGraph& graph) {
  std::set<ValueId> used(graph.outputs.begin(), graph.outputs.end());
  for (const LinkedNode& node : graph.nodes) {
    for (const ValueId id : reads_of(node)) used.insert(id);
  }
  for (const ValueId id : graph.inputs) used.erase(id);
  for (const LinkedNode& node : graph.nodes) {
    for (const ValueId id : node.outputs) used.erase(id);
  }
  graph.captures.assign(used.begin(), used.end());
}

/// Changes what a node reads, within its subgraphs too. Those are shared, so they are copied first.
void rewire(LinkedNode& node, const Renumbering& numbers, Copies& copies) {
  renumber(node.inputs, numbers);
  for (onnx::LinkedAttribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    std::shared_ptr<LinkedGraph>& copy = copies[attribute.graph];
    if (!copy) {
      copy = std::make_shared<LinkedGraph>(*attribute.graph);
      for (LinkedNode& inner : copy->nodes) rewire(inner, numbers, copies);
      renumber(copy->outputs, numbers);
      find_captures(*copy);
    }
    attribute.graph = copy;
  }
  gather_captures(node);
}

void rewire(LinkedNode& node, const Renumbering& numbers) {
  Copies copies;
  rewire(node, numbers, copies);
}

Ids output_values(const std::vector<DraftOutput>& outputs) {
  Ids ids(outputs.size());
  std::ranges::transform(outputs, ids.begin(), &DraftOutput::value);
  return ids;
}

}  // namespace

void require_buildable(const Draft& draft) {
  for (const ValueId id : draft.needed_sources()) {
    const DraftValue& source = draft.values[id];
    require(source.role != Role::argument, "\"{}\" is the argument of a body, but is needed outside it", source.name);
    const auto output = std::ranges::find(draft.outputs, source.name, &DraftOutput::name);
    require(source.role != Role::input || output == draft.outputs.end() || output->value == id,
            "the output \"{}\" cannot have the name of an input", source.name);
  }
}

Ids reads_of(const LinkedNode& node) {
  Ids ids = node.inputs;
  std::erase(ids, no_value);
  ids.insert(ids.end(), node.captures.begin(), node.captures.end());
  return ids;
}

void gather_captures(LinkedNode& node) {
  node.captures.clear();
  for (const onnx::LinkedAttribute& attribute : node.attributes) {
    if (attribute.graph) std::ranges::copy(attribute.graph->captures, std::back_inserter(node.captures));
  }
}

Attributes attributes_of(const LinkedNode& node) {
  Attributes attributes;
  for (const onnx::LinkedAttribute& linked : node.attributes) {
    const AttributeProto& given = *linked.proto;
    const std::string name(linked.name);
    switch (given.kind) {
      case Kind::number: attributes[name] = given.numbers[0]; break;
      case Kind::integer: attributes[name] = given.integers[0]; break;
      case Kind::text: attributes[name] = std::string(given.texts[0]); break;
      case Kind::numbers: attributes[name] = given.numbers; break;
      case Kind::integers: attributes[name] = given.integers; break;
      case Kind::texts: attributes[name] = std::vector<std::string>(given.texts.begin(), given.texts.end()); break;
      default:
        if (given.tensor) attributes[name] = onnx::read_tensor(*given.tensor);
    }
  }
  return attributes;
}

Draft::Draft(const std::shared_ptr<const ModelSource>& source) : metadata(source->metadata()) {
  const onnx::ModelProto& proto = keep(onnx::parse_model(keep(source->serialize())));
  const onnx::LinkedModel& model = keep(onnx::link(proto));
  for (const onnx::LinkedValue& linked : model.values) add_inner_value(std::string(linked.name));
  const auto publish = [&](ValueId id, Role role) {
    values[id].role = role;
    values[id].name = free_name(values[id].name);
    ids_[values[id].name] = id;
  };

  inputs = model.graph.inputs;
  for (const ValueId id : inputs) {
    values[id].declared = proto.graph.inputs[id].type;
    publish(id, Role::input);
  }
  // A function's tensor is a value of each call, and here becomes one.
  std::unordered_map<const onnx::TensorProto*, ValueId> firsts;
  Renumbering repeats;
  for (ValueId id = 0; id < std::ssize(values); ++id) {
    const onnx::TensorProto* stored = model.values[id].stored;
    if (stored == nullptr) continue;
    if (const ValueId first = firsts.try_emplace(stored, id).first->second; first != id) {
      repeats[id] = first;
      continue;
    }
    if (const std::optional<size_t> number = onnx::weight_reference(*stored)) {
      values[id].weight = source->weights().at(*number);
      values[id].name = values[id].weight->name();
    } else {
      values[id].constant = onnx::read_tensor(*stored);
    }
    if (values[id].role != Role::input) values[id].role = Role::stored;
  }
  nodes = model.graph.nodes;
  for (int number = 0; number < std::ssize(nodes); ++number) {
    rewire(nodes[number], repeats);
    for (const ValueId id : nodes[number].outputs) {
      if (id != no_value) values[id].producer = number;
    }
  }
  // Where names repeat, weights keep theirs, and then the values of the model's own graph, which come first.
  for (const bool weights : {true, false}) {
    for (ValueId id = 0; id < std::ssize(values); ++id) {
      const DraftValue& value = values[id];
      const bool is_visible = value.role == Role::stored || value.producer >= 0;
      if (is_visible && (value.weight != nullptr) == weights) publish(id, value.role);
    }
  }
  for (size_t i = 0; i < model.graph.outputs.size(); ++i) {
    outputs.push_back({std::string(proto.graph.outputs[i].name), model.graph.outputs[i], proto.graph.outputs[i].type});
  }
}

ValueId Draft::add_inner_value(const std::string& name) {
  values.push_back({.name = name});
  return static_cast<ValueId>(values.size()) - 1;
}

ValueId Draft::add_value(DraftValue value) {
  const std::string name = std::exchange(value.name, "");
  values.push_back(std::move(value));
  const auto id = static_cast<ValueId>(values.size()) - 1;
  rename(id, name);
  return id;
}

void Draft::rename(ValueId id, const std::string& name) {
  require(!name.empty(), "a name cannot be empty");
  if (name == values[id].name) return;
  require(ids_.emplace(name, id).second, "the network has a value named \"{}\" already; rename that one first", name);
  ids_.erase(values[id].name);
  values[id].name = name;
}

std::string Draft::free_name(const std::string& stem) const {
  std::string name = stem;
  for (size_t number = ids_.size(); ids_.contains(name); ++number) name = format("{}#{}", stem, number);
  return name;
}

ValueId Draft::find(const std::string& name) const {
  const auto found = ids_.find(name);
  return found == ids_.end() ? no_value : found->second;
}

int Draft::add_node(LinkedNode node, int count) {
  const auto number = static_cast<int>(nodes.size());
  if (node.name.empty()) node.name = format("{}_{}", node.op->name, number);
  for (int i = 0; i < count; ++i) {
    node.outputs.push_back(add_value({.name = free_name(format("{}:{}", node.name, i)), .producer = number}));
  }
  gather_captures(node);
  nodes.push_back(std::move(node));
  return number;
}

onnx::TypeProto Draft::declare(DType dtype, const std::vector<InputSize>& shape) {
  require(!is_container(dtype), "an input cannot be declared as a {}", dtype);
  if (shape.size() > max_rank) unsupported("a tensor of rank {} is beyond the limit of {}", shape.size(), max_rank);
  std::vector<onnx::SizeProto> sizes;
  for (const InputSize& size : shape) {
    const auto* number = std::get_if<int64_t>(&size);
    require(number == nullptr || *number >= varying_size, "a size cannot be {}", number != nullptr ? *number : 0);
    sizes.push_back(number != nullptr ? onnx::SizeProto{*number} : onnx::SizeProto{.name = keep(std::get<1>(size))});
  }
  return {dtype, std::move(sizes)};
}

onnx::LinkedAttribute Draft::make_attribute(const std::string& name, const Attribute& attribute) {
  AttributeProto proto{.name = keep(name)};
  const auto set_numbers = [&](Kind kind, const std::vector<double>& numbers) {
    proto.kind = kind;
    for (const double number : numbers) proto.numbers.push_back(static_cast<float>(number));
  };
  const auto set_integers = [&](Kind kind, const Ints& integers) {
    std::tie(proto.kind, proto.integers) = std::tie(kind, integers);
  };
  const auto set_texts = [&](Kind kind, const std::vector<std::string>& texts) {
    proto.kind = kind;
    for (const std::string& text : texts) proto.texts.push_back(keep(text));
  };
  if (const auto* number = std::get_if<double>(&attribute)) set_numbers(Kind::number, {*number});
  if (const auto* numbers = std::get_if<std::vector<double>>(&attribute)) set_numbers(Kind::numbers, *numbers);
  if (const auto* integer = std::get_if<int64_t>(&attribute)) set_integers(Kind::integer, {*integer});
  if (const auto* integers = std::get_if<Ints>(&attribute)) set_integers(Kind::integers, *integers);
  if (const auto* text = std::get_if<std::string>(&attribute)) set_texts(Kind::text, {*text});
  if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute)) set_texts(Kind::texts, *texts);
  if (const auto* dtype = std::get_if<DType>(&attribute)) {
    require(!is_container(*dtype), "the attribute \"{}\" cannot be the type {}", name, *dtype);
    set_integers(Kind::integer, {onnx::dtype_to_onnx(*dtype)});
  }
  if (const auto* tensor = std::get_if<Tensor>(&attribute)) {
    require(*tensor && !is_container(tensor->dtype()), "the attribute \"{}\" needs a dense tensor", name);
    proto.kind = Kind::tensor;
    proto.tensor = std::make_shared<onnx::TensorProto>(onnx::parse_tensor(keep(onnx::write_tensor("", *tensor))));
  }
  return {proto.name, &keep(proto)};
}

onnx::LinkedAttribute Draft::make_body(const std::string& name, const Ids& inputs, const Ids& results) {
  LinkedGraph graph{.outputs = results};
  onnx::GraphProto proto;
  Renumbering inner;
  for (const ValueId id : inputs) {
    inner[id] = id;
    if (values[id].role != Role::argument) continue;
    proto.inputs.push_back({.type = values[id].declared});
    graph.inputs.push_back(inner[id] = add_inner_value(std::string(values[id].name)));
  }
  const std::set<ValueId> starts(inputs.begin(), inputs.end());
  for (const int number : order(results)) {
    LinkedNode node = nodes[number];
    const auto is_inner = [&](ValueId id) { return inner.contains(id); };
    const auto is_start = [&](ValueId id) { return starts.contains(id); };
    if (std::ranges::none_of(reads_of(node), is_inner) || std::ranges::any_of(node.outputs, is_start)) continue;
    rewire(node, inner);
    for (ValueId& id : node.outputs) {
      if (id == no_value) continue;
      const ValueId copy = add_inner_value(std::string(values[id].name));
      inner[std::exchange(id, copy)] = copy;
    }
    graph.nodes.push_back(std::move(node));
  }
  renumber(graph.outputs, inner);
  find_captures(graph);
  graph.proto = &keep(std::move(proto));
  const AttributeProto& attribute = keep(AttributeProto{.name = keep(name), .kind = Kind::graph});
  return {attribute.name, &attribute, std::make_shared<LinkedGraph>(std::move(graph))};
}

void Draft::replace(ValueId old, ValueId fresh) {
  if (old == fresh) return;
  note_needed_inputs();
  values[old].was_needed = true;
  std::vector<bool> makes_fresh(nodes.size());
  for (const int number : order({fresh})) makes_fresh[number] = true;
  for (size_t number = 0; number < nodes.size(); ++number) {
    LinkedNode& node = nodes[number];
    const bool reads = std::ranges::count(node.inputs, old) + std::ranges::count(node.captures, old) > 0;
    if (reads && !makes_fresh[number]) rewire(node, {{old, fresh}});
  }
  for (DraftOutput& output : outputs) {
    if (output.value == old) output = {output.name, fresh};
  }
}

Ids Draft::revert(const Draft& earlier) {
  std::ranges::copy(earlier.values, values.begin());
  std::ranges::copy(earlier.nodes, nodes.begin());
  inputs = earlier.inputs;
  outputs = earlier.outputs;
  metadata = earlier.metadata;
  ids_ = earlier.ids_;
  Ids sources;
  for (ValueId id = 0; id < std::ssize(values); ++id) {
    DraftValue& value = values[id];
    if (id < std::ssize(earlier.values)) {
      if (value.role != Role::result) sources.push_back(id);
      continue;
    }
    value.name.clear();
    rename(id, free_name(format("undone_{}", id)));
    if (value.role == Role::input) value.role = Role::argument;
  }
  return sources;
}

void Draft::note_needed_inputs() {
  if (std::ranges::all_of(inputs, [&](ValueId id) { return values[id].was_needed; })) return;
  const std::vector<bool> needed = needed_values();
  for (const ValueId id : inputs) values[id].was_needed |= needed[id];
}

std::vector<int> Draft::order(const Ids& roots, const std::function<bool(int node)>& is_done) const {
  std::vector<int> ordered;
  std::vector<bool> seen(nodes.size());
  // A stack of its own, since chains may be far deeper than the call stack. True marks a node whose reads are placed.
  std::vector<std::pair<int, bool>> stack;
  const auto push = [&](const Ids& ids) {
    for (auto id = ids.rbegin(); id != ids.rend(); ++id) stack.emplace_back(values[*id].producer, false);
  };
  push(roots);
  while (!stack.empty()) {
    const auto [number, is_ready] = stack.back();
    stack.pop_back();
    if (is_ready) ordered.push_back(number);
    if (number < 0 || seen[number] || (is_done && is_done(number))) continue;
    seen[number] = true;
    stack.emplace_back(number, true);
    push(reads_of(nodes[number]));
  }
  return ordered;
}

std::vector<int> Draft::needed_nodes() const { return order(output_values(outputs)); }

std::vector<bool> Draft::needed_values() const {
  std::vector<bool> needed(values.size());
  for (const DraftOutput& output : outputs) needed[output.value] = true;
  for (const int number : needed_nodes()) {
    for (const ValueId id : reads_of(nodes[number])) needed[id] = true;
  }
  return needed;
}

Ids Draft::needed_sources() const {
  const std::vector<bool> needed = needed_values();
  Ids sources = inputs;
  std::erase_if(sources, [&](ValueId id) { return !needed[id] && values[id].was_needed; });
  for (ValueId id = 0; id < std::ssize(values); ++id) {
    if (needed[id] && values[id].producer < 0 && values[id].role != Role::input) sources.push_back(id);
  }
  return sources;
}

}  // namespace camshaft::net
