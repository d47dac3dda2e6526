// Attention: quickly in a half type, and in f32 for the rest. Heads too large for either are decomposed.
#include <cmath>

#include "cuda/tactics/tactics.h"
#include "plan/views.h"

namespace camshaft::cuda {
namespace {

int64_t head_size(const Step& step, size_t input) { return step.inputs[input].shape[3].value(); }

/// Writes what both kernels need.
void write_attention(KernelWriter& writer) {
  const Step& step = writer.step();
  const Attention& op = *step.as<Attention>();
  const Operand &q = step.inputs[0], &k = step.inputs[1];
  writer.constant("head_size", head_size(step, 1));
  writer.constant("value_size", head_size(step, 2));
  writer.flag("causal", op.causal);
  writer.line("DEVICE bool gives_zeros(f32 total) const {{ return {}; }}",
              op.zero_masked_rows ? "total == 0" : "keys() == 0");
  writer.flag("has_mask", step.inputs.size() == 4);
  writer.getter("queries", q.shape[1]);
  writer.getter("keys", k.shape[1]);
  writer.getter("heads", q.shape[2]);
  writer.getter("causal_offset", op.causal_offset);
  writer.line("DEVICE f32 scale() const {{ return {}; }}", literal(DType::f32, op.scale));
  const Names names = {"query", "key", "value"};
  for (size_t i = 0; i < names.size(); ++i) {
    const Operand& x = step.inputs[i];
    const std::string head = i == 0 ? "head" : format("head / {}", writer.size(floor_div(q.shape[2], k.shape[2])));
    writer.line("DEVICE const auto* {}(int batch, int head) const {{ return {} + {}; }}", names[i], writer.pointer(x),
                writer.offset(Names{"batch", "0", head}, x.strides));
    writer.getter(names[i] + "_stride", x.strides[1]);
  }
  if (step.inputs.size() == 4) {
    const Operand mask = broadcast_operand(step.inputs[3], {q.shape[0], q.shape[2], q.shape[1], k.shape[1]});
    writer.line("DEVICE f32 mask(int batch, int head, int query, int key) const {{ return {}; }}",
                writer.element(mask, Names{"batch", "head", "query", "key"}));
  }
}

// ---- In a half type ----

struct Blocking {
  int query_warps, key_warps, warp_keys;
  bool uses_wgmma = false;
};

constexpr Blocking blockings[] = {
    {1, 4, 32},        {1, 8, 16},       {1, 8, 32},       {2, 2, 64},        {2, 4, 32},       {2, 4, 64},
    {4, 1, 32},        {4, 1, 64},       {4, 2, 64},       {8, 1, 64},        {4, 1, 32, true}, {4, 1, 64, true},
    {4, 1, 112, true}, {8, 1, 32, true}, {8, 1, 64, true}, {8, 1, 112, true}, {16, 1, 64, true}};

int shared_bytes(const Step& step, Blocking b) {
  const auto pitch = [&](size_t input) { return 2 * round_up(head_size(step, input), 64); };
  const int64_t tiles = 16 * b.query_warps * pitch(1) + 2 * b.key_warps * b.warp_keys * (pitch(1) + pitch(2));
  const int64_t merged = (round_up(head_size(step, 2), 16) / 8 + 1) * 512 * b.query_warps * (b.key_warps - 1);
  return static_cast<int>(std::max(tiles, merged));
}

std::unique_ptr<Kernel> prepare_attention(Device& device, const Step& step, Blocking b) {
  const Operand& q = step.inputs[0];
  KernelWriter writer(device, step, "attention.cuh", "attention");
  writer.alias("Half", stored_type(q.dtype));
  writer.constant("query_warps", b.query_warps);
  writer.constant("key_warps", b.key_warps);
  writer.constant("warp_keys", b.warp_keys);
  writer.flag("uses_wgmma", b.uses_wgmma);
  if (b.uses_wgmma) {
    write_wgmma(writer, "wgmma_keys", q.dtype, b.warp_keys, WgmmaForm::from_shared);
    write_wgmma(writer, "wgmma_values", q.dtype,
                static_cast<int>(std::min<int64_t>(64, round_up(head_size(step, 2), 16))),
                WgmmaForm::from_registers_transposed);
  }
  write_attention(writer);
  write_epilogue(writer, step.epilogue, 4);
  return writer.finish_kernel(
      {.blocks = q.shape[0] * q.shape[2] * ceil_div(q.shape[1], Dim(16 * b.query_warps)),
       .threads = 32 * b.query_warps * b.key_warps,
       .shared_bytes = shared_bytes(step, b),
       // Other blocks are all that hides the waits of one, so registers are kept to 128.
       .resident_blocks = b.key_warps == 1 && head_size(step, 2) <= 64 ? 16 / b.query_warps : 1});
}

/// The longer of one warp's chain of tiles and an SM's share of all the work.
double estimate(const Step& step, Blocking b, int sms, const SizeValues& sizes) {
  const Shape q = evaluate(step.inputs[0].shape, sizes), k = evaluate(step.inputs[1].shape, sizes);
  const auto tiles = static_cast<double>(ceil_div(k[1], b.key_warps * b.warp_keys));
  const double blocks = std::ceil(static_cast<double>(q[0] * q[2] * ceil_div(q[1], 16 * b.query_warps)) / sms);
  const auto depth = static_cast<double>(q[3]);
  const double warp_tile = 60 + b.warp_keys * (4 + depth / (b.uses_wgmma ? 24 : 8)),
               loading = b.key_warps * b.warp_keys * depth / 8;
  const double chain = 500 + tiles * (1.5 * warp_tile + loading);
  const double share = blocks * (300 + tiles * std::max(warp_tile * b.query_warps * b.key_warps / 4, loading));
  return 1e-6 + std::max(chain, share) / 1.7e9;
}

Tactics half_tactics(Device& device, const Step& step) {
  for (const Operand& x : std::span(step.inputs).first(3)) {
    if (x.dtype != factor_type(step.precision) || !is_aligned(x, 8)) return {};
  }
  Tactics tactics;
  for (const Blocking b : blockings) {
    if (b.query_warps > 8 && head_size(step, 2) > 64) continue;
    const bool has_whole_panels = head_size(step, 2) <= 64 || head_size(step, 2) % 64 == 0;
    if (shared_bytes(step, b) > device.max_shared_bytes() ||
        (b.uses_wgmma && (!device.is_hopper() || !has_whole_panels)))
      continue;
    // The step that is asked about may be a draft, so the estimate keeps a copy of its operands.
    const auto cost = [b, sms = device.usual_sm_count(), copy = Step{.inputs = step.inputs}](const SizeValues& sizes) {
      return estimate(copy, b, sms, sizes);
    };
    tactics.push_back(
        {format("{}_attention_{}x{}x{}", b.uses_wgmma ? "wgmma" : "warp", b.query_warps, b.key_warps, b.warp_keys),
         cost, [&device, b](const Step& own, WeightPacker&) { return prepare_attention(device, own, b); }});
  }
  return tactics;
}

// ---- In f32 ----

int general_shared_bytes(const Step& step, int share) {
  const int tile = 16 * share;
  const int64_t lines = 2 * round_up(head_size(step, 1), 8) + round_up(head_size(step, 2), tile) + tile + 1;
  return static_cast<int>(lines * (tile + 8) * sizeof(float));
}

std::unique_ptr<Kernel> prepare_general(Device& device, const Step& step, int share) {
  KernelWriter writer(device, step, "general_attention.cuh", "general_attention");
  writer.constant("share", share);
  writer.flag("uses_tf32", step.precision != Precision::fp32);
  write_attention(writer);
  write_epilogue(writer, step.epilogue, 1);
  const Dims& q = step.inputs[0].shape;
  return writer.finish_kernel({.blocks = q[0] * q[2] * ceil_div(q[1], Dim(16 * share)),
                               .threads = 256,
                               .shared_bytes = general_shared_bytes(step, share)});
}

Tactics general_tactics(Device& device, const Step& step) {
  for (const Operand& x : std::span(step.inputs).first(3)) {
    if (computed_type(x.dtype) != "f32" || (x.shape[3] != 1 && x.strides[3] != 1)) return {};
  }
  Tactics tactics;
  const int64_t depth = head_size(step, 1) + head_size(step, 2);
  for (const int share : {2, 4}) {
    // A thread holds its share of the next keys and values.
    if (share * depth > 1024 || general_shared_bytes(step, share) > device.max_shared_bytes()) continue;
    const auto cost = [=, q = step.inputs[0].shape, keys = step.inputs[1].shape[1],
                       sms = device.usual_sm_count()](const SizeValues& sizes) {
      const int64_t blocks = (q[0] * q[2]).evaluate(sizes) * ceil_div(q[1].evaluate(sizes), 16 * share);
      const int64_t tiles = ceil_div(blocks, sms) * ceil_div(keys.evaluate(sizes), 16 * share);
      return 2e-6 + static_cast<double>(tiles * (800 + depth * share * (2 * share + 6))) / 1.7e9;
    };
    tactics.push_back(
        {format("general_attention_{}", 16 * share), cost,
         [&device, share](const Step& own, WeightPacker&) { return prepare_general(device, own, share); }});
  }
  return tactics;
}

}  // namespace

Tactics attention_tactics(Device& device, const Step& step) {
  if (step.as<Attention>() == nullptr) return {};
  bool suits_halves = is_half(factor_type(step.precision));
  for (const Operand& x : std::span(step.inputs).first(3)) {
    const Dim& size = x.shape[3];
    if (!size.is_static() || size.value() == 0 || size.value() > 256) return {};
    suits_halves = suits_halves && size.value() % 8 == 0;
  }
  return suits_halves ? half_tactics(device, step) : general_tactics(device, step);
}

}  // namespace camshaft::cuda
