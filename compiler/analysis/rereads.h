// Loads that a later loop makes again, as the second pass over a row does.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

struct Reread {
  tile::LoadOp first;
  SmallVector<tile::LoadOp> later;  ///< Of the same elements, in loops over the same range.
};

/// Those of inputs, directly inside loops that follow each other in one block.
SmallVector<Reread> rereads_in(tile::KernelOp kernel);

}  // namespace kiln::compiler
