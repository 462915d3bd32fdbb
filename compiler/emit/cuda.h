// The last step: a `thread.kernel` as CUDA C++ that compiles alone. Every decision has been made by now.
#pragma once

#include <string>

#include "compiler/dialect/dialects.h"

namespace kiln::compiler {

/// On an `scf.if`, names a namespace of the prelude that its first branch uses.
inline constexpr llvm::StringLiteral prelude_namespace = "namespace";

struct CudaText {
  std::string entry;  ///< The kernel's title, changed as far as C++, CUDA and PTX demand.
  std::string source;
};

CudaText print_cuda(thread::KernelOp kernel);

}  // namespace kiln::compiler
