#include "compiler/analysis/epilogues.h"

namespace kiln::compiler {

SmallVector<Operation*> epilogue_of(tile::KernelOp kernel) {
  if (!collect<tile::MmaOp>(kernel).empty()) return {};
  // Users come first in this order.
  llvm::SetVector<Operation*> found;
  const auto all = collect<Operation*>(kernel);
  for (Operation* op : llvm::reverse(all)) {
    if (!isa<tile::MapOp, tile::MaskOp, tile::SliceOp>(op) || !is_tile(op->getResult(0)) ||
        loop_axis(op->getParentOp()))
      continue;
    const std::size_t rank = axes_of(op->getResult(0).getType()).size();
    const auto stays = [&](Operation* user) {
      if (auto store = dyn_cast<tile::StoreOp>(user))
        return axes_of(store.getShape()).size() == rank && !store.getOld();
      if (isa<tile::ReduceOp>(user)) return llvm::all_of(user->getUsers(), llvm::IsaPred<tile::StoreOp>);
      return found.contains(user) && axes_of(user->getResult(0).getType()).size() == rank;
    };
    if (llvm::all_of(op->getUsers(), stays)) found.insert(op);
  }
  return found.takeVector();
}

}  // namespace kiln::compiler
