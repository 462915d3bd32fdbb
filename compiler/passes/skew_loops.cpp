// Without warps that only load, the warps that compute must run their own loads ahead. With three stages:
//
//   for k { fill(k); wait; use; release }        for i in 0..2 { if (i < n) fill(i) else skip }
//                                                for k { wait; if (k + 2 < n) fill(k + 2) else skip; use;
//                                                release }
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/channels.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

struct Fill {
  sched::ChannelOp channel;
  SmallVector<Operation*> operations;  ///< From the acquire to the commit.
};

Value clone_for(Builder& builder, Value value, scf::ForOp loop, mlir::IRMapping& mapping) {
  Operation* op = value.getDefiningOp();
  if (!mapping.contains(value) && op != nullptr && loop->isProperAncestor(op)) {
    for (const Value operand : op->getOperands()) clone_for(builder, operand, loop, mapping);
    builder.clone(*op, mapping);
  }
  return mapping.lookupOrDefault(value);
}

void fill_ahead(Builder& builder, const Fill& fill, scf::ForOp loop, const Int& position, bool free) {
  const Value exists = (position < Int(builder, loop.getUpperBound())).value(builder, builder.getI1Type());
  mlir::IRMapping mapping;
  mapping.map(loop.getInductionVar(), position.value(builder));
  auto branch = scf::IfOp::create(builder, exists, true);
  const mlir::OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  for (Operation* op : fill.operations) {
    for (const Value operand : op->getOperands()) clone_for(builder, operand, loop, mapping);
    if (auto acquire = dyn_cast<sched::AcquireOp>(builder.clone(*op, mapping))) acquire.setFree(free);
  }
  builder.setInsertionPointToStart(branch.elseBlock());
  sched::SkipOp::create(builder, sched::ChannelOp(fill.channel));
}

/// The fills of this loop whose addresses follow from the induction variable alone.
SmallVector<Fill> fills_of(scf::ForOp loop) {
  const auto carried = [&](Value value) {
    Operation* op = value.getDefiningOp();
    if (op != nullptr) return op->getNumRegions() > 0 && loop->isProperAncestor(op);
    return llvm::is_contained(loop.getRegionIterArgs(), value);
  };
  SmallVector<Fill> fills;
  for (auto acquire : loop.getBody()->getOps<sched::AcquireOp>()) {
    Fill fill{channel_of(acquire), {acquire}};
    if (fill.channel.getSlots() < 2 || !is_copied_into(fill.channel)) continue;
    bool movable = true;
    while (!isa<sched::CommitOp>(fill.operations.back())) {
      fill.operations.push_back(fill.operations.back()->getNextNode());
      for (const Value operand : fill.operations.back()->getOperands())
        movable &= !depends_on(operand, carried);
    }
    if (movable) fills.push_back(std::move(fill));
  }
  return fills;
}

void skew(scf::ForOp loop) {
  SmallVector<Fill> fills = fills_of(loop);
  if (fills.empty()) return;
  const int distance = static_cast<int>(fills[0].channel.getSlots()) - 1;
  Builder builder(loop.getLoc(), loop);
  const Int step(builder, loop.getStep());
  auto prologue =
      scf::ForOp::create(builder, Int(0).value(builder), Int(distance).value(builder), Int(1).value(builder));
  builder.setInsertionPointToStart(prologue.getBody());
  const Int early =
      Int(builder, loop.getLowerBound()) + Int(builder, prologue.getInductionVar()).named("stage") * step;
  for (const Fill& fill : fills) fill_ahead(builder, fill, loop, early, false);

  // Copies for the tensor cores signal a barrier, and form no group that a wait could count.
  const auto groups = llvm::count_if(fills, [](Fill& fill) {
    return fill.channel.getWriter() == sched::Agent::cp_async &&
           fill.channel.getReader() != sched::Agent::tcgen05;
  });
  for (Fill& fill : fills) {
    auto wait = llvm::cast<sched::WaitOp>(fill.operations.back()->getNextNode());
    wait.setAhead(std::max<std::int64_t>((groups * distance) - 1, 0));
    // A tcgen05 slot is free only when its MMA has finished, so the next MMA is issued first.
    Operation* before = wait;
    while (fill.channel.getReader() == sched::Agent::tcgen05 &&
           !(isa<sched::ReleaseOp>(before) && channel_of(before) == fill.channel)) {
      before = before->getNextNode();
    }
    builder.setInsertionPointAfter(before);
    fill_ahead(builder, fill, loop, (Int(builder, loop.getInductionVar()) + step * distance).named("ahead"),
               true);
    for (Operation* op : llvm::reverse(fill.operations)) op->erase();
  }
}

}  // namespace

void skew_loops(tile::KernelOp kernel) {
  if (team_of(kernel).getSpecialize()) return;
  for (auto loop : collect<scf::ForOp>(kernel)) {
    if (loop->hasAttr("axis")) skew(loop);
  }
  canonicalize(kernel);
}

}  // namespace kiln::compiler
