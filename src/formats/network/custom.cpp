// Registering custom operators, and importing their nodes through the builder.
#include "formats/onnx/custom.h"

#include "formats/network/state.h"
#include "formats/onnx/operator.h"
#include "reference/custom.h"

namespace camshaft::onnx {
namespace {

Dim declared_size(const net::Term& term, net::State& state, const OnnxNode& node) {
  if (const auto* number = std::get_if<int64_t>(&term.held)) {
    require(*number >= varying_size, "an output's size cannot be {}", *number);
    return *number;
  }
  const auto* value = std::get_if<net::Value>(&term.held);
  require(value != nullptr, "an output's size must be an integer, or a value that holds one");
  return node.shape(reshape(state.typed(state.id_of(*value)), {}))[0];
}

Types declared_types(const std::vector<net::OutputType>& outputs, net::State& state, const OnnxNode& node) {
  require(!outputs.empty(), "a custom operator needs an output");
  Types types;
  for (const net::OutputType& output : outputs) {
    require(!is_container(output.dtype), "a custom operator's output cannot be a {}", output.dtype);
    Type& type = types.emplace_back(Type{output.dtype});
    for (const net::Term& size : output.shape) type.shape.push_back(declared_size(size, state, node));
  }
  return types;
}

/// Counts how deep custom operators lie within one another on this thread.
class Nesting {
 public:
  Nesting() {
    if (depth == max_nesting) unsupported("custom operators are nested more than {} deep", max_nesting);
    ++depth;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth; }

 private:
  static inline thread_local int depth = 0;
};

}  // namespace

Values import_custom(Importer& importer, Scope& scope, const LinkedNode& node) {
  const Nesting nesting;
  const std::string name = custom_name(node.op->domain, node.op->name);
  const auto custom = find_custom_operator(name);
  if (!custom) unsupported("the custom operator {} is not registered", name);
  for (const LinkedAttribute& attribute : node.attributes) {
    if (attribute.graph) unsupported("the attribute \"{}\" of a custom operator is a graph", attribute.name);
  }
  const OnnxNode view(importer, scope, node);
  const net::Attributes attributes = net::attributes_of(node);
  Values operands(node.inputs.size()), results;
  for (int i = 0; i < view.input_count(); ++i) operands[i] = view.optional_input(i);

  net::State::within(importer, scope, operands, [&](net::State& state, const net::Values& inputs) {
    if (custom->expand) {
      for (const net::Value& result : custom->expand(inputs, attributes))
        results.push_back(state.typed(state.id_of(result)));
      return;
    }
    const Types types = custom->outputs ? declared_types(custom->outputs(inputs, attributes), state, view)
                                        : Types{view.input(0).type()};
    results = call_custom(*scope.graph, name, operands, attributes, types);
    importer.assumptions().add_definitions(results[0].node());
  });
  return results;
}

}  // namespace camshaft::onnx

namespace camshaft::net {

void register_operator(CustomOperator custom) {
  custom.domain = onnx::canonical_domain(custom.domain);
  const std::string name = custom_name(custom.domain, custom.name);
  require(!custom.name.empty(), "a custom operator needs a name");
  require(onnx::find_operator(custom.domain, custom.name, INT64_MAX) == nullptr,
          "{} is built in, so it cannot be registered; a pass can replace its nodes", name);
  require(custom.expand || custom.cpu, "{} needs a function over the builder, or a CPU function", name);
  require(!custom.expand || !(custom.cpu || custom.cuda || custom.outputs),
          "{} has a function over the builder, so it cannot have outputs, a CPU function or a CUDA launch too", name);
  set_custom_operator(name, std::make_shared<CustomOperator>(std::move(custom)));
}

void unregister_operator(const std::string& domain, const std::string& name) {
  set_custom_operator(custom_name(onnx::canonical_domain(domain), name), nullptr);
}

bool supports_operator(const std::string& kind, const std::string& domain) {
  const std::string_view canonical = onnx::canonical_domain(domain);
  return onnx::find_operator(canonical, kind, INT64_MAX) != nullptr ||
         find_custom_operator(custom_name(canonical, kind)) != nullptr;
}

}  // namespace camshaft::net
