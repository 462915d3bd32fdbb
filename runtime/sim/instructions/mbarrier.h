// What asynchronous instructions need of mbarriers.
#pragma once

#include "runtime/sim/access.h"
#include "runtime/sim/machine.h"

namespace kiln::sim {

inline constexpr Extent mbarrier_extent{8, 8, true};

/// The mbarrier at `place`. Reports one whose initialization does not happen before this instruction.
Mbarrier& mbarrier_at(Warp& warp, int lane, const Place& place);

/// Has the scheduler make one arrival later, after earlier ones from the queue `done.slot`.
void arrive_later(Warp& warp, int lane, Mbarrier& barrier, Tick done, Knowledge known);

/// Has the scheduler count `bytes` against the barrier later. Returns when the work is known to be over.
Tick complete_later(Warp& warp, int lane, Mbarrier& barrier, u64 bytes);

}  // namespace kiln::sim
