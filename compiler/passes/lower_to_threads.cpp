// Writes out what one thread does: tiles become register arrays, channels become barriers and cursors, and
// each role becomes a branch. The work is in compiler/lower.
//
//   %y = tile.map exp(%x) : <[m, n], f32, "m:t8/4.r2 n:r2.t4/1.r8">
//
//   scf.for %i in 0..2 { scf.for %j in 0..16 { thread.set %y[%i, %j] = fast_exp(thread.get %x[%i, %j]) } }
#include "compiler/lower/kernel.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {

void lower_to_threads(tile::KernelOp kernel) {
  Operation* lowered = lower_kernel(kernel);
  kernel.erase();
  simplify(lowered);
}

}  // namespace kiln::compiler
