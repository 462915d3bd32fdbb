// The last step: a `thread.kernel` as CUDA C++ that compiles alone. Every decision has been made by now.
#pragma once

#include <string>

#include "compiler/dialect/dialects.h"

namespace kiln::compiler {

struct CudaText {
  std::string entry;  ///< The kernel's title, changed as far as C++, CUDA and PTX demand.
  std::string source;
};

CudaText print_cuda(thread::KernelOp kernel);

}  // namespace kiln::compiler
