// Writes the planner's decisions onto the IR, where the passes read them.
//
//   tile.kernel axes [<"k" sequential 0>]    tile.kernel axes [<"k" sequential 64>] {team = <warps = 8>, ...}
//     tile.load %a[...]                        tile.load %a[...] {plan = #tile.transfer<path = tma>}
//     tile.mma %a, %b, %acc                    tile.mma wgmma %a, %b, %acc {plan = #tile.mma<rows = 8>}
#include "compiler/passes/passes.h"
#include "compiler/plan/plan.h"

namespace kiln::compiler {

void attach_plan(tile::KernelOp kernel, const Plan& plan) {
  mlir::MLIRContext* context = kernel.getContext();
  kernel.setPhaseAttr(tile::PhaseAttr::get(context, static_cast<tile::Work>(plan.work), plan.splits,
                                           plan.group, plan.cluster[0], plan.cluster[1], plan.pair,
                                           plan.spread, plan.sms, plan.dependent, plan.keep, plan.prefetch,
                                           plan.stream, plan.invariant));
  kernel.setTeamAttr(tile::TeamAttr::get(context, plan.warps, plan.specialize, plan.hoist, plan.teams));
  for (auto [access, own] : llvm::zip_equal(collect<tile::AccessOpInterface>(kernel), plan.transfers)) {
    if (own.path == TransferPlan::Path::direct) continue;
    const auto transfer = tile::TransferAttr::get(context, static_cast<tile::Path>(own.path), own.fetched, 0);
    llvm::TypeSwitch<Operation*>(access).Case<tile::LoadOp, tile::StoreOp>(
        [&](auto op) { op.setPlanAttr(transfer); });
  }

  // The loops in which the warpgroups overlap their MMAs, or else end a tile one after another.
  llvm::DenseSet<mlir::Attribute> paced;
  for (auto [mma, own] : llvm::zip_equal(collect<tile::MmaOp>(kernel), plan.mmas)) {
    const WarpGrid grid = own.grid.value_or(WarpGrid());
    mma.setInstruction(static_cast<tile::Instruction>(own.kind));
    mma.setPlanAttr(tile::MmaAttr::get(context, grid.rows, grid.columns, own.swap, own.left_offset,
                                       own.right_offset, own.left_turned, own.right_turned, own.shifted));
    if (own.can_be_late || !plan.overlap) paced.insert(loop_axis(mma->getParentOp()));
  }

  SmallVector<mlir::Attribute> axes;
  SmallVector<mlir::Attribute> loops;
  for (const auto& [index, axis] : llvm::enumerate(kernel.getAxes().getAsRange<tile::AxisAttr>())) {
    axes.push_back(tile::AxisAttr::get(context, axis.getName(), axis.getKind(), plan.sizes[index]));
    if (axis.getKind() != tile::AxisKind::sequential) continue;
    const bool is_paced = paced.contains(axis.getName());
    loops.push_back(tile::LoopAttr::get(context, axis.getName(), plan.stages_of(static_cast<int>(index)),
                                        plan.overlap && is_paced, plan.turns && is_paced));
  }
  kernel.setAxesAttr(mlir::ArrayAttr::get(context, axes));
  kernel.setLoopsAttr(mlir::ArrayAttr::get(context, loops));
}

}  // namespace kiln::compiler
