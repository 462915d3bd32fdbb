#pragma once

#include "tests/kernels/drawn.h"

namespace kiln::test {

/// Normal random numbers with NaN around them.
inline Guarded noise(Rig& rig, DType dtype, const Shape& sizes, double deviation = 1,
                     Placement placement = {}) {
  Guarded array(dtype, sizes, placement, rig.device);
  const HostArray values = Array::random(fp32, sizes, ++rig.tensors, rig.device).download();
  array.upload([&](const Coordinates& at) { return values[at] * deviation; });
  return array;
}

/// Runs `usual` cases, or `full` with KILN_FULL=1. They take the targets in turn.
inline void check_on_targets(std::size_t usual, std::size_t full,
                             const std::function<std::string(Dice&, Rig&)>& run) {
  using enum Target;
  check_cases(usual, full, [&](std::size_t number) {
    Rig rig = rig_for(std::array{sm_90a, sm_80, sm_100a, sm_90a, sm_110a, sm_120}.at(number % 6), number % 4);
    return fault_in_case(number, [&](Dice& dice) { return run(dice, rig); });
  });
}

/// Compares a drawn schedule with the reference.
inline std::string fault_against_reference(Dice& dice, const Kernel& kernel, const std::vector<Array>& inputs,
                                           const std::vector<Guarded>& outputs,
                                           const std::vector<double>& scalars = {}) {
  std::vector<Argument> arguments;
  for (const Array& input : inputs) arguments.push_back({.tensor = input.tensor()});
  for (const Guarded& output : outputs) arguments.push_back({.tensor = output.tensor()});
  for (const double value : scalars) arguments.push_back({.kind = Argument::Kind::real, .real = value});
  const Kernel chosen = drawn_schedule(dice, kernel.on(inputs[0].device()), arguments);
  std::string fault = chosen.check(arguments).first_wrong;
  if (!std::ranges::all_of(outputs, &Guarded::guards_are_intact)) fault = "a write outside an output";
  return fault.empty() ? fault : fmt::format("{} with {}", fault, chosen.schedule(arguments));
}

}  // namespace kiln::test
