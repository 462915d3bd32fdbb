// The kernel's frame: its start and end, and a branch for each role.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// Builds it before `kernel`, which stays.
thread::KernelOp lower_kernel(tile::KernelOp kernel);

}  // namespace kiln::compiler
