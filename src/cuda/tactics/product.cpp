// Any matrix product or convolution, as a batch of matrices whose elements are found one by one.
#include <cmath>

#include "cuda/tactics/tactics.h"
#include "plan/views.h"

namespace camshaft::cuda {
namespace {

struct Extent {
  Dim batches, rows, columns, depth;
};

Dims spatial_axes(const Operand& operand) { return {operand.shape.begin() + 1, operand.shape.end() - 1}; }

int64_t groups_of(const Step& step) {
  return step.as<Conv>() != nullptr ? step.as<Conv>()->groups : step.as<ConvTranspose>()->groups;
}

/// All rows of a product by one matrix form a single batch, and a convolution's batches are its groups.
Extent extent_of(const Step& step) {
  const Operand &a = step.inputs[0], &b = step.inputs[1];
  const Dims& result = step.outputs[0].shape;
  const Dim all_rows = product(std::span(result).first(result.size() - 1));
  if (step.as<MatMul>() == nullptr) {
    const int64_t groups = groups_of(step);
    return {groups, all_rows, floor_div(result.back(), groups),
            product(spatial_axes(b)) * floor_div(a.shape.back(), groups)};
  }
  if (b.merged_stride(0, b.rank() - 2) == Dim(0)) return {1, all_rows, result.back(), a.shape.back()};
  return {product(std::span(result).first(result.size() - 2)), result[result.size() - 2], result.back(),
          a.shape.back()};
}

void write_matmul(KernelWriter& writer, const Step& step) {
  const Dims& result = step.outputs[0].shape;
  const auto whole = [&](const Operand& operand) {
    Dims shape(result.begin(), result.end() - 2);
    shape.insert(shape.end(), operand.shape.end() - 2, operand.shape.end());
    return broadcast_operand(operand, shape);
  };
  const Operand a = whole(step.inputs[0]), b = whole(step.inputs[1]);
  const auto leading = [&](const Operand& operand, std::string_view index, size_t axes) {
    return writer.offset(index, std::span(operand.shape).first(axes), std::span(operand.strides).first(axes));
  };
  const size_t rank = result.size();
  writer.line("DEVICE Number left(int batch, int row, int k) const {{ return widen({}[{} + k * {}]); }}",
              writer.pointer(a), leading(a, "batch * rows() + row", rank - 1), writer.size(a.strides.back()));
  writer.line("DEVICE Number right(int batch, int k, int column) const {{ return widen({}[{} + {}]); }}",
              writer.pointer(b), leading(b, "batch", rank - 2),
              writer.offset(Names{"k", "column"}, std::span(b.strides).last(2)));
  writer.line(
      "DEVICE int2 output_place(int batch, int row, int column) const {{ return {{batch * rows() + row, column}}; }}");
  writer.flag("left_along_depth", a.strides[rank - 2] != 1);
  writer.flag("right_along_depth", b.strides[rank - 2] == 1);
}

/// K runs over the taps, and then over a group's channels. A transposed convolution gathers too: it reads the inputs
/// that would add to its output.
void write_conv(KernelWriter& writer, const Step& step) {
  const Operand &x = step.inputs[0], &filters = step.inputs[1];
  const bool is_transposed = step.as<ConvTranspose>() != nullptr;
  const Window& window = is_transposed ? step.as<ConvTranspose>()->window : step.as<Conv>()->window;
  const Dim channels = floor_div(x.shape.back(), groups_of(step));
  Dims depth = spatial_axes(filters);
  depth.push_back(channels);
  const Names taps = writer.coordinates("k", depth);
  const std::string channel = format("batch * {} + {}", writer.size(channels), taps.back());

  Names at = writer.coordinates("row", std::span(step.outputs[0].shape).first(x.rank() - 1));
  std::string code;
  for (size_t axis = 0; axis < window.strides.size(); ++axis) {
    const std::string shift =
        format("({} * {} - {})", taps[axis], window.dilations[axis], writer.size(window.before[axis]));
    if (is_transposed)
      code += format("    if (({0} - {1}) % {2} != 0) return 0;\n    const int j{3} = ({0} - {1}) / {2};\n",
                     at[axis + 1], shift, window.strides[axis], axis);
    else
      code += format("    const int j{} = {} * {} + {};\n", axis, at[axis + 1], window.strides[axis], shift);
    at[axis + 1] = format("j{}", axis);
    code += format("    if (u32(j{}) >= u32({})) return 0;\n", axis, writer.size(x.shape[axis + 1]));
  }
  at.push_back(channel);
  writer.line("DEVICE Number left(int batch, int row, int k) const {{\n{}    return {};\n  }}", code,
              writer.element(x, at));

  Names in_filters = taps;
  in_filters.insert(in_filters.begin(), is_transposed ? channel : "batch * columns() + column");
  if (is_transposed) in_filters.back() = "column";
  writer.line("DEVICE Number right(int batch, int k, int column) const {{ return {}; }}",
              writer.element(filters, in_filters));
  writer.line(
      "DEVICE int2 output_place(int batch, int row, int column) const {{ return {{row, batch * columns() + column}}; "
      "}}");
  writer.flag("left_along_depth", x.strides.back() == 1);
  writer.flag("right_along_depth", !is_transposed);
}

/// tf32 holds every number of both half types exactly, so it serves all three reduced precisions.
bool uses_tensor_cores(const Step& step, int share) { return step.precision != Precision::fp32 && share > 1; }

std::unique_ptr<Kernel> prepare_product(Device& device, const Step& step, int share, int parts) {
  const Extent extent = extent_of(step);
  const bool uses_tf32 = uses_tensor_cores(step, share);
  const int tile = 16 * share, width = power_of_two_in(extent.columns, uses_tf32 ? 2 : std::min(share, 4));
  const Dims& result = step.outputs[0].shape;
  const Dim output_rows = product(std::span(result).first(result.size() - 1));
  const Step first = parts > 1 ? partial_step(step, parts, output_rows, result.back()) : step;
  KernelWriter writer(device, first, "product.cuh", "product");
  writer.alias("Number", computed_type(step.anchor->types[0].dtype));
  writer.flag("uses_tf32", uses_tf32);
  writer.constant("share", share);
  writer.constant("parts", parts);
  writer.constant("tile_depth", uses_tf32 && share > 2 ? 128 / share : 64 / share);
  writer.getter("depth", extent.depth);
  writer.getter("output_rows", output_rows);
  write_extent(writer, {extent.rows, extent.columns}, width);
  if (step.as<MatMul>() != nullptr)
    write_matmul(writer, step);
  else
    write_conv(writer, step);
  write_epilogue(writer, first.epilogue, width);
  const Dim tiles = extent.batches * ceil_div(extent.rows, Dim(tile)) * ceil_div(extent.columns, Dim(tile));
  std::vector<KernelCall> calls = {writer.finish({.blocks = parts * tiles, .threads = 256})};
  if (parts > 1) calls.push_back(combine_call(device, step, first, parts));
  return make_kernel(device, step, std::move(calls));
}

/// A block waits for memory at every tile of K, unless others on its SM have work meanwhile.
double estimate(const Extent& extent, int share, int parts, bool uses_tf32, int sms, const SizeValues& sizes) {
  const int64_t batches = extent.batches.evaluate(sizes), rows = extent.rows.evaluate(sizes),
                columns = extent.columns.evaluate(sizes);
  const auto turns =
      static_cast<double>(ceil_div(parts * batches * ceil_div(rows, 16 * share) * ceil_div(columns, 16 * share), sms));
  const double working = (uses_tf32 ? 0.5 : 2.0) * share * share + 10.0 * share, waiting = 12.0 * share;
  const auto depth = static_cast<double>(ceil_div(extent.depth.evaluate(sizes), parts) + 32);
  return 2e-6 + depth * (turns * working + waiting) / 1.7e9 + combine_seconds(parts, batches * rows * columns);
}

}  // namespace

Tactics product_tactics(Device& device, const Step& step) {
  if (step.as<MatMul>() == nullptr && step.as<Conv>() == nullptr && step.as<ConvTranspose>() == nullptr) return {};
  if (!is_computable(step.inputs[0].dtype) || step.outputs.size() > 1) return {};
  Tactics tactics;
  for (const int share : {1, 2, 4, 8}) {
    if (share == 8 && size_of(step.anchor->types[0].dtype) == 8) continue;
    for (const int parts : {1, 3, 6, 12}) {
      const Extent extent = extent_of(step);
      if (parts > 1 && extent.depth.highest() < 32 * parts) continue;
      const auto cost = [=, uses_tf32 = uses_tensor_cores(step, share), sms = device.usual_sm_count()](
                            const SizeValues& sizes) { return estimate(extent, share, parts, uses_tf32, sms, sizes); };
      tactics.push_back(
          {format(parts == 1 ? "product_{0}x{0}" : "product_{0}x{0}_split{1}", 16 * share, parts), cost,
           [=, &device](const Step& own, WeightPacker&) { return prepare_product(device, own, share, parts); }});
    }
  }
  return tactics;
}

}  // namespace camshaft::cuda
