// Attention at any length, with memory linear in it: keys stream through shared memory, and each warp keeps a running
// maximum, total and output for its 16 queries.
//
// A block is `query_warps` by `key_warps`. Sharing out the keys shortens the chain of work where there are too few
// queries to fill the GPU; those warps' results are merged at the end.
#pragma once
#include "mma.cuh"

template <class Step>
class Attention {
 public:
  DEVICE Attention(const Step& step, char* shared) : step_(step), shared_(shared) {}

  DEVICE void run() {
    start_next_kernel();
    int keys = step_.keys();
    if (Step::causal) keys = min(keys, first_query_ + block_queries + step_.causal_offset());
    const int tiles = keys > 0 ? ceil_div(keys, block_keys) : 0;
    wait_for_previous_kernel();
    load_rows<block_queries, Step::head_size>(query_tile(), step_.query(batch_, head_), step_.query_stride(),
                                              first_query_, step_.queries());
    if (tiles > 0) load_tile(0);
    commit_copies();
    for (int tile = 0; tile < tiles; ++tile) {
      const int first_key = tile * block_keys + key_warp_ * warp_keys;
      f32 scores[warp_keys / 8][4] = {}, mask[warp_keys / 8][4];
      if constexpr (Step::has_mask) load_mask(mask, first_key);
      wait_for_copies<0>();
      __syncthreads();
      if (tile + 1 < tiles) load_tile(tile + 1);
      commit_copies();
      if (tile == 0) load_queries();
      if (first_key >= keys) continue;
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
  // Rows are padded by a chunk against bank conflicts.
  static constexpr int key_pitch = 32 * depth_steps + 16, value_pitch = 32 * output_steps + 16;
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
    constexpr u32 chunks = 2 * ceil_div(Size, 16), pitch = 16 * chunks + 16;
#pragma unroll
    for (u32 start = 0; start < Rows * chunks; start += Step::threads) {
      const u32 row = (start + threadIdx.x) / chunks, chunk = (start + threadIdx.x) % chunks;
      const bool exists = first + row < end && 8 * chunk < Size;
      if (start + Step::threads <= Rows * chunks || row < Rows) {
        copy_chunk(to + row * pitch + 16 * chunk, from + (exists ? int(first + row) * stride + int(8 * chunk) : 0),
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
          load_matrices(query_tile() + (16 * query_warp_ + lane_ % 16) * key_pitch + 32 * i + lane_ / 16 * 16);
  }

  DEVICE void load_mask(Scores& mask, int first_key) const {
#pragma unroll
    for (int i = 0; i < warp_keys / 2; ++i) {
      mask[i / 4][i % 4] = step_.mask(batch_, head_, min(query(i % 4 / 2), step_.queries() - 1),
                                      min(key(first_key, i / 4, i), step_.keys() - 1));
    }
  }

  DEVICE void multiply_keys(Scores& scores, int tile) const {
    const u32 from =
        key_tile(tile) + (key_warp_ * warp_keys + lane_ / 16 * 8 + lane_ % 8) * key_pitch + lane_ / 8 % 2 * 16;
#pragma unroll
    for (int i = 0; i < depth_steps; ++i) {
#pragma unroll
      for (int group = 0; group < warp_keys / 8; group += 2) {
        const uint4 keys = load_matrices(from + 8 * group * key_pitch + 32 * i);
        mma_16x8x16<Half>(scores[group], queries_[i], keys.x, keys.y);
        mma_16x8x16<Half>(scores[group + 1], queries_[i], keys.z, keys.w);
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
    const u32 from = value_tile(tile) + (key_warp_ * warp_keys + lane_ % 16) * value_pitch + lane_ / 16 * 16;
#pragma unroll
    for (int group = 0; group < warp_keys / 8; group += 2) {
      const f32 *first = weights[group], *second = weights[group + 1];
      const uint4 a = {pack_pair<Half>(first[0], first[1]), pack_pair<Half>(first[2], first[3]),
                       pack_pair<Half>(second[0], second[1]), pack_pair<Half>(second[2], second[3])};
#pragma unroll
      for (int i = 0; i < output_steps; ++i) {
        const uint4 values = load_matrices_transposed(from + 8 * group * value_pitch + 32 * i);
        mma_16x8x16<Half>(outputs_[2 * i], a, values.x, values.y);
        mma_16x8x16<Half>(outputs_[2 * i + 1], a, values.z, values.w);
      }
    }
  }

  // The first warp of each row of warps takes in the others' results.
  DEVICE void merge() {
    constexpr int groups = 2 * output_steps;
    const auto place = [&](int warp, int group) {
      return reinterpret_cast<float4*>(shared_) +
             ((query_warp_ * (key_warps - 1) + warp - 1) * (groups + 1) + group) * 32 + lane_;
    };
    __syncthreads();  // the tiles' memory is used again
    if (key_warp_ > 0) {
      *place(key_warp_, groups) = {tops_[0], tops_[1], totals_[0], totals_[1]};
#pragma unroll
      for (int i = 0; i < groups; ++i)
        *place(key_warp_, i) = {outputs_[i][0], outputs_[i][1], outputs_[i][2], outputs_[i][3]};
    }
    __syncthreads();
    if (key_warp_ > 0) return;
    float4 others[key_warps];
    f32 upper = tops_[0], lower = tops_[1];
#pragma unroll
    for (int warp = 1; warp < key_warps; ++warp) {
      others[warp] = *place(warp, groups);
      upper = fmaxf(upper, others[warp].x), lower = fmaxf(lower, others[warp].y);
    }
    raise_top(0, upper), raise_top(1, lower);
#pragma unroll
    for (int warp = 1; warp < key_warps; ++warp) {
      const f32 first = weight(others[warp].x, upper), second = weight(others[warp].y, lower);
      totals_[0] += others[warp].z * first, totals_[1] += others[warp].w * second;
#pragma unroll
      for (int i = 0; i < groups; ++i) {
        const float4 f = *place(warp, i);
        outputs_[i][0] += f.x * first, outputs_[i][1] += f.y * first, outputs_[i][2] += f.z * second,
            outputs_[i][3] += f.w * second;
      }
    }
  }

  DEVICE void write() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (query(half) >= step_.queries()) continue;
      const f32 scale = Step::zero_masked_rows && totals_[half] == 0 ? 0 : __fdividef(1, totals_[half]);
      const int row = (batch_ * step_.queries() + query(half)) * step_.heads() + head_;
#pragma unroll
      for (int group = 0; group < Step::value_size / 8; ++group) {
        const int column = 8 * group + lane_ % 4 * 2;
        typename Step::EpilogueData data;
        step_.epilogue_weights(data, row, column);
        step_.epilogue_inputs(data, row, column);
        step_.store(row, column,
                    step_.epilogue(data, Vector<f32, 2>{outputs_[group][2 * half] * scale,
                                                        outputs_[group][2 * half + 1] * scale}));
      }
    }
  }

  const Step& step_;
  char* const shared_;
  const u32 lane_ = threadIdx.x % 32, query_warp_ = threadIdx.x / 32 / key_warps,
            key_warp_ = threadIdx.x / 32 % key_warps;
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
