#include "compiler/analysis/homes.h"

namespace kiln::compiler {
namespace {

bool keeps_layout(Value value) {
  Operation* op = value ? value.getDefiningOp() : nullptr;
  return op != nullptr && op->hasTrait<tile::KeepsLayout>();
}

}  // namespace

llvm::DenseSet<Value> recomputable_tiles(tile::KernelOp kernel) {
  llvm::DenseSet<Value> tiles;
  const auto recomputable = [&](Value input) { return !is_tile(input) || tiles.contains(input); };
  for (Operation* op : collect<Operation*>(kernel)) {
    if (isa<tile::RangeOp, tile::MapOp, tile::MaskOp, tile::LoadOp, sched::FetchOp>(op) &&
        is_tile(op->getResult(0)) && llvm::all_of(op->getOperands(), recomputable)) {
      tiles.insert(op->getResult(0));
    }
  }
  return tiles;
}

Value model_of(OpOperand& use) {
  Operation* user = use.getOwner();
  if (auto rule = dyn_cast<tile::LayoutOpInterface>(user)) return rule.getModel(use);
  return user->getNumResults() == 1 && user->getNumRegions() == 0 ? user->getResult(0) : Value();
}

int Homes::covering(Type type) const {
  const auto* found = llvm::find_if(mmas_, [&](tile::MmaOp mma) {
    return llvm::all_of(axes_of(type), [&](StringAttr axis) { return has_axis(mma.getType(), axis); });
  });
  return found == mmas_.end() ? -1 : static_cast<int>(found - mmas_.begin());
}

int Homes::of(Value tile) const {
  if (auto mma = tile.getDefiningOp<tile::MmaOp>())
    return static_cast<int>(llvm::find(mmas_, mma) - mmas_.begin());
  return keeps_layout(tile) ? of(tile.getDefiningOp()->getOperand(0)) : covering(tile.getType());
}

std::optional<int> Homes::wanted_elsewhere(OpOperand& use) const {
  const Value tile = use.get();
  Operation* user = use.getOwner();
  if (!is_tile(tile) || is_recomputable(tile)) return std::nullopt;
  const Value model = model_of(use);
  if (model == tile || (isa<tile::MmaOp>(user) && use.getOperandNumber() != 2)) return std::nullopt;
  const int wanted = model ? of(model) : covering(tile.getType());
  const bool same_axes = !model || axes_of(model.getType()) == axes_of(tile.getType());
  if (wanted == of(tile) && (wanted >= 0 || (same_axes && !keeps_layout(tile) && !keeps_layout(model))))
    return std::nullopt;
  return wanted;
}

}  // namespace kiln::compiler
