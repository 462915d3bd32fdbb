#include "compiler/analysis/scalars.h"

#include <numeric>

namespace kiln::compiler {
namespace {

constexpr int largest_divisor = 1024;

int argument_of(Value parameter) {
  return static_cast<int>(llvm::cast<BlockArgument>(parameter).getArgNumber());
}

/// The values that `value` is directly computed from.
SmallVector<Value> sources_of(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation* op = argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    if (value == loop.getInductionVar()) return {loop.getLowerBound(), loop.getStep()};
    const unsigned index =
        argument ? argument.getArgNumber() - 1 : llvm::cast<mlir::OpResult>(value).getResultNumber();
    return {loop.getLowerBound(), loop.getUpperBound(), loop.getStep(), loop.getInitArgs()[index],
            loop.getYieldedValues()[index]};
  }
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    const unsigned index = llvm::cast<mlir::OpResult>(value).getResultNumber();
    return {branch.getCondition(), branch.thenYield().getOperand(index),
            branch.elseYield().getOperand(index)};
  }
  return op->getOperands();
}

}  // namespace

Formula formula(Formula::Op op, Formula left, const Formula& right) {
  llvm::append_range(left.steps, right.steps);
  left.steps.push_back({op});
  return left;
}

std::optional<Formula> formula_of(Value value) {
  using Op = Formula::Op;
  if (!value.getType().isInteger(32)) return std::nullopt;
  if (const auto number = constant_of(value)) return formula(*number);
  Operation* op = value.getDefiningOp();
  if (op == nullptr) {
    if (!isa<tile::KernelOp>(value.getParentBlock()->getParentOp())) return std::nullopt;
    return formula(Op::integer, argument_of(value));
  }
  if (auto size = dyn_cast<tile::SizeOp>(op)) {
    return formula(Op::size, argument_of(size.getView()), static_cast<int>(size.getDimension()));
  }
  const auto kind = llvm::TypeSwitch<Operation*, std::optional<Op>>(op)
                        .Case([](arith::AddIOp) { return Op::add; })
                        .Case([](arith::SubIOp) { return Op::subtract; })
                        .Case([](arith::MulIOp) { return Op::multiply; })
                        .Case([](arith::DivSIOp) { return Op::divide; })
                        .Case([](arith::RemSIOp) { return Op::remainder; })
                        .Case([](arith::MinSIOp) { return Op::minimum; })
                        .Case([](arith::MaxSIOp) { return Op::maximum; })
                        .Default(std::nullopt);
  if (!kind) return std::nullopt;
  const auto left = formula_of(op->getOperand(0));
  const auto right = left ? formula_of(op->getOperand(1)) : std::nullopt;
  if (!left || !right) return std::nullopt;
  return formula(*kind, *left, *right);
}

Value bound_on_host(Value value) {
  if (formula_of(value)) return value;
  auto least = value.getDefiningOp<arith::MinSIOp>();
  if (!least) return {};
  const Value left = bound_on_host(least.getLhs());
  return left ? left : bound_on_host(least.getRhs());
}

int known_divisor(Value value) {
  if (const auto number = constant_of(value)) return static_cast<int>(std::gcd(*number, largest_divisor));
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation* owner = argument.getOwner()->getParentOp();
    if (auto domain = dyn_cast<tile::TilesOp>(owner)) {
      const int size =
          size_of_axis(kernel_of(owner), llvm::cast<StringAttr>(domain.getAxes()[argument.getArgNumber()]));
      return size == 0 ? 16 : std::gcd(size, largest_divisor);
    }
    auto loop = dyn_cast<scf::ForOp>(owner);
    if (!loop || value != loop.getInductionVar()) return 1;
    return std::min(known_divisor(loop.getLowerBound()), known_divisor(loop.getStep()));
  }
  Operation* op = value.getDefiningOp();
  const auto operand = [&](unsigned index) { return known_divisor(op->getOperand(index)); };
  if (isa<tile::StepOp>(op)) return 16;
  if (isa<arith::MulIOp>(op)) return std::min(operand(0) * operand(1), largest_divisor);
  if (isa<arith::AddIOp, arith::SubIOp, arith::MinSIOp, arith::MaxSIOp>(op))
    return std::min(operand(0), operand(1));
  if (isa<arith::DivSIOp>(op)) {
    const std::int64_t divisor = constant_of(op->getOperand(1)).value_or(0);
    return divisor > 0 && operand(0) % divisor == 0 ? static_cast<int>(operand(0) / divisor) : 1;
  }
  if (isa<arith::SelectOp>(op)) return std::min(operand(1), operand(2));
  return 1;
}

bool known_not_negative(Value value) {
  if (const auto number = constant_of(value)) return *number >= 0;
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation* owner = argument.getOwner()->getParentOp();
    auto loop = dyn_cast<scf::ForOp>(owner);
    return isa<tile::TilesOp>(owner) ||
           (loop && value == loop.getInductionVar() && known_not_negative(loop.getLowerBound()));
  }
  Operation* op = value.getDefiningOp();
  if (isa<arith::MaxSIOp>(op)) return llvm::any_of(op->getOperands(), known_not_negative);
  if (isa<arith::AddIOp, arith::MulIOp, arith::DivSIOp, arith::RemSIOp, arith::MinSIOp>(op)) {
    return llvm::all_of(op->getOperands(), known_not_negative);
  }
  return isa<tile::SizeOp, tile::StepOp>(op);
}

bool depends_on(Value value, llvm::function_ref<bool(Value)> test) {
  llvm::SetVector<Value> seen;
  seen.insert(value);
  for (std::size_t i = 0; i < seen.size(); ++i) {
    if (test(seen[i])) return true;
    seen.insert_range(sources_of(seen[i]));
  }
  return false;
}

bool controlled_by(Operation* op, llvm::function_ref<bool(Value)> test) {
  for (Operation* parent = op->getParentOp(); !isa<tile::KernelOp>(parent); parent = parent->getParentOp()) {
    const ValueRange control =
        isa<scf::ForOp>(parent) ? parent->getOperands().take_front(3) : parent->getOperands();
    if (llvm::any_of(control, [&](Value value) { return depends_on(value, test); })) return true;
  }
  return false;
}

bool is_computed(Value value) {
  Operation* op = value.getDefiningOp();
  if (op == nullptr || op->getNumRegions() > 0) return is_tile(value);
  if (auto load = dyn_cast<tile::LoadOp>(op)) return load.getView().getType().getWritable();
  return isa<tile::ReduceOp, tile::MmaOp, tile::ConvertOp, tile::SliceOp, sched::ReadOp, sched::FetchOp,
             sched::ArriveOp, sched::LoadPartialOp, sched::ReceiveOp, sched::RecallOp, sched::UnshiftOp>(op);
}

}  // namespace kiln::compiler
