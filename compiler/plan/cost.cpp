// The cost model. A launch takes as long as its most loaded resource: the busiest SM, the longest chain of
// latencies in one CTA, L2 or DRAM. Times are in clocks, and rates per clock.
#include "compiler/plan/cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/plan/partition.h"

namespace kiln::compiler {
namespace {

// Fitted to timings of GEMMs on an H200.
constexpr double launch_microseconds = 0.9;
constexpr double load_latency = 950;
constexpr double cta_start = 400;
constexpr double specialized_start = 400;
constexpr double cluster_start = 650;
constexpr double split_start = 800;
constexpr double reduction_latency = 250;
constexpr double slot_latency = 750;  // from the release of a slot to the first bytes of its next load
constexpr double cluster_slot_latency = 200;  // more, where another CTA must release it too
constexpr double mma_step = 28;
constexpr double barrier_step = 80;
constexpr double copy_instructions = 16;     // for each vector that a thread moves
constexpr double chunk_instructions = 12;    // the same for a shifted row
constexpr double unshift_passes = 1.5;       // of shared memory, for a warp's read from such rows
constexpr double shared_start = 600;  // that a CTA gains by starting beside one of the previous kernel
constexpr double thread_instructions = 250;  // that a thread without loops costs at least
constexpr double batch_latency = 1350;  // of the vectors that a thread has in flight on their way to a slot
constexpr double padding_rate = 10;     // at which TMA fills rows that lie outside the tensor
constexpr double piece_latency = 3400;
constexpr double spare_slowdown = 1.14;  // of a worker whose K blocks no neighbour reads at the same time
constexpr double uneven_deal = 1.25;  // of the busiest worker, when tiles of unequal length are dealt in turn
constexpr double staggered_epilogue = 0.7;  // the part of it that other warpgroups do not cover
constexpr double short_run = 1.25;  // of the bytes of rows that are shorter than a line
constexpr double lone_warpgroup = 1.02;
constexpr double unspecialized_fetch = 1.5;  // of math on fetched loads, in warps that also load them
constexpr double slot_write_share = 0.3;     // of shared memory's time, against a read
constexpr double repack_traffic = 2.2;
constexpr double lanes = 128;
constexpr double shared_rate = 128;
constexpr double port_rate = 64;  // from L2 to one SM
constexpr double l2_rate = 75;    // for each SM, when all of them read
// The same for a tensor's first few readers. Further ones are merged on their way to L2, and cost little.
constexpr double first_readers = 4;
constexpr double first_reads_rate = 30;
constexpr double l2_share = 0.12;        // of its time that shows even where L2 is no bottleneck, as power
constexpr double chain_share = 0.015;    // the same for the work of one CTA
constexpr double straddled_lines = 1.5;  // of the requests to L2, where rows start inside cache lines
constexpr double l2_bytes = 30e6;
constexpr double tma_store_rate = 27;
constexpr double direct_store_rate = 18;
constexpr double staged_store_rate = 20;
constexpr double scattered_store_rate = 4;
constexpr double partial_rate = 54;
constexpr double fixup_latency = 2700;
constexpr double column_exchange = 2800;  // of warps that share the rows of an MMA's result
constexpr double mailbox_latency = 520;
constexpr double mailbox_rate = 43;
constexpr double sync_efficiency = 0.62;  // of a chip that has a faster instruction
constexpr double fma_efficiency = 0.7;

/// A maximum with a soft knee, since resources that are both nearly full get in each other's way.
double bottleneck(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) {
    const double fourth = time * time * time * time;
    sum += fourth * fourth * fourth * fourth;
  }
  return std::sqrt(std::sqrt(std::sqrt(std::sqrt(sum))));
}

/// What a part of one tile's work takes.
struct Demand {
  double tensor = 0;
  double shared = 0;
  double math = 0;
  double port = 0;
  double fills = 0;   ///< Turns of the ring.
  double loader = 0;  ///< Latencies of the threads that fill it through their registers.
  double stall = 0;   ///< Latencies that nothing in the CTA hides.

  /// Of an SM that other CTAs keep fed.
  [[nodiscard]] double busy() const { return bottleneck({tensor, shared, port, math}); }
};

class Model {
 public:
  Model(const Problem& problem, const Choice& choice, const Footprint& footprint)
      : problem_(problem),
        facts_(problem.facts),
        choice_(choice),
        footprint_(footprint),
        tiles_(cluster_tiles(problem, choice)),
        workers_(worker_count(problem, choice, footprint)) {
    for (const MmaFacts& mma : facts_.mmas) add(mma);
    for (const MathFacts& math : facts_.math) add(math);
    for (std::size_t i = 0; i < facts_.transfers.size(); ++i) add(facts_.transfers[i], i);
    if (facts_.mmas.empty() && looped_.math == 0)
      once_.math = std::max(once_.math, thread_instructions * warp_size * choice.warps / lanes);
    if (choice.spread > 1) once_.stall += mailbox_latency + (mailbox_bytes(problem, choice) / mailbox_rate);
  }

  [[nodiscard]] double microseconds() const {
    const Share share = longest_share();
    const double start = cta_start + (choice_.specialize ? specialized_start : 0) +
                         (choice_.ctas() > 1 ? cluster_start : 0) + (choice_.splits_loop() ? split_start : 0);
    const double fill = looped_.fills > 0 ? load_latency : 0;
    const bool fresh_ctas = choice_.work == Schedule::Work::grid;

    // Two accumulators in tensor memory let a tile's epilogue run beside the next tile's loop.
    const bool overlapped = choice_.specialize && !fresh_ctas && footprint_.tensor_columns > 0 &&
                            footprint_.tensor_columns <= 256;
    const double epilogue = alone(once_);
    const double between = (overlapped ? 0.1 : choice_.turns && !fresh_ctas ? staggered_epilogue : 1) * epilogue + (fresh_ctas ? start : 0) +
                           (fresh_ctas || !choice_.specialize ? fill : 0);
    const double chain = share.clocks + ((share.pieces - 1) * between);

    const double neighbours = ctas_per_sm(problem_, choice_, footprint_);
    const double per_sm =
        choice_.splits_loop()
            ? share.tiles * std::min(neighbours, std::ceil(tiles_ * share.ways / problem_.sms))
            : std::ceil(tiles_ * neighbours / workers_);
    const double crowd = neighbours > 1 ? per_sm * (looped_.busy() + once_.busy()) : 0;

    const double per_microsecond = problem_.chip.gigahertz * 1e3;
    const double dram_rate = problem_.chip.gigabytes_per_second / problem_.chip.gigahertz;
    const double l2 = tiles_ * choice_.ctas() * fetched_ / (l2_rate * problem_.chip.sms);
    const double first_reads = first_reads_ / (first_reads_rate * problem_.chip.sms);
    double clocks = bottleneck({std::max(chain, crowd), std::max(l2, first_reads), dram_bytes_ / dram_rate}) +
                    start + fill + epilogue;
    clocks += (l2_share * (l2 + (first_reads / 2))) + (chain_share * chain);
    if (choice_.specialize && room_per_sm(problem_, choice_, footprint_) > 1) clocks -= shared_start;
    // Memory runs below its rate while the last CTAs drain.
    if (facts_.mmas.empty()) clocks += 0.25 * share.clocks / share.pieces;
    if (share.ways > 1) clocks += fixup_latency + ((share.ways + 1) * partial_bytes() / partial_rate);
    if (choice_.work == Schedule::Work::persistent && facts_.countable &&
        !std::ranges::all_of(facts_.axes, &AxisFacts::exact)) {
      clocks *= uneven_deal;
    }
    const int registers = footprint_.registers_for(choice_);
    if (registers > footprint_.register_limit) clocks *= 1.5 * registers / footprint_.register_limit;
    clocks += repack_traffic * problem_.repacked_bytes / dram_rate;
    return (clocks / per_microsecond) + (launch_microseconds * (1 + (1.5 * problem_.repacked_tensors)));
  }

 private:
  /// The work of the worker that finishes last.
  struct Share {
    double tiles = 0;  ///< In whole loops.
    double pieces = 0;
    double ways = 1;    ///< The pieces of a cut tile.
    double clocks = 0;  ///< In its loops, and in saving all partial sums but the last.
  };

  [[nodiscard]] double trips(const Axes& loops) const {
    double count = 1;
    for (const int axis : loops) count *= static_cast<double>(steps_along(problem_, choice_, axis));
    return count;
  }

  Demand& part(const Axes& loops) { return loops.empty() ? once_ : looped_; }

  /// The time of a part in a CTA that has its SM to itself.
  [[nodiscard]] double alone(const Demand& demand) const {
    // A warp issues at best every other clock, and does not compute while it waits for its own MMAs.
    const double issue = std::max(1.0, 6.0 / choice_.warps);
    const double own = choice_.mma == Schedule::Mma::sync ? issue
                       : choice_.warps == warpgroup_warps ? lone_warpgroup
                                                          : 1;
    const double exposed = (choice_.warps > 2 * warpgroup_warps ? 0.15
                            : choice_.warps > warpgroup_warps   ? 0.4
                                                                : 1) *
                           (choice_.overlap && choice_.turns ? 0.45
                            : choice_.overlap ? 0.5
                                              : 1);
    const double compute = (demand.tensor * own) + (demand.math * issue * exposed);
    // A slot is filled, then read, and where an MMA stays in flight released one step late.
    const double held = choice_.specialize && choice_.mma == Schedule::Mma::wgmma && !facts_.chained ? 2 : 1;
    const double latency = slot_latency + (choice_.tiles() > 1 ? cluster_slot_latency : 0);
    const double ring =
        demand.fills == 0
            ? 0
            : ((demand.fills * latency) + demand.port + (held * demand.tensor)) / choice_.stages;
    const double beside = choice_.specialize ? demand.loader : 0;
    return bottleneck({compute, demand.shared, demand.port, demand.math * issue, ring, beside}) +
           demand.stall + demand.loader - beside;
  }

  void add(const MmaFacts& mma) {
    const Product product(mma, choice_);
    const WarpGrid grid = warp_grid(problem_, choice_, product).value_or(WarpGrid());
    const Chip& chip = problem_.chip;
    const double m = product.m;
    const double n = product.n;
    double rate = chip.macs_per_clock * 2.0 / product.element_bytes;
    double rows_read = product.left_in_registers() ? 0 : m * grid.columns;
    double step = mma_step;
    switch (product.kind) {
      case MmaKind::fma:
        rate = lanes * fma_efficiency;
        rows_read = 2 * (rows_read + (n * grid.rows));
        break;
      case MmaKind::sync:
        rate *= chip.has(Feature::wgmma) || chip.has(Feature::tcgen05)
                    ? sync_efficiency * 2048 / chip.macs_per_clock
                    : 0.9;
        rows_read += n * grid.rows;
        break;
      case MmaKind::wgmma: rows_read += n * m / 64; break;
      case MmaKind::tcgen05: rows_read = m + (n * m / (choice_.pair ? 256 : 128)); break;
    }
    if (!choice_.specialize) step += barrier_step;
    if (facts_.whole_rows) step += 100;
    Demand& demand = part(mma.loops);
    const double count = trips(mma.loops);
    demand.tensor += count * m * n * product.k / rate;
    // Rows narrower than the widest swizzle are read with bank conflicts.
    const double row_bytes = std::max(product.k * product.element_bytes, 64);
    demand.shared += count * rows_read * row_bytes / shared_rate;
    demand.stall += count * step;
    if (product.left_in_registers() && grid.columns > 1) demand.shared += count * column_exchange;
    if (product.right.transfer < 0) {
      demand.shared += count * n * row_bytes / shared_rate;
      demand.stall += count * reduction_latency;
    }
  }

  /// How many threads compute each element. A tile such as 2 x 2304 divides evenly among only a few.
  [[nodiscard]] double copies(double elements) const {
    if (!facts_.mmas.empty()) return 1;
    const int threads = warp_size * choice_.warps;
    int vector = 1;
    for (const TransferFacts& transfer : facts_.transfers)
      vector = std::max(vector, transfer.alignment / transfer.element_bytes);
    while (vector > 1 && elements < threads * vector) vector /= 2;
    if (elements < threads) return 1;
    return static_cast<double>(threads) / std::gcd(static_cast<int>(elements) / vector, threads);
  }

  void add(const MathFacts& math) {
    Demand& demand = part(math.loops);
    const double count = trips(math.loops);
    const double threads = warp_size * choice_.warps;
    // A tile with fewer elements than threads still costs each warp its instructions.
    const bool fetches =
        !math.loops.empty() && std::ranges::any_of(facts_.transfers, &TransferFacts::fetched);
    const double elements = choice_.elements(math.axes);
    demand.math += count * std::max(elements * copies(elements), threads) * math.instructions / lanes *
                   (fetches && !choice_.specialize ? unspecialized_fetch : 1);
    demand.math += count * math.reductions * 16 * threads / lanes;
    demand.stall += count * math.reductions * (facts_.mmas.empty() ? reduction_latency : 30);
  }

  void add(const TransferFacts& transfer, std::size_t index) {
    Demand& demand = part(transfer.loops);
    const double kept = transfer.repeated ? std::min(1.0, choice_.keep / trips({transfer.loops.front()})) : 0;
    const double count = trips(transfer.loops) * (1 - kept);
    const bool staged = transfer.contiguous >= 0;
    const bool tma = goes_by_tma(problem_, choice_, transfer);
    const int run =
        (transfer.dense < 0 ? 1 : choice_.elements(transfer, transfer.dense)) * transfer.element_bytes;
    const double bytes = count * choice_.elements(transfer) * transfer.element_bytes;

    // Only what lies in the tensor moves, and in sectors of 32 bytes. Runs shorter than a line cost more.
    double moved = bytes * std::max(1.0, 32.0 / run) * (run < 128 ? short_run : 1);
    for (const int axis : transfer.axes) {
      moved *= std::min(1.0, static_cast<double>(problem_.extents[axis]) / choice_.sizes[axis]);
    }
    const int share = sharers(problem_, choice_, transfer);
    const double lines = tma && problem_.straddles[transfer.argument] ? straddled_lines : 1;
    fetched_ += lines * moved / share;
    if (staged) {
      first_reads_ += lines * std::min(tiles_ * choice_.ctas() * moved / share,
                                       first_readers * problem_.bytes[transfer.argument]);
    }
    const bool by_registers =
        !staged || (transfer.dense == transfer.contiguous ? transfer.alignment : transfer.element_bytes) < 4;
    if (goes_shifted(problem_, choice_, transfer)) {
      const double elements = count * choice_.elements(transfer);
      demand.math += (bytes / 16 * chunk_instructions + elements * 1.5) / lanes;
      demand.shared += elements * unshift_passes / warp_size;
    } else if (!tma) {
      const int vector = staged && transfer.dense != transfer.contiguous ? transfer.element_bytes
                                                                         : std::min(transfer.alignment, run);
      // Unaligned 16-bit rows are read as words and shifted.
      const bool shifted =
          !transfer.store && vector == 2 && run >= 16 && (!staged || transfer.dense == transfer.contiguous);
      demand.math += bytes / (shifted ? 4 : vector) * copy_instructions / lanes;
      if (staged && by_registers) {
        const int threads = warp_size * (choice_.specialize ? warpgroup_warps : choice_.warps);
        demand.loader += std::max(count, bytes / threads / (shifted ? 64 : 8 * vector)) * batch_latency;
      }
    }
    if (transfer.store) {
      demand.port += moved / store_rate(transfer);
    } else {
      demand.port += moved * copies(choice_.elements(transfer)) / (choice_.pair ? share : 1) / port_rate;
      if (tma) demand.port += std::max(bytes - moved, 0.0) / padding_rate;
      if (staged) demand.shared += slot_write_share * bytes / (choice_.pair ? share : 1) / shared_rate;
      if (staged && !transfer.loops.empty()) {
        demand.fills = std::max(demand.fills, count);
      } else if (is_first(index, [&](const TransferFacts& other) {
                   return other.loops == transfer.loops && !other.store && other.contiguous < 0;
                 })) {
        // One number, such as a block's scale, is mostly in L1, and comes while the MMA runs.
        const bool hidden =
            !facts_.mmas.empty() && !transfer.loops.empty() && choice_.elements(transfer) == 1;
        if (!hidden) demand.stall += count * load_latency;
      }
    }
    if (is_first(index, [&](const TransferFacts& other) {
          return other.argument == transfer.argument && other.store == transfer.store;
        })) {
      dram_bytes_ += problem_.bytes[transfer.argument] * passes_over(transfer) * (run < 128 ? 1.1 : 1);
    } else if (!staged && !transfer.loops.empty()) {
      // A second pass finds its rows in L2 only if those of all running CTAs fit there.
      const double in_use = std::min<double>(tiles_, workers_) * choice_.spread * moved;
      dram_bytes_ += problem_.bytes[transfer.argument] * (1 - kept) * std::min(1.0, std::pow(in_use / l2_bytes, 2));
    }
  }

  [[nodiscard]] double store_rate(const TransferFacts& store) const {
    if (goes_by_tma(problem_, choice_, store)) return tma_store_rate;
    if (facts_.mmas.empty()) return port_rate;
    if (goes_shifted(problem_, choice_, store)) return staged_store_rate / (choice_.swap ? 3 : 1);
    // An accumulator's neighbours go out together only if they are aligned.
    return store.alignment > store.element_bytes ? direct_store_rate : scattered_store_rate;
  }

  template <class Alike>
  [[nodiscard]] bool is_first(std::size_t index, Alike alike) const {
    return std::ranges::none_of(std::span(facts_.transfers).first(index), alike);
  }

  /// How often a tensor too large for L2 comes from DRAM: once for each wave that wants it.
  [[nodiscard]] double passes_over(const TransferFacts& transfer) const {
    const Axes& domain = facts_.domain;
    if (domain.size() < 2 || problem_.bytes[transfer.argument] < l2_bytes / 2) return 1;
    const int row_axis = domain[domain.size() - 2];
    const auto rows = static_cast<double>(steps_along(problem_, choice_, row_axis));
    const auto columns = static_cast<double>(steps_along(problem_, choice_, domain.back()));
    const double wave = static_cast<double>(workers_) * choice_.ctas();
    const double height = std::min(rows, std::max<double>(choice_.group, wave / columns));
    const auto has = [&](int axis) { return std::ranges::count(transfer.axes, axis) > 0; };
    if (has(row_axis) == has(domain.back()) || facts_.axes[row_axis].size != 0) return 1;
    return std::max(1.0, has(row_axis) ? columns * height / wave : rows / height);
  }

  [[nodiscard]] double partial_bytes() const {
    double words = 0;
    for (const MmaFacts& mma : facts_.mmas)
      words += mma.continues ? 0 : choice_.sizes[mma.m] * choice_.sizes[mma.n];
    return 4 * std::max(words, choice_.elements(facts_.carried));
  }

  [[nodiscard]] SplitCosts split_costs() const {
    double loaded = 0;
    for (const TransferFacts& transfer : facts_.transfers) {
      if (std::ranges::count(transfer.loops, facts_.split_axis) > 0) loaded += choice_.elements(transfer);
    }
    return {piece_cost(static_cast<int>(partial_bytes() / 4), static_cast<int>(std::max(loaded, 1.0)))};
  }

  [[nodiscard]] Share longest_share() const {
    // Where the host cannot count the tiles, the last wave is half full on average.
    const double waves = facts_.countable ? std::ceil(tiles_ / workers_) : (tiles_ / workers_) + 0.5;
    const auto tiles = static_cast<std::int64_t>(std::min<double>(tiles_, INT32_MAX));
    const double loop = alone(looped_);
    if (choice_.splits_loop() && !facts_.countable) return {waves - 0.4, waves, 3, (waves - 0.4) * loop};
    if (!choice_.splits_loop() || tiles % workers_ == 0) return {waves, waves, 1, waves * loop};
    const std::int64_t blocks = steps_along(problem_, choice_, facts_.split_axis);
    const Partition<std::int64_t> partition(tiles, blocks, workers_, choice_.splits, split_costs());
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
  const Choice& choice_;
  const Footprint& footprint_;
  double tiles_;
  int workers_;
  Demand looped_;
  Demand once_;
  double fetched_ = 0;  ///< Bytes of L2 traffic for each tile.
  double first_reads_ = 0;
  double dram_bytes_ = 0;
};

}  // namespace

double estimate_microseconds(const Problem& problem, const Choice& choice, const Footprint& footprint) {
  return Model(problem, choice, footprint).microseconds();
}

}  // namespace kiln::compiler
