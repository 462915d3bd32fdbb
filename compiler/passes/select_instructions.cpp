// Turns each MMA the way that its plan says, and marks the stores that go through shared memory. With `swap`
// and `store = tma`:
//
//   tile.mma wgmma %a, %b, %acc ["m", "n", "k"]      tile.mma wgmma %b, %a, %acc ["n", "m", "k"]
//   tile.store %y to %c[...]                         tile.store %y to %c[...] {tma}
#include "compiler/analysis/access.h"
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

void swap_operands(tile::MmaOp mma) {
  const StringAttr rows = mma.getMAttr();
  SmallVector<Value> operands{mma.getB(), mma.getA(), mma.getAcc()};
  llvm::append_range(operands, llvm::reverse(mma.getScales()));
  mma->setOperands(operands);
  mma.setMAttr(mma.getNAttr());
  mma.setNAttr(rows);
  const tile::MmaAttr own = mma.getPlanAttr();
  mma.setPlanAttr(tile::MmaAttr::get(mma.getContext(), own.getRows(), own.getColumns(), false,
                                     own.getLeftOffset(), own.getRightOffset()));
}

/// The wide value is there anyway, and a narrow copy would need registers of its own.
tile::StoreOp clone_with_rounding(Builder& builder, tile::StoreOp store) {
  mlir::IRMapping mapping;
  auto rounding = store.getValue().getDefiningOp<tile::MapOp>();
  if (rounding && rounding.getFunction() == MathFunction::cast) builder.clone(*rounding, mapping);
  return llvm::cast<tile::StoreOp>(builder.clone(*store, mapping));
}

/// TMA writes whole 16-byte units, takes no negative corner, knows only the host's limits, and finishes in no
/// order with other accesses. Tiles that it cannot write are stored directly.
void store_by_tma(tile::StoreOp store) {
  const auto touches = [](Operation* user) { return isa<tile::LoadOp, tile::StoreOp>(user); };
  const TensorAccess access = TensorAccess::of(store);
  if (store.getAtomic() || !access.is_aligned_box() ||
      llvm::count_if(store.getView().getUsers(), touches) != 1 || !isa<tile::TilesOp>(store->getParentOp())) {
    return;
  }
  Builder builder(store.getLoc(), store);
  Int inside = 1;
  SmallVector<Value> limits = store.getLimits();
  for (auto [dimension, index, limit] : llvm::enumerate(store.getIndices(), limits)) {
    const Int start(builder, start_of(index));
    if (!known_not_negative(start_of(index))) inside = inside && Int(0) <= start;
    const bool dense = std::cmp_equal(dimension, access.type().getDense());
    if (is_map_limit(limit) && (!dense || access.whole_vectors(16))) continue;
    inside = inside && start <= Int(builder, limit) - element_count(kernel_of(store), index.getType());
    limit = tile::SizeOp::create(builder, builder.getI32Type(), store.getView(), dimension);
  }
  if (!inside.is(1)) {
    auto branch = scf::IfOp::create(builder, inside.value(builder, builder.getI1Type()), true);
    builder.setInsertionPointToStart(branch.elseBlock());
    clone_with_rounding(builder, store);
    builder.setInsertionPointToStart(branch.thenBlock());
    std::exchange(store, clone_with_rounding(builder, store)).erase();
  }
  store.getLimitsMutable().assign(limits);
  store.setTma(true);
}

}  // namespace

void select_instructions(tile::KernelOp kernel) {
  const tile::StorePath path = phase_of(kernel).getStore();
  for (auto mma : collect<tile::MmaOp>(kernel)) {
    if (mma.getPlanAttr() && mma.getPlanAttr().getSwap()) swap_operands(mma);
    if (takes_registers(mma) && !pipeline_of(mma->getParentOp()).getOverlap() &&
        is_shiftable(mma.getA(), mma.getK()))
      mma->setAttr("shifted", mlir::UnitAttr::get(kernel.getContext()));
  }
  for (auto store : collect<tile::StoreOp>(kernel)) {
    if (path == tile::StorePath::tma) store_by_tma(store);
    if (path == tile::StorePath::staged) store.setStaged(is_stageable(store));
  }
}

}  // namespace kiln::compiler
