// The cost model. A launch takes as long as its most loaded resource: the busiest SM, the longest chain of
// latencies in one CTA, L2 or DRAM. Times are in clocks, and rates per clock.
#include "compiler/plan/cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/plan/cost_constants.h"
#include "compiler/plan/partition.h"

namespace kiln::compiler {
namespace {

using namespace constants;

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
  double asking = 0;  ///< TMA and the threads' copies ask L2 for one line at a time.
  double fills = 0;   ///< Turns of the ring.
  double loader = 0;  ///< Latencies of the threads that fill it through their registers.
  double stall = 0;   ///< Latencies that nothing in the CTA hides.

  /// Of an SM that other CTAs keep fed.
  [[nodiscard]] double busy() const { return bottleneck({tensor, shared, port, asking, math}); }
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
    const double chain = share.clocks + ((share.pieces - 1) * between_tiles());
    const double dram_rate = problem_.chip.gigabytes_per_second / problem_.chip.gigahertz;
    const double dram = dram_bytes_ / dram_rate;
    const double l2 = tiles_ * choice_.ctas() * fetched_ / (l2_rate * problem_.chip.sms);
    const double first_reads = first_reads_ / (first_reads_rate * problem_.chip.sms);
    double clocks = bottleneck({std::max(chain, crowded(share)), std::max(l2, first_reads), dram});
    clocks += (chain_share * chain) + (l2_share * l2) + (first_share * first_reads) + (dram_share * dram);
    clocks += launch(share, chain) + start() + first_fill() + alone(once_);
    // Memory runs below its rate while the last CTAs drain.
    if (facts_.mmas.empty()) clocks += 0.25 * share.clocks / share.pieces;
    // It also idles while all CTAs of an SM are between their passes over a row.
    if (facts_.mmas.empty() && facts_.all_receive)
      clocks +=
          dram * std::max((1.0 / ctas_per_sm(problem_, choice_, footprint_)) - (1 / covering_ctas), 0.0);
    if (share.ways > 1) clocks += fixup_latency + ((share.ways + 1) * partial_bytes() / partial_rate);
    if (choice_.work == Schedule::Work::persistent && facts_.countable &&
        !std::ranges::all_of(facts_.axes, &AxisFacts::exact)) {
      clocks *= uneven_deal;
    }
    const int registers = footprint_.registers_for(choice_);
    if (registers > footprint_.register_limit) clocks *= 1.5 * registers / footprint_.register_limit;
    clocks += repack_traffic * problem_.repacked_bytes / dram_rate;
    return (clocks / (problem_.chip.gigahertz * 1e3)) +
           (launch_microseconds * (1 + (2.4 * problem_.repacked_tensors)));
  }

 private:
  /// The work of the worker that finishes last.
  struct Share {
    double tiles = 0;  ///< In whole loops.
    double pieces = 0;
    double ways = 1;    ///< The pieces of a cut tile.
    double clocks = 0;  ///< In its loops, and in saving all partial sums but the last.
  };

  [[nodiscard]] bool has_fresh_ctas() const { return choice_.work == Schedule::Work::grid; }
  [[nodiscard]] double first_fill() const { return looped_.fills > 0 ? load_latency : 0; }

  /// Of one CTA.
  [[nodiscard]] double start() const {
    return cta_start + (choice_.specialize ? specialized_start : 0) +
           (choice_.ctas() > 1 ? cluster_start : 0) + (choice_.splits_loop() ? split_start : 0);
  }

  /// What the launch adds to that, or saves by overlapping the previous kernel.
  [[nodiscard]] double launch(const Share& share, double chain) const {
    const double ctas = std::min<double>(tiles_ * share.ways, workers_) * choice_.ctas();
    const double clocks = (launch_step * std::min<double>(ctas, 2 * problem_.sms)) +
                          (warp_start * choice_.warps) + (has_fresh_ctas() ? 0 : persistent_start) +
                          (spread_start * (choice_.spread - 1));
    if (!choice_.specialize) return clocks;
    if (2 * ctas <= problem_.sms) return clocks - early_start;
    return room_per_sm(problem_, choice_, footprint_) > 1 ? clocks - early_start + (doubled_up * chain)
                                                          : clocks;
  }

  [[nodiscard]] double between_tiles() const {
    if (has_fresh_ctas()) return alone(once_) + start() + first_fill();
    if (!choice_.specialize) return alone(once_) + first_fill();
    // Two accumulators in tensor memory let a tile's epilogue run beside the next tile's loop.
    const bool overlapped = footprint_.tensor_columns > 0 && footprint_.tensor_columns <= 256;
    return alone(once_) * (overlapped ? 0.1 : choice_.turns ? staggered_epilogue : 1);
  }

  /// The time of an SM on which several CTAs run side by side.
  [[nodiscard]] double crowded(const Share& share) const {
    const double neighbours = ctas_per_sm(problem_, choice_, footprint_);
    if (neighbours == 1) return 0;
    const double tiles =
        choice_.splits_loop()
            ? share.tiles * std::min(neighbours, std::ceil(tiles_ * share.ways / problem_.sms))
            : std::ceil(tiles_ * neighbours / workers_);
    return tiles * (looped_.busy() + once_.busy());
  }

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
                            : choice_.overlap                ? 0.5
                                                             : 1);
    const double compute = (demand.tensor * own) + (demand.math * issue * exposed);
    const double math =
        demand.math * issue * (facts_.chained && choice_.warps <= 2 * warpgroup_warps ? few_warps : 1);
    // A slot is filled, then read, and where an MMA stays in flight released one step late.
    const double held = choice_.specialize && choice_.mma == Schedule::Mma::wgmma && !facts_.chained ? 2 : 1;
    const double latency = slot_latency + (choice_.tiles() > 1 ? cluster_slot_latency : 0);
    const double ring =
        demand.fills == 0
            ? 0
            : ((demand.fills * latency) + std::max(demand.port, demand.asking) + (held * demand.tensor)) /
                  choice_.stages;
    const double beside = choice_.specialize ? demand.loader : 0;
    return bottleneck({compute, demand.shared, demand.port, demand.asking, math, ring, beside}) +
           (shared_share * demand.shared) + demand.stall + demand.loader - beside;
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
    if (facts_.whole_rows) step += row_step * std::max(choice_.warps / 8.0, 1.0);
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

  /// One transfer, over all trips of one tile.
  struct Movement {
    const TransferFacts& transfer;
    bool tma;
    double count;
    int run;            ///< The bytes of a row.
    double bytes;       ///< Of the tiles.
    double moved;       ///< Of those, what lies in the tensor, in whole sectors.
    double straddling;  ///< The part of the rows that start inside a line.
  };

  [[nodiscard]] Movement movement_of(const TransferFacts& transfer, double count) const {
    const bool tma = goes_by_tma(problem_, choice_, transfer);
    const int run =
        (transfer.dense < 0 ? 1 : choice_.elements(transfer, transfer.dense)) * transfer.element_bytes;
    const double bytes = count * choice_.elements(transfer) * transfer.element_bytes;
    double moved = bytes * std::max(1.0, static_cast<double>(sector_bytes) / run) *
                   (run < line_bytes && !tma ? short_run : 1);
    for (const int axis : transfer.axes)
      moved *= std::min(1.0, static_cast<double>(problem_.extents[axis]) / choice_.sizes[axis]);
    const double aligned = static_cast<double>(problem_.pitch_alignment[transfer.argument]) / line_bytes;
    return {transfer, tma, count, run, bytes, moved, tma ? 1 - aligned : 0};
  }

  void add(const TransferFacts& transfer, std::size_t index) {
    const double kept = transfer.repeated ? std::min(1.0, choice_.keep / trips({transfer.loops.front()})) : 0;
    const Movement movement = movement_of(transfer, trips(transfer.loops) * (1 - kept));
    if (!movement.tma) add_instructions(movement);
    if (transfer.store) {
      part(transfer.loops).port += movement.moved / store_rate(movement);
      if (movement.tma) part(transfer.loops).stall += tma_store_start;
    } else {
      add_load(movement, index);
    }
    add_requests(movement);
    if (is_first(index, [&](const TransferFacts& other) {
          return other.argument == transfer.argument && other.store == transfer.store;
        })) {
      dram_bytes_ +=
          problem_.bytes[transfer.argument] * passes_over(transfer) * (movement.run < line_bytes ? 1.1 : 1);
    } else if (transfer.contiguous < 0 && !transfer.loops.empty()) {
      // A second pass finds its rows in L2 only if those of all running CTAs fit there.
      const double in_use = std::min<double>(tiles_, workers_) * choice_.spread * movement.moved;
      dram_bytes_ +=
          problem_.bytes[transfer.argument] * (1 - kept) * std::min(1.0, std::pow(in_use / l2_bytes, 2));
    }
  }

  /// Of the threads that move it.
  void add_instructions(const Movement& movement) {
    const TransferFacts& transfer = movement.transfer;
    Demand& demand = part(transfer.loops);
    const double lines = (movement.moved / line_bytes) + (movement.bytes / movement.run);
    const double asking = lines * shifted_line * (has_fresh_ctas() || !choice_.specialize ? cold_shifts : 1);
    if (goes_shifted(problem_, choice_, transfer)) {
      const double elements = movement.count * choice_.elements(transfer);
      demand.math += ((movement.bytes / 16 * chunk_instructions) + (elements * 1.5)) / lanes;
      demand.shared += elements * unshift_passes / warp_size;
      if (!transfer.store) demand.asking += asking;
      return;
    }
    const bool staged = transfer.contiguous >= 0;
    const bool transposed = staged && transfer.dense != transfer.contiguous;
    const int alignment = transposed ? transfer.element_bytes : transfer.alignment;
    const int vector = std::min(alignment, movement.run);
    // Unaligned 16-bit rows are read as words and shifted.
    const bool shifted = !transfer.store && vector == 2 && movement.run >= 16 && !transposed;
    const double repeats = transfer.store ? 1 : copies(choice_.elements(transfer));
    demand.math += repeats * movement.bytes / (shifted ? 4 : vector) * copy_instructions / lanes;
    if (staged && transfer.alignment < 16) demand.asking += asking;
    if (!staged || alignment >= 4) return;
    const int threads = warp_size * (choice_.specialize ? warpgroup_warps : choice_.warps);
    demand.loader +=
        std::max(movement.count, movement.bytes / threads / (shifted ? 64 : 8 * vector)) * batch_latency;
  }

  void add_load(const Movement& load, std::size_t index) {
    const TransferFacts& transfer = load.transfer;
    Demand& demand = part(transfer.loops);
    const int share = sharers(problem_, choice_, transfer);
    const int parts = choice_.pair ? share : 1;
    const bool staged = transfer.contiguous >= 0;
    demand.port += load.moved * copies(choice_.elements(transfer)) / parts / (load.tma ? port_rate : l1_rate);
    if (load.tma) {
      demand.port += std::max(load.bytes - load.moved, 0.0) / padding_rate;
      demand.asking += load.moved / std::min(load.run, line_bytes) / share * box_row * (1 + load.straddling);
    }
    if (staged) demand.shared += slot_write_share * load.bytes / parts / shared_rate;
    if (staged && !transfer.loops.empty()) {
      demand.fills = std::max(demand.fills, load.count);
    } else if (is_first(index, [&](const TransferFacts& other) {
                 return other.loops == transfer.loops && !other.store && other.contiguous < 0;
               })) {
      // One number, such as a block's scale, is mostly in L1, and comes while the MMA runs.
      const bool hidden = !facts_.mmas.empty() && !transfer.loops.empty() && choice_.elements(transfer) == 1;
      if (!hidden) demand.stall += load.count * load_latency;
    }
  }

  /// To L2.
  void add_requests(const Movement& movement) {
    const TransferFacts& transfer = movement.transfer;
    const double own = movement.moved / sharers(problem_, choice_, transfer);
    const double lines = 1 + (movement.straddling * (straddled_lines - 1));
    fetched_ += lines * own;
    if (transfer.contiguous < 0) return;
    const double all = tiles_ * choice_.ctas() * own;
    first_reads_ += movement.tma && problem_.pitch_alignment[transfer.argument] < sector_bytes
                        ? unmerged_reads * all
                        : lines * std::min(all, first_readers * problem_.bytes[transfer.argument]);
  }

  [[nodiscard]] double store_rate(const Movement& store) const {
    const double halvings = std::log2(line_bytes / static_cast<double>(std::gcd(store.run, line_bytes)));
    if (store.tma) return tma_store_rate / (1 + (narrow_stores * halvings));
    if (facts_.mmas.empty()) return l1_rate;
    if (goes_shifted(problem_, choice_, store.transfer)) return staged_store_rate / (choice_.swap ? 3 : 1);
    // An accumulator's neighbours go out together only if they are aligned.
    return store.transfer.alignment > store.transfer.element_bytes ? direct_store_rate : scattered_store_rate;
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
