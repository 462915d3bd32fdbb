#include "compiler/plan/caching.h"

#include <algorithm>
#include <bit>

namespace kiln::compiler {
namespace {

// A prefetch takes as long as a load, and what is not done when the previous kernel ends delays this one.
constexpr int most_trips = 4;
constexpr double most_bytes = 80 * 1024;

/// How many tiles make this same load.
double readers(const Problem& problem, const Plan& plan, const TransferFacts& transfer) {
  double count = 1;
  for (const int axis : problem.facts.domain) {
    if (std::ranges::count(transfer.axes, axis) == 0)
      count *= static_cast<double>(steps_along(problem, plan, axis));
  }
  return count;
}

}  // namespace

int usual_prefetch(const Problem& problem, const Plan& plan) {
  const KernelFacts& facts = problem.facts;
  // A pass that is kept has all its loads in flight at once.
  if (facts.mmas.empty()) return plan.keep > 1 ? plan.keep : 0;
  if (!problem.chip.has(Feature::dependent_launch) || !plan.specialize || facts.chained) return 0;
  // The start of a long kernel counts for nothing.
  if (cluster_tiles(problem, plan) * plan.ctas() > 3 * problem.sms) return 0;
  double bytes = 1;
  for (const TransferFacts& transfer : facts.transfers) {
    if (!plan.stages_load(transfer) || transfer.loops.empty()) continue;
    if (!transfer.box) return 0;
    bytes += plan.elements(transfer) * transfer.element_bytes /
             std::min<double>(readers(problem, plan, transfer), most_trips);
  }
  // Threads that unpack an operand take longer for each trip, so fewer cover the start.
  const auto is_unpacked = [&](const TransferFacts& one) {
    return plan.fetches(one) && one.element_bytes == 1 && one.contiguous < 0;
  };
  const int trips = std::ranges::any_of(facts.transfers, is_unpacked) ? most_trips / 2 : most_trips;
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::min<double>(most_bytes / bytes, trips))));
}

bool is_read_once(const Problem& problem, const Plan& plan) {
  // Where rows straddle lines, the next trip wants the rest of each.
  const auto straddles = [&](const TransferFacts& transfer) {
    return !transfer.store && transfer.box && problem.pitch_alignment[transfer.argument] < line_bytes &&
           problem.bytes[transfer.argument] > 20e6;
  };
  if (std::ranges::any_of(problem.facts.transfers, straddles)) return false;
  if (cluster_tiles(problem, plan) * plan.ctas() <= problem.sms) return true;
  constexpr double small = 1 << 20;
  return std::ranges::all_of(problem.facts.transfers, [&](const TransferFacts& transfer) {
    return transfer.store || problem.bytes[transfer.argument] < small ||
           readers(problem, plan, transfer) <= sharers(problem, plan, transfer);
  });
}

}  // namespace kiln::compiler
