#pragma once

#include <string>

#include "compiler/dialect/dialects.h"

namespace kiln::compiler {

/// Names what a traced kernel computes. Tuning records hold it, so it must not change from version to
/// version.
///
/// It follows each statement's operands, and not the order in which they were traced, because g++ and clang
/// evaluate a call's arguments in opposite orders.
std::string fingerprint_of(tile::KernelOp kernel);

}  // namespace kiln::compiler
