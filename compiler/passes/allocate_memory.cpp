// Lays out shared memory, tensor memory and the workspace's slots. Computed operands share a pool, where the
// plan has placed them by their lifetimes. Rings are not overlaid, since a persistent kernel has the next
// tile's loads in flight during an epilogue.
//
//   sched.channel "a_b" 4 x [...]        sched.channel "a_b" 4 x [...] {offset = 0, barriers = 229376}
//   tile.store ... by tma                tile.store ... by tma {offset = 196608}
#include <fmt/format.h>

#include <map>

#include "compiler/analysis/scalars.h"
#include "compiler/analysis/staging.h"
#include "compiler/dialect/channels.h"
#include "compiler/dialect/launch.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

int allocate_tensor_memory(tile::KernelOp kernel) {
  int columns = 0;
  for (auto channel : collect<sched::ChannelOp>(kernel)) {
    if (space_of(channel) != sched::Space::tensor) continue;
    channel.setOffset(columns);
    columns += static_cast<int>(channel.getSlots()) * slot_size(channel);
  }
  if (columns > tensor_columns_per_sm) {
    refuse(kernel.getLoc(),
           fmt::format("the accumulators need {} columns of tensor memory, but there are 512; "
                       "use a smaller tile",
                       columns));
  }
  return columns == 0 ? 0 : static_cast<int>(llvm::PowerOf2Ceil(std::max(columns, 32)));
}

/// Turns the position of each saved value into its offset in bytes, and gives the size of all.
int allocate_partials(tile::KernelOp kernel) {
  SmallVector<int> offsets{0};
  for (auto save : collect<sched::SavePartialOp>(kernel)) {
    save.setOffset(offsets.back());
    offsets.push_back(offsets.back() + held_bytes(save.getValue(), role_of(save)));
  }
  if (offsets.size() == 1) return 0;
  for (auto load : collect<sched::LoadPartialOp>(kernel)) load.setOffset(offsets[load.getOffset()]);
  for (auto stack : collect<sched::StackPartialsOp>(kernel)) stack.setOffset(offsets[stack.getOffset()]);
  LaunchDescription launch = launch_of(kernel);
  launch.partial_bytes = formula(Formula::Op::multiply, launch.partial_bytes, formula(offsets.back()));
  kernel->setAttr("launch", encode(kernel.getContext(), launch));
  return offsets.back();
}

}  // namespace

void allocate_memory(tile::KernelOp kernel) {
  int used = 0;
  const auto take = [&](int bytes) {
    return std::exchange(used, static_cast<int>(llvm::alignTo(used + bytes, 16)));
  };
  const auto channels = collect<sched::ChannelOp>(kernel);
  const auto take_slots = [&](sched::Space space) {
    for (auto channel : channels) {
      if (space_of(channel) == space && !channel.getPooled())
        channel.setOffset(take(static_cast<int>(channel.getSlots()) * slot_size(channel)));
    }
  };
  // Swizzled buffers come first, as they are aligned to 1024 bytes.
  take_slots(sched::Space::shared);
  const int pool = used;
  for (auto channel : channels) {
    const auto offset = channel.getPooled();
    if (!offset) continue;
    channel.setOffset(pool + *offset);
    used = std::max(used, pool + static_cast<int>(*offset) + slot_size(channel));
  }
  for (auto role : collect<sched::RoleOp>(kernel)) {
    const int warps = static_cast<int>(role.getWarps());
    std::optional<int> staging;
    for (auto store : collect<tile::StoreOp>(role)) {
      if (store.getPath() == tile::Path::flat) continue;
      if (store.getPath() == tile::Path::direct || !boxed_store(store, warps * warp_size)) {
        store.removePlanAttr();
        continue;
      }
      if (!staging) staging = take(staging_bytes(warps, store.getPath() == tile::Path::tma));
      store.setOffset(staging);
    }
  }
  take_slots(sched::Space::response);
  for (auto channel : channels) {
    if (channel.getArrivals()) channel.setBarriers(take(barrier_bytes(static_cast<int>(channel.getSlots()))));
  }
  std::map<int, int> mailboxes;
  for (auto send : collect<sched::SendOp>(kernel)) {
    const int bytes = static_cast<int>(send.getSlots()) * sent_bytes(kernel, send.getValue().getType());
    const int address = mailboxes[static_cast<int>(send.getMailbox())] = take(mailbox_header_bytes + bytes);
    send.setMailbox(address);
  }
  for (auto receive : collect<sched::ReceiveOp>(kernel))
    receive.setMailbox(mailboxes[static_cast<int>(receive.getMailbox())]);
  std::map<int, int> shelves;
  for (auto keep : collect<sched::KeepOp>(kernel)) {
    const int bytes = static_cast<int>(keep.getSlots()) * held_bytes(keep.getValue(), role_of(keep));
    const int address = shelves[static_cast<int>(keep.getShelf())] = take(bytes);
    keep.setShelf(address);
  }
  for (auto recall : collect<sched::RecallOp>(kernel))
    recall.setShelf(shelves[static_cast<int>(recall.getShelf())]);
  for (auto role : collect<sched::RoleOp>(kernel)) {
    int scratch = 0;
    for (Operation* op : collect<Operation*>(role)) scratch = std::max(scratch, scratch_bytes(op));
    if (scratch > 0) role.setScratch(take(scratch));
  }
  const int columns = allocate_tensor_memory(kernel);
  const int tensor_address = columns > 0 ? take(4) : 0;
  if (columns > 0) {
    LaunchDescription launch = launch_of(kernel);
    launch.ctas_per_sm = tensor_columns_per_sm / columns;
    kernel->setAttr("launch", encode(kernel.getContext(), launch));
  }
  kernel.setMemoryAttr(
      tile::MemoryAttr::get(kernel.getContext(), used, columns, tensor_address, allocate_partials(kernel)));
  if (const Chip& chip = chip_of(kernel); used > chip.shared_bytes) {
    refuse(kernel.getLoc(), fmt::format("this schedule needs {} bytes of shared memory, but {} has {}; "
                                        "use fewer stages or a smaller tile",
                                        used, chip.name, chip.shared_bytes));
  }
}

}  // namespace kiln::compiler
