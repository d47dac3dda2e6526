// The algebra of symbolic sizes: canonical forms, bounds and simplification.
#include <algorithm>
#include <atomic>
#include <limits>
#include <numeric>

#include "base/dim_form.h"
#include "base/error.h"

namespace camshaft {
namespace {

using Kind = DimParts::Kind;
using Algebra = DimAlgebra;

/// In bounds, the extremes stand for "unbounded".
constexpr int64_t unbounded = std::numeric_limits<int64_t>::max();
/// Products of sums grow exponentially, so a hostile model has to be stopped somewhere.
constexpr size_t max_terms = 4096;

struct Bounds {
  int64_t lowest, highest;
};

int64_t saturate(__int128 x) { return static_cast<int64_t>(std::clamp<__int128>(x, -unbounded, unbounded)); }

Bounds operator*(Bounds a, Bounds b) {
  const auto times = [](int64_t x, int64_t y) { return saturate(static_cast<__int128>(x) * y); };
  const auto [lowest, highest] = std::minmax(
      {times(a.lowest, b.lowest), times(a.lowest, b.highest), times(a.highest, b.lowest), times(a.highest, b.highest)});
  return {lowest, highest};
}

Bounds operator+(Bounds a, Bounds b) {
  const auto plus = [](int64_t x, int64_t y, int64_t sticky) {
    return x == sticky || y == sticky ? sticky : saturate(static_cast<__int128>(x) + y);
  };
  return {plus(a.lowest, b.lowest, -unbounded), plus(a.highest, b.highest, unbounded)};
}

Bounds bounds(const Dim& dim) {
  Bounds total{Algebra::constant(dim), Algebra::constant(dim)};
  for (const DimTerm& term : Algebra::terms(dim)) {
    Bounds part{term.coefficient, term.coefficient};
    for (const auto& factor : term.factors) part = part * Bounds{factor->lowest, factor->highest};
    total = total + part;
  }
  return total;
}

std::strong_ordering compare_atoms(const std::shared_ptr<const DimAtom>& a, const std::shared_ptr<const DimAtom>& b) {
  if (a == b) return std::strong_ordering::equal;
  if (a->kind != b->kind) return a->kind <=> b->kind;
  if (a->number != b->number) return a->number <=> b->number;
  return std::lexicographical_compare_three_way(a->arguments.begin(), a->arguments.end(), b->arguments.begin(),
                                                b->arguments.end(), compare_forms);
}

bool atom_less(const std::shared_ptr<const DimAtom>& a, const std::shared_ptr<const DimAtom>& b) {
  return std::is_lt(compare_atoms(a, b));
}

std::strong_ordering compare_factors(const DimFactors& a, const DimFactors& b) {
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(), compare_atoms);
}

/// The terms, with the constant as one that has no factors.
std::vector<DimTerm> all_terms(const Dim& dim) {
  std::vector<DimTerm> terms(Algebra::terms(dim).begin(), Algebra::terms(dim).end());
  if (Algebra::constant(dim) != 0) terms.push_back({Algebra::constant(dim), {}});
  return terms;
}

Dim function(Kind kind, Dims arguments, Bounds range) {
  if (range.lowest == range.highest) return range.lowest;
  constexpr int64_t max_length = 100'000;
  int64_t length = 1;
  for (const Dim& argument : arguments) {
    for (const DimTerm& term : Algebra::terms(argument)) {
      for (const auto& factor : term.factors) length += factor->length;
    }
  }
  if (length > max_length) unsupported("the formula of a size has over {} parts", max_length);
  return Algebra::make(
      std::make_shared<DimAtom>(DimAtom{kind, 0, {}, std::move(arguments), range.lowest, range.highest, length}));
}

/// A function whose arguments commute.
Dim symmetric_function(Kind kind, const Dim& a, const Dim& b, Bounds range) {
  return function(kind, std::is_lt(compare_forms(a, b)) ? Dims{a, b} : Dims{b, a}, range);
}

Dim choice(Kind kind, const Dim& condition, const Dim& then, const Dim& otherwise) {
  if (then == otherwise) return then;
  const Bounds a = bounds(then), b = bounds(otherwise);
  return function(kind, {condition, then, otherwise}, {std::min(a.lowest, b.lowest), std::max(a.highest, b.highest)});
}

Dim new_symbol(Kind kind, std::string name, int64_t lowest) {
  static std::atomic<uint64_t> count = 0;
  return Algebra::make(std::make_shared<DimAtom>(DimAtom{kind, ++count, std::move(name), {}, lowest, unbounded}));
}

const Dims* arguments_of(const Dim& dim, Kind kind) {
  const DimAtom* atom = Algebra::atom(dim);
  return atom != nullptr && atom->kind == kind ? &atom->arguments : nullptr;
}

/// Whether a <= b for all values of the symbols, as far as bounds and one level of min and max can tell.
bool at_most(const Dim& a, const Dim& b) {
  const auto by_bounds = [](const Dim& x, const Dim& y) {
    const auto moderate = [](const Dim& d) { return std::abs(Algebra::constant(d) / 2) < unbounded / 8; };
    if (x.highest() <= y.lowest()) return true;
    return moderate(x) && moderate(y) && (y - x).lowest() >= 0;
  };
  if (by_bounds(a, b)) return true;
  if (const Dims* x = arguments_of(a, Kind::min); x && (by_bounds((*x)[0], b) || by_bounds((*x)[1], b))) return true;
  if (const Dims* x = arguments_of(a, Kind::max); x && by_bounds((*x)[0], b) && by_bounds((*x)[1], b)) return true;
  const Dims* y = arguments_of(b, Kind::max);
  return y != nullptr && (by_bounds(a, (*y)[0]) || by_bounds(a, (*y)[1]));
}

/// The term that comes last by degree and then by form, an order that multiplication keeps.
DimTerm leading_term(const Dim& dim) {
  return std::ranges::max(all_terms(dim), [](const DimTerm& a, const DimTerm& b) {
    if (a.factors.size() != b.factors.size()) return a.factors.size() < b.factors.size();
    return std::is_lt(compare_factors(a.factors, b.factors));
  });
}

int64_t common_coefficient(const Dim& dim) {
  int64_t common = 0;
  for (const DimTerm& term : Algebra::terms(dim)) common = std::gcd(common, term.coefficient);
  return common;
}

/// a / divisor, for a divisor above 1. What divides exactly is taken out, so that equal quotients look alike.
Dim floor_div_by(const Dim& a, int64_t divisor) {
  std::vector<DimTerm> whole, rest;
  for (const DimTerm& term : Algebra::terms(a)) {
    if (term.coefficient % divisor == 0)
      whole.push_back({term.coefficient / divisor, term.factors});
    else
      rest.push_back(term);
  }
  const int64_t constant = Algebra::constant(a);
  const int64_t remainder = constant % divisor + (constant % divisor < 0 ? divisor : 0);
  Dim quotient = Algebra::make(checked_floor_div(constant, divisor), std::move(whole));
  if (rest.empty()) return quotient;

  const Dim variable = Algebra::make(0, rest);
  const int64_t common = std::gcd(common_coefficient(variable), divisor);
  if (common > 1) return quotient + floor_div(*exact_quotient(variable, common) + remainder / common, divisor / common);
  if (const Dims* inner = arguments_of(variable, Kind::floor_div); inner && (*inner)[1].is_static()) {
    return quotient + floor_div((*inner)[0] + (*inner)[1] * remainder, (*inner)[1] * divisor);
  }
  const Bounds range = bounds(variable + remainder);
  const auto divided = [&](int64_t x) { return std::abs(x) == unbounded ? x : checked_floor_div(x, divisor); };
  return quotient +
         function(Kind::floor_div, {variable + remainder, divisor}, {divided(range.lowest), divided(range.highest)});
}

/// The sizes that were broadcast together to give `dim`.
void collect_broadcast(const Dim& dim, Dims& parts) {
  if (const Dims* arguments = arguments_of(dim, Kind::broadcast)) {
    for (const Dim& argument : *arguments) collect_broadcast(argument, parts);
  } else {
    parts.push_back(dim);
  }
}

}  // namespace

Dim DimAlgebra::make(int64_t constant, std::vector<DimTerm> terms) {
  std::ranges::sort(
      terms, [](const DimTerm& a, const DimTerm& b) { return std::is_lt(compare_factors(a.factors, b.factors)); });
  std::vector<DimTerm> merged;
  for (DimTerm& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, term.coefficient);
    } else if (!merged.empty() && std::is_eq(compare_factors(merged.back().factors, term.factors))) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const DimTerm& term) { return term.coefficient == 0; });
  Dim dim = constant;
  if (!merged.empty()) dim.terms_ = std::make_shared<const std::vector<DimTerm>>(std::move(merged));
  return dim;
}

const DimAtom* DimAlgebra::atom(const Dim& dim) {
  if (dim.constant_ != 0 || terms(dim).size() != 1) return nullptr;
  const DimTerm& term = terms(dim)[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

Dim Dim::symbol(std::string name) { return new_symbol(Kind::symbol, std::move(name), 0); }
Dim Dim::signed_symbol(std::string name) { return new_symbol(Kind::signed_symbol, std::move(name), -unbounded); }

bool Dim::is_symbol() const {
  const DimAtom* atom = Algebra::atom(*this);
  return atom != nullptr && atom->number != 0;
}

int64_t Dim::value() const {
  if (terms_) internal_error("the size {} is not static", *this);
  return constant_;
}

int64_t Dim::lowest() const { return bounds(*this).lowest; }
int64_t Dim::highest() const { return bounds(*this).highest; }

bool Dim::operator==(const Dim& other) const {
  return constant_ == other.constant_ && (terms_ == other.terms_ || std::is_eq(compare_forms(*this, other)));
}

std::strong_ordering compare_forms(const Dim& a, const Dim& b) {
  const auto x = Algebra::terms(a), y = Algebra::terms(b);
  const auto order = std::lexicographical_compare_three_way(
      x.begin(), x.end(), y.begin(), y.end(), [](const DimTerm& s, const DimTerm& t) {
        const auto by_factors = compare_factors(s.factors, t.factors);
        return std::is_neq(by_factors) ? by_factors : s.coefficient <=> t.coefficient;
      });
  return std::is_neq(order) ? order : Algebra::constant(a) <=> Algebra::constant(b);
}

Dim operator+(const Dim& a, const Dim& b) {
  const int64_t constant = checked_add(Algebra::constant(a), Algebra::constant(b));
  if (a.is_static() && b.is_static()) return constant;
  std::vector<DimTerm> terms(Algebra::terms(a).begin(), Algebra::terms(a).end());
  terms.insert(terms.end(), Algebra::terms(b).begin(), Algebra::terms(b).end());
  return Algebra::make(constant, std::move(terms));
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a == b ? 0 : a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return checked_multiply(a.value(), b.value());
  if (a == 1 || b == 1) return a == 1 ? b : a;
  const std::vector<DimTerm> left = all_terms(a), right = all_terms(b);
  std::vector<DimTerm> terms;
  for (const DimTerm& x : left) {
    for (const DimTerm& y : right) {
      DimTerm& term = terms.emplace_back(DimTerm{checked_multiply(x.coefficient, y.coefficient), {}});
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(term.factors), atom_less);
      if (terms.size() > max_terms || term.factors.size() > max_terms) unsupported("a size's formula is too complex");
    }
  }
  return Algebra::make(0, std::move(terms));
}

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  if (b == 1 || b == -1) return a * b;
  const DimTerm divisor = leading_term(b);
  Dim quotient = 0;
  for (Dim rest = a; rest != 0;) {
    const DimTerm lead = leading_term(rest);
    // The processor traps on the lowest number over -1.
    if (divisor.coefficient != -1 && lead.coefficient % divisor.coefficient != 0) return std::nullopt;
    if (!std::ranges::includes(lead.factors, divisor.factors, atom_less)) return std::nullopt;
    DimTerm term{checked_floor_div(lead.coefficient, divisor.coefficient), {}};
    std::ranges::set_difference(lead.factors, divisor.factors, std::back_inserter(term.factors), atom_less);
    const Dim part = Algebra::make(0, {term});
    quotient = quotient + part;
    rest = rest - part * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b.is_static() && (a.is_static() || b == 0)) return checked_floor_div(Algebra::constant(a), b.value());
  if (const auto exact = exact_quotient(a, b)) return *exact;
  if (b.is_static()) return b.value() < 0 ? floor_div(-a, -b) : floor_div_by(a, b.value());
  const int64_t coefficient = std::gcd(common_coefficient(b), Algebra::constant(b));
  if (const auto partial = exact_quotient(a, *exact_quotient(b, coefficient))) return floor_div(*partial, coefficient);
  const bool natural = a.lowest() >= 0 && b.lowest() >= 0;
  return function(Kind::floor_div, {a, b}, natural ? Bounds{0, a.highest()} : Bounds{-unbounded, unbounded});
}

Dim ceil_div(const Dim& a, const Dim& b) { return b.lowest() > 0 ? floor_div(a + b - 1, b) : -floor_div(-a, b); }
Dim mod(const Dim& a, const Dim& b) { return a - floor_div(a, b) * b; }

Dim min(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return std::min(a.value(), b.value());
  if (at_most(a, b)) return a;
  if (at_most(b, a)) return b;
  return symmetric_function(Kind::min, a, b, {std::min(a.lowest(), b.lowest()), std::min(a.highest(), b.highest())});
}

Dim max(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return std::max(a.value(), b.value());
  if (at_most(a, b)) return b;
  if (at_most(b, a)) return a;
  return symmetric_function(Kind::max, a, b, {std::max(a.lowest(), b.lowest()), std::max(a.highest(), b.highest())});
}

Dim if_zero(const Dim& condition, const Dim& then, const Dim& otherwise) {
  if (condition == 0) return then;
  if (condition.lowest() > 0 || condition.highest() < 0 || (then == 0 && otherwise == condition)) return otherwise;
  return choice(Kind::if_zero, condition, then, otherwise);
}

Dim if_negative(const Dim& condition, const Dim& then, const Dim& otherwise) {
  if (condition.highest() < 0) return then;
  if (condition.lowest() >= 0) return otherwise;
  return choice(Kind::if_negative, condition, then, otherwise);
}

Dim broadcast_size(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  const auto never_one = [](const Dim& size) { return size.lowest() > 1 || size.highest() < 1; };
  if (never_one(b) && (b.is_static() || !never_one(a))) return b;
  if (never_one(a)) return a;
  // A size is never negative when it is used, whatever its formula may give.
  if (const Dim natural = max(a, 0); natural == max(b, 0)) return natural;
  // A size clamped to a limit above 1, as by slicing a table of positions, is 1 only when the size itself is.
  const auto clamps = [](const Dim& clamped, const Dim& size) {
    const Dims* x = arguments_of(clamped, Kind::min);
    return x != nullptr && (((*x)[0] == size && (*x)[1].lowest() > 1) || ((*x)[1] == size && (*x)[0].lowest() > 1));
  };
  if (clamps(a, b) || clamps(b, a)) return clamps(a, b) ? b : a;

  Dims parts;
  collect_broadcast(a, parts);
  collect_broadcast(b, parts);
  std::ranges::sort(parts, [](const Dim& x, const Dim& y) { return std::is_lt(compare_forms(x, y)); });
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
  Dim result = parts[0];
  for (const Dim& part : std::span(parts).subspan(1)) {
    const int64_t lowest = std::max<int64_t>(0, std::min(result.lowest(), part.lowest()));
    result = function(Kind::broadcast, {result, part}, {lowest, std::max(result.highest(), part.highest())});
  }
  return result;
}

}  // namespace camshaft
