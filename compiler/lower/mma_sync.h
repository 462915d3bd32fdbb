// `mma.sync`, whose operands pass through each warp's registers.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void lower_mma_sync(ThreadCode& t, tile::MmaOp mma);

}  // namespace kiln::compiler
