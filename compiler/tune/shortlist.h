#pragma once

#include <span>
#include <vector>

#include "kiln/tuning.h"

namespace kiln::detail {

/// The `count` schedules most worth measuring, out of `ranked`, which has the fastest first. They are the
/// model's best, the best of each way to distribute work, and then fast ones that are unlike those taken:
/// where the model errs on one schedule, it errs on its neighbours too.
std::vector<Estimate> shortlist(std::span<const Estimate> ranked, std::size_t count);

/// Those that differ from `best` in one key, in the same order.
std::vector<Estimate> neighbours(std::span<const Estimate> ranked, const Schedule& best);

/// `best` with other values of the hints to L2 that `request` leaves open. The model does not rank those.
std::vector<Schedule> other_hints(const Schedule& best, const Schedule& request);

/// Each of `leaders` without multicast, and then each without prefetching, where `request` allows that.
/// Either helps one schedule and harms the next, by as much as the two differ.
std::vector<Estimate> plainer(std::span<const Estimate> leaders, const Schedule& request);

/// `base` with each phase as in the first of `faster` that changes only that phase.
Schedule with_best_phases(const Schedule& base, std::span<const Schedule> faster);

}  // namespace kiln::detail
