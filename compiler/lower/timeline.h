// A role's leader writes a record at each mark, as `MarkedProgram` describes.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void lower(ThreadCode& t, sched::MarkOp mark);

}  // namespace kiln::compiler
