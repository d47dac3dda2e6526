// Copying and verifying graphs, both of which infer every node again.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "graph/inference.h"
#include "graph/ops.h"

namespace camshaft {
namespace {

/// Copies nodes into another graph, translating values and symbols as it goes.
class Copier {
 public:
  explicit Copier(Graph& target, std::vector<std::pair<Dim, Dim>> symbols = {})
      : target_(target), symbols_(std::move(symbols)) {}

  void pass(Value input, Value argument) {
    require(input.dtype() == argument.dtype() && input.rank() == argument.rank(), "a graph takes {}, but is given {}",
            input, argument);
    values_[input] = argument;
    for (int axis = 0; axis < input.rank(); ++axis) {
      const Dim& size = input.dim(axis);
      if (size.is_symbol() && find(size) == nullptr) symbols_.emplace_back(size, argument.dim(axis));
      target_.require_zero(translate(size) - argument.dim(axis),
                           [&] { return format("a graph takes {}, but is given {}", input, argument); });
    }
  }

  /// Copies the inputs that were not passed, and all other nodes.
  Values copy(const Graph& source) {
    const std::vector<Origin> origins = std::exchange(target_.origins, {});
    for (const Value input : source.inputs()) {
      if (!values_.contains(input)) copy(input.node(), origins);
    }
    // Checks go first where they can, so that they keep the wording of the model's own nodes.
    std::vector<const Check*> checks;
    for (const Check& check : source.checks()) checks.push_back(&check);
    for (const auto& node : source.nodes())
      undefined_.insert(undefined_.end(), node->defines.begin(), node->defines.end());
    std::erase_if(checks, [&](const Check* check) { return copy(*check); });
    for (const auto& node : source.nodes()) {
      if (node->as<Input>() != nullptr) continue;
      copy(*node, origins);
      if (!node->defines.empty()) std::erase_if(checks, [&](const Check* check) { return copy(*check); });
    }
    target_.origins = origins;
    Values outputs;
    for (const Output& output : source.outputs()) outputs.push_back(values_.at(output.value));
    return outputs;
  }

  std::shared_ptr<Graph> clone(const Graph& source) const {
    auto graph = std::make_shared<Graph>();
    const Values outputs = Copier(*graph, symbols_).copy(source);
    for (size_t i = 0; i < outputs.size(); ++i) graph->add_output(source.outputs()[i].name, outputs[i]);
    return graph;
  }

 private:
  const Dim* find(const Dim& symbol) const {
    const auto found = std::ranges::find(symbols_, symbol, &std::pair<Dim, Dim>::first);
    return found == symbols_.end() ? nullptr : &found->second;
  }

  Dim translate(const Dim& dim) const {
    if (symbols_.empty()) return dim;
    return substitute(dim, [&](const Dim& symbol) { return find(symbol) != nullptr ? *find(symbol) : symbol; });
  }

  Type translate(Type type) const {
    for (Dim& size : type.shape) size = translate(size);
    if (type.item) type.item = std::make_shared<Type>(translate(*type.item));
    return type;
  }

  Op translate(Op op) const {
    if (symbols_.empty() && op.info().op_class != OpClass::control) return op;
    for (const Field& field : op.mutable_fields()) {
      std::visit(
          [&]<class Place>(Place place) {
            if constexpr (std::is_same_v<Place, Dim*>) *place = translate(*place);
            if constexpr (std::is_same_v<Place, std::shared_ptr<Graph>*>) *place = clone(**place);
            if constexpr (std::is_same_v<Place, Dims*> || std::is_same_v<Place, Types*>) {
              for (auto& item : *place) item = translate(item);
            }
          },
          field.place);
    }
    return op;
  }

  /// False if the check's symbols are yet to be defined.
  bool copy(const Check& check) {
    Dims symbols;
    collect_symbols(check.violation, symbols);
    if (std::ranges::find_first_of(symbols, undefined_) != symbols.end()) return false;
    target_.origins.clear();
    target_.require_zero(translate(check.violation), [&] { return check.message; });
    return true;
  }

  void copy(const Node& node, const std::vector<Origin>& default_origins) {
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(values_.at(input));
    target_.origins = node.origins.empty() ? default_origins : node.origins;
    Node& copied = target_.add(translate(node.op), std::move(inputs));
    copied.names = node.names;
    for (const Value result : node.results()) values_[result] = copied.result(result.index());
    for (size_t i = 0; i < node.defines.size(); ++i) {
      symbols_.emplace_back(node.defines[i], counterpart(node, copied, i));
      std::erase(undefined_, node.defines[i]);
    }
  }

  /// What became of a defined symbol. The copy may know more, and so define fewer.
  static Dim counterpart(const Node& node, const Node& copied, size_t index) {
    for (size_t result = 0; result < node.types.size(); ++result) {
      const Dims& shape = node.types[result].shape;
      const auto found = std::ranges::find(shape, node.defines[index]);
      if (found != shape.end()) return copied.types[result].shape[found - shape.begin()];
    }
    return copied.defines.at(index);
  }

  Graph& target_;
  std::vector<std::pair<Dim, Dim>> symbols_;
  Dims undefined_;
  ValueMap<Value> values_;
};

/// Rewrites may leave a size in another form than inference would give, so only static ones are compared.
bool is_compatible(const Type& a, const Type& b) {
  const auto compatible = [](const Dim& x, const Dim& y) { return x == y || !x.is_static() || !y.is_static(); };
  return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, compatible);
}

}  // namespace

Values inline_graph(Graph& target, const Graph& source, const Values& arguments) {
  require(arguments.size() == source.inputs().size(), "a graph takes {} inputs, but is given {}",
          source.inputs().size(), arguments.size());
  Copier copier(target);
  for (size_t i = 0; i < arguments.size(); ++i) copier.pass(source.inputs()[i], arguments[i]);
  return copier.copy(source);
}

std::shared_ptr<Graph> clone(const Graph& graph) {
  Graph unused;
  return Copier(unused).clone(graph);
}

void verify(const Graph& graph) {
  std::unordered_set<const Node*> earlier;
  Graph scratch;  // receives the checks that inference records again
  for (const auto& node : graph.nodes()) {
    for (const Value input : node->inputs) {
      if (!earlier.contains(&input.node())) internal_error("{} uses a value that does not precede it", describe(*node));
    }
    Inference inference(scratch, node->inputs, node->defines);
    const Types types = node->op.infer(inference);
    if (!std::ranges::equal(types, node->types, is_compatible)) {
      internal_error("{} has the types {}, but its inputs give {}", describe(*node), node->types, types);
    }
    for (const auto& subgraph : subgraphs(*node)) verify(*subgraph);
    earlier.insert(node.get());
  }
  for (const Output& output : graph.outputs()) {
    if (!earlier.contains(&output.value.node())) internal_error("the output \"{}\" is not in the graph", output.name);
  }
}

}  // namespace camshaft
