// If, Loop and Scan.
#include "formats/onnx/importer.h"
#include "formats/onnx/operators/common.h"
#include "formats/onnx/operators/loops.h"

namespace camshaft::onnx {
namespace {

Values import_subgraph(Importer& importer, Scope& scope, const LinkedGraph& subgraph, const Values& arguments) {
  require(subgraph.inputs.size() == arguments.size(), "a subgraph takes {} inputs, but is given {}",
          subgraph.inputs.size(), arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) scope.values[subgraph.inputs[i]] = arguments[i];
  return importer.import_nodes(scope, subgraph);
}

Values take(const Values& values, size_t first, size_t end) {
  return {values.begin() + static_cast<ptrdiff_t>(first), values.begin() + static_cast<ptrdiff_t>(end)};
}

Values operator+(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// ---- If ----

Values both_branches(OnnxNode& node, Value condition, const LinkedGraph& then, const LinkedGraph& otherwise) {
  Importer& importer = node.importer();
  Values arguments;
  const auto build = [&](const LinkedGraph& branch) {
    Scope& scope = importer.open_subgraph(node.scope());
    // Each branch takes what either of them needs.
    arguments = importer.capture(node.scope(), scope, then.captures);
    arguments = arguments + importer.capture(node.scope(), scope, otherwise.captures);
    for (const Value result : import_subgraph(importer, scope, branch, {})) scope.graph->add_output("", result);
    return scope.graph;
  };
  const If op{build(then), build(otherwise)};
  return node.graph().add(op, Values{condition} + arguments).results();
}

Values branch(OnnxNode& node) {
  const Value condition = node.scalar_input(0);
  require(condition.dtype() == DType::boolean, "a condition must be boolean, not {}", condition);
  const LinkedGraph &then = node.subgraph("then_branch"), &otherwise = node.subgraph("else_branch");
  const std::optional<Dims> known = node.known_sizes(condition);
  bool holds = false;
  if (known && node.importer().assumptions().follows_from_input_sizes(known->front())) {
    holds = node.specialize(known->front()) != 0;
  } else {
    try {
      return both_branches(node, condition, then, otherwise);
    } catch (const Error& error) {
      // The branches differ in rank, or one does not suit these inputs. It helps only if a small input chooses.
      try {
        holds = node.integers(condition)[0] != 0;
      } catch (const Error&) {
        throw error;
      }
    }
  }
  return inline_subgraph(node, holds ? then : otherwise, {});
}

// ---- Carried types ----

/// The item type that covers both, with no size that only a loop's body knows.
std::shared_ptr<const Type> cover_items(const Assumptions& assumptions, const std::shared_ptr<const Type>& before,
                                        const std::shared_ptr<const Type>& after) {
  if (!after) return before;
  Type type = before ? common_type(*before, *after) : *after;
  for (Dim& size : type.shape) {
    if (!before && !assumptions.follows_from_input_sizes(size)) size = varying_size;
  }
  type.item = cover_items(assumptions, before ? before->item : nullptr, after->item);
  return std::make_shared<Type>(type);
}

/// `type`, widened so that it also covers `next`. A size that differs from the initial one is widened already.
Type cover(const Assumptions& assumptions, Type type, Value initial, Value next) {
  require(next.dtype() == type.dtype, "a loop carries {} in, but {} out", initial, next);
  if (next.rank() != type.rank()) unsupported("a loop changes the rank of {}, to {}", initial, next);
  for (int axis = 0; axis < type.rank(); ++axis) {
    Dim& size = type.shape[axis];
    if (size == initial.dim(axis) && size != next.dim(axis)) size = Dim::symbol(format("{}[{}]", next.name(), axis));
  }
  type.item = cover_items(assumptions, type.item, next.type().item);
  return type;
}

// ---- Loop ----

/// The body's inputs before the carried ones. Either may be declared as a vector of one element.
Values counters(const LinkedGraph& subgraph, Value iteration) {
  Values values = {iteration, scalar(iteration.graph(), DType::boolean, 1)};
  for (size_t i = 0; i < values.size(); ++i) {
    const auto& shape = subgraph.proto->inputs[i].type.shape;
    values[i] = reshape(values[i], Dims(shape ? shape->size() : 0, 1));
  }
  return values;
}

/// Given a limit but no condition to start with, a loop ignores its body's condition too.
bool heeds_condition(const OnnxNode& node) { return node.has_input(1) || !node.has_input(0); }

Values rolled_loop(OnnxNode& node, const LinkedGraph& subgraph, const Values& initial) {
  const size_t count = initial.size();
  std::vector<bool> wrapped(count);
  const auto build = [&](LoopBody& body) {
    const Values results = body.call(subgraph, counters(subgraph, body.iteration) + body.carried);
    LoopStep step{take(results, 1, count + 1), take(results, count + 1, results.size())};
    if (heeds_condition(node)) step.proceed = reshape(results[0], {});
    for (size_t i = 0; i < count; ++i) {
      // What goes in as an optional may come out as a plain value.
      wrapped[i] = initial[i].dtype() == DType::optional && step.carried[i].dtype() != DType::optional;
      if (wrapped[i]) step.carried[i] = apply(Wrap{DType::optional}, {step.carried[i]});
    }
    return step;
  };
  const Value limit = node.has_input(0) ? node.scalar_input(0) : size_value(node.graph(), INT64_MAX);
  Values results = make_loop(node, limit, initial, build, node.has_input(1) ? node.scalar_input(1) : Value());
  for (size_t i = 0; i < count; ++i) {
    if (wrapped[i]) results[i] = apply(Unwrap{}, {results[i]});
  }
  return results;
}

/// A copy of the body for each iteration, if there are known to be a few.
std::optional<Values> unrolled_loop(OnnxNode& node, const LinkedGraph& subgraph, Values carried) {
  constexpr int64_t max_iterations = 64;
  const auto number = [&](Value x) -> int64_t {
    const Tensor known = node.known(x);
    return known.count() == 1 ? to_ints(known)[0] : 0;
  };
  const int64_t iterations = node.has_input(0) ? number(node.input(0)) : 0;
  if (iterations < 1 || iterations > max_iterations) return std::nullopt;
  std::vector<Values> stacks(subgraph.outputs.size() - carried.size() - 1);
  Value proceed = node.optional_input(1);
  for (int64_t i = 0; i < iterations; ++i) {
    if (heeds_condition(node) && number(proceed) == 0) return std::nullopt;
    const Values results = inline_subgraph(node, subgraph, counters(subgraph, size_value(node.graph(), i)) + carried);
    proceed = results[0];
    carried = take(results, 1, carried.size() + 1);
    for (size_t k = 0; k < stacks.size(); ++k) stacks[k].push_back(unsqueeze(results[1 + carried.size() + k], {0}));
  }
  for (const Values& stack : stacks) carried.push_back(concat(stack, 0));
  return carried;
}

Values loop(OnnxNode& node) {
  const LinkedGraph& subgraph = node.subgraph("body");
  const Values initial = node.inputs(2);
  require(subgraph.inputs.size() == initial.size() + 2 && subgraph.outputs.size() > initial.size(),
          "the body's inputs and outputs do not suit {} carried values", initial.size());
  try {
    return rolled_loop(node, subgraph, initial);
  } catch (const Error&) {
    // Ranks and axes may then differ from one iteration to the next.
    if (std::optional<Values> results = unrolled_loop(node, subgraph, initial)) return *results;
    throw;
  }
}

// ---- Scan ----

Value reversed(Value x, int axis) { return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Ints list_or_zeros(OnnxNode& node, std::string_view name, size_t count) {
  Ints list = node.attribute(name, Ints(count, 0));
  require(list.size() == count, "\"{}\" needs {} entries, not {}", name, count, list);
  return list;
}

/// How many of a Scan's operands are its state.
size_t state_count(OnnxNode& node, const Values& operands, const LinkedGraph& subgraph) {
  const auto scanned = node.attribute<int64_t>("num_scan_inputs");
  require(scanned > 0 && scanned <= std::ssize(operands), "cannot scan {} of {} inputs", scanned, operands.size());
  const size_t count = operands.size() - scanned;
  require(subgraph.outputs.size() >= count, "the body has too few outputs for {} states", count);
  return count;
}

/// Runs `subgraph` over the first axis of each of `sequences`.
Values scan_first_axis(OnnxNode& node, const LinkedGraph& subgraph, const Values& states, const Values& sequences) {
  const Dim length = sequences[0].dim(0);
  for (const Value x : sequences) node.require_equal(x.dim(0), length, "the lengths of the scanned inputs");
  return make_loop(node, size_value(node.graph(), length), states, [&](LoopBody& body) {
    Values arguments = body.carried;
    for (const Value x : sequences) arguments.push_back(gather(body.capture(x), body.iteration, 0));
    const Values results = body.call(subgraph, arguments);
    return LoopStep{take(results, 0, states.size()), take(results, states.size(), results.size())};
  });
}

Values scan(OnnxNode& node) {
  const LinkedGraph& subgraph = node.subgraph("body");
  const Values operands = node.inputs();
  const size_t states = state_count(node, operands, subgraph);
  Values sequences = take(operands, states, operands.size());
  const Ints axes = list_or_zeros(node, "scan_input_axes", sequences.size());
  const Ints backwards = list_or_zeros(node, "scan_input_directions", sequences.size());
  for (size_t i = 0; i < sequences.size(); ++i) {
    sequences[i] = move_axis(sequences[i], normalize_axis(axes[i], sequences[i].rank()), 0);
    if (backwards[i] != 0) sequences[i] = reversed(sequences[i], 0);
  }
  Values results = scan_first_axis(node, subgraph, take(operands, 0, states), sequences);
  const Ints result_axes = list_or_zeros(node, "scan_output_axes", results.size() - states);
  const Ints prepended = list_or_zeros(node, "scan_output_directions", results.size() - states);
  for (size_t i = 0; i < result_axes.size(); ++i) {
    Value& y = results[states + i];
    y = move_axis(prepended[i] != 0 ? reversed(y, 0) : y, 0, normalize_axis(result_axes[i], y.rank()));
  }
  return results;
}

/// Opset 8's Scan has a batch axis first, and may give each row a length of its own.
Values scan_batches(OnnxNode& node) {
  constexpr int64_t max_batch = 256;
  const LinkedGraph& subgraph = node.subgraph("body");
  const Values operands = node.inputs(1);
  const size_t states = state_count(node, operands, subgraph);
  const Ints backwards = list_or_zeros(node, "directions", operands.size() - states);
  const int64_t batch = node.specialize(operands[0].dim(0));
  if (batch < 1 || batch > max_batch) unsupported("the batch size must be from 1 to {}, not {}", max_batch, batch);
  const Dim longest = operands[states].dim(1);
  const Dims lengths = node.has_input(0) ? node.shape(reshape(node.input(0), {batch})) : Dims(batch, longest);
  std::vector<Values> rows(subgraph.outputs.size());
  for (int64_t row = 0; row < batch; ++row) {
    Values parts = operands;
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i] = squeeze(slice(parts[i], 0, row, 1), {0});
      if (i >= states) parts[i] = slice(parts[i], 0, 0, lengths[row]);
      if (i >= states && backwards[i - states] != 0) parts[i] = reversed(parts[i], 0);
    }
    const Values results = scan_first_axis(node, subgraph, take(parts, 0, states), take(parts, states, parts.size()));
    for (size_t i = 0; i < rows.size(); ++i) {
      const Value y = unsqueeze(results[i], {0});
      Dims after(y.rank(), 0);
      if (i >= states) after[1] = longest - lengths[row];
      rows[i].push_back(pad(y, Dims(y.rank(), 0), after));
    }
  }
  Values results(rows.size());
  std::ranges::transform(rows, results.begin(), [](const Values& parts) { return concat(parts, 0); });
  return results;
}

constexpr OnnxOp operators[] = {
    {"If", 1, branch},
    {"Loop", 1, loop},
    {"Scan", 8, scan_batches},
    {"Scan", 9, scan},
};

}  // namespace

LoopBody::LoopBody(OnnxNode& node, const Types& carried_types)
    : scope(node.importer().open_subgraph(node.scope())), node_(node) {
  iteration = scope.graph->add_input("iteration", {DType::i64});
  for (const Type& type : carried_types) carried.push_back(scope.graph->add_input("", type));
}

Value LoopBody::capture(Value outer) { return node_.importer().capture(outer, graph(), captured); }

Values LoopBody::call(const LinkedGraph& subgraph, const Values& arguments) {
  captured = captured + node_.importer().capture(node_.scope(), scope, subgraph.captures);
  return import_subgraph(node_.importer(), scope, subgraph, arguments);
}

Values make_loop(OnnxNode& node, Value limit, const Values& initial, const std::function<LoopStep(LoopBody&)>& build,
                 Value condition) {
  // A loop's length is inferred only from plain constants and sizes.
  const auto plain = [&](Graph& graph, Value flag) {
    if (!flag) return scalar(graph, DType::boolean, 1);
    const Tensor known = node.known(flag);
    return known ? constant(graph, known) : flag;
  };
  if (const std::optional<Dims> known = node.known_sizes(limit)) limit = size_value(node.graph(), known->front());
  Types types;
  for (const Value x : initial) types.push_back(x.type());
  while (true) {
    LoopBody body(node, types);
    const LoopStep step = build(body);
    const Types tried = types;
    for (size_t i = 0; i < types.size(); ++i) {
      types[i] = cover(node.importer().assumptions(), types[i], initial[i], step.carried[i]);
    }
    if (types != tried) continue;
    for (const Value result : Values{plain(body.graph(), step.proceed)} + step.carried + step.stacked) {
      body.graph().add_output("", result);
    }
    const Values arguments = Values{limit, plain(node.graph(), condition)} + initial + body.captured;
    return node.graph().add(Loop{body.scope.graph, static_cast<int>(initial.size())}, arguments).results();
  }
}

Values inline_subgraph(OnnxNode& node, const LinkedGraph& subgraph, const Values& arguments) {
  return import_subgraph(node.importer(), node.scope(), subgraph, arguments);
}

OnnxOps control_operators() { return operators; }

}  // namespace camshaft::onnx
