// What a later loop loads again stays in shared memory, so that a long row is read from memory once. Each
// thread recalls what it kept itself, which takes no barrier. With `keep=8`:
//
//   for n { %x = load; ... }        for n { %x = load; if (trip < 8) sched.keep %x; ... }
//   for n { %x = load; ... }        for n in the first 8 trips { %x = sched.recall; ... }
//                                   for n in the others { %x = load; ... }
#include "compiler/analysis/rereads.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

scf::ForOp loop_of(Operation* load) { return llvm::cast<scf::ForOp>(load->getParentOp()); }

Int trip_of(Builder& builder, scf::ForOp loop) {
  return ((Int(builder, loop.getInductionVar()) - Int(builder, loop.getLowerBound())) /
          Int(builder, loop.getStep()))
      .named("trip");
}

/// Whether each thread holds the same elements of both, in the same registers.
bool lie_alike(tile::LoadOp first, tile::LoadOp later) {
  const Layout one = layout_of(first.getType());
  const Layout other = layout_of(later.getType());
  const auto alike = [&](const AxisLayout& a, const AxisLayout& b) {
    return a.digits == b.digits && (a.axis == b.axis || (!other.find(a.axis) && !one.find(b.axis)));
  };
  return loop_of(first).getStep() == loop_of(later).getStep() && llvm::equal(one.axes(), other.axes(), alike);
}

/// Leaves `loop` its first trips, and gives the others to a copy.
void shorten(scf::ForOp loop, int trips) {
  Builder builder(loop.getLoc(), loop);
  const Int from(builder, loop.getLowerBound());
  const Int to(builder, loop.getUpperBound());
  const Int step(builder, loop.getStep());
  const Int kept = min(max(to - from, Int(0)), step * trips);
  // A whole number of steps, so that the others' loads are known to be aligned.
  const Value rest = (from + (kept + (step - 1)) / step * step).named("kept_end").value(builder);
  const Value end = (from + kept).value(builder);
  builder.setInsertionPointAfter(loop);
  auto others = llvm::cast<scf::ForOp>(builder.clone(*loop));
  loop.replaceAllUsesWith(others.getResults());
  others.getInitArgsMutable().assign(loop.getResults());
  others.setLowerBound(rest);
  loop.setUpperBound(end);
}

}  // namespace

void keep_loads(tile::KernelOp kernel) {
  const int trips = phase_of(kernel).getKeep();
  if (trips == 0) return;
  SmallVector<Reread> rereads = rereads_in(kernel);
  llvm::SetVector<scf::ForOp> later_loops;
  for (Reread& reread : rereads) {
    llvm::erase_if(reread.later, [&](tile::LoadOp later) { return !lie_alike(reread.first, later); });
    for (const tile::LoadOp later : reread.later) later_loops.insert(loop_of(later));
  }
  for (const scf::ForOp loop : later_loops) shorten(loop, trips);
  for (auto [shelf, reread] : llvm::enumerate(rereads)) {
    if (reread.later.empty()) continue;
    Builder builder(reread.first.getLoc(), reread.first->getNextNode());
    const Int trip = trip_of(builder, loop_of(reread.first));
    auto fits = scf::IfOp::create(builder, (trip < trips).value(builder, builder.getI1Type()), false);
    builder.setInsertionPointToStart(fits.thenBlock());
    sched::KeepOp::create(builder, reread.first, trip.value(builder), trips, shelf);
    for (tile::LoadOp later : reread.later) {
      builder.setInsertionPoint(later);
      const Value slot = trip_of(builder, loop_of(later)).value(builder);
      later.replaceAllUsesWith(sched::RecallOp::create(builder, later.getType(), slot, shelf).getResult());
    }
  }
  canonicalize(kernel);
}

}  // namespace kiln::compiler
