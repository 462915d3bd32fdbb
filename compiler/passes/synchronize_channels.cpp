// Gives each channel the mbarriers and the fences that its protocol asks for. For 8 warps in each of 2 CTAs:
//
//   sched.channel "a" from tma to threads        sched.channel "a" from tma to threads {arrivals = [1, 16]}
//   sched.release %a                             sched.fence async_proxy
//                                                sched.release %a
#include "compiler/dialect/protocol.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

/// The operation before which the proxy fence for `release` costs least. After a wgmma's wait, the tensor
/// cores would idle through it. So it follows the last fetch, unless that would hold up the making of an
/// MMA's operand.
Operation* cheapest_place(Operation* release) {
  Operation* wait = release->getPrevNode();
  if (!llvm::isa_and_present<sched::MmaWaitOp>(wait)) return release;
  if (channel_of(release).getReader() == sched::Agent::threads) return wait;
  for (Operation* op = wait; op != nullptr && op->getNumRegions() == 0; op = op->getPrevNode()) {
    if (auto mma = dyn_cast<tile::MmaOp>(op); mma && is_tile(mma.getA())) break;
    if (isa<sched::FetchOp>(op)) return op->getNextNode();
  }
  return wait;
}

}  // namespace

void synchronize_channels(tile::KernelOp kernel) {
  llvm::DenseMap<Operation*, Protocol> protocols;
  for (auto channel : collect<sched::ChannelOp>(kernel)) {
    if (channel->use_empty()) {
      channel.erase();
    } else if (const Protocol& own = protocols[channel] = protocol_of(channel); !own.arrivals.empty()) {
      channel.setArrivals(ArrayRef(own.arrivals));
    }
  }
  for (Operation* op : collect<Operation*>(kernel)) {
    if (!channel_of(op)) continue;
    const Protocol& protocol = protocols.at(channel_of(op));
    Builder builder(op->getLoc(), op);
    const auto add = [&](std::optional<sched::FenceKind> kind) {
      if (kind) sched::FenceOp::create(builder, *kind);
    };
    if (isa<sched::CommitOp>(op)) add(protocol.before_commit);
    if (isa<sched::ReleaseOp>(op)) {
      if (protocol.before_release == sched::FenceKind::async_proxy)
        builder.setInsertionPoint(cheapest_place(op));
      add(protocol.before_release);
    }
    builder.setInsertionPointAfter(op);
    if (isa<sched::AcquireOp>(op)) add(protocol.after_acquire);
    if (isa<sched::WaitOp>(op)) add(protocol.after_wait);
  }
}

}  // namespace kiln::compiler
