// Tiles whose loops are longer or shorter by their place, as under a causal mask.
#pragma once

#include "compiler/analysis/scalars.h"

namespace kiln::compiler {

/// Whether a tile's place along an axis sets `bound`.
inline bool follows_place(Value bound, tile::TilesOp domain, unsigned axis) {
  return depends_on(bound, [&](Value value) { return value == domain.getBody()->getArgument(axis); });
}

/// Whether that place sets the end of a loop but not its start.
inline bool grows_along(tile::TilesOp domain, unsigned axis) {
  return llvm::any_of(collect<scf::ForOp>(domain), [&](scf::ForOp loop) {
    return follows_place(loop.getUpperBound(), domain, axis) &&
           !follows_place(loop.getLowerBound(), domain, axis);
  });
}

/// Whether the place along the last axis moves one end of a loop, and nothing else makes tiles differ. A tile
/// and its mirror image then take as long as any other such pair.
inline bool is_triangular(tile::TilesOp domain) {
  const unsigned last = domain.getAxes().size() - 1;
  const auto is_irregular = [&](Value value) {
    return llvm::isa_and_present<tile::LoadOp>(value.getDefiningOp()) ||
           llvm::is_contained(domain.getBody()->getArguments().drop_back(), value);
  };
  bool slopes = false;
  for (scf::ForOp loop : collect<scf::ForOp>(domain)) {
    if (depends_on(loop.getInductionVar(), is_irregular)) return false;
    slopes |= follows_place(loop.getLowerBound(), domain, last) !=
              follows_place(loop.getUpperBound(), domain, last);
  }
  return slopes && isa<tile::KernelOp>(domain->getParentOp()) &&
         llvm::all_of(domain.getExtents(), [](Value extent) { return formula_of(extent).has_value(); });
}

}  // namespace kiln::compiler
