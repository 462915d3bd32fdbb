// A barrier orders ordinary accesses only. Adds the fences by which it also orders the asynchronous units':
//
//   sched.write %p to %buffer        sched.write %p to %buffer
//   sched.commit %ring               sched.fence async_proxy
//                                    sched.commit %ring
#include "compiler/dialect/channels.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {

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
    if (isa<sched::ReleaseOp>(op) && writer == Agent::launch_control)
      sched::FenceOp::create(builder, async_proxy);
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
