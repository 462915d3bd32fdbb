#include <mlir/IR/DialectImplementation.h>

#include "compiler/dialect/dialects.h"

// clang-format off
#include "generated/sched_dialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "generated/sched_types.cpp.inc"
#define GET_OP_CLASSES
#include "generated/sched_ops.cpp.inc"
// clang-format on

void kiln::compiler::sched::SchedDialect::initialize() {
  addTypes<BufferType, ChannelType>();
  addOperations<
#define GET_OP_LIST
#include "generated/sched_ops.cpp.inc"
      >();
}
