#include "compiler/emit/inlining.h"

#include "compiler/dialect/queries.h"

namespace kiln::compiler {
namespace {

/// Whether the value is printed as a variable or a part of one, whose contents may change.
bool is_reference(Value value) {
  auto get = value.getDefiningOp<thread::GetOp>();
  return isa<mlir::MemRefType>(value.getType()) || (get && get.getReference());
}

/// Whether `op` may change what `reader` reads. A call may: an MMA writes registers until it is awaited.
bool disturbs(Operation* op, Operation* reader) {
  const auto writes = [&](Operation* inner) {
    auto set = dyn_cast<thread::SetOp>(inner);
    auto get = dyn_cast<thread::GetOp>(reader);
    const bool found =
        isa<thread::CallOp>(inner) || (set && (!get || get.getVariable() == set.getVariable()));
    return found ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
  };
  return op->walk(writes).wasInterrupted();
}

/// Whether `reader` would see the same variables as part of `statement`. A loop tests its bound again and
/// again.
bool reads_the_same_in(Operation* statement, Operation* reader) {
  if (statement == nullptr || statement->getBlock() != reader->getBlock() || isa<scf::ForOp>(statement)) {
    return false;
  }
  for (Operation* op = reader->getNextNode(); op != statement; op = op->getNextNode()) {
    if (disturbs(op, reader)) return false;
  }
  return true;
}

bool is_printed_once(Value value) {
  if (!value.hasOneUse()) return false;
  OpOperand& use = *value.use_begin();
  auto user = dyn_cast<thread::ExpressionOp>(use.getOwner());
  return !user || user.getText().count("$" + std::to_string(use.getOperandNumber())) <= 1;
}

}  // namespace

bool is_expression(Operation* op) {
  return isa<thread::GetOp, thread::ExpressionOp>(op) || isa<arith::ArithDialect>(op->getDialect());
}

llvm::DenseSet<Operation*> find_inlined(thread::KernelOp kernel) {
  llvm::DenseSet<Operation*> inlined;
  // Where an inlined expression ends up, or null if that is several places.
  llvm::DenseMap<Operation*, Operation*> statements;
  const SmallVector<Operation*> all = collect<Operation*>(kernel);
  for (Operation* op : llvm::reverse(all)) {
    if (!is_expression(op)) continue;
    const Value value = op->getResult(0);
    Operation* statement = nullptr;
    if (is_printed_once(value)) {
      Operation* user = *value.user_begin();
      statement = inlined.contains(user) ? statements.lookup(user) : user;
    }
    bool is_inlined = op->use_empty() || is_reference(value);
    if (!is_inlined && name_hint(op->getLoc()).empty()) {
      is_inlined = llvm::any_of(op->getOperands(), is_reference)
                       ? reads_the_same_in(statement, op)
                       : op->getNumOperands() == 0 || is_printed_once(value);
    }
    if (is_inlined) {
      inlined.insert(op);
      statements[op] = statement;
    }
  }
  return inlined;
}

}  // namespace kiln::compiler
