#pragma once

#include <cstdint>
#include <memory>

#include "kiln/device.h"

namespace kiln {

struct SimulatorOptions {
  DeviceInfo device{.name = "simulated H100", .major = 9, .minor = 0, .sms = 132, .shared_bytes_per_cta = 232448};
  /// 0 completes asynchronous work as late as the rules allow; any other value draws an interleaving.
  std::uint64_t seed = 0;
};

/// A device that interprets PTX on the host. A launch throws `HazardError` at the first fault it finds.
std::shared_ptr<Device> make_simulator(const SimulatorOptions& options = {});

}  // namespace kiln
