#pragma once

#include "compiler/plan/problem.h"

namespace kiln::compiler {

/// The time of a launch, for a legal choice.
double estimate_microseconds(const Problem& problem, const Choice& choice, const Footprint& footprint);

}  // namespace kiln::compiler
