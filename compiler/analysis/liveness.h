// Which tiles a thread holds in registers at the same time.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

/// Calls `visit` with each operation that makes a tile which takes registers, and with all such tiles that
/// live just after it. Coordinates take none, nor do loads that go to shared memory, nor math that its one
/// user evaluates element by element.
void for_each_live_set(tile::KernelOp kernel, llvm::function_ref<void(Operation*, ArrayRef<Value>)> visit);

}  // namespace kiln::compiler
