// Moving work into convolutions and products. Arithmetic on weights stays in the graph, for loading to evaluate.
#include <algorithm>
#include <cmath>

#include "passes/match.h"
#include "passes/rules.h"

namespace camshaft::passes {
namespace {

// ---- Scales and biases ----

/// `x function weight`, where the weight has a number for each place on the last axis.
struct ChannelStep {
  Function function;
  Value x, weight;

  bool is_scale() const { return function == Function::mul || function == Function::div; }
};

/// Single numbers do not count: they cost nothing in an epilogue, and `(x + c) - c` is how models round.
bool is_per_channel(Value weight, Value x, Rewriter& context) {
  return context.is_weight(weight) && weight.rank() >= 1 && weight.rank() <= x.rank() && weight.dim(-1) == x.dim(-1) &&
         weight.dim(-1) != 1 && is_all_ones({weight.shape().begin(), weight.shape().end() - 1});
}

std::optional<ChannelStep> as_channel_step(Value value, Rewriter& context) {
  const auto* op = value.as<Elementwise>();
  if (op == nullptr || !is_floating(value.dtype()) || context.is_fixed(value)) return std::nullopt;
  const bool commutes = op->function == Function::add || op->function == Function::mul;
  if (!commutes && op->function != Function::sub && op->function != Function::div) return std::nullopt;
  for (int side = 0; side < (commutes ? 2 : 1); ++side)
    if (is_per_channel(value.input(1 - side), value.input(side), context))
      return ChannelStep{op->function, value.input(side), value.input(1 - side)};
  return std::nullopt;
}

/// The axis of a product's weights that gives its result's last axis, if a scale can move into them.
std::optional<int> channel_axis_of_weights(Value product, Rewriter& context) {
  if (product.node().op_class() != OpClass::heavy || context.uses(product) != 1) return std::nullopt;
  const auto* transposed = product.as<ConvTranspose>();
  const bool last = product.as<MatMul>() || (transposed != nullptr && transposed->groups == 1);
  if ((!last && !product.as<Conv>()) || !context.is_weight(product.input(1))) return std::nullopt;
  return last ? product.input(1).rank() - 1 : 0;
}

/// conv(x, w) * s  ->  conv(x, w * s), and likewise for a matmul
Rewrite fold_scale(Value root, Rewriter& context) {
  const auto step = as_channel_step(root, context);
  if (!step || !step->is_scale()) return no_match;
  const auto axis = channel_axis_of_weights(step->x, context);
  if (!axis) return no_match;
  const Value weights = step->x.input(1);
  Dims shape(weights.rank() - *axis, 1);
  shape[0] = root.dim(-1);
  return reapply(step->x, {step->x.input(0), apply(step->function, weights, reshape(step->weight, shape))});
}

/// The two steps of `root`, if nothing else needs the first.
std::optional<std::pair<ChannelStep, ChannelStep>> as_two_steps(Value root, Rewriter& context) {
  const auto second = as_channel_step(root, context);
  if (!second || context.uses(second->x) != 1) return std::nullopt;
  const auto first = as_channel_step(second->x, context);
  if (!first) return std::nullopt;
  return std::pair{*first, *second};
}

/// (x + a) + b  ->  x + (a + b), and likewise for -, * and /
Rewrite merge_channel_steps(Value root, Rewriter& context) {
  const auto steps = as_two_steps(root, context);
  if (!steps || steps->first.is_scale() != steps->second.is_scale()) return no_match;
  const auto& [first, second] = *steps;
  const Function same = first.is_scale() ? Function::mul : Function::add;
  const Function opposite = first.is_scale() ? Function::div : Function::sub;
  const Value weight = apply(first.function == second.function ? same : opposite, first.weight, second.weight);
  return apply(first.function, first.x, weight);
}

/// (x + b) * s  ->  x * s + b * s, if the scale then merges into what makes x
Rewrite scale_before_bias(Value root, Rewriter& context) {
  const auto steps = as_two_steps(root, context);
  if (!steps || steps->first.is_scale() || !steps->second.is_scale()) return no_match;
  const auto& [bias, scale] = *steps;
  const auto earlier = as_channel_step(bias.x, context);
  const bool merges = earlier && earlier->is_scale() && context.uses(bias.x) == 1;
  if (!merges && !channel_axis_of_weights(bias.x, context)) return no_match;
  return apply(bias.function, apply(scale.function, bias.x, scale.weight),
               apply(scale.function, bias.weight, scale.weight));
}

// ---- Padding ----

/// The number that pads `value`, if only its spatial axes are padded.
std::optional<double> spatial_fill(Value value) {
  const auto* op = value.as<Pad>();
  if (op == nullptr || op->mode != PadMode::constant) return std::nullopt;
  if (op->before.front() != 0 || op->after.front() != 0 || op->before.back() != 0 || op->after.back() != 0)
    return std::nullopt;
  return scalar_of(value.input(1));
}

Window with_padding(Window window, const Pad& pad) {
  for (size_t axis = 0; axis < window.before.size(); ++axis) {
    window.before[axis] = window.before[axis] + pad.before[axis + 1];
    window.after[axis] = window.after[axis] + pad.after[axis + 1];
  }
  return window;
}

/// conv(pad(x, 0))  ->  conv(x)
Rewrite fold_pad_into_conv(Value root, Rewriter&) {
  const auto* op = root.as<Conv>();
  if (op == nullptr || spatial_fill(root.input(0)) != 0.0) return no_match;
  const Value padded = root.input(0);
  return apply(Conv{with_padding(op->window, *padded.as<Pad>()), op->groups}, {padded.input(0), root.input(1)});
}

/// Whether every window of a pool over `x` holds an element of it.
bool windows_reach_input(const Pool& op, Value x) {
  for (size_t axis = 0; axis < op.size.size(); ++axis)
    if (op.window.dilations[axis] != 1 || op.window.before[axis].highest() >= op.size[axis] ||
        op.window.after[axis].highest() >= op.size[axis] || x.shape()[axis + 1].lowest() < 1)
      return false;
  return true;
}

/// pool(pad(x))  ->  pool(x), if the fill cannot change the result. A mean counts the zeros, so it becomes a sum.
Rewrite fold_pad_into_pool(Value root, Rewriter&) {
  const auto* op = root.as<Pool>();
  const auto fill = op != nullptr ? spatial_fill(root.input(0)) : std::nullopt;
  if (!fill) return no_match;
  const Value x = root.input(0).input(0);
  Pool merged{op->reduction, op->size, with_padding(op->window, *root.input(0).as<Pad>())};
  if (op->reduction == Reduction::max) {
    const bool loses = *fill == -HUGE_VAL || (*fill <= 0 && applies(x, Function::relu));
    return loses && windows_reach_input(merged, x) ? camshaft::apply(merged, {x})
                                                   : decline("the fill may be the largest");
  }
  if (*fill != 0) return decline("the fill is not zero");
  if (op->reduction == Reduction::sum) return camshaft::apply(merged, {x});
  const Dims none(op->size.size(), 0);
  if (op->window.before != none || op->window.after != none) return decline("only some of the padding counts");
  if (x.dtype() != DType::f32 && x.dtype() != DType::f64) return decline("the sum might overflow");
  merged.reduction = Reduction::sum;
  return camshaft::apply(merged, {x}) / static_cast<double>(element_count(op->size));
}

// ---- Patches ----

/// Whether a convolution cuts its input into patches of several places, over channels too few to fill a vector.
bool embeds_patches(const Conv& op, Value filters) {
  constexpr int64_t few_channels = 7;
  const Dims window(filters.shape().begin() + 1, filters.shape().end() - 1), none(window.size(), 0);
  return op.groups == 1 && to_dims(op.window.strides) == window && !is_all_ones(window) &&
         is_all_ones(to_dims(op.window.dilations)) && op.window.before == none && op.window.after == none &&
         filters.dim(-1).highest() <= few_channels;
}

/// conv(x, w), whose windows tile x  ->  matmul(the patches of x, w)
Rewrite patches_to_matmul(Value root, Rewriter&) {
  const auto* op = root.as<Conv>();
  if (op == nullptr || !embeds_patches(*op, root.input(1))) return no_match;
  Value x = root.input(0), filters = root.input(1);
  const int spatial = x.rank() - 2;
  // A patch keeps its channels where the memory has them, so that copying it reads runs.
  const auto* layout = x.as<Transpose>();
  const bool planar = layout != nullptr && layout->order.back() == 1;

  Dims split{x.dim(0)};
  Ints order{0}, within;
  for (int axis = 1; axis <= spatial; ++axis) {
    x = slice(x, axis, 0, root.dim(axis) * filters.dim(axis));
    split.insert(split.end(), {root.dim(axis), filters.dim(axis)});
    order.push_back(2 * axis - 1);
    within.push_back(2 * axis);
  }
  split.push_back(x.dim(-1));
  within.insert(planar ? within.begin() : within.end(), 2 * spatial + 1);
  order.insert(order.end(), within.begin(), within.end());

  Dims rows = root.shape();
  rows.back() = product({filters.shape().begin() + 1, filters.shape().end()});
  filters = reshape(planar ? channels_first(filters) : filters, {root.dim(-1), rows.back()});
  return matmul(reshape(transpose(reshape(x, split), order), rows), transpose(filters, {1, 0}));
}

// ---- Products of one input ----

struct Projection {
  Value result, weight, bias;  ///< The bias may be empty.
};

/// `product` and its bias, if it is by a matrix of weights and has no other elementwise work after it. That work
/// would fuse with the product, but after a slice it would make a pass of its own.
std::optional<Projection> as_projection(Value product, Rewriter& context) {
  if (!product.as<MatMul>() || product.input(1).rank() != 2 || !context.is_weight(product.input(1)) ||
      context.is_fixed(product))
    return std::nullopt;
  Projection found{product, product.input(1), {}};
  auto users = context.users(product);
  const auto step =
      context.uses(product) == 1 && users.size() == 1 ? as_channel_step(users[0]->result(), context) : std::nullopt;
  if (step && step->function == Function::add) {
    found = {users[0]->result(), found.weight, step->weight};
    users = context.users(found.result);
  }
  const bool continues =
      std::any_of(users.begin(), users.end(), [](const Node* next) { return is_elementwise(next->result()); });
  return continues ? std::nullopt : std::optional(found);
}

/// matmul(x, a) + p, matmul(x, b) + q  ->  slices of matmul(x, concat(a, b)) + concat(p, q)
Rewrite join_projections(Value root, Rewriter& context) {
  if (!as_projection(root, context)) return no_match;
  const Value x = root.input(0);
  Rewrite rewrite;
  Values weights, biases;
  for (const Node* user : context.users(x)) {
    const auto member = as_projection(user->result(), context);
    if (!member || member->weight.dtype() != root.input(1).dtype()) continue;
    rewrite.replaced.push_back(member->result);
    weights.push_back(member->weight);
    biases.push_back(member->bias);
  }
  if (weights.size() < 2) return no_match;

  Value joined = matmul(x, concat(weights, 1));
  if (biases != Values(biases.size())) {
    for (size_t i = 0; i < biases.size(); ++i) {
      const Dims shape{weights[i].dim(1)};
      biases[i] = biases[i] ? reshape(biases[i], shape) : full(root.graph(), root.dtype(), shape, -0.0);
    }
    joined = joined + concat(biases, 0);
  }
  Dim start = 0;
  for (const Value weight : weights) {
    rewrite.replacements.push_back(slice(joined, -1, start, weight.dim(1)));
    start = start + weight.dim(1);
  }
  return rewrite;
}

}  // namespace

Rules folding_rules() {
  return {
      {"fold_scale", fold_scale},
      {"merge_channel_steps", merge_channel_steps},
      {"scale_before_bias", scale_before_bias},
      {"fold_pad_into_conv", fold_pad_into_conv},
      {"fold_pad_into_pool", fold_pad_into_pool},
      {"patches_to_matmul", patches_to_matmul},
  };
}

Rules joining_rules() { return {{"join_projections", join_projections}}; }

}  // namespace camshaft::passes
