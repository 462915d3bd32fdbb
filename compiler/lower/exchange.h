// Values that cross threads: reductions, changes of layout and slices.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// Where the scratch memory holds the element `at` of a tile of `type`, as a thread with `layout` sees it.
/// Along `axis`, the coordinate is `place` instead.
Int scratch_address(ThreadCode& t, Type type, const Layout& layout, const Registers& at, StringRef axis,
                    const Int& place);
inline Int scratch_address(ThreadCode& t, Type type, const Registers& at) {
  return scratch_address(t, type, layout_of(type), at, {}, 0);
}
/// Reads a tile from the scratch memory, which is then free.
void collect_shared(ThreadCode& t, Type type, Value array);
/// Writes a tile to the scratch memory, where the whole team can then read it.
void share(ThreadCode& t, Value tile);
void lower(ThreadCode& t, tile::ReduceOp reduce);
void lower(ThreadCode& t, tile::ConvertOp convert);
void lower(ThreadCode& t, tile::SliceOp slice);

}  // namespace kiln::compiler
