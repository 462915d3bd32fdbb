// Gives each channel the mbarriers and the fences that its protocol asks for. For 8 warps in each of 2 CTAs:
//
//   sched.channel "a" from tma to threads        sched.channel "a" from tma to threads {arrivals = [1, 16]}
//   sched.release %a                             sched.fence async_proxy
//                                                sched.release %a
#include "compiler/analysis/chains.h"
#include "compiler/analysis/staging.h"
#include "compiler/dialect/channels.h"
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

/// Whether a proxy fence, such as that of a computed operand, already follows the threads' reads of the slot.
bool is_fenced(Operation* release) {
  for (Operation* op = release->getPrevNode(); op != nullptr && op->getNumRegions() == 0;
       op = op->getPrevNode()) {
    if (auto fence = dyn_cast<sched::FenceOp>(op); fence && fence.getKind() == sched::FenceKind::async_proxy)
      return true;
    const auto fences = [&](tile::MmaOp mma) { return is_streamed(mma) && promotion_of(mma) == op; };
    if (llvm::any_of(op->getBlock()->getOps<tile::MmaOp>(), fences)) return true;
    auto mma = dyn_cast<tile::MmaOp>(op);
    if (!(mma && mma.getInstruction() == tile::Instruction::wgmma) && takes_slot(op, channel_of(release)))
      break;
  }
  return false;
}

/// A slot that only threads read is kept until the fence of the next computed operand, and so needs none.
void delay_to_fence(Operation* release, const llvm::DenseMap<Operation*, Protocol>& protocols) {
  if (channel_of(release).getReader() != sched::Agent::threads) return;
  for (Operation* op = release; op != nullptr && op->getNumRegions() == 0; op = op->getNextNode()) {
    if (isa<sched::AcquireOp>(op) && is_copied_into(channel_of(op))) return;
    if (isa<sched::CommitOp>(op) &&
        protocols.at(channel_of(op)).before_commit == sched::FenceKind::async_proxy)
      return release->moveAfter(op);
  }
}

/// Whether all warps have met in a reduction since any last read an operand. Its place is then free.
bool follows_barrier(sched::AcquireOp acquire) {
  for (Operation* op = acquire; op != nullptr && op->getNumRegions() == 0; op = op->getPrevNode()) {
    if (isa<tile::MmaOp, sched::MmaWaitOp, sched::ReleaseOp>(op)) break;
    auto reduce = dyn_cast<tile::ReduceOp>(op);
    if (reduce && !reduce.getWithinThread() && scratch_bytes(op) > 0) return true;
  }
  return false;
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
  for (auto release : collect<sched::ReleaseOp>(kernel))
    if (protocols.at(channel_of(release)).before_release == sched::FenceKind::async_proxy)
      delay_to_fence(release, protocols);
  for (Operation* op : collect<Operation*>(kernel)) {
    if (!channel_of(op)) continue;
    const Protocol& protocol = protocols.at(channel_of(op));
    Builder builder(op->getLoc(), op);
    const auto add = [&](std::optional<sched::FenceKind> kind) {
      if (kind) sched::FenceOp::create(builder, *kind);
    };
    if (auto acquire = dyn_cast<sched::AcquireOp>(op);
        acquire && protocol.arrivals.empty() && channel_of(op).getPooled() && follows_barrier(acquire))
      acquire.setFree(true);
    if (isa<sched::CommitOp>(op)) add(protocol.before_commit);
    if (isa<sched::ReleaseOp>(op)) {
      if (protocol.before_release == sched::FenceKind::async_proxy) {
        if (is_fenced(op)) continue;
        builder.setInsertionPoint(cheapest_place(op));
      }
      add(protocol.before_release);
    }
    builder.setInsertionPointAfter(op);
    if (isa<sched::AcquireOp>(op)) add(protocol.after_acquire);
    if (isa<sched::WaitOp>(op)) add(protocol.after_wait);
  }
}

}  // namespace kiln::compiler
