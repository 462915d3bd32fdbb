// What one tile asks of its SM, and all tiles of L2 and of memory. Times are in clocks.
#pragma once

#include <initializer_list>

#include "compiler/plan/footprint.h"

namespace kiln::compiler {

/// A maximum with a soft knee, since resources that are both nearly full get in each other's way.
double bottleneck(std::initializer_list<double> times);

/// Whether mma.sync is the chip's fastest MMA.
inline bool has_only_sync(const Chip& chip) {
  return !chip.has(Feature::wgmma) && !chip.has(Feature::tcgen05);
}

/// What a part of one tile's work takes.
struct Demand {
  double tensor = 0;
  double shared = 0;
  double math = 0;
  double port = 0;
  double asking = 0;  ///< TMA and the threads' copies ask L2 for one line at a time.
  double fills = 0;   ///< Turns of the ring.
  double loader = 0;  ///< Latencies of the threads that fill it through their registers.
  double serial = 0;  ///< Of one warpgroup that waits for each MMA, and then adds it to a sum.
  double stall = 0;   ///< Latencies that nothing in the CTA hides.

  /// Of an SM that other CTAs keep fed.
  [[nodiscard]] double busy() const { return bottleneck({tensor, shared, port, asking, math}); }
};

struct Demands {
  Demand looped;
  Demand once;
  double fetched = 0;      ///< Bytes of L2 traffic for each tile.
  double first_reads = 0;  ///< Of all tiles' bytes, those that are not merged on their way to L2.
  double dram_bytes = 0;
};

/// `workers` clusters run at once.
Demands demands_of(const Problem& problem, const Plan& plan, int workers);

}  // namespace kiln::compiler
