// c = a b[g] for each group g of rows. The device reads how many rows each group has.
//   kiln run grouped_gemm.cpp a=256x256 b=3x256x256 rows=3 c=256x256 rows.dtype=int32
#include <kiln/kiln.h>

using namespace kiln;

void grouped_gemm(In a, In b, In rows, Out c) {
  Tile first = 0;
  for (auto g : each(b.size(0))) {
    const Tile count = max(0, min(rows(g), a.size(0) - first));
    for (auto [m, n] : tiles(count, c.size(1))) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(a.size(1))) acc = mma(a(first + m, k), b(g, k, n), acc);
      c(first + m, n) = acc;
    }
    first = first + count;
  }
}
