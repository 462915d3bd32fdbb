// A phase makes again the values that it uses from outside its `tiles`. One that would then come out
// differently is first saved in a scratch tensor:
//
//   %first = tile.load %x[0]                   %first = tile.load %x[0]
//   tile.tiles { store(%x, ... %first) }       tile.store %first to %saved[0]
//                                              %again = tile.load %saved[0]
//                                              tile.tiles { store(%x, ... %again) }
#pragma once

#include <vector>

#include "compiler/dialect/queries.h"
#include "kiln/launch_description.h"

namespace kiln::compiler {

/// Adds each new tensor to the kernel's parameters, and to `scratch`.
void save_values(tile::KernelOp kernel, std::vector<LaunchDescription::Scratch>& scratch);

}  // namespace kiln::compiler
