// Under `invariant=on`, the keys that decide in which order floats are added follow from the kernel alone.
#pragma once

#include "compiler/phases/phase.h"

namespace kiln::compiler {

/// The same facts, but no loop can be split or spread.
KernelFacts without_splits(KernelFacts facts);

/// Those keys, which agree with `settled`. Changes the types of `kernel`, and refuses one whose rows would
/// depend on each other under any schedule.
Schedule invariant_keys(tile::KernelOp kernel, const Schedule& settled, const Setting& setting);

}  // namespace kiln::compiler
