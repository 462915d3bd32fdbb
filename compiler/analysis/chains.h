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

/// The last step of the math that adds an MMA's result to its loop's variable, if it starts from zero and
/// nothing else sees it.
tile::MapOp promotion_of(tile::MmaOp mma);

/// The same for a wgmma with layouts, if its result is so large that it is made and added in parts.
tile::MapOp promotion_in_parts(tile::MmaOp mma);
/// Whether each of those parts is made while the last is added.
bool is_streamed(tile::MmaOp mma);

/// The innermost loop that holds all MMAs of the kernel, if it loads all their operands, and its warps need
/// not meet in it.
scf::ForOp loop_of_mmas(tile::KernelOp kernel);

}  // namespace kiln::compiler
