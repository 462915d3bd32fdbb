// Rows that start at odd addresses. In shared memory each is shifted as far as it is in global memory, so
// that aligned 16-byte chunks move between the two, and only the threads that compute see single elements.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void lower_staged_store(ThreadCode& t, tile::StoreOp store);
void lower_shifted_copy(ThreadCode& t, sched::CopyOp copy);
void lower(ThreadCode& t, sched::UnshiftOp unshift);

}  // namespace kiln::compiler
