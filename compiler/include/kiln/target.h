#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kiln/device.h"

namespace kiln {

enum class Target : std::uint8_t {
  sm_80,
  sm_86,
  sm_89,
  sm_90a,
  sm_100a,
  sm_103a,
  sm_110a,
  sm_120,
  sm_121,
  sm_87
};

std::span<const Target> all_targets();
std::string_view name_of(Target target);

/// Throws `UserError` with the known names.
Target parse_target(std::string_view name);

/// The target whose code runs best on `device`. Throws `DeviceError` if there is none.
Target target_of(const DeviceInfo& device);

/// A typical device of this target, for the simulator and the cost model.
DeviceInfo typical_device(Target target);

}  // namespace kiln
