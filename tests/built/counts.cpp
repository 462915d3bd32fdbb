// Counts its tiles. Each round of the first extent uses the round before it twice.
#include <kiln/kiln.h>
using namespace kiln;

const Kernel counts = jit(
    [](InOut total, const Scalar& rows, const Scalar& columns) {
      Tile settled = rows;
      for (int round = 0; round < 300; ++round) settled = max(settled, settled / 2 + 1);
      for ([[maybe_unused]] auto tile : tiles(each(settled), each(columns))) total(0).atomic_add(1);
    },
    "counts(total: fp32[1], rows: int32 = 1, columns: int32 = 1)");
