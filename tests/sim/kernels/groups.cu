// A whole program, with the toolkit's headers and a `main`.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_runtime.h>

#include <vector>

namespace cg = cooperative_groups;

namespace sums {

// Each tile sums its elements. Then the grid meets, and every thread takes the next CTA's first sum.
template <class T, unsigned Tile>
__global__ void rotate(T* x, T* partial) {
  const auto tile = cg::tiled_partition<Tile>(cg::this_thread_block());
  const cg::grid_group grid = cg::this_grid();
  const T sum = cg::reduce(tile, x[grid.thread_rank()], cg::plus<T>());
  if (tile.thread_rank() == 0) partial[grid.thread_rank() / Tile] = sum;
#ifndef RACY
  grid.sync();
#endif
  x[grid.thread_rank()] = partial[(blockIdx.x + 1) % gridDim.x * tile.meta_group_size()];
}

}  // namespace sums

int main() {
  const std::vector<float*> buffers(2);
  sums::rotate<float, 64><<<40, 128>>>(buffers[0], buffers[1]);
}
