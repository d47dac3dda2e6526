// Norms, softmax and reductions.
#include <algorithm>
#include <cmath>

#include "cuda/tactics/tactics.h"

namespace camshaft::cuda {
namespace {

/// A tactic for each size of team. Its estimate weighs a long chain of work in each thread against idle threads.
Tactics team_tactics(std::string_view name, std::initializer_list<int> teams, const Dim& results, const Dim& vectors,
                     const std::function<std::unique_ptr<Kernel>(const Step&, int team)>& prepare) {
  Tactics tactics;
  for (const int team : teams) {
    const auto cost = [=](const SizeValues& sizes) {
      const double passes = std::ceil(static_cast<double>(vectors.evaluate(sizes)) / team);
      const double threads = static_cast<double>(results.evaluate(sizes)) * team;
      const double chain = 0.15e-6 * passes + (team > 32 ? 0.3e-6 : 0);
      return 1e-6 + chain + threads * (passes + (team > 32 ? 1.5 : 0.5)) * 1e-11;
    };
    tactics.push_back(
        {format("{}_team{}", name, team), cost, [=](const Step& step, WeightPacker&) { return prepare(step, team); }});
  }
  return tactics;
}

Geometry team_geometry(const Dim& results, int team) {
  const int threads = team > 32 ? team : 64;
  return {.blocks = ceil_div(results, Dim(threads / team)), .threads = threads};
}

int vector_width(const Program& program) {
  const bool is_narrow =
      std::ranges::any_of(program.operands, [](const Operand& operand) { return size_of(operand.dtype) <= 2; });
  return power_of_two_in(program.shape.back(), is_narrow ? 8 : 4);
}

std::unique_ptr<Kernel> prepare_row(Device& device, const Step& step, int team) {
  const auto* norm = step.as<Norm>();
  KernelWriter writer(device, step, "rows.cuh", norm != nullptr ? "norm" : "softmax");
  const Dims& shape = step.prologue.shape;
  const int width = vector_width(step.prologue);
  // A thread holds its share of the row, and of the programs' operands, if that is small enough.
  const int64_t passes = shape.back().is_static() ? ceil_div(shape.back().value(), team * width) : 0;
  const int registers = 8 + operand_registers(step.prologue, 1).total() + operand_registers(step.epilogue, 1).total();
  writer.constant("passes", passes * width * registers / 8 <= (team > 256 ? 48 : 160) ? passes : 0);
  writer.constant("team", team);
  writer.alias("Number", computed_type(step.anchor->types[0].dtype));
  if (norm != nullptr) {
    writer.flag("center", norm->center);
    writer.line("DEVICE f64 epsilon() const {{ return {}; }}", literal(DType::f64, norm->epsilon));
  }
  write_extent(writer, shape, width);
  write_prologue(writer, step.prologue, width);
  write_epilogue(writer, step.epilogue, width);
  return writer.finish_kernel(team_geometry(product(std::span(shape).first(shape.size() - 1)), team));
}

/// A reduction as `results` groups of `depth` rows, whose columns are either reduced too or kept apart.
struct ReduceLayout {
  Program prologue, epilogue;
  bool keeps_columns = false;
  Dim results, depth;
};

ReduceLayout reduce_layout(const Step& step) {
  const Ints& reduced = step.as<Reduce>()->axes;
  const Dims& shape = step.prologue.shape;
  const int rank = static_cast<int>(shape.size());
  ReduceLayout layout{.keeps_columns = rank > 0 && shape.back() != 1 && !std::ranges::binary_search(reduced, rank - 1)};
  Ints order;
  for (int axis = 0; axis < rank - (layout.keeps_columns ? 1 : 0); ++axis) {
    if (!std::ranges::binary_search(reduced, axis)) order.push_back(axis);
  }
  const int kept = static_cast<int>(order.size());
  order.insert(order.end(), reduced.begin(), reduced.end());
  if (layout.keeps_columns) order.push_back(rank - 1);
  // The reduced axes have size 1 in the result, so moving them leaves its elements in order.
  const int first_column_axis = layout.keeps_columns ? rank - 1 : kept;
  layout.prologue = merge_last_axes(permuted(step.prologue, order), first_column_axis);
  layout.epilogue = merge_last_axes(permuted(step.epilogue, order), first_column_axis);
  const std::span<const Dim> rows = std::span(layout.prologue.shape).first(layout.prologue.shape.size() - 1);
  layout.results = product(rows.first(kept));
  layout.depth = product(rows.subspan(kept));
  return layout;
}

std::unique_ptr<Kernel> prepare_reduce(Device& device, const Step& step, int team) {
  const ReduceLayout layout = reduce_layout(step);
  const Reduction reduction = step.as<Reduce>()->reduction;
  KernelWriter writer(device, step, "rows.cuh", layout.keeps_columns ? "reduce_columns" : "reduce_rows");
  const int width = vector_width(layout.prologue);
  writer.constant("team", team);
  writer.alias("Number", computed_type(step.anchor->types[0].dtype));
  writer.alias("Op", reducer_name(reduction));
  writer.flag("is_mean", reduction == Reduction::mean);
  writer.getter("results", layout.results);
  writer.getter("depth", layout.depth);
  write_extent(writer, layout.prologue.shape, width);
  write_prologue(writer, layout.prologue, width);
  write_epilogue(writer, layout.epilogue, layout.keeps_columns ? width : 1);
  if (!layout.keeps_columns) return writer.finish_kernel(team_geometry(layout.results, team));
  constexpr int threads = 256;
  return writer.finish_kernel(
      {.blocks = ceil_div(layout.results * layout.prologue.shape.back(), Dim(width * threads / team)),
       .threads = threads});
}

}  // namespace

std::string_view reducer_name(Reduction reduction) {
  if (reduction == Reduction::min || reduction == Reduction::max)
    return reduction == Reduction::min ? "Minimum" : "Maximum";
  return reduction == Reduction::product ? "Product" : "Sum";
}

Tactics row_tactics(Device& device, const Step& step) {
  if (step.anchor == nullptr || step.anchor->op_class() != OpClass::row_wise ||
      !is_computable(step.anchor->types[0].dtype))
    return {};
  if (step.as<Reduce>() == nullptr) {
    const Dims& shape = step.prologue.shape;
    return team_tactics("row", {4, 16, 32, 128, 512}, product(std::span(shape).first(shape.size() - 1)),
                        floor_div(shape.back(), vector_width(step.prologue)),
                        [&device](const Step& own, int team) { return prepare_row(device, own, team); });
  }
  const ReduceLayout layout = reduce_layout(step);
  const Dim vectors = floor_div(layout.prologue.shape.back(), vector_width(layout.prologue));
  const auto prepare = [&device](const Step& own, int team) { return prepare_reduce(device, own, team); };
  if (layout.keeps_columns) return team_tactics("columns", {1, 8, 32}, layout.results * vectors, layout.depth, prepare);
  return team_tactics("rows", {4, 32, 512}, layout.results, layout.depth * vectors, prepare);
}

}  // namespace camshaft::cuda
