// Holds a kernel's outputs against its declaration's reference.
#pragma once

#include <span>
#include <vector>

#include "kiln/compare.h"
#include "kiln/declaration.h"

namespace kiln::detail {

/// By parameter; empty for one that is not written.
using Outputs = std::vector<HostArray>;

Outputs download_outputs(const Declaration& declaration, Device& device, std::span<const Argument> arguments);

/// The declared tolerance, or else that of the coarsest type. With `output`, other outputs count as inputs.
double tolerance_for(const Declaration& declaration, std::span<const Argument> arguments, int output = -1);

class Reference {
 public:
  /// Copies the inputs to the host, so it comes before the launch.
  Reference(const Declaration& declaration, Device& device, std::span<const Argument> arguments);

  /// Spends about `seconds` on each output.
  [[nodiscard]] Comparison compare(const Outputs& outputs, double seconds) const;

 private:
  const Declaration& declaration_;
  std::span<const Argument> arguments_;
  std::vector<HostArray> inputs_;
};

}  // namespace kiln::detail
