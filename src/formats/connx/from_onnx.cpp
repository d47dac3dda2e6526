// A node that CONNX has is copied. Any other goes through the importer, and the nodes that this makes of it are
// simplified until CONNX has them. So every operator that Camshaft imports is decomposed with no code of its own.
#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "formats/bytes.h"
#include "formats/connx/connx.h"
#include "formats/connx/simplify.h"
#include "formats/onnx/custom.h"
#include "formats/onnx/importer.h"
#include "formats/onnx/operator.h"
#include "formats/onnx/tensors.h"
#include "graph/weight.h"

namespace camshaft::connx {
namespace {

/// From the first opset on, each of CONNX's operators means what it does in the last, which is its newest.
constexpr int first_written_opset = 14, last_written_opset = 16;

int64_t clamp_to_32_bits(int64_t number) { return std::clamp<int64_t>(number, -INT32_MAX, INT32_MAX); }

void require_type(DType dtype) {
  if (!has_type(dtype)) unsupported("CONNX has no {} tensors", dtype);
}

/// Adds to a model what computes the values of a graph.
class Emitter {
 public:
  Emitter(Model& model, Graph& graph, KnownValues& known) : model_(model), graph_(graph), known_(known) {}

  /// The model's node for which nodes are being added.
  std::string origin;

  Id new_id(const std::string& name = "") {
    const Id id = std::ssize(model_.names) + 1;
    model_.names[id] = name;
    return id;
  }

  Id add_node(std::string_view kind, const Ids& inputs, const Attributes& attributes = {}) {
    const Operator* op = find_operator(kind, model_.opset);
    Id& id = emitted_[{op, inputs, attributes}];
    if (id == 0) model_.nodes.push_back({op, {id = new_id()}, inputs, attributes, origin});
    return id;
  }

  /// Small ones without a name are shared.
  Id add_initializer(const Tensor& tensor, const std::string& name = "") {
    constexpr int64_t max_shared_count = 64;
    const bool is_shared = name.empty() && tensor.count() <= max_shared_count;
    Id fresh = 0;
    Id& id = is_shared ? constants_[to_string(tensor, 0).append(bytes_of(tensor))] : fresh;
    if (id == 0) model_.initializers[id = new_id(name)] = tensor;
    return id;
  }

  /// Notes that the tensor `id` holds `value`, and returns the value for later nodes to read. In that one, each size
  /// that varies is a symbol, so that their formulas stay short and can be worked out from tensors' shapes.
  Value bind(Value value, Id id) {
    ids_.emplace(value, id);
    Type type = value.type();
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      Dim& size = type.shape[axis];
      if (size.is_static()) continue;
      if (!size.is_symbol()) size = stand_ins_.try_emplace(size, Dim::symbol("size")).first->second;
      axes_.try_emplace(size, id, axis);
    }
    return type == value.type() ? value : opaque(type, id);
  }

  /// Notes the symbols that stand for a tensor's elements.
  void add_definitions(const camshaft::Node& node) {
    if (node.as<ReadSizes>() == nullptr) return;
    const Value all = reshape(cast(node.inputs[0], DType::i64), {std::ssize(node.defines)});
    for (size_t i = 0; i < node.defines.size(); ++i) elements_[node.defines[i]] = gather(all, size_value(graph_, i), 0);
  }

  /// Throws `unsupported` if CONNX cannot express the value.
  Id emit(Value given) {
    const Value value = resolve(given);
    if (!ids_.contains(value)) ids_[value] = emit_node(value.node());
    return ids_[value];
  }

 private:
  struct ByForm {
    bool operator()(const Dim& a, const Dim& b) const { return compare_forms(a, b) < 0; }
  };

  Value opaque(const Type& type, Id id) {
    const Value value = graph_.add_input("", type);
    ids_[value] = id;
    return value;
  }

  /// An equal value that has a tensor already, or for whose node CONNX has an operator.
  Value resolve(Value value) {
    if (ids_.contains(value)) return value;
    if (const auto found = resolved_.find(value); found != resolved_.end()) return found->second;
    require_type(value.dtype());
    const Tensor known = product(value.shape()) == 0 && is_static(value.shape())
                             ? Tensor(value.dtype(), to_shape(value.shape()))
                             : known_.constant(value);
    if (known) {
      ids_[value] = add_initializer(known, value.name());
      return value;
    }
    Value simpler = simplify(value.node());
    if (!simpler) simpler = replacement(value.node());
    const Value result = simpler ? resolve(simpler) : value;
    return resolved_[value] = result;
  }

  /// As `simplify`, for the nodes that depend on what has been emitted.
  Value replacement(const camshaft::Node& node) {
    if (const auto* op = node.as<Sizes>()) {
      Values elements;
      for (const Dim& size : op->values) {
        const Value element = compute_size(graph_, size, [&](const Dim& symbol) { return symbol_value(symbol); });
        if (op->shape.empty()) return element;
        elements.push_back(unsqueeze(element, {0}));
      }
      return reshape(concat(elements, 0), to_dims(op->shape));
    }
    if (const auto* op = node.as<Conv>()) {
      const Value filters = channels_first(node.inputs[1]);
      const Dims size(filters.shape().begin() + 2, filters.shape().end());
      return slide("Conv", node, op->window, {{"group", op->groups}, {"kernel_shape", fixed(size)}}, {emit(filters)});
    }
    if (const auto* op = node.as<Pool>()) return slide("MaxPool", node, op->window, {{"kernel_shape", op->size}}, {});
    return node.as<Transpose>() != nullptr || node.as<Reshape>() != nullptr ? merge_views(node) : Value();
  }

  /// The importer wraps each sliding window in transposes, which cancel here.
  Value merge_views(const camshaft::Node& node) {
    const Value inner = resolve(node.inputs[0]);
    if (ids_.contains(inner) || &inner.node().op.info() != &node.op.info()) return {};
    if (node.as<Reshape>() != nullptr) return reshape(inner.input(0), node.types[0].shape);
    Ints order = node.as<Transpose>()->order;
    for (int64_t& axis : order) axis = inner.as<Transpose>()->order[axis];
    return transpose(inner.input(0), order);
  }

  static Ints fixed(const Dims& sizes) {
    if (!is_static(sizes)) unsupported("its window depends on sizes that vary, so the inputs' shapes have to be given");
    return to_shape(sizes);
  }

  /// Emits a node whose images are channels-last as one whose images are channels-first.
  Value slide(std::string_view kind, const camshaft::Node& node, const Window& window, Attributes attributes,
              Ids inputs) {
    Dims pads = window.before;
    pads.insert(pads.end(), window.after.begin(), window.after.end());
    attributes.insert({{"dilations", window.dilations}, {"pads", fixed(pads)}, {"strides", window.strides}});
    inputs.insert(inputs.begin(), emit(channels_first(node.inputs[0])));
    return channels_last(opaque(channels_first(node.result()).type(), add_node(kind, inputs, attributes)));
  }

  Value symbol_value(const Dim& symbol) {
    if (!axes_.contains(symbol)) {
      if (!elements_.contains(symbol)) unsupported("CONNX cannot work out the size {}", symbol);
      return elements_[symbol];
    }
    const auto [id, axis] = axes_[symbol];
    return opaque({DType::i64}, add_node("Gather", {add_node("Shape", {id}), emit(size_value(graph_, axis))}));
  }

  Id emit_sizes(const Dims& values) { return emit(sizes(graph_, values)); }

  Id emit_reshape(Id x, Dims shape) {
    const auto varies = [](const Dim& size) { return !size.is_static(); };
    const bool is_empty = std::ranges::count(shape, Dim(0)) > 0;
    if (std::ranges::count_if(shape, varies) == 1 && !is_empty) *std::ranges::find_if(shape, varies) = -1;
    return add_node("Reshape", {x, emit_sizes(shape)}, {{"allowzero", int64_t{is_empty || !is_static(shape)}}});
  }

  Id emit_broadcast(Value given, const Dims& shape) {
    Dims own = given.shape(), repeats;
    own.insert(own.begin(), shape.size() - own.size(), 1);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      repeats.push_back(own[axis] == 1 ? shape[axis] : if_zero(own[axis] - shape[axis], 1, shape[axis]));
    }
    const Id x = emit(reshape(given, own));
    return repeats == Dims(shape.size(), 1) ? x : add_node("Tile", {x, emit_sizes(repeats)});
  }

  Id emit_slice(const Slice& op, Value x) {
    Dims starts, ends, axes, steps;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (op.sizes[axis] == x.dim(axis)) continue;
      starts.push_back(op.starts[axis]);
      ends.push_back(op.starts[axis] + op.sizes[axis] * op.steps[axis]);
      axes.emplace_back(axis);
      steps.push_back(op.steps[axis]);
    }
    return add_node("Slice", {emit(x), emit_sizes(starts), emit_sizes(ends), emit_sizes(axes), emit_sizes(steps)});
  }

  /// A bound that is left out would be the largest finite number, so both are given.
  Id emit_clip(Function function, Value x, Value bound) {
    const bool is_lower = function == Function::max;
    const Id input = emit(x), near = emit(bound), far = emit(scalar_like(x, is_lower ? INFINITY : -INFINITY));
    return add_node("Clip", {input, is_lower ? near : far, is_lower ? far : near});
  }

  Id emit_operator(std::string_view kind, const Values& operands, const Attributes& attributes = {}) {
    Ids inputs;
    for (const Value operand : operands) inputs.push_back(emit(operand));
    return add_node(kind, inputs, attributes);
  }

  Id emit_function(Function function, const Values& in) {
    if (function == Function::min || function == Function::max) return emit_clip(function, in[0], in[1]);
    const std::string_view kind = operator_for(function, in[0].dtype());
    if (kind.empty()) unsupported("CONNX has no exact form of {} for {}", function, join(in, " and "));
    return emit_operator(kind, in);
  }

  Id emit_node(const camshaft::Node& node) {
    const Values& in = node.inputs;
    if (const auto* op = node.as<Elementwise>()) return emit_function(op->function, in);
    if (const auto* op = node.as<Cast>())
      return emit_operator("Cast", in, {{"to", int64_t{onnx::dtype_to_onnx(op->to)}}});
    if (const auto* op = node.as<Reshape>()) return emit_reshape(emit(in[0]), op->shape);
    if (const auto* op = node.as<Transpose>()) return emit_operator("Transpose", in, {{"perm", op->order}});
    if (const auto* op = node.as<Slice>()) return emit_slice(*op, in[0]);
    if (const auto* op = node.as<Broadcast>()) return emit_broadcast(in[0], op->shape);
    if (const auto* op = node.as<Concat>()) return emit_operator("Concat", in, {{"axis", int64_t{op->axis}}});
    if (const auto* op = node.as<Gather>()) return emit_operator("Gather", in, {{"axis", int64_t{op->axis}}});
    if (node.as<MatMul>() != nullptr) return emit_operator("MatMul", in);
    if (node.as<NonZero>() != nullptr) {
      const Id id = emit_operator("NonZero", in);
      bind(node.result(), id);
      return id;
    }
    if (const auto* op = node.as<Reduce>()) {
      if (!is_global_pool(*op, in[0])) unsupported("CONNX has no exact form of {} for {}", node.op, in[0].dtype());
      return emit_operator(op->reduction == Reduction::max ? "GlobalMaxPool" : "GlobalAveragePool", in);
    }
    const auto* call = node.as<Call>();
    unsupported("CONNX has no exact form of {}", call != nullptr ? call->function : node.op.info().name);
  }

  Model& model_;
  Graph& graph_;
  KnownValues& known_;
  ValueMap<Id> ids_;
  ValueMap<Value> resolved_;
  std::map<std::tuple<const Operator*, Ids, Attributes>, Id> emitted_;
  std::map<std::string, Id> constants_;
  std::map<Dim, Dim, ByForm> stand_ins_;
  std::map<Dim, std::pair<Id, size_t>, ByForm> axes_;  // where each symbol is a tensor's size
  std::map<Dim, Value, ByForm> elements_;
};

/// Nothing if CONNX cannot hold it.
std::optional<Attribute> convert_attribute(const onnx::AttributeProto& proto) {
  using Kind = onnx::AttributeProto::Kind;
  if (std::ranges::any_of(proto.integers, [](int64_t n) { return n != clamp_to_32_bits(n); })) return std::nullopt;
  switch (proto.kind) {
    case Kind::number: return static_cast<float>(proto.numbers[0]);
    case Kind::integer: return proto.integers[0];
    case Kind::text: return std::string(proto.texts[0]);
    case Kind::integers: return proto.integers;
    default: return std::nullopt;
  }
}

/// Older opsets have these, and leaving them out changes nothing.
bool is_idle(std::string_view name, const std::optional<Attribute>& value) {
  return name == "consumed_inputs" || name == "is_test" || (name == "spatial" && value == Attribute(int64_t{1})) ||
         (name == "auto_pad" && value == Attribute(""));
}

/// The node's attributes, if CONNX's operator means the same with them. Most older forms have one that it lacks.
std::optional<Attributes> copy_attributes(const onnx::LinkedNode& node, const Operator& op) {
  Attributes attributes;
  for (const onnx::LinkedAttribute& given : node.attributes) {
    const std::optional<Attribute> value = convert_attribute(*given.proto);
    if (is_idle(given.name, value)) continue;
    const auto spec = std::ranges::find(op.attributes, given.name, &AttributeSpec::name);
    if (!value || spec == op.attributes.end()) return std::nullopt;
    attributes[spec->name] = *value;
  }
  const auto is = [&](std::string_view name, const Attribute& value) {
    return attributes.contains(name) && attributes[name] == value;
  };
  const auto is_missing = [&](const AttributeSpec& spec) {
    return spec.is_required && !attributes.contains(spec.name);
  };
  constexpr std::string_view coordinates = "coordinate_transformation_mode";
  const bool differs =
      (op.kind == "BatchNormalization" && (node.outputs.size() > 1 || is("training_mode", int64_t{1}))) ||
      ((op.kind == "Cast" || op.kind == "Tile") && node.opset < 6) ||
      (op.kind == "Resize" &&
       (node.opset < 11 || is(coordinates, "half_pixel_symmetric") || is(coordinates, "tf_half_pixel_for_nn")));
  if (differs || std::ranges::any_of(op.attributes, is_missing)) return std::nullopt;
  return attributes;
}

void fix_shape(Declaration& input, const Shape& shape) {
  const auto fits = [](int64_t declared, int64_t size) { return declared == varying_size || declared == size; };
  require(!input.has_rank || std::ranges::equal(input.sizes, shape, fits),
          "input \"{}\" is declared as {}, so it cannot be {}", input.name, input.sizes, shape);
  element_count(shape);
  input.has_rank = true;
  input.sizes = shape;
}

class Converter {
 public:
  explicit Converter(const ModelSource& source)
      : source_(source), bytes_(source.serialize()), proto_(onnx::parse_model(bytes_)), linked_(onnx::link(proto_)) {
    const int64_t opset = proto_.opsets.contains("") ? proto_.opsets.at("") : 0;
    model_.opset = static_cast<int>(std::clamp<int64_t>(opset, first_written_opset, last_written_opset));
    // Weights are constants here, so that whatever is done to them alone is done now.
    for (const onnx::LinkedValue& value : linked_.values) {
      if (value.stored == nullptr || stored_.contains(value.stored)) continue;
      const std::optional<size_t> weight = onnx::weight_reference(*value.stored);
      stored_[value.stored] = weight ? source.weights()[*weight]->read() : onnx::read_tensor(*value.stored);
    }
  }

  Model convert(const Shapes& fixed_shapes) && {
    add_inputs(fixed_shapes);
    for (const onnx::LinkedNode* node : needed_nodes()) add_node(*node);
    emitter_.origin.clear();
    for (const onnx::ValueId output : linked_.graph.outputs) {
      attempt("an output", linked_.values[output].name, [&] { add_output(output); });
    }
    std::string list;
    for (const auto& [kind, problem] : problems_) {
      const std::string more = problem.count > 1 ? format(" and {} more", problem.count - 1) : "";
      list += format("\n  {} (\"{}\"{}): {}", kind, problem.first_name, more, problem.cause);
    }
    if (!list.empty()) unsupported("the model cannot be converted to CONNX:{}", list);
    return std::move(model_);
  }

 private:
  struct Problem {
    std::string first_name, cause;
    int count = 0;
  };

  /// Records what CONNX cannot express, so that the rest can be tried too.
  void attempt(std::string_view kind, std::string_view name, const std::function<void()>& work) {
    if (const std::string cause = cause_of_failure(work); !cause.empty()) {
      ++problems_.try_emplace(kind, Problem{std::string(name), cause}).first->second.count;
    }
  }

  static std::string cause_of_failure(const std::function<void()>& work) try {
    work();
    return "";
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    return error.what();
  }

  std::string name_of(onnx::ValueId value) const { return std::string(linked_.values[value].name); }

  /// A value's type is unknown after a node whose ranks or axes are inputs of the model.
  bool has_value(onnx::ValueId value) const {
    return scope_.values.contains(value) || linked_.values[value].stored != nullptr;
  }

  Value value_of(onnx::ValueId value) { return importer_.find(scope_, value); }

  Id id_of(onnx::ValueId value) {
    if (value == onnx::no_value) return 0;
    return ids_.contains(value) ? ids_[value] : emitter_.emit(value_of(value));
  }

  void bind(onnx::ValueId value, Id id) {
    ids_[value] = id;
    if (model_.names[id].empty()) model_.names[id] = name_of(value);
    if (scope_.values.contains(value)) scope_.values[value] = emitter_.bind(scope_.values[value], id);
  }

  /// An input with a default becomes an initializer.
  void add_inputs(Shapes fixed_shapes) {
    for (size_t i = 0; i < source_.inputs().size(); ++i) {
      Declaration declared = source_.inputs()[i];
      if (declared.has_default) continue;
      const auto fixed = fixed_shapes.extract(declared.name);
      if (fixed) fix_shape(declared, fixed.mapped());
      Type type{declared.dtype, to_dims(declared.sizes)};
      for (Dim& size : type.shape) size = size == varying_size ? Dim::symbol("size") : size;
      const onnx::ValueId input = linked_.graph.inputs[i];
      attempt("an input", declared.name, [&] {
        require_type(declared.dtype);
        if (declared.has_rank) scope_.values[input] = scope_.graph->add_input(declared.name, type);
      });
      bind(input, model_.inputs.emplace_back(emitter_.new_id()));
    }
    if (!fixed_shapes.empty()) invalid("the model has no input \"{}\" whose shape to fix", fixed_shapes.begin()->first);
  }

  std::vector<const onnx::LinkedNode*> needed_nodes() {
    std::vector<const onnx::LinkedNode*> nodes;
    needed_.insert(linked_.graph.outputs.begin(), linked_.graph.outputs.end());
    for (auto node = linked_.graph.nodes.rbegin(); node != linked_.graph.nodes.rend(); ++node) {
      if (std::ranges::none_of(node->outputs, [&](onnx::ValueId value) { return needed_.contains(value); })) continue;
      nodes.push_back(&*node);
      needed_.insert(node->inputs.begin(), node->inputs.end());
      needed_.insert(node->captures.begin(), node->captures.end());
      needed_.erase(onnx::no_value);
    }
    return {nodes.rbegin(), nodes.rend()};
  }

  /// The importer is told of no input's sizes or values, so it can assume nothing about them.
  bool import(const onnx::LinkedNode& node) {
    const auto is_known = [&](onnx::ValueId value) { return value == onnx::no_value || has_value(value); };
    if (!std::ranges::all_of(node.inputs, is_known) || !std::ranges::all_of(node.captures, is_known)) return false;
    const size_t first = scope_.graph->nodes().size();
    const onnx::LinkedGraph alone{.proto = linked_.graph.proto, .nodes = {node}};
    if (!cause_of_failure([&] { importer_.import_nodes(scope_, alone); }).empty()) return false;
    for (size_t i = first, end = scope_.graph->nodes().size(); i < end; ++i) {
      emitter_.add_definitions(*scope_.graph->nodes()[i]);
    }
    return true;
  }

  void add_node(const onnx::LinkedNode& node) {
    emitter_.origin = node.name;
    const bool is_imported = import(node);
    const Operator* op = node.op->domain.empty() ? find_operator(node.op->name, model_.opset) : nullptr;
    const std::optional<Attributes> attributes = op != nullptr ? copy_attributes(node, *op) : std::nullopt;
    attempt(node.op->name, node.name, [&] {
      if (!attributes && !onnx::is_supported(*node.op)) unsupported("the operator is not supported");
      if (!attributes && !is_imported) unsupported("a rank or an axis is known only when the model runs");
      if (!attributes) return decompose(node);
      const bool is_decomposed =
          is_imported && is_safer_decomposed(node, *attributes) && cause_of_failure([&] { decompose(node); }).empty();
      if (!is_decomposed) copy(node, *op, *attributes);
    });
    // After a failure, these let later nodes be judged by themselves.
    for (const onnx::ValueId output : node.outputs) {
      if (needed_.contains(output) && !ids_.contains(output)) bind(output, emitter_.new_id());
    }
  }

  void decompose(const onnx::LinkedNode& node) {
    std::map<onnx::ValueId, Id> results;
    for (const onnx::ValueId output : node.outputs) {
      if (needed_.contains(output)) results[output] = emitter_.emit(value_of(output));
    }
    for (const auto& [output, id] : results) bind(output, id);
  }

  Tensor known(onnx::ValueId value) {
    return value != onnx::no_value && has_value(value) ? importer_.known().constant(value_of(value)) : Tensor();
  }

  /// The forms in which CONNX's runtime departs from ONNX. Decomposing keeps clear of them.
  bool is_safer_decomposed(const onnx::LinkedNode& node, const Attributes& attributes) {
    const std::string_view kind = node.op->name;
    const auto operand = [&](size_t i) { return i < node.inputs.size() ? known(node.inputs[i]) : Tensor(); };
    if (kind == "Add" || kind == "Sub" || kind == "Mul" || kind == "Div")
      return is_integer(value_of(node.inputs[0]).dtype());
    if (kind == "Squeeze") return operand(1).count() > 1;
    if (kind == "Gemm") return value_of(node.inputs[0]).dtype() != DType::f32 || value_of(node.inputs[0]).rank() != 2;
    if (kind == "MaxPool")
      return attributes.contains("ceil_mode") && attributes.at("ceil_mode") != Attribute(int64_t{0});
    if (kind != "Slice") return kind == "MatMul";
    const Ints steps = operand(4) ? to_ints(operand(4)) : Ints();
    const bool lacks_axes = operand(1) && !operand(3) && operand(1).count() < value_of(node.inputs[0]).rank();
    return lacks_axes || is_static(value_of(node.outputs[0]).shape()) ||
           std::ranges::any_of(steps, [](int64_t step) { return step < 0; });
  }

  void copy(const onnx::LinkedNode& node, const Operator& op, const Attributes& attributes) {
    Node copied{.op = &op, .attributes = attributes, .name = node.name};
    for (const onnx::ValueId input : node.inputs) {
      // The runtime cuts a slice's bounds to 32 bits, which would make "to the end" mean -1.
      const Tensor bounds = op.kind == "Slice" && !copied.inputs.empty() ? known(input) : Tensor();
      Ints numbers = bounds ? to_ints(bounds) : Ints();
      std::ranges::transform(numbers, numbers.begin(), clamp_to_32_bits);
      copied.inputs.push_back(
          bounds ? emitter_.add_initializer(Tensor::of(bounds.shape(), numbers).cast(bounds.dtype())) : id_of(input));
    }
    // Nor does it take a window's size from the filters.
    if (op.kind == "Conv" && node.inputs.size() > 1 && has_value(node.inputs[1])) {
      const Dims& shape = value_of(node.inputs[1]).shape();
      if (shape.size() > 2 && is_static(shape))
        copied.attributes["kernel_shape"] = to_shape(std::span(shape).subspan(2));
    }
    for (const onnx::ValueId output : node.outputs) {
      copied.outputs.push_back(output == onnx::no_value && op.kind == "MaxPool" ? 0 : emitter_.new_id());
      if (output == onnx::no_value) continue;
      if (has_value(output)) require_type(value_of(output).dtype());
      bind(output, copied.outputs.back());
    }
    // Nor does it expect an operand that is left out to be listed last.
    for (Ids* ids : {&copied.inputs, &copied.outputs}) {
      while (!ids->empty() && ids->back() == 0) ids->pop_back();
    }
    model_.nodes.push_back(std::move(copied));
  }

  /// Each output has to be a node's result, and no other output.
  void add_output(onnx::ValueId output) {
    Id id = id_of(output);
    if (model_.names[id] != name_of(output) || model_.initializers.contains(id) ||
        std::ranges::count(model_.inputs, id) + std::ranges::count(model_.outputs, id) > 0) {
      const Id original = std::exchange(id, emitter_.new_id(name_of(output)));
      // A name that both have goes to the output, unless it is an input's.
      if (model_.initializers.contains(original) && model_.names[original] == name_of(output))
        model_.names[original].clear();
      model_.nodes.push_back({.op = find_operator("Identity", model_.opset), .outputs = {id}, .inputs = {original}});
    }
    model_.outputs.push_back(id);
  }

  const ModelSource& source_;
  std::string bytes_;
  onnx::ModelProto proto_;
  onnx::LinkedModel linked_;
  onnx::StoredTensors stored_;
  onnx::Scope scope_;
  onnx::Importer importer_{linked_, stored_};
  Model model_;
  Emitter emitter_{model_, *scope_.graph, importer_.known()};
  std::set<onnx::ValueId> needed_;
  std::map<onnx::ValueId, Id> ids_;
  std::map<std::string_view, Problem> problems_;  // by operator
};

}  // namespace

Model from_onnx(const ModelSource& source, const Shapes& fixed_shapes) {
  return Converter(source).convert(fixed_shapes);
}

}  // namespace camshaft::connx
