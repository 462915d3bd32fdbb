#include "compiler/plan/footprint.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/plan/resources.h"

namespace kiln::compiler {
namespace {

/// Small things count as this much at least, so that they seldom decide how deep a ring is.
constexpr double least_small_bytes = 1024;

/// What a thread needs beside its share of the result.
int scratch_registers(MmaKind kind) {
  switch (kind) {
    case MmaKind::fma: return 96;
    case MmaKind::sync: return 64;
    case MmaKind::wgmma: return 40;
    case MmaKind::tcgen05: return 56;
  }
  return 0;
}

bool loads_by_threads(const KernelFacts& facts, const Plan& plan) {
  return std::ranges::any_of(facts.transfers, [&](const TransferFacts& transfer) {
    return plan.stages_load(transfer) && !transfer.box && plan.page_rows(transfer) == 0;
  });
}

int register_limit(const Problem& problem, const Plan& plan, bool copies, bool busy) {
  const int warps = plan.computing_warps();
  if (!plan.specialize || !problem.chip.has(Feature::setmaxnreg) || warps <= warpgroup_warps)
    return std::min(registers_per_sm / plan.threads() / 8 * 8, 255);
  // The warp that issues tcgen05 MMAs joins the one that issues loads, but not four that copy.
  const std::array others{serving_registers(warps, copies, busy), serving_registers(warps, false, busy)};
  return computing_registers(warps,
                             std::span(others).first(copies && plan.mma == Schedule::Mma::tcgen05 ? 2 : 1));
}

/// A load gets a buffer for each way in which MMAs read it.
int buffers_of(const Problem& problem, const Plan& plan, const TransferFacts& transfer) {
  const KernelFacts& facts = problem.facts;
  if (facts.mmas.size() < 2) return 1;
  const bool shifts = goes_shifted(problem.facts, plan, transfer);
  std::vector<std::tuple<int, MmaKind, int>> ways;
  for (const MmaFacts& mma : facts.mmas) {
    const Product product(mma, plan);
    for (const OperandFacts* operand : {&product.left, &product.right}) {
      const std::tuple way(operand->contiguous, product.kind,
                           shifts || plan.pair ? mma.k + (operand == &product.left ? 1 << 16 : 0) : 0);
      if (operand->transfer == &transfer - facts.transfers.data() && std::ranges::count(ways, way) == 0)
        ways.push_back(way);
    }
  }
  return std::max(1, static_cast<int>(ways.size()));
}

void add_rings(const Problem& problem, const Plan& plan, Footprint& footprint) {
  for (const TransferFacts& transfer : problem.facts.transfers) {
    if (!plan.stages_load(transfer)) continue;
    const double elements = plan.elements(transfer);
    double bytes = elements * transfer.element_bytes / (plan.pair ? sharers(problem, plan, transfer) : 1);
    if (goes_shifted(problem.facts, plan, transfer)) bytes += 16 * elements / plan.sizes[transfer.dense];
    const int buffers = buffers_of(problem, plan, transfer);
    const int slots = transfer.slots > 0       ? transfer.slots
                      : transfer.loops.empty() ? 1
                                               : plan.pinned_stages(transfer.loops.front());
    if (slots == 0) {
      footprint.stage_bytes += buffers * buffer_bytes(bytes);
      footprint.rings += buffers;
    }
    footprint.fixed_bytes += slots * buffers * buffer_bytes(bytes);
    footprint.small_bytes += buffers * barrier_bytes(slots);
  }
}

/// All that crosses threads outside channels takes turns in one place.
double scratch_of(const KernelFacts& facts, const Plan& plan) {
  const auto bytes_of = [&](const Axes& axes, int element_bytes) {
    return scratch_bytes(plan.elements(axes), axes.empty() ? 1 : plan.sizes[axes.back()], element_bytes);
  };
  double bytes = 16;
  for (const HandoverFacts& handover : facts.handovers) {
    if (crosses_threads(facts, plan, handover))
      bytes = std::max(bytes, bytes_of(handover.axes, handover.element_bytes));
  }
  for (const TransferFacts& transfer : facts.transfers) {
    if (plan.moves_flat(transfer))
      bytes = std::max(bytes, flat_bytes(plan.elements(transfer.axes) * transfer.element_bytes));
  }
  for (const ReductionFacts& reduction : facts.reductions) {
    int warps = std::min(plan.warps, plan.sizes[reduction.axis]);
    if (reduction.home >= 0) {
      const Product product(facts.mmas[reduction.home], plan);
      warps = reduction.axis == product.row_axis ? product.grid().rows : product.grid().columns;
    }
    if (warps > 1) bytes = std::max(bytes, warps * bytes_of(reduction.axes, reduction.element_bytes));
  }
  for (const MmaFacts& mma : facts.mmas) {
    const Product product(mma, plan);
    if (converts_left(facts, plan, product))
      bytes = std::max(bytes, bytes_of(product.left.axes, product.element_bytes));
  }
  return bytes;
}

void add_shared_memory(const Problem& problem, const Plan& plan, Footprint& footprint) {
  const KernelFacts& facts = problem.facts;
  add_rings(problem, plan, footprint);
  for (const TransferFacts& transfer : facts.transfers) {
    if (plan.stages_load(transfer) || !transfer.reread) continue;
    const double elements = plan.elements(transfer);
    footprint.kept_bytes += std::max<double>(elements * copies_of(problem, plan, elements), plan.threads()) *
                            transfer.element_bytes;
  }
  footprint.fixed_bytes +=
      plan.pool_bytes + mailbox_bytes(problem, plan) + (plan.keep * footprint.kept_bytes);
  const auto is_buffered = [&](const TransferFacts& transfer) {
    return transfer.store &&
           (goes_by_tma(problem.chip, plan, transfer) || goes_shifted(facts, plan, transfer));
  };
  if (std::ranges::any_of(facts.transfers, is_buffered))
    footprint.fixed_bytes += staging_bytes(plan.computing_warps(), plan.store == Schedule::Store::tma);
  // Launch control has a ring of two answers, and each tcgen05 MMA may have channels for its sums and
  // operands.
  const int channels = 2 + (plan.mma == Schedule::Mma::tcgen05 ? 2 * static_cast<int>(facts.mmas.size()) : 0);
  footprint.small_bytes += (plan.teams * scratch_of(facts, plan)) + (channels * barrier_bytes(2)) +
                           (2.0 * mailbox_header_bytes * static_cast<double>(facts.sent.size()));
}

int tensor_columns_of(const KernelFacts& facts, const Plan& plan) {
  int columns = 0;
  for (const MmaFacts& mma : facts.mmas) {
    const Product product(mma, plan);
    if (product.kind != MmaKind::tcgen05) continue;
    if (mma.scale_block > 0)
      columns += scale_columns((product.m + product.n) * (product.k / mma.scale_block));
    if (!mma.shares_sum) columns += accumulator_columns(std::min(product.m, 1 << 13), product.n);
  }
  return columns;
}

/// Whether neighbours share the elements of a largest tile, as they do those of packed weights.
bool is_packed(const Plan& plan, const TransferFacts& transfer, double largest) {
  return !transfer.store && plan.elements(transfer.axes) >= largest && plan.elements(transfer) < largest;
}

/// A kernel that only folds its largest tiles holds them as they were loaded, if they are packed or if it
/// waits for earlier phases. Gives their words, or 0 for any other kernel.
double only_folded_words(const Problem& problem, const Plan& plan, double largest) {
  const KernelFacts& facts = problem.facts;
  const auto packed = [&](const TransferFacts& transfer) { return is_packed(plan, transfer, largest); };
  if (!facts.mmas.empty() || facts.reductions.empty() ||
      !(problem.joined || std::ranges::any_of(facts.transfers, packed)))
    return 0;
  double words = 0;
  for (const TransferFacts& transfer : facts.transfers) {
    if (transfer.store && plan.elements(transfer.axes) >= largest) return 0;
    if (transfer.store) continue;
    // Each run of a thread has a register for its scale, however small and however widely shared that is.
    words += std::max(plan.elements(transfer) * transfer.element_bytes / 4,
                      packed(transfer) ? plan.elements(transfer.axes) / longest_window : 0);
  }
  // So long a run of the other factor stays converted for all rows.
  return words + (std::ranges::any_of(facts.transfers, packed) ? longest_window * warp_size * plan.warps : 0);
}

void add_registers(const Problem& problem, const Plan& plan, Footprint& footprint) {
  const KernelFacts& facts = problem.facts;
  // All these count the words of the whole team.
  double largest = 0;
  for (const TransferFacts& transfer : facts.transfers)
    if (!plan.stages_load(transfer) || facts.mmas.empty())
      largest = std::max(largest, plan.elements(transfer));
  for (const MathFacts& math : facts.math) largest = std::max(largest, plan.elements(math.axes));
  const auto operand_words = [&](const MmaFacts& mma) {
    const Product product(mma, plan);
    const bool held = product.left_in_registers() ||
                      (product.left.transfer >= 0 &&
                       goes_shifted(problem.facts, plan, facts.transfers[product.left.transfer]));
    return held ? static_cast<double>(product.m) * product.k * product.element_bytes / 4 *
                      product.grid().columns
                : 0;
  };
  double live = 0;
  for (const LiveTiles& moment : facts.live) {
    double words = moment.mma < 0 ? 0 : operand_words(facts.mmas[moment.mma]);
    for (const TileFacts& tile : moment.tiles) {
      // Beside an MMA, vectors count among its scratch registers.
      if (facts.mmas.empty() || tile.axes.size() > 1)
        words += plan.elements(tile.axes) * tile.element_bytes / 4;
    }
    live = std::max(live, words);
  }
  // A stencil's taps are parts of its window, whose elements stay converted between their uses.
  for (const TransferFacts& transfer : facts.transfers) {
    if (transfer.sides.empty()) continue;
    const double taps = transfer.taps * plan.elements(transfer.axes) * transfer.element_bytes / 4;
    live = std::max(live - taps, 0.0) +
           (window_size(problem, plan, transfer).held * std::max(transfer.element_bytes, 3) / 4);
  }
  double accumulated = 0;
  double late = 0;
  int scratch = 32;
  for (const MmaFacts& mma : facts.mmas) {
    const Product product(mma, plan);
    // In a chain, the scores give their registers up as the next operand is packed.
    scratch = std::max(scratch, scratch_registers(product.kind) -
                                    ((facts.chained || facts.alternates) && plan.warps > 8 ? 8 : 0));
    if (mma.ends_chain) late = std::max(late, operand_words(mma));
    const double sums = static_cast<double>(product.m) * product.n;
    if (!mma.continues) accumulated += sums * (mma.promoted ? 2 : 1);
    const bool has_parts =
        product.m > 16 * product.grid().rows ||
        (product.n % (16 * product.grid().columns) == 0 && product.right.contiguous == mma.k);
    if (mma.only_promoted && product.kind == MmaKind::wgmma && !product.own.shifted && has_parts &&
        sums > most_promoted_whole * warp_size * plan.warps) {
      accumulated -= sums / 2;
      live -= sums / 2;
    }
  }
  const auto per_thread = [&](double words) {
    return static_cast<int>(std::min(std::ceil(words / (warp_size * plan.warps)), 1e6));
  };
  // Each column of a transposed result has an address of its own. Where two sums give one, it has fewer.
  if (plan.swap && (plan.store == Schedule::Store::direct || !facts.countable))
    scratch += accumulated >= 2 * largest ? 16 : 32;
  footprint.sums = per_thread(accumulated);
  footprint.held_registers = per_thread(std::max(std::min(accumulated, live), largest));
  footprint.wanted_registers =
      scratch + per_thread(std::max(live + late, facts.mmas.empty() ? 2 * largest : largest));
  if (const double loaded = only_folded_words(problem, plan, largest); loaded > 0) {
    // Where occupancy counts, so do the elements that ptxas takes out ahead of their turn.
    footprint.wanted_registers = scratch + per_thread(loaded + (problem.joined ? 0 : largest / 8));
    // Each weight has instructions of its own, and the code of all phases must fit the instruction cache.
    double weights = 0;
    for (const TransferFacts& transfer : facts.transfers) {
      if (is_packed(plan, transfer, largest) && plan.elements(transfer) * 8 >= largest) weights += largest;
    }
    if (problem.joined) footprint.held_registers = std::max(footprint.held_registers, per_thread(weights));
  }
  const bool busy = plan.splits_loop() || (plan.mma == Schedule::Mma::tcgen05 && facts.mmas.size() > 1);
  footprint.register_limit = register_limit(problem, plan, loads_by_threads(facts, plan), busy);
  footprint.copies = copies_of(problem, plan, largest);
  footprint.held_limit = facts.mmas.empty() ? static_cast<int>(most_elements / footprint.copies)
                                            : register_limit(problem, plan, false, plan.splits_loop()) - 24;
}

}  // namespace

double Footprint::shared_bytes(int stages) const {
  return fixed_bytes + (stages * stage_bytes) +
         std::max(least_small_bytes, small_bytes + (rings * barrier_bytes(stages)));
}

int Footprint::most_stages(double bytes) const {
  constexpr double deepest = 64;
  auto stages =
      static_cast<int>(std::clamp((bytes - shared_bytes(0)) / std::max(stage_bytes, 1.0), 0.0, deepest));
  while (stages > 0 && shared_bytes(stages) > bytes) --stages;
  return stages;
}

Footprint footprint_of(const Problem& problem, const Plan& plan) {
  Footprint footprint{.tensor_columns = tensor_columns_of(problem.facts, plan)};
  add_shared_memory(problem, plan, footprint);
  add_registers(problem, plan, footprint);
  return footprint;
}

double copies_of(const Problem& problem, const Plan& plan, double elements) {
  const int threads = warp_size * plan.warps;
  if (!problem.facts.mmas.empty() || elements < threads || elements > INT32_MAX) return 1;
  int vector = 1;
  for (const TransferFacts& transfer : problem.facts.transfers)
    vector = std::max(vector, transfer.alignment / transfer.element_bytes);
  const auto count = static_cast<int>(elements);
  vector = shared_vector(count, threads, vector);
  return static_cast<double>(threads) / std::gcd(count / std::gcd(count, vector), threads);
}

WindowSize window_size(const Problem& problem, const Plan& plan, const TransferFacts& stencil) {
  const double elements = plan.elements(stencil.axes);
  if (elements > INT32_MAX) return {elements, elements};
  std::vector<AxisSize> shape;
  std::vector<std::string> shifted;
  for (const SideFacts& side : stencil.sides) {
    shape.push_back({problem.facts.axes[side.axis].name, plan.sizes[side.axis]});
    if (side.span >= side.step) shifted.push_back(shape.back().axis);
  }
  const SideFacts& last = stencil.sides.back();
  const int vector = last.axis != stencil.dense ? 1
                     : last.step > 1
                         ? stencil.alignment / stencil.element_bytes
                         : window_vector(stencil.alignment / stencil.element_bytes, 1, last.share);
  const Layout layout =
      stencil_layout(shape, warp_size * plan.warps, vector, stencil.element_bytes, shifted, stencil.taps);
  WindowSize size{elements, 1};
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const SideFacts& side = stencil.sides[i];
    const int width = side.axis == stencil.dense ? std::max(side.span + 1, side.step) : side.span + 1;
    const auto reach = [&](int run) {
      const int last = std::min(side.step, width) * (run - 1) / side.share;
      return static_cast<double>(last + width);
    };
    size.held *= reach(layout.axes()[i].vector()) / layout.axes()[i].vector();
    size.distinct *= reach(shape[i].size);
  }
  return size;
}

double mailbox_bytes(const Problem& problem, const Plan& plan) {
  if (plan.spread == 1) return 0;
  double words = 0;
  for (const Axes& tile : problem.facts.sent) words += plan.elements(tile);
  return 4 * words * (problem.facts.all_receive ? plan.spread : plan.spread - 1);
}

int room_per_sm(const Problem& problem, const Plan& plan, const Footprint& footprint) {
  if (footprint.tensor_columns > 0) return 1;
  if (plan.specialize && !can_share_sm(plan.computing_warps(), footprint.sums)) return 1;
  const int by_memory = ctas_by_memory(problem.chip, footprint.shared_bytes(plan.stages));
  const bool one_loader = plan.specialize && !loads_by_threads(problem.facts, plan);
  const int threads = one_loader ? warp_size * (plan.computing_warps() + 1) : plan.threads();
  const int by_registers = registers_per_sm / (threads * std::min(footprint.registers_for(plan), 256));
  const int most = problem.ctas_per_sm > 0 ? problem.ctas_per_sm : 16;
  return std::max(1, std::min({by_memory, by_registers, problem.chip.threads_per_sm / threads, most}));
}

int ctas_per_sm(const Problem& problem, const Plan& plan, const Footprint& footprint) {
  return plan.specialize && plan.work != Schedule::Work::grid ? 1 : room_per_sm(problem, plan, footprint);
}

int worker_count(const Problem& problem, const Plan& plan, const Footprint& footprint) {
  // A cluster lies within one GPC, and a GPC's SMs are not a multiple of four.
  const int usable = plan.ctas() > 2 ? problem.sms * 10 / 11 : problem.sms;
  return std::max(1, usable / plan.ctas()) * ctas_per_sm(problem, plan, footprint);
}

}  // namespace kiln::compiler
