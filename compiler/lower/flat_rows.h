// Short rows are no whole vectors, but where they lie end to end, a tile of them is one run of memory. The
// team moves that run in vectors, through its scratch memory. Any other tile goes there an element at a time.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void lower_flat_load(ThreadCode& t, tile::LoadOp load);
void lower_flat_store(ThreadCode& t, tile::StoreOp store);

}  // namespace kiln::compiler
