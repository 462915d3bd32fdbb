// Which schedules the passes can carry out, and what to tell the user about the others.
#pragma once

#include <limits>
#include <string>

#include "compiler/plan/problem.h"

namespace kiln::compiler {

/// Throws `UserError` for a key that no values of the keys left out could make legal.
void check_request(const Schedule& request, const KernelFacts& facts, const Chip& chip);

/// The size of each axis where the kernel or the request gives it, and otherwise 0. Throws `UserError`.
std::vector<int> given_sizes(const Schedule& request, const KernelFacts& facts);

/// Whether the target has this instruction for each MMA's operands.
bool supports(const Chip& chip, const KernelFacts& facts, Schedule::Mma mma);

/// Of all the choices that were refused, why the one that came closest was.
struct Objection {
  double closeness = -std::numeric_limits<double>::infinity();
  std::string message;
};

/// The rules that depend only on the sizes, `mma`, `warps`, `swap` and `specialize`.
bool is_legal_shape(const Problem& problem, const Choice& choice, Objection& objection);
/// All other rules.
bool is_legal(const Problem& problem, const Choice& choice, const Footprint& footprint, Objection& objection);

}  // namespace kiln::compiler
