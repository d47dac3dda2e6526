// Symbolic sizes: 64-bit integer expressions, kept in a canonical form so that equal ones usually compare equal.
#pragma once

#include <compare>
#include <functional>
#include <optional>

#include "base/tensor.h"

namespace camshaft {

struct DimTerm;
class SizeValues;

/// An integer, or a polynomial in symbols and in functions of them (division, minimum and so on).
class Dim {
 public:
  Dim() = default;
  template <std::integral T>
  Dim(T value) : constant_(static_cast<int64_t>(value)) {}  // NOLINT(google-explicit-constructor)

  /// A new unknown that is zero or more. It differs from every other, whatever its name.
  static Dim symbol(std::string name);
  /// A new unknown of either sign, for an integer that is read from data.
  static Dim signed_symbol(std::string name);

  bool is_static() const { return terms_ == nullptr; }
  bool is_symbol() const;
  /// The value of a static size.
  int64_t value() const;
  /// Throws if a symbol has no value, and on overflow or division by zero.
  int64_t evaluate(const SizeValues& values) const { return terms_ ? evaluate_terms(values) : constant_; }

  /// Bounds that hold for all values of the symbols.
  int64_t lowest() const;
  int64_t highest() const;

  /// Equality of form: true proves that two sizes are equal, while false proves nothing.
  bool operator==(const Dim& other) const;

 private:
  friend struct DimAlgebra;
  int64_t evaluate_terms(const SizeValues& values) const;

  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<DimTerm>> terms_;
};

using Dims = std::vector<Dim>;

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
/// Rounds down. A factor common to both sides cancels, as though it were never zero.
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
/// The remainder of `floor_div`, which has the sign of `b`.
Dim mod(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
Dim if_zero(const Dim& condition, const Dim& then, const Dim& otherwise);
Dim if_negative(const Dim& condition, const Dim& then, const Dim& otherwise);
/// The size that two compatible sizes broadcast to.
Dim broadcast_size(const Dim& a, const Dim& b);

/// `a / b`, if that is exact for all values of the symbols and the algebra can tell.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);
/// An order of forms, for sorted containers.
std::strong_ordering compare_forms(const Dim& a, const Dim& b);
std::string to_string(const Dim& dim);

Dim product(std::span<const Dim> dims);
Dims dense_strides(std::span<const Dim> shape);
Dims to_dims(std::span<const int64_t> shape);
bool is_static(std::span<const Dim> dims);
/// The values of static sizes.
Shape to_shape(std::span<const Dim> dims);
Shape evaluate(std::span<const Dim> dims, const SizeValues& values);

/// Adds to `symbols` those of `dim` that it lacks.
void collect_symbols(const Dim& dim, Dims& symbols);
/// `dim` with each symbol replaced by what `replace` returns for it.
Dim substitute(const Dim& dim, const std::function<Dim(const Dim&)>& replace);

/// One level of a size's expression, for code that stores or translates it. `from_parts` is its inverse.
struct DimParts {
  enum class Kind : uint8_t {
    constant,
    symbol,
    signed_symbol,
    sum,
    product,
    floor_div,
    min,
    max,
    if_zero,
    if_negative,
    broadcast
  };
  Kind kind = Kind::constant;
  int64_t constant = 0;
  std::string name;  ///< of a symbol
  Dims arguments;
};
std::span<const std::string_view> enum_names(DimParts::Kind);
DimParts to_parts(const Dim& dim);
/// Symbols come out as new ones. Throws for the wrong number of arguments.
Dim from_parts(const DimParts& parts);

/// The values of some symbols.
class SizeValues {
 public:
  void set(const Dim& symbol, int64_t value);
  void erase(const Dim& symbol);
  std::optional<int64_t> find(const Dim& symbol) const;
  /// Whether every symbol of `dim` has a value.
  bool knows(const Dim& dim) const;
  bool operator==(const SizeValues& other) const = default;

 private:
  friend struct DimAlgebra;
  std::vector<std::pair<uint64_t, int64_t>> values_;  // sorted by the symbol's number
};

}  // namespace camshaft
