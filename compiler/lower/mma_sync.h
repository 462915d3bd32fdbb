// MMAs whose operands pass through each warp's registers: `mma.sync`, and plain FMAs for fp32.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void lower_mma_sync(ThreadCode& t, tile::MmaOp mma);
void lower_fma(ThreadCode& t, tile::MmaOp mma);

}  // namespace kiln::compiler
