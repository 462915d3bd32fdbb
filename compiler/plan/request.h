// What the keys that a user pins ask of a kernel and a target, before any plan is made.
#pragma once

#include <string_view>

#include "compiler/plan/facts.h"
#include "compiler/target/table.h"
#include "kiln/schedule.h"

namespace kiln::compiler {

std::string_view name_of(Schedule::Mma mma);

/// Throws `UserError` for a key that no values of the keys left out could make legal.
void check_request(const Schedule& request, const KernelFacts& facts, const Chip& chip);

/// The size of each axis where the kernel or the request gives it, and otherwise 0. Throws `UserError`.
std::vector<int> given_sizes(const Schedule& request, const KernelFacts& facts);

/// Whether the target has this instruction for each MMA's operands.
bool supports(const Chip& chip, const KernelFacts& facts, Schedule::Mma mma);

/// Whether other warps than those that compute can know which loads, and which tcgen05 MMAs, to issue.
bool can_specialize(const KernelFacts& facts, Schedule::Mma mma);

}  // namespace kiln::compiler
