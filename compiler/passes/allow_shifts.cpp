// A tensor that a loop also indexes at a shift, as in `x(n) * x(n + half)`, is meant to differ from the loop
// in size. This lists those dimensions on its other accesses, so that `unify-sizes` adds no check:
//
//   tile.load %x[%n] ...                 tile.load %x[%n] ... {shifted = [0]}
//   tile.load %x[%n + %half] ...         tile.load %x[%n + %half] ...
#include "compiler/analysis/access.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

/// Whether `start` is the count of a loop over `extent`, plus or minus something.
bool is_shifted(Value start, tile::SizeOp extent) {
  llvm::SetVector<Value> terms;
  if (start) terms.insert(start);
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (i > 0 && extent_of(terms[i]) == extent) return true;
    Operation* op = terms[i].getDefiningOp();
    if (llvm::isa_and_present<arith::AddIOp>(op)) terms.insert_range(op->getOperands());
    if (llvm::isa_and_present<arith::SubIOp>(op)) terms.insert(op->getOperand(0));
  }
  return false;
}

}  // namespace

void allow_shifts(tile::KernelOp kernel) {
  for (auto access : collect<tile::AccessOpInterface>(kernel)) {
    SmallVector<int> free;
    for (const auto [dimension, index] : llvm::enumerate(access.getIndices())) {
      const tile::SizeOp extent = extent_of(start_of(index));
      const auto shifts = [&](Operation* user) {
        auto other = dyn_cast<tile::AccessOpInterface>(user);
        return other && is_shifted(start_of(other.getIndices()[dimension]), extent);
      };
      if (extent && llvm::any_of(access.getView().getUsers(), shifts))
        free.push_back(static_cast<int>(dimension));
    }
    if (free.empty()) continue;
    llvm::TypeSwitch<Operation*>(access).Case<tile::LoadOp, tile::StoreOp>(
        [&](auto op) { op.setShifted(ArrayRef(free)); });
  }
}

}  // namespace kiln::compiler
