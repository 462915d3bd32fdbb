// Fences, waits for an mbarrier, and the turns that warpgroups take.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void fence(ThreadCode& t, sched::FenceKind kind);
/// With `from_cluster`, what other CTAs wrote before they signalled is visible after it.
void await_barrier(ThreadCode& t, const Int& barrier, const Input& phase, bool from_cluster = false);
void signal_turn(ThreadCode& t, bool take);

}  // namespace kiln::compiler
