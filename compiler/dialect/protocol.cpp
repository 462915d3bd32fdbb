#include "compiler/dialect/protocol.h"

namespace kiln::compiler {
namespace {

using sched::Agent;
using Signal = Protocol::Signal;

Protocol fences_of(sched::ChannelOp channel) {
  using enum sched::FenceKind;
  const bool read_asynchronously = channel.getReader() != Agent::threads;
  Protocol protocol;
  if (channel.getWriter() == Agent::tcgen05) {
    protocol.after_acquire = protocol.after_wait = tcgen05_after;
    protocol.before_release = tcgen05_before;
  }
  if (channel.getWriter() == Agent::threads && read_asynchronously) protocol.before_commit = async_proxy;
  // The thread that starts a `cp.async` never learns when it lands, so the reader fences instead.
  if (channel.getWriter() == Agent::cp_async && read_asynchronously) protocol.after_wait = async_proxy;
  // An arrival does not wait for the warp's loads from shared memory, so the refill could overtake them.
  if ((channel.getWriter() == Agent::tma || channel.getWriter() == Agent::launch_control) &&
      read_by_threads(channel))
    protocol.before_release = async_proxy;
  return protocol;
}

}  // namespace

Protocol protocol_of(sched::ChannelOp channel) {
  int writing_warps = 0;
  sched::RoleOp producer;
  llvm::SetVector<sched::RoleOp> consumers;
  for (Operation* user : channel->getUsers()) {
    if (isa<sched::CommitOp>(user)) producer = role_of(user);
    if (isa<sched::ReleaseOp>(user)) consumers.insert(role_of(user));
  }
  if (producer) writing_warps = static_cast<int>(producer.getWarps());

  Protocol protocol = fences_of(channel);
  const bool copies = channel.getWriter() == Agent::cp_async;
  const bool to_tensor_cores = channel.getReader() == Agent::tcgen05;
  if (written_by_threads(channel) && !to_tensor_cores && consumers.contains(producer)) {
    if (copies) protocol.full = Signal::copy_group;
    return protocol;
  }

  // Only the leader of a pair issues MMAs.
  const tile::PhaseAttr phase = phase_of(kernel_of(channel));
  const bool to_leader = to_tensor_cores && phase.getPair();
  int full = 1;
  protocol.full = channel.getWriter() == Agent::tcgen05 ? Signal::tensor_cores : Signal::bytes;
  if (written_by_threads(channel)) {
    protocol.full = copies      ? Signal::threads_after_copies
                    : to_leader ? Signal::threads_of_pair
                                : Signal::threads;
    full = writing_warps * warp_size * (copies || to_leader ? 2 : 1);
  }
  int empty = 0;
  protocol.empty = read_by_threads(channel) ? Signal::warps_after_meeting : Signal::warps;
  if (to_tensor_cores) protocol.empty = Signal::tensor_cores;
  for (sched::RoleOp consumer : consumers)
    empty += to_tensor_cores ? 1 : static_cast<int>(consumer.getWarps());
  if (channel.getClustered() && !to_leader) empty *= phase.clusterSize();
  protocol.arrivals = {full, std::max(empty, 1)};
  return protocol;
}

}  // namespace kiln::compiler
