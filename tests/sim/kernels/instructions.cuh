// The PTX that the test kernels share.
using u32 = unsigned;
using u64 = unsigned long long;

struct alignas(128) Map {
  char opaque[128];
};

#define PTX(...) asm volatile(__VA_ARGS__ : "memory")
#define BARE(text) asm volatile(text ::: "memory")

__device__ inline u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ inline u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

__device__ inline u32 in_rank(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

__device__ inline void cluster_sync() { BARE("barrier.cluster.arrive; barrier.cluster.wait;"); }

__device__ inline void init(u32 barrier, u32 count) {
  PTX("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(count));
}

__device__ inline void arrive(u32 barrier) {
  PTX("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier));
}

__device__ inline void expect(u32 barrier, u32 bytes) {
  PTX("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes));
}

__device__ inline void wait(u32 barrier, u32 parity) {
  PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }" ::"r"(
          barrier),
      "r"(parity));
}

#define TMA_LOAD "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define TMA_OPERANDS(to, map, x, y, barrier) "r"(to), "l"(&(map)), "r"(x), "r"(y), "r"(barrier)

/// A K-major tile with rows of 128 swizzled bytes, without the bits that differ between generations.
__device__ inline u64 descriptor(u32 address) {
  return (address & 0x3FFFF) >> 4 | u64{1} << 16 | u64{64} << 32;
}

#define FOUR(constraint, a, i) \
  constraint(a[i]), constraint(a[i + 1]), constraint(a[i + 2]), constraint(a[i + 3])
#define EIGHT(constraint, a, i) FOUR(constraint, a, i), FOUR(constraint, a, i + 4)
#define THIRTY_TWO(constraint, a) \
  EIGHT(constraint, a, 0), EIGHT(constraint, a, 8), EIGHT(constraint, a, 16), EIGHT(constraint, a, 24)
#define LIST_OF_32                                                                                           \
  "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%" \
  "28,%29,%30,%31}"

/// A test defines BREAK as the name of one step, which the kernel then leaves out or gets wrong.
#ifndef BREAK
#define BREAK nothing
#endif
#define BROKEN(step) (Step::BREAK == Step::step)
