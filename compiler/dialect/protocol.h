// How the two sides of a channel synchronize. `synchronize-channels` and the lowering only carry this out.
#pragma once

#include "compiler/dialect/channels.h"

namespace kiln::compiler {

struct Protocol {
  /// What tells the other side that a slot is full, or empty.
  enum class Signal : std::uint8_t {
    team_barrier,          ///< The other side meets the whole role at its barrier.
    copy_group,            ///< The same, once it has waited for its own `cp.async` group.
    threads,               ///< Each thread arrives on an mbarrier.
    threads_of_pair,       ///< Each thread of both CTAs arrives on the leader's.
    threads_after_copies,  ///< Each arrives twice: for its stores, and when its `cp.async`s land.
    bytes,                 ///< The mbarrier counts the bytes that arrive.
    tensor_cores,          ///< They arrive when their work is done.
    warps,                 ///< One lane arrives for each warp, whose wgmma wait covers them all.
    warps_after_meeting,   ///< The same, after the lanes have met, since they read by themselves.
  };
  Signal full = Signal::team_barrier;
  Signal empty = Signal::team_barrier;
  /// The counts of each slot's full and empty mbarrier; none if the role's barrier does.
  SmallVector<int, 2> arrivals;

  // A barrier orders ordinary accesses only. By these fences it also orders those of the asynchronous units.
  std::optional<sched::FenceKind> after_acquire;
  std::optional<sched::FenceKind> before_commit;
  std::optional<sched::FenceKind> after_wait;
  std::optional<sched::FenceKind> before_release;
};

/// Of a channel whose operations stand in their roles.
Protocol protocol_of(sched::ChannelOp channel);

}  // namespace kiln::compiler
