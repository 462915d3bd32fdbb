// What one CTA of a plan occupies, and how many have room. Shared and tensor memory are upper bounds of what
// `allocate-memory` takes, so a plan that fits here fits there. Registers are an estimate, since ptxas deals
// them.
#pragma once

#include "compiler/plan/problem.h"

namespace kiln::compiler {

/// Of one tile in one thread. Without an MMA, a tile that spills is merely slow.
inline constexpr int most_elements = 256;

struct Footprint {
  double fixed_bytes = 0;
  double stage_bytes = 0;
  int rings = 0;           ///< At most, of those whose slots are `stage_bytes`.
  double small_bytes = 0;  ///< The scratch memory, and all barriers but those rings'.
  double kept_bytes = 0;   ///< For each trip that is kept; `fixed_bytes` includes them.
  int tensor_columns = 0;
  int sums = 0;              ///< Of a thread, in its MMAs' results.
  int held_registers = 0;    ///< Per computing thread: accumulators, or the largest tile.
  int held_limit = 0;        ///< Past this, no code is worth compiling.
  double copies = 1;         ///< How many threads hold each element of the largest tile.
  int wanted_registers = 0;  ///< For all tiles that live at once, and what it takes to compute them.
  int register_limit = 0;

  [[nodiscard]] double shared_bytes(int stages) const;
  /// The deepest ring with which a CTA takes no more than `bytes`; it may be 0.
  [[nodiscard]] int most_stages(double bytes) const;
  /// A split keeps its piece's bounds in registers too.
  [[nodiscard]] int registers_for(const Plan& plan) const {
    if (!plan.splits_loop()) return wanted_registers;
    return wanted_registers + (plan.work == Schedule::Work::streamk ? 22 : 16);
  }
};

Footprint footprint_of(const Problem& problem, const Plan& plan);

/// How many threads compute each element of a tile. One such as 2 x 2304 divides evenly among only a few.
double copies_of(const Problem& problem, const Plan& plan, double elements);

/// The elements of a stencil's windows in all threads together, and the distinct ones among them.
struct WindowSize {
  double held = 0;
  double distinct = 0;
};
WindowSize window_size(const Problem& problem, const Plan& plan, const TransferFacts& stencil);

/// What one CTA receives from the others that share its tile.
double mailbox_bytes(const Problem& problem, const Plan& plan);

/// How many CTAs have room on an SM, and how many of one launch share it.
int room_per_sm(const Problem& problem, const Plan& plan, const Footprint& footprint);
int ctas_per_sm(const Problem& problem, const Plan& plan, const Footprint& footprint);
/// How many clusters run at once.
int worker_count(const Problem& problem, const Plan& plan, const Footprint& footprint);

}  // namespace kiln::compiler
