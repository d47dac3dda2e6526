// Hopper's instructions: barriers in shared memory, clusters, the tensor memory accelerator (TMA) and warpgroups.
#pragma once
#include "mma.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// Passing the index through a shuffle tells ptxas that a branch on it is uniform.
DEVICE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
DEVICE bool elect_one() {
  u32 chosen;
  asm volatile("{.reg .pred p; elect.sync _|p, ~0; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
  return chosen;
}
DEVICE void named_arrive(int id, int threads) { asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
DEVICE void named_sync(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
template <int N>
DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(N));
}
template <int N>
DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(N));
}

// ---- Barriers in shared memory, 8 bytes each ----

DEVICE void barrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
DEVICE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }
DEVICE void arrive_expecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
// Waits for the end of the phase with this parity. On a fresh barrier, parity 1 counts as ended.
DEVICE void barrier_wait(u32 barrier, int parity) {
  asm volatile(
      "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// ---- Clusters. Every warp that arrives at the cluster's barrier must also wait there, or the kernel hangs. ----

DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
DEVICE u32 in_block(u32 address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
DEVICE void arrive_remote(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}
DEVICE void store_remote(u32 address, float4 f, u32 barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(address),
      "f"(f.x), "f"(f.y), "f"(f.z), "f"(f.w), "r"(barrier)
      : "memory");
}
DEVICE float4 load_shared(u32 address) {
  float4 f;
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(f.x), "=f"(f.y), "=f"(f.z), "=f"(f.w)
               : "r"(address)
               : "memory");
  return f;
}

// ---- TMA. Each load counts its bytes at a barrier, and gives zeros for what lies outside the tensor. ----

DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }
// `ToBoth` writes to the same place, and counts at the same barrier, in both blocks of a cluster of two.
template <bool ToBoth>
DEVICE void load_bytes(u32 to, const void* from, int bytes, u32 barrier) {
  if constexpr (ToBoth) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1], %2, [%3], %4;" ::"r"(to),
        "l"(from), "r"(bytes), "r"(barrier), "h"(u16(0b11))
        : "memory");
  } else {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
  }
}
DEVICE void load_tile(u32 to, const TensorMap& map, int row, int column, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          to),
      "l"(&map), "r"(column), "r"(row), "r"(barrier)
      : "memory");
}
// One tap of consecutive windows of an image, the first of which has its corner at `corner`: x, y and the image.
DEVICE void load_windows(u32 to, const TensorMap& map, int3 corner, u16 tap_x, u16 tap_y, int channel, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(barrier), "h"(tap_x), "h"(tap_y)
      : "memory");
}

// ---- Warpgroup products. The instruction itself names every accumulator, so it is generated. ----

// A swizzled tile, at a multiple of 1,024 bytes, from a step of K on.
DEVICE u64 describe_tile(u32 address, int k_step) {
  constexpr u64 swizzle_128_bytes = 1ull << 62, group_stride = u64(1024 / 16) << 32;
  return swizzle_128_bytes | group_stride | (address % (1 << 18) + 32 * k_step) / 16;
}
// What a thread has written to shared memory is otherwise not visible to them.
DEVICE void publish_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The compiler does not know that wgmma is asynchronous: this keeps uses of the sums on their side of a wait.
template <int Slabs, int Count>
DEVICE void pin(f32 (&sums)[Slabs][Count]) {
#pragma unroll
  for (int i = 0; i < Slabs * Count; ++i) asm volatile("" : "+f"(sums[i / Count][i % Count])::"memory");
}
template <int Count>
DEVICE void pin(uint4 (&fragments)[Count]) {
#pragma unroll
  for (uint4& part : fragments) asm volatile("" : "+r"(part.x), "+r"(part.y), "+r"(part.z), "+r"(part.w));
}
