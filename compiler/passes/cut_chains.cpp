// NVRTC analyses integer expressions as trees, so one whose parts are shared can take it exponential time. A
// value whose tree has grown large is hidden from it. That costs no instruction.
//
//   %h9 = arith.maxsi %h8, %half8        %h9 = arith.maxsi %h8, %half8 {opaque}
#include "compiler/analysis/scalars.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {

void cut_chains(tile::KernelOp kernel) {
  constexpr int largest_tree = 512;
  llvm::DenseMap<Value, int> sizes;
  for (Operation* op : collect<Operation*>(kernel)) {
    if (!isa<tile::MapOp>(op) && !isa<arith::ArithDialect>(op->getDialect())) continue;
    Value value = op->getResult(0);
    const DType dtype = dtype_of(value.getType());
    if (is_float(dtype)) continue;
    int size = 1;
    for (const Value operand : op->getOperands())
      if (is_tile(operand) == is_tile(value)) size += sizes.lookup(operand);
    if (size <= largest_tree || size_of(dtype) < 4) {
      sizes[value] = std::min(size, largest_tree);
    } else if (isa<tile::MapOp>(op)) {
      Builder builder(op->getLoc(), op->getContext());
      builder.setInsertionPointAfter(op);
      auto hidden = tile::MapOp::create(builder, value.getType(), MathFunction::cuda, value,
                                        builder.getStringAttr(opaque_expression(dtype)));
      value.replaceAllUsesExcept(hidden, hidden);
    } else {
      // The host may have to repeat it, so it stays what it is.
      op->setAttr("opaque", mlir::UnitAttr::get(op->getContext()));
    }
  }
}

}  // namespace kiln::compiler
