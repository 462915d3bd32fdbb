// Decides how each channel synchronizes. One that threads of a single role both write and read needs only
// that role's barrier; any other gets a full and an empty mbarrier for each slot:
//
//   sched.channel "a_b" ... from tma to wgmma {clustered}
//
//   sched.channel "a_b" ... from tma to wgmma {clustered, arrivals = [1, 16]}      8 warps in each of 2 CTAs
#include "compiler/dialect/channels.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {

void count_arrivals(tile::KernelOp kernel) {
  const tile::PhaseAttr phase = phase_of(kernel);
  for (auto channel : collect<sched::ChannelOp>(kernel)) {
    sched::RoleOp producer;
    llvm::SetVector<sched::RoleOp> consumers;
    for (Operation* user : channel->getUsers()) {
      if (isa<sched::CommitOp>(user)) producer = role_of(user);
      if (isa<sched::ReleaseOp>(user)) consumers.insert(role_of(user));
    }
    if (!producer) {
      if (channel->use_empty()) channel.erase();
      continue;
    }
    const bool by_tensor_cores = channel.getReader() == sched::Agent::tcgen05;
    if (written_by_threads(channel) && !by_tensor_cores && consumers.contains(producer)) continue;

    int full = written_by_threads(channel) ? static_cast<int>(producer.getWarps()) * warp_size : 1;
    // Each thread arrives once for its asynchronous copies, and once for its ordinary stores.
    if (channel.getWriter() == sched::Agent::cp_async) full *= 2;
    int empty = 0;
    for (sched::RoleOp consumer : consumers)
      empty += by_tensor_cores ? 1 : static_cast<int>(consumer.getWarps());
    // Only the leader of a pair issues MMAs.
    if (channel.getClustered() && !(by_tensor_cores && phase.getPair())) empty *= phase.clusterSize();
    channel.setArrivals(ArrayRef<int>{full, std::max(empty, 1)});
  }
}

}  // namespace kiln::compiler
