#include "compiler/emit/inlining.h"

#include "compiler/dialect/queries.h"

namespace kiln::compiler {
namespace {

/// Whether the value is printed as a variable or a part of one, whose contents may change.
bool is_reference(Value value) {
  auto get = value.getDefiningOp<thread::GetOp>();
  return isa<mlir::MemRefType>(value.getType()) || (get && get.getReference());
}

using Statements = SmallVector<Operation*, 2>;

/// Whether a call can write `variable` through this argument.
bool exposes(Value argument, Value variable) {
  llvm::SmallSetVector<Value, 8> parts;
  parts.insert(argument);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    auto get = parts[i].getDefiningOp<thread::GetOp>();
    if (get ? get.getReference() && get.getVariable() == variable : parts[i] == variable) return true;
    if (auto expression = parts[i].getDefiningOp<thread::ExpressionOp>())
      parts.insert_range(expression.getInputs());
  }
  return false;
}

/// Whether `op` may change what `reader` reads. Any call may change an array: an MMA writes one until it is
/// awaited.
bool disturbs(Operation* op, Operation* reader) {
  auto get = dyn_cast<thread::GetOp>(reader);
  const auto writes = [&](Operation* inner) {
    if (auto set = dyn_cast<thread::SetOp>(inner)) return !get || get.getVariable() == set.getVariable();
    const auto passes_it = [&](Value argument) { return exposes(argument, get.getVariable()); };
    return isa<thread::CallOp>(inner) &&
           (!get || !get.getIndices().empty() || llvm::any_of(inner->getOperands(), passes_it));
  };
  return op
      ->walk([&](Operation* inner) {
        return writes(inner) ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
      })
      .wasInterrupted();
}

/// Whether `reader` would see the same variables as part of `statement`.
bool reads_the_same_in(Operation* statement, Operation* reader) {
  // A loop tests its bound again and again.
  if (isa<scf::ForOp>(statement)) return false;
  for (Operation* op = statement; op != reader;) {
    if (Operation* previous = op->getPrevNode()) {
      op = previous;
      if (disturbs(op, reader)) return false;
    } else {
      op = op->getParentOp();
      if (!isa<scf::IfOp>(op)) return false;
    }
  }
  return true;
}

bool is_printed_once(Value value) {
  if (!value.hasOneUse()) return false;
  OpOperand& use = *value.use_begin();
  auto user = dyn_cast<thread::ExpressionOp>(use.getOwner());
  return !user || user.getText().count("$" + std::to_string(use.getOperandNumber())) <= 1;
}

/// Whether the expression, such as `lane == 0`, says more than a name for it would, and is about as short.
bool is_short(Operation* op) {
  if (op->getNumOperands() == 0 || (isa<thread::GetOp>(op) && op->getNumOperands() == 1)) return true;
  if (!isa<arith::AddIOp, arith::MulIOp, arith::CmpIOp>(op) || !constant_of(op->getOperand(1))) return false;
  const Value left = op->getOperand(0);
  return isa<BlockArgument>(left) || left.getDefiningOp<thread::ParameterOp>() ||
         !name_hint(left.getLoc()).empty();
}

/// A call such as `elect_one()`, which is only the condition of the next statement.
bool is_condition(Operation* op) {
  return isa<thread::CallOp>(op) && op->getNumOperands() == 0 && op->hasOneUse() &&
         *op->user_begin() == op->getNextNode() && isa<scf::IfOp>(op->getNextNode());
}

}  // namespace

bool is_expression(Operation* op) {
  return isa<thread::GetOp, thread::ExpressionOp>(op) || isa<arith::ArithDialect>(op->getDialect());
}

llvm::DenseSet<Operation*> find_inlined(thread::KernelOp kernel) {
  llvm::DenseSet<Operation*> inlined;
  // Where each inlined expression ends up.
  llvm::DenseMap<Operation*, Statements> places;
  const SmallVector<Operation*> all = collect<Operation*>(kernel);
  for (Operation* op : llvm::reverse(all)) {
    if (is_condition(op)) inlined.insert(op);
    if (!is_expression(op)) continue;
    const Value value = op->getResult(0);
    const bool is_forced = op->use_empty() || is_reference(value);
    if (!is_forced && !(name_hint(op->getLoc()).empty() && (is_printed_once(value) || is_short(op))))
      continue;
    Statements statements;
    for (Operation* user : value.getUsers()) {
      llvm::append_range(statements, inlined.contains(user) ? places.lookup(user) : Statements{user});
    }
    const auto reads_the_same = [&](Operation* statement) { return reads_the_same_in(statement, op); };
    if (is_forced || llvm::none_of(op->getOperands(), is_reference) ||
        llvm::all_of(statements, reads_the_same)) {
      inlined.insert(op);
      places[op] = std::move(statements);
    }
  }
  return inlined;
}

}  // namespace kiln::compiler
