// Values that cross threads: reductions, changes of layout and slices.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// Writes a tile to the scratch memory, where the whole team can then read it.
void share(ThreadCode& t, Value tile);
void lower(ThreadCode& t, tile::ReduceOp reduce);
void lower(ThreadCode& t, tile::ConvertOp convert);
void lower(ThreadCode& t, tile::SliceOp slice);

}  // namespace kiln::compiler
