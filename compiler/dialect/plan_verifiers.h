#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

/// Whether the parts of a kernel's plan agree with each other.
mlir::LogicalResult verify_plan(tile::KernelOp kernel);

}  // namespace kiln::compiler
