// Matrix products and convolutions on tensor cores: which steps qualify, and the tactics for every GPU from sm_80 on.
#include "cuda/tactics/gemm.h"

#include <algorithm>
#include <cmath>

namespace camshaft::cuda {
namespace {

using Names = std::vector<std::string>;

/// Nothing if no layout of the input would make the step such a product.
std::optional<Gemm> gemm_of(const Step& step) {
  const auto* conv = step.as<Conv>();
  if (step.as<MatMul>() == nullptr && (conv == nullptr || conv->groups != 1)) return std::nullopt;
  const Operand& weights = step.inputs[1];
  const bool is_reduced = step.precision == Precision::fp16 || step.precision == Precision::bf16;
  if (!is_reduced || !weights.is_weight || product(weights.shape) == 0) return std::nullopt;
  const Dims& result = step.outputs[0].shape;
  Gemm gemm{.half = step.precision == Precision::fp16 ? DType::f16 : DType::bf16,
            .rows = product(std::span(result).first(result.size() - 1)),
            .columns = result.back().value(),
            .channels = weights.shape[weights.rank() - (conv != nullptr ? 1 : 2)].value(),
            .plane = plane_of(step)};
  const bool is_one_matrix = product(weights.shape) == gemm.channels * gemm.columns;
  if ((conv != nullptr ? !gemm.plane : !is_one_matrix) || step.inputs[0].shape.back() != gemm.channels)
    return std::nullopt;
  return gemm;
}

bool is_pointwise(const Plane& plane) {
  const std::array<int64_t, 2> ones = {1, 1};
  const std::array<Dim, 2> none = {0, 0};
  return plane.window == ones && plane.strides == ones && plane.before == none && plane.after == none;
}

/// Fills in how the input is read, or returns false if it has to be copied first.
bool fit_input(Gemm& gemm, const Operand& x) {
  if (x.dtype != gemm.half || !is_aligned(x, 8)) return false;
  if (gemm.plane && !is_pointwise(*gemm.plane)) return x.is_dense();
  gemm.plane.reset();
  const std::optional<Dim> stride = gemm.rows == 1 ? Dim(gemm.channels) : x.merged_stride(0, x.rank() - 1);
  if (!stride || !stride->is_static() || stride->value() < gemm.channels) return false;
  gemm.row_stride = stride->value();
  return true;
}

void write_weights(KernelWriter& writer, const Gemm& gemm, const DepthLayout& layout, WeightPacker& weights,
                   int tile_n) {
  const Step& step = writer.step();
  writer.alias("Half", stored_type(gemm.half));
  writer.constant("tile_n", tile_n);
  writer.constant("columns", gemm.columns);
  writer.constant("packed_columns", round_up(gemm.columns, 32));
  writer.constant("k_blocks", layout.blocks);
  writer.getter("rows", gemm.rows);
  writer.line("DEVICE const char* weights() const {{ return {}; }}",
              writer.pointer(pack_weights(step, gemm, layout, weights), "char"));
  writer.flag("writes_moments", step.outputs.size() > 1);
  if (step.outputs.size() == 1) return;
  writer.line("DEVICE f32* moments_out(int row, int column) const {{ return {} + (column / 32 * rows() + row) * 2; }}",
              writer.pointer(step.outputs[1]));
}

// ---- Rows one at a time ----

std::unique_ptr<Kernel> prepare_gemv(Device& device, const Step& step, const Gemm& gemm, int tile_n, int threads,
                                     WeightPacker& weights) {
  KernelWriter writer(device, step, "gemv.cuh", "gemv");
  write_weights(writer, gemm, usual_layout(gemm), weights, tile_n);
  writer.constant("depth", gemm.channels);
  writer.line("DEVICE const Half* input(int row) const {{ return {} + row * {}; }}", writer.pointer(step.inputs[0]),
              gemm.row_stride);
  write_epilogue(writer, step.epilogue, 1);
  return writer.finish_kernel({.blocks = round_up(gemm.columns, 32) / tile_n, .threads = threads});
}

Tactics gemv_tactics(Device& device, const Step& step, const Gemm& gemm) {
  Tactics tactics;
  for (const auto& [tile_n, threads] : {std::pair(8, 128), {8, 256}, {8, 512}, {32, 512}, {32, 1024}}) {
    // A thread holds its weights and as many inputs, and a band's moments come from one block.
    const int64_t passes = ceil_div(gemm.k_blocks(), threads / (8 * tile_n));
    if (gemm.plane || passes > 12 || (step.outputs.size() > 1 && tile_n != 32)) continue;
    const auto cost = [=, tile_n = tile_n, sms = device.usual_sm_count()](const SizeValues& sizes) {
      const auto waves = static_cast<double>(ceil_div(gemm.columns, tile_n * sms));
      const double row_seconds = 0.6e-6 + waves * static_cast<double>(tile_n * gemm.channels) * 3e-11;
      return 0.6e-6 + static_cast<double>(gemm.rows.evaluate(sizes)) * row_seconds;
    };
    tactics.push_back({format("gemv_{}_by{}", tile_n, threads), cost,
                       [=, tile_n = tile_n, threads = threads, &device](const Step& own, WeightPacker& weights) {
                         return prepare_gemv(device, own, gemm, tile_n, threads, weights);
                       }});
  }
  return tactics;
}

// ---- mma.sync ----

struct MmaTile {
  int m, n, slabs, warp_columns;
  int threads() const { return 32 * (m / 16 / slabs) * (n / warp_columns); }
};

constexpr MmaTile mma_tiles[] = {{64, 32, 1, 32}, {64, 64, 2, 32}, {128, 64, 2, 64}, {128, 128, 4, 64}};

std::unique_ptr<Kernel> prepare_mma(Device& device, const Step& step, const Gemm& gemm, MmaTile tile,
                                    WeightPacker& weights) {
  const int stage_bytes = (tile.m + tile.n) * row_bytes, stages = std::clamp(64 * 1024 / stage_bytes, 3, 6);
  KernelWriter writer(device, step, "gemm_mma.cuh", "gemm_mma");
  writer.constant("tile_m", tile.m);
  writer.constant("slabs", tile.slabs);
  writer.constant("warp_columns", tile.warp_columns);
  writer.constant("stages", stages);
  write_tile_end(writer, gemm, usual_layout(gemm), weights, tile.n, tile.slabs, 48);
  write_origin(writer, gemm);
  writer.line("DEVICE const Half* input() const {{ return {}; }}", writer.pointer(step.inputs[0]));
  writer.line("DEVICE int input_offset(int3 origin, u32 block, int k) const {{");
  writer.line("  const int tap = block / tap_blocks, channel = block % tap_blocks * block_k + k;");
  writer.line("  if (channel >= {}) return -1;", gemm.channels);
  if (gemm.plane) {
    writer.line("  const int y = origin.y + tap / window_x * dilation_y, x = origin.x + tap % window_x * dilation_x;");
    writer.line("  return u32(y) < input_y() && u32(x) < input_x() ? {} : -1;\n  }}",
                writer.offset(Names{"origin.z", "y", "x", "channel"}, gemm.plane->input.strides));
  } else {
    writer.line("  return origin.x * {} + channel;\n  }}", gemm.row_stride);
  }
  return writer.finish_kernel({.blocks = ceil_div(gemm.rows, Dim(tile.m)) * ceil_div(gemm.columns, tile.n),
                               .threads = tile.threads(),
                               .shared_bytes = stages * stage_bytes});
}

Tactics mma_tactics(Device& device, const Gemm& gemm) {
  Tactics tactics;
  for (const MmaTile tile : mma_tiles) {
    // On Hopper these are kept for what its own kernels cannot address, and for tests.
    const double handicap = device.is_hopper() ? 4 : 1;
    const auto cost = [=, sms = device.usual_sm_count()](const SizeValues& sizes) {
      const auto blocks =
          static_cast<double>(ceil_div(gemm.rows.evaluate(sizes), tile.m) * ceil_div(gemm.columns, tile.n));
      const double block_cycles = std::max(tile.m * tile.n / 14.0, (tile.m + tile.n) * 3.0);
      return handicap *
             (2e-6 + std::ceil(blocks / sms) * static_cast<double>(gemm.k_blocks() + 2) * block_cycles / 1.4e9);
    };
    tactics.push_back(
        {format("warp_{}x{}", tile.m, tile.n), cost, [=, &device](const Step& step, WeightPacker& weights) {
           return prepare_mma(device, step, gemm, tile, weights);
         }});
  }
  return tactics;
}

// ---- First layers ----

bool is_stem(const Gemm& gemm) {
  if (!gemm.plane || gemm.channels > 4 || gemm.plane->dilations != std::array<int64_t, 2>{1, 1}) return false;
  return std::max(gemm.plane->window[0], gemm.plane->window[1]) <= 11 &&
         std::max(gemm.plane->strides[0], gemm.plane->strides[1]) <= 4;
}

std::unique_ptr<Kernel> prepare_stem(Device& device, const Step& step, const Gemm& gemm, int tile_n,
                                     WeightPacker& weights) {
  constexpr int resident_blocks = 3;
  const Plane& plane = *gemm.plane;
  const int64_t row_pitch = round_up(4 * plane.window[1], 16);
  const DepthLayout layout{.taps_x = plane.window[1],
                           .tap_pitch = 4,
                           .row_pitch = row_pitch,
                           .blocks = ceil_div(plane.window[0] * row_pitch, block_k)};
  KernelWriter writer(device, step, "conv_stem.cuh", "conv_stem");
  plane.write(writer);
  write_tile_end(writer, gemm, layout, weights, tile_n, 2, 16);
  writer.line(
      "DEVICE Vector<f32, 4> pixel(int image, int y, int x) const {{\n    y -= before_y(), x -= before_x();\n    "
      "Vector<f32, 4> result = {{}};");
  writer.line("  if (u32(y) >= input_y() || u32(x) >= input_x()) return result;");
  writer.line("  for (int channel = 0; channel < {}; ++channel) result[channel] = {};", gemm.channels,
              writer.element(plane.input, Names{"image", "y", "x", "channel"}));
  writer.line("  return result;\n  }}");
  const int64_t patch_bytes = 8 * (7 * plane.strides[0] + plane.window[0]) * (15 * plane.strides[1] + plane.window[1]);
  const Dim tiles = plane.input.shape[0] * ceil_div(plane.output[0], Dim(8)) * ceil_div(plane.output[1], Dim(16));
  return writer.finish_kernel(
      {.blocks = min(tiles, device.sm_count_symbol() * resident_blocks) * ceil_div(gemm.columns, tile_n),
       .threads = 128,
       .shared_bytes = static_cast<int>(layout.blocks * tile_n * row_bytes + patch_bytes),
       .resident_blocks = resident_blocks});
}

Tactics stem_tactics(Device& device, const Gemm& gemm) {
  Tactics tactics;
  for (const int tile_n : {32, 64}) {
    const auto cost = [=](const SizeValues& sizes) {
      return 3e-6 +
             static_cast<double>(gemm.rows.evaluate(sizes) * ceil_div(gemm.columns, tile_n) * (tile_n + 32)) * 1e-12;
    };
    tactics.push_back({format("stem_{}", tile_n), cost, [=, &device](const Step& step, WeightPacker& weights) {
                         return prepare_stem(device, step, gemm, tile_n, weights);
                       }});
  }
  return tactics;
}

}  // namespace

DepthLayout usual_layout(const Gemm& gemm) {
  return {
      .tap_pitch = gemm.tap_blocks() * block_k, .row_pitch = gemm.tap_blocks() * block_k, .blocks = gemm.k_blocks()};
}

void write_tile_end(KernelWriter& writer, const Gemm& gemm, const DepthLayout& layout, WeightPacker& weights,
                    int tile_n, int slabs, int spare_registers) {
  const Step& step = writer.step();
  const int width = power_of_two_in(gemm.columns, 8);
  write_weights(writer, gemm, layout, weights, tile_n);
  writer.constant("width", width);
  if (std::ranges::any_of(step.epilogue.code, &Instruction::statistic)) spare_registers -= 16;
  writer.constant("block_depth", gemm.block_depth());
  // A band of weights ahead hides most of their latency, since neighbouring warps share them. Inputs come next.
  const OperandRegisters band = operand_registers(step.epilogue, 2 * slabs);
  const auto take = [&](int registers, int bands) {
    bands = std::clamp(spare_registers / std::max(registers, 1), 0, bands);
    spare_registers -= bands * registers;
    return bands;
  };
  const int first_weights = take(band.weights, 1);
  writer.constant("inputs_ahead", take(band.inputs, tile_n / 32));
  writer.constant("weights_ahead", first_weights + take(band.weights, tile_n / 32 - 1));
  writer.flag("has_whole_tiles", gemm.columns % tile_n == 0);
  write_epilogue(writer, step.epilogue, width, true);
}

void write_origin(KernelWriter& writer, const Gemm& gemm) {
  writer.constant("tap_blocks", gemm.tap_blocks());
  if (!gemm.plane) return writer.line("DEVICE int3 origin(int row) const {{ return {{row}}; }}");
  gemm.plane->write(writer);
  const Names at =
      writer.coordinates("row", Dims{gemm.plane->input.shape[0], gemm.plane->output[0], gemm.plane->output[1]});
  writer.line(
      "DEVICE int3 origin(int row) const {{ return {{{} * stride_x - before_x(), {} * stride_y - before_y(), {}}}; }}",
      at[2], at[1], at[0]);
}

std::optional<Tactics> gemm_tactics(Device& device, const Step& step) {
  std::optional<Gemm> gemm = device.has_tensor_cores() ? gemm_of(step) : std::nullopt;
  if (gemm && is_stem(*gemm)) return stem_tactics(device, *gemm);
  if (!gemm || gemm->channels % 8 != 0) return std::nullopt;
  if (!fit_input(*gemm, step.inputs[0])) return Tactics();
  Tactics tactics = device.is_hopper() ? hopper_gemm_tactics(device, step, *gemm) : Tactics();
  for (Tactic& tactic : mma_tactics(device, *gemm)) tactics.push_back(std::move(tactic));
  for (Tactic& tactic : gemv_tactics(device, step, *gemm)) tactics.push_back(std::move(tactic));
  return tactics;
}

}  // namespace camshaft::cuda
