// Loads a gather's indices once, before the loops in which they do not change. Each trip would otherwise wait
// for them before it could ask for its rows.
//
//   for k {                                      %rows = tile.load %ids[%m]
//     %rows = tile.load %ids[%m]                 for k {
//     tile.load %x[%rows, %k]                      tile.load %x[%rows, %k]
//   }                                            }
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

/// Adds what `value` is made of inside `loop`, operands first. False if a trip could change it.
bool add_invariant(Value value, scf::ForOp loop, llvm::SetVector<Operation*>& found, int depth = 0) {
  constexpr int deepest = 8;
  Operation* op = value.getDefiningOp();
  if (loop.isDefinedOutsideOfLoop(value) || found.contains(op)) return true;
  if (op == nullptr || depth == deepest || op->getParentOp() != loop || axes_of(value.getType()).size() > 1)
    return false;
  auto load = dyn_cast<tile::LoadOp>(op);
  const bool moves = load ? !load.getView().getType().getWritable() && !load.getChannel() : is_arithmetic(op);
  if (!moves || !llvm::all_of(op->getOperands(),
                              [&](Value operand) { return add_invariant(operand, loop, found, depth + 1); }))
    return false;
  found.insert(op);
  return true;
}

}  // namespace

void hoist_indices(tile::KernelOp kernel) {
  // Inner loops come first, so that a load leaves as many as it can.
  kernel.walk([](scf::ForOp loop) {
    if (!loop->getParentOfType<tile::TilesOp>()) return;
    for (tile::LoadOp gather : collect<tile::LoadOp>(loop)) {
      for (const Value index : gather.getIndices()) {
        llvm::SetVector<Operation*> found;
        if (!is_tile(index) || !add_invariant(index, loop, found) ||
            llvm::none_of(found, llvm::IsaPred<tile::LoadOp>))
          continue;
        for (Operation* op : found) op->moveBefore(loop);
      }
    }
  });
}

}  // namespace kiln::compiler
