#include "compiler/plan/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "compiler/plan/products.h"
#include "compiler/plan/request.h"
#include "compiler/plan/resources.h"
#include "kiln/error.h"
#include "runtime/text.h"

namespace kiln::compiler {

bool Plan::can_overlap() const { return std::ranges::any_of(mmas, &MmaPlan::can_be_late); }

bool Plan::fetches(const TransferFacts& transfer) const {
  // A pair's loads all signal the leader, which the other CTA's threads would never learn.
  if (transfer.preloadable) return preload && !pair;
  if (!transfer.fetchable || !ring || pair) return false;
  if (sizes[transfer.dense] % transfer.fetched_from != 0) return false;
  // An operand's slot is read by its MMA too, and tcgen05 frees it without the threads.
  if (transfer.contiguous >= 0) return mma != Schedule::Mma::tcgen05;
  // A thread wants only two values for its rows, which it loads a trip ahead.
  if (transfer.by_rows && !transfer.box && mma == Schedule::Mma::wgmma && !swap) return false;
  return transfer.beside_mma || mmas.empty() || pinned_stages(transfer.loops.front()) > 1;
}

bool Plan::moves_flat(const TransferFacts& transfer) const {
  return flat && !transfer.flat_axes.empty() && !stages_load(transfer) &&
         elements(transfer.flat_axes) > sizes[transfer.dense];
}

int Plan::page_rows(const TransferFacts& transfer) const {
  if (!transfer.pages || pages != Schedule::Pages::tma) return 0;
  const int rows = std::gcd(sizes[transfer.pages->axis], transfer.pages->length);
  const bool fits =
      !transfer.pages->cut || can_cut_rows(elements(transfer, transfer.dense) * transfer.element_bytes);
  return fits && rows % 8 == 0 ? rows : 0;
}

double Plan::elements(const Axes& axes) const {
  double count = 1;
  for (const int axis : axes) count *= sizes[axis];
  return count;
}

int Plan::elements(const TransferFacts& transfer, int axis) const {
  if (transfer.divisors.empty()) return sizes[axis];
  const int divisor = transfer.divisors[std::ranges::find(transfer.axes, axis) - transfer.axes.begin()];
  if (divisor % sizes[axis] == 0) return 1;
  const bool is_shared =
      transfer.scales || transfer.windowed || fetches(transfer) ||
      loads_each_run(divisor, sizes[axis] / divisor, transfer.axes.size() == 1, transfer.beside_mma);
  return is_shared && sizes[axis] % divisor == 0 ? sizes[axis] / divisor : sizes[axis];
}

double Plan::elements(const TransferFacts& transfer) const {
  double count = 1;
  for (const int axis : transfer.axes) count *= elements(transfer, axis);
  return count;
}

bool goes_by_tma(const Chip& chip, const Plan& plan, const TransferFacts& transfer) {
  if (!chip.has(Feature::tma)) return false;
  if (transfer.store) return transfer.box && plan.store == Schedule::Store::tma;
  if (!plan.stages_load(transfer)) return false;
  return transfer.box ? plan.mma != Schedule::Mma::sync || plan.specialize : plan.page_rows(transfer) > 0;
}

bool goes_shifted(const KernelFacts& facts, const Plan& plan, const TransferFacts& transfer) {
  if (transfer.store)
    return transfer.shiftable && plan.store == Schedule::Store::staged && !plan.moves_flat(transfer);
  return transfer.shiftable && std::ranges::any_of(facts.mmas, [&](const MmaFacts& mma) {
           const Product product(mma, plan);
           return product.own.shifted && product.left.transfer == &transfer - facts.transfers.data();
         });
}

std::vector<int> own_stages(const Schedule& request, const KernelFacts& facts) {
  if (request.own_stages.empty()) return {};
  std::map<std::string, int> rings;
  for (const TransferFacts& transfer : facts.transfers) {
    if ((transfer.contiguous >= 0 || transfer.fetchable) && !transfer.loops.empty() && transfer.slots == 0)
      rings[lower_case(facts.axes[transfer.loops.front()].name)] = transfer.loops.front();
  }
  std::vector<int> stages(facts.axes.size());
  for (const auto& [name, count] : request.own_stages) {
    if (!rings.contains(name)) {
      std::vector<std::string> names;
      for (const auto& [known, axis] : rings) names.push_back(known);
      throw UserError(fmt::format(
          "schedule: stages.{} names no loop that loads through a ring; {}", name,
          names.empty() ? "this kernel has none" : fmt::format("those are {}", fmt::join(names, ", "))));
    }
    stages[rings.at(name)] = count;
  }
  return stages;
}

Plan plan_of(const Schedule& schedule, const KernelFacts& facts, const Chip& chip) {
  Plan plan{.sizes = given_sizes(schedule, facts),
            .pair = schedule.pair.value_or(false),
            .spread = schedule.spread.value_or(1),
            .work = schedule.work.value_or(Schedule::Work::persistent),
            .splits = schedule.splits,
            .group = schedule.group.value_or(1),
            .sms = schedule.sms.value_or(0),
            .dependent = schedule.dependent.value_or(false),
            .teams = facts.teams,
            .warps = schedule.warps.value_or(warpgroup_warps),
            .specialize = schedule.specialize.value_or(false),
            .hoist = schedule.hoist.value_or(true),
            .mma = schedule.mma.value_or(Schedule::Mma::sync),
            .swap = schedule.swap.value_or(false),
            .stages = schedule.stages.value_or(1),
            .own_stages = own_stages(schedule, facts),
            .overlap = schedule.overlap.value_or(false),
            .turns = schedule.turns.value_or(false),
            .store = schedule.store.value_or(Schedule::Store::direct),
            .pages = schedule.pages.value_or(Schedule::Pages::threads),
            .ring = schedule.ring.value_or(!facts.mmas.empty()),
            .preload = schedule.preload.value_or(false),
            .flat = schedule.flat.value_or(false),
            .keep = schedule.keep.value_or(0),
            .prefetch = schedule.prefetch.value_or(0),
            .stream = schedule.stream.value_or(false),
            .invariant = schedule.invariant.value_or(false)};
  if (schedule.cluster.size() == 2) plan.cluster = {schedule.cluster[0], schedule.cluster[1]};
  arrange_mmas(facts, schedule, plan);
  // A late MMA's registers leave no room for another operand.
  for (MmaPlan& own : plan.mmas) own.shifted &= !plan.overlap;
  for (const TransferFacts& transfer : facts.transfers) {
    using Path = TransferPlan::Path;
    Path path = plan.stages_load(transfer) ? Path::threads : Path::direct;
    if (transfer.store && goes_shifted(facts, plan, transfer)) path = Path::shifted;
    if (plan.moves_flat(transfer)) path = Path::flat;
    plan.transfers.push_back({goes_by_tma(chip, plan, transfer) ? Path::tma : path, plan.fetches(transfer)});
  }
  return plan;
}

}  // namespace kiln::compiler
