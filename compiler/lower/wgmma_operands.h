// What threads prepare in their registers for a wgmma, other than a computed operand.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// The instructions along k.
int steps_of(tile::MmaOp mma);

/// The first `steps` of a left operand that is dense along k, for a warpgroup with one block of rows.
Value load_left(ThreadCode& t, tile::MmaOp mma, int steps);
/// Lets any lane release the slots that its warp has read.
void end_reads(ThreadCode& t);

/// A narrow wgmma waits for its left operand from shared memory. Where all trips of a loop have the same one,
/// this loads its first steps before the loop. Null for any other.
Value kept_left(ThreadCode& t, tile::MmaOp mma);

/// A wide sum that is scaled by rows, as in an online softmax, often keeps its value, and a warp then skips
/// the product. Null for any other accumulator.
Value rescaled_sum(ThreadCode& t, tile::MmaOp mma);

}  // namespace kiln::compiler
