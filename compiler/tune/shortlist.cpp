#include "compiler/tune/shortlist.h"

#include <algorithm>
#include <limits>

namespace kiln::detail {
namespace {

/// How much slower `a` counts as, once `b` has been taken.
double handicap(const Schedule& a, const Schedule& b) {
  const bool same_work = a.work == b.work && a.splits == b.splits && a.repack == b.repack;
  if (a.tile != b.tile) return same_work ? 1.01 : 1;
  const bool same_roles =
      a.cluster == b.cluster && a.swap == b.swap && a.warps == b.warps && a.pair == b.pair;
  return same_work && same_roles ? 1.12 : 1.03;
}

bool splits_reduction(const Schedule& schedule) {
  return schedule.work == Schedule::Work::splitk || schedule.work == Schedule::Work::streamk;
}

}  // namespace

std::vector<Estimate> shortlist(std::span<const Estimate> ranked, std::size_t count) {
  constexpr double taken = std::numeric_limits<double>::infinity();
  count = std::min(count, ranked.size());
  std::vector<double> scores(ranked.size());
  std::ranges::transform(ranked, scores.begin(), &Estimate::microseconds);
  std::vector<Estimate> chosen;
  const auto take = [&](std::size_t index) {
    chosen.push_back(ranked[index]);
    scores[index] = taken;
    for (std::size_t i = 0; i < ranked.size(); ++i)
      scores[i] *= handicap(ranked[i].schedule, ranked[index].schedule);
  };
  for (std::size_t i = 0; i < ranked.size() && chosen.size() < (count + 1) / 2; ++i) {
    const Schedule& schedule = ranked[i].schedule;
    // The model knows least about the fix-up of a split, so those get more rope.
    if (ranked[i].microseconds > ranked[0].microseconds * (splits_reduction(schedule) ? 2 : 1.5)) continue;
    if (std::ranges::none_of(chosen, [&](const Estimate& other) {
          return other.schedule.work == schedule.work && other.schedule.repack == schedule.repack;
        }))
      take(i);
  }
  while (chosen.size() < count) take(std::ranges::min_element(scores) - scores.begin());
  return chosen;
}

}  // namespace kiln::detail
