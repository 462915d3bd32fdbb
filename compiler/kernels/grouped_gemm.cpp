// c = a b[g] for each group g of rows. The device reads how many rows each group has.
//   kiln run grouped_gemm.cpp a=256x256 b=3x256x256 rows=3 c=256x256 rows.dtype=int32
#include <kiln/kiln.h>

using namespace kiln;

constexpr int block = 128;

/// fp8 operands may have scales: one for each 1x128 of a, and one for each 128x128 of b.
void multiply_groups(In a, In b, In rows, const In* a_scale, const In* b_scale, Out c) {
  Tile first = 0;
  for (auto g : each(b.size(0))) {
    const Tile count = max(0, min(rows(g), a.size(0) - first));
    for (auto [m, n] : tiles(count, c.size(1))) {
      Tile acc = zeros({m, n}, fp32);
      if (a_scale == nullptr) {
        for (auto k : reduction(a.size(1))) acc = mma(a(first + m, k), b(g, k, n), acc);
      } else {
        for (auto k : reduction(a.size(1)).by(block)) {
          const Tile scale =
              (*a_scale)(first + m, k.first() / block) * (*b_scale)(g, k.first() / block, n / block);
          acc += mma(a(first + m, k), b(g, k, n)) * scale;
        }
      }
      c(first + m, n) = acc;
    }
    first = first + count;
  }
}

void grouped_gemm(In a, In b, In rows, Out c) { multiply_groups(a, b, rows, nullptr, nullptr, c); }
