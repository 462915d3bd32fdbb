// D = A B + 1 through `wmma` in each type. A and B are 32 x 32, and so is each of the results in `d`.
#include <cuda_bf16.h>
#include <mma.h>

#include <type_traits>

using namespace nvcuda::wmma;

template <int M, int N, int K, class In, class Out, class Layout, class Stored = In>
__device__ void product(const float* a, const float* b, float*& d) {
  constexpr bool rows = std::is_same_v<Layout, row_major>;
  __shared__ __align__(32) Stored left[1024], right[1024];
  __shared__ __align__(32) Out sums[1024];
  for (int i = threadIdx.x; i < 1024; i += 32) {
    const int from = rows ? i : i % 32 * 32 + i / 32;
    left[i] = Stored(a[from]);
    right[i] = Stored(b[from]);
    sums[i] = Out(1.0F);
  }
  __syncwarp();
  const auto at = [](int row, int column) { return rows ? row * 32 + column : column * 32 + row; };
  for (int tile = 0; tile < 1024 / (M * N); ++tile) {
    const int m = tile / (32 / N) * M, n = tile % (32 / N) * N;
    fragment<matrix_a, M, N, K, In, Layout> x;
    fragment<matrix_b, M, N, K, In, Layout> y;
    fragment<accumulator, M, N, K, Out> z;
    load_matrix_sync(z, sums + at(m, n), 32, rows ? mem_row_major : mem_col_major);
    for (int k = 0; k < 32; k += K) {
      load_matrix_sync(x, left + at(m, k), 32);
      load_matrix_sync(y, right + at(k, n), 32);
      mma_sync(z, x, y, z);
    }
    store_matrix_sync(sums + at(m, n), z, 32, rows ? mem_row_major : mem_col_major);
  }
  for (int i = threadIdx.x; i < 1024; i += 32) d[i] = float(sums[at(i / 32, i % 32)]);
  d += 1024;
}

__global__ void products(const float* a, const float* b, float* d) {
  product<16, 16, 16, half, float, row_major>(a, b, d);
  product<8, 32, 16, half, half, col_major>(a, b, d);
  product<32, 8, 16, __nv_bfloat16, float, col_major>(a, b, d);
  product<16, 16, 8, precision::tf32, float, row_major, float>(a, b, d);
  product<16, 16, 16, signed char, int, col_major>(a, b, d);
  product<8, 8, 4, double, double, row_major>(a, b, d);
}
