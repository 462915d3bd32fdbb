#include "compiler/jit/retreat.h"

#include <algorithm>

namespace kiln::detail {
namespace {

constexpr std::size_t most_attempts = 4;

/// Schedules of one tile would spill alike, except that a split needs more registers than a whole tile, and
/// threads that copy pages leave fewer.
bool spills_alike(const Schedule& schedule, const Schedule& tried) {
  return tried.tile == schedule.tile && tried.warps == schedule.warps &&
         tried.specialize == schedule.specialize && tried.pages == schedule.pages &&
         (Schedule::splits_loop(schedule.work) || !Schedule::splits_loop(tried.work)) &&
         std::ranges::equal(schedule.phases, tried.phases, spills_alike);
}

}  // namespace

std::pair<std::size_t, int> badness(const nvrtc::Report& report) {
  return {report.advisories.size(), report.spill_bytes + report.stack_bytes};
}

Schedule without_hoisting(Schedule schedule) {
  schedule.hoist = false;
  return schedule;
}

Retreat::Retreat(std::span<const compiler::Candidate> candidates)
    : first_(candidates.front().schedule),
      by_phase_(!candidates.front().spare_by_phase.empty()),
      paths_(by_phase_ ? first_.phases.size() : 1) {
  for (const compiler::Candidate& candidate : candidates) {
    // Only a measurement or the user makes phases share a launch.
    if (candidate.schedule.launches != first_.launches) continue;
    if (!by_phase_) paths_[0].choices.push_back(candidate);
    if (!by_phase_ || candidate.schedule.repack != first_.repack) continue;
    for (std::size_t i = 0; i < paths_.size(); ++i)
      paths_[i].choices.push_back({candidate.schedule.phases[i], 0, candidate.spare_by_phase[i]});
  }
  for (Path& path : paths_) path.current = path.best = path.choices.front().schedule;
}

Schedule Retreat::schedule() const {
  if (!by_phase_) return paths_[0].current;
  Schedule whole = first_;
  std::ranges::transform(paths_, whole.phases.begin(), &Path::current);
  return whole;
}

bool Retreat::is_over() const { return std::ranges::all_of(paths_, &Path::is_over); }

void Retreat::note(const nvrtc::Output& output, const LaunchDescription& launch) {
  for (std::size_t i = 0; i < paths_.size(); ++i)
    paths_[i].note(by_phase_ ? nvrtc::Report::parse(output.log, launch.steps.at(i).entry) : output.report);
}

void Retreat::note_refusal() {
  for (Path& path : paths_) path.note(std::nullopt);
}

void Retreat::Path::note(const std::optional<nvrtc::Report>& report) {
  if (is_over) return;
  if (report && (!best_report || badness(*report) < badness(*best_report))) {
    best = current;
    best_report = report;
  }
  const bool ends = is_last || (report && report->clean());
  const std::optional<Schedule> following = ends ? std::nullopt : next(report ? report->spill_bytes : 0);
  is_over = !following;
  current = following.value_or(best);
}

std::optional<Schedule> Retreat::Path::next(int spilled) {
  if (spilled > 0 && spilled <= slight_spill_bytes && !current.hoist) return without_hoisting(current);
  // After a spill, only a plan with clearly less pressure is worth another compilation.
  if (spilled > 0) least_spare = choices[tried.back()].spare_registers + std::clamp(spilled / 16, 8, 48);
  for (std::size_t i = tried.back() + 1; i < choices.size() && tried.size() < most_attempts; ++i) {
    const auto is_alike = [&](std::size_t old) {
      return spills_alike(choices[i].schedule, choices[old].schedule);
    };
    if (choices[i].spare_registers < least_spare || std::ranges::any_of(tried, is_alike)) continue;
    tried.push_back(i);
    return choices[i].schedule;
  }
  is_last = true;
  if (best_report && best_report->spill_bytes > slight_spill_bytes && !best.hoist)
    return without_hoisting(best);
  return std::nullopt;
}

}  // namespace kiln::detail
