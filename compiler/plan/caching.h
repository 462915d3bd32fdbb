// What a schedule asks of L2. The cost model sees too little of that cache to rank these, so rules choose
// them.
#pragma once

#include "compiler/plan/footprint.h"

namespace kiln::compiler {

/// The value of `prefetch`.
int usual_prefetch(const Problem& problem, const Plan& plan);

/// Whether all CTAs that want a part of an input run at the same time, so that L2 need not keep it for later.
bool is_read_once(const Problem& problem, const Plan& plan);

}  // namespace kiln::compiler
