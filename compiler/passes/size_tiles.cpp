// Turns each loop's step into the size that the plan gave its axis.
//
//   %step = tile.step "k"                %step = arith.constant 64
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {

void size_tiles(tile::KernelOp kernel) {
  for (auto step : collect<tile::StepOp>(kernel)) {
    Builder builder(step.getLoc(), step);
    step.replaceAllUsesWith(Int(size_of_axis(kernel, step.getAxis())).value(builder));
    step.erase();
  }
}

}  // namespace kiln::compiler
