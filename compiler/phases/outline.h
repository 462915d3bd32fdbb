// Which statements of a traced kernel are its phases, and which loops repeat them in order.
#pragma once

#include <vector>

#include "compiler/dialect/queries.h"
#include "kiln/launch_description.h"

namespace kiln::compiler {

/// Neighbouring operations of one block.
struct Stretch {
  enum class Kind : std::uint8_t {
    values,      ///< It stores and prints nothing. Each phase makes again what it needs of it.
    statements,  ///< A phase of one tile.
    tiles,       ///< A `tiles`, alone or in loops whose trips need no order.
    serial,  ///< A `tiles` in a loop that needs an order, but that the host cannot count. One CTA runs it.
  };

  Kind kind = Kind::values;
  SmallVector<Operation*> operations;
};

struct Outline {
  /// In program order. Together they hold every operation but the loops and branches around phases.
  std::vector<Stretch> stretches;
  /// Their steps are the stretches that are phases, and their counts follow the kernel's parameters.
  std::vector<LaunchDescription::Loop> loops;
};

/// Whether it stores, prints or checks, or holds something that does.
bool acts(Operation* op);

/// Leaves the kernel as it is. Refuses a loop around several phases that the host cannot count.
Outline outline_of(tile::KernelOp kernel);

}  // namespace kiln::compiler
