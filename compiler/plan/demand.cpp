#include "compiler/plan/demand.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/plan/cost_constants.h"
#include "compiler/plan/resources.h"

namespace kiln::compiler {
namespace {

using namespace constants;

class Tally {
 public:
  Tally(const Problem& problem, const Plan& plan, int workers)
      : problem_(problem),
        facts_(problem.facts),
        plan_(plan),
        tiles_(cluster_tiles(problem, plan)),
        workers_(workers) {}

  Demands run() {
    for (const MmaFacts& mma : facts_.mmas) add(mma);
    for (const MathFacts& math : facts_.math) add(math);
    for (const HandoverFacts& handover : facts_.handovers) {
      if (handover.axes.size() > 1 && crosses_threads(facts_, plan_, handover))
        add_exchange(handover.loops, plan_.elements(handover.axes));
    }
    for (std::size_t i = 0; i < facts_.transfers.size(); ++i) add(facts_.transfers[i], i);
    if (facts_.mmas.empty() && demands_.looped.math == 0)
      demands_.once.math =
          std::max(demands_.once.math, thread_instructions * warp_size * plan_.warps / lanes);
    // Multiply-adds leave no slots in which other instructions could issue.
    if (std::ranges::count(plan_.mmas, MmaKind::fma, &MmaPlan::kind) > 0)
      demands_.looped.tensor += demands_.looped.math;
    if (plan_.spread > 1)
      demands_.once.stall += mailbox_latency + (mailbox_bytes(problem_, plan_) / mailbox_rate);
    return demands_;
  }

 private:
  [[nodiscard]] double trips(const Axes& loops) const {
    double count = 1;
    for (const int axis : loops) count *= static_cast<double>(steps_along(problem_, plan_, axis));
    return count;
  }

  Demand& part(const Axes& loops) { return loops.empty() ? demands_.once : demands_.looped; }

  void add(const MmaFacts& mma) {
    const Product product(mma, plan_);
    const WarpGrid grid = product.grid();
    const Chip& chip = problem_.chip;
    const double m = product.m;
    const double n = product.n;
    double rate = chip.macs_per_clock * 2.0 / product.element_bytes;
    double rows_read = product.left_in_registers() ? 0 : m * grid.columns;
    double step = mma_step;
    const bool only_sync = has_only_sync(chip);
    switch (product.kind) {
      case MmaKind::fma:
        rate = lanes * fma_efficiency;
        rows_read = 2 * (rows_read + (n * grid.rows));
        break;
      case MmaKind::sync:
        rate *= only_sync ? only_sync_efficiency : sync_efficiency * 2048 / chip.macs_per_clock;
        rows_read += n * grid.rows;
        break;
      case MmaKind::wgmma: rows_read += n * m / 64; break;
      case MmaKind::tcgen05: rows_read = m + (n * m / (plan_.pair ? 256 : 128)); break;
    }
    if (!plan_.specialize) step += barrier_step;
    if (mma.beside_math) step += row_step * std::max(plan_.warps / 8.0, 1.0);
    Demand& demand = part(mma.loops);
    const double count = trips(mma.loops);
    demand.tensor += count * m * n * product.k / rate;
    const double sums = m * n / (warp_size * plan_.warps);
    if (mma.only_promoted && product.kind == MmaKind::wgmma && sums > most_promoted_whole &&
        product.left.contiguous == mma.k &&
        streams_parts(product.m * warpgroup_warps / grid.rows, product.n / grid.columns,
                      product.k * product.element_bytes)) {
      demand.serial += count * ((sums * streamed_step) + promotion_latency);
    } else if (mma.only_promoted && product.kind == MmaKind::wgmma) {
      demand.serial +=
          count * ((m * n * product.k / rate * warpgroup_warps / plan_.warps) + (sums * promotion_step) +
                   ((sums > most_promoted_whole ? 2 : 1) * promotion_latency));
    }
    // Rows narrower than the widest swizzle are read with bank conflicts.
    const double row_bytes = std::max(product.k * product.element_bytes, 64);
    demand.shared += count * rows_read * row_bytes / shared_rate;
    if (only_sync && product.kind == MmaKind::sync)
      demand.tensor += count * (fragment_refill + (fragment_share * rows_read * row_bytes / shared_rate));
    demand.stall += count * step;
    // For an operand that lies in shared memory in any case, only a reduction has more to exchange.
    const bool exchanges = product.left_in_registers() || !facts_.reductions.empty();
    if (product.left.transfer < 0 && grid.columns > 1 && exchanges) {
      // No warpgroup could hold all columns of so wide a result.
      const bool must_share = !product.left_in_registers() && product.n > 256;
      (must_share ? demand.stall : demand.shared) += count * (must_share ? column_meeting : column_exchange);
    }
    for (const auto& [offset, rows] :
         {std::pair(product.own.left_offset, m), {product.own.right_offset, n}}) {
      if (offset < 0) continue;
      demand.shared += count * rows * row_bytes / shared_rate;
      demand.stall += count * reduction_latency;
    }
    if (converts_left(facts_, plan_, product)) add_exchange(mma.loops, m * product.k);
  }

  /// A tile goes to shared memory and back, an element at a time, between two barriers.
  void add_exchange(const Axes& loops, double elements) {
    part(loops).stall += trips(loops) * (reduction_latency + (2 * elements / warp_size));
  }

  /// The elements of a tile that all threads hold together. One that is broadcast along the other axes of the
  /// largest tile is there many times.
  [[nodiscard]] double held(const Axes& axes) const {
    const double elements = plan_.elements(axes);
    double most = elements * copies_of(problem_, plan_, elements);
    const int threads = warp_size * plan_.warps;
    // Three warpgroups cannot share 128 rows, so each takes them all.
    if (!facts_.mmas.empty()) {
      const auto count = static_cast<std::int64_t>(std::min(elements, 1e15));
      return axes.size() < 2 || count < threads
                 ? most
                 : most * threads / static_cast<double>(std::gcd(count, threads));
    }
    for (const TransferFacts& transfer : facts_.transfers) {
      if (transfer.dense < 0 || std::ranges::count(axes, transfer.dense) == 0) continue;
      const double vector =
          std::min(transfer.alignment / transfer.element_bytes, plan_.sizes[transfer.dense]);
      most = std::max(most, std::min(plan_.elements(transfer.axes), vector * threads));
    }
    return most;
  }

  void add(const MathFacts& math) {
    Demand& demand = part(math.loops);
    const double count = trips(math.loops);
    const double threads = warp_size * plan_.warps;
    // A tile with fewer elements than threads still costs each warp its instructions.
    const bool fetches =
        !math.loops.empty() && std::ranges::any_of(facts_.transfers, [&](const TransferFacts& transfer) {
          return transfer.scales || plan_.fetches(transfer);
        });
    demand.math += count * std::max(held(math.axes), threads) * math.instructions / lanes *
                   (fetches && !plan_.specialize ? unspecialized_fetch : 1);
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

  [[nodiscard]] bool is_flat(const TransferFacts& transfer) const {
    return plan_.flat && is_one_run(problem_, plan_, transfer);
  }

  [[nodiscard]] Movement movement_of(const TransferFacts& transfer, double count) const {
    const bool tma = goes_by_tma(problem_.chip, plan_, transfer);
    const int run = (transfer.dense < 0  ? 1
                     : is_flat(transfer) ? static_cast<int>(std::min(plan_.elements(transfer), 1e6))
                                         : plan_.elements(transfer, transfer.dense)) *
                    transfer.element_bytes;
    const double elements =
        transfer.sides.empty() ? plan_.elements(transfer) : window_size(problem_, plan_, transfer).held;
    const double bytes = count * elements * transfer.element_bytes;
    double moved = bytes * std::max(1.0, static_cast<double>(sector_bytes) / run) *
                   (run < line_bytes && !tma ? short_run : 1);
    for (const int axis : transfer.axes)
      moved *= std::min(1.0, static_cast<double>(problem_.extents[axis]) / plan_.sizes[axis]);
    const double aligned = static_cast<double>(problem_.pitch_alignment[transfer.argument]) / line_bytes;
    return {transfer, tma, count, run, bytes, moved, tma ? 1 - aligned : 0};
  }

  void add(const TransferFacts& transfer, std::size_t index) {
    if (transfer.taps == 0) return;
    // A small table stays in L1.
    if (!transfer.store && transfer.dense < 0 && transfer.axes.size() > 1 && !plan_.stages_load(transfer) &&
        problem_.bytes[transfer.argument] <= table_bytes) {
      part(transfer.loops).math += trips(transfer.loops) * held(transfer.axes) * lookup_instructions / lanes;
      return;
    }
    const double kept = transfer.repeated ? std::min(1.0, plan_.keep / trips({transfer.loops.front()})) : 0;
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
      demands_.dram_bytes += touched(movement) * passes_over(movement) * waste(movement);
    } else if (!plan_.stages_load(transfer) && !transfer.loops.empty()) {
      // A second pass finds its rows in L2 only if those of all running CTAs fit there.
      const double in_use = std::min<double>(tiles_, workers_) * plan_.spread * movement.moved;
      demands_.dram_bytes += touched(movement) * (1 - kept) * std::min(1.0, std::pow(in_use / l2_bytes(), 2));
    }
  }

  [[nodiscard]] double l2_bytes() const { return l2_usable * (problem_.chip.l2_megabytes * 1e6); }

  /// The bytes of a tensor that the launch uses: all, unless its accesses reach fewer, as in a pool of pages.
  [[nodiscard]] double touched(const Movement& movement) const {
    const int argument = movement.transfer.argument;
    double reached = 0;
    for (const TransferFacts& transfer : facts_.transfers) {
      if (transfer.argument != argument || transfer.store != movement.transfer.store) continue;
      double bytes = tiles_ * plan_.ctas() * movement_of(transfer, trips(transfer.loops)).moved;
      for (const int axis : facts_.domain) {
        if (facts_.axes[axis].size == 0 && std::ranges::count(transfer.axes, axis) == 0)
          bytes /= static_cast<double>(steps_along(problem_, plan_, axis));
      }
      reached += bytes;
    }
    const bool is_guess = std::ranges::count(problem_.stated, true) == 0 && !facts_.outer_loops.empty();
    return is_guess ? problem_.bytes[argument] : std::min(problem_.bytes[argument], reached);
  }

  /// By how much its way of reading slows DRAM.
  [[nodiscard]] double waste(const Movement& movement) const {
    const TransferFacts& transfer = movement.transfer;
    if (movement.tma && plan_.page_rows(transfer) > 0) return paged_reads;
    // In a transpose, no neighbouring CTA reads the next line at the same time.
    const auto crosses = [&](const TransferFacts& other) {
      return other.store && other.dense >= 0 && other.dense != transfer.dense;
    };
    if (movement.run == line_bytes && facts_.mmas.empty() && !transfer.store &&
        std::ranges::any_of(facts_.transfers, crosses))
      return lone_lines;
    // Each trip of a product asks for a piece of every row, and DRAM serves long pieces best.
    if (movement.run >= line_bytes && movement.tma && plan_.specialize && streams_weights(problem_) &&
        std::ranges::count(transfer.loops, transfer.dense) > 0 && trips({transfer.dense}) > 1)
      return 1 + (row_pieces * ((static_cast<double>(line_bytes) / movement.run) - 0.5));
    if (movement.run >= line_bytes) return 1;
    if (!facts_.mmas.empty() || transfer.dense < 0) return 1.1;
    // Short rows that are whole follow each other, but requests for less than a word keep few bytes in
    // flight.
    if (plan_.sizes[transfer.dense] >= problem_.extents[transfer.dense])
      return transfer.alignment < 4 && !plan_.flat && is_one_run(problem_, plan_, transfer) ? 1.1 : 1;
    return 1 + (short_rows * ((64.0 / std::max(movement.run, 4)) - 0.5));
  }

  /// Of the threads that move it.
  void add_instructions(const Movement& movement) {
    const TransferFacts& transfer = movement.transfer;
    Demand& demand = part(transfer.loops);
    if (is_flat(transfer)) {
      const double elements = movement.count * held(transfer.axes);
      demand.math += ((movement.bytes / 16 * chunk_instructions) + (elements * flat_instructions)) / lanes;
      demand.shared += (elements * unshift_passes / warp_size) + (movement.moved / shared_rate);
      demand.stall += movement.count * reduction_latency;
      return;
    }
    const double lines = (movement.moved / line_bytes) + (movement.bytes / movement.run);
    const double asking =
        lines * shifted_line * (plan_.work == Schedule::Work::grid || !plan_.specialize ? cold_shifts : 1);
    if (goes_shifted(facts_, plan_, transfer)) {
      const double elements = movement.count * plan_.elements(transfer);
      demand.math += ((movement.bytes / 16 * chunk_instructions) + (elements * 1.5)) / lanes;
      demand.shared += elements * unshift_passes / warp_size;
      if (!transfer.store) demand.asking += asking;
      return;
    }
    const bool staged = plan_.stages_load(transfer);
    const bool transposed = transfer.contiguous >= 0 && transfer.dense != transfer.contiguous;
    const int alignment = transposed ? transfer.element_bytes : transfer.alignment;
    const int vector = std::min(alignment, movement.run);
    // Unaligned 16-bit rows are read as words and shifted.
    const bool shifted = !transfer.store && vector == 2 && movement.run >= 16 && !transposed;
    const double elements = plan_.elements(transfer);
    // A thread holds a quarter of an MMA's columns.
    const bool by_columns = !staged && !transfer.loops.empty() && elements > 2 &&
                            std::ranges::any_of(facts_.mmas, [&](const MmaFacts& mma) {
                              return transfer.axes == Axes{Product(mma, plan_).column_axis};
                            });
    const double repeats = transfer.store        ? 1
                           : facts_.mmas.empty() ? held(transfer.axes) / plan_.elements(transfer.axes)
                           : by_columns          ? warp_size * plan_.warps / 4.0
                                                 : copies_of(problem_, plan_, elements);
    demand.math += repeats * movement.bytes / (shifted ? 4 : vector) * copy_instructions / lanes;
    if (staged && transfer.alignment < 16) demand.asking += asking;
    if (!staged || alignment >= 4) return;
    const int threads = warp_size * (plan_.specialize ? warpgroup_warps : plan_.warps);
    demand.loader +=
        std::max(movement.count, movement.bytes / threads / (shifted ? 64 : 8 * vector)) * batch_latency;
  }

  /// Whether threads load it as they hold an MMA's result, a few bytes from each of many rows.
  [[nodiscard]] bool is_in_fragments(const TransferFacts& transfer) const {
    return transfer.preloadable && transfer.axes.size() == 2;
  }

  void add_load(const Movement& load, std::size_t index) {
    const TransferFacts& transfer = load.transfer;
    Demand& demand = part(transfer.loops);
    const int share = sharers(problem_, plan_, transfer);
    const int parts = plan_.pair ? share : 1;
    const bool staged = plan_.stages_load(transfer);
    demand.port += load.moved * copies_of(problem_, plan_, plan_.elements(transfer)) / parts /
                   (load.tma                    ? port_rate
                    : is_in_fragments(transfer) ? direct_store_rate
                                                : l1_rate);
    if (load.tma) {
      demand.port += std::max(load.bytes - load.moved, 0.0) / padding_rate;
      demand.asking += load.moved / std::min(load.run, line_bytes) / share * box_row * (1 + load.straddling);
      if (const int rows = plan_.page_rows(transfer))
        demand.asking += load.bytes / rows / std::min(load.run, line_bytes) * page_box;
    }
    if (staged) demand.shared += slot_write_share * load.bytes / parts / shared_rate;
    if (staged && !transfer.loops.empty()) {
      demand.fills = std::max(demand.fills, load.count);
    } else if (!(staged && transfer.preloadable) && !is_hidden(transfer) &&
               is_first(index, [&](const TransferFacts& other) {
                 return other.loops == transfer.loops && !other.store && !plan_.stages_load(other) &&
                        !is_hidden(other);
               })) {
      demand.stall += load.count * load_latency;
    }
  }

  /// A few numbers, such as a block's scales, are loaded a trip ahead or while the MMA runs.
  [[nodiscard]] bool is_hidden(const TransferFacts& load) const {
    const bool is_short = load.axes.size() == 1 && problem_.extents[load.axes[0]] <= 32;
    return !facts_.mmas.empty() && !load.loops.empty() &&
           (load.by_rows || is_short || plan_.elements(load) <= 2);
  }

  /// To L2.
  void add_requests(const Movement& movement) {
    const TransferFacts& transfer = movement.transfer;
    double own = movement.moved / sharers(problem_, plan_, transfer);
    if (!transfer.sides.empty()) {
      const auto [held, distinct] = window_size(problem_, plan_, transfer);
      own *= distinct / held;
    }
    const double lines = 1 + (movement.straddling * (straddled_lines - 1));
    demands_.fetched += lines * own;
    if (!plan_.stages_load(transfer)) return;
    const double all = tiles_ * plan_.ctas() * own;
    demands_.first_reads += movement.tma && problem_.pitch_alignment[transfer.argument] < sector_bytes
                                ? unmerged_reads * all
                                : lines * std::min(all, first_readers * touched(movement));
  }

  [[nodiscard]] double store_rate(const Movement& store) const {
    const double halvings = std::log2(line_bytes / static_cast<double>(std::gcd(store.run, line_bytes)));
    if (store.tma) return tma_store_rate / (1 + (narrow_stores * halvings));
    if (facts_.mmas.empty() || is_flat(store.transfer)) return l1_rate;
    if (goes_shifted(facts_, plan_, store.transfer)) return staged_store_rate / (plan_.swap ? 3 : 1);
    // An accumulator's neighbours go out together only if they are aligned.
    return store.transfer.alignment > store.transfer.element_bytes ? direct_store_rate : scattered_store_rate;
  }

  template <class Alike>
  [[nodiscard]] bool is_first(std::size_t index, Alike alike) const {
    return std::ranges::none_of(std::span(facts_.transfers).first(index), alike);
  }

  /// How often a tensor too large for L2 comes from DRAM: once for each wave that wants it.
  [[nodiscard]] double passes_over(const Movement& movement) const {
    const TransferFacts& transfer = movement.transfer;
    const Axes& domain = facts_.domain;
    if (domain.size() < 2 || touched(movement) < l2_bytes() / 2) return 1;
    const int row_axis = domain[domain.size() - 2];
    const auto rows = static_cast<double>(steps_along(problem_, plan_, row_axis));
    const auto columns = static_cast<double>(steps_along(problem_, plan_, domain.back()));
    const double wave = static_cast<double>(workers_) * plan_.ctas();
    const double height = std::min(rows, std::max<double>(plan_.group, wave / columns));
    const auto has = [&](int axis) { return std::ranges::count(transfer.axes, axis) > 0; };
    if (has(row_axis) == has(domain.back()) || facts_.axes[row_axis].size != 0) return 1;
    return std::max(1.0, has(row_axis) ? columns * height / wave : rows / height);
  }

  const Problem& problem_;
  const KernelFacts& facts_;
  const Plan& plan_;
  double tiles_;
  int workers_;
  Demands demands_;
};

}  // namespace

double bottleneck(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) {
    const double fourth = time * time * time * time;
    sum += fourth * fourth * fourth * fourth;
  }
  return std::sqrt(std::sqrt(std::sqrt(std::sqrt(sum))));
}

Demands demands_of(const Problem& problem, const Plan& plan, int workers) {
  return Tally(problem, plan, workers).run();
}

}  // namespace kiln::compiler
