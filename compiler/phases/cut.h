// Makes a kernel of one phase, which the planner and the passes then take like any other.
//
//   for i in 0..n (%shift) {                 tile.kernel(%x, %y read-only, %trip) {
//     tile.tiles { store to %y }               %shift = for i in 0..%trip { ... }
//     tile.tiles { %y to %x, by %shift }       tile.tiles { %y to %x, by %shift }
//   }                                        }
#pragma once

#include "compiler/phases/outline.h"

namespace kiln::compiler {

/// Who counts the trips of the loops around phases.
enum class Counter : std::uint8_t { host, device };

/// The new kernel has the parameters of `whole`, and then `counts` integers: the trip of each loop around the
/// phase, from the outermost. It stands in no block.
tile::KernelOp cut_out(tile::KernelOp whole, const Stretch& phase, int counts, Counter counter);

}  // namespace kiln::compiler
