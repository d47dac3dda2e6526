#include "cpu/quantized.h"

#include <algorithm>
#include <numeric>

#include "cpu/gemm.h"
#include "graph/builder.h"
#include "graph/inference.h"
#include "plan/analysis.h"
#include "plan/weights.h"

namespace camshaft::cpu {
namespace {

bool is_single(Value x) { return product(x.shape()) == 1; }
bool is_all_zeros(Value weight) {
  const std::vector<double> values = to_doubles(evaluate_weight(weight, DType::f32));
  return std::all_of(values.begin(), values.end(), [](double x) { return x == 0; });
}

/// Puts `replacement(node)` in the place of each node for which that is a value.
template <class Rewriter>
void rewrite(Graph& graph, Rewriter replacement) {
  std::vector<const Node*> nodes;
  nodes.reserve(graph.nodes().size());
  for (const auto& node : graph.nodes()) nodes.push_back(node.get());
  ValueMap<Value> replacements;
  for (const Node* node : nodes) {
    graph.origins = node->origins;
    if (const Value value = replacement(*node)) replacements[node->result()] = reshape(value, node->types[0].shape);
  }
  replace_uses(graph, replacements);
  graph.prune();
}

/// The one scale and zero point by which an f32 activation is quantised to bytes, or dequantised from them.
struct Grid {
  double scale, zero;

  static std::optional<Grid> of(const Node& node, const ValueSet& weights) {
    if (node.as<Quantize>() == nullptr && node.as<Dequantize>() == nullptr) return std::nullopt;
    const Value x = node.inputs[0], scale = node.inputs[1], zero = node.inputs[2];
    const auto is_known = [&](Value setting) { return is_single(setting) && weights.contains(setting); };
    if (weights.contains(x) || !is_known(scale) || !is_known(zero) || scale.dtype() != DType::f32) return std::nullopt;
    if ((zero.dtype() != DType::u8 && zero.dtype() != DType::i8) ||
        (x.dtype() != DType::f32 && x.dtype() != zero.dtype()))
      return std::nullopt;
    const auto number = [](Value setting) { return to_doubles(evaluate_weight(setting, DType::f32))[0]; };
    const Grid grid{number(scale), number(zero)};
    // Within this range, neither a reciprocal nor a ratio of scales can overflow.
    return grid.scale > 1e-15 && grid.scale < 1e15 ? std::optional(grid) : std::nullopt;
  }
};

/// dequantize(quantize(x, i8))  ->  the same through u8, which is what the dot products take
class Unsigner {
 public:
  explicit Unsigner(const Graph& graph) : weights_(find_weights(graph)) {}

  Value operator()(const Node& node) {
    const std::optional<Grid> grid = node.as<Dequantize>() != nullptr ? Grid::of(node, weights_) : std::nullopt;
    const Value integers = grid && node.inputs[0].dtype() == DType::i8 ? shifted(node.inputs[0]) : Value();
    return integers ? apply(node.op, {integers, node.inputs[1], zero_point(node, *grid)}) : Value();
  }

 private:
  static Value zero_point(const Node& node, const Grid& grid) {
    return scalar(*node.graph, DType::u8, grid.zero + 128);
  }

  /// x + 128, if that costs nothing.
  Value shifted(Value x) {
    if (const auto found = shifted_.find(x); found != shifted_.end()) return found->second;
    const Node& node = x.node();
    if (node.op_class() == OpClass::view) {
      const Value source = shifted(x.input(0));
      return shifted_[x] = source ? apply(node.op, {source}) : Value();
    }
    const std::optional<Grid> grid = Grid::of(node, weights_);
    if (!grid) return {};
    return shifted_[x] = reshape(apply(node.op, {x.input(0), x.input(1), zero_point(node, *grid)}), x.shape());
  }

  ValueSet weights_;
  ValueMap<Value> shifted_;
};

/// A view of the result of a `Dequantize`.
class Dequantized {
 public:
  static std::optional<Dequantized> find(Value value) {
    Dequantized found;
    for (; value.node().op_class() == OpClass::view; value = value.input(0)) found.views_.push_back(value);
    found.source_ = value;
    if (value.as<Dequantize>() == nullptr || found.integers().shape() != value.shape()) return std::nullopt;
    const DType dtype = found.integers().dtype();
    if (!is_integer(dtype) || size_of(dtype) != 1 || value.dtype() == DType::f64) return std::nullopt;
    return found;
  }

  Value integers() const { return source_.input(0); }
  Value scale() const { return source_.input(1); }
  Value zero() const { return source_.input(2); }
  bool is_per_tensor() const { return is_single(scale()) && is_single(zero()); }

  bool has_static_views() const {
    return std::all_of(views_.begin(), views_.end(), [](Value view) { return symbols_used(view.node()).empty(); });
  }

  /// The same view of one of the inputs, broadcast.
  Value viewed(Value input) const {
    input = broadcast_to(input, source_.shape());
    for (auto view = views_.rbegin(); view != views_.rend(); ++view) input = apply(view->node().op, {input});
    return input;
  }

  /// How many neighbours along an axis of the view share a scale and a zero point. Sizes must be static.
  int64_t block(int axis) const {
    const int64_t size = (views_.empty() ? source_ : views_[0]).dim(axis).value();
    if (is_per_tensor() || size <= 1) return size;
    int64_t run = 0;  // stands for the whole axis
    for (const Value view : views_) {
      if (const auto* transpose = view.as<Transpose>()) {
        axis = static_cast<int>(transpose->order[axis]);
      } else if (const auto* slice = view.as<Slice>()) {
        if (slice->starts[axis] != 0 || slice->steps[axis] != 1) return 1;
      } else {
        const int inner = view.as<Reshape>() != nullptr ? innermost_part(view, axis) : -1;
        if (inner < 0) return 1;
        run = std::gcd(run, std::gcd(view.dim(axis).value(), view.input(0).dim(inner).value()));
        axis = inner;
      }
    }
    const auto varies = [&](Value setting) {
      const int along = axis - (source_.rank() - setting.rank());
      return along >= 0 && setting.dim(along) != 1;
    };
    if (varies(scale()) || varies(zero())) return 1;
    return run == 0 ? size : std::min(run, size);
  }

 private:
  /// The axis of a reshape's input along which neighbours on `axis` lie, or -1.
  static int innermost_part(Value reshaped, int axis) {
    const Ints strides = dense_strides(to_shape(reshaped.input(0).shape()));
    const auto found = std::find(strides.begin(), strides.end(), dense_strides(to_shape(reshaped.shape()))[axis]);
    return found == strides.end() ? -1 : static_cast<int>(found - strides.begin());
  }

  Value source_;
  Values views_;  ///< The last first.
};

class Adapter {
 public:
  Adapter(const Routines& routines, const Graph& graph) : routines_(routines), weights_(find_weights(graph)) {}

  Value operator()(const Node& node) const {
    if (node.as<Dequantize>() != nullptr && are_weights(node.inputs)) return decompose(node.op, node.inputs)[0];
    if (node.as<Gather>() != nullptr) return lookup(node);
    if (node.as<MatMul>() == nullptr && node.as<Conv>() == nullptr) return {};
    const std::optional<Dequantized> right = quantized_weight(node.inputs[1]);
    if (!right || product(node.inputs[1].shape()) == 0 || (node.as<MatMul>() != nullptr && node.inputs[1].rank() != 2))
      return {};
    const std::optional<Dequantized> left = Dequantized::find(node.inputs[0]);
    if (left && suits_integers(node, *left, *right)) return integer_product(node, *left, *right);
    return node.as<MatMul>() != nullptr ? scaled_product(node, *right) : Value();
  }

 private:
  bool are_weights(const Values& values) const {
    return std::all_of(values.begin(), values.end(), [&](Value value) { return weights_.contains(value); });
  }

  std::optional<Dequantized> quantized_weight(Value value) const {
    auto found = Dequantized::find(value);
    return found && are_weights({found->integers(), found->scale(), found->zero()}) && found->has_static_views()
               ? found
               : std::nullopt;
  }

  Value lookup(const Node& node) const {
    const std::optional<Dequantized> table = quantized_weight(node.inputs[0]);
    if (!table || !table->is_per_tensor()) return {};
    const Value rows = apply(node.op, {table->viewed(table->integers()), node.inputs[1]});
    return apply(Dequantize{}, {rows, reshape(table->scale(), {}), reshape(table->zero(), {})});
  }

  static Ints summed_axes(const Node& node) {
    Ints axes(node.inputs[1].rank() - 1);
    std::iota(axes.begin(), axes.end(), node.as<MatMul>() != nullptr ? 0 : 1);
    return axes;
  }

  bool suits_integers(const Node& node, const Dequantized& left, const Dequantized& right) const {
    const auto* conv = node.as<Conv>();
    if (!routines_.has_quick_integers || (conv != nullptr && conv->groups != 1)) return false;
    // Without dot products, integers save fewer multiplications than Winograd's method does.
    if (conv != nullptr && !routines_.has(Format::u8i8) &&
        suits_winograd(routines_, Format::f32, *conv, to_shape(node.inputs[1].shape())))
      return false;
    if (!left.is_per_tensor() || bits_of(left.integers().dtype()) != 8 || bits_of(right.integers().dtype()) != 8)
      return false;
    int64_t terms = 1;
    for (const int64_t axis : summed_axes(node)) {
      const int64_t size = node.inputs[1].dim(static_cast<int>(axis)).value();
      if (right.block(static_cast<int>(axis)) != size) return false;
      terms *= size;
    }
    return terms <= INT32_MAX / (255 * 255) && is_all_zeros(right.zero());
  }

  /// sum((x - zero) s * w t) = (sum(x w) - zero sum(w)) s t
  Value integer_product(const Node& node, const Dequantized& left, const Dequantized& right) const {
    const Value w = right.viewed(right.integers()), zero = reshape(left.zero(), {});
    const bool is_centered = weights_.contains(left.zero()) && is_all_zeros(left.zero());
    const Ints axes = summed_axes(node);
    Value x = left.viewed(left.integers()), sums;
    if (const auto* conv = node.as<Conv>(); conv != nullptr && !is_centered) {
      // Padding stands for the zero point.
      Conv unpadded = *conv;
      const auto take = [](Dims& padding) {
        Dims all = std::exchange(padding, Dims(padding.size()));
        all.insert(all.begin(), 0);
        all.emplace_back(0);
        return all;
      };
      const Dims before = take(unpadded.window.before), after = take(unpadded.window.after), none(before.size());
      sums = apply(unpadded, {before == none && after == none ? x : pad(x, before, after, PadMode::constant, zero), w});
    } else {
      sums = apply(node.op, {x, w});
    }
    if (!is_centered)
      sums = sums - cast(zero, DType::i32) * reduce(Reduction::sum, cast(w, DType::i32), axes, KeepDims::no);
    Value scale = right.viewed(cast(right.scale(), DType::f32));
    for (const int64_t axis : axes) scale = slice(scale, static_cast<int>(axis), 0, 1);
    scale = squeeze(scale, axes) * cast(reshape(left.scale(), {}), DType::f32);
    return cast(cast(sums, DType::f32) * scale, node.types[0].dtype);
  }

  static Value scaled_product(const Node& node, const Dequantized& right) {
    constexpr int64_t least_block = 8;
    const int64_t block = right.block(0);
    if (block < least_block || block % 2 != 0) return {};
    const auto by_blocks = [&](Value setting) {
      return slice(right.viewed(cast(setting, DType::f32)), 0, 0, ceil_div(node.inputs[1].dim(0), block), block);
    };
    return apply(ScaledMatMul{block},
                 {node.inputs[0], right.viewed(right.integers()), by_blocks(right.scale()), by_blocks(right.zero())});
  }

  const Routines& routines_;
  ValueSet weights_;
};

/// Spells out the quantisation of activations in the fewest operations. As in any integer runtime, the scales that
/// lead to a `Quantize` are multiplied together beforehand, so a result close to a tie may fall on its other side.
class Requantizer {
 public:
  explicit Requantizer(const Graph& graph) : weights_(find_weights(graph)), uses_(count_uses(graph)) {}

  Value operator()(const Node& node) {
    const std::optional<Grid> grid = Grid::of(node, weights_);
    if (!grid) return {};
    if (node.as<Dequantize>() != nullptr) {
      const Steps steps = steps_of(node.inputs[0], *grid);
      return plus(steps.count, -steps.zero) * grid->scale;
    }
    // A conversion to an integer saturates.
    const Value steps = divided(node.inputs[0], grid->scale);
    return cast(plus(round(steps ? steps : node.inputs[0] / grid->scale), grid->zero), node.types[0].dtype);
  }

 private:
  /// A dequantised value before its scale: `count - zero`.
  struct Steps {
    Value count;
    double zero;
  };
  /// `varying + fixed`, where either may be missing. The fixed part is worked out at load.
  struct Sum {
    Value varying, fixed;
  };

  static Value plus(Value x, double number) { return number == 0 ? x : x + number; }
  static Value plus(Value a, Value b) { return a && b ? a + b : (a ? a : b); }
  bool is_used_once(Value x) { return uses_[x] == 1; }

  Steps steps_of(Value integers, const Grid& grid) {
    const bool may_skip = is_used_once(integers) && !stored_.contains(integers);
    const std::optional<Grid> made = may_skip ? Grid::of(integers.node(), weights_) : std::nullopt;
    const Value steps = made && made->zero == grid.zero ? divided(integers.input(0), made->scale) : Value();
    if (!steps) return {cast(integers, DType::f32), grid.zero};
    // Nothing else needs the bytes, so they are never made.
    Value& clamped = clamped_[integers];
    const double lowest = static_cast<double>(lowest_integer(integers.dtype())) - grid.zero;
    if (!clamped) clamped = clamp(round(steps), lowest, lowest + 255);
    return {clamped, 0};
  }

  /// x / scale, if the division can merge into what makes x.
  Value divided(Value x, double scale) {
    if (!is_used_once(x)) return {};
    if (const auto found = divided_.find(x); found != divided_.end()) return found->second;
    if (applies(x, Function::relu)) {
      const Value inner = divided(x.input(0), scale);
      return divided_[x] = inner ? relu(inner) : Value();
    }
    if ((applies(x, Function::min) || applies(x, Function::max)) && x.input(1).as<Constant>() != nullptr &&
        x.input(1).rank() == 0) {
      const Value inner = divided(x.input(0), scale);
      const double bound = to_doubles(x.input(1).as<Constant>()->value)[0] / scale;
      return divided_[x] = inner ? apply(x.as<Elementwise>()->function, inner, bound) : Value();
    }
    const std::optional<Sum> sum = scaled(x, scale);
    return divided_[x] = sum ? plus(sum->varying, sum->fixed) : Value();
  }

  std::optional<Sum> scaled(Value x, double scale) {
    if (weights_.contains(x)) return Sum{{}, x / scale};
    if (const std::optional<Grid> grid = Grid::of(x.node(), weights_)) {
      const Steps steps = steps_of(x.input(0), *grid);
      const double ratio = grid->scale / scale;
      const Value fixed = steps.zero == 0 ? Value() : scalar_like(x, -steps.zero * ratio);
      return Sum{reshape(ratio == 1 ? steps.count : steps.count * ratio, x.shape()), fixed};
    }
    if (!is_used_once(x)) return std::nullopt;
    if (applies(x, Function::add)) {
      // Of two layers' results, one has to wait in memory for the other, and bytes are the least that it can be.
      const auto is_own_bytes = [&](Value term) {
        return Grid::of(term.node(), weights_) && is_used_once(term.input(0)) && is_used_once(term);
      };
      if (is_own_bytes(x.input(0)) && is_own_bytes(x.input(1))) stored_.insert(x.input(0).input(0));
      const std::optional<Sum> a = scaled(x.input(0), scale), b = a ? scaled(x.input(1), scale) : std::nullopt;
      return b ? std::optional(Sum{plus(a->varying, b->varying), plus(a->fixed, b->fixed)}) : std::nullopt;
    }
    if ((!applies(x, Function::mul) && x.as<Conv>() == nullptr) || !weights_.contains(x.input(1))) return std::nullopt;
    const Value left = x.input(0), right = x.input(1) / scale;
    if (x.as<Conv>() == nullptr) return scaled_sums(left, right);
    const std::optional<Grid> grid = is_used_once(left) ? Grid::of(left.node(), weights_) : std::nullopt;
    if (!grid) return Sum{apply(x.node().op, {left, right}), {}};
    const Steps steps = steps_of(left.input(0), *grid);
    return Sum{apply(x.node().op, {reshape(plus(steps.count, -steps.zero), left.shape()), right * grid->scale}), {}};
  }

  /// x * factor, if x is what an integer product gives.
  std::optional<Sum> scaled_sums(Value x, Value factor) const {
    if (x.as<Cast>() == nullptr || x.input(0).dtype() != DType::i32) return std::nullopt;
    const Value sums = x.input(0);
    if (!applies(sums, Function::sub) || !weights_.contains(sums.input(1)) || !is_product(sums.input(0).node()))
      return Sum{x * factor, {}};
    return Sum{cast(sums.input(0), DType::f32) * factor, -cast(sums.input(1), DType::f32) * factor};
  }

  static bool applies(Value x, Function function) {
    return x.as<Elementwise>() != nullptr && x.as<Elementwise>()->function == function;
  }

  ValueSet weights_, stored_;
  ValueMap<int> uses_;
  ValueMap<Value> divided_, clamped_;
};

}  // namespace

Types ScaledMatMul::infer(Inference& in) const {
  Type result = in[0].type();
  result.shape.back() = in[1].dim(1);
  return {result};
}

Values decompose_scaled_product(const Op& op, const Values& inputs) {
  const auto* scaled = op.as<ScaledMatMul>();
  if (scaled == nullptr) return {};
  const Value blocks = iota(inputs[0].graph(), inputs[1].dim(0)) / static_cast<double>(scaled->block);
  const Value weights = (cast(inputs[1], DType::f32) - gather(inputs[3], blocks, 0)) * gather(inputs[2], blocks, 0);
  return {matmul(inputs[0], cast(weights, inputs[0].dtype()))};
}

void adapt_quantized_weights(const Routines& routines, Graph& graph) {
  const auto dequantizes = [](const auto& node) { return node->template as<Dequantize>() != nullptr; };
  if (std::any_of(graph.nodes().begin(), graph.nodes().end(), dequantizes)) {
    rewrite(graph, Unsigner(graph));
    rewrite(graph, Adapter(routines, graph));
    rewrite(graph, Requantizer(graph));
  }
}

}  // namespace camshaft::cpu
