// Plans a kernel: each phase by itself, and whether they share a launch.
#pragma once

#include "compiler/phases/sequence.h"

namespace kiln::compiler {

/// As `TracedKernel::plan` and `TracedKernel::explain`.
std::vector<Candidate> candidates_of(const Sequence& sequence, const Schedule& request,
                                     const Setting& setting);
Explanation explanation_of(const Sequence& sequence, const Schedule& schedule, const Setting& setting);

}  // namespace kiln::compiler
