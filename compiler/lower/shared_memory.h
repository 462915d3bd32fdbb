// Filling swizzled buffers in shared memory, from registers or from global memory.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// Registers [first, first + count) along an axis.
struct Window {
  const AxisLayout* axis = nullptr;
  Int first;
  int count = 0;
};

void write_shared(ThreadCode& t, Value tile, const Int& address, const SharedLayout& layout,
                  const Window& rows, const Window& columns);
Wrapper copy_async(int bytes);
void lower(ThreadCode& t, sched::WriteOp write);
void lower_thread_copy(ThreadCode& t, sched::CopyOp copy, bool asynchronous);

}  // namespace kiln::compiler
