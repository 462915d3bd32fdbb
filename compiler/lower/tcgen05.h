// Blackwell's MMA, which one thread issues and which sums in tensor memory.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void allocate_tensor_memory(ThreadCode& t);
void free_tensor_memory(ThreadCode& t);
void commit_tcgen05(ThreadCode& t, const Int& barrier, bool clustered);
void lower(ThreadCode& t, sched::MmaIntoOp mma);
void lower(ThreadCode& t, sched::ReadOp read);

}  // namespace kiln::compiler
