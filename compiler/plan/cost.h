#pragma once

#include "compiler/plan/footprint.h"

namespace kiln::compiler {

/// The time of a launch, for a legal plan.
double estimate_microseconds(const Problem& problem, const Plan& plan, const Footprint& footprint);

/// The resource that the launch keeps busy for longest, in words.
std::string_view busiest_resource(const Problem& problem, const Plan& plan, const Footprint& footprint);

}  // namespace kiln::compiler
