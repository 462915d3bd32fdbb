// The order in which the tiles of a domain are numbered.
#pragma once

#include <vector>

#include "compiler/dialect/integer.h"
#include "kiln/launch_description.h"

namespace kiln::compiler {

/// A tile's place along each axis. Tiles run down a band of `group` rows before they move across, so that one
/// wave reads few operands.
SmallVector<Int> position_of(Int tile, ArrayRef<Int> counts, const Int& group);

struct RasterAxis {
  Formula count;
  bool backward = false;  ///< Position 0 is its last tile.
};

/// A phase with `work=grid` tells the launch that it shares which tile each of its CTAs takes.
void record_raster(tile::KernelOp kernel, ArrayRef<RasterAxis> axes);
/// Empty if none was recorded.
std::vector<RasterAxis> raster_of(tile::KernelOp kernel);

}  // namespace kiln::compiler
