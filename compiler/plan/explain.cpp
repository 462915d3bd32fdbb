#include "compiler/plan/explain.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/plan/cost.h"

namespace kiln::compiler {
namespace {

std::string counted(double count, std::string_view noun) {
  return fmt::format("{:.0f} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe(const Problem& problem, const Plan& plan, const Footprint& footprint) {
  std::vector<std::string> sizes;
  for (std::size_t axis = 0; axis < plan.sizes.size(); ++axis) {
    if (problem.facts.axes[axis].size != 1)
      sizes.push_back(fmt::format("{}={}", problem.facts.axes[axis].name, plan.sizes[axis]));
  }
  std::string text = fmt::format(
      "{}{}{}{}, {} on each SM at once. In each, {}", problem.facts.countable ? "" : "about ",
      counted(cluster_tiles(problem, plan) * plan.tiles(), "tile"), sizes.empty() ? "" : " of ",
      fmt::join(sizes, " "), ctas_per_sm(problem, plan, footprint), counted(plan.computing_warps(), "warp"));
  text += plan.computing_warps() == 1 ? " computes" : " compute";
  std::set<std::string_view> kinds;
  for (const MmaPlan& mma : plan.mmas)
    kinds.insert(std::array{"fp32 multiply-adds", "mma.sync", "wgmma", "tcgen05"}.at(
        static_cast<std::size_t>(mma.kind)));
  if (!kinds.empty()) text += fmt::format(" with {}", fmt::join(kinds, " and "));
  if (footprint.stage_bytes > 0) {
    text += fmt::format(", and {} through a ring of {}", plan.specialize ? "other warps load" : "load",
                        counted(plan.stages, "slot"));
  }
  if (plan.spread > 1) text += fmt::format(". {} CTAs share each tile", plan.spread);
  if (plan.splits_loop())
    text +=
        ". The tiles of the last wave are split along " + problem.facts.axes[problem.facts.split_axis].name;
  return text + ".";
}

/// The product of these axes' extents, each counted once.
double volume(const Problem& problem, std::initializer_list<Axes> lists) {
  std::set<int> axes;
  for (const Axes& list : lists) axes.insert(list.begin(), list.end());
  double count = 1;
  for (const int axis : axes) count *= static_cast<double>(problem.extents[axis] * problem.rounds[axis]);
  return count;
}

void add_work(const Problem& problem, Explanation& explanation) {
  const KernelFacts& facts = problem.facts;
  // A tensor counts once for its loads and once for its stores, as far as they can reach.
  std::map<std::pair<int, bool>, double> reached;
  for (const TransferFacts& transfer : facts.transfers) {
    reached[{transfer.argument, transfer.store}] +=
        volume(problem, {transfer.axes, transfer.loops, facts.domain, facts.outer_loops}) *
        transfer.element_bytes;
  }
  for (const auto& [use, bytes] : reached) explanation.bytes += std::min(bytes, problem.bytes[use.first]);
  double most = 0;
  for (const MmaFacts& mma : facts.mmas) {
    const double flops =
        2 * volume(problem, {{mma.m, mma.n, mma.k}, mma.loops, facts.domain, facts.outer_loops});
    explanation.flops += flops;
    if (flops > most) explanation.operands = mma.a.dtype;
    most = std::max(most, flops);
  }
}

}  // namespace

Explanation explain_plan(const Problem& problem, const Plan& plan) {
  const KernelFacts& facts = problem.facts;
  const Footprint footprint = footprint_of(problem, plan);
  Explanation explanation{.plan = describe(problem, plan, footprint),
                          .limit = fmt::format("{}. The cost model expects {:.1f} us.",
                                               busiest_resource(problem, plan, footprint),
                                               estimate_microseconds(problem, plan, footprint))};
  add_work(problem, explanation);

  const double ctas = cluster_tiles(problem, plan) * plan.ctas();
  const auto is_long = [&](const TransferFacts& transfer) {
    return std::ranges::any_of(transfer.loops,
                               [&](int axis) { return steps_along(problem, plan, axis) >= 4; });
  };
  if (facts.countable && 2 * ctas <= problem.sms && facts.split_axis < 0 &&
      std::ranges::any_of(facts.transfers, is_long))
    explanation.obstacles.push_back(
        fmt::format("{}, so only {:.0f} of {} SMs work", facts.why_no_split, ctas, problem.sms));
  for (const MmaFacts& mma : facts.mmas) {
    if (mma.a.dtype == fp32)
      explanation.obstacles.push_back(
          mma.line + ": no tensor cores, which would round fp32; cast the operands to tf32 to allow that");
  }
  return explanation;
}

}  // namespace kiln::compiler
