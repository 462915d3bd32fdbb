// Which schedules the passes can carry out, and what to tell the user about the others.
#pragma once

#include <cstdint>
#include <string>

#include "compiler/plan/footprint.h"

namespace kiln::compiler {

/// Throws `UserError` for a key that no values of the keys left out could make legal.
void check_request(const Schedule& request, const KernelFacts& facts, const Chip& chip);

/// The size of each axis where the kernel or the request gives it, and otherwise 0. Throws `UserError`.
std::vector<int> given_sizes(const Schedule& request, const KernelFacts& facts);

/// Whether the target has this instruction for each MMA's operands.
bool supports(const Chip& chip, const KernelFacts& facts, Schedule::Mma mma);

/// Whether other warps than those that compute can know which loads, and which tcgen05 MMAs, to issue.
bool can_specialize(const KernelFacts& facts, Schedule::Mma mma);

/// Why a plan is not legal.
struct Refusal {
  /// In the order in which they are checked, so a plan that breaks a later one came closer.
  enum class Rule : std::uint8_t {
    none,
    warps,
    shape,
    loops,
    cluster,
    tensor_memory,
    registers,
    shared_memory,
    split
  };

  Rule rule = Rule::none;
  double excess = 0;   ///< How much is asked for, in the rule's own unit.
  std::string reason;  ///< For the user, with what would work.

  [[nodiscard]] bool is_closer_than(const Refusal& other) const {
    return rule != other.rule ? rule > other.rule : excess < other.excess;
  }
};

/// The rules that depend only on the sizes, the teams and the MMAs. `closest` takes a refusal that is closer.
bool is_legal_shape(const Problem& problem, const Plan& plan, Refusal& closest);
/// All other rules.
bool is_legal(const Problem& problem, const Plan& plan, const Footprint& footprint, Refusal& closest);

}  // namespace kiln::compiler
