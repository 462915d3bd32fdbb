// Sorts and histograms.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void lower(ThreadCode& t, tile::SortOp sort);
void lower(ThreadCode& t, tile::HistogramOp histogram);

}  // namespace kiln::compiler
