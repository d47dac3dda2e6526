// Matrix products and convolutions on tensor cores: which steps qualify, and the tactics for every GPU from sm_80 on.
#include "cuda/tactics/gemm.h"

#include <algorithm>
#include <cmath>

namespace camshaft::cuda {
namespace {

/// Nothing if no layout of the input would make the step such a product.
std::optional<Gemm> gemm_of(const Step& step) {
  const auto* conv = step.as<Conv>();
  if (step.as<MatMul>() == nullptr && (conv == nullptr || conv->groups != 1)) return std::nullopt;
  const Operand& weights = step.inputs[1];
  if (step.precision == Precision::fp32 || !weights.is_weight || product(weights.shape) == 0) return std::nullopt;
  const Dims& result = step.outputs[0].shape;
  Gemm gemm{.factor = factor_type(step.precision),
            .rows = product(std::span(result).first(result.size() - 1)),
            .columns = result.back().value(),
            .channels = weights.shape[weights.rank() - (conv != nullptr ? 1 : 2)].value(),
            .plane = plane_of(step),
            .epilogue_length = instruction_count(step.epilogue)};
  const bool is_one_matrix = product(weights.shape) == gemm.channels * gemm.columns;
  if ((conv != nullptr ? !gemm.plane : !is_one_matrix) || step.inputs[0].shape.back() != gemm.channels)
    return std::nullopt;
  return gemm;
}

/// The elements in 16 bytes, which is what a thread loads at a time.
int chunk_width(const Gemm& gemm) { return static_cast<int>(16 / size_of(gemm.factor)); }

bool is_pointwise(const Plane& plane) {
  const std::array<int64_t, 2> ones = {1, 1};
  const std::array<Dim, 2> none = {0, 0};
  return plane.window == ones && plane.strides == ones && plane.before == none && plane.after == none;
}

/// Fills in how the input is read, or returns false if it has to be copied first.
bool fit_input(Gemm& gemm, const Operand& x) {
  if (x.dtype != gemm.factor || !is_aligned(x, chunk_width(gemm))) return false;
  gemm.row_stride = gemm.channels;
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
  writer.alias("Factor", stored_type(gemm.factor));
  writer.constant("channels", gemm.channels);
  writer.flag("computes_input", gemm.prologue.has_value());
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

/// For kernels whose threads load the input themselves: writes the prologue, or else `input(row, channel)`.
void write_input(KernelWriter& writer, const Gemm& gemm) {
  if (gemm.prologue) return write_prologue(writer, writer.step().prologue, chunk_width(gemm));
  writer.line("DEVICE const Factor* input(int row, int channel) const {{ return {} + (row * {} + channel); }}",
              writer.pointer(writer.step().inputs[0]), gemm.row_stride);
}

// ---- Rows one at a time ----

std::unique_ptr<Kernel> prepare_gemv(Device& device, const Step& step, const Gemm& gemm, int tile_n, int threads,
                                     WeightPacker& weights) {
  KernelWriter writer(device, step, "gemv.cuh", "gemv");
  DepthLayout layout = usual_layout(gemm);
  layout.suits_prologue = false;
  write_weights(writer, gemm, layout, weights, tile_n);
  write_input(writer, gemm);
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
      const double row_seconds =
          0.6e-6 + waves * (static_cast<double>(tile_n * gemm.channel_bytes()) * 1.5e-11 +
                            static_cast<double>(gemm.k_blocks()) * gemm.prologue_cycles(tile_n) / 1.7e9);
      return 0.6e-6 + static_cast<double>(gemm.rows.evaluate(sizes)) * row_seconds;
    };
    tactics.push_back({format("gemv_{}_by{}{}", tile_n, threads, suffix(gemm)), cost,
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
/// Warps that lay side by side would each run the prologue on the same rows.
constexpr MmaTile prologue_tiles[] = {{64, 32, 1, 32}, {64, 64, 1, 64}, {64, 128, 1, 128}, {128, 64, 1, 64}};

std::unique_ptr<Kernel> prepare_mma(Device& device, const Step& step, const Gemm& gemm, MmaTile tile,
                                    WeightPacker& weights) {
  const int stage_bytes = ((gemm.prologue ? 0 : tile.m) + tile.n) * row_bytes,
            stages = std::clamp(64 * 1024 / stage_bytes, 3, 6);
  KernelWriter writer(device, step, "gemm_mma.cuh", "gemm_mma");
  writer.constant("tile_m", tile.m);
  writer.constant("slabs", tile.slabs);
  writer.constant("warp_columns", tile.warp_columns);
  writer.constant("stages", stages);
  const int spare_registers = write_computed_input(writer, gemm, tile.slabs, gemm.prologue ? 96 : 48);
  write_tile_end(writer, gemm, usual_layout(gemm), weights, tile.n, tile.slabs, spare_registers);
  write_origin(writer, gemm);
  if (!gemm.prologue) write_input(writer, gemm);
  return writer.finish_kernel({.blocks = ceil_div(gemm.rows, Dim(tile.m)) * ceil_div(gemm.columns, tile.n),
                               .threads = tile.threads(),
                               .shared_bytes = stages * stage_bytes});
}

Tactics mma_tactics(Device& device, const Gemm& gemm) {
  Tactics tactics;
  for (const MmaTile tile : gemm.prologue ? prologue_tiles : mma_tiles) {
    // On Hopper these are kept for what its own kernels cannot address, and for tests.
    const double handicap = device.is_hopper() ? 4 : 1;
    const auto cost = [=, sms = device.usual_sm_count()](const SizeValues& sizes) {
      const auto blocks =
          static_cast<double>(ceil_div(gemm.rows.evaluate(sizes), tile.m) * ceil_div(gemm.columns, tile.n));
      const double block_cycles =
          std::max(tile.m * tile.n / 14.0, (tile.m + tile.n) * 3.0) + gemm.prologue_cycles(tile.m);
      return handicap *
             (2e-6 + std::ceil(blocks / sms) * static_cast<double>(gemm.k_blocks() + 2) * block_cycles / 1.4e9);
    };
    tactics.push_back({format("warp_{}x{}{}", tile.m, tile.n, suffix(gemm)), cost,
                       [=, &device](const Step& step, WeightPacker& weights) {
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

DepthLayout stem_layout(const Gemm& gemm) {
  const auto [height, width] = gemm.plane->window;
  const auto pixel_bytes = static_cast<int64_t>(4 * size_of(gemm.factor));
  const int64_t row_pitch = round_up(width * pixel_bytes, step_bytes);
  return {.taps_x = width,
          .tap_pitch = pixel_bytes,
          .row_pitch = row_pitch,
          .blocks = ceil_div(height * row_pitch, row_bytes)};
}

int stem_shared_bytes(const Gemm& gemm, int tile_n) {
  const Plane& plane = *gemm.plane;
  const DepthLayout layout = stem_layout(gemm);
  const int64_t pixels = (7 * plane.strides[0] + plane.window[0]) * (15 * plane.strides[1] + plane.window[1]);
  return static_cast<int>(layout.blocks * tile_n * row_bytes + pixels * layout.tap_pitch);
}

std::unique_ptr<Kernel> prepare_stem(Device& device, const Step& step, const Gemm& gemm, int tile_n,
                                     WeightPacker& weights) {
  constexpr int resident_blocks = 3;
  const Plane& plane = *gemm.plane;
  const DepthLayout layout = stem_layout(gemm);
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
  const Dim tiles = plane.input.shape[0] * ceil_div(plane.output[0], Dim(8)) * ceil_div(plane.output[1], Dim(16));
  return writer.finish_kernel(
      {.blocks = min(tiles, device.sm_count_symbol() * resident_blocks) * ceil_div(gemm.columns, tile_n),
       .threads = 128,
       .shared_bytes = stem_shared_bytes(gemm, tile_n),
       .resident_blocks = resident_blocks});
}

Tactics stem_tactics(Device& device, const Gemm& gemm) {
  Tactics tactics;
  for (const int tile_n : {32, 64}) {
    if (stem_shared_bytes(gemm, tile_n) > device.max_shared_bytes()) continue;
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

// ---- Choosing ----

Tactics aligned_tactics(Device& device, const Step& step, const Gemm& gemm) {
  Tactics tactics = device.is_hopper() ? hopper_gemm_tactics(device, gemm) : Tactics();
  for (Tactic& tactic : mma_tactics(device, gemm)) tactics.push_back(std::move(tactic));
  for (Tactic& tactic : gemv_tactics(device, step, gemm)) tactics.push_back(std::move(tactic));
  return tactics;
}

Gemm::Prologue prologue_of(const Step& step) {
  Gemm::Prologue prologue{.length = instruction_count(step.prologue)};
  for (const Operand& operand : step.prologue.operands) {
    const bool is_whole = operand.strides.back() != 0 && operand.merged_stride(0, operand.rank() - 1) != Dim(0);
    if (is_whole) prologue.bytes += static_cast<double>(size_of(operand.dtype));
  }
  // A thread has two chunks of each of two rows, and those of f32 are half as wide.
  prologue.registers = operand_registers(step.prologue, 2).total() * (is_half(step.inputs[0].dtype) ? 2 : 1);
  return prologue;
}

/// A tactic that reads its input from memory, after a kernel that has run the prologue. That costs a launch and a trip
/// through memory, but runs it once rather than for every tile of columns and every tap.
Tactic staged(Device& device, const Step& step, Tactic tactic) {
  const double bytes = prologue_of(step).bytes + static_cast<double>(size_of(step.inputs[0].dtype));
  tactic.name += "_staged";
  tactic.cost = [cost = std::move(tactic.cost), bytes, count = product(step.prologue.shape)](const SizeValues& sizes) {
    return cost(sizes) + 1.2e-6 + static_cast<double>(count.evaluate(sizes)) * bytes / 2.5e12;
  };
  tactic.prepare = [prepare = std::move(tactic.prepare), &device](const Step& own, WeightPacker& weights) {
    std::unique_ptr<Kernel> kernel = prepare(own, weights);
    static_cast<CudaKernel&>(*kernel).prepend(map_call(device, {.epilogue = own.prologue, .outputs = {own.inputs[0]}}));
    return kernel;
  };
  return tactic;
}

}  // namespace

double Gemm::prologue_cycles(int tile_rows) const {
  if (!prologue) return 0;
  const double elements =
      static_cast<double>(tile_rows * k_steps() * step_bytes) / static_cast<double>(size_of(factor));
  return elements * std::max((3 + prologue->length) / 128, prologue->bytes / 48);
}

DepthLayout usual_layout(const Gemm& gemm) {
  const int64_t pitch = gemm.tap_blocks() * row_bytes;
  return {
      .tap_pitch = pitch, .row_pitch = pitch, .blocks = gemm.k_blocks(), .suits_prologue = gemm.prologue.has_value()};
}

int write_computed_input(KernelWriter& writer, const Gemm& gemm, int slabs, int spare_registers) {
  if (!gemm.prologue) return spare_registers;
  write_input(writer, gemm);
  const int fragments = 16 * slabs, block = std::max(gemm.prologue->registers * slabs, 1);
  const int ahead =
      std::clamp((spare_registers - fragments) / block, 1, static_cast<int>(std::min<int64_t>(4, gemm.k_blocks())));
  writer.constant("blocks_ahead", ahead);
  return spare_registers - fragments - ahead * block;
}

void write_tile_end(KernelWriter& writer, const Gemm& gemm, const DepthLayout& layout, WeightPacker& weights,
                    int tile_n, int slabs, int spare_registers) {
  const Step& step = writer.step();
  const int width = power_of_two_in(gemm.columns, 8);
  write_weights(writer, gemm, layout, weights, tile_n);
  writer.constant("width", width);
  if (std::ranges::any_of(step.epilogue.code, &Instruction::statistic)) spare_registers -= 16;
  writer.constant("k_steps", gemm.k_steps());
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
  writer.flag("has_windows", gemm.plane.has_value());
  if (!gemm.plane) {
    writer.line("DEVICE int3 origin(int row) const {{ return {{row}}; }}");
    return writer.line("DEVICE int input_row(int3 origin, u32 block) const {{ return origin.x; }}");
  }
  gemm.plane->write(writer);
  const Names at =
      writer.coordinates("row", Dims{gemm.plane->input.shape[0], gemm.plane->output[0], gemm.plane->output[1]});
  writer.line(
      "DEVICE int3 origin(int row) const {{ return {{{} * stride_x - before_x(), {} * stride_y - before_y(), {}}}; }}",
      at[2], at[1], at[0]);
  writer.line("DEVICE int input_row(int3 origin, u32 block) const {{\n    const int tap = block / tap_blocks;");
  writer.line("  const int y = origin.y + tap / window_x * dilation_y, x = origin.x + tap % window_x * dilation_x;");
  writer.line(
      "  return u32(y) < input_y() && u32(x) < input_x() ? (origin.z * input_y() + y) * input_x() + x : -1;\n  }}");
}

std::optional<Tactics> gemm_tactics(Device& device, const Step& step) {
  std::optional<Gemm> gemm = device.has_tensor_cores() ? gemm_of(step) : std::nullopt;
  if (gemm && is_stem(*gemm) && stem_shared_bytes(*gemm, 32) <= device.max_shared_bytes())
    return stem_tactics(device, *gemm);
  if (!gemm || gemm->channels % chunk_width(*gemm) != 0) return std::nullopt;
  return fit_input(*gemm, step.inputs[0]) ? aligned_tactics(device, step, *gemm) : Tactics();
}

Tactics prologue_tactics(Device& device, const Step& step) {
  std::optional<Gemm> gemm = device.has_tensor_cores() ? gemm_of(step) : std::nullopt;
  if (!gemm || gemm->channels % chunk_width(*gemm) != 0 || !fit_input(*gemm, step.inputs[0])) return {};
  // Every thread would add up a row's moments again for each block of K.
  if (std::ranges::any_of(step.prologue.code, &Instruction::statistic)) return {};
  Tactics tactics = aligned_tactics(device, step, *gemm);
  for (Tactic& tactic : tactics) tactic = staged(device, step, std::move(tactic));
  gemm->prologue = prologue_of(step);
  for (Tactic& tactic : aligned_tactics(device, step, *gemm)) tactics.push_back(std::move(tactic));
  return tactics;
}

}  // namespace camshaft::cuda
