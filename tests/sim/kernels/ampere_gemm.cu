// A double-buffered GEMM with tiles of 64 x 64 x 32: cp.async, ldmatrix and mma.sync. K is a multiple of 8.
#include "instructions.cuh"

enum class Step { nothing, copy_wait, barrier, reuse_barrier };

extern "C" __global__ void __launch_bounds__(128)
    kernel(const short* a, const short* b, float* c, int m, int n, int k) {
  __shared__ __align__(16) short tiles[2][128][32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const auto fetch = [&](int x) {
    for (int piece = threadIdx.x; piece < 512; piece += 128) {
      const int row = piece / 4, depth = x + piece % 4 * 8;
      const int index = row < 64 ? blockIdx.y * 64 + row : blockIdx.x * 64 + row - 64;
      const bool inside = index < (row < 64 ? m : n) && depth < k;
      PTX("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
              shared_address(&tiles[x / 32 % 2][row][piece % 4 * 8])),
          "l"((row < 64 ? a : b) + index * k + depth), "r"(inside ? 16 : 0));
    }
    BARE("cp.async.commit_group;");
  };
  const auto load = [&](u32(&r)[4], const short* row) {
    PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : FOUR(
        "=r", r, 0) : "r"(shared_address(row)));
  };
  float sum[8][4] = {};
  fetch(0);
  for (int x = 0; x < k; x += 32) {
    fetch(x + 32);
    if (!BROKEN(copy_wait)) BARE("cp.async.wait_group 1;");
    if (!BROKEN(barrier)) __syncthreads();
    for (int depth = 0; depth < 32; depth += 16) {
      u32 left[4], right[4];
      load(left, &tiles[x / 32 % 2][warp * 16 + lane % 16][depth + lane / 16 * 8]);
      for (int j = 0; j < 8; ++j) {
        if (j % 2 == 0) load(right, &tiles[x / 32 % 2][64 + j * 8 + lane % 16][depth + lane / 16 * 8]);
        asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
            "{%0,%1,%2,%3};"
            : FOUR("+f", sum[j], 0)
            : FOUR("r", left, 0), "r"(right[j % 2]), "r"(right[j % 2 + 2]));
      }
    }
    if (!BROKEN(reuse_barrier)) __syncthreads();
  }
  for (int i = 0; i < 32; ++i) {
    const int row = blockIdx.y * 64 + warp * 16 + lane / 4 + i / 2 % 2 * 8,
              column = blockIdx.x * 64 + i / 4 * 8 + lane % 4 * 2 + i % 2;
    if (row < m && column < n) c[row * n + column] = sum[i / 4][i % 4];
  }
}
