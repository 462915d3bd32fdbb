// The parameters that a kernel has beyond its caller's.
#pragma once

#include "compiler/dialect/queries.h"
#include "kiln/launch_description.h"

namespace kiln::compiler {

/// Refuses one too many, at `location`.
Value add_parameter(tile::KernelOp kernel, Location location, StringRef name, Type type);

/// `whole` and `mappable` are as in `ArgumentClass`.
Value add_scratch_parameter(tile::KernelOp kernel, Location location,
                            const LaunchDescription::Scratch& scratch, bool whole, bool mappable);

}  // namespace kiln::compiler
