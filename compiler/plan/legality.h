// Which plans the passes can carry out, and what to tell the user about the others.
#pragma once

#include <cstdint>
#include <string>

#include "compiler/plan/footprint.h"

namespace kiln::compiler {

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
