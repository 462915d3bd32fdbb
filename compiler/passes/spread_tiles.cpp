// Shares each tile's loops out among the CTAs of a cluster, which join their reductions through shared
// memory. With `spread=4`:
//
//   %sum = for n in 0..N { ... }       %own = for n in this CTA's quarter { ... }
//                                      sched.send %own to the cluster
//                                      %sum = the four parts, merged in order
//   for n in 0..N { store }            for n in this CTA's quarter { store }
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/split_reduction.h"

namespace kiln::compiler {
namespace {

void keep_share(scf::ForOp loop, Value rank, int ctas) {
  Builder builder(loop.getLoc(), loop);
  const Int blocks = blocks_of(builder, loop).named("blocks");
  const auto first_of = [&](const Int& cta) { return cta * (blocks / ctas) + min(cta, blocks % ctas); };
  keep_blocks(builder, loop, first_of(Int(builder, rank)), first_of(Int(builder, rank) + 1));
}

scf::IfOp if_first(Builder& builder, Value rank) {
  return scf::IfOp::create(builder, (Int(builder, rank) == 0).value(builder, builder.getI1Type()), true);
}

/// `mailbox` is the number of the first that is free.
void join_shares(const SplittableLoop& reduction, Value rank, int ctas, bool all_receive, int mailbox) {
  Joint joint(reduction);
  Builder& builder = joint.builder();
  const auto send = [&](const Int& slot, int slots, int receivers) {
    for (const auto& [index, value] : llvm::enumerate(joint.own()))
      sched::SendOp::create(builder, value, slot.value(builder), slots, receivers, mailbox + index);
  };
  const auto receive = [&](const Int& slot, bool known_full) {
    SmallVector<Value> values;
    for (const auto& [index, value] : llvm::enumerate(joint.own())) {
      values.push_back(sched::ReceiveOp::create(builder, value.getType(), slot.value(builder),
                                                mailbox + index, known_full));
    }
    return values;
  };
  if (all_receive) {
    send(Int(builder, rank), ctas, ctas);
    joint.finish(
        receive(0, false), ctas, [&](const Int& part) { return receive(part, true); }, joint.batch(ctas - 1));
    return;
  }
  scf::IfOp branch = if_first(builder, rank);
  builder.setInsertionPointToStart(branch.elseBlock());
  send(Int(builder, rank) - 1, ctas - 1, 1);
  builder.setInsertionPointToStart(branch.thenBlock());
  joint.finish(joint.own(), ctas, [&](const Int& part) { return receive(part - 1, false); });
}

}  // namespace

void spread_tiles(tile::KernelOp kernel) {
  const int ctas = phase_of(kernel).getSpread();
  if (ctas == 1) return;
  tile::TilesOp domain = collect<tile::TilesOp>(kernel).front();
  const SharedWork work = shared_work(domain);
  auto at_top = Builder::atBlockBegin(domain.getLoc(), domain.getBody());
  const Value rank = sched::RankOp::create(at_top, 1);
  for (Operation* op : work.singles) {
    if (!work.all_receive() && work.reductions[0].loop->isBeforeInBlock(op)) continue;
    Builder builder(op->getLoc(), op);
    op->moveBefore(if_first(builder, rank).thenYield());
  }
  for (const scf::ForOp sweep : work.sweeps) keep_share(sweep, rank, ctas);
  int mailboxes = 0;
  for (const SplittableLoop& reduction : work.reductions) {
    keep_share(reduction.loop, rank, ctas);
    join_shares(reduction, rank, ctas, work.all_receive(), mailboxes);
    mailboxes += static_cast<int>(reduction.loop->getNumResults());
  }
}

}  // namespace kiln::compiler
