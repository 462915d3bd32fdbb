// Turns each MMA the way that its plan says, and fits what goes by TMA to the tile's real sizes. With `swap`:
//
//   tile.mma wgmma %a, %b, %acc ["m", "n", "k"]      tile.mma wgmma %b, %a, %acc ["n", "m", "k"]
//   tile.store %y to %c[...] by tma                  if (inside) tile.store %y by tma else tile.store %y
#include "compiler/analysis/access.h"
#include "compiler/analysis/pages.h"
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
                                     own.getLeftOffset(), own.getRightOffset(), own.getLeftTurned(),
                                     own.getRightTurned(), own.getShifted()));
}

/// The wide value is there anyway, and a narrow copy would need registers of its own.
tile::StoreOp clone_with_rounding(Builder& builder, tile::StoreOp store) {
  mlir::IRMapping mapping;
  auto rounding = store.getValue().getDefiningOp<tile::MapOp>();
  if (rounding && rounding.getFunction() == MathFunction::cast) builder.clone(*rounding, mapping);
  return llvm::cast<tile::StoreOp>(builder.clone(*store, mapping));
}

/// TMA writes whole 16-byte units, takes no negative corner, and knows only the host's limits. Tiles that it
/// cannot write are stored directly.
void store_by_tma(tile::StoreOp store) {
  const TensorAccess access = TensorAccess::of(store);
  if (!access.is_aligned_box()) return store.setPath(tile::Path::direct);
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
    clone_with_rounding(builder, store).removePlanAttr();
    builder.setInsertionPointToStart(branch.thenBlock());
    std::exchange(store, clone_with_rounding(builder, store)).erase();
  }
  store.getLimitsMutable().assign(limits);
}

/// Only fp32 operands have such sizes. A buffer without a swizzle must be one box, and in one with a swizzle
/// each panel must start at a whole period of eight rows.
bool misfits_boxes(tile::LoadOp load, StringAttr dense) {
  if (llvm::none_of(load->getUsers(), llvm::IsaPred<tile::MmaOp>) || dtype_of(load.getType()) != fp32)
    return false;
  const int columns = size_of_axis(kernel_of(load), dense);
  const int rows = element_count(kernel_of(load), load.getType()) / columns;
  return is_read_plain(load) ? std::max(rows, columns) > largest_box : rows % 8 != 0;
}

/// The planner took each tile size for a multiple of 16. Where a smaller one moves a load's corner, threads
/// copy it.
void load_by_tma(tile::LoadOp load) {
  const TensorAccess access = TensorAccess::of(load);
  const StringAttr dense = access.dense_axis();
  const auto size = [&](StringAttr axis) { return size_of_axis(kernel_of(load), axis); };
  if (dense && misfits_boxes(load, dense)) return load.setPath(tile::Path::threads, 0);
  if (dense && fits_tma(load, dense)) return;
  const auto pages = dense && fits_pages(load, dense) ? Pages::of(access) : std::nullopt;
  const bool fits = pages && (!pages->is_cut || can_cut_rows(size(dense) * element_bytes(access.type())));
  const int rows = fits ? pages->rows_in(size(pages->axis)) : 0;
  load.setPath(rows > 0 ? tile::Path::tma : tile::Path::threads, rows);
}

}  // namespace

void select_instructions(tile::KernelOp kernel) {
  for (auto mma : collect<tile::MmaOp>(kernel))
    if (mma.getPlanAttr() && mma.getPlanAttr().getSwap()) swap_operands(mma);
  for (auto load : collect<tile::LoadOp>(kernel))
    if (load.getPath() == tile::Path::tma) load_by_tma(load);
  for (auto store : collect<tile::StoreOp>(kernel))
    if (store.getPath() == tile::Path::tma) store_by_tma(store);
}

}  // namespace kiln::compiler
