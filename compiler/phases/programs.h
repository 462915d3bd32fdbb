// Lowers a kernel's phases to one CUDA source: with an entry for each, or with one that runs them all.
#pragma once

#include "compiler/phases/sequence.h"

namespace kiln::compiler {

/// As `TracedKernel::lower`. After each pass, the observer gets the IR of all phases together.
Program program_of(const Sequence& sequence, const Schedule& schedule, Target target,
                   const IrObserver& observer);

}  // namespace kiln::compiler
