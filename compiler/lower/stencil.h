// The loads of a stencil, through the window that each thread holds of their tensor.
#pragma once

#include "compiler/analysis/stencils.h"
#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// Makes all its taps, in the place of the first.
void lower_stencil(ThreadCode& t, const Stencil& stencil);

}  // namespace kiln::compiler
