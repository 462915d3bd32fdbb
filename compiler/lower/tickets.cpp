#include "compiler/lower/tickets.h"

namespace kiln::compiler::tickets {

const Wrapper worker_memory{"worker_memory", R"(__device__ __forceinline__ int* worker_memory(int offset) {
  extern __shared__ __align__(1024) unsigned char kiln_worker_memory[];
  return (int*)(kiln_worker_memory + offset);
})"};

const Wrapper draw{"draw_ticket",
                   R"(// Also a barrier. The shuffle tells the compiler that a warp agrees on the ticket.
__device__ __forceinline__ int draw_ticket(unsigned* counters, int* slot) {
  if (threadIdx.x == blockDim.x - 1) *slot = atomicAdd(counters + 1, 1);
  __syncthreads();
  return __shfl_sync(0xffffffff, *slot, 0);
})"};

const Wrapper signal = statement("signal_done", "unsigned* counter",
                                 "red.release.gpu.global.add.u32 [%0], 1;", R"("l"(counter) )", {});

const Wrapper await{"await_count",
                    R"(__device__ __forceinline__ void await_count(unsigned* counter, int count) {
  int seen;
  do {
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  } while (seen < count);
})"};

const Wrapper leave{
    "leave_launch",
    R"(// The count of those that have left wraps to zero, and the last clears the other counters.
__device__ __forceinline__ void leave_launch(unsigned* counters, int count) {
  unsigned before = gridDim.x;
  if (threadIdx.x == 0)
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(counters), "r"(gridDim.x - 1) : "memory");
  if (!__syncthreads_or(before == gridDim.x - 1)) return;
#pragma unroll 1
  for (int i = 1 + threadIdx.x; i < count; i += blockDim.x) counters[i] = 0;
})"};

const Wrapper fence_proxies = statement("fence_all_proxies", "", "fence.proxy.async;", "");

const Wrapper complete_stores = statement("complete_tma_stores", "", "cp.async.bulk.wait_group 0;", "");

const Wrapper invalidate_barriers{"invalidate_barriers",
                                  R"(// The next tile may put anything in their place.
__device__ __forceinline__ void invalidate_barriers(int* first, int count) {
  const int address = (int)__cvta_generic_to_shared(first);
  for (int i = 0; i < count; ++i) asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(address + 8 * i) : "memory");
})",
                                  Feature::tma};

}  // namespace kiln::compiler::tickets
