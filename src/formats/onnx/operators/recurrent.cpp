// Recurrent layers. Each projects its whole input with one product, and then loops over time.
#include <algorithm>
#include <cmath>

#include "formats/onnx/operators/compose.h"

namespace camshaft::onnx {
namespace {

// ---- RNN, GRU and LSTM ----

struct ActivationKind {
  std::string_view name;  ///< in lower case
  int settings;           ///< How many of alpha and beta it takes.
  double alpha, beta;
  Value (*function)(Value x, double alpha, double beta);
};

constexpr ActivationKind activation_kinds[] = {
    {"relu", 0, 0, 0, [](Value x, double, double) { return relu(x); }},
    {"tanh", 0, 0, 0, [](Value x, double, double) { return tanh(x); }},
    {"sigmoid", 0, 0, 0, [](Value x, double, double) { return sigmoid(x); }},
    {"softsign", 0, 0, 0, [](Value x, double, double) { return x / (1 + abs(x)); }},
    {"softplus", 0, 0, 0, [](Value x, double, double) { return relu(x) + apply(Function::log1p, exp(-abs(x))); }},
    {"leakyrelu", 1, 0.01, 0, [](Value x, double a, double) { return where(less(x, 0), x * a, x); }},
    {"thresholdedrelu", 1, 1, 0, [](Value x, double a, double) { return where(greater(x, a), x, 0.0); }},
    {"elu", 1, 1, 0, [](Value x, double a, double) { return where(less(x, 0), apply(Function::expm1, x) * a, x); }},
    {"affine", 2, 1, 0, [](Value x, double a, double b) { return x * a + b; }},
    {"scaledtanh", 2, 1, 1, [](Value x, double a, double b) { return tanh(x * b) * a; }},
    {"hardsigmoid", 2, 0.2, 0.5, [](Value x, double a, double b) { return clamp(x * a + b, 0, 1); }},
};

/// The functions of each direction in turn. Those that take an alpha or a beta use up the lists of them in order.
std::vector<ActivationKind> read_activations(OnnxNode& node, const std::vector<std::string>& usual, int directions) {
  std::vector<std::string> names = node.attribute("activations", usual);
  if (names.size() == usual.size() && directions == 2) {
    for (size_t i = 0; i < usual.size(); ++i) names.push_back(std::string(names[i]));
  }
  require(names.size() >= usual.size() * directions, "needs {} activations for each direction", usual.size());
  const auto alphas = node.attribute("activation_alpha", std::vector<double>());
  const auto betas = node.attribute("activation_beta", std::vector<double>());
  auto alpha = alphas.begin(), beta = betas.begin();
  std::vector<ActivationKind> activations;
  for (const std::string& name : names) {
    const auto* kind = std::ranges::find_if(activation_kinds, [&](const ActivationKind& candidate) {
      return std::ranges::equal(name, candidate.name, [](char a, char b) { return (a | 0x20) == b; });
    });
    if (kind == std::end(activation_kinds)) unsupported("the activation \"{}\" is not supported", name);
    ActivationKind& activation = activations.emplace_back(*kind);
    if (kind->settings >= 1 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (kind->settings == 2 && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

/// What one direction of a layer has for one step.
struct Cell {
  Value input;    ///< [batch, gates * hidden], projected, with the biases that can be added beforehand
  Values state;   ///< each [batch, hidden]
  Value weights;  ///< [hidden, gates * hidden]
  Value extra;    ///< an LSTM's peepholes, or the bias that a GRU's reset gate scales
  std::span<const ActivationKind> activations;
  double clip;

  /// The columns of some gates.
  Value gates(Value x, int first, int count = 1) const {
    return slice(x, -1, first * weights.dim(0), count * weights.dim(0));
  }
  Value activate(int index, Value x, bool clipped = true) const {
    const ActivationKind& kind = activations[index];
    return kind.function(clipped && std::isfinite(clip) ? clamp(x, -clip, clip) : x, kind.alpha, kind.beta);
  }
};

struct Layer {
  int gates, states;
  std::vector<std::string> activations;
  std::function<Values(const Cell&)> step;  ///< Returns the new state, whose first value is the output too.
  bool resets_last_bias = false;
};

class Recurrence {
 public:
  Recurrence(OnnxNode& node, Layer layer) : node_(node), layer_(std::move(layer)) {
    node.ignore("output_sequence");
    direction_ = node.choice("direction", {"forward", "reverse", "bidirectional"});
    batch_first_ = node.attribute("layout", false);
    x_ = time_first(with_rank(node.input(0), 3));
    hidden_ = node.has_attribute("hidden_size") ? Dim(node.attribute<int64_t>("hidden_size")) : node.input(2).dim(-1);
    activations_ = read_activations(node, layer_.activations, directions());
    clip_ = node.attribute("clip", double{INFINITY});
  }

  Values outputs() const {
    std::vector<Values> by_output(1 + layer_.states);
    for (int direction = 0; direction < directions(); ++direction) {
      const Values results = run(direction);
      by_output[0].push_back(results.back());
      for (int i = 0; i < layer_.states; ++i) by_output[1 + i].push_back(results[i]);
    }
    // Exporters go on to join the directions' features, which is then a view.
    const Value y = stacked(by_output[0], 2);
    Values outputs = {batch_first_ ? time_first(y) : transpose(y, {0, 2, 1, 3})};
    for (int i = 0; i < layer_.states; ++i) outputs.push_back(stacked(by_output[1 + i], batch_first_ ? 1 : 0));
    return outputs;
  }

 private:
  int directions() const { return direction_ == 2 ? 2 : 1; }
  Value time_first(Value x) const { return batch_first_ ? move_axis(x, 0, 1) : x; }

  /// One direction's part of an input, if the node has it.
  Value part(Value input, int direction, const Dims& shape) const {
    return input ? pick(with_shape(input, joined({directions()}, shape)), 0, direction) : input;
  }

  Values initial_state(int direction) const {
    const Dims shape = {x_.dim(1), hidden_};
    Values state;
    for (int i = 5; i < 5 + layer_.states; ++i) {
      state.push_back(node_.has_input(i) ? part(time_first(node_.input(i)), direction, shape)
                                         : full(node_.graph(), x_.dtype(), shape, 0));
    }
    return state;
  }

  /// A cell's input for all of time, and its extra.
  std::pair<Value, Value> project(int direction) const {
    const Dim width = hidden_ * layer_.gates;
    const Value input = matmul(x_, transpose(part(node_.input(1), direction, {width, x_.dim(2)}), {1, 0}));
    const Value biases = part(node_.optional_input(3), direction, {2 * width});
    const Value peepholes = part(node_.optional_input(7), direction, {3 * hidden_});
    if (!biases) return {input, peepholes};
    const Value own = slice(biases, 0, 0, width), recurrent = slice(biases, 0, width, width);
    if (!layer_.resets_last_bias) return {input + (own + recurrent), peepholes};
    const Value early = pad(slice(recurrent, 0, 0, width - hidden_), {0}, {hidden_});
    return {input + (own + early), slice(recurrent, 0, width - hidden_, hidden_)};
  }

  /// The last state and the outputs. Beyond its length a sequence keeps its state and gives zeros, so that running
  /// backwards starts from its own end.
  Values run(int direction) const {
    const Dim steps = x_.dim(0), batch = x_.dim(1);
    const auto in_order = [&](Value x) {
      return x && (direction_ == 1 || direction == 1) ? slice(x, 0, steps - 1, steps, -1) : x;
    };
    Value lengths, live;
    if (node_.has_input(4)) {
      lengths = unsqueeze(cast(with_shape(node_.input(4), {batch}), DType::i64), {1});
      live = less(along_axis(iota(node_.graph(), steps), 0, 3), lengths);
    }
    const auto [input, extra] = project(direction);
    const Value weights = transpose(part(node_.input(2), direction, {hidden_ * layer_.gates, hidden_}), {1, 0});
    const auto activations = std::span(activations_).subspan(direction * layer_.activations.size());
    const auto step = [&](const Values& items, const Values& state, const Values& fixed) {
      Values next = layer_.step({items[0], state, fixed[0], fixed[1], activations, clip_});
      for (size_t i = 0; items[1] && i < next.size(); ++i) next[i] = where(items[1], next[i], state[i]);
      next.push_back(next[0]);
      return next;
    };
    Values results = repeat(node_, {in_order(input), in_order(live)}, initial_state(direction), {weights, extra}, step);
    results.back() = in_order(results.back());
    for (size_t i = 0; live && i < results.size(); ++i)
      results[i] = where(i + 1 == results.size() ? live : greater(lengths, 0), results[i], 0.0);
    return results;
  }

  OnnxNode& node_;
  Layer layer_;
  size_t direction_;
  bool batch_first_;
  Value x_;
  Dim hidden_;
  std::vector<ActivationKind> activations_;
  double clip_;
};

Values rnn(OnnxNode& node) {
  const auto step = [](const Cell& cell) {
    return Values{cell.activate(0, cell.input + matmul(cell.state[0], cell.weights))};
  };
  return Recurrence(node, {1, 1, {"Tanh"}, step}).outputs();
}

/// The gates are update, reset and candidate.
Values gru(OnnxNode& node) {
  const bool linear_first = node.attribute("linear_before_reset", false);
  const auto step = [&](const Cell& cell) {
    const Value h = cell.state[0];
    const Value products = matmul(h, cell.gates(cell.weights, 0, linear_first ? 3 : 2));
    const auto gate = [&](int i) { return cell.activate(0, cell.gates(cell.input, i) + cell.gates(products, i)); };
    const Value update = gate(0), reset = gate(1);
    const Value kept = linear_first ? reset * plus_optional(cell.gates(products, 2), cell.extra)
                                    : matmul(reset * h, cell.gates(cell.weights, 2));
    return Values{(1 - update) * cell.activate(1, cell.gates(cell.input, 2) + kept) + update * h};
  };
  return Recurrence(node, {3, 1, {"Sigmoid", "Tanh"}, step, linear_first}).outputs();
}

/// The gates are input, output, forget and candidate.
Values lstm(OnnxNode& node) {
  const bool coupled = node.attribute("input_forget", false);
  const auto step = [&](const Cell& cell) {
    const Value sums = cell.input + matmul(cell.state[0], cell.weights), old = cell.state[1];
    const auto gate = [&](int i, Value seen) {
      return cell.activate(0,
                           cell.extra ? cell.gates(sums, i) + cell.gates(cell.extra, i) * seen : cell.gates(sums, i));
    };
    const Value input = gate(0, old), forget = coupled ? 1 - input : gate(2, old);
    const Value memory = forget * old + input * cell.activate(1, cell.gates(sums, 3));
    return Values{gate(1, memory) * cell.activate(2, memory, false), memory};
  };
  return Recurrence(node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, step}).outputs();
}

// ---- The recurrences of language models ----

/// The state is [batch, groups, key size, value size]. Items are the query, key, value, decay and rate of one step.
Values linear_attention_step(const Values& items, const Values& carried) {
  const Value key = items[1], decay = items[3], rate = items[4];
  Value state = decay ? carried[0] * exp(unsqueeze(decay, {3})) : carried[0];
  Value value = unsqueeze(items[2], {2});
  if (rate) value = unsqueeze(rate, {3}) * (value - matmul(unsqueeze(key, {2}), state));
  state = state + unsqueeze(key, {3}) * value;
  return {state, matmul(items[0], state)};
}

Values linear_attention(OnnxNode& node) {
  node.ignore("chunk_size");
  const size_t rule = node.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  require(node.has_input(4) == (rule < 2), "decay must be given for the gated update rules, and for no other");
  require(node.has_input(5) == (rule % 2 == 0), "beta must be given for the delta update rules, and for no other");
  const auto heads = node.attribute<int64_t>("q_num_heads"), groups = node.attribute<int64_t>("kv_num_heads");
  require(groups > 0 && heads > 0 && heads % groups == 0, "{} heads do not divide into {} groups", heads, groups);
  const int64_t value_heads = node.attribute("v_num_heads", 0), states = value_heads == 0 ? groups : value_heads;
  require(value_heads == 0 || (value_heads > 0 && heads == groups && value_heads % groups == 0),
          "v_num_heads must be a multiple of kv_num_heads, which must then equal q_num_heads");
  const Value query = with_rank(node.input(0), 3);
  const Dim batch = query.dim(0), steps = query.dim(1);
  const Dim key_size = floor_div(query.dim(2), heads), value_size = floor_div(node.input(2).dim(-1), states);
  const auto by_step = [&](int index, const Dims& item) {
    const Value x = cast(with_shape(node.input(index), {batch, steps, product(item)}), DType::f32);
    return move_axis(reshape(x, joined({batch, steps}, item)), 1, 0);
  };
  // Neighbouring value heads share a query and a key.
  const auto for_each_state = [&](int index, const Dims& item) {
    const Value x = by_step(index, joined({groups, 1}, item));
    return reshape(broadcast_to(x, joined({steps, batch, groups, states / groups}, item)),
                   joined({steps, batch, states}, item));
  };
  const Values sequences = {
      for_each_state(0, {heads / groups, key_size}), for_each_state(1, {key_size}), by_step(2, {states, value_size}),
      node.has_input(4) ? by_step(4, {states, floor_div(node.input(4).dim(-1), states)}) : Value(),
      node.has_input(5) ? by_step(5, {node.input(5).dim(-1), 1}) : Value()};
  const Dims shape = {batch, states, key_size, value_size};
  const Value past = node.has_input(3) ? with_shape(node.input(3), shape) : full(node.graph(), query.dtype(), shape, 0);
  const auto step = [&](const Values& items, const Values& carried, const Values& /*fixed*/) {
    Values next = linear_attention_step(items, carried);
    if (node.has_output(2)) next.push_back(next[0]);
    return next;
  };
  const Values results = repeat(node, sequences, {cast(past, DType::f32)}, {}, step);
  const double scale = node.attribute("scale", 0.0);
  const Value y = scale != 0 ? results[1] * scale : results[1] / sqrt(size_as(node.graph(), DType::f32, key_size));
  return {cast(reshape(move_axis(y, 0, 1), {batch, steps, value_size * states * (heads / groups)}), query.dtype()),
          cast(results[0], past.dtype()),
          node.has_output(2) ? cast(move_axis(results[2], 0, 1), past.dtype()) : Value()};
}

Values causal_conv_with_state(OnnxNode& node) {
  const Value x = with_rank(node.input(0), 3), filters = with_rank(node.input(1), 3);
  const int64_t dilation = node.attribute("dilation", 1);
  require(dilation > 0, "the dilation must be positive, not {}", dilation);
  const Dims shape = {x.dim(0), x.dim(1), (filters.dim(2) - 1) * dilation};
  const Value past = node.has_input(3) ? with_shape(node.input(3), shape) : full(node.graph(), x.dtype(), shape, 0);
  const Value whole = concat({channels_last(past), channels_last(x)}, 1);
  const Conv depthwise{{{1}, {dilation}, {0}, {0}}, node.specialize(filters.dim(0))};
  Value y = plus_optional(apply(depthwise, {whole, channels_last(filters)}), node.optional_input(2));
  if (node.choice("activation", {"none", "silu", "swish"}) != 0) {
    const Value wide = cast(y, DType::f32);
    y = cast(wide * sigmoid(wide), x.dtype());
  }
  return {channels_first(y), channels_first(slice(whole, 1, x.dim(2), shape[2]))};
}

constexpr OnnxOp operators[] = {
    {"CausalConvWithState", 27, causal_conv_with_state},
    {"GRU", 1, gru},
    {"LinearAttention", 27, linear_attention},
    {"LSTM", 1, lstm},
    {"RNN", 1, rnn},
};

}  // namespace

OnnxOps recurrent_operators() { return operators; }

}  // namespace camshaft::onnx
