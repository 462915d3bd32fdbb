// A traced kernel as its phases, in order.
#pragma once

#include "compiler/phases/phase.h"

namespace kiln::compiler {

struct Sequence {
  std::string title;
  std::string fingerprint;
  /// The scratch tensors and the loops. Where the kernel was cut, also what its phases do not check
  /// themselves, and which outputs may overwrite an input.
  LaunchDescription whole;
  std::vector<Phase> phases;
  /// The same phases for `launches=one`, in which the device counts the loops' trips. Empty unless the kernel
  /// was cut.
  std::vector<Phase> joined;

  std::vector<Parameter> parameters;

  /// Whether two different arguments may have elements in common, of which a phase writes some and another
  /// reads them.
  [[nodiscard]] bool are_aliases(int one, int other) const;
  /// Whether the two phases may touch one element, and not both only read it.
  [[nodiscard]] bool conflict(const Phase& one, const Phase& other) const;
  /// Whether it is one launch under any schedule.
  [[nodiscard]] bool is_single() const { return phases.size() == 1 && whole.loops.empty(); }
  /// From the outermost.
  [[nodiscard]] std::vector<const LaunchDescription::Loop*> loops_around(int phase) const;
};

/// Takes the unit's kernel as it was traced. If that is one phase, `as_released` gives its fingerprint.
Sequence sequence_of(Unit& unit, tile::KernelOp as_released, const Signature& signature,
                     std::vector<LaunchDescription::Scratch> scratch);

}  // namespace kiln::compiler
