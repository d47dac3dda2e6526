#include "lowering.h"

#include <algorithm>

#include "layers.h"

namespace camshaft::tensorrt {
namespace {

bool wants_fp32(const Layer& layer) {
  const auto is_float = [](const auto& entry) { return entry.second == nv::DataType::kFLOAT; };
  return layer.precision == nv::DataType::kFLOAT || std::ranges::any_of(layer.output_types, is_float);
}

/// An input's or output's change of type. TensorRT's int8 stands for a float by a scale, which only calibration gives.
Value convert(const Value& value, DType to, const NetworkTensor& tensor) {
  if ((value.dtype() == DType::i8 && is_floating(to)) || (to == DType::i8 && is_floating(value.dtype()))) {
    invalid(quote(tensor.name), " cannot change between int8 and a float, which needs calibration");
  }
  return as(value, to);
}

void require_linear(const NetworkTensor& tensor) {
  if ((tensor.formats & 1U) == 0) invalid(quote(tensor.name), " must allow kLINEAR, which is the only format");
}

const NetworkTensor& input_of(const Layer& layer, size_t index) {
  if (index < layer.inputs.size() && layer.inputs[index] != nullptr) return *layer.inputs[index];
  invalid("the layer ", quote(layer.name), " needs input ", index, ", which setInput gives");
}

std::vector<const Layer*> layers_of(const Construct& construct, LayerType type) {
  std::vector<const Layer*> layers = construct.boundary;
  std::erase_if(layers, [&](const Layer* layer) { return layer->type != type; });
  return layers;
}

Value as_count(const Value& number) { return net::reshape(as(number, DType::i64), {}); }

/// Gives the values of all iterations, which lie along axis 0, the length and the place that the layer asks for.
Value arrange(const Layer& layer, Value history, const Value& length) {
  const auto& output = layer.as<nv::ILoopOutputLayer>();
  if (output.getLoopOutput() == nv::LoopOutput::kREVERSE) history = net::slice(history, 0, -1, INT64_MIN, -1);
  const Value lacking = net::reshape(as_count(length) - history.size(0), {1});
  history = history.network().apply("Pad", {history, net::concat({lacking * 0, lacking}, 0), Value(), list({0})});
  Shape order = all_axes(history);
  at(order, output.getAxis(), "axis");
  std::rotate(order.begin(), order.begin() + 1, order.begin() + 1 + output.getAxis());
  return net::transpose(history, order);
}

}  // namespace

Lowering::Lowering(const Definition& definition, std::optional<BuildFacts> facts)
    : network(definition.model ? definition.model->clone() : net::Network()),
      definition_(definition),
      facts_(std::move(facts)) {
  add_inputs();
  for (const Layer& layer : definition.layers) {
    if (layer.type != LayerType::kONNX || layer.outputs.empty()) continue;
    const bool is_named = facts_ && (wants_fp32(layer) || layer.name != layer.source);
    if (!is_named && layer.rewired.empty()) continue;
    const net::Node node = network.find(layer.outputs[0]->source).producer();
    for (const int index : layer.rewired) {
      const Value old = node.inputs()[index], fresh = value(*layer.inputs[index]);
      // What the program sees as another type goes back to the model's.
      const bool was_shown = old && old.has_type() && shown_type(old.dtype(), definition.is8) == fresh.dtype();
      node.set_input(index, was_shown && old.dtype() != fresh.dtype() ? net::cast(fresh, old.dtype()) : fresh);
    }
    if (layer.name != layer.source) node.set_name(layer.name);
    if (wants_fp32(layer)) in_fp32_.push_back(node);
  }
}

// ---- Inputs and outputs ----

std::vector<net::InputSize> Lowering::input_sizes(const NetworkTensor& input, const Value& parsed) const {
  const Shape shape = input.shape ? *input.shape : parsed.shape();
  const bool has_names = parsed && parsed.has_type() && parsed.rank() == std::ssize(shape);
  const Shape* fixed =
      facts_ && facts_->fixed_sizes.contains(input.name) ? &facts_->fixed_sizes.at(input.name) : nullptr;
  std::vector<net::InputSize> sizes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t size = fixed != nullptr && shape[axis] < 0 ? fixed->at(axis) : shape[axis];
    std::string name = has_names ? parsed.size_names()[axis] : "";
    if (input.size_names.contains(axis)) name = input.size_names.at(axis);
    sizes.push_back(size >= 0 || name.empty() ? net::InputSize(size) : name);
  }
  return sizes;
}

void Lowering::add_inputs() {
  // A new input comes last, so once one has been replaced the rest are too, which keeps their order.
  bool replaces = false;
  for (const NetworkTensor* input : definition_.inputs) {
    if (facts_) require_linear(*input);
    Value& value = scopes_[0][input];
    if (input->source.empty()) {
      value = network.add_input(input->name, to_dtype(*input->type), input_sizes(*input, {}));
      replaces = true;
      continue;
    }
    const Value parsed = value = network.find(input->source);
    const bool has_more = !input->size_names.empty() || (facts_ && facts_->fixed_sizes.contains(input->name));
    if (input->shape || (has_more && parsed.has_type())) {
      network.set_input_shape(input->source, input_sizes(*input, parsed));
    }
    if (input->name != input->source) parsed.set_name(input->name);
    if (!parsed.has_type()) continue;
    const DType dtype = input->type ? to_dtype(*input->type) : shown_type(parsed.dtype(), definition_.is8);
    replaces = replaces || dtype != parsed.dtype();
    if (!replaces) continue;
    parsed.set_name(input->name + " as parsed");
    value = network.add_input(input->name, dtype, input_sizes(*input, parsed));
    network.replace(parsed, convert(value, parsed.dtype(), *input));
  }
}

std::vector<std::string> Lowering::finish() {
  std::vector<net::NamedValue> outputs;
  for (const NetworkTensor* output : definition_.outputs) {
    require_linear(*output);
    if (std::ranges::count(outputs, output->name, &net::NamedValue::name) > 0) {
      invalid("two outputs are named ", quote(output->name));
    }
    const std::optional<nv::DataType> wanted = output->wanted_type();
    outputs.push_back({output->name, wanted ? convert(value(*output), to_dtype(*wanted), *output) : value(*output)});
  }
  for (const net::NamedValue& old : network.outputs()) network.remove_output(old.name);
  for (const auto& [name, result] : outputs) network.set_output(name, result);

  std::vector<std::string> names;
  for (const net::Node& node : in_fp32_.empty() ? in_fp32_ : network.nodes()) {
    if (std::ranges::count(in_fp32_, node) > 0) names.push_back(node.name());
  }
  return names;
}

// ---- Layers ----

Value Lowering::value(const NetworkTensor& tensor) {
  if (&tensor.network != &definition_) invalid(quote(tensor.name), " belongs to another network");
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->find(&tensor); found != scope->end()) return found->second;
  }
  if (!tensor.source.empty()) {
    const auto input = std::ranges::find(definition_.inputs, tensor.source, &NetworkTensor::source);
    const Value parsed = input != definition_.inputs.end() ? value(**input) : network.find(tensor.source);
    const bool is_shown = !parsed.has_type() || shown_type(parsed.dtype(), definition_.is8) == parsed.dtype();
    return scopes_[0][&tensor] = is_shown ? parsed : net::cast(parsed, shown_type(parsed.dtype(), definition_.is8));
  }
  const Layer& layer = *tensor.producer;
  if (!open_.insert(&layer).second) invalid("the layer ", quote(layer.name), " depends on its own output");
  lower(layer);
  open_.erase(&layer);
  return scopes_.back().at(&tensor);
}

void Lowering::lower(const Layer& layer) {
  read_.insert(&layer);
  if (layer.construct != nullptr) {
    read_.insert(layer.construct->boundary.begin(), layer.construct->boundary.end());
    if (layer.type == LayerType::kLOOP_OUTPUT) return lower_loop(*layer.construct);
    if (layer.type == LayerType::kCONDITIONAL_OUTPUT) return lower_conditional(*layer.construct);
    const Value result = stand_in(layer);
    scopes_.back()[layer.outputs[0]] = result;
    return;
  }
  Values inputs, results;
  for (const NetworkTensor* input : layer.inputs) inputs.push_back(input != nullptr ? value(*input) : Value());
  try {
    results = kind_of(layer.type).lower({*this, layer, inputs});
  } catch (const Error& error) {
    throw Error(error.kind(), text("the layer ", quote(layer.name), ": ", error.what()));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (facts_) name_nodes(layer, results[i], inputs);
    scopes_.back()[layer.outputs[i]] = results[i];
  }
}

/// Reports and profiles then speak of the program's layers.
void Lowering::name_nodes(const Layer& layer, const Value& result, const Values& inputs) {
  if (!result || std::ranges::count(inputs, result) > 0) return;
  const net::Node node = result.producer();
  if (!node || node.name() == layer.name) return;
  node.set_name(layer.name);
  if (wants_fp32(layer)) in_fp32_.push_back(node);
  for (const Value& input : node.inputs()) name_nodes(layer, input, inputs);
}

Value Lowering::weights(const Layer& layer, nv::WeightsRole role, nv::Weights given, const Shape& shape) {
  constexpr const char* roles[] = {"kernel", "bias", "shift", "scale", "constant", "power"};
  const char* role_name = roles[static_cast<int>(role)];
  if (given.count != count_of(shape) || (given.values == nullptr && given.count > 0)) {
    invalid("the ", role_name, " of shape ", shape, " needs ", count_of(shape), " values, not ",
            given.values == nullptr ? 0 : given.count);
  }
  const Tensor values = Tensor::borrow(to_dtype(given.type), shape, given.values);
  const auto named = definition_.weight_names.find(given.values);
  const bool is_named = named != definition_.weight_names.end();
  // A single number is likely an exponent or an epsilon, which the rewrites have to see.
  const bool is_learned = given.count > 1 || (given.count == 1 && (is_named || (facts_ && facts_->keeps_all_weights)));
  if (!is_floating(values.dtype()) || !is_learned) return network.add_constant(values);

  // Layers may share a name, and a layer may be lowered more than once.
  std::string name = is_named ? named->second : text(layer.name, " ", role_name);
  const auto is_other = [&](const auto& known) {
    return known.first != given.values || count_of(known.second.shape()) != given.count;
  };
  while (weights_.contains(name) && is_other(weights_.at(name))) name += "'";
  if (!weights_.contains(name)) weights_[name] = {given.values, network.add_weight(name, values)};
  const auto is_same = [&](const WeightUse& use) { return use.weight == name && use.layer == layer.name; };
  if (facts_ && std::ranges::none_of(uses, is_same)) uses.push_back({name, layer.name, role});
  const Value& weight = weights_.at(name).second;
  return weight.shape() == shape ? weight : net::reshape(weight, {shape.begin(), shape.end()});
}

// ---- Loops and conditionals ----

Values Lowering::within(Scope scope, const std::vector<const NetworkTensor*>& tensors) {
  scopes_.push_back(std::move(scope));
  Values values(tensors.size());
  std::ranges::transform(tensors, values.begin(), [&](const NetworkTensor* tensor) { return value(*tensor); });
  scopes_.pop_back();
  return values;
}

/// Programs ask for shapes inside a loop before it is complete, and its first iteration answers.
Value Lowering::stand_in(const Layer& boundary) {
  Value input = value(input_of(boundary, 0));
  if (boundary.type == LayerType::kCONDITIONAL_INPUT) return input;
  if (facts_) invalid("the layer ", quote(boundary.name), " is read outside its loop, and not through addLoopOutput");
  return boundary.type == LayerType::kRECURRENCE ? input
                                                 : net::take(input, 0, boundary.as<nv::IIteratorLayer>().getAxis());
}

void Lowering::lower_conditional(const Construct& conditional) {
  const auto conditions = layers_of(conditional, LayerType::kCONDITION);
  if (conditions.size() != 1) invalid(conditional.name, " needs one call of setCondition");
  net::Body if_true;
  for (const Layer* input : layers_of(conditional, LayerType::kCONDITIONAL_INPUT)) {
    if_true.inputs.push_back(value(*input->outputs[0]));
  }
  net::Body if_false = if_true;
  const auto outputs = layers_of(conditional, LayerType::kCONDITIONAL_OUTPUT);
  for (const Layer* output : outputs) {
    if_true.outputs.push_back(value(input_of(*output, 0)));
    if_false.outputs.push_back(value(input_of(*output, 1)));
  }
  const net::Node node = network.add_node({.kind = "If",
                                           .inputs = {value(input_of(*conditions[0], 0))},
                                           .outputs = static_cast<int>(outputs.size()),
                                           .name = conditional.name,
                                           .bodies = {{"then_branch", if_true}, {"else_branch", if_false}}});
  for (size_t i = 0; i < outputs.size(); ++i) scopes_.back()[outputs[i]->outputs[0]] = node.outputs()[i];
}

void Lowering::lower_loop(const Construct& loop) {
  Value count;
  const NetworkTensor* condition = nullptr;
  for (const Layer* limit : layers_of(loop, LayerType::kTRIP_LIMIT)) {
    if (limit->as<nv::ITripLimitLayer>().getTripLimit() == nv::TripLimit::kWHILE)
      condition = &input_of(*limit, 0);
    else
      count = as_count(value(input_of(*limit, 0)));
  }
  if (!count && condition == nullptr) invalid(loop.name, " needs a trip limit");

  // The body's arguments are the iteration's number, whether to go on, and the recurrences.
  const auto recurrences = layers_of(loop, LayerType::kRECURRENCE), outputs = layers_of(loop, LayerType::kLOOP_OUTPUT);
  net::Body body = {{network.add_argument(DType::i64, {}), network.add_argument(DType::boolean, {})}};
  Scope scope;
  Values firsts;
  std::vector<const NetworkTensor*> results;
  for (const Layer* recurrence : recurrences) {
    const Value& first = firsts.emplace_back(value(input_of(*recurrence, 0)));
    const Shape shape = first.shape();
    scope[recurrence->outputs[0]] =
        body.inputs.emplace_back(network.add_argument(first.dtype(), {shape.begin(), shape.end()}));
    results.push_back(&input_of(*recurrence, 1));
  }
  for (const Layer* layer : layers_of(loop, LayerType::kITERATOR)) {
    const auto& iterator = layer->as<nv::IIteratorLayer>();
    const Value whole = value(input_of(*layer, 0)), step = body.inputs[0];
    const Value place = iterator.getReverse() ? (count ? count : whole.size(iterator.getAxis())) - 1 - step : step;
    scope[layer->outputs[0]] = net::take(whole, place, iterator.getAxis());
  }
  const auto is_last = [](const Layer* output) {
    return output->as<nv::ILoopOutputLayer>().getLoopOutput() == nv::LoopOutput::kLAST_VALUE;
  };
  for (const Layer* output : outputs) {
    if (!is_last(output)) results.push_back(&input_of(*output, 0));
  }
  body.outputs = within(scope, results);

  // TensorRT tests the condition before each iteration. ONNX takes the first test, and has the body make the next.
  const auto test = [&](const Values& values) {
    Scope given;
    for (size_t i = 0; i < recurrences.size(); ++i) given[recurrences[i]->outputs[0]] = values[i];
    return net::reshape(within(given, {condition})[0], {});
  };
  body.outputs.insert(body.outputs.begin(), condition != nullptr ? test(body.outputs) : body.inputs[1]);
  Terms inputs = {count, condition != nullptr ? test(firsts) : Value()};
  inputs.insert(inputs.end(), firsts.begin(), firsts.end());
  const Values finals = network
                            .add_node({.kind = "Loop",
                                       .inputs = inputs,
                                       .outputs = std::max(static_cast<int>(results.size()), 1),
                                       .name = loop.name,
                                       .bodies = {{"body", body}}})
                            .outputs();

  size_t next_history = recurrences.size();
  for (const Layer* output : outputs) {
    const auto recurrence = std::ranges::find(recurrences, input_of(*output, 0).producer);
    if (is_last(output) && recurrence == recurrences.end()) {
      invalid("the layer ", quote(output->name), " gives a last value, so it has to read a recurrence of its loop");
    }
    const Value result = is_last(output) ? finals[recurrence - recurrences.begin()]
                                         : arrange(*output, finals[next_history++], value(input_of(*output, 1)));
    scopes_.back()[output->outputs[0]] = result;
  }
}

}  // namespace camshaft::tensorrt
