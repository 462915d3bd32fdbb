#include <mlir/IR/DialectImplementation.h>

#include "compiler/dialect/dialects.h"

// clang-format off
#include "generated/thread_dialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "generated/thread_types.cpp.inc"
#define GET_OP_CLASSES
#include "generated/thread_ops.cpp.inc"
// clang-format on

void kiln::compiler::thread::ThreadDialect::initialize() {
  addTypes<OpaqueType>();
  addOperations<
#define GET_OP_LIST
#include "generated/thread_ops.cpp.inc"
      >();
}
