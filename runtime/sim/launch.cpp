// Starts clusters as SMs come free, and interleaves their warps and their asynchronous work.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "runtime/sim/machine.h"
#include "runtime/sim/report.h"

namespace kiln::sim {
namespace {

/// Clusters that take turns. More get their state only if these wait for them, which keeps memory small.
constexpr std::size_t interleaved_clusters = 3;
constexpr u32 turn_steps = 4096;
/// Rounds in which warps only reread flags that nobody changes, before that counts as a deadlock.
constexpr u32 max_futile_rounds = 2000;
/// Rounds without progress after which a loop that `Warp::poll` does not recognize may be spinning too.
constexpr u32 suspicious_rounds = 64;
/// Unwritten shared memory reads as NaN in every floating-point format.
constexpr std::byte poison{0xFF};

u32 volume(const std::array<u32, 3>& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

class Scheduler {
 public:
  explicit Scheduler(Launch& launch) : launch_(launch), seeded_(launch.options.seed != 0) {
    launch.next_cluster =
        std::min(launch.clusters, resident_clusters(launch.options.device, launch.program, launch.shape));
    if (launch.options.resident > 0)
      launch.next_cluster = std::min(launch.next_cluster, static_cast<u32>(launch.options.resident));
    waiting_.resize(launch.next_cluster);
    std::iota(waiting_.begin(), waiting_.end(), 0);
  }

  void run() {
    u32 futile_rounds = 0;
    while (!running_.empty() || !waiting_.empty()) {
      while (running_.size() < interleaved_clusters && !waiting_.empty()) start_cluster();
      const u64 progress = launch_.progress;
      Round round;
      for (std::size_t i = 0; i < running_.size(); ++i) take_turn(i, round);
      retire_clusters();
      if (launch_.progress != progress) {
        futile_rounds = quiet_rounds_ = 0;
        spinning_ = false;
      } else if (const bool suspicious = ++quiet_rounds_ % suspicious_rounds == 0;
                 !round.ran || round.polled || suspicious) {
        spinning_ |= round.polled;
        if (!waiting_.empty()) {
          start_cluster();
        } else if (!round.ran || (round.polled && !round.busy && ++futile_rounds > max_futile_rounds)) {
          report_deadlock();
        }
      }
    }
  }

 private:
  struct Round {
    bool ran = false;
    bool polled = false;
    bool busy = false;  ///< Some warp could have gone on.
  };

  void start_cluster() {
    const auto chosen = waiting_.begin() + (seeded_ ? launch_.dice.below(waiting_.size()) : 0);
    running_.push_back(std::make_unique<Cluster>(launch_, *chosen));
    waiting_.erase(chosen);
  }

  void retire_clusters() {
    const auto exited =
        std::erase_if(running_, [](const auto& cluster) { return cluster->live_threads == 0; });
    for (std::size_t i = 0; i < exited && launch_.next_cluster < launch_.clusters; ++i) {
      waiting_.push_back(launch_.next_cluster++);
    }
  }

  void complete_one(Cluster& cluster) {
    auto chosen = cluster.events.begin() + (seeded_ ? launch_.dice.below(cluster.events.size()) : 0);
    if (chosen->queue != 0) chosen = std::ranges::find(cluster.events, chosen->queue, &Event::queue);
    const Event event = std::move(*chosen);
    cluster.events.erase(chosen);
    event.happen();
    ++launch_.progress;
  }

  /// Under a seed, some warps are slow throughout, so that the others run as far ahead as they can.
  bool sits_out(const Warp& warp) {
    Dice character(launch_.options.seed ^ (u64{warp.cluster.index} << 40) ^
                   (u64{warp.index_in_cluster()} << 24));
    return launch_.dice.below(8) < (character.below(4) == 0 ? 7U : 2U);
  }

  void take_turn(std::size_t which, Round& total) {
    Cluster& cluster = *running_[which];
    Round round;
    const bool uneven = seeded_ && !spinning_;
    const std::size_t first = seeded_ ? launch_.dice.below(cluster.warps.size()) : 0;
    for (std::size_t i = 0; i < cluster.warps.size(); ++i) {
      Warp& warp = cluster.warps[(first + i) % cluster.warps.size()];
      if (warp.live == 0) continue;
      if (seeded_ && !cluster.events.empty() && launch_.dice.below(8) == 0) complete_one(cluster);
      if (uneven && warp.can_run() && sits_out(warp)) {
        round.ran = round.busy = true;
        continue;
      }
      const Warp::Outcome outcome = warp.run(uneven ? turn_steps >> launch_.dice.below(10) : turn_steps);
      round.ran |= outcome != Warp::Outcome::idle;
      round.polled |= outcome == Warp::Outcome::polling;
      round.busy |= outcome == Warp::Outcome::preempted;
    }
    const bool stalled = !round.ran || round.polled || quiet_rounds_ >= suspicious_rounds;
    if (stalled && !cluster.events.empty()) complete_one(cluster);
    // A warp that blocked may still have let another go on, by arriving at a barrier.
    round.ran = round.ran || std::ranges::any_of(cluster.warps, &Warp::can_run);
    if (cluster.steps > launch_.options.max_steps) {
      report_stall(
          launch_,
          fmt::format("step limit: a cluster has run {} warp instructions, so a loop may be endless; if it "
                      "is not, raise the limit with KILN_SIM_MAX_STEPS",
                      launch_.options.max_steps),
          std::span(running_).subspan(which, 1));
    }
    total = {total.ran || round.ran, total.polled || round.polled, total.busy || round.busy};
  }

  [[noreturn]] void report_deadlock() const {
    std::string headline = "deadlock: no warp can go on";
    if (launch_.next_cluster < launch_.clusters) {
      headline += fmt::format(", and {} of the {} clusters cannot start until one exits",
                              launch_.clusters - launch_.next_cluster, launch_.clusters);
    }
    report_stall(launch_, headline, running_);
  }

  Launch& launch_;
  bool seeded_;
  bool spinning_ =
      false;  ///< Since the last progress. Every warp then gets a full turn, so a deadlock shows.
  u32 quiet_rounds_ = 0;
  std::deque<u32> waiting_;  ///< Clusters that have an SM but have not yet run.
  std::vector<std::unique_ptr<Cluster>> running_;
};

}  // namespace

u64 Dice::next() {
  u64 mixed = state_ += 0x9E3779B97F4A7C15;
  mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB;
  return mixed ^ (mixed >> 31);
}

u32 Dice::below(u64 bound) { return static_cast<u32>(next() % bound); }

u64 Dice::mix(u64 a, u64 b) { return Dice(Dice(a).next() ^ b).next(); }

u32 resident_clusters(const DeviceInfo& device, const Program& program, const LaunchShape& shape) {
  u32 ctas_per_sm = 1;
  if (program.cooperative) {
    // Registers may allow fewer, but only ptxas knows how many the kernel takes.
    constexpr u32 max_ctas = 32;
    constexpr u32 max_warps = 64;
    ctas_per_sm = std::min(
        {max_ctas, max_warps / ((volume(shape.block) + warp_size - 1) / warp_size),
         (device.shared_bytes_per_cta + shared_begin) / (program.dynamic_shared_begin + shape.shared_bytes)});
  }
  return std::max(static_cast<u32>(device.sms) * ctas_per_sm / volume(shape.cluster), 1U);
}

Cluster::Cluster(Launch& owner, u32 number)
    : launch(owner),
      index(number),
      live_threads(owner.ctas_per_cluster * owner.threads_per_cta),
      slots(owner.ctas_per_cluster * owner.warps_per_cta * Warp::slots),
      dependency{new_slots(1), 1} {
  for (u32 rank = 0; rank < launch.ctas_per_cluster; ++rank) {
    Cta& cta = ctas.emplace_back(Cta{.cluster = *this,
                                     .rank = rank,
                                     .id = launch.cta_id(index, rank),
                                     .live_warps = launch.warps_per_cta});
    cta.shared.assign(launch.program.dynamic_shared_begin + launch.shape.shared_bytes, poison);
    for (u32 i = 0; i < launch.warps_per_cta; ++i) warps.emplace_back(cta, i);
  }
}

Warp& Cluster::warp(u32 rank, u32 number) { return warps[rank * launch.warps_per_cta + number]; }

void Cluster::settle_barriers(Cta& cta) {
  const auto settle = [](std::shared_ptr<Gathering>& open, u32 everyone) {
    if (!open || open->arrived < (open->expected != 0 ? open->expected : everyone)) return;
    open->complete = true;
    open.reset();
  };
  for (auto& named : cta.barriers) settle(named, cta.live_warps * warp_size);
  settle(barrier, live_threads);
  ++changes;
}

Launch::Launch(const Program& kernel, const SimulatorOptions& settings, const LaunchShape& sizes,
               std::span<void*> arguments, std::span<const MemoryRange> ranges)
    : program(kernel),
      options(settings),
      shape(sizes),
      threads_per_cta(volume(sizes.block)),
      warps_per_cta((threads_per_cta + warp_size - 1) / warp_size),
      ctas_per_cluster(volume(sizes.cluster)),
      parameters(kernel.parameter_bytes),
      dice(settings.seed),
      clusters(volume(sizes.grid) / ctas_per_cluster) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Program::Parameter& parameter = kernel.parameters[i];
    if (parameter.bytes != 0) std::memcpy(&parameters[parameter.offset], arguments[i], parameter.bytes);
  }
  for (const MemoryRange& range : ranges) {
    memory.push_back(
        {range.name, std::bit_cast<u64>(range.begin), range.bytes, range.writable, !range.unchanging});
  }
  for (const Program::Global& global : kernel.globals) {
    memory.push_back({global.name, std::bit_cast<u64>(global.data), global.bytes, true});
  }
  for (Range& range : memory) {
    range.tracked = options.checks && std::ranges::any_of(memory, [&](const Range& other) {
                      return other.writable && other.begin < range.begin + range.bytes &&
                             range.begin < other.begin + other.bytes;
                    });
  }
}

void Launch::run() {
  if (options.traffic) meter = std::make_unique<TrafficMeter>(program);
  Scheduler(*this).run();
  if (meter) options.traffic(meter->summary());
}

std::optional<u32> Launch::cancel_cluster() {
  if (next_cluster == clusters) return std::nullopt;
  // The hardware promises no order, so a seed takes from either end of what is left.
  return options.seed != 0 && dice.below(2) == 0 ? --clusters : next_cluster++;
}

std::array<u32, 3> Launch::cta_id(u32 cluster, u32 rank) const {
  std::array<u32, 3> id{};
  for (int axis = 0; axis < 3; ++axis) {
    const u32 across = shape.grid[axis] / shape.cluster[axis];
    id[axis] = cluster % across * shape.cluster[axis] + rank % shape.cluster[axis];
    cluster /= across;
    rank /= shape.cluster[axis];
  }
  return id;
}

}  // namespace kiln::sim
