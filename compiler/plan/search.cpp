// The search has two rounds. The first gives each shape of tile its plainest schedules; the second tries
// clusters, splits, stores and ring depths on the best shapes alone.
#include "compiler/plan/search.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/plan/caching.h"
#include "compiler/plan/cost.h"
#include "compiler/plan/legality.h"
#include "compiler/plan/shapes.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

using Mma = Schedule::Mma;
using Store = Schedule::Store;
using Work = Schedule::Work;

constexpr std::size_t most_shapes = 24;
constexpr std::size_t most_for_a_shape = 16;
constexpr int deepest_ring = 16;

/// The value that the request gives, or else the usual ones.
template <class Value>
std::vector<Value> either(const std::optional<Value>& given, std::vector<Value> usual) {
  return given ? std::vector<Value>{*given} : std::move(usual);
}

struct Sharing {
  std::array<int, 2> cluster{1, 1};
  bool pair = false;
  int spread = 1;
};

struct Overlap {
  bool on = false;
  bool turns = false;
};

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

class Search {
 public:
  /// A thorough search also tries what is seldom fast, for a request that nothing usual completes.
  Search(const Schedule& request, const Problem& problem, bool thorough, Objection& objection)
      : request_(request),
        problem_(problem),
        facts_(problem.facts),
        thorough_(thorough),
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
    for (const Mma mma : either(request_.mma, instructions())) {
      choice.mma = mma;
      const std::vector<int> warp_counts = either(request_.warps, usual_warps(mma));
      const std::vector<bool> roles = either(request_.specialize, usual_roles(mma));
      for (const bool swap : either(request_.swap, usual_swaps())) {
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
    for (const Sharing& sharing : sharings(choice, widely)) {
      choice.cluster = sharing.cluster;
      choice.pair = sharing.pair;
      choice.spread = sharing.spread;
      choice.group = request_.group.value_or(square_group(choice));
      for (const Store store : either(request_.store, usual_stores())) {
        choice.store = store;
        for (const int keep : either(request_.keep, usual_keeps(choice))) {
          choice.keep = keep;
          vary_loops(choice, widely, visit);
        }
      }
    }
  }

  template <class Visit>
  void vary_loops(Choice& choice, bool widely, Visit& visit) {
    const Footprint footprint = footprint_of(problem_, choice);
    for (const int stages : either(request_.stages, usual_stages(choice, footprint, widely))) {
      choice.stages = stages;
      for (const auto& [work, splits] : distributions(choice, footprint, widely)) {
        choice.work = work;
        choice.splits = splits;
        if (!is_legal(problem_, choice, footprint, objection_)) continue;
        for (const Overlap& overlap : overlaps(choice, widely)) {
          choice.overlap = overlap.on;
          choice.turns = overlap.turns;
          visit(estimate_microseconds(problem_, choice, footprint));
        }
      }
    }
  }

  /// None, or all trips of the first pass, as far as they leave room for a second CTA.
  [[nodiscard]] std::vector<int> usual_keeps(const Choice& choice) const {
    const auto first = std::ranges::find_if(facts_.transfers, &TransferFacts::reread);
    if (first == facts_.transfers.end() || !facts_.mmas.empty()) return {0};
    const auto trips = static_cast<double>(steps_along(problem_, choice, first->loops.front()));
    const double room = (problem_.chip.shared_bytes / 2.0 - 4096) / footprint_of(problem_, choice).kept_bytes;
    const int most = static_cast<int>(std::min({trips, room, 256.0}));
    return most > 0 ? std::vector{0, most} : std::vector{0};
  }

  [[nodiscard]] std::vector<Overlap> overlaps(const Choice& choice, bool widely) const {
    const bool possible = choice.mma == Mma::wgmma && choice.specialize;
    const bool several = choice.warps > warpgroup_warps;
    std::vector<Overlap> all;
    if (possible && facts_.chained && !choice.swap) {
      if (several) all.push_back({true, true});
      all.push_back({true, false});
    }
    const bool staggers = possible && several && !facts_.chained && choice.stages >= 2 && facts_.staggers &&
                          (request_.turns == true || choice.stages > 2);
    if (staggers) all.push_back({false, true});
    // Where the warpgroups can be staggered, only the tuner doubts that it pays.
    if (!staggers || request_.turns == false) all.emplace_back();
    std::erase_if(all, [&](const Overlap& one) {
      return request_.overlap.value_or(one.on) != one.on || request_.turns.value_or(one.turns) != one.turns;
    });
    if (!widely && all.size() > 1) all.resize(1);
    return all;
  }

  [[nodiscard]] std::vector<Mma> instructions() const {
    std::vector<Mma> all{Mma::tcgen05, Mma::wgmma, Mma::sync};
    std::erase_if(all, [&](Mma mma) { return !supports(problem_.chip, facts_, mma); });
    // Where TMA feeds a faster instruction, mma.sync wins only on tiles too small for that one.
    const auto suits_sync = [&](const MmaFacts& mma) {
      const auto by_threads = [&](const OperandFacts& operand) {
        return operand.transfer < 0 || !facts_.transfers[operand.transfer].box;
      };
      return by_threads(mma.a) || by_threads(mma.b);
    };
    if (!thorough_ && std::ranges::none_of(facts_.mmas, suits_sync)) all.resize(1);
    return all;
  }

  [[nodiscard]] std::vector<int> usual_warps(Mma mma) const {
    if (thorough_) return {4, 8, 12, 16, 2, 1, 3, 6};
    if (facts_.all_receive && facts_.mmas.empty()) return {4, 8, 16};
    return mma == Mma::wgmma ? std::vector{4, 8, 12} : std::vector{4, 8};
  }

  [[nodiscard]] std::vector<bool> usual_roles(Mma mma) const {
    const Chip& chip = problem_.chip;
    if (facts_.mmas.empty() || !chip.has(Feature::tma)) return {false};
    if (thorough_ || (!chip.has(Feature::wgmma) && !chip.has(Feature::tcgen05))) return {true, false};
    return {mma != Mma::sync};
  }

  /// Swapping lets a computed right operand stay in registers, and the rows be the instruction's columns,
  /// which come in steps of 8. That pays where they are few, or where the tiles must fit a wave or two
  /// closely.
  [[nodiscard]] std::vector<bool> usual_swaps() const {
    const auto gains = [&](const MmaFacts& mma) {
      const std::int64_t rows = problem_.extents[mma.m];
      if (thorough_ || mma.b.transfer < 0) return true;
      const std::int64_t columns = problem_.extents[mma.n];
      const bool few_waves = (rows >= 512 || (rows > 128 && rows % 64 != 0)) &&
                             rows * columns < std::int64_t{problem_.sms} * 256 * 256;
      return !facts_.whole_rows && ((rows < 128 && rows < columns) || few_waves);
    };
    return std::ranges::any_of(facts_.mmas, gains) ? std::vector{false, true} : std::vector{false};
  }

  [[nodiscard]] std::vector<Sharing> sharings(const Choice& choice, bool widely) const {
    if (request_.spread > 1) return {{.spread = *request_.spread}};
    std::vector<Sharing> all = multicasts(choice, widely);
    const bool plain = all[0].cluster == std::array{1, 1} && request_.work.value_or(Work::grid) == Work::grid;
    if (request_.spread || !plain || facts_.spread_axes.empty() || !problem_.chip.has(Feature::multicast))
      return all;
    // A spread fills idle SMs, or shortens what a second pass must find in the caches.
    Choice alone = choice;
    alone.cluster = {1, 1};
    alone.spread = 1;
    const double idle = facts_.all_receive ? 8 : problem_.sms / cluster_tiles(problem_, alone);
    const auto steps = static_cast<double>(steps_along(problem_, alone, facts_.spread_axes.back()));
    const int most = static_cast<int>(std::min({8.0, idle, facts_.mmas.empty() ? steps : steps / 2}));
    if (most > 1) all.push_back({.spread = most});
    if (most > 3) all.push_back({.spread = most / 2});
    return all;
  }

  [[nodiscard]] std::vector<Sharing> multicasts(const Choice& choice, bool widely) const {
    if (request_.pair == true) return {{{2, 1}, true}};
    std::vector<Sharing> all;
    if (!request_.cluster.empty()) {
      all.push_back({{request_.cluster[0], request_.cluster[1]}});
    } else {
      for (const std::array<int, 2>& cluster : usual_clusters(choice, widely)) all.push_back({cluster});
    }
    if (!request_.pair && choice.mma == Mma::tcgen05 && !choice.swap &&
        std::ranges::count(all, std::array{2, 1}, &Sharing::cluster) > 0) {
      all.push_back({{2, 1}, true});
    }
    return all;
  }

  [[nodiscard]] std::vector<std::array<int, 2>> usual_clusters(const Choice& choice, bool widely) const {
    std::vector<std::array<int, 2>> all{{1, 1}};
    const Axes& domain = facts_.domain;
    if (!choice.specialize || !problem_.chip.has(Feature::multicast) || facts_.whole_rows ||
        domain.size() < 2)
      return all;
    const MmaFacts& mma = facts_.mmas[0];
    if (mma.m != domain[domain.size() - 2] || mma.n != domain.back()) return all;
    // A ragged number of rows would leave CTAs of a cluster idle.
    const std::int64_t rows = facts_.countable ? steps_along(problem_, choice, mma.m) : 1;
    const std::int64_t columns = steps_along(problem_, choice, mma.n);
    // Sharing the larger operand gains most.
    const bool tall = !facts_.countable || problem_.extents[mma.m] > problem_.extents[mma.n];
    if (columns > 1 && (widely || tall)) all.push_back({1, 2});
    if (rows > 1 && (widely || all.size() == 1 || choice.mma == Mma::tcgen05)) all.push_back({2, 1});
    // Clusters of four leave some SMs idle. They pay most where L2 cannot merge the tiles' requests.
    const bool unmerged = std::ranges::any_of(facts_.transfers, [&](const TransferFacts& transfer) {
      return !transfer.store && problem_.pitch_alignment[transfer.argument] < sector_bytes;
    });
    if (rows > 1 && columns > 1 && (widely || unmerged)) all.push_back({2, 2});
    if (unmerged && columns > 3 && (widely || rows == 1)) all.push_back({1, 4});
    if (unmerged && rows > 3 && (widely || columns == 1)) all.push_back({4, 1});
    return all;
  }

  /// The height at which a wave reads the fewest bytes.
  [[nodiscard]] int square_group(const Choice& choice) const {
    const Axes& domain = facts_.domain;
    if (facts_.mmas.empty() || domain.size() < 2) return 1;
    // Rows such as heads share no operand. Where tiles differ in length, a band starts its long ones
    // together.
    if (facts_.axes[domain[domain.size() - 2]].size != 0)
      return facts_.countable && !std::ranges::all_of(facts_.axes, &AxisFacts::exact) ? 8 : 1;
    const double aspect =
        static_cast<double>(choice.sizes[domain.back()]) / choice.sizes[domain[domain.size() - 2]];
    return std::clamp(
        static_cast<int>(std::bit_floor(static_cast<unsigned>(std::sqrt(problem_.sms * aspect)))), 4, 16);
  }

  [[nodiscard]] std::vector<Store> usual_stores() const {
    const auto any_store = [&](bool TransferFacts::* able) {
      return std::ranges::any_of(facts_.transfers,
                                 [&](const TransferFacts& one) { return one.store && one.*able; });
    };
    if (facts_.mmas.empty()) return {Store::direct};
    // Staging may cost the ring a slot.
    if (problem_.chip.has(Feature::tma) && any_store(&TransferFacts::box)) return {Store::tma, Store::direct};
    return any_store(&TransferFacts::shiftable) ? std::vector{Store::staged, Store::direct}
                                                : std::vector{Store::direct};
  }

  [[nodiscard]] std::vector<int> usual_stages(const Choice& choice, const Footprint& footprint,
                                              bool widely) const {
    if (footprint.stage_bytes == 0) return {1};
    const double room = (problem_.chip.shared_bytes - footprint.fixed_bytes) / footprint.stage_bytes;
    const int most = static_cast<int>(std::clamp<double>(room, thorough_ ? 1 : 2, deepest_ring));
    if (most <= 2) return {most};
    if (choice.specialize) {
      // Half of the memory is for a second CTA, of this kernel or of the next.
      const auto half = static_cast<int>((problem_.chip.shared_bytes / 2.0 - 512 - footprint.fixed_bytes) /
                                         footprint.stage_bytes);
      const bool fits = can_share_sm(choice.warps, footprint.held_registers) &&
                        footprint.tensor_columns == 0 && choice.tiles() <= 2;
      return fits && half >= 3 && half < most ? std::vector{most, half} : std::vector{most};
    }
    // A shallower ring makes room for another CTA.
    if (!widely) return {3};
    return most == 3 ? std::vector{3, 2} : std::vector{4, 3, 2};
  }

  [[nodiscard]] std::vector<std::pair<Work, int>> distributions(const Choice& choice,
                                                                const Footprint& footprint,
                                                                bool widely) const {
    if (request_.work) return {{*request_.work, request_.splits}};
    if (choice.spread > 1) return {{Work::grid, 0}};
    // Tiles of unequal length are balanced only by the hardware's own queue.
    const bool even = std::ranges::all_of(facts_.axes, &AxisFacts::exact);
    const bool persists = (choice.specialize && even) || !facts_.countable;
    const bool free = widely && choice.specialize && facts_.countable;
    std::vector<std::pair<Work, int>> all{{persists ? Work::persistent : Work::grid, 0}};
    if (free) all.emplace_back(persists ? Work::grid : Work::persistent, 0);
    if (free && problem_.chip.has(Feature::launch_control)) all.emplace_back(Work::clc, 0);
    if (facts_.split_axis < 0 || steps_along(problem_, choice, facts_.split_axis) < 4) return all;

    Choice resident = choice;
    resident.work = Work::persistent;
    const double workers = worker_count(problem_, resident, footprint);
    const double tiles = cluster_tiles(problem_, choice);
    const double cut = std::fmod(tiles, workers);
    // A last wave that is nearly full has less to gain than its pieces cost.
    if ((facts_.countable && (cut == 0 || cut > 0.87 * workers)) ||
        tiles > (facts_.mmas.empty() ? 1 : 16) * workers)
      return all;
    // Among ragged groups, Stream-K's bookkeeping may not fit the registers.
    if (!facts_.countable) all.emplace_back(Work::splitk, 4);
    if (facts_.countable || tiles < workers / 4) all.emplace_back(Work::streamk, 0);
    if (!facts_.countable) return all;
    const int ways = static_cast<int>(std::min(workers / cut, 64.0));
    if (ways >= 2) all.emplace_back(Work::splitk, ways);
    if (widely && ways >= 4) all.emplace_back(Work::splitk, ways / 2);
    return all;
  }

  const Schedule& request_;
  const Problem& problem_;
  const KernelFacts& facts_;
  bool thorough_;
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
