#pragma once

#include "compiler/plan/problem.h"
#include "kiln/explanation.h"

namespace kiln::compiler {

/// All of an explanation that the planner knows. The scheduled IR shows further obstacles.
Explanation explain_plan(const Problem& problem, const Plan& plan);

}  // namespace kiln::compiler
