// The cost model. A launch takes as long as its most loaded resource: the busiest SM, the longest chain of
// latencies in one CTA, L2 or DRAM. Times are in clocks, and rates per clock.
#include "compiler/plan/cost.h"

#include <algorithm>
#include <cmath>

#include "compiler/plan/cost_constants.h"
#include "compiler/plan/demand.h"
#include "compiler/plan/partition.h"

namespace kiln::compiler {
namespace {

using namespace constants;

class Model {
 public:
  Model(const Problem& problem, const Plan& plan, const Footprint& footprint)
      : problem_(problem),
        facts_(problem.facts),
        plan_(plan),
        footprint_(footprint),
        tiles_(cluster_tiles(problem, plan)),
        workers_(worker_count(problem, plan, footprint)),
        demands_(demands_of(problem, plan, workers_)) {}

  [[nodiscard]] double microseconds() const {
    const Share share = longest_share();
    const double chain = share.clocks + ((share.pieces - 1) * between_tiles());
    const auto [dram, l2, first_reads] = memory_clocks();
    double clocks = bottleneck({std::max(chain, crowded(share)), std::max(l2, first_reads), dram});
    clocks += (chain_share * chain) + (l2_share * l2) + (first_share * first_reads) + (dram_share * dram);
    clocks += launch(share, chain) + start() + first_fill() + alone(demands_.once);
    // Memory runs below its rate while the last CTAs drain.
    if (facts_.mmas.empty()) clocks += 0.25 * share.clocks / share.pieces;
    // A few workers leave it idle between their tiles.
    if (problem_.joined)
      clocks += (share.pieces - 1) * between_tiles() / ctas_per_sm(problem_, plan_, footprint_);
    // A worker with no neighbour makes its early loads for the next phase only after this one.
    if (problem_.joined && problem_.ctas_per_sm == 1) clocks += load_latency;
    // It also idles while all CTAs of an SM are between their passes over a row.
    if (facts_.mmas.empty() && facts_.all_receive)
      clocks += dram * std::max((1.0 / ctas_per_sm(problem_, plan_, footprint_)) - (1 / covering_ctas), 0.0);
    if (share.ways > 1) clocks += fixup_latency + ((share.ways + 1) * partial_bytes() / partial_rate);
    // For a split, every worker first counts the tiles of all groups, and then looks for its pieces in each.
    if (plan_.splits_loop()) {
      for (const int axis : facts_.outer_loops)
        clocks += group_step * static_cast<double>(steps_along(problem_, plan_, axis));
    }
    if (plan_.work == Schedule::Work::persistent && facts_.countable &&
        !std::ranges::all_of(facts_.axes, &AxisFacts::is_known)) {
      clocks *= deals_evenly() ? 1 : uneven_deal;
    }
    const int registers = footprint_.registers_for(plan_);
    const int slack = facts_.mmas.size() > 2 ? unhoisted_registers : 0;
    if (registers > footprint_.register_limit)
      clocks *=
          (registers > footprint_.register_limit + slack ? 1.5 : 1) * registers / footprint_.register_limit;
    if (is_cramped(footprint_.register_limit - registers)) clocks *= cramped_fragments;
    clocks += repack_traffic * problem_.repacked_bytes / dram_rate();
    return (clocks / (problem_.chip.gigahertz * 1e3)) + launch_microseconds +
           (repack_microseconds * problem_.repacked_tensors);
  }

  [[nodiscard]] std::string_view busiest() const {
    const Share share = longest_share();
    const double neighbours = ctas_per_sm(problem_, plan_, footprint_);
    const double sms = std::min<double>(problem_.sms, tiles_ * plan_.ctas() * share.ways);
    const auto on_an_sm = [&](double Demand::* part) {
      return tiles_ * plan_.ctas() * (demands_.looped.*part + demands_.once.*part) / sms;
    };
    const auto [dram, l2, first_reads] = memory_clocks();
    const bool is_fma = !plan_.mmas.empty() && plan_.mmas[0].kind == MmaKind::fma;
    const std::array<std::pair<double, std::string_view>, 8> times{
        {{dram, "the bandwidth of DRAM"},
         {std::max(l2, first_reads), "the bandwidth of L2"},
         {on_an_sm(&Demand::tensor), is_fma ? "the CUDA cores' multiply-adds" : "the tensor cores"},
         {on_an_sm(&Demand::math), "the instructions for math and addresses"},
         {on_an_sm(&Demand::shared), "the bandwidth of shared memory"},
         {std::max(on_an_sm(&Demand::port), on_an_sm(&Demand::asking)), "each SM's path to L2"},
         {(on_an_sm(&Demand::stall) + on_an_sm(&Demand::loader)) / neighbours,
          "latencies that nothing hides"},
         {start() + (launch_microseconds * problem_.chip.gigahertz * 1e3), "the start of the launch"}}};
    return std::ranges::max(times).second;
  }

 private:
  [[nodiscard]] double dram_rate() const {
    return problem_.chip.gigabytes_per_second / problem_.chip.gigahertz;
  }

  /// Of DRAM, of all requests to L2, and of those that are not merged.
  [[nodiscard]] std::array<double, 3> memory_clocks() const {
    const double l2_rate = l2_efficiency * problem_.chip.l2_bytes_per_clock;
    const double rate = problem_.chip.has(Feature::merged_reads) ? merged_rate * problem_.chip.sms : l2_rate;
    // A few CTAs cannot draw all that DRAM gives. On a share of the SMs, others draw the rest.
    const double sms =
        plan_.splits_loop() ? problem_.sms : std::min<double>(problem_.sms, tiles_ * plan_.ctas());
    const double drawn =
        problem_.sms < problem_.chip.sms ? dram_rate() : std::min(dram_rate(), stream_rate * sms);
    return {demands_.dram_bytes / drawn * (1 + uneven_draw()),
            tiles_ * plan_.ctas() * demands_.fetched / rate, demands_.first_reads / l2_rate};
  }

  /// The part of DRAM's time that streamed weights lose where the SMs do not all keep asking.
  [[nodiscard]] double uneven_draw() const {
    if (!plan_.specialize || !streams_weights(problem_)) return 0;
    const double ctas = tiles_ * plan_.ctas();
    const double slots = problem_.sms * std::ceil(ctas / problem_.sms);
    const double idle = plan_.splits_loop() ? 0 : 1 - (ctas / slots);
    const double ahead = std::max(plan_.stages - 1, 1);
    return (idle_draw * idle) + (thin_ring / (ahead * ahead)) +
           (room_per_sm(problem_, plan_, footprint_) > 1 ? crowded_draw : 0);
  }

  /// The work of the worker that finishes last.
  struct Share {
    double tiles = 0;  ///< In whole loops.
    double pieces = 0;
    double ways = 1;    ///< The pieces of a cut tile.
    double clocks = 0;  ///< In its loops, and in saving all partial sums but the last.
  };

  /// Whether the pairs of a triangle fill their last wave nearly as well as the hardware's queue would.
  [[nodiscard]] bool deals_evenly() const {
    const double waves = tiles_ / 2 / workers_;
    return facts_.triangular && std::ceil(waves) <= waves * pair_waste;
  }

  [[nodiscard]] bool has_fresh_ctas() const { return plan_.work == Schedule::Work::grid; }
  [[nodiscard]] double first_fill() const { return demands_.looped.fills > 0 ? load_latency : 0; }

  /// Whether mma.sync's warps lack the registers to load fragments ahead. A trip of 64 bytes needs half as
  /// many.
  [[nodiscard]] bool is_cramped(int spare) const {
    if (!has_only_sync(problem_.chip) || facts_.mmas.empty()) return false;
    const Product product(facts_.mmas[0], plan_);
    const int ahead = fragment_registers / (product.k * product.element_bytes > 64 ? 1 : 2);
    return spare < ahead + (plan_.splits_loop() ? split_registers : 0);
  }

  /// Of one CTA.
  [[nodiscard]] double start() const {
    return cta_start + (plan_.specialize ? specialized_start : 0) + (plan_.ctas() > 1 ? cluster_start : 0) +
           (plan_.splits_loop() ? split_start : 0);
  }

  /// What the launch adds to that, or saves by overlapping the previous kernel.
  [[nodiscard]] double launch(const Share& share, double chain) const {
    const double ctas = std::min<double>(tiles_ * share.ways, workers_) * plan_.ctas();
    const double clocks = (launch_step * std::min<double>(ctas, 2 * problem_.sms)) +
                          (warp_start * plan_.warps) + (has_fresh_ctas() ? 0 : persistent_start) +
                          (spread_start * (plan_.spread - 1));
    if (!plan_.specialize) return clocks;
    if (2 * ctas <= problem_.sms) return clocks - early_start;
    return room_per_sm(problem_, plan_, footprint_) > 1 ? clocks - early_start + (doubled_up * chain)
                                                        : clocks;
  }

  [[nodiscard]] double between_tiles() const {
    if (has_fresh_ctas())
      return alone(demands_.once) + start() + first_fill() + (problem_.joined ? next_ticket : 0);
    if (!plan_.specialize) return alone(demands_.once) + first_fill();
    // Two accumulators in tensor memory let a tile's epilogue run beside the next tile's loop.
    const bool overlapped = footprint_.tensor_columns > 0 && footprint_.tensor_columns <= 256;
    return alone(demands_.once) * (overlapped ? 0.1 : plan_.turns ? staggered_epilogue : 1);
  }

  /// The time of an SM on which several CTAs run side by side.
  [[nodiscard]] double crowded(const Share& share) const {
    const double neighbours = ctas_per_sm(problem_, plan_, footprint_);
    if (neighbours == 1) return 0;
    const double tiles =
        plan_.splits_loop()
            ? share.tiles * std::min(neighbours, std::ceil(tiles_ * share.ways / problem_.sms))
            : std::ceil(tiles_ * neighbours / workers_);
    return tiles * (demands_.looped.busy() + demands_.once.busy());
  }

  /// The time of a part in a CTA that has its SM to itself.
  [[nodiscard]] double alone(const Demand& demand) const {
    // A warp issues at best every other clock, and does not compute while it waits for its own MMAs.
    const double issue = std::max(1.0, 6.0 / plan_.warps);
    const double own = plan_.mma == Schedule::Mma::sync ? issue : 1;
    const double exposed = (plan_.warps > 2 * warpgroup_warps ? 0.15
                            : plan_.warps > warpgroup_warps   ? 0.4
                                                              : 1) *
                           (plan_.overlap && plan_.turns ? 0.45
                            : plan_.overlap              ? 0.5
                                                         : 1);
    const double compute = (demand.tensor * own) + (demand.math * issue * exposed);
    const double math =
        demand.math * issue * (facts_.chained && plan_.warps <= 2 * warpgroup_warps ? few_warps : 1);
    // A slot is filled, then read, and where an MMA stays in flight released one step late.
    const double held = plan_.specialize && plan_.mma == Schedule::Mma::wgmma && !facts_.chained ? 2 : 1;
    const double latency = slot_latency + (plan_.tiles() > 1 ? cluster_slot_latency : 0);
    const double ring =
        demand.fills == 0
            ? 0
            : ((demand.fills * latency) + std::max(demand.port, demand.asking) + (held * demand.tensor)) /
                  plan_.stages;
    const double beside = plan_.specialize ? demand.loader : 0;
    return bottleneck(
               {compute, demand.shared, demand.port, demand.asking, math, ring, beside, demand.serial}) +
           (shared_share * demand.shared) + demand.stall + demand.loader - beside;
  }

  [[nodiscard]] double partial_bytes() const {
    double words = 0;
    for (const MmaFacts& mma : facts_.mmas)
      words += mma.continues ? 0 : plan_.sizes[mma.m] * plan_.sizes[mma.n];
    return 4 * std::max(words, plan_.elements(facts_.carried));
  }

  [[nodiscard]] SplitCosts split_costs() const {
    double loaded = 0;
    for (const TransferFacts& transfer : facts_.transfers) {
      if (std::ranges::count(transfer.loops, facts_.split_axis) > 0) loaded += plan_.elements(transfer);
    }
    return {piece_cost(static_cast<int>(partial_bytes() / 4), static_cast<int>(std::max(loaded, 1.0))),
            stacked_pieces(facts_.stacks_pieces ? plan_.sizes[facts_.split_axis] : 0)};
  }

  [[nodiscard]] Share longest_share() const {
    // Where the host cannot count the tiles, the last wave is half full on average.
    const double waves = facts_.countable ? std::ceil(tiles_ / workers_) : (tiles_ / workers_) + 0.5;
    const auto tiles = static_cast<std::int64_t>(std::min<double>(tiles_, INT32_MAX));
    const double loop = alone(demands_.looped);
    if (plan_.splits_loop() && !facts_.countable) return {waves - 0.4, waves, 3, (waves - 0.4) * loop};
    if (!plan_.splits_loop() || tiles % workers_ == 0) return {waves, waves, 1, waves * loop};
    const std::int64_t blocks = steps_along(problem_, plan_, facts_.split_axis);
    const Partition<std::int64_t> partition(tiles, blocks, workers_, plan_.splits, split_costs());
    const std::int64_t first_spare = (partition.most_pieces() - 2) * (tiles % workers_);
    Share longest;
    for (const std::int64_t worker : {std::int64_t{0}, std::min<std::int64_t>(first_spare, workers_ - 1)}) {
      Share share{waves - 1, waves, 1, (waves - 1) * loop};
      for (std::int64_t step = tiles / workers_, end = partition.pieces_of(worker); step < end; ++step) {
        const auto piece = partition.piece(worker, step);
        const double part = static_cast<double>(piece.end - piece.begin) / static_cast<double>(blocks);
        share.tiles += part;
        share.clocks += part * loop * (worker == first_spare ? spare_slowdown : 1);
        if (step + 1 < end) share.clocks += piece_latency + (partial_bytes() / partial_rate);
        share.ways = std::max(share.ways, static_cast<double>(piece.count));
      }
      if (share.clocks > longest.clocks) longest = share;
    }
    return longest;
  }

  const Problem& problem_;
  const KernelFacts& facts_;
  const Plan& plan_;
  const Footprint& footprint_;
  double tiles_;
  int workers_;
  Demands demands_;
};

}  // namespace

double estimate_microseconds(const Problem& problem, const Plan& plan, const Footprint& footprint) {
  return Model(problem, plan, footprint).microseconds();
}

std::string_view busiest_resource(const Problem& problem, const Plan& plan, const Footprint& footprint) {
  return Model(problem, plan, footprint).busiest();
}

}  // namespace kiln::compiler
