#include "compiler/jit/reference.h"

#include <algorithm>
#include <utility>

namespace kiln::detail {
namespace {

bool is_written(Access access) { return access == Access::out || access == Access::in_out; }

/// Each tensor whose access is `access` or `in_out`.
std::vector<HostArray> download(const Declaration& declaration, Device& device,
                                std::span<const Argument> arguments, Access access) {
  std::vector<HostArray> arrays(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Access declared = declaration.parameters[i].access;
    if (declared == access || declared == Access::in_out) arrays[i] = HostArray(device, arguments[i].tensor);
  }
  return arrays;
}

}  // namespace

Outputs download_outputs(const Declaration& declaration, Device& device,
                         std::span<const Argument> arguments) {
  return download(declaration, device, arguments, Access::out);
}

double tolerance_for(const Declaration& declaration, std::span<const Argument> arguments, int output) {
  if (declaration.tolerance) return *declaration.tolerance;
  double tolerance = 0;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].kind != Argument::Kind::tensor) continue;
    const double own = tolerance_of(arguments[i].tensor.dtype);
    // The reference reads an input exactly, so an 8-bit one tells only that the arithmetic may be coarse.
    const bool judged = output < 0 ? is_written(declaration.parameters[i].access) : std::cmp_equal(i, output);
    tolerance = std::max(tolerance, judged ? own : std::min(own, tolerance_of(bf16)));
  }
  return tolerance;
}

Reference::Reference(const Declaration& declaration, Device& device, std::span<const Argument> arguments)
    : declaration_(declaration),
      arguments_(arguments),
      inputs_(download(declaration, device, arguments, Access::in)) {}

Comparison Reference::compare(const Outputs& outputs, double seconds) const {
  Comparison total;
  for (int output = 0; output < std::ssize(outputs); ++output) {
    const Declaration::Parameter& parameter = declaration_.parameters[output];
    if (!is_written(parameter.access)) continue;
    const Comparison one = kiln::compare(
        outputs[output],
        [&](const Coordinates& at) {
          return declaration_.reference({inputs_, arguments_, output, at, outputs[output][at]});
        },
        tolerance_for(declaration_, arguments_, output), seconds);
    if (total && !one) total.first_wrong = parameter.name + one.first_wrong;
    total.count += one.count;
    total.checked += one.checked;
    total.wrong += one.wrong;
    total.largest_error = std::max(total.largest_error, one.largest_error);
  }
  return total;
}

}  // namespace kiln::detail
