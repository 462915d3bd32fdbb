// A run of a loaded tile is loaded again, so that it need not pass through shared memory, and an MMA can take
// it from a ring:
//
//   %k = tile.load %kv[%n, range(%d)]              %k = tile.load %kv[%n, range(%d)]
//   %v = tile.slice %k along "d" at [range(64)]    %v = tile.load %kv[%n, range(%d + 64)]
#include "compiler/analysis/access.h"
#include "compiler/analysis/explicit_roles.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

bool reload(tile::KernelOp kernel, tile::SliceOp slice) {
  auto load = slice.getValue().getDefiningOp<tile::LoadOp>();
  if (!load || load.getView().getType().getWritable() || declared_channel(load) ||
      slice.getAxes().size() != 1)
    return false;
  const auto axis = llvm::cast<StringAttr>(slice.getAxes()[0]);
  const Value position = slice.getPositions()[0];
  const StringAttr run = range_axis(position);
  const auto first = run ? constant_of(start_of(position)) : std::nullopt;
  if (!first || *first < 0 || size_of_axis(kernel, run) == 0 ||
      (run != axis && has_axis(load.getType(), run)) ||
      *first + size_of_axis(kernel, run) > size_of_axis(kernel, axis)) {
    return false;
  }
  const auto is_ready = [&](Value index) { return !has_axis(index.getType(), axis) || range_axis(index); };
  if (!llvm::all_of(load.getIndices(), is_ready)) return false;

  Builder builder(slice.getLoc(), slice);
  auto again = llvm::cast<tile::LoadOp>(builder.clone(*load));
  builder.setInsertionPoint(again);
  for (OpOperand& index : again.getIndicesMutable()) {
    if (range_axis(index.get()) != axis) continue;
    const Int start = Int(builder, start_of(index.get())) + *first;
    index.set(tile::RangeOp::create(builder, position.getType(), start.value(builder)));
  }
  again.getResult().setType(slice.getType());
  slice.replaceAllUsesWith(again.getResult());
  return true;
}

}  // namespace

void reload_slices(tile::KernelOp kernel) {
  bool any = false;
  for (auto slice : collect<tile::SliceOp>(kernel)) any |= reload(kernel, slice);
  if (any) fold_masks(kernel);
}

}  // namespace kiln::compiler
