// Hands each operation to its family, and lowers loops and branches. What they carry lives in variables.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void lower_operations(ThreadCode& t, Block& role);

}  // namespace kiln::compiler
