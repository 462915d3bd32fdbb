#pragma once

#include <memory>

#include "kiln/simulator.h"
#include "runtime/sim/program.h"

namespace kiln::sim {

/// What `load` gives on a simulator with these options, for a caller that has loaded the program itself.
std::unique_ptr<Function> make_function(Program program, const SimulatorOptions& options);

}  // namespace kiln::sim
