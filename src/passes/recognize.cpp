// Finding norms, softmax and GELU. Products are read as sets of factors, so their order and grouping do not matter.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "passes/match.h"
#include "passes/rules.h"

namespace camshaft::passes {
namespace {

/// How far a formula is followed.
constexpr int max_depth = 5;

/// Whether `found` is `wanted`, as nearly as a model of this type would write it.
bool is_close(double found, double wanted, DType dtype) {
  const double tolerance = dtype == DType::bf16 ? 8e-3
                                                : (dtype == DType::f16   ? 1e-3
                                                   : dtype == DType::f32 ? 4e-6
                                                                         : 1e-9);
  return std::abs(found - wanted) <= tolerance * std::abs(wanted);
}

// ---- Products ----

struct Factor {
  Value value;
  bool divides = false;

  bool operator==(const Factor& other) const = default;
};

/// A value as a number times some factors.
struct Product {
  /// `whole` stays one factor even if it is a product itself.
  explicit Product(Value value, Value whole = {}) { collect({value, false}, whole, 0); }

  /// Takes a factor out, if it is there.
  bool remove(const Factor& factor) {
    const auto found = std::find(factors.begin(), factors.end(), factor);
    if (found == factors.end()) return false;
    factors.erase(found);
    return true;
  }

  Value times(Value x) const {
    if (coefficient != 1) x = x * coefficient;
    for (const Factor& factor : factors) x = factor.divides ? x / factor.value : x * factor.value;
    return x;
  }

  /// The only factor, if there is just one and it multiplies.
  Value single() const { return factors.size() == 1 && !factors[0].divides ? factors[0].value : Value(); }

  double coefficient = 1;
  std::vector<Factor> factors;
  Values parts;  ///< The factors, and the partial products on the way to them.

 private:
  void collect(Factor factor, Value whole, int depth) {
    const Value value = factor.value;
    if (const auto number = scalar_of(value)) {
      coefficient = factor.divides ? coefficient / *number : coefficient * *number;
      return;
    }
    parts.push_back(value);
    const bool divides = applies(value, Function::div);
    if (value == whole || depth == max_depth || (!divides && !applies(value, Function::mul))) {
      factors.push_back(factor);
      return;
    }
    collect({value.input(0), factor.divides}, whole, depth + 1);
    collect({value.input(1), factor.divides != divides}, whole, depth + 1);
  }
};

bool is_float_product(Value value) {
  return (applies(value, Function::mul) || applies(value, Function::div)) && value.dtype() >= DType::f16;
}

/// The x of which `factor` is x^exponent, for a power that is not 1 or -1.
Value base_of(const Factor& factor, double exponent) {
  const Value value = factor.value;
  if (factor.divides) exponent = -exponent;
  if (applies(value, Function::sqrt) && exponent == 0.5) return value.input(0);
  if (applies(value, Function::mul) && exponent == 2 && value.input(0) == value.input(1)) return value.input(0);
  return applies(value, Function::pow) && scalar_of(value.input(1)) == exponent ? value.input(0) : Value();
}

/// Reads `x + number` in either order. Anything else is itself plus zero.
std::pair<Value, double> split_offset(Value value) {
  if (applies(value, Function::add))
    for (const int side : {0, 1})
      if (const auto number = scalar_of(value.input(1 - side))) return {value.input(side), *number};
  return {value, 0};
}

// ---- Norms and softmax ----

/// The first axis of a reduction that takes in all axes from there on.
std::optional<int> first_of_trailing_axes(Value reduced) {
  const Ints& axes = reduced.as<Reduce>()->axes;
  if (axes.empty() || !is_all_ones({reduced.shape().begin() + axes[0], reduced.shape().end()})) return std::nullopt;
  return static_cast<int>(axes[0]);
}

bool reduces(Value value, Reduction reduction) {
  const auto* op = value.as<Reduce>();
  return op != nullptr && op->reduction == reduction;
}

/// The reduction in `value`, if that is a mean, or a sum over its count.
Value as_mean(Value value) {
  if (reduces(value, Reduction::mean)) return value;
  const auto scaled = as_scaled(value);
  if (!scaled || !reduces(scaled->value, Reduction::sum) || scaled->value.shape() != value.shape()) return {};
  const Dim count = product(permuted(scaled->value.input(0).shape(), scaled->value.as<Reduce>()->axes));
  const bool matches =
      count.is_static() && is_close(scaled->factor * static_cast<double>(count.value()), 1, value.dtype());
  return matches ? scaled->value : Value();
}

/// The x of `x - mean(x)` over the axes of `like`.
Value uncentered(Value value, Value like) {
  const Value mean = applies(value, Function::sub) ? as_mean(value.input(1)) : Value();
  return mean && mean.input(0) == value.input(0) && mean.shape() == like.shape() ? value.input(0) : Value();
}

/// d / sqrt(mean(d^2) + epsilon)  ->  norm(d), or the centred norm of x if d is x - mean(x)
Rewrite recognize_norm(Value root, Rewriter&) {
  if (!is_float_product(root)) return no_match;
  for (const Factor& factor : Product(root).factors) {
    const Value radicand = base_of(factor, -0.5);
    if (!radicand) continue;
    const auto [variance, epsilon] = split_offset(radicand);
    const Value mean = as_mean(variance);
    const Value d = mean ? base_of({mean.input(0)}, 2) : Value();
    if (!d || d.rank() != mean.rank()) continue;  // An exponent of a higher rank renumbers the axes.
    Product rest(root, d);
    if (!rest.remove({d}) || !rest.remove(factor)) continue;
    const auto first_axis = first_of_trailing_axes(mean);
    if (!first_axis) return decline("the mean is not over the last axes");
    if (!(epsilon >= 0)) return decline("epsilon is negative");
    const Value x = uncentered(d, mean);
    return rest.times(normalize(x ? x : d, *first_axis, epsilon, static_cast<bool>(x)));
  }
  return no_match;
}

/// e / sum(e), where e = exp(x - max(x))  ->  softmax(x)
Rewrite recognize_softmax(Value root, Rewriter&) {
  if (!is_float_product(root)) return no_match;
  const Product all(root);
  for (const Factor& factor : all.factors) {
    if (!factor.divides || !reduces(factor.value, Reduction::sum)) continue;
    const Value e = factor.value.input(0);
    Product rest = all;
    if (!applies(e, Function::exp) || !rest.remove({e}) || !rest.remove(factor)) continue;
    const Value shifted = e.input(0);
    const Ints& axes = factor.value.as<Reduce>()->axes;
    const Value largest = applies(shifted, Function::sub) ? shifted.input(1) : shifted;
    if (!reduces(largest, Reduction::max) || largest.input(0) != shifted.input(0) || largest == shifted ||
        largest.as<Reduce>()->axes != axes)
      return decline("it overflows where softmax does not");
    if (axes.size() != 1) return decline("it sums over several axes");
    return rest.times(softmax(shifted.input(0), static_cast<int>(axes[0])));
  }
  return no_match;
}

// ---- GELU ----

/// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

std::optional<Cubic> multiply(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (size_t i = 0; i < a.size(); ++i)
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  return result;
}

std::optional<Cubic> as_cubic(Value value, Value x, int depth = 0) {
  if (value == x) return Cubic{0, 1};
  if (const auto number = scalar_of(value)) return Cubic{*number};
  const auto* op = value.as<Elementwise>();
  if (op == nullptr || arity(op->function) != 2 || depth > max_depth) return std::nullopt;
  auto a = as_cubic(value.input(0), x, depth + 1);
  const auto b = a ? as_cubic(value.input(1), x, depth + 1) : std::nullopt;
  if (!a || !b) return std::nullopt;
  const auto number = scalar_of(value.input(1));
  if (op->function == Function::mul) return multiply(*a, *b);
  if (op->function == Function::div && number) return multiply(*a, {1 / *number});
  if (op->function == Function::pow && (number == 2.0 || number == 3.0)) {
    const auto square = multiply(*a, *a);
    return square && number == 3.0 ? multiply(*square, *a) : square;
  }
  if (op->function != Function::add) return std::nullopt;
  for (size_t i = 0; i < a->size(); ++i) (*a)[i] += (*b)[i];
  return a;
}

struct GeluForm {
  Function sigmoid, gelu;
  Cubic argument;
};

const GeluForm gelu_forms[] = {
    {Function::erf, Function::gelu, {0, 1 / std::numbers::sqrt2}},
    {Function::tanh,
     Function::gelu_tanh,
     {0, std::sqrt(2 / std::numbers::pi), 0, 0.044715 * std::sqrt(2 / std::numbers::pi)}},
};

/// The GELU that has `curve`, an erf or a tanh, in its definition for `x`.
std::optional<Function> gelu_of(Value curve, Value x) {
  for (const GeluForm& form : gelu_forms) {
    const auto argument = applies(curve, form.sigmoid) ? as_cubic(curve.input(0), x) : std::nullopt;
    if (argument && std::equal(argument->begin(), argument->end(), form.argument.begin(),
                               [&](double found, double wanted) { return is_close(found, wanted, x.dtype()); }))
      return form.gelu;
  }
  return std::nullopt;
}

/// x * (1 + erf(x / sqrt(2))) / 2  ->  gelu(x), and likewise for the form with tanh
Rewrite recognize_gelu(Value root, Rewriter&) {
  if (!is_float_product(root)) return no_match;
  const Product all(root);
  for (const Factor& gate : all.factors) {
    const auto [term, offset] = split_offset(gate.value);
    if (gate.divides || offset == 0) continue;
    const Product scaled(term);
    const Value curve = scaled.single();
    if (!curve || scaled.coefficient != offset) continue;
    for (const Value x : all.parts) {
      const auto function = gelu_of(curve, x);
      if (!function) continue;
      Product rest(root, x);
      // Without the half, this is only part of the product.
      if (!rest.remove({x}) || !rest.remove(gate) || rest.coefficient * offset != 0.5) continue;
      rest.coefficient = 1;
      return rest.times(apply(*function, x));
    }
  }
  return no_match;
}

}  // namespace

Rules recognition_rules() {
  return {
      {"recognize_norm", recognize_norm},
      {"recognize_softmax", recognize_softmax},
      {"recognize_gelu", recognize_gelu},
  };
}

}  // namespace camshaft::passes
