#pragma once

#include "compiler/plan/problem.h"

namespace kiln::compiler {

/// The legal completions of `request` that are worth a look, fastest first. `repacked` is the same problem
/// with its unaligned inputs copied, or null if it has none. Throws `UserError` if there is no completion.
std::vector<Candidate> search(const Schedule& request, const Problem& problem, const Problem* repacked);

}  // namespace kiln::compiler
