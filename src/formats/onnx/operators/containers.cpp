// Sequences and optionals. Where a sequence's items can be seen, they are used directly, so that it vanishes.
#include "formats/onnx/linked.h"
#include "formats/onnx/operators/common.h"
#include "formats/onnx/operators/loops.h"

namespace camshaft::onnx {
namespace {

/// Longer sequences are handled by loops rather than item by item.
constexpr int64_t max_unrolled_items = 1024;

Value wrap(Value x) {
  require(!is_container(x.dtype()), "a sequence holds tensors, not {}", x);
  return apply(Wrap{DType::sequence}, {x});
}

Value unwrap(Value container) {
  return container.as<Wrap>() != nullptr ? container.input(0) : apply(Unwrap{}, {container});
}
Value empty(Graph& graph, DType container) { return constant(graph, Tensor(container, {0})); }

Value sequence_input(const OnnxNode& node) {
  require(node.input(0).dtype() == DType::sequence, "needs a sequence, not {}", node.input(0));
  return node.input(0);
}

/// Sequences one after another, as one flat `Concat`.
Value join_sequences(Graph& graph, const Values& sequences) {
  Values parts;
  for (const Value sequence : sequences) {
    if (sequence.as<Concat>() != nullptr)
      parts.insert(parts.end(), sequence.node().inputs.begin(), sequence.node().inputs.end());
    else if (sequence.dim(0) != 0)
      parts.push_back(sequence);
  }
  return parts.empty() ? empty(graph, DType::sequence) : concat(parts, 0);
}

Value subsequence(Value sequence, const Dim& start, const Dim& count) {
  const Values& parts = sequence.node().inputs;
  const bool is_listed = sequence.as<Concat>() != nullptr && sequence.dim(0) == std::ssize(parts) &&
                         std::ranges::all_of(parts, [](Value part) { return part.dim(0) == 1; });
  if (is_listed && start.is_static() && count.is_static() && start.value() >= 0 && count.value() >= 0 &&
      count.value() <= std::ssize(parts) - start.value()) {
    const auto first = parts.begin() + start.value();
    return join_sequences(sequence.graph(), {first, first + count.value()});
  }
  return slice(sequence, 0, start, count);
}

Value item_at(Value sequence, Value position) { return unwrap(gather(sequence, reshape(position, {1}), 0)); }

/// The position that input `index` gives, from 0 to `last`, which is also its default.
Dim read_position(const OnnxNode& node, int index, const Dim& last) {
  const Dim length = sequence_input(node).dim(0);
  const Dim given = node.has_input(index) ? node.sizes(node.scalar_input(index))[0] : last;
  Dim position = node.has_input(index) ? if_negative(given, given + length, given) : last;
  node.graph().require_zero(max(position - last, 0) - min(position, 0),
                            [&] { return format("a sequence of {} items has no position {}", length, given); });
  return position;
}

Value sequence_empty(OnnxNode& node) {
  node.ignore("dtype");  // The first item brings its type.
  return empty(node.graph(), DType::sequence);
}

Value sequence_construct(OnnxNode& node) {
  Values items = node.inputs();
  for (Value& item : items) item = wrap(item);
  return concat(items, 0);
}

Value sequence_length(OnnxNode& node) { return size_value(node.graph(), sequence_input(node).dim(0)); }

Value sequence_at(OnnxNode& node) {
  const Value sequence = sequence_input(node), position = node.scalar_input(1);
  if (!node.known(position)) return item_at(sequence, position);
  return unwrap(subsequence(sequence, read_position(node, 1, sequence.dim(0) - 1), 1));
}

Value sequence_insert(OnnxNode& node) {
  const Value sequence = sequence_input(node);
  const Dim length = sequence.dim(0), position = read_position(node, 2, length);
  return join_sequences(node.graph(), {subsequence(sequence, 0, position), wrap(node.input(1)),
                                       subsequence(sequence, position, length - position)});
}

Value sequence_erase(OnnxNode& node) {
  const Value sequence = sequence_input(node);
  const Dim last = sequence.dim(0) - 1, position = read_position(node, 1, last);
  return join_sequences(node.graph(),
                        {subsequence(sequence, 0, position), subsequence(sequence, position + 1, last - position)});
}

Value split_to_sequence(OnnxNode& node) {
  Graph& graph = node.graph();
  const Value x = node.input(0);
  const int axis = node.axis_attribute("axis", 0, x);
  const bool keep_axis = node.attribute("keepdims", true) || node.has_input(1);
  const auto part = [&](Value whole, const Dim& start, const Dim& size) {
    const Value taken = slice(whole, axis, start, size);
    return wrap(keep_axis ? taken : squeeze(taken, {axis}));
  };
  const Dim total = x.dim(axis);
  Dims lengths = node.has_input(1) ? node.shape(node.input(1)) : Dims{1};
  if (!node.has_input(1) || node.input(1).rank() == 0) {
    graph.require_zero(if_zero(lengths[0], 1, 0), [] { return "the parts cannot be empty"; });
    const Dim chunk = max(lengths[0], 1), count = ceil_div(total, chunk);
    if (!count.is_static() || count.value() > max_unrolled_items) {
      return make_loop(node, size_value(graph, count), {empty(graph, DType::sequence)}, [&](LoopBody& body) {
        const Dim start = read_sizes(body.iteration)[0] * chunk;
        const Value item = part(body.capture(x), start, chunk == 1 ? chunk : min(chunk, total - start));
        return LoopStep{{concat({body.carried[0], item}, 0)}};
      })[0];
    }
    lengths.clear();
    for (int64_t i = 0; i < count.value(); ++i) lengths.push_back(min(chunk, total - chunk * i));
  }
  Values items;
  Dim start = 0;
  for (const Dim& length : lengths) {
    items.push_back(part(x, start, length));
    start = start + length;
  }
  node.require_equal(start, total, "the parts' total and the axis");
  return join_sequences(graph, items);
}

Value concat_from_sequence(OnnxNode& node) {
  const Value sequence = sequence_input(node);
  const Dim length = sequence.dim(0);
  node.graph().require_zero(if_zero(length, 1, 0), [] { return "the sequence is empty"; });
  require(sequence.type().item != nullptr, "the sequence is empty");
  const Type& type = *sequence.type().item;
  const bool stack = node.attribute("new_axis", false);
  const int axis = normalize_axis(node.attribute<int64_t>("axis"), type.rank() + (stack ? 1 : 0));
  if (length.is_static() && length.value() <= max_unrolled_items) {
    Values items;
    for (int64_t i = 0; i < length.value(); ++i) {
      const Value item = unwrap(subsequence(sequence, i, 1));
      items.push_back(stack ? unsqueeze(item, {axis}) : item);
    }
    return concat(items, axis);
  }
  if (!stack && type.shape[axis] == varying_size) {
    const Value rest = size_value(node.graph(), length - 1);
    return make_loop(node, rest, {unwrap(slice(sequence, 0, 0, 1))}, [&](LoopBody& body) {
      return LoopStep{{concat({body.carried[0], item_at(body.capture(sequence), body.iteration + 1)}, axis)}};
    })[0];
  }
  const auto build = [&](LoopBody& body) { return LoopStep{{}, {item_at(body.capture(sequence), body.iteration)}}; };
  const Value stacked = move_axis(make_loop(node, size_value(node.graph(), length), {}, build)[0], 0, axis);
  if (stack) return stacked;
  Dims shape = stacked.shape();
  shape[axis + 1] = shape[axis] * shape[axis + 1];
  shape.erase(shape.begin() + axis);
  return reshape(stacked, shape);
}

Values sequence_map(OnnxNode& node) {
  const LinkedGraph& subgraph = node.subgraph("body");
  const Dim length = sequence_input(node).dim(0);
  const Values operands = node.inputs();
  Values none(subgraph.outputs.size(), empty(node.graph(), DType::sequence));
  for (const Value x : operands) {
    if (x.dtype() == DType::sequence) node.require_equal(x.dim(0), length, "the sequences' lengths");
  }
  if (length == 0) return none;
  return make_loop(node, size_value(node.graph(), length), none, [&](LoopBody& body) {
    Values arguments;
    for (const Value x : operands) {
      const Value inner = body.capture(x);
      arguments.push_back(x.dtype() == DType::sequence ? item_at(inner, body.iteration) : inner);
    }
    Values results = body.call(subgraph, arguments);
    for (size_t i = 0; i < results.size(); ++i) results[i] = concat({body.carried[i], wrap(results[i])}, 0);
    return LoopStep{results};
  });
}

// ---- Optionals ----

Value optional(OnnxNode& node) {
  node.ignore("type");  // Nothing can be taken from an empty one.
  return node.has_input(0) ? apply(Wrap{DType::optional}, {node.input(0)}) : empty(node.graph(), DType::optional);
}

Value has_element(OnnxNode& node) {
  const bool may_be_empty = node.has_input(0) && node.input(0).dtype() == DType::optional;
  return cast(size_value(node.graph(), may_be_empty ? node.input(0).dim(0) : Dim(node.has_input(0))), DType::boolean);
}

Value get_element(OnnxNode& node) {
  return node.input(0).dtype() == DType::optional ? unwrap(node.input(0)) : node.input(0);
}

constexpr OnnxOp operators[] = {
    {"ConcatFromSequence", 11, concat_from_sequence},
    {"Optional", 15, optional},
    {"OptionalGetElement", 15, get_element},
    {"OptionalHasElement", 15, has_element},
    {"SequenceAt", 11, sequence_at},
    {"SequenceConstruct", 11, sequence_construct},
    {"SequenceEmpty", 11, sequence_empty},
    {"SequenceErase", 11, sequence_erase},
    {"SequenceInsert", 11, sequence_insert},
    {"SequenceLength", 11, sequence_length},
    {"SequenceMap", 17, sequence_map},
    {"SplitToSequence", 11, split_to_sequence},
};

}  // namespace

OnnxOps container_operators() { return operators; }

}  // namespace camshaft::onnx
