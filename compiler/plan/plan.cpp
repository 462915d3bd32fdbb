#include "compiler/plan/plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/plan/legality.h"
#include "kiln/error.h"
#include "runtime/text.h"

namespace kiln::compiler {

bool Plan::can_overlap() const { return std::ranges::any_of(mmas, &MmaPlan::can_be_late); }

double Plan::elements(const Axes& axes) const {
  double count = 1;
  for (const int axis : axes) count *= sizes[axis];
  return count;
}

int Plan::elements(const TransferFacts& transfer, int axis) const {
  if (transfer.divisors.empty()) return sizes[axis];
  const int divisor = transfer.divisors[std::ranges::find(transfer.axes, axis) - transfer.axes.begin()];
  if (divisor % sizes[axis] == 0) return 1;
  return transfer.fetched && sizes[axis] % divisor == 0 ? sizes[axis] / divisor : sizes[axis];
}

double Plan::elements(const TransferFacts& transfer) const {
  double count = 1;
  for (const int axis : transfer.axes) count *= elements(transfer, axis);
  return count;
}

std::vector<int> own_stages(const Schedule& request, const KernelFacts& facts) {
  if (request.own_stages.empty()) return {};
  std::map<std::string, int> rings;
  for (const TransferFacts& transfer : facts.transfers) {
    if (transfer.contiguous >= 0 && !transfer.loops.empty() && transfer.slots == 0)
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

Plan plan_of(const Schedule& schedule, const KernelFacts& facts) {
  Plan plan{.sizes = given_sizes(schedule, facts),
            .pair = schedule.pair.value_or(false),
            .spread = schedule.spread.value_or(1),
            .work = schedule.work.value_or(Schedule::Work::persistent),
            .splits = schedule.splits,
            .group = schedule.group.value_or(1),
            .sms = schedule.sms.value_or(0),
            .dependent = schedule.dependent.value_or(false),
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
            .keep = schedule.keep.value_or(0),
            .prefetch = schedule.prefetch.value_or(0),
            .stream = schedule.stream.value_or(false)};
  if (schedule.cluster.size() == 2) plan.cluster = {schedule.cluster[0], schedule.cluster[1]};
  arrange_mmas(facts, schedule, plan);
  return plan;
}

}  // namespace kiln::compiler
