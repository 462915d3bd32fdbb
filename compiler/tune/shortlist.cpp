#include "compiler/tune/shortlist.h"

#include <algorithm>
#include <limits>

#include "runtime/text.h"

namespace kiln::detail {
namespace {

/// Stream-K often cuts just as some `splitk:N` does, and the model then gives both one time.
bool is_same_split(const Estimate& a, const Estimate& b) {
  return a.microseconds == b.microseconds && a.schedule.tile == b.schedule.tile &&
         a.schedule.work != b.schedule.work;
}

/// How much slower `left` counts as, once `right` has been taken.
double handicap(const Estimate& left, const Estimate& right) {
  if (is_same_split(left, right)) return 1.5;
  const Schedule& a = left.schedule;
  const Schedule& b = right.schedule;
  const bool same_work =
      a.work == b.work && a.splits == b.splits && a.spread == b.spread && a.repack == b.repack;
  if (a.tile != b.tile) return same_work ? 1.01 : 1;
  const bool same_roles =
      a.cluster == b.cluster && a.swap == b.swap && a.warps == b.warps && a.pair == b.pair;
  return same_work && same_roles ? 1.12 : 1.05;
}

/// In how many keys two schedules differ. The ring and the hints to L2 follow from the rest.
int distance(const Schedule& a, const Schedule& b) {
  const auto keys = [](Schedule schedule) {
    schedule.stages.reset();
    schedule.prefetch.reset();
    schedule.stream.reset();
    if (!schedule.overlap) schedule.turns.reset();
    return schedule.str();
  };
  const std::string left = keys(a);
  const std::string right = keys(b);
  const auto theirs = words(right);
  const auto differs = [&](std::string_view item) { return std::ranges::count(theirs, item) == 0; };
  return std::max(1, static_cast<int>(std::ranges::count_if(words(left), differs)));
}

/// The one phase in which `schedule` differs from `base`, if there is just one.
std::optional<std::size_t> changed_phase(Schedule schedule, const Schedule& base) {
  const auto own = std::ranges::mismatch(schedule.phases, base.phases).in1;
  if (own == schedule.phases.end() || schedule.phases.size() != base.phases.size()) return std::nullopt;
  const std::size_t phase = own - schedule.phases.begin();
  *own = base.phases[phase];
  return schedule == base ? std::optional(phase) : std::nullopt;
}

/// The best of each way to launch, and then the first of those with one phase changed. A phase's share of the
/// changes is its share of those that are listed.
std::vector<Estimate> shortlist_of_phases(std::span<const Estimate> ranked, std::size_t count) {
  const Estimate& base = ranked[0];
  std::vector<Estimate> chosen;
  std::vector<std::vector<Estimate>> variants;
  for (const Schedule& own : base.schedule.phases) variants.push_back({{own, base.microseconds}});
  for (const Estimate& estimate : ranked) {
    const Schedule& schedule = estimate.schedule;
    if (const auto phase = changed_phase(schedule, base.schedule))
      variants[*phase].push_back({schedule.phases[*phase], estimate.microseconds});
    const auto is_alike = [&](const Estimate& other) {
      return other.schedule.launches == schedule.launches && other.schedule.repack == schedule.repack;
    };
    if (chosen.size() < count && std::ranges::none_of(chosen, is_alike)) chosen.push_back(estimate);
  }
  std::vector<std::size_t> shares(variants.size(), 1);
  for (std::size_t place = chosen.size(); place < count; ++place) {
    std::size_t next = 0;
    for (std::size_t phase = 1; phase < variants.size(); ++phase)
      if (variants[phase].size() * shares[next] > variants[next].size() * shares[phase]) next = phase;
    ++shares[next];
  }
  for (std::size_t phase = 0; phase < variants.size(); ++phase) {
    for (const Estimate& own : shortlist(variants[phase], shares[phase])) {
      if (own.schedule == base.schedule.phases[phase]) continue;
      chosen.push_back({base.schedule, own.microseconds});
      chosen.back().schedule.phases[phase] = own.schedule;
    }
  }
  return chosen;
}

}  // namespace

Schedule with_best_phases(const Schedule& base, std::span<const Schedule> faster) {
  Schedule best = base;
  for (const Schedule& schedule : faster) {
    const auto phase = changed_phase(schedule, base);
    if (phase && best.phases[*phase] == base.phases[*phase]) best.phases[*phase] = schedule.phases[*phase];
  }
  return best;
}

std::vector<Estimate> shortlist(std::span<const Estimate> ranked, std::size_t count) {
  if (!ranked.empty() && !ranked[0].schedule.phases.empty()) return shortlist_of_phases(ranked, count);
  constexpr double taken = std::numeric_limits<double>::infinity();
  count = std::min(count, ranked.size());
  std::vector<double> scores(ranked.size());
  std::ranges::transform(ranked, scores.begin(), &Estimate::microseconds);
  std::vector<Estimate> chosen;
  const auto take = [&](std::size_t index) {
    chosen.push_back(ranked[index]);
    scores[index] = taken;
    for (std::size_t i = 0; i < ranked.size(); ++i) scores[i] *= handicap(ranked[i], ranked[index]);
  };
  for (std::size_t i = 0; i < ranked.size() && chosen.size() < (count + 1) / 2; ++i) {
    const Schedule& schedule = ranked[i].schedule;
    // The model knows least about the fix-up of a split, so those get more rope.
    if (ranked[i].microseconds > ranked[0].microseconds * (Schedule::splits_loop(schedule.work) ? 1.6 : 1.3))
      continue;
    if (std::ranges::none_of(chosen, [&](const Estimate& other) {
          return is_same_split(other, ranked[i]) || (other.schedule.work == schedule.work &&
                                                     (other.schedule.spread > 1) == (schedule.spread > 1) &&
                                                     other.schedule.repack == schedule.repack);
        }))
      take(i);
  }
  while (chosen.size() < count) take(std::ranges::min_element(scores) - scores.begin());
  return chosen;
}

std::vector<Estimate> neighbours(std::span<const Estimate> ranked, const Schedule& best) {
  std::vector<Estimate> near;
  for (const Estimate& estimate : ranked) {
    if (estimate.schedule != best && distance(estimate.schedule, best) == 1) near.push_back(estimate);
  }
  return near;
}

std::vector<Schedule> other_hints(const Schedule& best, const Schedule& request) {
  std::vector<Schedule> others;
  if (best.stream && !request.stream) others.emplace_back(best).stream = !*best.stream;
  if (best.turns == true && best.overlap != true && !request.turns) others.emplace_back(best).turns = false;
  if (const int trips = best.prefetch.value_or(0); best.prefetch && !request.prefetch) {
    others.emplace_back(best).prefetch = std::min(std::max(2 * trips, 1), 256);
    if (trips > 0) others.emplace_back(best).prefetch = 0;
    if (trips > 1) others.emplace_back(best).prefetch = trips / 2;
  }
  return others;
}

std::vector<Estimate> plainer(std::span<const Estimate> leaders, const Schedule& request) {
  std::vector<Estimate> others;
  for (const Estimate& leader : leaders) {
    const Schedule& schedule = leader.schedule;
    if (request.cluster.empty() && schedule.pair != true &&
        std::ranges::any_of(schedule.cluster, [](int side) { return side > 1; }))
      others.emplace_back(leader).schedule.cluster = {1, 1};
  }
  for (const Estimate& leader : leaders) {
    if (!request.prefetch && leader.schedule.prefetch > 0) others.emplace_back(leader).schedule.prefetch = 0;
  }
  return others;
}

}  // namespace kiln::detail
