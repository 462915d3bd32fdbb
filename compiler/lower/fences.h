// Fences, waits for an mbarrier, and the turns that warpgroups take.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// In a phase that shares its launch, a call of this name marks where `join_phases` puts the wait.
inline constexpr llvm::StringLiteral await_earlier_tiles = "await_earlier_tiles";

void fence(ThreadCode& t, sched::FenceKind kind);
void fence_tcgen05(Code& code, sched::FenceKind kind);
/// Waits for the previous kernel, or lets the next one start.
void follow_kernel(Code& code, sched::FenceKind kind);
/// With `from_cluster`, what other CTAs wrote before they signalled is visible after it.
void await_barrier(ThreadCode& t, const Int& barrier, const Input& phase, bool from_cluster = false);
void signal_turn(ThreadCode& t, bool take);

}  // namespace kiln::compiler
