// Barriers of a warp, a CTA and a cluster, and the CTA's pool of registers.
#include <fmt/core.h>

#include <algorithm>

#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/machine.h"

namespace kiln::sim {
namespace {

void warp_barrier(Decoder& d) {
  d.instruction.rendezvous = Rendezvous::warp;
  d.instruction.run = [row = d.source()](Warp& warp, Mask lanes) {
    Mask everyone = lanes;
    for (const int lane : LanesOf(lanes)) everyone |= static_cast<Mask>(warp.read(row)[lane]);
    if (!warp.met(Rendezvous::warp, everyone)) return Flow::blocked;
    while (lanes != 0) {
      const Mask members = static_cast<Mask>(warp.read(row)[first_lane(lanes)]) & warp.live;
      if ((members >> first_lane(lanes) & 1) == 0) {
        warp.fault(first_lane(lanes), "divergent warp: the member mask leaves out the lane that passes it");
      }
      warp.acquire(members, warp.release(members));
      lanes &= ~members;
    }
    return warp.leave(everyone);
  };
}

std::shared_ptr<Gathering> arrive_at_named(Warp& warp, int lane, u32 id, std::optional<u32> count) {
  if (id >= warp.cta.barriers.size()) {
    warp.fault(lane, fmt::format("barrier misuse: barrier {} does not exist; a CTA has 0 to 15", id));
  }
  if (count && (*count == 0 || *count % warp_size != 0)) {
    warp.fault(lane,
               fmt::format("barrier misuse: a count of {} threads is not a positive multiple of 32", *count));
  }
  auto& open = warp.cta.barriers[id];
  if (!open) open = std::make_shared<Gathering>(Gathering{.expected = count.value_or(0), .id = id});
  const u32 everyone = warp.launch.warps_per_cta * warp_size;
  const u32 theirs = open->expected != 0 ? open->expected : everyone;
  if (theirs != count.value_or(everyone)) {
    warp.fault(lane,
               fmt::format("barrier misuse: barrier {} is waiting for {} threads, but this warp says {}", id,
                           theirs, count.value_or(everyone)));
  }
  open->arrived += warp_size;
  open->known.join(warp.release(warp.live));
  return open;
}

void named_barrier(Decoder& d) {
  d.take("cta");
  d.take("aligned");
  const std::string_view action = d.require({"sync", "arrive", "red"});
  const bool reduces = action == "red";
  const std::string_view operation = reduces ? d.require({"popc", "and", "or"}) : "";
  if (reduces) d.type();
  const Row result = reduces ? d.destination() : 0;
  const Row id = d.source();
  const bool counted = d.operands_left() > (reduces ? 1 : 0) || action == "arrive";
  const Row count = counted ? d.source() : 0;
  const Predicate vote = reduces ? d.predicate() : Predicate{};
  const Rendezvous kind = d.instruction.rendezvous = reduces ? Rendezvous::none : Rendezvous::cta;
  d.instruction.run = [=, waits = action != "arrive"](Warp& warp, Mask lanes) {
    if (!warp.at_barrier) {
      if (!warp.met(kind, all_lanes)) return Flow::blocked;
      const auto threads =
          counted ? std::optional(static_cast<u32>(warp.uniform(count, lanes))) : std::nullopt;
      const auto joined =
          arrive_at_named(warp, first_lane(lanes), static_cast<u32>(warp.uniform(id, lanes)), threads);
      if (reduces) {
        joined->votes += std::popcount(warp.test(vote) & lanes);
        joined->voters += std::popcount(lanes);
      }
      warp.cluster.settle_barriers(warp.cta);
      if (!waits) return warp.leave(all_lanes);
      warp.at_barrier = joined;
    }
    if (!warp.at_barrier->complete) {
      return warp.block([&warp] {
        const Gathering& open = *warp.at_barrier;
        return fmt::format("barrier {}, at which {} of {} threads have arrived", open.id, open.arrived,
                           open.expected != 0 ? open.expected : warp.cta.live_warps * warp_size);
      });
    }
    const auto passed = std::move(warp.at_barrier);
    warp.acquire(all_lanes, passed->known);
    if (reduces) {
      const bool outcome = operation == "and" ? passed->votes == passed->voters : passed->votes != 0;
      warp.fill(result, lanes, operation == "popc" ? passed->votes : u32{outcome});
    }
    return warp.leave(all_lanes);
  };
}

void cluster_arrive(Decoder& d) {
  const bool relaxed = d.take_any({"release", "relaxed"}) == "relaxed";
  const bool aligned = d.take("aligned");
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    if (aligned && !warp.converged()) return Flow::blocked;
    // Lanes that have passed the last use wait here until the rest of their warp has.
    const Mask behind = warp.cluster_arrived;
    if ((behind & lanes) != 0) {
      warp.fault(first_lane(behind & lanes),
                 "barrier misuse: a thread arrives twice at the cluster barrier without waiting");
    }
    if (behind != 0 && warp.at_cluster_barrier->complete) {
      return warp.block([] { return std::string("the rest of its warp to pass the cluster barrier"); });
    }
    auto& open = warp.cluster.barrier;
    if (!open) open = std::make_shared<Gathering>();
    open->arrived += std::popcount(lanes);
    open->known.join(relaxed ? warp.release_relaxed(lanes) : warp.release(lanes));
    warp.at_cluster_barrier = open;
    warp.cluster_arrived |= lanes;
    warp.cluster.settle_barriers(warp.cta);
    return Flow::next;
  };
}

void cluster_wait(Decoder& d) {
  d.take("acquire");
  d.take("aligned");
  d.instruction.run = [](Warp& warp, Mask lanes) {
    if (const Mask absent = lanes & ~warp.cluster_arrived; absent != 0) {
      warp.fault(first_lane(absent),
                 "deadlock: a thread waits at the cluster barrier without having arrived");
    }
    if (!warp.at_cluster_barrier->complete) {
      return warp.block([&warp] {
        return fmt::format("the cluster barrier, at which {} of {} threads have arrived",
                           warp.at_cluster_barrier->arrived, warp.cluster.live_threads);
      });
    }
    warp.acquire(lanes, warp.at_cluster_barrier->known);
    warp.cluster_arrived &= ~lanes;
    ++warp.cluster.changes;
    return Flow::next;
  };
}

/// ptxas gives a kernel that uses `setmaxnreg` as many registers as its launch bounds allow.
u32 registers_at_launch(const Launch& launch) {
  constexpr u64 per_sm = 65536;
  const LaunchBounds& bounds = launch.program.bounds;
  const u64 threads = std::max<u64>(std::min<u64>(bounds.max_threads, 1024), launch.threads_per_cta);
  const u64 fitting = per_sm / ((threads + 127) / 128 * 128) / std::max(bounds.min_ctas, 1U) / 8 * 8;
  return static_cast<u32>(
      std::min<u64>(fitting, bounds.max_registers != 0 ? (bounds.max_registers + 7) / 8 * 8 : 256));
}

void set_registers(Decoder& d) {
  const bool grows = d.require({"inc", "dec"}) == "inc";
  d.require({"sync"});
  d.require({"aligned"});
  d.type();
  const u64 wanted = d.immediate();
  if (wanted < 24 || wanted > 256 || wanted % 8 != 0)
    d.refuse("the count must be a multiple of 8 from 24 to 256");
  whole_warp(d, [grows, count = static_cast<u32>(wanted)](Warp& warp) {
    if (warp.register_budget == 0) warp.register_budget = registers_at_launch(warp.launch);
    const i64 more = i64{count} - warp.register_budget;
    if (grows ? more < 0 : more > 0) {
      warp.fault(0, fmt::format("register pool: `setmaxnreg.{}` cannot go from {} registers to {}",
                                grows ? "inc" : "dec", warp.register_budget, count));
    }
    if (more > warp.cta.spare_registers) {
      return warp.block([&warp, count] {
        return fmt::format(
            "{} registers from an oversubscribed register pool: each thread started with {}, and the "
            "pool has {} left for one warp",
            count, registers_at_launch(warp.launch), warp.cta.spare_registers);
      });
    }
    warp.cta.spare_registers -= more;
    warp.register_budget = count;
    ++warp.cluster.changes;
    return Flow::next;
  });
}

}  // namespace

void add_barrier_opcodes(Opcodes& opcodes) {
  opcodes["bar.warp.sync"] = warp_barrier;
  opcodes["bar"] = opcodes["barrier"] = named_barrier;
  opcodes["barrier.cluster.arrive"] = cluster_arrive;
  opcodes["barrier.cluster.wait"] = cluster_wait;
  opcodes["setmaxnreg"] = set_registers;
}

}  // namespace kiln::sim
