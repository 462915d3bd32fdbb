// The tile sizes that are worth trying.
#pragma once

#include "compiler/plan/problem.h"

namespace kiln::compiler {

/// Sizes for all axes, which keep those of `given` that are not 0. Of `plan`, only `mma` and `swap` count.
/// With `thorough`, tiles much larger or smaller than the problem asks for are included.
std::vector<std::vector<int>> tile_shapes(const Problem& problem, const Plan& plan,
                                          const std::vector<int>& given, bool thorough);

}  // namespace kiln::compiler
