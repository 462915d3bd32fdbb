// A mask along a range becomes a limit of the load or store beside it, where it costs nothing and TMA can
// apply it:
//
//   %x = tile.load %a[%m, %k] below [%rows, %columns] else 0
//   %y = tile.map where(%k < %extent, %x, 0)
//
//   %y = tile.load %a[%m, %k] below [%rows, min(%columns, %extent)] else 0
#include <mlir/IR/Dominance.h>

#include "compiler/analysis/access.h"
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

/// `where(range(start) < extent, value, fill)`
struct EdgeMask {
  StringAttr axis;
  Value start;
  Value extent;
  Value value;
  Value fill;
};

std::optional<EdgeMask> edge_mask(Value masked) {
  auto where = map_of(masked, MathFunction::where);
  auto less = where ? map_of(where.getInputs()[0], MathFunction::less) : tile::MapOp();
  if (!less || !range_axis(less.getInputs()[0]) || is_tile(less.getInputs()[1]) ||
      where.getInputs()[1].getType() != masked.getType()) {
    return std::nullopt;
  }
  const Value range = less.getInputs()[0];
  return EdgeMask{range_axis(range), start_of(range), less.getInputs()[1], where.getInputs()[1],
                  where.getInputs()[2]};
}

/// The limit under which `index`, a range along the mask's axis, stays where the mask keeps it.
Value tightened(Builder& builder, Value limit, Value index, const EdgeMask& mask) {
  const Value start = start_of(index);
  Int shift = Int(builder, start) - Int(builder, mask.start);
  if (auto sum = start.getDefiningOp<arith::AddIOp>();
      sum && llvm::is_contained(sum->getOperands(), mask.start)) {
    shift = Int(builder, sum.getLhs() == mask.start ? sum.getRhs() : sum.getLhs());
  }
  const Int tighter = min(Int(builder, limit), Int(builder, mask.extent) + shift);
  return (shift.is(0) && known_not_negative(mask.extent) ? tighter : max(tighter, Int(0))).value(builder);
}

void fold_into_load(tile::MapOp where, const EdgeMask& mask) {
  auto load = mask.value.getDefiningOp<tile::LoadOp>();
  if (!load || !number_of(mask.fill) || number_of(mask.fill) != number_of(load.getFill())) return;
  const mlir::DominanceInfo dominance;
  if (!dominance.dominates(mask.extent, load) || !dominance.dominates(mask.start, load)) return;
  for (const auto& [dimension, index] : llvm::enumerate(load.getIndices())) {
    if (range_axis(index) != mask.axis) continue;
    Builder builder(load.getLoc(), load);
    const Value limit = tightened(builder, load.getLimits()[dimension], index, mask);
    auto narrower = llvm::cast<tile::LoadOp>(builder.clone(*load));
    narrower.getLimitsMutable()[dimension].set(limit);
    where.replaceAllUsesWith(narrower.getResult());
    return;
  }
  // A gather has no such limit, but reads its fill at -1. It moves down to the mask, past any store.
  if (load.getView().getType().getWritable()) return;
  for (const auto& [dimension, index] : llvm::enumerate(load.getIndices())) {
    if (!has_axis(index.getType(), mask.axis)) continue;
    Builder builder(where.getLoc(), where);
    const Value kept =
        tile::MapOp::create(builder, index.getType(), MathFunction::where,
                            ValueRange{where.getInputs()[0], index, Int(-1).value(builder)}, StringAttr());
    auto narrower = llvm::cast<tile::LoadOp>(builder.clone(*load));
    narrower.getIndicesMutable()[dimension].set(kept);
    where.replaceAllUsesWith(narrower.getResult());
    return;
  }
}

/// A tile that is both summed and rounded for an MMA then needs one mask, not two.
void mask_before_rounding(tile::MapOp where, const EdgeMask& mask) {
  auto rounding = map_of(mask.value, MathFunction::cast);
  if (!rounding || number_of(mask.fill) != 0.0 || dtype_of(rounding.getInputs()[0].getType()) != fp32) return;
  const Value wide = rounding.getInputs()[0];
  // One that is made of loads alone is masked once it is packed, two elements at a time.
  if (!depends_on(wide, is_computed)) return;
  Builder builder(where.getLoc(), where);
  const Value zero = arith::ConstantOp::create(builder, builder.getF32FloatAttr(0));
  const Value masked = tile::MapOp::create(builder, wide.getType(), MathFunction::where,
                                           ValueRange{where.getInputs()[0], wide, zero}, StringAttr());
  where.replaceAllUsesWith(
      tile::MapOp::create(builder, where.getType(), MathFunction::cast, masked, StringAttr()).getResult());
}

}  // namespace

void fold_masks(tile::KernelOp kernel) {
  for (auto store : collect<tile::StoreOp>(kernel)) {
    for (unsigned dimension = 0; dimension < store.getIndices().size(); ++dimension) {
      const auto mask = edge_mask(store.getIndices()[dimension]);
      if (!mask || range_axis(mask->value) != mask->axis || constant_of(mask->fill) != -1) continue;
      Builder builder(store.getLoc(), store);
      store.getLimitsMutable()[dimension].set(
          tightened(builder, store.getLimits()[dimension], mask->value, *mask));
      store.getIndicesMutable()[dimension].set(mask->value);
    }
  }
  for (auto map : collect<tile::MapOp>(kernel)) {
    if (const auto mask = edge_mask(map)) {
      fold_into_load(map, *mask);
      mask_before_rounding(map, *mask);
    }
  }
  canonicalize(kernel);
}

}  // namespace kiln::compiler
