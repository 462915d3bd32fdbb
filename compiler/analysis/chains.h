// Loops such as attention's, in which one MMA's result passes through math into another's left operand.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

struct Chain {
  tile::MmaOp early;
  tile::MmaOp late;
  /// `late`, and the math on its accumulator, in program order. Nothing else in the loop depends on these.
  SmallVector<Operation*> tail;
};

std::optional<Chain> chain_of(scf::ForOp loop);

/// The MMAs through which a loop's variable passes, if nothing else touches it.
SmallVector<tile::MmaOp> sum_of_mmas(scf::ForOp loop, unsigned index);

/// The innermost loop that holds all MMAs of the kernel, if it loads all their operands, and its warps need
/// not meet in it.
scf::ForOp loop_of_mmas(tile::KernelOp kernel);

}  // namespace kiln::compiler
