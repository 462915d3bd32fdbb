#include "compiler/analysis/liveness.h"

#include "compiler/analysis/access.h"
#include "compiler/analysis/quotients.h"

namespace kiln::compiler {
namespace {

/// Whether its results stand for its operands, which then live as long as they do.
bool is_transparent(Operation* op) {
  auto map = dyn_cast<tile::MapOp>(op);
  if (!map) return isa<tile::MergeOp, tile::SliceOp>(op);
  const MathFunction function = map.getFunction();
  if (function == MathFunction::broadcast) return true;
  if (function == MathFunction::cast && dtype_of(map.getInputs()[0].getType()) == bf16) return true;
  if (!op->hasOneUse() || op->user_begin()->getBlock() != op->getBlock() ||
      isa<scf::YieldOp>(*op->user_begin()))
    return false;
  // A mask that a reduction takes is applied in place, behind a test.
  return function != MathFunction::where || !isa<tile::ReduceOp>(*op->user_begin());
}

class Lifetimes {
 public:
  explicit Lifetimes(tile::KernelOp kernel) : ops_(collect<Operation*>(kernel)) {
    // A merge runs only in a split, when the loop's other tiles are gone.
    llvm::erase_if(ops_, [](Operation* op) { return op->getParentOfType<tile::MergeOp>() != nullptr; });
    for (const auto& [position, op] : llvm::enumerate(ops_)) {
      starts_[op] = position;
      for (Operation* outer = op; outer != kernel->getParentOp(); outer = outer->getParentOp())
        ends_[outer] = position;
      const auto is_number = [&](Value input) { return !is_tile(input) || coordinates_.contains(input); };
      if (isa<tile::RangeOp, tile::MapOp>(op) && llvm::all_of(op->getOperands(), is_number))
        coordinates_.insert(op->getResult(0));
    }
    for (Operation* op : llvm::reverse(ops_))
      for (OpOperand& use : op->getOpOperands()) note(use);
  }

  void sweep(llvm::function_ref<void(Operation*, ArrayRef<Value>)> visit) {
    SmallVector<Value> live;
    for (const auto& [position, op] : llvm::enumerate(ops_)) {
      llvm::erase_if(live, [&](Value value) { return last_uses_.lookup(value) <= position; });
      const std::size_t before = live.size();
      const auto make = [&](ValueRange values) {
        for (const Value value : values)
          if (is_held(value) && last_uses_.lookup(value) > position) live.push_back(value);
      };
      if (auto loop = dyn_cast<scf::ForOp>(op)) make(loop.getRegionIterArgs());
      for (Operation* ended = op; ended != nullptr && ends_.lookup(ended) == position;
           ended = ended->getParentOp())
        make(ended->getResults());
      if (live.size() > before || isa<tile::MmaOp>(op)) visit(op, live);
    }
  }

 private:
  [[nodiscard]] bool is_held(Value value) const {
    if (!is_tile(value) || coordinates_.contains(value)) return false;
    Operation* op = value.getDefiningOp();
    auto load = llvm::dyn_cast_if_present<tile::LoadOp>(op);
    return op == nullptr || (!is_transparent(op) && !(load && is_beside_mma(load) && is_fetchable(load)));
  }

  void note(OpOperand& use) {
    Value value = use.get();
    Operation* user = use.getOwner();
    if (!is_tile(value) || (isa<tile::MmaOp>(user) && use.getOperandNumber() != 2 && staged_load(value)))
      return;
    std::size_t last = starts_.lookup(user);
    if (is_transparent(user))
      for (const Value result : user->getResults()) last = std::max(last, last_uses_.lookup(result));
    // What a loop takes from outside lives through all its trips.
    for (Operation* outer = user; outer->getBlock() != value.getParentBlock();) {
      outer = outer->getParentOp();
      if (isa<scf::ForOp>(outer)) last = std::max(last, ends_.lookup(outer));
    }
    last_uses_[value] = std::max(last_uses_.lookup(value), last);
  }

  SmallVector<Operation*> ops_;
  llvm::DenseMap<Operation*, std::size_t> starts_;
  llvm::DenseMap<Operation*, std::size_t> ends_;  ///< The position of the last operation inside.
  llvm::DenseMap<Value, std::size_t> last_uses_;
  llvm::DenseSet<Value> coordinates_;
};

}  // namespace

void for_each_live_set(tile::KernelOp kernel, llvm::function_ref<void(Operation*, ArrayRef<Value>)> visit) {
  Lifetimes(kernel).sweep(visit);
}

}  // namespace kiln::compiler
