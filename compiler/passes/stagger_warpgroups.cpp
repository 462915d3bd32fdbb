// With `turns=on` and no `overlap`: each warpgroup runs the last trips of a tile's loop before the next one
// does. Its epilogue then meets the others' MMAs, and theirs meet its MMAs of the next tile.
//
//   for k { wait; mma; release }        for k { if (3 trips are left) take_turn
//   epilogue                                    wait; if (this is the last) pass_turn; mma; release }
//                                       epilogue
#include "compiler/analysis/staging.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

void fence_if(Builder& builder, const Int& condition, sched::FenceKind kind) {
  auto branch = scf::IfOp::create(builder, condition.value(builder, builder.getI1Type()), false);
  auto inside = Builder::atBlockBegin(builder.getLoc(), branch.thenBlock());
  sched::FenceOp::create(inside, kind);
}

void stagger(scf::ForOp loop, int lead) {
  Builder builder(loop.getLoc(), loop);
  const Int from(builder, loop.getLowerBound());
  const Int step(builder, loop.getStep());
  const Int last = (from + (Int(builder, loop.getUpperBound()) - from - 1) / step * step).named("last_trip");
  const Int waits_at = max(last - step * (lead - 1), from).named("turn_trip");
  builder.setInsertionPointToStart(loop.getBody());
  const Int now(builder, loop.getInductionVar());
  fence_if(builder, now == waits_at, sched::FenceKind::take_turn);
  builder.setInsertionPoint(*loop.getOps<tile::MmaOp>().begin());
  fence_if(builder, now == last, sched::FenceKind::pass_turn);
}

}  // namespace

void stagger_warpgroups(tile::KernelOp kernel) {
  for (auto loop : collect<scf::ForOp>(kernel)) {
    const tile::LoopAttr pipeline = pipeline_of(loop);
    if (!pipeline.getTurns() || pipeline.getOverlap()) continue;
    // A change of layout is a barrier of all warps, which a warpgroup that waits for its turn would never
    // reach.
    if (llvm::any_of(collect<Operation*>(loop), [](Operation* op) { return scratch_bytes(op) > 0; })) return;
    // A warpgroup that waits holds one slot, so the one before it can be ahead by no more than the rest.
    stagger(loop, pipeline.getStages() - 1);
    return canonicalize(kernel);
  }
}

}  // namespace kiln::compiler
