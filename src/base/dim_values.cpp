// Evaluating, printing and taking apart symbolic sizes.
#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/dim_form.h"
#include "base/error.h"

namespace camshaft {
namespace {

using Kind = DimParts::Kind;
using Algebra = DimAlgebra;

constexpr auto kind_names =
    std::to_array<std::string_view>({"constant", "symbol", "signed_symbol", "sum", "product", "floor_div", "min", "max",
                                     "if_zero", "if_negative", "broadcast"});

int64_t evaluate_atom(const DimAtom& atom, const SizeValues& values) {
  const auto argument = [&](size_t i) { return atom.arguments[i].evaluate(values); };
  switch (atom.kind) {
    case Kind::floor_div: return checked_floor_div(argument(0), argument(1));
    case Kind::min: return std::min(argument(0), argument(1));
    case Kind::max: return std::max(argument(0), argument(1));
    case Kind::if_zero: return argument(argument(0) == 0 ? 1 : 2);
    case Kind::if_negative: return argument(argument(0) < 0 ? 1 : 2);
    case Kind::broadcast: {
      const int64_t first = argument(0);
      return first == 1 ? argument(1) : first;
    }
    default:
      if (const auto value = Algebra::find(values, atom.number)) return *value;
      internal_error("the size {} has no value yet", atom.name);
  }
}

std::string dim_text(const Dim& dim, int depth);

/// Formulas share their parts, so that written out in full they can run to megabytes.
std::string atom_text(const DimAtom& atom, int depth) {
  constexpr int max_depth = 3;
  if (atom.number != 0) return atom.name;
  std::vector<std::string> arguments;
  if (depth < max_depth)
    for (const Dim& argument : atom.arguments) arguments.push_back(dim_text(argument, depth + 1));
  return format("{}({})", kind_names[static_cast<size_t>(atom.kind)], depth < max_depth ? join(arguments) : "...");
}

std::string dim_text(const Dim& dim, int depth) {
  std::string text;
  const auto append = [&](int64_t coefficient, std::vector<std::string> factors) {
    if (!text.empty())
      text += coefficient < 0 ? " - " : " + ";
    else if (coefficient < 0)
      text += "-";
    const std::string magnitude = format("{}", coefficient).substr(coefficient < 0 ? 1 : 0);
    if (magnitude != "1" || factors.empty()) factors.insert(factors.begin(), magnitude);
    text += join(factors, "*");
  };
  for (const DimTerm& term : Algebra::terms(dim)) {
    std::vector<std::string> factors;
    factors.reserve(term.factors.size());
    for (const auto& factor : term.factors) factors.push_back(atom_text(*factor, depth));
    append(term.coefficient, std::move(factors));
  }
  if (Algebra::constant(dim) != 0 || text.empty()) append(Algebra::constant(dim), {});
  return text;
}

/// `opened` holds the functions whose arguments have been searched.
void collect_new_symbols(const Dim& dim, Dims& symbols, std::unordered_set<const DimAtom*>& opened) {
  for (const DimTerm& term : Algebra::terms(dim)) {
    for (const auto& factor : term.factors) {
      if (factor->number == 0 && opened.insert(factor.get()).second)
        for (const Dim& argument : factor->arguments) collect_new_symbols(argument, symbols, opened);
      const auto same = [&](const Dim& symbol) { return Algebra::atom(symbol) == factor.get(); };
      if (factor->number != 0 && std::ranges::none_of(symbols, same)) symbols.push_back(Algebra::make(factor));
    }
  }
}

uint64_t number_of(const Dim& symbol) {
  if (!symbol.is_symbol()) internal_error("{} is not a symbol", symbol);
  return Algebra::atom(symbol)->number;
}

auto position(auto& values, uint64_t number) {
  return std::ranges::lower_bound(values, number, {}, &std::pair<uint64_t, int64_t>::first);
}

}  // namespace

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) invalid("a size overflows: {} + {}", a, b);
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) invalid("a size overflows: {} * {}", a, b);
  return result;
}

int64_t checked_floor_div(int64_t a, int64_t b) {
  if (b == 0) invalid("a size is divided by zero");
  if (b == -1) return checked_multiply(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t Dim::evaluate_terms(const SizeValues& values) const {
  int64_t sum = constant_;
  for (const DimTerm& term : *terms_) {
    int64_t part = term.coefficient;
    for (const auto& factor : term.factors) part = checked_multiply(part, evaluate_atom(*factor, values));
    sum = checked_add(sum, part);
  }
  return sum;
}

std::string to_string(const Dim& dim) { return dim_text(dim, 0); }

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Dims dense_strides(std::span<const Dim> shape) {
  Dims strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Dims to_dims(std::span<const int64_t> shape) { return {shape.begin(), shape.end()}; }
bool is_static(std::span<const Dim> dims) { return std::ranges::all_of(dims, &Dim::is_static); }

Shape to_shape(std::span<const Dim> dims) {
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), &Dim::value);
  return shape;
}

Shape evaluate(std::span<const Dim> dims, const SizeValues& values) {
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), [&](const Dim& dim) { return dim.evaluate(values); });
  return shape;
}

void collect_symbols(const Dim& dim, Dims& symbols) {
  std::unordered_set<const DimAtom*> opened;
  collect_new_symbols(dim, symbols, opened);
}

Dim substitute(const Dim& dim, const std::function<Dim(const Dim&)>& replace) {
  if (dim.is_static()) return dim;
  if (dim.is_symbol()) return replace(dim);
  DimParts parts = to_parts(dim);
  bool changed = false;
  for (Dim& argument : parts.arguments) {
    Dim replaced = substitute(argument, replace);
    changed |= replaced != argument;
    argument = std::move(replaced);
  }
  return changed ? from_parts(parts) : dim;
}

std::span<const std::string_view> enum_names(DimParts::Kind) { return kind_names; }

DimParts to_parts(const Dim& dim) {
  const auto terms = Algebra::terms(dim);
  const int64_t constant = Algebra::constant(dim);
  if (terms.empty()) return {.kind = Kind::constant, .constant = constant};
  if (const DimAtom* atom = Algebra::atom(dim))
    return {.kind = atom->kind, .name = atom->name, .arguments = atom->arguments};
  if (terms.size() == 1 && constant == 0) {
    DimParts parts{.kind = Kind::product};
    if (terms[0].coefficient != 1) parts.arguments.emplace_back(terms[0].coefficient);
    for (const auto& factor : terms[0].factors) parts.arguments.push_back(Algebra::make(factor));
    return parts;
  }
  DimParts parts{.kind = Kind::sum};
  for (const DimTerm& term : terms) parts.arguments.push_back(Algebra::make(0, {term}));
  if (constant != 0) parts.arguments.emplace_back(constant);
  return parts;
}

Dim from_parts(const DimParts& parts) {
  const Dims& x = parts.arguments;
  if (parts.kind >= Kind::floor_div) {
    const size_t needed = parts.kind == Kind::if_zero || parts.kind == Kind::if_negative ? 3 : 2;
    require(x.size() == needed, "a size's formula has {} arguments where it needs {}", x.size(), needed);
  }
  switch (parts.kind) {
    case Kind::constant: return parts.constant;
    case Kind::symbol: return Dim::symbol(parts.name);
    case Kind::signed_symbol: return Dim::signed_symbol(parts.name);
    case Kind::sum: {
      Dim sum = 0;
      for (const Dim& argument : x) sum = sum + argument;
      return sum;
    }
    case Kind::product: return product(x);
    case Kind::floor_div: return floor_div(x[0], x[1]);
    case Kind::min: return min(x[0], x[1]);
    case Kind::max: return max(x[0], x[1]);
    case Kind::if_zero: return if_zero(x[0], x[1], x[2]);
    case Kind::if_negative: return if_negative(x[0], x[1], x[2]);
    case Kind::broadcast: return broadcast_size(x[0], x[1]);
  }
  invalid("a size's formula is of an unknown kind");
}

std::optional<int64_t> DimAlgebra::find(const SizeValues& values, uint64_t number) {
  const auto found = position(values.values_, number);
  if (found == values.values_.end() || found->first != number) return std::nullopt;
  return found->second;
}

void SizeValues::set(const Dim& symbol, int64_t value) {
  const uint64_t number = number_of(symbol);
  const auto found = position(values_, number);
  if (found != values_.end() && found->first == number)
    found->second = value;
  else
    values_.insert(found, {number, value});
}

void SizeValues::erase(const Dim& symbol) {
  std::erase_if(values_, [number = number_of(symbol)](const auto& entry) { return entry.first == number; });
}

std::optional<int64_t> SizeValues::find(const Dim& symbol) const { return Algebra::find(*this, number_of(symbol)); }

bool SizeValues::knows(const Dim& dim) const {
  for (const DimTerm& term : Algebra::terms(dim)) {
    for (const auto& factor : term.factors) {
      if (factor->number != 0 && !Algebra::find(*this, factor->number)) return false;
      if (!std::ranges::all_of(factor->arguments, [&](const Dim& argument) { return knows(argument); })) return false;
    }
  }
  return true;
}

}  // namespace camshaft
