#include "runtime/sim/instructions/mbarrier.h"

#include <fmt/core.h>

#include <cstring>

#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/report.h"

namespace kiln::sim {
namespace {

constexpr i64 max_count = (1 << 20) - 1;
/// Stands in an mbarrier's eight bytes, so that a store over them shows.
constexpr u64 live_mark = 0x7FF7'6D62'7FC0'7FA1;

std::string name_of(const Cluster& cluster, const Mbarrier& barrier) {
  const std::string owner =
      cluster.ctas.size() > 1 ? " of " + describe_cta(cluster.ctas[barrier.rank].id) : "";
  return fmt::format("the mbarrier at shared address {:#x}{}", barrier.offset, owner);
}

[[noreturn]] void misuse(const Cluster& cluster, const Stamp& by, const std::string& reason) {
  throw_hazard(cluster.launch, by.pc, "mbarrier misuse: " + reason,
               describe_access(cluster.launch, "at", by));
}

void end_phase_if_complete(Cluster& cluster, Mbarrier& barrier) {
  ++cluster.launch.progress;
  if (barrier.pending != 0 || barrier.bytes != 0) return;
  if (barrier.copies_in_flight != 0 && cluster.launch.options.checks) {
    misuse(
        cluster, barrier.last_copy,
        fmt::format(
            "phase {} of {} ends while a copy that signals it is in flight, so too few bytes were expected",
            barrier.phase, name_of(cluster, barrier)));
  }
  barrier.completed = barrier.arrived;
  barrier.completed.advance(cluster.index, {&barrier.phase_end, 1});
  ++barrier.phase_end.time;
  ++barrier.phase;
  barrier.pending = barrier.count;
  ++cluster.changes;
}

void arrive(Cluster& cluster, Mbarrier& barrier, u32 count, const Knowledge& known, const Stamp& by) {
  if (count == 0 || count > barrier.pending) {
    misuse(
        cluster, by,
        fmt::format("{} arrivals at {}, whose phase {} lacks {} of its {} and waits for {} bytes", count,
                    name_of(cluster, barrier), barrier.phase, barrier.pending, barrier.count, barrier.bytes));
  }
  barrier.pending -= count;
  barrier.arrived.join(known);
  end_phase_if_complete(cluster, barrier);
}

void count_bytes(Cluster& cluster, Mbarrier& barrier, i64 bytes, const Stamp& by) {
  barrier.bytes += bytes;
  if (std::abs(barrier.bytes) > max_count) {
    misuse(cluster, by,
           fmt::format("{} cannot count {} bytes, only up to 2^20 - 1", name_of(cluster, barrier),
                       barrier.bytes));
  }
  end_phase_if_complete(cluster, barrier);
}

struct Qualifiers {
  explicit Qualifiers(Decoder& d)
      : relaxed(d.take_any({"release", "acquire", "relaxed"}) == "relaxed"), space(d.space()) {
    // Published kernels arrive at a peer's barrier with CTA scope, so the scope is not checked.
    d.take_any({"cta", "cluster"});
    d.require({"b64"});
  }
  bool relaxed;
  Space space;
};

void initialize(Decoder& d) {
  const Address address = d.address(Qualifiers(d).space);
  const Row count_row = d.source();
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes)) {
      const Place place = locate(warp, lane, address, mbarrier_extent);
      const auto count = static_cast<u32>(warp.read(count_row)[lane]);
      Access access(warp, lane, Stamp::write);
      if (place.cta != &warp.cta)
        misuse(warp.cluster, access.stamp, "an mbarrier must be in the CTA's shared memory");
      if (count == 0 || count > max_count) {
        misuse(warp.cluster, access.stamp, fmt::format("a count of {} is not between 1 and 2^20 - 1", count));
      }
      Mbarrier& barrier = warp.cta.mbarriers[static_cast<u32>(place.address)];
      if (barrier.copies_in_flight != 0)
        misuse(warp.cluster, access.stamp, "a copy in flight still signals it");
      access.same_value = barrier.valid && barrier.count == count;
      access.touch(place, sizeof live_mark);
      std::memcpy(place.data, &live_mark, sizeof live_mark);
      const Tick phase_end = barrier.count != 0 ? barrier.phase_end : Tick{warp.cluster.new_slots(1), 1};
      barrier = {.rank = warp.cta.rank,
                 .offset = static_cast<u32>(place.address),
                 .valid = true,
                 .initialized = access.stamp,
                 .count = count,
                 .pending = count,
                 .phase_end = phase_end};
    }
    return Flow::next;
  };
}

void invalidate(Decoder& d) {
  const Address address = d.address(Qualifiers(d).space);
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    std::vector<Mbarrier*> barriers;
    for (const int lane : LanesOf(lanes)) {
      barriers.push_back(&mbarrier_at(warp, lane, locate(warp, lane, address, mbarrier_extent)));
    }
    for (Mbarrier* barrier : barriers) barrier->valid = false;
    return Flow::next;
  };
}

void arrive_now(Decoder& d, bool drops) {
  const bool expects = d.take("expect_tx");
  d.take("noComplete");
  const Qualifiers qualifiers(d);
  const Row state = d.destination();
  const Address address = d.address(qualifiers.space);
  const Row amount = expects || d.operands_left() != 0 ? d.source() : d.linker.constant(1);
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    // Lanes that arrive at one barrier release together, which saves a clock for each.
    std::array<Mbarrier*, warp_size> barriers{};
    std::array<Stamp, warp_size> stamps;
    for (const int lane : LanesOf(lanes)) {
      const Place place = locate(warp, lane, address, mbarrier_extent);
      barriers[lane] = &mbarrier_at(warp, lane, place);
      stamps[lane] = Access(warp, lane, 0).stamp;
      if (place.cta != &warp.cta) note_visit(*place.cta, Access(warp, lane, Stamp::write).stamp);
    }
    while (lanes != 0) {
      Mbarrier& barrier = *barriers[first_lane(lanes)];
      Mask same = 0;
      for (const int lane : LanesOf(lanes)) same |= Mask{barriers[lane] == &barrier} << lane;
      const Knowledge known = qualifiers.relaxed ? warp.release_relaxed(same) : warp.release(same);
      for (const int lane : LanesOf(same)) {
        const auto value = static_cast<u32>(warp.read(amount)[lane]);
        const u32 count = expects ? 1 : value;
        warp.write(state)[lane] = barrier.phase;
        if (expects) count_bytes(warp.cluster, barrier, value, stamps[lane]);
        if (drops) barrier.count -= std::min(count, barrier.count);
        arrive(warp.cluster, barrier, count, known, stamps[lane]);
      }
      lanes &= ~same;
    }
    warp.made_progress();
    return Flow::next;
  };
}

void change_bytes(Decoder& d, i64 sign) {
  const Address address = d.address(Qualifiers(d).space);
  const Row amount = d.source();
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes)) {
      count_bytes(warp.cluster, mbarrier_at(warp, lane, locate(warp, lane, address, mbarrier_extent)),
                  sign * static_cast<u32>(warp.read(amount)[lane]), Access(warp, lane, 0).stamp);
    }
    return Flow::next;
  };
}

// A test may fail once, since a kernel may only be peeking. If the same one fails again with nothing in
// between, the lanes are in a loop, and sleep until the barrier changes.
void wait(Decoder& d) {
  d.take("parity");
  const Space space = Qualifiers(d).space;
  const Row result = d.destination();
  const Address address = d.address(space);
  const Row phase = d.source();
  if (d.operands_left() != 0) d.source();
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    Mask passed = 0;
    const Mbarrier* unfinished = nullptr;
    for (Mask rest = lanes; rest != 0;) {
      const int lane = first_lane(rest);
      Mask same = 0;
      for (const int other : LanesOf(rest & warp.view_of(lane).lanes)) {
        same |= Mask{warp.read(address.base)[other] == warp.read(address.base)[lane] &&
                     warp.read(phase)[other] == warp.read(phase)[lane]}
                << other;
      }
      rest &= ~same;
      const Place place = locate(warp, lane, address, mbarrier_extent);
      if (place.cta != &warp.cta)
        warp.fault(lane, "mbarrier misuse: a thread can wait only on its own CTA's mbarriers");
      // The last lane is the least likely to have initialized the barrier itself.
      const Mbarrier& barrier = mbarrier_at(warp, 31 - std::countl_zero(same), place);
      if (((warp.read(phase)[lane] ^ barrier.phase) & 1) == 0) {
        unfinished = &barrier;
        continue;
      }
      passed |= same;
      warp.acquire(same, barrier.completed);
    }
    const u64 attempt = passed == 0 ? u64{warp.pc} << 32 | unfinished->offset : 0;
    if (std::exchange(warp.strand().failed_wait, attempt) == attempt && attempt != 0) {
      return warp.block([&warp, unfinished] {
        return fmt::format("phase {} of {}, which lacks {} of {} arrivals and {} bytes", unfinished->phase,
                           name_of(warp.cluster, *unfinished), unfinished->pending, unfinished->count,
                           unfinished->bytes);
      });
    }
    for (const int lane : LanesOf(lanes)) warp.write(result)[lane] = passed >> lane & 1;
    return passed == 0 ? warp.poll(unfinished->offset) : Flow::next;
  };
}

}  // namespace

Mbarrier& mbarrier_at(Warp& warp, int lane, const Place& place) {
  if (place.cta == nullptr) warp.fault(lane, "mbarrier misuse: an mbarrier must be in shared memory");
  const auto found = place.cta->mbarriers.find(static_cast<u32>(place.address));
  if (found == place.cta->mbarriers.end() || !found->second.valid) {
    warp.fault(lane,
               fmt::format("mbarrier misuse: no mbarrier has been initialized at shared address {:#x} of {}",
                           place.address, describe_cta(place.cta->id)));
  }
  Mbarrier& barrier = found->second;
  if (std::memcmp(place.data, &live_mark, sizeof live_mark) != 0) {
    warp.fault(lane, fmt::format("mbarrier misuse: {} has been overwritten", name_of(warp.cluster, barrier)));
  }
  if (warp.launch.options.checks && !Access(warp, lane, 0).is_after(barrier.initialized)) {
    warp.fault(lane,
               fmt::format("race in shared memory: a use of {} is not ordered after its initialization",
                           name_of(warp.cluster, barrier)),
               describe_access(warp.launch, "initialization", barrier.initialized));
  }
  return barrier;
}

void arrive_later(Warp& warp, int lane, Mbarrier& barrier, Tick done, Knowledge known) {
  Cluster& cluster = warp.cluster;
  const Stamp by = Access(warp, lane, 0, done).stamp;
  if (barrier.rank != warp.cta.rank) note_visit(cluster.ctas[barrier.rank], by);
  cluster.events.push_back({done.slot, [&cluster, &barrier, by, known = std::move(known)] {
                              arrive(cluster, barrier, 1, known, by);
                            }});
  warp.made_progress();
}

Tick complete_later(Warp& warp, int lane, Mbarrier& barrier, u64 bytes) {
  Cluster& cluster = warp.cluster;
  const Stamp by = barrier.last_copy = Access(warp, lane, 0, barrier.phase_end).stamp;
  ++barrier.copies_in_flight;
  cluster.events.push_back({0, [&cluster, &barrier, by, bytes] {
                              --barrier.copies_in_flight;
                              count_bytes(cluster, barrier, -static_cast<i64>(bytes), by);
                            }});
  return barrier.phase_end;
}

void add_mbarrier_opcodes(Opcodes& opcodes) {
  opcodes["mbarrier.init"] = initialize;
  opcodes["mbarrier.inval"] = invalidate;
  opcodes["mbarrier.arrive"] = [](Decoder& d) { arrive_now(d, false); };
  opcodes["mbarrier.arrive_drop"] = [](Decoder& d) { arrive_now(d, true); };
  opcodes["mbarrier.expect_tx"] = [](Decoder& d) { change_bytes(d, 1); };
  opcodes["mbarrier.complete_tx"] = [](Decoder& d) { change_bytes(d, -1); };
  opcodes["mbarrier.test_wait"] = opcodes["mbarrier.try_wait"] = wait;
}

}  // namespace kiln::sim
