// Resolves addresses, and reports those that are misaligned or out of bounds.
#include <fmt/core.h>

#include <algorithm>

#include "runtime/sim/access.h"
#include "runtime/sim/machine.h"
#include "runtime/sim/report.h"

namespace kiln::sim {
namespace {

std::string_view verb(Extent extent) { return extent.write ? "write" : "read"; }

bool fits(u64 offset, u64 bytes, u64 size) { return offset <= size && bytes <= size - offset; }

void check_alignment(Warp& warp, int lane, u64 address, Extent extent, std::string_view memory) {
  if ((address & (extent.alignment - 1)) == 0) return;
  warp.fault(
      lane,
      fmt::format("misaligned access: a {} of {} bytes at {} address {:#x}, which must be a multiple of {}",
                  verb(extent), extent.bytes, memory, address, extent.alignment));
}

void check_dependency(Warp& warp, int lane, u64 address, Extent extent) {
  if (!warp.launch.shape.dependent || !warp.launch.options.checks || (warp.after_dependency >> lane & 1) != 0)
    return;
  const Tick end = warp.cluster.dependency;
  if (!Access(warp, lane, 0)
           .is_after({.cluster = warp.cluster.index, .time = end.time, .slot = end.slot, .lanes = 1})) {
    warp.fault(lane,
               fmt::format("race with the previous launch: a {} of {} does not follow `griddepcontrol.wait`",
                           verb(extent), describe_global(warp.launch, address)));
  }
  warp.after_dependency |= Mask{1} << lane;
}

Place locate_global(Warp& warp, int lane, u64 address, Extent extent) {
  Launch& launch = warp.launch;
  check_alignment(warp, lane, address, extent, "global");
  bool read_only = false;
  for (const Launch::Range& range : launch.memory) {
    if (!fits(address - range.begin, extent.bytes, range.bytes)) continue;
    read_only = extent.write && !range.writable;
    if (read_only) continue;
    if (range.inherited) check_dependency(warp, lane, address, extent);
    return {std::bit_cast<std::byte*>(address), address, nullptr, range.tracked ? &launch.shadow : nullptr};
  }
  if (launch.heap.holds(address, extent.bytes))
    return {std::bit_cast<std::byte*>(address), address, nullptr,
            launch.options.checks ? &launch.shadow : nullptr};
  warp.fault(lane, fmt::format("{}: a {} of {} bytes at {}",
                               read_only ? "write to an input" : "out-of-bounds access", verb(extent),
                               extent.bytes, describe_global(launch, address)));
}

Place locate_private(Warp& warp, int lane, std::span<std::byte> memory, std::string_view name, u64 address,
                     Extent extent) {
  check_alignment(warp, lane, address, extent, name);
  if (!fits(address, extent.bytes, memory.size())) {
    warp.fault(lane,
               fmt::format("out-of-bounds access: a {} of {} bytes at byte {} of {} memory, which has {}",
                           verb(extent), extent.bytes, static_cast<i64>(address), name, memory.size()));
  }
  return {memory.data() + address, address};
}

}  // namespace

Space space_of(u64 generic_address) {
  for (const Space space : {Space::cluster, Space::local, Space::parameter}) {
    if (generic_address >> 32 == window_of(space) >> 32) return space;
  }
  return Space::global;
}

Place locate_in(Warp& warp, int lane, u32 rank, u64 offset, Extent extent) {
  if (rank >= warp.cluster.ctas.size()) {
    warp.fault(lane, fmt::format("out-of-bounds access: the shared memory of rank {}, in a cluster of {}",
                                 rank, warp.cluster.ctas.size()));
  }
  Cta& cta = warp.cluster.ctas[rank];
  check_alignment(warp, lane, offset, extent, "shared");
  if (offset < warp.launch.program.first_shared || !fits(offset, extent.bytes, cta.shared.size())) {
    warp.fault(
        lane, fmt::format("out-of-bounds access: a {} of {} bytes at shared address {:#x}, outside the CTA's "
                          "{:#x} to {:#x}, of which the launch gave {} bytes as dynamic shared memory",
                          verb(extent), extent.bytes, offset, shared_begin, cta.shared.size(),
                          warp.launch.shape.shared_bytes));
  }
  if (cta.live_warps == 0) {
    warp.fault(lane, fmt::format("early exit: {} has exited, but a peer still uses its shared memory",
                                 describe_cta(cta.id)));
  }
  return {cta.shared.data() + offset, offset, &cta, warp.launch.options.checks ? &cta.shadow : nullptr};
}

Place locate(Warp& warp, int lane, Space space, u64 address, Extent extent) {
  if (space == Space::generic) {
    space = space_of(address);
    address -= window_of(space);
  }
  if (space == Space::global) return locate_global(warp, lane, address, extent);
  address = static_cast<u32>(address);
  if (space == Space::local)
    return locate_private(warp, lane, warp.local_memory(lane), "local", address, extent);
  if (space == Space::parameter) {
    if (extent.write) warp.fault(lane, "write to an input: a kernel's parameters are read-only");
    return locate_private(warp, lane, warp.launch.parameters, "parameter", address, extent);
  }
  const auto rank = static_cast<u32>(address >> shared_rank_shift);
  if (space == Space::shared && rank != warp.cta.rank) {
    warp.fault(lane,
               fmt::format("out-of-bounds access: the shared address {:#x} is not in the CTA's own memory, "
                           "which `.shared::cta` requires",
                           address));
  }
  return locate_in(warp, lane, rank, address & low_bits(shared_rank_shift), extent);
}

Place locate(Warp& warp, int lane, const Address& address, Extent extent) {
  const Place place =
      locate(warp, lane, address.space, warp.read(address.base)[lane] + address.offset, extent);
  if (warp.launch.meter) warp.launch.meter->note(warp.pc, lane, place, extent.bytes);
  return place;
}

}  // namespace kiln::sim
