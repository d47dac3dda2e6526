#include "passes/causal.h"

#include <algorithm>
#include <cmath>

#include "passes/affine.h"
#include "passes/match.h"

namespace camshaft::passes {
namespace {

/// `value` without the reshapes that only add or remove leading axes of size 1.
Value skip_leading_ones(Value value) {
  const auto padded = [&](Value v) { return with_rank(v.shape(), value.rank() + value.input(0).rank()); };
  while (value.as<Reshape>() && padded(value) == padded(value.input(0))) value = value.input(0);
  return value;
}

/// A matrix that holds `seen` where the column is at most the row plus `offset`, and `hidden` elsewhere.
struct Triangle {
  Dim offset;
  double seen, hidden;
};

/// Reads a constant, or a window on one.
std::optional<Triangle> as_stored_triangle(Value value) {
  const auto* window = value.as<Slice>();
  const Value stored = window != nullptr ? value.input(0) : value;
  if (!stored.as<Constant>() || is_object(stored.dtype()) || !is_all_ones(leading_axes(stored))) return std::nullopt;
  const std::vector<double> numbers = to_doubles(stored.as<Constant>()->value);
  if (numbers.empty()) return std::nullopt;
  const int64_t columns = stored.dim(-1).value();
  const double seen = numbers[0], hidden = numbers[columns - 1];
  const int64_t offset = std::count(numbers.begin(), numbers.begin() + columns, seen) - 1;
  for (int64_t i = 0; i < std::ssize(numbers); ++i)
    if (numbers[i] != (i % columns <= i / columns + offset ? seen : hidden)) return std::nullopt;
  if (window == nullptr) return Triangle{offset, seen, hidden};
  if (!is_all_ones(window->steps) || !is_all_ones(leading_axes(value))) return std::nullopt;
  return Triangle{offset + window->starts[value.rank() - 2] - window->starts.back(), seen, hidden};
}

class Splitter {
 public:
  explicit Splitter(Value mask) : queries_(mask.dim(-2)), keys_(mask.dim(-1)) {}

  /// `alone` says that nothing else is added to this mask.
  std::optional<CausalSplit> split_mask(Value mask, bool alone, int depth) const {
    mask = skip_leading_ones(mask);
    if (!spans_scores(mask) || depth > max_depth) return std::nullopt;
    if (mask.as<Cast>())
      return is_half(mask.input(0).dtype()) ? split_mask(mask.input(0), alone, depth + 1) : std::nullopt;
    if (applies(mask, Function::where)) return split_where(mask, alone);
    if (applies(mask, Function::add)) {
      for (const int side : {0, 1})
        if (auto split = split_mask(mask.input(side), false, depth + 1))
          return join(Function::add, *split, mask.input(1 - side));
      return std::nullopt;
    }
    const auto triangle = as_stored_triangle(mask);
    if (!triangle || triangle->seen != 0 || !hides(triangle->hidden, triangle->offset, alone)) return std::nullopt;
    return CausalSplit{triangle->offset};
  }

 private:
  static constexpr int max_depth = 4;

  bool spans_scores(Value value) const {
    return value.rank() >= 2 && value.dim(-2) == queries_ && value.dim(-1) == keys_;
  }

  /// A finite fill hides a key only from a query that sees another, since a row of nothing else attends to all of it.
  static bool hides(double fill, const Dim& offset, bool alone) {
    return fill == -HUGE_VAL || (fill <= absorbing_fill && alone && offset.lowest() >= 0);
  }

  static CausalSplit join(Function function, const CausalSplit& split, Value other) {
    return {split.offset, split.rest ? apply(function, cast(split.rest, other.dtype()), other) : other};
  }

  /// The offset, if a boolean is `seen` exactly where a causal mask lets a query see a key.
  static std::optional<Dim> causal_offset(Value condition, bool seen) {
    if (auto margin = margin_of(condition)) {
      if (!seen) margin = opposite(*margin);
      Dims steps(condition.rank() - 2, 0);
      steps.insert(steps.end(), {1, -1});
      return margin->steps == steps ? std::optional(margin->offset) : std::nullopt;
    }
    const auto triangle = as_stored_triangle(condition.as<Cast>() ? condition.input(0) : condition);
    const bool matches = triangle && (triangle->seen != 0) == seen && (triangle->hidden != 0) != seen;
    return matches ? std::optional(triangle->offset) : std::nullopt;
  }

  /// With `whole`, only a condition that is nothing but causal.
  std::optional<CausalSplit> split_condition(Value condition, bool seen, bool whole, int depth) const {
    condition = skip_leading_ones(condition);
    if (!spans_scores(condition) || depth > max_depth) return std::nullopt;
    if (const auto offset = causal_offset(condition, seen)) return CausalSplit{*offset};
    const Function both = seen ? Function::bit_and : Function::bit_or;
    if (!whole && applies(condition, both))
      for (const int side : {0, 1})
        if (auto split = split_condition(condition.input(side), seen, false, depth + 1))
          return join(both, *split, condition.input(1 - side));
    return std::nullopt;
  }

  std::optional<CausalSplit> split_where(Value mask, bool alone) const {
    for (const bool seen : {true, false}) {
      const Value kept = mask.input(seen ? 1 : 2), fill = mask.input(seen ? 2 : 1);
      const double number = scalar_of(fill).value_or(0);
      const bool adds_nothing = scalar_of(kept) == 0.0;
      const auto split = split_condition(mask.input(0), seen, number != -HUGE_VAL, 0);
      if (!split || !hides(number, split->offset, alone && adds_nothing)) continue;
      if (!split->rest) return CausalSplit{split->offset, adds_nothing ? Value() : kept};
      return CausalSplit{split->offset, reapply(mask, {split->rest, mask.input(1), mask.input(2)})};
    }
    return std::nullopt;
  }

  Dim queries_, keys_;
};

}  // namespace

std::optional<CausalSplit> split_causal_mask(Value mask) { return Splitter(mask).split_mask(mask, true, 0); }

}  // namespace camshaft::passes
