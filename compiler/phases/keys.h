// Which keys of a kernel's schedule hold for each of its phases.
#pragma once

#include "compiler/phases/phase.h"

namespace kiln::compiler {

/// A schedule without `phases` or `launches` for each. Throws `UserError` for a key of a phase that is not
/// there.
std::vector<Schedule> keys_by_phase(const Schedule& schedule, std::span<const Phase> phases);

}  // namespace kiln::compiler
