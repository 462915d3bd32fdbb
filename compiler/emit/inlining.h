// Decides which values are printed inside their user, and which get a variable.
//
//   %0 = arith.muli %row, %c8         const int offset = row * 8 + lane;
//   %1 = arith.addi %0, %lane    =>   store(p + offset, load(q + offset));
#pragma once

#include "compiler/dialect/dialects.h"

namespace kiln::compiler {

/// Whether the operation gives a value and changes nothing.
bool is_expression(Operation* op);

/// The expressions of `kernel` that need no statement of their own.
llvm::DenseSet<Operation*> find_inlined(thread::KernelOp kernel);

}  // namespace kiln::compiler
