// Matrix products and convolutions by packed weights, on Hopper. One thread loads tiles through a ring of stages, and
// one or two warpgroups multiply them, `slabs` of 64 rows each.
//
// With few rows, latency is all that counts: weights are requested before the previous kernel has ended, loops are
// unrolled, and a cluster of `split` blocks shares out K. With many, one `persistent` block for each SM walks over the
// tiles; if its warpgroups `alternate`, each takes whole tiles, and hides its epilogue behind the other's products.
// Such tiles have few rows, so two blocks may be `paired`: each loads half of the weights for both.
// An input that a prologue computes goes to the tensor cores from registers, and the stages hold weights alone.
#pragma once
#include "computed_input.cuh"
#include "hopper.cuh"

template <class Step>
class HopperGemm {
 public:
  static constexpr int tile_m = Step::tile_m, tile_n = Step::tile_n, slabs = Step::slabs, stages = Step::stages;
  static constexpr int split = Step::split, k_blocks = Step::k_blocks / split, warps = 4 * Step::groups;
  static constexpr int team = Step::paired ? 2 : 1;

  DEVICE HopperGemm(const Step& step, u32 shared) : step_(step), shared_(shared) {}

  DEVICE void make_barriers() const {
    if (shared_ % (1 << 18) != shared_start) __trap();
#pragma unroll
    for (int stage = 0; stage < stages; ++stage) {
      barrier_init(full(stage), 1);
      if (refills) barrier_init(empty(stage), (Step::alternate ? 4 : warps) * team);
    }
    if (split > 1) {
      barrier_init(parts_ready(), 1);
      arrive_expecting(parts_ready(), (warps * chunks - rank_ + split - 1) / split * (split - 1) * part_bytes);
    }
    publish_barriers();
  }

  DEVICE void load() const {
    // A persistent block starts only as its SM falls idle, and more weights than this would hold up its first input.
    constexpr int most = Step::persistent ? 2 : stages, early = most < k_blocks ? most : k_blocks;
#pragma unroll
    for (int block = 0; block < early; ++block) load_weights(block, first_tile_, block);
    auto origin = step_.origin(first_row(first_tile_));
    wait_for_previous_kernel();
    Ring at;
    for (int tile = first_tile_;;) {
#pragma unroll Step::unroll
      for (int block = 0; block < k_blocks; ++block, at.advance()) {
        if (block >= early || tile != first_tile_) {
          barrier_wait(empty(at.stage), at.parity ^ 1);
          load_weights(at.stage, tile, block);
        }
        if constexpr (!Step::computes_input)
          step_.load_input(shared_ + input_offset(at.stage), origin, rank_ * k_blocks + block, full(at.stage));
      }
      tile += gridDim.x;
      if (!Step::persistent || tile >= tiles()) break;
      origin = step_.origin(first_row(tile));
    }
    // A block must not exit while its partner may still signal it.
    for (int stage = 0; Step::paired && stage < stages; ++stage, at.advance())
      barrier_wait(empty(at.stage), at.parity ^ 1);
  }

  DEVICE void multiply(int warp) const {
    const int group = warp / 4, group_row = Step::alternate ? 0 : group * 64 * slabs;
    for (int turn = Step::alternate ? group : 0;; turn += Step::alternate ? 2 : 1) {
      const int tile = first_tile_ + turn * gridDim.x;
      if (Step::persistent && tile >= tiles()) return;
      const int warp_row = first_row(tile) + group_row + warp % 4 * 16;
      End end(step_, warp_row, 64, first_column(tile));
      ComputedInput<Step, slabs, k_blocks> input(step_, warp_row, 64, rank_ * k_blocks);
      if (split > 1) end.owned = owned_chunks(warp);
      if (late_blocks > 0)
        wait_for_previous_kernel();
      else
        end.begin();
      f32 sums[slabs][tile_n / 2];
      // Taking turns also keeps a warpgroup from mistaking an earlier trip round the ring for its own.
      if (Step::alternate && turn > 0) named_sync(1 + group, 256);
      int last_stage = 0;
      if constexpr (Step::computes_input)
        multiply_computed(sums, input);
      else
        last_stage = multiply_tile(sums, end, group_row, turn);
      if (Step::alternate && tile + gridDim.x < tiles()) named_arrive(2 - group, 256);
      end.get_ready();
      wgmma_wait<0>();
      pin(sums);
      if (Step::persistent) release(last_stage);
      if constexpr (split > 1) add_parts(sums, warp, end.owned);
      end.finish(sums);
      if (!Step::persistent) return;
    }
  }

 private:
  using End = TileEnd<Step, tile_n, slabs>;
  using Sums = f32[slabs][tile_n / 2];

  // Where dynamic shared memory starts. Knowing it makes the tiles' descriptors constants.
  static constexpr u32 shared_start = 1024;
  static constexpr int input_bytes = Step::computes_input ? 0 : tile_m * row_bytes, weight_bytes = tile_n * row_bytes;
  static constexpr int column_tiles = (Step::columns + tile_n - 1) / tile_n;
  static constexpr int chunks = End::bands * End::lines, part_bytes = 32 * 8 * 4;
  static constexpr bool refills = Step::persistent || stages < k_blocks;
  // Loading the epilogue's operands first would keep the tensor cores waiting, unless another warpgroup is using them.
  // So those loads are spread over a long tile's last blocks, with two more for them to arrive in.
  static constexpr bool loads_late = Step::persistent && !Step::alternate && End::holds_moments;
  static constexpr int late_blocks = loads_late && End::pieces + 2 <= k_blocks ? End::pieces + 2 : 0;

  // A stage, and the parity of the trip round the ring.
  struct Ring {
    int stage = 0, parity = 0;
    DEVICE void advance() {
      if (++stage == stages) stage = 0, parity ^= 1;
    }
  };

  // A pair's tiles have neighbouring numbers and rows. The last pair's second tile may lie beyond the edge.
  DEVICE int tiles() const { return ceil_div(step_.rows(), tile_m * team) * team * column_tiles; }
  static DEVICE int first_row(u32 tile) { return (tile / team / column_tiles * team + tile % team) * tile_m; }
  static DEVICE int first_column(u32 tile) { return tile / team % column_tiles * tile_n; }

  // Shared memory holds the stages, then the barriers, and then the parts that other blocks of a split send.
  static DEVICE u32 input_offset(int stage) { return stage * (input_bytes + weight_bytes); }
  static DEVICE u32 weight_offset(int stage) { return input_offset(stage) + input_bytes; }
  DEVICE u32 full(int stage) const { return shared_ + input_offset(stages) + 16 * stage; }
  DEVICE u32 empty(int stage) const { return full(stage) + 8; }
  DEVICE u32 parts_ready() const { return full(stages); }
  DEVICE u32 part(u32 unit, u32 sender) const {
    return full(stages + 1) + (unit / split * (split - 1) + sender) * part_bytes + threadIdx.x % 32 * 16;
  }

  DEVICE const char* weights(int tile, int block) const {
    return step_.weights() + (i64(rank_ * k_blocks + block) * Step::packed_columns + first_column(tile)) * row_bytes;
  }

  DEVICE void load_weights(int stage, int tile, int block) const {
    arrive_expecting(full(stage), input_bytes + weight_bytes);
    const u32 share = weight_bytes / team, first = blockIdx.x % team * share;
    load_bytes<Step::paired>(shared_ + weight_offset(stage) + first, weights(tile, block) + first, share, full(stage));
  }

  // Tells each block that fills the stage that this warp has finished with it.
  DEVICE void release(int stage) const {
    const u32 lane = threadIdx.x % 32;
    if (lane >= team) return;
    if constexpr (Step::paired)
      arrive_remote(in_block(empty(stage), lane));
    else
      arrive(empty(stage));
  }

  DEVICE void multiply_block(Sums& sums, int group_row, int block, Ring at, int previous_stage) const {
    barrier_wait(full(at.stage), at.parity);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < Step::k_steps; ++k) {
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
        const u32 input = shared_start + input_offset(at.stage) + (group_row + 64 * slab) * row_bytes;
        Step::wgmma(sums[slab], describe_tile(input, k), describe_tile(shared_start + weight_offset(at.stage), k),
                    block > 0 || k > 0);
      }
    }
    wgmma_commit();
    const bool is_unrolled = Step::unroll > 1;
    if (refills && (!is_unrolled || Step::persistent || (block > 0 && block - 1 + stages < k_blocks))) {
      wgmma_wait<1>();
      if (block > 0) release(previous_stage);
    }
  }

  // Starts all of a tile's products, and returns the stage that the last ones read.
  DEVICE int multiply_tile(Sums& sums, End& end, int group_row, u32 turn) const {
    Ring at{int(turn * k_blocks % stages), int(turn * k_blocks / stages % 2)};
    int previous = 0;
#pragma unroll Step::unroll
    for (int block = 0; block < k_blocks - late_blocks; ++block, previous = at.stage, at.advance())
      multiply_block(sums, group_row, block, at, previous);
#pragma unroll
    for (int piece = 0; piece < late_blocks; ++piece, previous = at.stage, at.advance()) {
      multiply_block(sums, group_row, k_blocks - late_blocks + piece, at, previous);
      end.load_piece(piece);
    }
    return previous;
  }

  // The tensor cores read the input's registers until they have finished, so each block waits for that.
  DEVICE void multiply_computed(Sums& sums, ComputedInput<Step, slabs, k_blocks>& input) const {
    Ring at;
    input.each_block([&](int block, auto& fragments) {
      barrier_wait(full(at.stage), at.parity);
#pragma unroll
      for (auto& step : fragments) pin(step);
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < Step::k_steps; ++k) {
#pragma unroll
        for (int slab = 0; slab < slabs; ++slab)
          Step::wgmma(sums[slab], fragments[k][slab], describe_tile(shared_start + weight_offset(at.stage), k),
                      block > 0 || k > 0);
      }
      wgmma_commit();
      wgmma_wait<0>();
      if (refills) release(at.stage);
      at.advance();
    });
  }

  // The warps' chunks, or units, are dealt out in turn to the blocks of a split.
  DEVICE u32 owned_chunks(u32 warp) const {
    u32 owned = 0;
#pragma unroll
    for (int chunk = 0; chunk < chunks; ++chunk) owned |= u32((warp * chunks + chunk) % split == rank_) << chunk;
    return owned;
  }

  // Sends each chunk to the block that finishes it, and adds what arrives in a fixed order.
  DEVICE void add_parts(Sums& sums, u32 warp, u32 owned) const {
#pragma unroll
    for (int chunk = 0; chunk < chunks; ++chunk) {
      if (owned >> chunk & 1) continue;
      const auto x = [&](int i) { return End::element(sums, chunk / End::lines, chunk % End::lines, i); };
      const u32 unit = warp * chunks + chunk, owner = unit % split;
      const u32 to = in_block(part(unit, rank_ - (rank_ > owner)), owner), ready = in_block(parts_ready(), owner);
      store_remote(to, {x(0), x(1), x(2), x(3)}, ready);
      store_remote(to + part_bytes / 2, {x(4), x(5), x(6), x(7)}, ready);
    }
    if (owned == 0) return;
    barrier_wait(parts_ready(), 0);
#pragma unroll
    for (int chunk = 0; chunk < chunks; ++chunk) {
      if (!(owned >> chunk & 1)) continue;
      const auto x = [&](int i) -> f32& { return End::element(sums, chunk / End::lines, chunk % End::lines, i); };
#pragma unroll
      for (int i = 0; i < 8 * (split - 1); i += 4) {
        const float4 f = load_shared(part(warp * chunks + chunk, 0) + i * 32 * 4);
        x(i % 8) += f.x, x(i % 8 + 1) += f.y, x(i % 8 + 2) += f.z, x(i % 8 + 3) += f.w;
      }
    }
  }

  const Step& step_;
  const u32 shared_;
  const u32 rank_ = blockIdx.x % split;
  const int first_tile_ = blockIdx.x / split;
};

template <class Step>
DEVICE void gemm_hopper(const Step& step) {
  using Gemm = HopperGemm<Step>;
  extern __shared__ __align__(1024) char shared[];
  const Gemm gemm(step, shared_address(shared));
  const int warp = warp_index();
  // A loading warpgroup of four warps exists only to hand its registers to the others.
  constexpr bool moves_registers = Step::threads == 384;
  if (warp == Gemm::warps && elect_one()) {
    if constexpr (!Step::computes_input) prefetch_map(step.map);
    gemm.make_barriers();
  }
  __syncthreads();
  if (Step::split > 1 || Step::paired) cluster_arrive();  // a block's barriers must exist before another signals them
  if (Step::paired) cluster_wait();
  if (warp >= Gemm::warps) {
    if constexpr (moves_registers) shrink_registers<40>();
    if (warp == Gemm::warps && elect_one()) gemm.load();
    if (Step::split > 1) __syncwarp(), cluster_wait();
  } else {
    if constexpr (moves_registers) grow_registers<232>();
    if (Step::split > 1) cluster_wait();
    gemm.multiply(warp);
  }
}
