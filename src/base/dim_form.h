// The inside of a `Dim`, for the files that implement it.
#pragma once

#include "base/dim.h"

namespace camshaft {

/// A symbol, or a function that the polynomial form cannot open.
struct DimAtom {
  DimParts::Kind kind = DimParts::Kind::symbol;
  uint64_t number = 0;  ///< Symbols are numbered from 1 as they are made.
  std::string name;
  Dims arguments;
  int64_t lowest = 0, highest = 0;
  int64_t length = 1;  ///< How many atoms it has when written out. Shared parts let this grow exponentially.
};

using DimFactors = std::vector<std::shared_ptr<const DimAtom>>;

struct DimTerm {
  int64_t coefficient = 1;
  DimFactors factors;  ///< Sorted, and never empty.
};

struct DimAlgebra {
  static int64_t constant(const Dim& dim) { return dim.constant_; }
  /// Sorted by their factors, with no two alike.
  static std::span<const DimTerm> terms(const Dim& dim) {
    return dim.terms_ ? std::span<const DimTerm>(*dim.terms_) : std::span<const DimTerm>();
  }
  /// The canonical form of a sum. A term may have no factors.
  static Dim make(int64_t constant, std::vector<DimTerm> terms);
  static Dim make(std::shared_ptr<const DimAtom> atom) { return make(0, {{1, {std::move(atom)}}}); }
  /// The atom that `dim` consists of, or null.
  static const DimAtom* atom(const Dim& dim);
  static std::optional<int64_t> find(const SizeValues& values, uint64_t number);
};

int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
int64_t checked_floor_div(int64_t a, int64_t b);

}  // namespace camshaft
