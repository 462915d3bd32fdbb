#include "compiler/dialect/raster.h"

#include "compiler/dialect/launch.h"

namespace kiln::compiler {

SmallVector<Int> position_of(Int tile, ArrayRef<Int> counts, const Int& group) {
  SmallVector<Int> position(counts.size());
  std::size_t outer = counts.size();
  if (outer >= 2) {
    outer -= 2;
    const Int rows = counts[outer];
    const Int columns = counts[outer + 1];
    const Int within = outer == 0 ? tile : tile % (rows * columns);
    const Int top = (within / columns / group * group).named("band");
    const Int height = group.is(1) ? group : min(rows - top, group).named("band_rows");
    const Int rest = within - top * columns;
    position[outer] = top + rest % height;
    position[outer + 1] = rest / height;
    if (outer > 0) tile = tile / (rows * columns);
  }
  for (; outer > 1; --outer) {
    position[outer - 1] = tile % counts[outer - 1];
    tile = tile / counts[outer - 1];
  }
  if (outer == 1) position[0] = tile;
  return position;
}

void record_raster(tile::KernelOp kernel, ArrayRef<RasterAxis> axes) {
  for (const auto& [index, axis] : llvm::enumerate(axes)) {
    kernel->setAttr("tiles." + std::to_string(index), encode(kernel.getContext(), axis.count));
    if (axis.backward)
      kernel->setAttr("backward." + std::to_string(index), mlir::UnitAttr::get(kernel.getContext()));
  }
}

std::vector<RasterAxis> raster_of(tile::KernelOp kernel) {
  std::vector<RasterAxis> axes;
  for (std::string index = "0"; kernel->hasAttr("tiles." + index); index = std::to_string(axes.size()))
    axes.push_back({formula_in(kernel, "tiles." + index), kernel->hasAttr("backward." + index)});
  return axes;
}

}  // namespace kiln::compiler
