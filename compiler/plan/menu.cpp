#include "compiler/plan/menu.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/plan/cost_constants.h"
#include "compiler/plan/request.h"
#include "compiler/plan/resources.h"

namespace kiln::compiler {
namespace {

using Mma = Schedule::Mma;
using Store = Schedule::Store;
using Work = Schedule::Work;

constexpr int deepest_ring = 16;

/// Many of them want several CTAs on each SM.
bool has_small_matrices(const Problem& problem, int side) {
  if (problem.facts.mmas.size() != 1 || problem.facts.domain.size() <= 2) return false;
  const MmaFacts& mma = problem.facts.mmas[0];
  return std::max(problem.extents[mma.m], problem.extents[mma.n]) <= side && problem.extents[mma.k] <= 256;
}

/// Whether a long `each` loop, as of a recurrence, loads too little in each trip to keep memory busy. No tile
/// size changes that.
bool starves_in_steps(const Problem& problem) {
  constexpr std::int64_t fewest_trips = 32;
  double trip_bytes = 0;
  for (const TransferFacts& transfer : problem.facts.transfers) {
    if (!transfer.fetchable) continue;
    const int axis = transfer.loops.front();
    if (!transfer.box || problem.facts.axes[axis].size != 1 || problem.extents[axis] < fewest_trips)
      return false;
    trip_bytes += problem.bytes[transfer.argument] / static_cast<double>(problem.extents[axis]);
  }
  const double in_flight =
      constants::load_latency * problem.chip.gigabytes_per_second / problem.chip.gigahertz;
  return trip_bytes > 0 && trip_bytes < in_flight / 2;
}

}  // namespace

// None, or all trips of the first pass, as far as they leave room for a second CTA.
std::vector<int> Menu::keeps(const Plan& plan) const {
  const auto first = std::ranges::find_if(facts_.transfers, &TransferFacts::reread);
  if (first == facts_.transfers.end() || !facts_.mmas.empty() || plan.fetches(*first)) return {0};
  const auto trips = static_cast<double>(steps_along(problem_, plan, first->loops.front()));
  const double room = (problem_.chip.shared_bytes / 2.0 - 4096) / footprint_of(problem_, plan).kept_bytes;
  const int most = static_cast<int>(std::min({trips, room, 256.0}));
  return most > 0 ? std::vector{0, most} : std::vector{0};
}

std::vector<Overlap> Menu::overlaps(const Plan& plan, bool widely) const {
  const bool possible = plan.mma == Mma::wgmma && plan.specialize;
  const bool several = plan.warps > warpgroup_warps;
  std::vector<Overlap> all;
  if (possible && plan.can_overlap()) {
    if (several) all.push_back({true, true});
    all.push_back({true, false});
  }
  const bool staggers = possible && several && !facts_.chained && facts_.staggers &&
                        plan.stages_of(facts_.mmas[0].loops.front()) >= (request_.turns == true ? 2 : 3);
  const bool alternates =
      possible && several && facts_.alternates && plan.stages_of(facts_.mmas[0].loops.front()) > 1;
  if (staggers || alternates) all.push_back({false, true});
  // Where the warpgroups can be staggered, only the tuner doubts that it pays.
  if (!(staggers || alternates) || request_.turns == false) all.emplace_back();
  std::erase_if(all, [&](const Overlap& one) {
    return request_.overlap.value_or(one.on) != one.on || request_.turns.value_or(one.turns) != one.turns;
  });
  if (!widely && all.size() > 1) all.resize(1);
  return all;
}

std::vector<Mma> Menu::instructions() const {
  std::vector<Mma> all{Mma::tcgen05, Mma::wgmma, Mma::sync};
  std::erase_if(all, [&](Mma mma) { return !supports(problem_.chip, facts_, mma); });
  // Where TMA feeds a faster instruction, mma.sync wins only on tiles too small for that one.
  const auto suits_sync = [&](const MmaFacts& mma) {
    return !facts_.takes_boxes(mma) || has_small_matrices(problem_, 64);
  };
  if (thorough_ || std::ranges::any_of(facts_.mmas, suits_sync)) return all;
  // It also wins for a few rows among phases, where no warp only loads and each tile sets up TMA anew.
  const auto has_few_rows = [&](const MmaFacts& mma) { return problem_.extents[mma.m] <= 16; };
  if (problem_.joined && std::ranges::all_of(facts_.mmas, has_few_rows) &&
      supports(problem_.chip, facts_, Mma::sync))
    return {Mma::sync};
  all.resize(1);
  return all;
}

std::vector<int> Menu::warps(Mma mma) const {
  if (thorough_) return {4, 8, 12, 16, 2, 1, 3, 6};
  // With fewer tiles than SMs, only more warps can hide a tile's latencies.
  const auto fills_sms = [&] {
    const Plan finest{.sizes = std::vector(facts_.axes.size(), 1)};
    return cluster_tiles(problem_, finest) >= problem_.sms;
  };
  if (facts_.mmas.empty() && (facts_.all_receive || !fills_sms())) return {4, 8, 16};
  // A small matrix is too little for four warps to share.
  if (mma == Mma::sync && has_small_matrices(problem_, 32)) return {4, 8, 2, 1};
  return mma == Mma::wgmma ? std::vector{4, 8, 12} : std::vector{4, 8};
}

std::vector<bool> Menu::roles(Mma mma) const {
  const Chip& chip = problem_.chip;
  if (facts_.mmas.empty() || !chip.has(Feature::tma) || !can_specialize(facts_, mma)) return {false};
  if (thorough_ || (!chip.has(Feature::wgmma) && !chip.has(Feature::tcgen05))) return {true, false};
  // tcgen05 runs beside its warps anyway, and many results may need the registers of those that would serve
  // them.
  if (mma == Mma::tcgen05 && facts_.mmas.size() > 2) return {true, false};
  // Where no loop loads an operand, a second CTA on the SM may hide more than warps that load would.
  const auto streams = [](const TransferFacts& transfer) {
    return transfer.contiguous >= 0 && !transfer.loops.empty();
  };
  if (mma == Mma::wgmma && facts_.mmas.size() > 2 && std::ranges::none_of(facts_.transfers, streams))
    return {true, false};
  // The instructions with which threads copy are taken from those that multiply fp32.
  const auto gains = [&](const MmaFacts& one) { return one.a.dtype == fp32 && facts_.takes_boxes(one); };
  if (mma == Mma::sync && std::ranges::any_of(facts_.mmas, gains)) return {true, false};
  return {mma != Mma::sync};
}

// Swapping lets a computed right operand stay in registers, and the rows be the instruction's columns,
// which come in steps of 8. That pays where they are few, or where the tiles must fit a wave or two
// closely.
std::vector<bool> Menu::swaps() const {
  const bool feeds_another = std::ranges::any_of(
      facts_.mmas, [](const MmaFacts& mma) { return mma.a.home >= 0 || mma.b.home >= 0; });
  const auto gains = [&](const MmaFacts& mma) {
    const std::int64_t rows = problem_.extents[mma.m];
    // No instruction has more than 256 columns.
    if (thorough_ || mma.b.transfer < 0 || facts_.axes[mma.n].size > 256) return true;
    const std::int64_t columns = problem_.extents[mma.n];
    const bool few_waves = (rows >= 512 || (rows > 128 && rows % 64 != 0)) &&
                           rows * columns < std::int64_t{problem_.sms} * 256 * 256;
    const bool is_ragged = !facts_.outer_loops.empty() && problem_.stated[mma.m] && rows < 1024;
    const bool few_rows = rows < 128 && rows < columns;
    // Work along whole rows is dearer when swapped, so 64 rows must otherwise be at least half empty.
    if (facts_.whole_rows) return few_rows && (rows - 1) % 64 < 32 && !feeds_another;
    return few_rows || few_waves || is_ragged;
  };
  return std::ranges::any_of(facts_.mmas, gains) ? std::vector{false, true} : std::vector{false};
}

bool Menu::is_worth_trying(const Plan& plan) const {
  if (thorough_) return true;
  // With several MMAs, mma.sync moves every operand through registers that their results need.
  const auto suits_wgmma = [&](const MmaFacts& mma) {
    return plan.sizes[mma.m] % 64 == 0 || (facts_.axes[mma.m].size == 0 && problem_.extents[mma.m] >= 64);
  };
  if (plan.mma == Mma::sync && !request_.mma && request_.own_mma.empty() && facts_.mmas.size() > 1 &&
      supports(problem_.chip, facts_, Mma::wgmma) && std::ranges::all_of(facts_.mmas, suits_wgmma))
    return false;
  // Warpgroups that divide few columns each read the whole left operand. Only a wide accumulator makes up for
  // that, or a kernel that leaves no taller tile to choose.
  bool narrow = false;
  bool wide = std::ranges::all_of(facts_.axes, &AxisFacts::size);
  for (const MmaFacts& mma : facts_.mmas) {
    const Product product(mma, plan);
    narrow |= product.kind == MmaKind::wgmma && product.grid().columns > 1 &&
              product.n % (64 * product.grid().columns) != 0;
    wide |= product.n > 256;
  }
  return wide || !narrow;
}

std::vector<Sharing> Menu::sharings(const Plan& plan, bool widely) const {
  if (request_.spread > 1) return {{.spread = *request_.spread}};
  std::vector<Sharing> all = multicasts(plan, widely);
  const bool plain = all[0].cluster == std::array{1, 1} && request_.work.value_or(Work::grid) == Work::grid;
  if (request_.spread || !plain || facts_.spread_axes.empty() || !problem_.chip.has(Feature::multicast))
    return all;
  // A spread fills idle SMs, or shortens what a second pass must find in the caches.
  Plan alone = plan;
  alone.cluster = {1, 1};
  alone.spread = 1;
  const double idle = facts_.all_receive ? 8 : problem_.sms / cluster_tiles(problem_, alone);
  const auto steps = static_cast<double>(steps_along(problem_, alone, facts_.spread_axes.back()));
  const double largest = std::min(problem_.chip.largest_cluster, 8);
  const int most = static_cast<int>(std::min({largest, idle, facts_.mmas.empty() ? steps : steps / 2}));
  if (most > 1) all.push_back({.spread = most});
  if (most > 3) all.push_back({.spread = most / 2});
  return all;
}

std::vector<Sharing> Menu::multicasts(const Plan& plan, bool widely) const {
  if (request_.pair == true) return {{{2, 1}, true}};
  std::vector<Sharing> all;
  if (!request_.cluster.empty()) {
    all.push_back({{request_.cluster[0], request_.cluster[1]}});
  } else {
    for (const std::array<int, 2>& cluster : clusters(plan, widely)) all.push_back({cluster});
  }
  // In a pair, threads must wait for each load of scales, so that is only taken on request.
  const bool has_scales = std::ranges::any_of(facts_.transfers, &TransferFacts::scales);
  if (!request_.pair && plan.mma == Mma::tcgen05 && !plan.swap && !has_scales &&
      std::ranges::count(all, std::array{2, 1}, &Sharing::cluster) > 0) {
    all.push_back({{2, 1}, true});
  }
  return all;
}

std::vector<std::array<int, 2>> Menu::clusters(const Plan& plan, bool widely) const {
  std::vector<std::array<int, 2>> all{{1, 1}};
  const Axes& domain = facts_.domain;
  if (!plan.specialize || !problem_.chip.has(Feature::multicast) || domain.size() < 2 ||
      std::ranges::any_of(facts_.mmas, &MmaFacts::beside_math)) {
    return all;
  }
  const MmaFacts& mma = facts_.mmas[0];
  if (mma.m != domain[domain.size() - 2] || mma.n != domain.back()) return all;
  // A ragged number of rows would leave CTAs of a cluster idle.
  const std::int64_t rows = facts_.countable ? steps_along(problem_, plan, mma.m) : 1;
  const std::int64_t columns = steps_along(problem_, plan, mma.n);
  // Sharing the larger operand gains most.
  const bool tall = !facts_.countable || problem_.extents[mma.m] > problem_.extents[mma.n];
  if (columns > 1 && (widely || tall)) all.push_back({1, 2});
  if (rows > 1 && (widely || all.size() == 1 || plan.mma == Mma::tcgen05)) all.push_back({2, 1});
  // Clusters of four leave some SMs idle. They pay most where L2 cannot merge the tiles' requests.
  const bool unmerged = std::ranges::any_of(facts_.transfers, [&](const TransferFacts& transfer) {
    return !transfer.store && problem_.pitch_alignment[transfer.argument] < sector_bytes;
  });
  if (rows > 1 && columns > 1 && (widely || unmerged)) all.push_back({2, 2});
  if (unmerged && columns > 3 && (widely || rows == 1)) all.push_back({1, 4});
  if (unmerged && rows > 3 && (widely || columns == 1)) all.push_back({4, 1});
  return all;
}

// The height at which a wave reads the fewest bytes.
int Menu::square_group(const Plan& plan) const {
  const Axes& domain = facts_.domain;
  if (facts_.mmas.empty() || domain.size() < 2) return 1;
  // Rows such as heads share no operand. Where tiles differ in length, a band starts its long ones
  // together.
  if (facts_.axes[domain[domain.size() - 2]].size != 0)
    return facts_.countable && !std::ranges::all_of(facts_.axes, &AxisFacts::exact) ? 8 : 1;
  const double aspect =
      static_cast<double>(plan.sizes[domain.back()]) / plan.sizes[domain[domain.size() - 2]];
  return std::clamp(static_cast<int>(std::bit_floor(static_cast<unsigned>(std::sqrt(problem_.sms * aspect)))),
                    4, 16);
}

std::vector<Schedule::Pages> Menu::pages() const {
  // Among phases, each tile would first set up TMA's barriers and fences.
  if (!has_pages(problem_) || (problem_.joined && !thorough_)) return {Schedule::Pages::threads};
  return {Schedule::Pages::tma, Schedule::Pages::threads};
}

// Without an MMA, a ring is there only if stages are asked for, or if nothing else can hide the latency. One
// that is not an operand's gives way where it finds no room.
std::vector<bool> Menu::rings() const {
  if (facts_.mmas.empty() && request_.own_stages.empty() &&
      !(request_.stages ? request_.stages > 1 : starves_in_steps(problem_)))
    return {false};
  const auto is_optional = [](const TransferFacts& transfer) {
    return transfer.fetchable && transfer.contiguous < 0 && !(transfer.box && transfer.beside_mma);
  };
  if (std::ranges::any_of(facts_.transfers, is_optional)) return {true, false};
  return {!facts_.mmas.empty()};
}

std::vector<bool> Menu::preloads(const Plan& plan) const {
  const bool possible = plan.specialize && !plan.pair && plan.spread == 1 &&
                        !Schedule::splits_loop(request_.work) &&
                        std::ranges::any_of(facts_.transfers, &TransferFacts::preloadable);
  return possible ? std::vector{true, false} : std::vector{false};
}

std::vector<bool> Menu::flats(const Plan& plan) const {
  const auto gains = [&](const TransferFacts& transfer) { return is_one_run(problem_, plan, transfer); };
  if (std::ranges::none_of(facts_.transfers, gains)) return {false};
  return facts_.mmas.empty() || thorough_ ? std::vector{true, false} : std::vector{true};
}

std::vector<Store> Menu::stores() const {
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

std::vector<int> Menu::stages(const Plan& plan, const Footprint& footprint, bool widely) const {
  if (footprint.stage_bytes == 0) return {plan.own_stages.empty() ? 1 : std::ranges::max(plan.own_stages)};
  const int most =
      std::clamp(footprint.most_stages(problem_.shared_bytes()), thorough_ ? 1 : 2, deepest_ring);
  if (most <= 2 || problem_.ctas_per_sm > 0) return {most};
  if (facts_.mmas.empty() && most > 4) return {most, most / 2};
  if (plan.specialize) {
    // Half of the memory is for a second CTA, of this kernel or of the next.
    const int half = footprint.most_stages((problem_.chip.shared_bytes / 2.0) - 512);
    const bool fits = can_share_sm(plan.computing_warps(), footprint.sums) && footprint.tensor_columns == 0 &&
                      plan.tiles() <= 2;
    return fits && half >= 3 && half < most ? std::vector{most, half} : std::vector{most};
  }
  // A shallower ring makes room for another CTA.
  if (!widely) return {3};
  return most == 3 ? std::vector{3, 2} : std::vector{4, 3, 2};
}

std::vector<std::pair<Work, int>> Menu::distributions(const Plan& plan, const Footprint& footprint,
                                                      bool widely) const {
  if (request_.work) return {{*request_.work, request_.splits}};
  if (plan.spread > 1) return {{Work::grid, 0}};
  // Tiles of unequal length are balanced only by the hardware's own queue.
  const bool even = std::ranges::all_of(facts_.axes, &AxisFacts::is_known);
  const bool persists = (plan.specialize && even) || !facts_.countable;
  const bool free = widely && plan.specialize && facts_.countable;
  std::vector<std::pair<Work, int>> all{{persists ? Work::persistent : Work::grid, 0}};
  if (free) all.emplace_back(persists ? Work::grid : Work::persistent, 0);
  if (free && problem_.chip.has(Feature::launch_control)) all.emplace_back(Work::clc, 0);
  if (facts_.split_axis < 0 || plan.preload || steps_along(problem_, plan, facts_.split_axis) < 4) return all;

  Plan resident = plan;
  resident.work = Work::persistent;
  const double workers = worker_count(problem_, resident, footprint);
  const double tiles = cluster_tiles(problem_, plan);
  // A split deals tiles in turn, which leaves those of a causal mask unbalanced.
  const bool only_fills =
      facts_.mmas.empty() || (facts_.chained && std::ranges::any_of(facts_.mmas, &MmaFacts::follows_rows));
  if (tiles > (only_fills ? 1 : 16) * workers) return all;
  if (!facts_.countable) {
    // Among ragged groups, Stream-K's bookkeeping may not fit the registers.
    all.emplace_back(Work::splitk, 4);
    if (tiles < workers / 4) all.emplace_back(Work::streamk, 0);
    return all;
  }
  // A last wave that is nearly full has less to gain than its pieces cost.
  const double cut = std::fmod(tiles, workers);
  if (cut == 0 || cut > 0.87 * workers) return all;
  if (!problem_.joined) all.emplace_back(Work::streamk, 0);
  // Among phases, even an empty piece costs a ticket.
  const auto steps = static_cast<double>(steps_along(problem_, plan, facts_.split_axis));
  const int ways = static_cast<int>(std::min({workers / cut, 64.0, problem_.joined ? steps : 64.0}));
  if (ways >= 2) all.emplace_back(Work::splitk, ways);
  if (widely && ways >= 4) all.emplace_back(Work::splitk, ways / 2);
  return all;
}

}  // namespace kiln::compiler
