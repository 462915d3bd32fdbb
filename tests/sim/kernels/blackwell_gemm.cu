// A GEMM with 128 x 128 x 64 for each of CTAS CTAs, two accumulators, and tiles from cluster launch control.
#include "instructions.cuh"

enum class Step {
  nothing,
  empty_wait,
  drained_wait,
  mma_fence,
  commit_wait,
  epilogue_fence,
  load_wait,
  release_fence,
  lanes,
  first_step,
  response_fence,
  stop,
  last_sync,
  deallocation,
  version,
  shape,
  columns
};

#define TEXT(x) #x
#define GROUP_OF(x) ".cta_group::" TEXT(x)
#define GROUP GROUP_OF(CTAS)

constexpr u32 stages = 3, a_bytes = 128 * 128, slot_bytes = a_bytes + 128 * 128 / CTAS;

struct Barriers {
  ulonglong2 response;
  u64 full[stages], empty[stages], filled[2], drained[2], answered, heard;
  u32 accumulator;
};

__device__ inline void commit(u64& barrier) {
  PTX("tcgen05.commit" GROUP ".mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], %1;" ::"r"(
          shared_address(&barrier)),
      "h"(static_cast<unsigned short>((1 << CTAS) - 1)));
}

/// The next tile of this cluster, or -1.
__device__ inline int next_tile(Barriers& s, u32 round) {
  wait(shared_address(&s.answered), round % 2);
  int cta = -CTAS;
  PTX("{ .reg .b128 r; .reg .pred p; ld.shared.b128 r, [%1]; "
      "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, r;"
      "@p clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %0, r; }" : "+r"(cta) : "r"(
          shared_address(&s.response)));
  if (!BROKEN(response_fence)) BARE("fence.proxy.async.shared::cta;");
  arrive(in_rank(shared_address(&s.heard), 0));
  return cta / CTAS;
}

__device__ inline void request_tile(Barriers& s, u32 round) {
  wait(shared_address(&s.heard), round % 2 ^ 1);
  for (u32 rank = 0; rank < CTAS; ++rank) expect(in_rank(shared_address(&s.answered), rank), 16);
  PTX("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.multicast::cluster::"
      "all.b128 [%0], [%1];" ::"r"(shared_address(&s.response)),
      "r"(shared_address(&s.answered)));
}

extern "C" __global__ void __launch_bounds__(192) __cluster_dims__(CTAS)
    kernel(const __grid_constant__ Map a, const __grid_constant__ Map b, float* c, int m, int n, int k) {
  extern __shared__ __align__(1024) char memory[];
  __shared__ Barriers s;
  const u32 base = shared_address(memory), rank = cluster_rank(), warp = threadIdx.x / 32;
  if (threadIdx.x == 0) {
    for (u32 i = 0; i < stages; ++i)
      init(shared_address(&s.full[i]), 1), init(shared_address(&s.empty[i]), 1);
    for (u32 i = 0; i < 2; ++i)
      init(shared_address(&s.filled[i]), 1), init(shared_address(&s.drained[i]), 128 * CTAS);
    init(shared_address(&s.answered), 1);
    init(shared_address(&s.heard), 129 * CTAS + 1);
  }
  constexpr u32 columns = BROKEN(columns) ? 128 : 256;
  if (warp == 5)
    PTX("tcgen05.alloc" GROUP ".sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(shared_address(&s.accumulator)),
        "n"(columns));
  cluster_sync();
  const int across = (n + 127) / 128;
  u32 turn = 0, round = 0;
  if (threadIdx.x == 128) {
    // role: load
    for (int tile = blockIdx.x / CTAS; tile >= 0; tile = next_tile(s, round++)) {
      if (rank == 0) request_tile(s, round);
      for (int x = 0; x < k; x += 64, ++turn) {
        const u32 slot = turn % stages, to = base + slot * slot_bytes,
                  signal = in_rank(shared_address(&s.full[slot]), 0);
        if (!BROKEN(empty_wait)) wait(shared_address(&s.empty[slot]), turn / stages % 2 ^ 1);
        if (rank == 0) expect(signal, CTAS * slot_bytes);
        PTX(TMA_LOAD GROUP " [%0], [%1, {%2, %3}], [%4];" ::TMA_OPERANDS(
            to, a, x, (tile / across * CTAS + rank) * 128, signal));
        PTX(TMA_LOAD GROUP " [%0], [%1, {%2, %3}], [%4];" ::TMA_OPERANDS(
            to + a_bytes, b, x, tile % across * 128 + rank * 64, signal));
      }
    }
    if (BROKEN(stop) && rank == 0) request_tile(s, round);
  } else if (threadIdx.x == 160 && rank == 0) {
    // role: mma
    constexpr u32 shape =
        1 << 4 | 1 << 7 | 1 << 10 | 128 / 8 << 17 | (BROKEN(shape) ? 96 : 128 * CTAS) / 16 << 24;
    constexpr u64 swizzled = u64{2} << 61 | u64{!BROKEN(version)} << 46;
    for (int tile = 0; tile >= 0; tile = next_tile(s, round++)) {
      if (!BROKEN(drained_wait)) wait(shared_address(&s.drained[round % 2]), round / 2 % 2 ^ 1);
      if (!BROKEN(mma_fence)) BARE("tcgen05.fence::after_thread_sync;");
      for (int x = 0; x < k; x += 64, ++turn) {
        const u32 from = base + turn % stages * slot_bytes;
        wait(shared_address(&s.full[turn % stages]), turn / stages % 2);
        for (u32 byte = 0; byte < 128; byte += 32) {
          PTX("{ .reg .pred p; setp.ne.b32 p, %4, 0; tcgen05.mma" GROUP
              ".kind::f16 [%0], %1, %2, %3, p; }" ::"r"(s.accumulator + round % 2 * 128),
              "l"(swizzled | descriptor(from + byte)), "l"(swizzled | descriptor(from + a_bytes + byte)),
              "r"(shape), "r"(x + byte + BROKEN(first_step)));
        }
        commit(s.empty[turn % stages]);
      }
      commit(s.filled[round % 2]);
    }
  } else if (warp < 4) {
    // role: epilogue
    for (int tile = blockIdx.x / CTAS; tile >= 0;) {
      // Taking the next tile first leaves only `drained` to hold the MMAs back.
      const int next = next_tile(s, round);
      if (!BROKEN(commit_wait) || round == 0) wait(shared_address(&s.filled[round % 2]), round / 2 % 2);
      if (!BROKEN(epilogue_fence)) BARE("tcgen05.fence::after_thread_sync;");
      const int row = (tile / across * CTAS + rank) * 128 + threadIdx.x;
      for (int first = 0; first < 128; first += 32) {
        float sum[32];
        PTX("tcgen05.ld.sync.aligned.32x32b.x32.b32 " LIST_OF_32 ", [%32];" : THIRTY_TWO("=f", sum) : "r"(
            s.accumulator + (BROKEN(lanes) ? 0 : warp * 32 << 16) + round % 2 * 128 + first));
        if (!BROKEN(load_wait)) BARE("tcgen05.wait::ld.sync.aligned;");
        for (int i = 0, column = tile % across * 128 + first; i < 32; ++i, ++column) {
          if (row < m && column < n) c[row * n + column] = sum[i];
        }
      }
      if (!BROKEN(release_fence)) BARE("tcgen05.fence::before_thread_sync;");
      arrive(in_rank(shared_address(&s.drained[round++ % 2]), 0));
      tile = next;
    }
  }
  __syncwarp();
  if (!BROKEN(last_sync)) cluster_sync();
  if (warp == 5 && !BROKEN(deallocation))
    PTX("tcgen05.dealloc" GROUP ".sync.aligned.b32 %0, %1;" ::"r"(s.accumulator), "n"(columns));
}
