#include "runtime/sim/access.h"

#include <fmt/core.h>

#include "runtime/sim/machine.h"
#include "runtime/sim/report.h"

namespace kiln::sim {
namespace {

constexpr u32 band_lanes = 16;

std::string_view noun(const Stamp& stamp) { return stamp.has(Stamp::write) ? "write" : "read"; }

bool reached(std::span<const u32> times, u32 slot, u32 time) {
  return slot < times.size() && times[slot] >= time;
}

}  // namespace

Access::Access(Warp& warp, int lane, int flags)
    : stamp{.cluster = warp.cluster.index,
            .time = warp.time,
            .slot = warp.first_slot(),
            .pc = warp.pc,
            .flags = static_cast<std::uint8_t>(flags)},
      warp_(warp) {
  move_to(lane);
}

Access::Access(Warp& warp, int lane, int flags, Tick done) : Access(warp, lane, flags | Stamp::queued) {
  stamp.slot = done.slot;
  stamp.time = done.time;
  stamp.lanes = 1;
}

void Access::move_to(int lane) {
  lane_ = lane;
  stamp.thread = static_cast<std::uint16_t>(warp_.index_in_cluster() * warp_size + lane);
  if (!stamp.has(Stamp::queued)) stamp.lanes = Mask{1} << lane;
  passed_.time = 0;
  if ((same_knowledge_ >> lane & 1) != 0) return;
  const Warp::View& view = warp_.view_of(lane);
  known_ = &view.known;
  same_knowledge_ = view.lanes;
}

bool Access::covers(const Clock& clock, const Stamp& earlier, bool own_counts) const {
  Mask lanes = earlier.lanes;
  if (own_counts && earlier.cluster == stamp.cluster) {
    if (earlier.slot == warp_.joint_slot()) return true;
    if (earlier.slot == warp_.first_slot()) lanes &= ~(Mask{1} << lane_);
    if (lanes == 0) return true;
  }
  const std::span<const u32> times = clock.times(earlier.cluster);
  for (const int lane : LanesOf(lanes)) {
    if (!reached(times, earlier.slot + lane, earlier.time)) return false;
  }
  return true;
}

bool Access::is_after(const Stamp& earlier) const {
  const bool ordinary_write = earlier.has(Stamp::write) && !earlier.has(Stamp::queued);
  return covers(ordinary_write ? known_->visible : known_->finished, earlier, true);
}

bool Access::shares_or_follows(const Stamp& earlier) const {
  const bool same_warp = earlier.cluster == stamp.cluster && earlier.slot == warp_.first_slot();
  return (same_warp && (earlier.lanes >> lane_ & 1) != 0) || is_after(earlier);
}

void Access::follow(const Stamp& earlier, u64 address) {
  if (earlier.time == passed_.time && earlier.slot == passed_.slot && earlier.lanes == passed_.lanes &&
      earlier.cluster == passed_.cluster && earlier.flags == passed_.flags) {
    return;
  }
  if (memory_ == Memory::tensor) {
    follow_in_tensor_memory(earlier, address);
  } else if (!is_after(earlier)) {
    // Threads that hold copies of one value may all store it.
    if (same_value && earlier.pc == stamp.pc && earlier.cluster == stamp.cluster) return;
    report_race(earlier, address);
  } else if (non_coherent && earlier.has(Stamp::write)) {
    throw_hazard(
        warp_.launch, stamp.pc,
        fmt::format("stale read: `ld.global.nc` reads {}, which this launch has written", where(address)),
        both_sides(earlier));
  } else if (stamp.has(Stamp::async_proxy) && !earlier.has(Stamp::async_proxy) &&
             (earlier.has(Stamp::write) || memory_ == Memory::shared) &&
             !covers(memory_ == Memory::shared ? known_->shared_proxy : known_->global_proxy, earlier,
                     false)) {
    const bool often_omitted = earlier.has(Stamp::queued) || stamp.has(Stamp::write);
    if (!often_omitted || !warp_.has_warned()) {
      warp_.complain(
          often_omitted,
          fmt::format("missing proxy fence: no `fence.proxy.async` stands between an ordinary {} of {} "
                      "and an asynchronous {}",
                      noun(earlier), where(address), noun(stamp)),
          both_sides(earlier));
    }
  }
  passed_ = earlier;
}

void Access::follow_in_tensor_memory(const Stamp& earlier, u64 address) {
  const bool pipelined = earlier.has(Stamp::mma) && stamp.has(Stamp::mma);
  if (pipelined && earlier.slot == stamp.slot) return;
  const bool ordered = covers(warp_.tensor_acquired(lane_), earlier, false);
  if (pipelined && ordered) return;
  if (!is_after(earlier)) report_race(earlier, address);
  const bool same_warp = earlier.thread / warp_size == stamp.thread / warp_size;
  if (ordered || frees || (same_warp && !earlier.has(Stamp::mma)) || warp_.has_warned()) return;
  const bool released = covers(known_->tensor_fenced, earlier, false);
  warp_.complain(
      true,
      fmt::format("missing tcgen05 fence: no `tcgen05.fence::{}_thread_sync` stands between a {} of {} "
                  "and a {}",
                  released ? "after" : "before", noun(earlier), where(address), noun(stamp)),
      both_sides(earlier));
}

void Access::touch(const Place& place, u64 bytes) {
  if (stamp.has(Stamp::write) && !same_value) warp_.made_progress();
  if (place.shadow == nullptr || bytes == 0) return;
  // Cooperative groups read their reserved scratch unwritten, and order it with shuffles.
  if (place.cta != nullptr && place.address < shared_begin) return;
  const Memory memory = place.cta != nullptr ? Memory::shared : Memory::global;
  if (memory != memory_) passed_.time = 0;
  memory_ = memory;
  owner_ = place.cta;
  const bool reads = needs_data;
  needs_data = memory_ == Memory::shared && (reads || !stamp.has(Stamp::write));
  place.shadow->record(place.address, bytes, *this);
  needs_data = reads;
  if (owner_ != nullptr && (owner_ != &warp_.cta || stamp.has(Stamp::async_proxy)))
    note_visit(*owner_, stamp);
}

void Access::touch_tensor_memory(Cta& cta, u32 first_lane, u32 lanes, u32 first_column, u32 columns) {
  if (!warp_.launch.options.checks) return;
  memory_ = Memory::tensor;
  owner_ = &cta;
  passed_.time = 0;
  for (u32 band = first_lane / band_lanes; band * band_lanes < first_lane + lanes; ++band) {
    const u64 address = TensorMemory::shadow_address(band, first_column);
    cta.tensor.shadow.record(address, TensorMemory::shadow_address(0, columns), *this);
    if (frees) cta.tensor.shadow.forget(address, TensorMemory::shadow_address(0, columns));
  }
}

std::string Access::where(u64 address) const {
  if (memory_ == Memory::global) return describe_global(warp_.launch, address);
  const std::string owner = owner_ == &warp_.cta ? "" : " of " + describe_cta(owner_->id);
  if (memory_ == Memory::shared) return fmt::format("shared address {:#x}{}", address, owner);
  const u64 cell = address / TensorMemory::shadow_address(0, 1);
  return fmt::format("lane {}, column {}{}", cell / TensorMemory::columns * band_lanes,
                     cell % TensorMemory::columns, owner);
}

// Of the lanes that share a stamp, one that this access does not follow, if there is any.
Stamp Access::culprit(const Stamp& earlier) const {
  Stamp one = earlier;
  if (earlier.has(Stamp::queued)) return one;
  for (const int lane : LanesOf(earlier.lanes)) {
    one.lanes = Mask{1} << lane;
    one.thread = static_cast<std::uint16_t>(earlier.thread / warp_size * warp_size + lane);
    if (!is_after(one)) break;
  }
  return one;
}

std::string Access::both_sides(const Stamp& earlier) const {
  const Stamp other = culprit(earlier);
  const std::string label = fmt::format("earlier {}", noun(other));
  const std::string text = describe_access(warp_.launch, fmt::format("this {}", noun(stamp)), stamp);
  if (other.cluster != stamp.cluster || other.thread != stamp.thread)
    return text + describe_access(warp_.launch, label, other);
  return fmt::format("{}\n  {}: {}{}", text, label,
                     other.has(Stamp::queued) ? "asynchronous work that it started itself" : "its own",
                     describe_site(warp_.launch.program, other.pc));
}

void Access::report_race(const Stamp& earlier, u64 address) const {
  constexpr std::string_view memories[] = {"global", "shared", "tensor"};
  const std::string cause = earlier.has(Stamp::queued) && earlier.slot != warp_.joint_slot()
                                ? fmt::format("does not wait for an asynchronous {} to finish", noun(earlier))
                                : fmt::format("is not ordered after another thread's {}", noun(earlier));
  throw_hazard(warp_.launch, stamp.pc,
               fmt::format("race in {} memory: a {} of {} {}", memories[static_cast<int>(memory_)],
                           noun(stamp), where(address), cause),
               both_sides(earlier));
}

void Access::report_unwritten(u64 address) const {
  warp_.fault(lane_, fmt::format("read of unwritten {} memory: nothing has written {}",
                                 memory_ == Memory::shared ? "shared" : "tensor", where(address)));
}

void note_visit(Cta& cta, const Stamp& stamp) {
  for (auto visit = cta.visits.rbegin(); visit != cta.visits.rend(); ++visit) {
    if (visit->slot == stamp.slot && visit->lanes == stamp.lanes) {
      // One copy makes many visits in a row, so the latest goes where the search starts.
      *visit = cta.visits.back();
      cta.visits.back() = stamp;
      return;
    }
  }
  cta.visits.push_back(stamp);
}

void check_exit(Warp& last) {
  const Cta& cta = last.cta;
  if (const auto& held = cta.tensor.allocations; !held.empty()) {
    throw_hazard(last.launch, held[0].stamp.pc,
                 fmt::format("tensor-memory leak: {} exits with {} columns still allocated",
                             describe_cta(cta.id), held[0].columns),
                 describe_access(last.launch, "allocation", held[0].stamp));
  }
  if (!last.launch.options.checks) return;
  for (const Stamp& visit : cta.visits) {
    // A thread's store or arrival may still be on its way after a relaxed barrier.
    const bool posted = visit.has(Stamp::write) && !visit.has(Stamp::queued);
    const Clock& known = posted ? cta.known_at_exit.visible : cta.known_at_exit.finished;
    const std::span<const u32> times = known.times(last.cluster.index);
    if (reached(times, visit.slot + std::countr_zero(visit.lanes), visit.time)) continue;
    throw_hazard(last.launch, visit.pc,
                 fmt::format("early exit: {} exits while {} may still use its shared memory",
                             describe_cta(cta.id), visit.has(Stamp::queued) ? "asynchronous work" : "a peer"),
                 describe_access(last.launch, "use", visit));
  }
}

}  // namespace kiln::sim
