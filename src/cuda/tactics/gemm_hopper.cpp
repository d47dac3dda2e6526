// The tactics of kernels/gemm_hopper.cuh, and estimates of their time.
#include <algorithm>
#include <cmath>

#include "cuda/tactics/gemm.h"

namespace camshaft::cuda {
namespace {

enum class Schedule : uint8_t {
  once,       // a block for each tile
  together,   // a block for each SM, whose warpgroups share each tile
  alternate,  // a block for each SM, whose warpgroups take tiles in turn
  paired,     // the same, and two blocks share each load of weights
};

struct Tile {
  Schedule schedule = Schedule::once;
  int groups = 1, slabs = 1, n = 64;
  int split = 1;
  int resident = 1;  // blocks on an SM at once, this kernel's or the next one's
  int stages = 0;
  bool computes_input = false;  // which then takes no room in the stages

  bool is_persistent() const { return schedule != Schedule::once; }
  bool alternates() const { return schedule == Schedule::alternate || schedule == Schedule::paired; }
  int team() const { return schedule == Schedule::paired ? 2 : 1; }
  int m() const { return 64 * slabs * (alternates() ? 1 : groups); }
  int threads() const { return is_persistent() ? 384 : 128 * groups + 32; }
  int stage_bytes() const { return ((computes_input ? 0 : m()) + n) * row_bytes; }
  /// The barriers, and the parts that other blocks of a split send.
  int other_bytes() const { return 512 + static_cast<int>(ceil_div(m() * n / 256, split)) * (split - 1) * 1024; }
  int registers() const {
    // Each of an SM's four schedulers has registers for 512 of them in each lane.
    return is_persistent() ? 232
                           : std::min(232, 512 / static_cast<int>(ceil_div(resident * threads() / 32, 4)) / 8 * 8);
  }
  int spare_registers() const { return registers() - slabs * n / 2 - 36; }

  std::string name() const {
    const std::string shape = format("wgmma_{}x{}", m(), n);
    switch (schedule) {
      case Schedule::together: return shape + "_together";
      case Schedule::alternate: return shape + "_alternate";
      case Schedule::paired: return shape + "_paired";
      case Schedule::once: break;
    }
    return format("{}_split{}_stages{}_by{}", shape, split, stages, resident);
  }
};

std::vector<Tile> all_tiles() {
  std::vector<Tile> tiles;
  for (const int groups : {1, 2}) {
    for (const int n : {32, 64, 96, 128, 192}) {
      for (const int split : {1, 2, 3, 4, 6, 8}) {
        for (const int resident : {1, 2, 4})
          tiles.push_back({.groups = groups, .n = n, .split = split, .resident = resident});
      }
    }
  }
  for (const int n : {64, 96, 128, 192, 256}) {
    for (const Schedule schedule : {Schedule::together, Schedule::alternate}) {
      for (const int slabs : {1, 2}) tiles.push_back({.schedule = schedule, .groups = 2, .slabs = slabs, .n = n});
    }
    // Pairing pays only where weights are most of what a tile loads.
    if (n >= 128) tiles.push_back({.schedule = Schedule::paired, .groups = 2, .n = n});
  }
  return tiles;
}

/// Gives the tile as many stages as it has room and use for. Returns whether it is worth having at all.
bool fit(Tile& tile, const Gemm& gemm) {
  constexpr int sm_bytes = 228 * 1024, reserved_bytes = 1024;
  const int64_t k_blocks = gemm.k_blocks() / tile.split;
  if (gemm.k_blocks() % tile.split != 0 || (tile.split > 1 && (k_blocks < 2 || tile.resident > 2))) return false;
  if (tile.spare_registers() < 0 || (tile.n > 32 && tile.n - 32 >= gemm.columns) || tile.slabs * tile.n / 32 * 2 > 32)
    return false;
  tile.computes_input = gemm.prologue.has_value();
  if (tile.computes_input && (tile.is_persistent() || tile.spare_registers() < 16 + gemm.prologue->registers))
    return false;
  const auto stages_for = [&](int resident) {
    const int room = (sm_bytes / resident - reserved_bytes - tile.other_bytes()) / tile.stage_bytes();
    return static_cast<int>(std::min<int64_t>({room, 16, tile.is_persistent() ? 8 : k_blocks}));
  };
  tile.stages = stages_for(tile.resident);
  // Having an SM to itself is no gain to a block that has no use for the room.
  if (!tile.is_persistent() && tile.resident == 1 && tile.stages == stages_for(2) && tile.groups == 1) return false;
  return tile.stages >= std::min<int64_t>(3, k_blocks);
}

/// Windows that TMA can describe.
bool has_map(const Plane& plane) {
  for (size_t axis = 0; axis < 2; ++axis) {
    if (!plane.before[axis].is_static() || !plane.after[axis].is_static()) return false;
    const int64_t reach = (plane.window[axis] - 1) * plane.dilations[axis];
    if (std::max({reach, plane.before[axis].value(), plane.after[axis].value()}) > 127 || plane.strides[axis] > 8)
      return false;
  }
  return true;
}

void write_map(KernelWriter& writer, const Gemm& gemm, const Tile& tile) {
  MapLayout map{.box_rows = static_cast<uint32_t>(tile.m())};
  const Dim row_pitch = gemm.row_stride * static_cast<int64_t>(size_of(gemm.factor));
  writer.line("DEVICE void load_input(u32 to, int3 origin, u32 block, u32 barrier) const {{");
  if (const auto& plane = gemm.plane) {
    const Dims& shape = plane->input.shape;
    map.sizes = {shape[3], shape[2], shape[1], shape[0]};
    map.strides = {row_pitch, row_pitch * shape[2], row_pitch * shape[2] * shape[1]};
    for (size_t axis = 0; axis < 2; ++axis) {
      map.first[1 - axis] = static_cast<int>(-plane->before[axis].value());
      map.last[1 - axis] =
          static_cast<int>(plane->after[axis].value() - (plane->window[axis] - 1) * plane->dilations[axis]);
      map.steps[1 - axis] = static_cast<int>(plane->strides[axis]);
    }
    writer.line("  const u32 tap = block / tap_blocks, channel = block % tap_blocks * block_k<Factor>;");
    writer.line(
        "  load_windows(to, map, origin, tap % window_x * dilation_x, tap / window_x * dilation_y, channel, "
        "barrier);\n  }}");
  } else {
    map.sizes = {gemm.channels, gemm.rows};
    map.strides = {row_pitch};
    writer.line("  load_tile(to, map, origin.x, block * block_k<Factor>, barrier);\n  }}");
  }
  writer.tensor_map(writer.step().inputs[0], std::move(map));
}

std::unique_ptr<Kernel> prepare(Device& device, const Step& step, const Gemm& gemm, const Tile& tile,
                                WeightPacker& weights) {
  KernelWriter writer(device, step, "gemm_hopper.cuh", "gemm_hopper");
  const int64_t k_blocks = gemm.k_blocks() / tile.split;
  writer.constant("tile_m", tile.m());
  writer.constant("groups", tile.groups);
  writer.constant("slabs", tile.slabs);
  writer.constant("stages", tile.stages);
  writer.constant("split", tile.split);
  writer.constant("unroll", !tile.is_persistent() && k_blocks <= 24 ? k_blocks : 1);
  writer.flag("persistent", tile.is_persistent());
  writer.flag("alternate", tile.alternates());
  writer.flag("paired", tile.schedule == Schedule::paired);
  const int spare_registers = write_computed_input(writer, gemm, tile.slabs, tile.spare_registers());
  write_tile_end(writer, gemm, usual_layout(gemm), weights, tile.n, tile.slabs, spare_registers);
  write_origin(writer, gemm);
  if (!gemm.prologue) write_map(writer, gemm, tile);
  write_wgmma(writer, "wgmma", gemm.factor, tile.n, gemm.prologue ? WgmmaForm::from_registers : WgmmaForm::from_shared);
  const int team = tile.team();
  const Dim teams = ceil_div(gemm.rows, Dim(tile.m() * team)) * ceil_div(gemm.columns, tile.n);
  return writer.finish_kernel({.blocks = tile.is_persistent()
                                             ? min(teams, floor_div(device.sm_count_symbol(), Dim(team))) * team
                                             : teams * tile.split,
                               .threads = tile.threads(),
                               .shared_bytes = tile.stages * tile.stage_bytes() + tile.other_bytes(),
                               .cluster = tile.split * team,
                               .resident_blocks = tile.resident});
}

/// In cycles of an SM, which multiplies 2,048 pairs in each, and takes in about 80 bytes, or fewer when all compete.
double estimate(const Gemm& gemm, const Tile& tile, int sms, int64_t rows) {
  constexpr double latency = 900;
  const int64_t row_tiles = round_up(ceil_div(rows, tile.m()), tile.team());
  const auto blocks = static_cast<double>(row_tiles * ceil_div(gemm.columns, tile.n) * tile.split);
  const double turns = std::ceil(blocks / sms), k_blocks = static_cast<double>(gemm.k_blocks()) / tile.split;
  const double multiplying =
      tile.m() / 64.0 * static_cast<double>(gemm.k_steps()) * std::max(tile.n / 2.0, (64 + tile.n) / 4.0) +
      gemm.prologue_cycles(tile.m());
  const int partners_bytes = (tile.n - tile.n / tile.team()) * row_bytes;
  const double loading = (tile.stage_bytes() - partners_bytes) / std::min(80.0, 6500 / std::min<double>(blocks, sms));
  const double together = tile.is_persistent() ? 1 : std::min<double>(turns, tile.resident);
  const int ahead = gemm.prologue ? 2 : tile.stages - 1;
  const double main_loop =
      k_blocks * std::max({multiplying, loading, k_blocks > ahead + 1 ? latency / ahead / together : 0});
  const double sending = tile.split > 1 ? 550 + tile.m() * tile.n / 16.0 : 0;
  const double ending = 150 + sending + tile.m() * tile.n / 128.0 / tile.split * (4 + gemm.epilogue_length);
  const double start = latency + (tile.resident == 1 ? 300 : 0) + (tile.team() > 1 ? 300 : 0);
  if (tile.alternates()) return start + turns * std::max(main_loop, ending / 1.5) + ending;
  if (tile.schedule == Schedule::together) return start + turns * (main_loop + ending);
  // Blocks that share an SM hide each other's start and end.
  const double alone = start + main_loop + ending;
  return std::max(std::ceil(turns / tile.resident) * alone, alone + (turns - 1) * std::max(main_loop, ending));
}

}  // namespace

void write_wgmma(KernelWriter& writer, std::string_view name, DType factor, int n, WgmmaForm form) {
  const int count = n / 2;
  std::vector<std::string> places(count), sums(count);
  for (int i = 0; i < count; ++i) {
    places[i] = format("%{}", i);
    sums[i] = format("\"+f\"(d[{}])", i);
  }
  const bool from_shared = form == WgmmaForm::from_shared;
  const std::string a = from_shared ? format("%{}", count + 2)
                                    : format("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5);
  const bool is_tf32 = factor == DType::f32;
  const char* transposes = from_shared ? ", 0, 0" : (form == WgmmaForm::from_registers ? ", 0" : ", 1");
  writer.line("static DEVICE void {}(f32* d, {} a, u64 b, int adds) {{", name, from_shared ? "u64" : "uint4");
  writer.line(
      "  asm volatile(\"{{.reg .pred p; setp.ne.b32 p, %{0}, 0; wgmma.mma_async.sync.aligned.m64n{1}k{2}.f32.{3}.{3} "
      "\"",
      count, n, step_bytes / size_of(factor), is_tf32 ? "tf32" : to_string(factor));
  writer.line("      \"{{{}}}, {}, %{}, p, 1, 1{};}}\"", join(places, ","), a, count + 1, is_tf32 ? "" : transposes);
  writer.line("      : {} : \"r\"(adds), \"l\"(b), {});\n  }}", join(sums),
              from_shared ? "\"l\"(a)" : R"("r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w))");
}

Tactics hopper_gemm_tactics(Device& device, const Gemm& gemm) {
  if (!gemm.prologue && gemm.plane && !has_map(*gemm.plane)) return {};
  const auto shared = std::make_shared<const Gemm>(gemm);
  Tactics tactics;
  for (Tile tile : all_tiles()) {
    if (!fit(tile, gemm)) continue;
    const auto cost = [=, sms = device.usual_sm_count()](const SizeValues& sizes) {
      return 0.8e-6 + estimate(*shared, tile, sms, std::max<int64_t>(1, shared->rows.evaluate(sizes))) / 1.7e9;
    };
    tactics.push_back(
        {format("{}{}", tile.name(), suffix(gemm)), cost, [=, &device](const Step& own, WeightPacker& weights) {
           return prepare(device, own, *shared, tile, weights);
         }});
  }
  return tactics;
}

}  // namespace camshaft::cuda
