// Which loops can be split, and how their parts join.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

struct SplittableLoop {
  scf::ForOp loop;
  tile::MergeOp declared;
  /// Without a declared merge: add, minimum or maximum for each carried value.
  SmallVector<MathFunction> inferred;
};

/// Whether the host can work out the number of tiles.
bool is_counted_at_launch(tile::TilesOp domain);

/// The reduction directly inside the loop over tiles. Throws `UserError` at the user's line if there is none
/// that can be split.
SplittableLoop splittable_loop(tile::TilesOp domain);

/// Without an MMA, hundreds of CTAs may share a tile. If the loop reduces a tile along its own axis for each
/// of its results, their pieces are joined in the same way: these are the types of those tiles. Otherwise
/// none.
SmallVector<Type> stacked_types(const SplittableLoop& reduction);

/// How the CTAs of a cluster share one tile. Each does whatever is not listed here.
struct SharedWork {
  SmallVector<SplittableLoop> reductions;
  SmallVector<scf::ForOp> sweeps;   ///< Loops whose iterations store to different elements.
  SmallVector<Operation*> singles;  ///< Other effects, which one CTA has.

  [[nodiscard]] bool all_receive() const { return reductions.size() > 1 || !sweeps.empty(); }
};

/// Throws `UserError` at the user's line if they cannot.
SharedWork shared_work(tile::TilesOp domain);

}  // namespace kiln::compiler
