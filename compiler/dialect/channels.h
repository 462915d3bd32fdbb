// Making channels, and where their buffers lie.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

/// Declares it at the top of the kernel.
sched::ChannelOp create_channel(tile::KernelOp kernel, StringRef title, int slots, ArrayRef<Type> buffers,
                                sched::Agent writer, sched::Agent reader, bool clustered = false);

/// Its team's bit among a channel's `teams`.
inline unsigned team_bit(Operation* op) {
  auto member = dyn_cast<tile::TeamOpInterface>(op);
  return 1U << (member ? member.getTeamIndex() : 0);
}

SmallVector<sched::BufferType> buffers_of(sched::ChannelOp channel);
inline sched::Space space_of(sched::ChannelOp channel) { return buffers_of(channel)[0].getSpace(); }

/// Where buffer `index` starts in a slot: in bytes, or in columns of tensor memory.
int offset_in_slot(sched::ChannelOp channel, std::size_t index);
inline int slot_size(sched::ChannelOp channel) {
  return offset_in_slot(channel, channel.getBuffers().size());
}

inline bool written_by_threads(sched::ChannelOp channel) {
  return channel.getWriter() == sched::Agent::threads || channel.getWriter() == sched::Agent::cp_async;
}

/// Whether a buffer of one of its slots is an operand of `op`.
inline bool takes_slot(Operation* op, sched::ChannelOp channel) {
  return llvm::any_of(op->getOperands(),
                      [&](Value operand) { return channel_of(operand.getDefiningOp()) == channel; });
}

/// Whether threads load from its slots themselves, perhaps beside an MMA that reads them asynchronously.
bool read_by_threads(sched::ChannelOp channel);

/// Whether its slots hold tiles from global memory.
bool is_copied_into(sched::ChannelOp channel);

}  // namespace kiln::compiler
