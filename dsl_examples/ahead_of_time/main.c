// Launches a kernel that was built ahead of time. Neither Kiln nor NVRTC is needed where this runs.
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "linear.h"

enum { M = 300, N = 264, K = 200 };

// A bf16 is the upper half of a float.
static void* filled(size_t count, uint16_t bits) {
  static uint16_t host[M * N];
  void* memory = NULL;
  for (size_t i = 0; i < count; ++i) host[i] = bits;
  if (cudaMalloc(&memory, 2 * count) == cudaSuccess)
    cudaMemcpy(memory, host, 2 * count, cudaMemcpyHostToDevice);
  return memory;
}

int main(void) {
  const uint16_t one = 0x3f80, two_hundred_and_one = 0x4349;
  cudaStream_t stream = NULL;
  if (cudaStreamCreate(&stream) != cudaSuccess) {
    fprintf(stderr, "this example needs a GPU\n");
    return 2;
  }
  const kiln_tensor x = {filled(M * K, one), KILN_BF16, 2, {M, K}, {K, 1}};
  const kiln_tensor w = {filled(N * K, one), KILN_BF16, 2, {N, K}, {K, 1}};
  const kiln_tensor bias = {filled(N, one), KILN_BF16, 1, {N}, {1}};
  const kiln_tensor y = {filled(M * N, 0), KILN_BF16, 2, {M, N}, {N, 1}};

  size_t bytes = 0;
  void* workspace = NULL;
  if (linear_workspace(&x, &w, &bias, &y, &bytes) == KILN_OK && bytes > 0) cudaMalloc(&workspace, bytes);
  if (linear_launch(&x, &w, &bias, &y, workspace, bytes, stream) != KILN_OK) {
    fprintf(stderr, "%s\n", linear_error());
    return 2;
  }

  static uint16_t result[M * N];
  cudaMemcpy(result, y.data, sizeof result, cudaMemcpyDeviceToHost);
  int wrong = 0;
  for (int i = 0; i < M * N; ++i) wrong += result[i] != two_hundred_and_one;
  printf("%d of %d elements are wrong\n", wrong, M * N);
  return wrong != 0;
}
