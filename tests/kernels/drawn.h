// Runs a kernel on a target and under a schedule that are drawn at random.
#pragma once

#include "tests/kernels/dice.h"

namespace kiln::test {

inline Rig drawn_rig(Dice& dice) {
  const Target target = dice.among({Target::sm_80, Target::sm_90a, Target::sm_90a, Target::sm_100a});
  return rig_for(target, dice.below(3));
}

/// The model's choice, or any other that is listed.
template <class... Values>
Kernel drawn_schedule(Dice& dice, const Kernel& kernel, const Values&... values) {
  const std::vector<Estimate> listed = kernel.candidates(values...);
  return kernel.with(listed[dice.one_in(4) ? 0 : dice.below(listed.size())].schedule);
}

/// What `run` returns or throws, after the number of the case.
inline std::string fault_in_case(std::size_t number, const std::function<std::string(Dice&)>& run) {
  Dice dice(number);
  std::string fault;
  try {
    fault = run(dice);
  } catch (const Error& error) {
    fault = error.what();
  }
  return fault.empty() ? fault : fmt::format("case {}: {}", number, fault);
}

/// The first wrong element of `output`, compared exactly, or word of a write outside it.
inline std::string wrong_in(const Guarded& output, const Expected& expected) {
  if (!output.guards_are_intact()) return "a write outside the output";
  return compare(output.download(), expected, 0, 60).first_wrong;
}

}  // namespace kiln::test
