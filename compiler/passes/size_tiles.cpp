// Gives each axis the size that the schedule names. With `tile=128x64`:
//
//   axes [<"m" parallel 0>, <"k" sequential 0>]      axes [<"m" parallel 128>, <"k" sequential 64>]
//   %step = tile.step "k"                            %step = arith.constant 64
#include <fmt/format.h>

#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {

void size_tiles(tile::KernelOp kernel) {
  const std::vector<int> sizes = schedule_of(kernel).tile;
  SmallVector<mlir::Attribute> axes;
  std::size_t used = 0;
  for (auto axis : kernel.getAxes().getAsRange<tile::AxisAttr>()) {
    if (axis.getSize() == 0 && used++ < sizes.size()) {
      axis = tile::AxisAttr::get(kernel.getContext(), axis.getName(), axis.getKind(), sizes[used - 1]);
    }
    axes.push_back(axis);
  }
  if (used != sizes.size())
    refuse(kernel.getLoc(), fmt::format("tile needs {} sizes, one for each axis", used));
  kernel.setAxesAttr(mlir::ArrayAttr::get(kernel.getContext(), axes));

  for (auto step : collect<tile::StepOp>(kernel)) {
    Builder builder(step.getLoc(), step);
    step.replaceAllUsesWith(Int(size_of_axis(kernel, step.getAxis())).value(builder));
    step.erase();
  }
}

}  // namespace kiln::compiler
