// The search has two rounds. The first gives each shape of tile its plainest schedules; the second tries
// clusters, splits, stores and ring depths on the best shapes alone.
#include "compiler/plan/search.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/plan/caching.h"
#include "compiler/plan/cost.h"
#include "compiler/plan/legality.h"
#include "compiler/plan/menu.h"
#include "compiler/plan/request.h"
#include "compiler/plan/shapes.h"

namespace kiln::compiler {
namespace {

using Mma = Schedule::Mma;
using Store = Schedule::Store;

constexpr std::size_t most_shapes = 24;
constexpr std::size_t roomy_shapes = 4;
constexpr std::size_t most_for_a_shape = 16;

struct Scored {
  Plan plan;
  double microseconds = 0;
  int spare_registers = 0;
  bool repack = false;
  std::size_t position = 0;  ///< Breaks ties.
};

void keep_best(std::vector<Scored>& scored, std::size_t count) {
  for (std::size_t i = 0; i < scored.size(); ++i) scored[i].position = i;
  std::ranges::sort(scored, {}, [](const Scored& one) { return std::pair(one.microseconds, one.position); });
  if (scored.size() > count) scored.resize(count);
}

/// The fastest shapes, and then a few that are ever easier on the registers, in case ptxas spills.
void keep_shapes(std::vector<Scored>& shapes, bool may_spill) {
  keep_best(shapes, shapes.size());
  std::size_t kept = std::min(shapes.size(), most_shapes);
  int spare = std::numeric_limits<int>::min();
  for (std::size_t i = 0; may_spill && i < shapes.size() && kept < most_shapes + roomy_shapes; ++i) {
    if (i >= most_shapes && shapes[i].spare_registers < spare + 16) continue;
    spare = std::max(spare, shapes[i].spare_registers);
    if (i >= most_shapes) std::swap(shapes[kept++], shapes[i]);
  }
  shapes.resize(kept);
}

/// The value that the request gives, or else the usual ones.
template <class Value>
std::vector<Value> either(const std::optional<Value>& given, std::vector<Value> usual) {
  return given ? std::vector<Value>{*given} : std::move(usual);
}

class Search {
 public:
  /// A thorough search also tries what is seldom fast, for a request that nothing usual completes.
  Search(const Schedule& request, const Problem& problem, bool thorough, Refusal& closest)
      : request_(request),
        problem_(problem),
        facts_(problem.facts),
        thorough_(thorough),
        menu_(request, problem, thorough),
        closest_(closest) {}

  std::vector<Scored> run(bool ring) {
    std::vector<Scored> shapes;
    for (const Schedule::Pages pages : either(request_.pages, menu_.pages()))
      add_shapes(
          {.teams = facts_.teams, .own_stages = own_stages(request_, facts_), .pages = pages, .ring = ring},
          shapes);
    keep_shapes(shapes, !facts_.mmas.empty() && facts_.whole_rows);
    std::vector<Scored> all;
    for (Scored& shape : shapes) {
      std::vector<Scored> variants;
      vary(shape.plan, true, [&](double time, int spare) { variants.push_back({shape.plan, time, spare}); });
      keep_best(variants, shapes.size() > 4 ? most_for_a_shape : 4 * most_for_a_shape);
      std::ranges::move(variants, std::back_inserter(all));
    }
    return all;
  }

 private:
  void add_shapes(Plan plan, std::vector<Scored>& shapes) {
    const std::vector<int> given = given_sizes(request_, facts_);
    std::optional<Mma> instruction = request_.mma;
    for (const auto& [number, own] : request_.own_mma)
      if (own != Mma::sync) instruction = own;
    for (const Mma mma : either(instruction, menu_.instructions())) {
      plan.mma = mma;
      const std::vector<int> warp_counts = either(request_.warps, menu_.warps(mma));
      const std::vector<bool> roles = either(request_.specialize, menu_.roles(mma));
      for (const bool swap : either(request_.swap, menu_.swaps())) {
        plan.swap = swap;
        for (std::vector<int>& sizes : tile_shapes(problem_, plan, given, thorough_)) {
          plan.sizes = std::move(sizes);
          for (const int warps : warp_counts) {
            plan.warps = warps;
            arrange_mmas(facts_, request_, plan);
            for (const bool specialize : roles) {
              plan.specialize = specialize;
              plan.turns = request_.turns == true;
              plan.overlap = request_.overlap == true;
              if (!is_legal_shape(problem_, plan, closest_) || !menu_.is_worth_trying(plan)) continue;
              std::pair best(HUGE_VAL, 0);
              vary(plan, thorough_, [&](double time, int spare) { best = std::min(best, {time, spare}); });
              if (best.first < HUGE_VAL) shapes.push_back({plan, best.first, best.second});
            }
          }
        }
      }
    }
  }

  /// Calls `visit` with the time and the spare registers of each legal completion of a shape, while `plan`
  /// holds it.
  template <class Visit>
  void vary(Plan& plan, bool widely, Visit visit) {
    for (const Sharing& sharing : menu_.sharings(plan, widely)) {
      plan.cluster = sharing.cluster;
      plan.pair = sharing.pair;
      plan.spread = sharing.spread;
      plan.group = request_.group.value_or(menu_.square_group(plan));
      for (const Store store : either(request_.store, menu_.stores())) {
        plan.store = store;
        vary_loads(plan, widely, visit);
      }
    }
  }

  template <class Visit>
  void vary_loads(Plan& plan, bool widely, Visit& visit) {
    for (const bool flat : either(request_.flat, menu_.flats(plan))) {
      plan.flat = flat;
      for (const bool preload : either(request_.preload, menu_.preloads(plan))) {
        plan.preload = preload;
        for (const int keep : either(request_.keep, menu_.keeps(plan))) {
          plan.keep = keep;
          vary_loops(plan, widely, visit);
        }
      }
    }
  }

  template <class Visit>
  void vary_loops(Plan& plan, bool widely, Visit& visit) {
    plan.work = Schedule::Work::persistent;
    const Footprint whole = footprint_of(problem_, plan);
    std::optional<Footprint> split;
    for (const int stages : either(request_.stages, menu_.stages(plan, whole, widely))) {
      plan.stages = stages;
      for (const auto& [work, splits] : menu_.distributions(plan, whole, widely)) {
        plan.work = work;
        plan.splits = splits;
        if (plan.splits_loop() && !split) split = footprint_of(problem_, plan);
        const Footprint& footprint = plan.splits_loop() ? *split : whole;
        if (!is_legal(problem_, plan, footprint, closest_)) continue;
        for (const Overlap& overlap : menu_.overlaps(plan, widely)) {
          plan.overlap = overlap.on;
          plan.turns = overlap.turns;
          visit(estimate_microseconds(problem_, plan, footprint),
                footprint.register_limit - footprint.registers_for(plan));
        }
      }
    }
  }

  const Schedule& request_;
  const Problem& problem_;
  const KernelFacts& facts_;
  bool thorough_;
  Menu menu_;
  Refusal& closest_;
};

/// Several MMAs may fit the target's best instruction only in an unusual plan, such as one with no ring.
bool misses_best_instruction(const std::vector<Scored>& found, const Schedule& request,
                             const Problem& problem) {
  if (request.mma || !request.own_mma.empty() || problem.facts.mmas.size() < 2) return false;
  const Mma best = Menu(request, problem, false).instructions().front();
  return std::ranges::none_of(found, [&](const Scored& one) { return one.plan.mma == best; });
}

Schedule schedule_of(const Plan& plan, const Schedule& request, const Problem& problem, bool repack) {
  Schedule schedule;
  for (std::size_t axis = 0; axis < plan.sizes.size(); ++axis) {
    if (problem.facts.axes[axis].size == 0) schedule.tile.push_back(plan.sizes[axis]);
  }
  schedule.stages = plan.stages;
  schedule.mma = plan.mma;
  schedule.specialize = plan.specialize;
  schedule.cluster = {plan.cluster[0], plan.cluster[1]};
  schedule.pair = plan.pair;
  schedule.work = plan.work;
  schedule.splits = plan.splits;
  schedule.store = plan.store;
  schedule.group = plan.group;
  schedule.sms = request.sms;
  schedule.warps = plan.warps;
  schedule.swap = plan.swap;
  schedule.own_stages = request.own_stages;
  schedule.own_swap = request.own_swap;
  schedule.own_mma = request.own_mma;
  for (const MmaFacts& mma : problem.facts.mmas) {
    const MmaPlan& own = plan.mmas[mma.index];
    if (own.swap != plan.swap) schedule.own_swap[mma.index + 1] = own.swap;
    if (own.kind != kind_of(mma, plan.mma)) schedule.own_mma[mma.index + 1] = Mma::sync;
  }
  schedule.repack = repack;
  schedule.hoist = request.hoist;
  schedule.invariant = request.invariant;
  if (request.pages || has_pages(problem)) schedule.pages = plan.pages;
  if (request.ring || plan.ring == problem.facts.mmas.empty()) schedule.ring = plan.ring;
  const std::vector<TransferFacts>& transfers = problem.facts.transfers;
  if (request.preload || (plan.specialize && std::ranges::any_of(transfers, &TransferFacts::preloadable)))
    schedule.preload = plan.preload;
  const auto is_run = [&](const TransferFacts& transfer) { return is_one_run(problem, plan, transfer); };
  if (request.flat || std::ranges::any_of(transfers, is_run)) schedule.flat = plan.flat;
  schedule.dependent = request.dependent.value_or(problem.chip.has(Feature::dependent_launch));
  if (request.spread || (!problem.facts.spread_axes.empty() && problem.chip.has(Feature::multicast)))
    schedule.spread = plan.spread;
  const bool chained = problem.facts.chained && problem.chip.has(Feature::wgmma);
  if (request.overlap || chained) schedule.overlap = plan.overlap;
  if (request.turns || plan.turns || chained) schedule.turns = plan.turns;
  schedule.prefetch = request.prefetch.value_or(usual_prefetch(problem, plan));
  if (request.stream || (!problem.facts.mmas.empty() && problem.chip.has(Feature::tma)))
    schedule.stream = request.stream.value_or(is_read_once(problem, plan));
  if (request.keep || std::ranges::any_of(problem.facts.transfers, &TransferFacts::reread))
    schedule.keep = plan.keep;
  return schedule;
}

}  // namespace

Found search(const Schedule& request, const Problem& problem, const Problem* repacked) {
  check_request(request, problem.facts, problem.chip);
  std::vector<Scored> found;
  Found result;
  const bool worth_repacking = repacked != nullptr && !problem.facts.mmas.empty();
  const std::vector<bool> repacks =
      either(request.repack, worth_repacking ? std::vector{false, true} : std::vector{false});
  for (const bool ring : either(request.ring, Menu(request, problem, false).rings())) {
    for (const bool thorough : {false, true}) {
      if (!found.empty() && !(thorough && misses_best_instruction(found, request, problem))) break;
      for (const bool repack : repacks) {
        const Problem& posed = repack && repacked != nullptr ? *repacked : problem;
        for (Scored& one : Search(request, posed, thorough, result.closest).run(ring))
          found.push_back({std::move(one.plan), one.microseconds, one.spare_registers, repack});
      }
    }
  }
  keep_best(found, found.size());
  result.candidates.reserve(found.size());
  for (const Scored& one : found) {
    result.candidates.push_back(
        {schedule_of(one.plan, request, problem, one.repack), one.microseconds, one.spare_registers});
  }
  return result;
}

}  // namespace kiln::compiler
