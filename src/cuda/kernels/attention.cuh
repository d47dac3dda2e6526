// Attention at any length, with memory linear in it: keys stream through shared memory, and each warp keeps a running
// maximum, total and output for its 16 queries.
//
// A block is `query_warps` by `key_warps`. Sharing out the keys shortens the chain of work where there are too few
// queries to fill the GPU; those warps' results are merged at the end. Where there are many, Hopper's warpgroups read
// each key once for 64 queries rather than for 16.
#pragma once
#include "hopper.cuh"

template <class Step>
class Attention {
 public:
  DEVICE Attention(const Step& step, char* shared) : step_(step), shared_(shared) {}

  DEVICE void run() {
    int keys = step_.keys();
    if (Step::causal) keys = min(keys, first_query_ + block_queries + step_.causal_offset());
    const int tiles = keys > 0 ? ceil_div(keys, block_keys) : 0;
    const bool is_idle =
        first_query_ + 16 * int(Step::uses_wgmma ? query_warp_ / 4 * 4 : query_warp_) >= step_.queries();
    wait_for_previous_kernel();
    load_rows<block_queries, Step::head_size>(query_tile(), step_.query(batch_, head_), step_.query_stride(),
                                              first_query_, step_.queries());
    for (int tile = 0; tile < early_tiles; ++tile) {
      if (tile < tiles) load_tile(tile);
      commit_copies();
    }
    for (int tile = 0; tile < tiles; ++tile) {
      const int first_key = tile * block_keys + key_warp_ * warp_keys;
      f32 scores[warp_keys / 8][4] = {}, mask[warp_keys / 8][4];
      if constexpr (Step::has_mask) load_mask(mask, first_key);
      tile == 0 ? wait_for_copies<early_tiles - 1>() : wait_for_copies<0>();
      if constexpr (Step::uses_wgmma) publish_to_tensor_cores();
      __syncthreads();
      if (tile + 1 >= early_tiles && tile + 1 < tiles) load_tile(tile + 1);
      commit_copies();
      if (tile == 0 && !Step::uses_wgmma) load_queries();
      if (first_key >= keys || is_idle) continue;
      multiply_keys(scores, tile);
      apply_mask(scores, mask, first_key);
      exponentiate(scores);
      multiply_values(scores, tile);
    }
    wait_for_copies<0>();
    for (f32& total : totals_) {
      for (int step = 1; step < 4; step *= 2) total += __shfl_xor_sync(~0u, total, step);
    }
    if constexpr (key_warps > 1) merge();
    if (key_warp_ == 0) write();
  }

 private:
  using Half = typename Step::Half;
  static constexpr int key_warps = Step::key_warps, warp_keys = Step::warp_keys;
  static constexpr int block_queries = 16 * Step::query_warps, block_keys = key_warps * warp_keys;
  static constexpr int depth_steps = ceil_div(Step::head_size, 16), output_steps = ceil_div(Step::value_size, 16);
  // Tiles that are requested at the start. Where warps share out the keys, there is seldom a second.
  static constexpr int early_tiles = key_warps == 1 ? 2 : 1;
  // A tile lies in panels of 64 columns, each swizzled.
  static constexpr int key_pitch = ceil_div(depth_steps, 4) * row_bytes,
                       value_pitch = ceil_div(output_steps, 4) * row_bytes;
  template <int Rows>
  static DEVICE u32 place(u32 row, u32 chunk) {
    return chunk / 8 * Rows * row_bytes + swizzled(row, chunk % 8);
  }
  using Scores = f32[warp_keys / 8][4];

  DEVICE u32 query_tile() const { return shared_address(shared_); }
  DEVICE u32 key_tile(int tile) const {
    return query_tile() + block_queries * key_pitch + tile % 2 * block_keys * (key_pitch + value_pitch);
  }
  DEVICE u32 value_tile(int tile) const { return key_tile(tile) + block_keys * key_pitch; }
  DEVICE int query(int half) const { return first_query_ + 16 * query_warp_ + 8 * half + lane_ / 4; }
  DEVICE int key(int first_key, int group, int i) const { return first_key + 8 * group + lane_ % 4 * 2 + i % 2; }

  // What lies beyond the last row or column becomes zeros.
  template <int Rows, int Size>
  static DEVICE void load_rows(u32 to, const Half* from, int stride, int first, int end) {
    constexpr u32 chunks = 2 * ceil_div(Size, 16);
#pragma unroll
    for (u32 start = 0; start < Rows * chunks; start += Step::threads) {
      const u32 row = (start + threadIdx.x) / chunks, chunk = (start + threadIdx.x) % chunks;
      const bool exists = first + row < end && 8 * chunk < Size;
      if (start + Step::threads <= Rows * chunks || row < Rows) {
        copy_chunk(to + place<Rows>(row, chunk), from + (exists ? int(first + row) * stride + int(8 * chunk) : 0),
                   exists);
      }
    }
  }

  DEVICE void load_tile(int tile) const {
    load_rows<block_keys, Step::head_size>(key_tile(tile), step_.key(batch_, head_), step_.key_stride(),
                                           tile * block_keys, step_.keys());
    load_rows<block_keys, Step::value_size>(value_tile(tile), step_.value(batch_, head_), step_.value_stride(),
                                            tile * block_keys, step_.keys());
  }

  DEVICE void load_queries() {
#pragma unroll
    for (int i = 0; i < depth_steps; ++i)
      queries_[i] =
          load_matrices(query_tile() + place<block_queries>(16 * query_warp_ + lane_ % 16, 2 * i + lane_ / 16));
  }

  // Where there are many queries, it is worth a second copy of the code not to clamp the keys of a whole tile.
  DEVICE void load_mask(Scores& mask, int first_key) const {
    const auto load = [&](bool clamps) {
#pragma unroll
      for (int i = 0; i < warp_keys / 2; ++i) {
        const int column = key(first_key, i / 4, i);
        mask[i / 4][i % 4] = step_.mask(batch_, head_, min(query(i % 4 / 2), step_.queries() - 1),
                                        clamps ? min(column, step_.keys() - 1) : column);
      }
    };
    key_warps == 1 && first_key + warp_keys <= step_.keys() ? load(false) : load(true);
  }

  DEVICE void multiply_keys(Scores& scores, int tile) const {
    if constexpr (Step::uses_wgmma) {
      wgmma_begin();
#pragma unroll
      for (int i = 0; i < depth_steps; ++i) {
        const u32 queries = query_tile() + (i / 4 * block_queries + query_warp_ / 4 * 64) * row_bytes,
                  keys = key_tile(tile) + i / 4 * block_keys * row_bytes;
        Step::wgmma_keys(scores[0], describe_tile(queries, i % 4), describe_tile(keys, i % 4), i > 0);
      }
      wgmma_commit();
      wgmma_wait<0>();
      return pin(scores);
    }
    const u32 row = key_warp_ * warp_keys + lane_ / 16 * 8 + lane_ % 8;
#pragma unroll
    for (int i = 0; i < depth_steps; ++i) {
#pragma unroll
      for (int group = 0; group < warp_keys / 8; group += 2) {
        const uint4 keys =
            load_matrices(key_tile(tile) + 8 * group * row_bytes + place<block_keys>(row, 2 * i + lane_ / 8 % 2));
        mma_16x8<Half>(scores[group], queries_[i], keys.x, keys.y);
        mma_16x8<Half>(scores[group + 1], queries_[i], keys.z, keys.w);
      }
    }
  }

  DEVICE void apply_mask(Scores& scores, const Scores& mask, int first_key) const {
#pragma unroll
    for (int i = 0; i < warp_keys / 2; ++i) {
      f32& score = scores[i / 4][i % 4];
      score = Step::has_mask ? score * step_.scale() + mask[i / 4][i % 4] : score * step_.scale();
    }
    const auto last_key = [&](int query) {
      return Step::causal ? min(step_.keys() - 1, query + step_.causal_offset()) : step_.keys() - 1;
    };
    if (first_key + warp_keys - 1 <= last_key(first_query_)) return;
#pragma unroll
    for (int i = 0; i < warp_keys / 2; ++i) {
      if (key(first_key, i / 4, i) > last_key(query(i % 4 / 2))) scores[i / 4][i % 4] = -infinity();
    }
  }

  // Subtracts before scaling by log2(e), which would turn the lowest finite mask into an infinite one.
  static DEVICE f32 weight(f32 score, f32 top) {
    return fast::exp2((score - (top == -infinity() ? 0 : top)) * 1.44269504f);
  }

  // Scales what has been added up so far to suit a new maximum.
  DEVICE void raise_top(int half, f32 top) {
    const f32 factor = weight(tops_[half], top);
    tops_[half] = top;
    totals_[half] *= factor;
#pragma unroll
    for (auto& group : outputs_) group[2 * half] *= factor, group[2 * half + 1] *= factor;
  }

  DEVICE void exponentiate(Scores& scores) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      f32 top = tops_[half];
#pragma unroll
      for (auto& group : scores) top = fmaxf(top, fmaxf(group[2 * half], group[2 * half + 1]));
      for (int step = 1; step < 4; step *= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
      raise_top(half, top);
#pragma unroll
      for (auto& group : scores) {
        group[2 * half] = weight(group[2 * half], top), group[2 * half + 1] = weight(group[2 * half + 1], top);
        totals_[half] += group[2 * half] + group[2 * half + 1];
      }
    }
  }

  DEVICE void multiply_values(const Scores& weights, int tile) {
    uint4 a[warp_keys / 16];
#pragma unroll
    for (int k = 0; k < warp_keys / 16; ++k) {
      const f32 *first = weights[2 * k], *second = weights[2 * k + 1];
      a[k] = {pack_pair<Half>(first[0], first[1]), pack_pair<Half>(first[2], first[3]),
              pack_pair<Half>(second[0], second[1]), pack_pair<Half>(second[2], second[3])};
    }
    if constexpr (Step::uses_wgmma) {
      pin(outputs_);
      pin(a);
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < warp_keys / 16; ++k) {
#pragma unroll
        for (int panel = 0; panel < value_pitch / row_bytes; ++panel) {
          Step::wgmma_values(outputs_[8 * panel], a[k],
                             describe_tile(value_tile(tile) + (panel * block_keys + 16 * k) * row_bytes, 0), true);
        }
      }
      wgmma_commit();
      wgmma_wait<0>();
      return pin(outputs_);
    }
    const u32 row = key_warp_ * warp_keys + lane_ % 16;
#pragma unroll
    for (int k = 0; k < warp_keys / 16; ++k) {
#pragma unroll
      for (int i = 0; i < output_steps; ++i) {
        const uint4 values = load_matrices_transposed(value_tile(tile) + 16 * k * row_bytes +
                                                      place<block_keys>(row, 2 * i + lane_ / 16));
        mma_16x8<Half>(outputs_[2 * i], a[k], values.x, values.y);
        mma_16x8<Half>(outputs_[2 * i + 1], a[k], values.z, values.w);
      }
    }
  }

  // The first warp of each row of warps takes in the others' results.
  DEVICE void merge() {
    constexpr int groups = 2 * output_steps;
    const auto result = [&](int warp, int group) {
      return reinterpret_cast<float4*>(shared_) +
             ((query_warp_ * (key_warps - 1) + warp - 1) * (groups + 1) + group) * 32 + lane_;
    };
    __syncthreads();  // the tiles' memory is used again
    if (key_warp_ > 0) {
      *result(key_warp_, groups) = {tops_[0], tops_[1], totals_[0], totals_[1]};
#pragma unroll
      for (int i = 0; i < groups; ++i)
        *result(key_warp_, i) = {outputs_[i][0], outputs_[i][1], outputs_[i][2], outputs_[i][3]};
    }
    __syncthreads();
    if (key_warp_ > 0) return;
    float4 others[key_warps];
    f32 upper = tops_[0], lower = tops_[1];
#pragma unroll
    for (int warp = 1; warp < key_warps; ++warp) {
      others[warp] = *result(warp, groups);
      upper = fmaxf(upper, others[warp].x), lower = fmaxf(lower, others[warp].y);
    }
    raise_top(0, upper), raise_top(1, lower);
#pragma unroll
    for (int warp = 1; warp < key_warps; ++warp) {
      const f32 first = weight(others[warp].x, upper), second = weight(others[warp].y, lower);
      totals_[0] += others[warp].z * first, totals_[1] += others[warp].w * second;
#pragma unroll
      for (int i = 0; i < groups; ++i) {
        const float4 f = *result(warp, i);
        outputs_[i][0] += f.x * first, outputs_[i][1] += f.y * first, outputs_[i][2] += f.z * second,
            outputs_[i][3] += f.w * second;
      }
    }
  }

  // A lane has two columns of each group of 8. Swapping with its neighbour gives it four of one group in each pair, so
  // that a row's four lanes write a whole sector of memory. This comes before any branch that parts the lanes.
  DEVICE void swap_columns() {
    const bool is_odd = lane_ % 2;
#pragma unroll
    for (int i = 0; i < 4 * output_steps; ++i) {
      f32 &first = outputs_[i / 4 * 2][i % 4], &second = outputs_[i / 4 * 2 + 1][i % 4];
      const f32 other = __shfl_xor_sync(~0u, pick(is_odd, first, second), 1);
      first = pick(is_odd, other, first), second = pick(is_odd, second, other);
    }
  }

  // Given `?:`, the compiler moves the shuffles into both sides of a branch, where they take microseconds.
  static DEVICE f32 pick(bool condition, f32 a, f32 b) {
    asm("{.reg .pred p; setp.ne.b32 p, %2, 0; selp.f32 %0, %0, %1, p;}" : "+f"(a) : "f"(b), "r"(u32(condition)));
    return a;
  }

  DEVICE void write() {
    swap_columns();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (query(half) >= step_.queries()) continue;
      const f32 scale = step_.gives_zeros(totals_[half]) ? 0 : __fdividef(1, totals_[half]);
      const int row = (batch_ * step_.queries() + query(half)) * step_.heads() + head_;
#pragma unroll
      for (int pair = 0; pair < output_steps; ++pair) {
        Vector<f32, 4> result;
#pragma unroll
        for (int i = 0; i < 4; ++i) result[i] = outputs_[2 * pair + i / 2][2 * half + i % 2] * scale;
        const int column = 16 * pair + lane_ % 2 * 8 + lane_ / 2 % 2 * 4;
        if (Step::value_size % 16 == 0 || column < Step::value_size) write_epilogue(step_, row, column, result);
      }
    }
  }

  const Step& step_;
  char* const shared_;
  const u32 lane_ = threadIdx.x % 32, query_warp_ = warp_index() / key_warps, key_warp_ = warp_index() % key_warps;
  const u32 query_tiles_ = ceil_div(step_.queries(), block_queries);
  const int first_query_ = blockIdx.x % query_tiles_ * block_queries;
  const int head_ = blockIdx.x / query_tiles_ % step_.heads(), batch_ = blockIdx.x / query_tiles_ / step_.heads();
  uint4 queries_[depth_steps];
  f32 tops_[2] = {-infinity(), -infinity()}, totals_[2] = {}, outputs_[2 * output_steps][4] = {};
};

template <class Step>
DEVICE void attention(const Step& step) {
  extern __shared__ __align__(1024) char shared[];
  Attention<Step>(step, shared).run();
}
