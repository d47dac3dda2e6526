#include "cpu/operators.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>

#include "reference/kernels.h"

namespace camshaft::cpu {
namespace {

template <class In, class Out, class Scalar>
void map_pairs(const Operation& operation, Scalar scalar) {
  const Operation o = operation;  // A copy cannot alias the stores.
  for (int64_t row = 0; row < o.rows; ++row) {
    const In *a = o.in[0].row<In>(row), *b = o.in[arity(o.function) - 1].row<In>(row);
    Out* out = o.out.row<Out>(row);
    for (int64_t i = 0; i < o.columns; ++i) out[i] = static_cast<Out>(scalar(a[i], b[i]));
  }
}

/// The arithmetic of sizes and indices, and of f64. Integers are unsigned here, so that they wrap.
template <class T, class Out, class Scalar>
void simple_function(const Operation& o) {
  map_pairs<T, Out>(o, Scalar());
}

template <class T, class Wrapping>
Operator find_simple_function(Function function) {
  switch (function) {
    case Function::add: return simple_function<Wrapping, Wrapping, std::plus<>>;
    case Function::sub: return simple_function<Wrapping, Wrapping, std::minus<>>;
    case Function::mul: return simple_function<Wrapping, Wrapping, std::multiplies<>>;
    case Function::equal: return simple_function<T, int32_t, std::equal_to<>>;
    case Function::less: return simple_function<T, int32_t, std::less<>>;
    case Function::less_equal: return simple_function<T, int32_t, std::less_equal<>>;
    default: return nullptr;
  }
}

template <class T, class Wide>
void rare_function(const Operation& o) {
  const auto compute = [&](Wide a, Wide b) { return reference::compute(o.function, o.from, a, b); };
  if (is_comparison(o.function)) return map_pairs<T, int32_t>(o, compute);
  map_pairs<T, T>(o, compute);
}

void select_wide(const Operation& o) {
  for (int64_t row = 0; row < o.rows; ++row) {
    for (int64_t i = 0; i < o.columns; ++i) {
      const Rows& chosen = o.in[o.in[0].row<int32_t>(row)[i] != 0 ? 1 : 2];
      std::memmove(o.out.row<int64_t>(row) + i, chosen.row<int64_t>(row) + i, sizeof(int64_t));
    }
  }
}

void convert_rows(const Operation& o) {
  for (int64_t row = 0; row < o.rows; ++row)
    convert(o.from, o.in[0].row<char>(row), o.to, o.out.row<char>(row), o.columns, o.saturate);
}

template <class T>
void copy_elements(const Operation& operation) {
  const Operation o = operation;
  for (int64_t row = 0; row < o.rows; ++row) {
    const T* from = o.in[0].row<T>(row);
    T* to = o.out.row<T>(row);
    if (o.step == 1) {
      std::memmove(to, from, o.columns * sizeof(T));
    } else if (o.step == 0) {
      std::fill_n(to, o.columns, T{*from});
    } else {
      for (int64_t i = 0; i < o.columns; ++i) std::memcpy(to + i, from + i * o.step, sizeof(T));
    }
  }
}

}  // namespace

DType computed_type(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::f64 ? dtype : DType::f32;
  if (dtype == DType::u32) return DType::i64;
  return size_of(dtype) == sizeof(int64_t) ? dtype : DType::i32;
}

Operator function_operator(const Routines& routines, Function function, DType dtype) {
  if (const Operator vectorised = routines.function(function, dtype)) return vectorised;
  if (function == Function::where) return select_wide;
  if (dtype == DType::f32) return rare_function<float, double>;
  if (dtype == DType::i32) return rare_function<int32_t, int64_t>;
  if (dtype == DType::f64) {
    const Operator simple = find_simple_function<double, double>(function);
    return simple != nullptr ? simple : rare_function<double, double>;
  }
  const Operator simple = dtype == DType::i64 ? find_simple_function<int64_t, uint64_t>(function) : nullptr;
  return simple != nullptr ? simple : rare_function<int64_t, int64_t>;
}

Operator conversion_operator(const Routines& routines, DType from, DType to) {
  const Operator vectorised = routines.conversion(from, to);
  return vectorised != nullptr ? vectorised : convert_rows;
}

Operator copy_operator(const Routines& routines, size_t element_size, int64_t out_step) {
  if (out_step != 1) return routines.scatter[std::countr_zero(element_size)];
  switch (element_size) {
    case 1: return copy_elements<uint8_t>;
    case 2: return copy_elements<uint16_t>;
    case 4: return routines.copy_words;
    default: return copy_elements<uint64_t>;
  }
}

}  // namespace camshaft::cpu
