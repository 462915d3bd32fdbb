// The rules of a launch, which this runtime shares with the C launcher of `kiln build`. Nothing here
// allocates.
#pragma once

#include <cstdint>
#include <cstring>

#include "kiln/tensor.h"

namespace kiln::rules {

/// The rules read only `data`, `rank`, `sizes` and `strides`, which both types have.
using kiln_tensor = Tensor;

// Each needs those before it.
// clang-format off
#include "runtime/c/rules/numbers.inc"
#include "runtime/c/rules/views.inc"
#include "runtime/c/rules/maps.inc"
#include "runtime/c/rules/history.inc"
// clang-format on
#undef RULE

}  // namespace kiln::rules
