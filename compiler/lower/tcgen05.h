// Blackwell's MMA, which one thread issues and which sums in tensor memory.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// For `ctas` CTAs together. The address goes to shared memory at `result`.
void allocate_tensor_memory(Code& code, const Int& warp, const Int& result, int columns, int ctas);
void free_tensor_memory(Code& code, const Int& warp, const Int& address, int columns, int ctas);
void commit_tcgen05(ThreadCode& t, const Int& barrier, bool clustered);
void lower(ThreadCode& t, sched::MmaIntoOp mma);
void lower(ThreadCode& t, sched::ReadOp read);

}  // namespace kiln::compiler
