// A barrier orders ordinary accesses only. Adds the fences by which it also orders the asynchronous units':
//
//   sched.write %p to %buffer        sched.write %p to %buffer
//   sched.commit %ring               sched.fence async_proxy
//                                    sched.commit %ring
//
// The same goes for reads that TMA may then overwrite: a fence precedes the release of their slot.
#include "compiler/dialect/channels.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

/// The operation before which the fence for `release` costs least. After a wgmma's wait, the tensor cores
/// would idle through it. So it follows the last fetch, unless that would hold up the making of an MMA's
/// operand.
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

void insert_fences(tile::KernelOp kernel) {
  using enum sched::FenceKind;
  using sched::Agent;
  for (Operation* op : collect<Operation*>(kernel)) {
    sched::ChannelOp channel = channel_of(op);
    if (!channel) continue;
    const Agent writer = channel.getWriter();
    const bool read_asynchronously = channel.getReader() != Agent::threads;
    Builder builder(op->getLoc(), op);
    if (isa<sched::CommitOp>(op) && writer == Agent::threads && read_asynchronously) {
      sched::FenceOp::create(builder, async_proxy);
    }
    // An arrival does not wait for the warp's loads from shared memory, so the refill could overtake them.
    if (isa<sched::ReleaseOp>(op) && (writer == Agent::tma || writer == Agent::launch_control) &&
        read_by_threads(channel)) {
      builder.setInsertionPoint(cheapest_place(op));
      sched::FenceOp::create(builder, async_proxy);
    }
    if (isa<sched::ReleaseOp>(op) && writer == Agent::tcgen05)
      sched::FenceOp::create(builder, tcgen05_before);

    builder.setInsertionPointAfter(op);
    // The thread that starts a `cp.async` never learns when it lands, so the reader fences instead.
    if (isa<sched::WaitOp>(op) && writer == Agent::cp_async && read_asynchronously) {
      sched::FenceOp::create(builder, async_proxy);
    }
    if (isa<sched::WaitOp, sched::AcquireOp>(op) && writer == Agent::tcgen05) {
      sched::FenceOp::create(builder, tcgen05_after);
    }
  }
}

}  // namespace kiln::compiler
