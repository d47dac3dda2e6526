// Field numbers are those of onnx.proto.
#include "formats/network/source.h"

#include <deque>
#include <set>

#include "formats/network/state.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/operator.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/wire.h"
#include "graph/weight.h"

namespace camshaft::net {
namespace {

using onnx::TypeProto;
using protozero::pbf_writer;
using Role = DraftValue::Role;

/// The first in which an initializer may be the default of an input.
constexpr int ir_version = 4;

template <class Fill>
std::string message(Fill fill) {
  std::string bytes;
  pbf_writer writer(bytes);
  fill(writer);
  return bytes;
}

void add_text(pbf_writer& writer, uint32_t field, std::string_view text) {
  writer.add_bytes(field, text.data(), text.size());
}

std::string write_shape(const std::vector<onnx::SizeProto>& sizes) {
  return message([&](pbf_writer& shape) {
    for (const onnx::SizeProto& size : sizes) {
      shape.add_bytes(1, message([&](pbf_writer& writer) {
                        if (size.value >= 0) writer.add_int64(1, size.value);
                        if (size.value < 0) add_text(writer, 2, size.name);
                      }));
    }
  });
}

std::string write_type(const TypeProto& type) {
  if (!type.dtype && !type.shape) return "";
  const std::string inner = message([&](pbf_writer& writer) {
    if (type.item) return writer.add_bytes(1, write_type(*type.item));
    if (type.dtype) writer.add_int32(1, onnx::dtype_to_onnx(*type.dtype));
    if (type.shape) writer.add_bytes(2, write_shape(*type.shape));
  });
  const uint32_t field = type.dtype == DType::sequence ? 4 : (type.dtype == DType::optional ? 9 : 1);
  return message([&](pbf_writer& writer) { writer.add_bytes(field, inner); });
}

std::string write_value_info(std::string_view name, const TypeProto& type) {
  return message([&](pbf_writer& writer) {
    add_text(writer, 1, name);
    writer.add_bytes(2, write_type(type));
  });
}

TypeProto container_type(const Type& type) {
  if (!is_container(type.dtype)) return {type.dtype};
  return {.dtype = type.dtype,
          .item = std::make_shared<TypeProto>(type.item ? container_type(*type.item) : TypeProto())};
}

class Writer {
 public:
  explicit Writer(State& state) : state_(state), draft_(state.draft) {}

  std::unique_ptr<ModelSource> run() {
    require(!draft_.outputs.empty(), "the network has no outputs");
    require_buildable(draft_);
    const std::string bytes = message([&](pbf_writer& model) {
      model.add_int64(1, ir_version);
      model.add_bytes(7, message([&](pbf_writer& graph) { write_main_graph(graph); }));
      model.add_bytes(8, message([](pbf_writer& opset) { opset.add_int64(2, onnx::newest_opset); }));
      for (const auto& entry : draft_.metadata) {
        model.add_bytes(14, message([&](pbf_writer& writer) {
                          writer.add_bytes(1, entry.first);
                          writer.add_bytes(2, entry.second);
                        }));
      }
    });
    return restore_onnx(bytes, std::move(weights_));
  }

 private:
  void write_main_graph(pbf_writer& graph) {
    const Ids sources = draft_.needed_sources();
    for (const ValueId id : sources) {
      if (draft_.values[id].role == Role::input)
        graph.add_bytes(11, write_value_info(name_of(id), draft_.values[id].declared));
    }
    // An output's value takes its name, unless it has to keep another.
    std::vector<const DraftOutput*> copied;
    for (const DraftOutput& output : draft_.outputs) {
      graph.add_bytes(12, write_value_info(output.name, output_type(output)));
      if (!taken_.insert(output.name).second) continue;
      const bool is_result = draft_.values[output.value].producer >= 0;
      if (!is_result || !names_.emplace(output.value, output.name).second) copied.push_back(&output);
    }
    for (const ValueId id : sources) {
      if (draft_.values[id].has_values()) graph.add_bytes(5, write_stored(id));
    }
    for (const int number : draft_.needed_nodes()) graph.add_bytes(1, write_node(draft_.nodes[number]));
    for (const DraftOutput* output : copied) {
      graph.add_bytes(1, message([&](pbf_writer& node) {
                        node.add_bytes(1, name_of(output->value));
                        node.add_bytes(2, output->name);
                        node.add_string(4, "Identity");
                      }));
    }
  }

  /// Unique in the whole model.
  const std::string& name_of(ValueId id) {
    const auto [entry, is_new] = names_.try_emplace(id);
    if (!is_new || id == onnx::no_value) return entry->second;
    entry->second = draft_.values[id].name;
    while (!taken_.insert(entry->second).second) entry->second += format("#{}", id);
    return entry->second;
  }

  /// What inference tells, with an imported model's own names for the sizes that vary.
  TypeProto output_type(const DraftOutput& output) {
    Typed typed;
    try {
      typed = state_.infer(output.value);
    } catch (const Error&) {
      return {};  // Importing reports it, unless the shapes to tune for settle it.
    }
    const TypeProto& declared = output.declared;
    if (!typed.value || declared.item) return declared;
    if (is_container(typed.value.dtype())) return container_type(typed.value.type());
    if (typed.is_guessed) return {typed.value.dtype(), declared.shape};
    std::vector<onnx::SizeProto> sizes(typed.value.rank());
    if (declared.shape && declared.shape->size() == sizes.size()) sizes = *declared.shape;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const Dim& size = typed.value.shape()[axis];
      sizes[axis].value = size.is_static() ? size.value() : varying_size;
      if (sizes[axis].name.empty()) sizes[axis].name = size_names_.emplace_back(camshaft::to_string(size));
    }
    return {typed.value.dtype(), std::move(sizes)};
  }

  std::string write_stored(ValueId id) {
    const DraftValue& value = draft_.values[id];
    if (!value.weight) return onnx::write_tensor(name_of(id), value.constant);
    // An engine rounds and moves its weights, so it gets objects of its own.
    const std::shared_ptr<Weight> weight = value.weight;
    weights_.push_back(
        std::make_shared<Weight>(value.name, weight->dtype(), weight->shape(), [weight] { return weight->read(); }));
    return onnx::write_weight_reference({.name = name_of(id), .dtype = weight->dtype(), .shape = weight->shape()},
                                        weights_.size() - 1);
  }

  std::string write_node(const LinkedNode& node) {
    return message([&](pbf_writer& writer) {
      for (const ValueId id : node.inputs) writer.add_bytes(1, name_of(id));
      for (const ValueId id : node.outputs) writer.add_bytes(2, name_of(id));
      writer.add_bytes(3, node.name);
      add_text(writer, 4, node.op->name);
      add_text(writer, 7, node.op->domain);
      for (const onnx::LinkedAttribute& attribute : node.attributes) writer.add_bytes(5, write_attribute(attribute));
      const onnx::AttributeProto opset{.kind = onnx::AttributeProto::Kind::integer, .integers = {node.opset}};
      writer.add_bytes(5, write_attribute({onnx::opset_attribute, &opset}));
    });
  }

  std::string write_attribute(const onnx::LinkedAttribute& attribute) {
    const onnx::AttributeProto& given = *attribute.proto;
    // Our reader takes a single value as a list of one.
    return message([&](pbf_writer& writer) {
      add_text(writer, 1, attribute.name);
      writer.add_int32(20, static_cast<int>(given.kind));
      for (const double number : given.numbers) writer.add_float(7, static_cast<float>(number));
      for (const int64_t integer : given.integers) writer.add_int64(8, integer);
      for (const std::string_view text : given.texts) add_text(writer, 9, text);
      if (given.tensor) add_text(writer, 5, given.tensor->message);
      if (given.type) writer.add_bytes(14, write_type(*given.type));
      if (attribute.graph) writer.add_bytes(6, write_subgraph(*attribute.graph));
    });
  }

  std::string write_subgraph(const onnx::LinkedGraph& graph) {
    return message([&](pbf_writer& writer) {
      for (size_t i = 0; i < graph.inputs.size(); ++i)
        writer.add_bytes(11, write_value_info(name_of(graph.inputs[i]), graph.proto->inputs[i].type));
      for (const LinkedNode& node : graph.nodes) writer.add_bytes(1, write_node(node));
      for (const ValueId id : graph.outputs) writer.add_bytes(12, write_value_info(name_of(id), {}));
    });
  }

  State& state_;
  const Draft& draft_;
  std::unordered_map<ValueId, std::string> names_;
  std::set<std::string> taken_;
  std::deque<std::string> size_names_;
  std::vector<std::shared_ptr<Weight>> weights_;
};

}  // namespace
}  // namespace camshaft::net

namespace camshaft {

std::unique_ptr<ModelSource> source_of(const net::Network& network) {
  return net::Writer(net::State::of(network)).run();
}

}  // namespace camshaft
