// Repeats an operation of a loop for another trip.
#pragma once

#include "compiler/passes/passes.h"

namespace kiln::compiler {

/// Clones `op`, and before it those of its inputs that the loop makes and `mapping` lacks.
inline Operation* clone_with_inputs(Builder& builder, Operation* op, scf::ForOp loop,
                                    mlir::IRMapping& mapping) {
  for (const Value input : op->getOperands()) {
    if (!mapping.contains(input) && !loop.isDefinedOutsideOfLoop(input))
      clone_with_inputs(builder, input.getDefiningOp(), loop, mapping);
  }
  return builder.clone(*op, mapping);
}

}  // namespace kiln::compiler
