// Type inference for the nodes whose results' sizes come from data: control flow, containers and calls.
#include <algorithm>

#include "graph/inference.h"
#include "graph/ops.h"

namespace camshaft {
namespace {

/// Far more than any shape has, so that a model cannot ask for millions of symbols.
constexpr int64_t max_sizes_read = 1 << 16;

/// A subgraph's view of a node's arguments, which translates between the sizes outside it and inside.
class Scope {
 public:
  Scope(Inference& in, const std::shared_ptr<Graph>& graph, size_t input_count) : in_(in), graph_(graph.get()) {
    require(graph != nullptr, "a subgraph is missing");
    require(graph->inputs().size() == input_count, "a subgraph takes {} inputs, but is given {}",
            graph->inputs().size(), input_count);
    for (const auto& node : graph->nodes()) inner_.insert(inner_.end(), node->defines.begin(), node->defines.end());
  }

  /// Passes `argument` as an input. A bare symbol that differs from the argument's size is the subgraph's own.
  void pass(size_t index, Value argument, bool changes) {
    const Value input = graph_->inputs()[index];
    require(input.dtype() == argument.dtype() && input.rank() == argument.rank(),
            "a subgraph takes {}, but is given {}", input, argument);
    for (int axis = 0; axis < input.rank(); ++axis) {
      const Dim &inside = input.dim(axis), &outside = argument.dim(axis);
      if (inside == outside) continue;
      if (!inside.is_symbol())
        in_.require_equal(inside, outside, "a subgraph takes {}, but is given {}", input, argument);
      else if (changes)
        inner_.push_back(inside);
      else
        renamed_.emplace_back(inside, outside);
    }
  }

  /// A type of the subgraph's as seen from outside, where the sizes that it alone knows vary.
  Type outside(Type type) const {
    for (Dim& size : type.shape) {
      Dims symbols;
      collect_symbols(size, symbols);
      const bool varies = std::ranges::find_first_of(symbols, inner_) != symbols.end();
      size = varies ? Dim(varying_size) : substitute(size, [&](const Dim& symbol) { return renamed(symbol); });
    }
    if (type.item) type.item = std::make_shared<Type>(outside(*type.item));
    return type;
  }

 private:
  Dim renamed(const Dim& symbol) const {
    const auto found = std::ranges::find(renamed_, symbol, &std::pair<Dim, Dim>::first);
    return found == renamed_.end() ? symbol : found->second;
  }

  Inference& in_;
  Graph* graph_;
  Dims inner_;
  std::vector<std::pair<Dim, Dim>> renamed_;
};

Types branch_results(Inference& in, const std::shared_ptr<Graph>& branch) {
  Scope scope(in, branch, in.inputs().size() - 1);
  for (size_t i = 1; i < in.inputs().size(); ++i) scope.pass(i - 1, in[i], false);
  Types types;
  for (const Output& output : branch->outputs()) types.push_back(scope.outside(output.value.type()));
  return types;
}

void require_scalar(Value x, DType dtype) {
  require(x.dtype() == dtype && x.rank() == 0, "needs a scalar {}, not {}", dtype, x);
}

}  // namespace

Types ReadSizes::infer(Inference& in) const {
  in.expect_inputs(1);
  const Value x = in[0];
  require(is_integer(x.dtype()) || x.dtype() == DType::boolean, "sizes must be integers, not {}", x);
  if (!is_static(x.shape())) unsupported("the number of sizes in {} depends on the inputs", x);
  const int64_t count = element_count(to_shape(x.shape()));
  require(count <= max_sizes_read, "{} holds too many sizes", x);
  const std::string name = x.name().empty() ? "value" : x.name();
  for (int64_t i = 0; i < count; ++i) in.define(x.rank() == 0 ? name : format("{}[{}]", name, i), is_signed(x.dtype()));
  return {{DType::i64, {0}}};
}

Types NonZero::infer(Inference& in) const {
  in.expect_inputs(1);
  require(!is_container(in[0].dtype()), "needs a tensor, not {}", in[0]);
  return {{DType::i64, {in[0].rank(), in.define("nonzero")}}};
}

Types Wrap::infer(Inference& in) const {
  in.expect_inputs(1);
  require(is_container(container), "{} is not a container", container);
  return {{container, {1}, std::make_shared<Type>(in[0].type())}};
}

Types Unwrap::infer(Inference& in) const {
  in.expect_inputs(1);
  const Value x = in[0];
  require(is_container(x.dtype()), "needs a sequence or optional, not {}", x);
  require(x.type().item != nullptr, "{} is empty", x);
  in.require_equal(product(x.shape()), 1, "{} must hold exactly one item", x);
  return {in.define_varying(*x.type().item)};
}

Types If::infer(Inference& in) const {
  in.expect_inputs(1, SIZE_MAX);
  require(in[0].dtype() == DType::boolean, "a condition must be boolean, not {}", in[0]);
  in.require_equal(product(in[0].shape()), 1, "a condition must have one element, not {}", in[0]);
  Types types = branch_results(in, then_branch);
  const Types others = branch_results(in, else_branch);
  require(types.size() == others.size(), "one branch has {} results and the other {}", types.size(), others.size());
  for (size_t i = 0; i < types.size(); ++i) types[i] = in.define_varying(common_type(types[i], others[i]));
  return types;
}

Types Loop::infer(Inference& in) const {
  require(carried >= 0, "a loop cannot carry {} values", carried);
  in.expect_inputs(size_t{2} + carried, SIZE_MAX);
  require_scalar(in[0], DType::i64);
  require_scalar(in[1], DType::boolean);
  Scope scope(in, body, in.inputs().size() - 1);
  require_scalar(body->inputs()[0], DType::i64);
  for (size_t i = 2; i < in.inputs().size(); ++i) scope.pass(i - 1, in[i], i < size_t{2} + carried);
  const std::vector<Output>& outputs = body->outputs();
  require(std::ssize(outputs) > carried, "a loop's body needs a condition and {} carried results", carried);
  require_scalar(outputs[0].value, DType::boolean);

  Types types;
  for (int i = 0; i < carried; ++i) {
    types.push_back(in.define_varying(common_type(in[2 + i].type(), scope.outside(outputs[1 + i].value.type()))));
  }
  if (std::ssize(outputs) == 1 + carried) return types;
  // Where nothing can end the loop early, its length is known.
  const auto is_true = [](Value x) { return x.as<Constant>() != nullptr && to_ints(x.as<Constant>()->value)[0] != 0; };
  std::optional<Dim> length;
  if (is_true(in[1]) && is_true(outputs[0].value)) {
    if (const auto* limit = in[0].as<Constant>()) length = max(to_ints(limit->value)[0], 0);
    if (const auto* limit = in[0].as<Sizes>()) length = max(limit->values[0], 0);
  }
  if (!length) length = in.define("iterations");
  for (const Output& output : std::span(outputs).subspan(1 + carried)) {
    Type type = in.define_varying(scope.outside(output.value.type()));
    type.shape.insert(type.shape.begin(), *length);
    types.push_back(type);
  }
  return types;
}

Types Call::infer(Inference& in) const {
  Types types;
  for (const Type& type : results) types.push_back(in.define_varying(type));
  return types;
}

}  // namespace camshaft
