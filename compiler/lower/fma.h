// Products of fp32 operands, on the CUDA cores.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void lower_fma(ThreadCode& t, tile::MmaOp mma);

}  // namespace kiln::compiler
