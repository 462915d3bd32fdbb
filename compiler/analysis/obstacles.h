#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

/// For the user: each load and store of a scheduled kernel that goes without TMA or without vectors, and why.
std::vector<std::string> obstacles_in(tile::KernelOp kernel);

}  // namespace kiln::compiler
