// A kernel's parameters, and the checks of its arguments that hold for every schedule.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

inline constexpr int max_arguments = 64;

/// Indices are 32 bits wide on the device, and a tile may reach this far past the end.
inline constexpr std::int64_t max_size = (std::int64_t{1} << 31) - (1 << 16);

/// What the checks need to know of a kernel's parameters.
struct Interface {
  struct Parameter {
    std::string name;
    bool is_tensor = true;
    bool written = false;
    int storage = -1;  ///< Those with the same number may overlap, unless it is -1.
  };
  std::string kernel;
  std::vector<Parameter> parameters;

  /// Throws `UserError` for arguments that no program could take: the wrong count or kind, a null or
  /// misaligned pointer, a negative or huge size or stride, or an output whose elements coincide. Allocates
  /// nothing.
  void check(std::span<const Argument> arguments) const;
};

}  // namespace kiln
