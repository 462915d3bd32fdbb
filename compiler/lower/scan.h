// Reductions and scans that keep the order of their elements.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void lower(ThreadCode& t, tile::CombineOp combine);

}  // namespace kiln::compiler
