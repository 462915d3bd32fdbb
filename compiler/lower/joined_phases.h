// One kernel that runs several phases. Each CTA of a phase's own grid becomes a ticket, and workers draw the
// tickets in program order:
//
//   for (ticket = draw(); ticket < end of phase 1; ticket = draw()) { phase 1 as CTA `ticket`; signal; }
//   for (; ticket < end of phase 2; ticket = draw()) { early loads; wait; the rest of phase 2; signal; }
//   the last worker to leave clears the counters
//
// A tile waits only for lower tickets, and whoever drew those is running. So the launch ends however few of
// its CTAs are resident. If no tile waits for another, there are no tickets, and each has a CTA of its own.
#pragma once

#include <utility>
#include <vector>

#include "compiler/dialect/raster.h"

namespace kiln::compiler {

/// What a worker keeps in shared memory behind the phases' own: its ticket, and the address of tensor memory.
inline constexpr int worker_shared_bytes = 16;

inline bool holds(const LaunchDescription::Loop& loop, std::size_t phase) {
  return std::cmp_less_equal(loop.first, phase) && std::cmp_less(phase, loop.end);
}

/// Our tile at place `p` of our axis needs those at each place `q` of theirs for which `q * their_pitch` lies
/// from `p * our_pitch + low` to `p * our_pitch + high`.
struct Link {
  int theirs = 0;
  int ours = 0;
  std::int64_t their_pitch = 1;
  std::int64_t our_pitch = 1;
  std::int64_t low = 0;
  std::int64_t high = 0;
};

/// For the tiles of `phase` that meet all links. With no link, that is all its tiles so far.
struct Wait {
  int phase = 0;
  std::vector<Link> links;
};

struct JoinedPhase {
  thread::KernelOp code;
  std::string line;
  int worker = 0;       ///< The argument that is its CTA's index. The next is the number of its CTAs.
  bool serial = false;  ///< It has one CTA.
  std::vector<RasterAxis> raster;
  int group = 1;
  std::vector<std::pair<int, int>> barriers;  ///< The offset and the number of each run of mbarriers.
  bool stores_by_tma = false;
  std::vector<Wait> waits;
};

struct JoinedLaunch {
  std::string title;
  std::vector<LaunchDescription::Loop> loops;  ///< Their bounds use no count.
  std::vector<JoinedPhase> phases;
  int shared_bytes = 0;  ///< The most that a phase needs.
  int tensor_columns = 0;
  /// No tile then waits for another, and each phase follows the previous kernel and gets its tensor memory as
  /// it would alone.
  bool has_roles = false;

  [[nodiscard]] int tensor_address() const { return shared_bytes + 4; }
};

/// Takes the bodies of the phases' kernels, which have one block size and no cluster.
thread::KernelOp join_phases(JoinedLaunch& launch);

}  // namespace kiln::compiler
