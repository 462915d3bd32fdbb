// Which loop can be split, and how its parts join.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

struct SplittableLoop {
  scf::ForOp loop;
  tile::MergeOp declared;
  /// Without a declared merge: add, minimum or maximum for each carried value.
  SmallVector<MathFunction> inferred;
};

/// The reduction directly inside the loop over tiles. Throws `UserError` at the user's line if there is none
/// that can be split.
SplittableLoop splittable_loop(tile::TilesOp domain);

}  // namespace kiln::compiler
