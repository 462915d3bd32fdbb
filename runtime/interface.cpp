#include "runtime/interface.h"

#include <fmt/core.h>

#include "kiln/error.h"
#include "runtime/rules.h"

namespace kiln {
namespace {

static_assert(max_size == rules::largest_size);

/// Says what is wrong with `tensor`, or returns an empty string.
std::string fault_of(const Tensor& tensor, bool written) {
  if (tensor.rank < 0 || tensor.rank > max_rank)
    return fmt::format("has rank {}, and ranks go from 0 to {}", tensor.rank, max_rank);
  const int bytes = size_of(tensor.dtype);
  if (bytes == 0) return "has no valid element type";
  int i = 0;
  switch (rules::fault_of(&tensor, written, bytes, &i)) {
    case rules::NO_FAULT: break;
    case rules::BAD_SIZE:
      return fmt::format("has size {} in dimension {}, and sizes go from 0 to {}", tensor.sizes[i], i,
                         max_size);
    case rules::NEGATIVE_STRIDE:
      return fmt::format("has the negative stride {} in dimension {}; pass a copy", tensor.strides[i], i);
    case rules::TOO_LARGE: return "is larger than any memory";
    case rules::NULL_POINTER: return "has a null pointer";
    case rules::MISALIGNED:
      return fmt::format("has a pointer that is not a multiple of its element's {} bytes", bytes);
    case rules::OVERLAPS_ITSELF: return "is written, but its strides let its elements overlap";
  }
  return {};
}

}  // namespace

void Interface::check(std::span<const Argument> arguments) const {
  if (arguments.size() != parameters.size()) {
    std::string names;
    for (const Parameter& parameter : parameters) names += (names.empty() ? "" : ", ") + parameter.name;
    throw UserError(fmt::format("{} takes {} arguments ({}), not {}", kernel, parameters.size(), names,
                                arguments.size()));
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (parameter.is_tensor != (arguments[i].kind == Argument::Kind::tensor)) {
      throw UserError(fmt::format("{}: {} must be {}", kernel, parameter.name,
                                  parameter.is_tensor ? "a tensor, not a number" : "a number, not a tensor"));
    }
    if (!parameter.is_tensor) continue;
    if (const std::string fault = fault_of(arguments[i].tensor, parameter.written); !fault.empty())
      throw UserError(fmt::format("{}: {} {}", kernel, parameter.name, fault));
  }
}

}  // namespace kiln
