// A persistent, warp-specialized GEMM with tiles of 128 x 64 x 64, in clusters of two that multicast B.
#include "instructions.cuh"

enum class Step {
  nothing,
  cluster_start,
  empty_wait,
  expected_bytes,
  full_wait,
  phase,
  wgmma_fence,
  early_release,
  last_wait,
  store_wait,
  proxy_fence,
  warp_sync,
  last_store_wait,
  cluster_end,
  registers,
  reserved_bit
};

constexpr u32 stages = 3, a_bytes = 128 * 128, b_bytes = 64 * 128, slot_bytes = a_bytes + b_bytes;
constexpr u32 staging = stages * slot_bytes, barriers = staging + 128 * 64 * 4;

extern "C" __global__ void __launch_bounds__(384) __cluster_dims__(2)
    kernel(const __grid_constant__ Map a, const __grid_constant__ Map b, const __grid_constant__ Map c, int m,
           int n, int k) {
  extern __shared__ __align__(1024) char memory[];
  const u32 base = shared_address(memory), full = base + barriers, empty = full + 8 * stages;
  const u32 rank = cluster_rank(), warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (threadIdx.x == 0) {
    for (u32 slot = 0; slot < stages; ++slot) {
      init(full + 8 * slot, 1);
      init(empty + 8 * slot, 16);
    }
    BARE("fence.mbarrier_init.release.cluster;");
  }
  if (BROKEN(cluster_start))
    __syncthreads();
  else
    cluster_sync();
  const int across = (n + 63) / 64, tiles = (m + 255) / 256 * across;
  u32 turn = 0;
  if (warp < 4) {
    // role: producer
    BARE("setmaxnreg.dec.sync.aligned.u32 40;");
    for (int tile = blockIdx.x / 2; tile < tiles && threadIdx.x == 0; tile += gridDim.x / 2) {
      for (int x = 0; x < k; x += 64, ++turn) {
        const u32 slot = turn % stages, to = base + slot * slot_bytes, signal = full + 8 * slot;
        if (!BROKEN(empty_wait)) wait(empty + 8 * slot, turn / stages % 2 ^ 1);
        expect(signal, BROKEN(expected_bytes) ? a_bytes : slot_bytes);
        // gemm.cpp:8
        PTX(TMA_LOAD " [%0], [%1, {%2, %3}], [%4];" ::TMA_OPERANDS(to, a, x, tile / across * 256 + rank * 128,
                                                                   signal));
        PTX(TMA_LOAD ".multicast::cluster [%0], [%1, {%2, %3}], [%4], 3;" ::TMA_OPERANDS(
            to + a_bytes + rank * b_bytes / 2, b, x, tile % across * 64 + rank * 32, signal));
      }
    }
  } else {
    // role: consumer
    PTX("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(BROKEN(registers) ? 240 : 232));
    const auto release = [&](u32 used) {
      if (lane < 2) arrive(in_rank(empty + 8 * (used % stages), lane));
    };
    for (int tile = blockIdx.x / 2; tile < tiles; tile += gridDim.x / 2) {
      float sum[32] = {};
      for (int x = 0; x < k; x += 64, ++turn) {
        const u32 from = base + turn % stages * slot_bytes;
        if (!BROKEN(full_wait)) wait(full + 8 * (turn % stages), turn / stages % 2 ^ BROKEN(phase));
        if (!BROKEN(wgmma_fence)) BARE("wgmma.fence.sync.aligned;");
        const u64 swizzled = u64{1} << 62 | u64{BROKEN(reserved_bit)} << 46;
        // gemm.cpp:9
        for (u32 byte = 0; byte < 128; byte += 32) {
          PTX("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 " LIST_OF_32
              ", %32, %33, 1, 1, 1, 0, 0;" : THIRTY_TWO(
                  "+f", sum) : "l"(swizzled | descriptor(from + (warp / 4 - 1) * 64 * 128 + byte)),
              "l"(swizzled | descriptor(from + a_bytes + byte)));
        }
        BARE("wgmma.commit_group.sync.aligned;");
        if (!BROKEN(early_release)) BARE("wgmma.wait_group.sync.aligned 1;");
        if (x > 0) release(turn - 1);
      }
      if (!BROKEN(last_wait)) PTX("wgmma.wait_group.sync.aligned 0;" : THIRTY_TWO("+f", sum) :);
      // gemm.cpp:10
      if (lane == 0 && !BROKEN(store_wait)) BARE("cp.async.bulk.wait_group.read 0;");
      __syncwarp();
      float* rows = reinterpret_cast<float*>(memory + staging) + (warp - 4) * 16 * 64;
      for (int i = 0; i < 32; ++i)
        rows[(lane / 4 + i / 2 % 2 * 8) * 64 + i / 4 * 8 + lane % 4 * 2 + i % 2] = sum[i];
      release(turn - 1);
      if (!BROKEN(proxy_fence)) BARE("fence.proxy.async.shared::cta;");
      if (!BROKEN(warp_sync)) __syncwarp();
      if (lane == 0) {
        PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%2, %3}], [%0];" ::TMA_OPERANDS(
            shared_address(rows), c, tile % across * 64, tile / across * 256 + rank * 128 + (warp - 4) * 16,
            0));
        BARE("cp.async.bulk.commit_group;");
      }
    }
    if (lane == 0 && !BROKEN(last_store_wait)) BARE("cp.async.bulk.wait_group.read 0;");
  }
  if (!BROKEN(cluster_end)) cluster_sync();
}
