// The math on the results of a reduction, which never meets a larger tile again.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

/// The operations of that math, in a kernel with no MMA. None stands in a loop along an axis.
SmallVector<Operation*> epilogue_of(tile::KernelOp kernel);

}  // namespace kiln::compiler
