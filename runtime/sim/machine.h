// The state of a running launch: its clusters, their CTAs, and what those share.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "kiln/simulator.h"
#include "runtime/sim/heap.h"
#include "runtime/sim/shadow.h"
#include "runtime/sim/traffic.h"
#include "runtime/sim/warp.h"

namespace kiln::sim {

struct Mbarrier {
  u32 rank = 0;
  u32 offset = 0;
  bool valid = false;
  Stamp initialized;
  u32 count = 0;
  i64 pending = 0;
  i64 bytes = 0;  ///< Expected, less those that have landed.
  u32 phase = 0;
  /// A copy that signals the barrier is over when the phase in which it was issued is.
  Tick phase_end;
  u32 copies_in_flight = 0;
  Stamp last_copy;
  Knowledge arrived;
  Knowledge completed;
};

struct TensorMemory {
  static constexpr u32 lanes = 128;
  static constexpr u32 columns = 512;
  struct Allocation {
    u32 first = 0;
    u32 columns = 0;
    Stamp stamp;
  };
  /// One cell of the shadow stands for one column of a band of lanes.
  static constexpr u64 shadow_address(u32 band, u32 column) { return (u64{band} * columns + column) * 16; }

  u32* row(u32 lane) { return cells.data() + std::size_t{lane} * columns; }

  std::vector<u32> cells;
  Shadow shadow;
  std::vector<Allocation> allocations;
  u32 last_request = columns;
  bool relinquished = false;
  u32 pair_steps = 0;  ///< Allocations and releases that this CTA has begun together with its peer.
};

struct Cta {
  Cluster& cluster;
  u32 rank = 0;
  std::array<u32, 3> id{};
  u32 live_warps = 0;
  std::vector<std::byte> shared;
  Shadow shadow;
  std::array<std::shared_ptr<Gathering>, 16> barriers;
  std::map<u32, Mbarrier> mbarriers;
  std::map<u32, u32> warpgroup_slots;
  i64 spare_registers = 0;  ///< Per lane, given up by `setmaxnreg.dec`.
  TensorMemory tensor;
  std::optional<Stamp> saw_failed_cancel;
  std::set<const std::byte*> flags;  ///< Its entries in `Launch::signals`.
  std::vector<Stamp> visits;
  Knowledge known_at_exit;
};

/// The completion of asynchronous work, which the scheduler delays.
struct Event {
  u32 queue = 0;  ///< Events of one queue, other than 0, happen in order.
  std::function<void()> happen;
};

struct Cluster {
  Cluster(Launch& owner, u32 number);

  u32 new_slots(u32 count) { return std::exchange(slots, slots + count); }
  Warp& warp(u32 rank, u32 number);
  /// Completes the barriers that were waiting only for threads that have now arrived or exited.
  void settle_barriers(Cta& cta);

  Launch& launch;
  u32 index;
  std::deque<Cta> ctas;
  std::deque<Warp> warps;
  u32 live_threads = 0;
  u32 slots = 0;
  Tick dependency;  ///< The end of the previous launch, which `griddepcontrol.wait` makes known.
  std::shared_ptr<Gathering> barrier;
  std::deque<Event> events;
  u64 changes = 1;  ///< Counts whatever may let a blocked strand go on.
  u64 steps = 0;
};

/// What a flag in memory passes from those who release it to those who read it.
struct Signal {
  Knowledge to_grid;
  Knowledge to_cluster;
  u32 cluster = 0;
};

/// The same sequence on every host, unlike the standard distributions.
class Dice {
 public:
  explicit Dice(u64 seed) : state_(seed) {}
  u32 below(u64 bound);
  /// A hash of two numbers.
  static u64 mix(u64 a, u64 b);

 private:
  u64 next();

  u64 state_;
};

struct Launch {
  struct Range {
    std::string_view name;
    u64 begin = 0;
    u64 bytes = 0;
    bool writable = false;
    bool inherited = false;  ///< The previous launch may still use it.
    bool tracked = false;    ///< It overlaps something writable, so accesses to it can race.
  };

  Launch(const Program& kernel, const SimulatorOptions& settings, const LaunchShape& sizes,
         std::span<void*> arguments, std::span<const MemoryRange> ranges);

  /// Runs every cluster to its end, or throws `HazardError`.
  void run();
  /// Takes a cluster that has not started out of the grid, for cluster launch control.
  std::optional<u32> cancel_cluster();
  [[nodiscard]] std::array<u32, 3> cta_id(u32 cluster, u32 rank) const;

  const Program& program;
  const SimulatorOptions& options;
  LaunchShape shape;
  u32 threads_per_cta;
  u32 warps_per_cta;
  u32 ctas_per_cluster;
  std::vector<std::byte> parameters;
  std::vector<Range> memory;
  Heap heap;
  Shadow shadow;
  std::unordered_map<const std::byte*, Signal> signals;
  std::set<u32> warned;  ///< Instructions that have drawn a warning.
  std::set<std::string> warned_kinds;
  std::vector<std::vector<Lanes>> spare_register_files;
  std::unique_ptr<TrafficMeter> meter;  ///< Only if the options ask for traffic.
  Dice dice;
  u64 progress = 0;  ///< Counts writes, arrivals and exits: whatever a spinning warp could be waiting for.
  u32 clusters;
  u32 next_cluster = 0;  ///< The first that has neither been given an SM nor been cancelled.
};

/// The simulator gives each CTA an SM of its own, unless the kernel synchronizes its grid.
u32 resident_clusters(const DeviceInfo& device, const Program& program, const LaunchShape& shape);

}  // namespace kiln::sim
