#pragma once

#include "compiler/graph/listing.h"

namespace kiln::graph {

/// Kernels have no fp64, so what is computed in it at run time, and then rounded to a narrower float, becomes
/// fp32. An output of that type, or an integer made from it, keeps it and is refused later.
Listing without_doubles(const Listing& listing);

}  // namespace kiln::graph
