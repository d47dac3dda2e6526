// Kernels in which each thread works alone.
//
// A generated program, `prologue` or `epilogue`, sees its elements as rows and columns and takes `width` columns at a
// time. It loads its operands into a `...Data` struct in two calls, so that kernels can ask for weights before they
// wait for the previous kernel, and for both well before they need them.
#pragma once
#include "functions.cuh"

// Runs the epilogue alone, or on what `step.compute(row, column)` gives for each vector.
template <class Step>
DEVICE void map(const Step& step) {
  const u32 vectors = step.columns() / Step::width, index = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = index / vectors, column = index % vectors * Step::width;
  if (row >= step.rows()) return wait_for_previous_kernel();
  typename Step::EpilogueData data;
  step.epilogue_weights(data, row, column);
  wait_for_previous_kernel();
  step.epilogue_inputs(data, row, column);
  if constexpr (Step::has_anchor)
    step.store(row, column, step.epilogue(data, step.compute(row, column)));
  else
    step.store(row, column, step.epilogue(data));
}

// Calls `step.visit(index)` for each index below `step.count()`.
template <class Step>
DEVICE void for_each(const Step& step) {
  wait_for_previous_kernel();
  const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < u32(step.count())) step.visit(index);
}

// Whether `a` sorts before `b`, with NaN as the largest number.
template <class T>
DEVICE bool sorts_before(T a, T b, bool descending) {
  return descending ? a > b || (a != a && b == b) : a < b || (a == a && b != b);
}

// The same numbers as the reference evaluator's `random_uniform`.
DEVICE f32 random_uniform(u64 seed, u64 stream, u64 index) {
  const auto mix = [](u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  };
  return f32(mix(mix(mix(seed + 1) + stream) + (index + 1) * 0x9e3779b97f4a7c15) >> 40) * 0x1p-24f;
}

// Whether `a` is a better maximum, or minimum, than `b`. NaN is the best of both.
template <class T>
DEVICE bool beats(T a, T b, bool largest) {
  return (a != a && b == b) || (largest ? a > b : a < b);
}

// The element that padding reads for the place `i` along an axis, or -1 for the fill.
DEVICE int pad_constant(int i, int size) { return i >= 0 && i < size ? i : -1; }
DEVICE int pad_edge(int i, int size) { return min(max(i, 0), size - 1); }
DEVICE int pad_wrap(int i, int size) { return fn::mod(i, size); }
DEVICE int pad_reflect(int i, int size) {
  const int place = fn::mod(i, 2 * size - 2);
  return place < size ? place : 2 * size - 2 - place;
}
