#pragma once

#include "compiler/dialect/queries.h"
#include "compiler/plan/facts.h"

namespace kiln::compiler {

/// Of a kernel that has been through the preparing passes, and no others.
KernelFacts facts_of(tile::KernelOp kernel);

}  // namespace kiln::compiler
