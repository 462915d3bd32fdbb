// The search has two rounds. The first gives each shape of tile its plainest schedules; the second tries
// clusters, splits, stores and ring depths on the best shapes alone.
#include "compiler/plan/search.h"

#include <algorithm>
#include <cmath>

#include "compiler/plan/caching.h"
#include "compiler/plan/cost.h"
#include "compiler/plan/legality.h"
#include "compiler/plan/menu.h"
#include "compiler/plan/shapes.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

using Mma = Schedule::Mma;
using Store = Schedule::Store;

constexpr std::size_t most_shapes = 24;
constexpr std::size_t most_for_a_shape = 16;

struct Scored {
  Choice choice;
  double microseconds = 0;
  bool repack = false;
  std::size_t position = 0;  ///< Breaks ties.
};

void keep_best(std::vector<Scored>& scored, std::size_t count) {
  for (std::size_t i = 0; i < scored.size(); ++i) scored[i].position = i;
  std::ranges::sort(scored, {}, [](const Scored& one) { return std::pair(one.microseconds, one.position); });
  if (scored.size() > count) scored.resize(count);
}

/// The value that the request gives, or else the usual ones.
template <class Value>
std::vector<Value> either(const std::optional<Value>& given, std::vector<Value> usual) {
  return given ? std::vector<Value>{*given} : std::move(usual);
}

class Search {
 public:
  /// A thorough search also tries what is seldom fast, for a request that nothing usual completes.
  Search(const Schedule& request, const Problem& problem, bool thorough, Objection& objection)
      : request_(request),
        problem_(problem),
        facts_(problem.facts),
        thorough_(thorough),
        menu_(request, problem, thorough),
        objection_(objection) {}

  std::vector<Scored> run() {
    std::vector<Scored> shapes = first_round();
    keep_best(shapes, most_shapes);
    std::vector<Scored> all;
    for (Scored& shape : shapes) {
      std::vector<Scored> variants;
      vary(shape.choice, true, [&](double time) { variants.push_back({shape.choice, time}); });
      keep_best(variants, shapes.size() > 4 ? most_for_a_shape : 4 * most_for_a_shape);
      std::ranges::move(variants, std::back_inserter(all));
    }
    return all;
  }

 private:
  std::vector<Scored> first_round() {
    const std::vector<int> given = given_sizes(request_, facts_);
    std::vector<Scored> shapes;
    Choice choice;
    for (const Mma mma : either(request_.mma, menu_.instructions())) {
      choice.mma = mma;
      const std::vector<int> warp_counts = either(request_.warps, menu_.warps(mma));
      const std::vector<bool> roles = either(request_.specialize, menu_.roles(mma));
      for (const bool swap : either(request_.swap, menu_.swaps())) {
        choice.swap = swap;
        for (std::vector<int>& sizes : tile_shapes(problem_, choice, given, thorough_)) {
          choice.sizes = std::move(sizes);
          for (const int warps : warp_counts) {
            choice.warps = warps;
            for (const bool specialize : roles) {
              choice.specialize = specialize;
              choice.turns = request_.turns == true;
              if (!is_legal_shape(problem_, choice, objection_)) continue;
              double best = HUGE_VAL;
              vary(choice, thorough_, [&](double time) { best = std::min(best, time); });
              if (best < HUGE_VAL) shapes.push_back({choice, best});
            }
          }
        }
      }
    }
    return shapes;
  }

  /// Calls `visit` with the time of each legal completion of a shape, while `choice` holds it.
  template <class Visit>
  void vary(Choice& choice, bool widely, Visit visit) {
    for (const Sharing& sharing : menu_.sharings(choice, widely)) {
      choice.cluster = sharing.cluster;
      choice.pair = sharing.pair;
      choice.spread = sharing.spread;
      choice.group = request_.group.value_or(menu_.square_group(choice));
      for (const Store store : either(request_.store, menu_.stores())) {
        choice.store = store;
        for (const int keep : either(request_.keep, menu_.keeps(choice))) {
          choice.keep = keep;
          vary_loops(choice, widely, visit);
        }
      }
    }
  }

  template <class Visit>
  void vary_loops(Choice& choice, bool widely, Visit& visit) {
    const Footprint footprint = footprint_of(problem_, choice);
    for (const int stages : either(request_.stages, menu_.stages(choice, footprint, widely))) {
      choice.stages = stages;
      for (const auto& [work, splits] : menu_.distributions(choice, footprint, widely)) {
        choice.work = work;
        choice.splits = splits;
        if (!is_legal(problem_, choice, footprint, objection_)) continue;
        for (const Overlap& overlap : menu_.overlaps(choice, widely)) {
          choice.overlap = overlap.on;
          choice.turns = overlap.turns;
          visit(estimate_microseconds(problem_, choice, footprint));
        }
      }
    }
  }

  const Schedule& request_;
  const Problem& problem_;
  const KernelFacts& facts_;
  bool thorough_;
  Menu menu_;
  Objection& objection_;
};

Schedule schedule_of(const Choice& choice, const Schedule& request, const Problem& problem, bool repack) {
  Schedule schedule;
  for (std::size_t axis = 0; axis < choice.sizes.size(); ++axis) {
    if (problem.facts.axes[axis].size == 0) schedule.tile.push_back(choice.sizes[axis]);
  }
  schedule.stages = choice.stages;
  schedule.mma = choice.mma;
  schedule.specialize = choice.specialize;
  schedule.cluster = {choice.cluster[0], choice.cluster[1]};
  schedule.pair = choice.pair;
  schedule.work = choice.work;
  schedule.splits = choice.splits;
  schedule.store = choice.store;
  schedule.group = choice.group;
  schedule.sms = request.sms;
  schedule.warps = choice.warps;
  schedule.swap = choice.swap;
  schedule.repack = repack;
  schedule.dependent = request.dependent.value_or(problem.chip.has(Feature::dependent_launch));
  if (request.spread || (!problem.facts.spread_axes.empty() && problem.chip.has(Feature::multicast)))
    schedule.spread = choice.spread;
  const bool chained = problem.facts.chained && problem.chip.has(Feature::wgmma);
  if (request.overlap || chained) schedule.overlap = choice.overlap;
  if (request.turns || choice.turns || chained) schedule.turns = choice.turns;
  schedule.prefetch = request.prefetch.value_or(usual_prefetch(problem, choice));
  if (request.stream || (!problem.facts.mmas.empty() && problem.chip.has(Feature::tma)))
    schedule.stream = request.stream.value_or(is_read_once(problem, choice));
  if (request.keep || std::ranges::any_of(problem.facts.transfers, &TransferFacts::reread))
    schedule.keep = choice.keep;
  return schedule;
}

}  // namespace

std::vector<Candidate> search(const Schedule& request, const Problem& problem, const Problem* repacked) {
  check_request(request, problem.facts, problem.chip);
  std::vector<Scored> found;
  Objection objection;
  const bool worth_repacking = repacked != nullptr && !problem.facts.mmas.empty();
  for (const bool thorough : {false, true}) {
    for (const bool repack :
         either(request.repack, worth_repacking ? std::vector{false, true} : std::vector{false})) {
      const Problem& posed = repack && repacked != nullptr ? *repacked : problem;
      for (Scored& one : Search(request, posed, thorough, objection).run()) {
        found.push_back({std::move(one.choice), one.microseconds, repack});
      }
    }
    if (!found.empty()) break;
  }
  if (found.empty()) throw UserError(objection.message);
  keep_best(found, found.size());
  std::vector<Candidate> candidates;
  candidates.reserve(found.size());
  for (const Scored& one : found) {
    candidates.push_back({schedule_of(one.choice, request, problem, one.repack), one.microseconds});
  }
  return candidates;
}

}  // namespace kiln::compiler
