// A gather that one MMA takes whole and another takes masked, as keys that are also values, is loaded once.
// The first may take the masked one if the same mask later hides all that it makes of those lanes:
//
//   %k = tile.load %kv[%p, %c]                       %k = tile.load %kv[where(%in, %p, -1), %c]
//   %s = where(%in, tile.mma %q, %k, -inf)           %s = where(%in, tile.mma %q, %k, -inf)
//   %v = tile.load %kv[where(%in, %p, -1), %c]
//   %o = tile.mma %w, %v                             %o = tile.mma %w, %k
#include "compiler/analysis/access.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

tile::MapOp selection_of(Value value) {
  auto map = value.getDefiningOp<tile::MapOp>();
  return map && map.getFunction() == MathFunction::where ? map : tile::MapOp();
}

/// Whether nothing depends on the lanes of `value` in which `mask`, a tile of one axis, is false.
bool is_hidden_by(Value value, Value mask, StringAttr axis, llvm::DenseSet<Value>& seen) {
  if (!seen.insert(value).second) return true;
  return llvm::all_of(value.getUses(), [&](OpOperand& use) {
    Operation* user = use.getOwner();
    if (!isa<tile::MapOp, tile::MmaOp, tile::ReduceOp>(user)) return false;
    const Value result = user->getResult(0);
    auto selection = selection_of(result);
    if (selection && selection.getInputs()[0] == mask && use.getOperandNumber() == 1) return true;
    return has_axis(result.getType(), axis) && is_hidden_by(result, mask, axis, seen);
  });
}

/// Moves what `value` is computed from ahead of `place`, if that is all math.
bool hoist(Value value, Operation* place) {
  Operation* op = value.getDefiningOp();
  if (op == nullptr || op->getBlock() != place->getBlock() || op->isBeforeInBlock(place)) return true;
  if (op == place || op->getNumRegions() > 0 || isa<tile::LoadOp>(op) || !mlir::isPure(op) ||
      !llvm::all_of(op->getOperands(), [&](Value input) { return hoist(input, place); }))
    return false;
  op->moveBefore(place);
  return true;
}

bool share(tile::LoadOp whole, tile::LoadOp masked) {
  if (whole->getBlock() != masked->getBlock() || whole.getType() != masked.getType() ||
      whole->getAttrs() != masked->getAttrs() || whole->getNumOperands() != masked->getNumOperands())
    return false;
  tile::MapOp selection;
  for (const auto [own, theirs] : llvm::zip_equal(whole->getOperands(), masked->getOperands())) {
    if (own == theirs) continue;
    if (selection) return false;
    selection = selection_of(theirs);
    if (!selection || selection.getInputs()[1] != own) return false;
  }
  if (!selection) return false;
  const Value mask = selection.getInputs()[0];
  const auto type = dyn_cast<tile::TileType>(mask.getType());
  llvm::DenseSet<Value> seen;
  if (!type || type.getAxes().size() != 1 || !is_hidden_by(whole, mask, type.getAxes()[0], seen) ||
      !hoist(selection, whole))
    return false;
  whole->setOperands(masked->getOperands());
  masked.replaceAllUsesWith(whole.getResult());
  return true;
}

}  // namespace

void share_gathers(tile::KernelOp kernel) {
  llvm::DenseMap<Value, SmallVector<tile::LoadOp>> earlier;
  bool any = false;
  for (auto load : collect<tile::LoadOp>(kernel)) {
    if (load.getView().getType().getWritable() || !is_tile(load)) continue;
    SmallVector<tile::LoadOp>& others = earlier[load.getView()];
    const bool shared = llvm::any_of(others, [&](tile::LoadOp whole) { return share(whole, load); });
    if (!shared) others.push_back(load);
    any |= shared;
  }
  if (any) canonicalize(kernel);
}

}  // namespace kiln::compiler
