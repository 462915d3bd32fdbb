// Stores that fill each other's gaps, as `y(m, 2 * n)` and `y(m, 2 * n + 1)` do. Together they write whole
// vectors.
#pragma once

#include "compiler/analysis/access.h"

namespace kiln::compiler {

struct Interleaving {
  SmallVector<tile::StoreOp> stores;  ///< By their place in memory.
  tile::StoreOp last;                 ///< In their block. The others can wait until then.
  TensorAccess access;                ///< That of the first in memory, without its mask.
  StringAttr axis;
  Value coordinates;  ///< If they are masked, they store only where these lie below `end`.
  Value end;
  int alignment = 1;  ///< Bytes that divide the address at which each row starts.
};

std::vector<Interleaving> interleavings_in(tile::KernelOp kernel);

}  // namespace kiln::compiler
