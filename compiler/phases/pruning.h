// Reduces statements to the values that they compute.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

inline void prune_inside(Operation* op);

/// Erases `op` if nothing uses its results, even if it stores, and otherwise does the same inside it.
inline void prune(Operation* op) {
  if (op->hasTrait<mlir::OpTrait::IsTerminator>() || isa<tile::AgainOp>(op)) return;
  op->use_empty() ? op->erase() : prune_inside(op);
}

inline void prune_inside(Operation* op) {
  for (mlir::Region& region : op->getRegions()) {
    for (Block& block : region)
      for (Operation& inner : llvm::make_early_inc_range(llvm::reverse(block))) prune(&inner);
  }
}

}  // namespace kiln::compiler
