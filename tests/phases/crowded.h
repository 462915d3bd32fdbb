#pragma once

#include "kiln/simulator.h"
#include "tests/kernels/rig.h"

namespace kiln::test {

/// The GPU, or else a simulator on which only `resident` of a launch's CTAs run at once. With 0, all that
/// fit.
inline Rig crowded_rig(Target target, int resident, std::uint64_t interleaving) {
  if (on_gpu()) return Rig(default_device());
  SimulatorOptions options{.device = typical_device(target), .seed = interleaving, .resident = resident};
  options.device.sms = 6;
  return Rig(make_simulator(options));
}

}  // namespace kiln::test
