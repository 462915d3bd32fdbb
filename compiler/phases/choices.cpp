#include "compiler/phases/choices.h"

#include <fmt/format.h>
#include <llvm/Support/SaveAndRestore.h>

#include "compiler/lower/joined_phases.h"
#include "compiler/phases/keys.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

using Launches = Schedule::Launches;

/// How many candidates differ from the best in one phase. The phases share them by their times, and the tuner
/// shares its trials alike.
constexpr double most_variants = 256;
/// The trips of a loop over `unchanging` data that a tile asks of L2 before it waits for earlier tiles.
constexpr int early_trips = 4;

/// How often a phase runs. An inner loop counts as in the first trip of the outer ones.
double runs_of(const Sequence& sequence, int phase, std::span<const Argument> arguments) {
  double runs = 1;
  for (const LaunchDescription::Loop* loop : sequence.loops_around(phase)) {
    const auto length = static_cast<double>(loop->to.evaluate(arguments) - loop->from.evaluate(arguments));
    runs *= std::max(std::ceil(length / loop->stride), 1.0);
  }
  return runs;
}

/// The fastest, and then those that are ever easier on the registers, in case ptxas spills.
void thin_out(std::vector<Candidate>& own, std::size_t count) {
  std::vector<Candidate> kept;
  int spare = std::numeric_limits<int>::min();
  for (Candidate& candidate : own) {
    if (kept.size() >= count && candidate.spare_registers < spare + 16) continue;
    spare = std::max(spare, candidate.spare_registers);
    kept.push_back(std::move(candidate));
  }
  own = std::move(kept);
}

class Chooser {
 public:
  Chooser(const Sequence& sequence, const Schedule& request, const Setting& setting)
      : sequence_(sequence), request_(request), setting_(setting) {}

  std::vector<Candidate> run() {
    std::vector<bool> repacks{request_.repack.value_or(false)};
    if (!request_.repack && llvm::any_of(sequence_.phases, std::mem_fn(&Phase::gains_by_repacking)))
      repacks.push_back(true);
    for (const bool repack : repacks)
      if (request_.launches != Launches::one) attempt([&] { add_several(repack); });
    double fastest = found_.empty() ? 0 : HUGE_VAL;
    for (const Candidate& candidate : found_) fastest = std::min(fastest, candidate.microseconds);
    // One launch is only listed beside several, or else on request.
    if (request_.launches == Launches::one || (!request_.launches && !found_.empty())) {
      for (const bool repack : repacks)
        for (const int warps : shared_warps()) add_one(repack, warps);
    }
    if (found_.empty()) throw UserError(refusal_);
    // The model knows nothing of what one launch saves or costs, so that never ranks first.
    for (Candidate& candidate : found_) candidate.microseconds = std::max(candidate.microseconds, fastest);
    std::ranges::stable_sort(found_, {}, [](const Candidate& candidate) {
      return std::pair(candidate.microseconds, candidate.schedule.launches == Launches::one);
    });
    return std::move(found_);
  }

 private:
  void attempt(llvm::function_ref<void()> add) {
    try {
      add();
    } catch (const UserError& error) {
      if (refusal_.empty()) refusal_ = error.what();
    }
  }

  void add_several(bool repack) {
    add({.repack = repack, .launches = Launches::several}, sequence_.phases,
        keys_by_phase(request_, sequence_.phases), setting_);
  }

  [[nodiscard]] std::vector<int> shared_warps() const {
    for (const Schedule& keys : keys_by_phase(request_, sequence_.joined))
      if (keys.warps) return {*keys.warps};
    return {4, 8};
  }

  /// Whether some tile may wait for another.
  [[nodiscard]] bool is_ordered() const {
    const ArrayRef<Phase> phases = sequence_.joined;
    return !sequence_.whole.loops.empty() || llvm::any_of(phases, [&](const Phase& later) {
      return std::any_of(phases.begin(), &later,
                         [&](const Phase& earlier) { return sequence_.conflict(earlier, later); });
    });
  }

  /// Otherwise a CTA runs one phase alone, and may have warps that only load if all others have as many.
  [[nodiscard]] bool can_have_roles() const {
    const auto is_by_tma = [](const TransferFacts& one) {
      return one.box || (one.contiguous < 0 && !one.fetchable);
    };
    const auto suits = [&](const Phase& phase) {
      return !phase.facts().mmas.empty() && llvm::all_of(phase.facts().transfers, is_by_tma);
    };
    return (setting_.chip.has(Feature::wgmma) || setting_.chip.has(Feature::tcgen05)) && !is_ordered() &&
           llvm::all_of(sequence_.joined, suits);
  }

  /// The phase that needs most decides how many CTAs share an SM. With MMAs that is two of 4 warps, so that
  /// one can load for the next phase while the other ends this one, and otherwise one.
  void add_one(bool repack, int warps) {
    const bool multiplies =
        llvm::any_of(sequence_.joined, [](const Phase& phase) { return !phase.facts().mmas.empty(); });
    const auto asks_for = [&](bool roles) {
      return llvm::any_of(keys_by_phase(request_, sequence_.joined),
                          [&](const Schedule& keys) { return keys.specialize == roles; });
    };
    if (can_have_roles() && !asks_for(false)) {
      attempt([&] { add_one(repack, warps, 1, /*specialize=*/true); });
      if (asks_for(true)) return;
    }
    const std::size_t before = found_.size();
    if (multiplies && warps <= 4) {
      // A refusal of the roomier attempt below says more.
      const llvm::SaveAndRestore keep(refusal_);
      attempt([&] { add_one(repack, warps, 2); });
    }
    if (found_.size() == before) attempt([&] { add_one(repack, warps, multiplies ? 1 : 0); });
  }

  void add_one(bool repack, int warps, int ctas_per_sm, bool specialize = false) {
    for (const LaunchDescription::Loop& loop : sequence_.whole.loops) {
      const auto is_count = [&](const Formula::Step& step) {
        return step.op == Formula::Op::integer && step.value >= sequence_.whole.loops[0].argument;
      };
      if (llvm::none_of(llvm::concat<const Formula::Step>(loop.from.steps, loop.to.steps), is_count))
        continue;
      throw UserError(
          sequence_.phases[loop.first].line() +
          ": the extent of a loop around these tiles depends on an outer loop, which launches=one "
          "cannot count; use launches=several");
    }
    const Schedule shape{
        .specialize = specialize, .cluster = {1, 1}, .pair = false, .warps = warps, .spread = 1};
    std::vector<Schedule> requests = keys_by_phase(request_, sequence_.joined);
    for (auto [keys, phase] : llvm::zip(requests, sequence_.joined)) {
      const bool has_roles = llvm::any_of(phase.facts().transfers, std::mem_fn(&TransferFacts::slots));
      if (has_roles || keys.with(shape) != shape.with(keys) || keys.work == Schedule::Work::clc) {
        throw UserError(fmt::format(
            "schedule: launches=one needs specialize={} cluster=1x1 pair=off spread=1 and the same warps in "
            "all phases, and takes neither work=clc nor explicit roles, which the phase at {} breaks; use "
            "launches=several",
            specialize ? "on" : "off", phase.line()));
      }
      keys = keys.with(shape);
      if (!specialize && !keys.prefetch && phase.streams_unchanging()) keys.prefetch = early_trips;
    }
    Setting setting = setting_;
    setting.chip.shared_bytes -= worker_shared_bytes * std::max(ctas_per_sm, 1);
    setting.ctas_per_sm = ctas_per_sm;
    setting.joined = is_ordered();
    add({.repack = repack, .launches = Launches::one}, sequence_.joined, requests, setting);
  }

  /// Neighbouring phases that do not conflict run side by side in one launch. Each is planned for its share
  /// of the SMs, which follows its time on a few.
  [[nodiscard]] std::vector<int> shares_of(std::span<const Schedule> requests, Setting setting) const {
    constexpr int few = 8;
    const ArrayRef<Phase> phases = sequence_.joined;
    std::vector<int> shares(phases.size(), setting.sms);
    const int all = std::exchange(setting.sms, few);
    for (std::size_t first = 0, end = 1; first < phases.size(); first = end++) {
      const auto meets = [&](const Phase& earlier) { return sequence_.conflict(earlier, phases[end]); };
      while (end < phases.size() && llvm::none_of(phases.slice(first, end - first), meets)) ++end;
      if (end - first < 2) continue;
      std::vector<double> times;
      for (std::size_t i = first; i < end; ++i)
        times.push_back(phases[i].plan(requests[i], setting).front().microseconds);
      for (std::size_t i = first; i < end; ++i)
        shares[i] = static_cast<int>(std::ceil(all * times[i - first] / llvm::sum_of(times)));
    }
    return shares;
  }

  /// Adds the best of each phase, and then the others of one phase at a time.
  void add(Schedule best, std::span<const Phase> phases, std::vector<Schedule> requests, Setting setting) {
    std::vector<std::vector<Candidate>> plans;
    double microseconds = 0;
    best.invariant = request_.invariant;
    for (Schedule& request : requests) request.repack = best.repack;
    std::vector<int> shares(phases.size(), setting.sms);
    // A refusal comes again below, with its phase.
    if (const llvm::SaveAndRestore keep(refusal_); best.launches == Launches::one)
      attempt([&] { shares = shares_of(requests, setting); });
    for (const auto& [index, phase] : llvm::enumerate(phases)) {
      setting.sms = shares[index];
      setting.counts_repacking = index == 0;
      try {
        plans.push_back(phase.plan(requests[index], setting));
      } catch (const UserError& error) {
        throw UserError(
            fmt::format("{}\n  note: that is phase {}, at {}; a key for it alone starts with phase{}.",
                        error.what(), index + 1, phase.line(), index + 1));
      }
      for (Candidate& candidate : plans.back()) {
        candidate.schedule.repack.reset();
        candidate.schedule.invariant.reset();
        candidate.microseconds *= runs_of(sequence_, static_cast<int>(index), setting.arguments);
      }
      best.phases.push_back(plans.back().front().schedule);
      microseconds += plans.back().front().microseconds;
    }
    for (std::vector<Candidate>& own : plans)
      thin_out(own, 2 + static_cast<std::size_t>(most_variants * own.front().microseconds / microseconds));
    for (const auto& [index, own] : llvm::enumerate(plans)) {
      std::vector<int> spare;
      for (const std::vector<Candidate>& other : plans) spare.push_back(other.front().spare_registers);
      for (const Candidate& candidate : ArrayRef(own).drop_front(index == 0 ? 0 : 1)) {
        spare[index] = candidate.spare_registers;
        found_.push_back({best, microseconds + (candidate.microseconds - own.front().microseconds),
                          std::ranges::min(spare),
                          best.launches == Launches::one ? std::vector<int>() : spare});
        found_.back().schedule.phases[index] = candidate.schedule;
      }
    }
  }

  const Sequence& sequence_;
  const Schedule& request_;
  const Setting& setting_;
  std::vector<Candidate> found_;
  std::string refusal_;  ///< The first.
};

}  // namespace

std::vector<Candidate> candidates_of(const Sequence& sequence, const Schedule& request,
                                     const Setting& setting) {
  if (!sequence.is_single()) return Chooser(sequence, request, setting).run();
  return sequence.phases[0].plan(keys_by_phase(request, sequence.phases)[0], setting);
}

Explanation explanation_of(const Sequence& sequence, const Schedule& schedule, const Setting& setting) {
  const bool joined = schedule.launches == Launches::one && !sequence.is_single();
  const std::vector<Phase>& phases = joined ? sequence.joined : sequence.phases;
  const std::vector<Schedule> keys = keys_by_phase(schedule, phases);
  if (sequence.is_single()) return phases[0].explain(keys[0], setting);
  Explanation whole{.plan = joined ? "One launch runs all phases." : "Each phase is a launch.",
                    .limit = "that of each phase."};
  double most = 0;
  for (const auto& [index, phase] : llvm::enumerate(phases)) {
    const Explanation own = phase.explain(keys[index], setting);
    const double runs = runs_of(sequence, static_cast<int>(index), setting.arguments);
    whole.plan += fmt::format("\n  phase {}, at {}{}: {}", index + 1, phase.line(),
                              runs > 1 ? fmt::format(", {:.0f} times", runs) : "", own.plan);
    whole.limit += fmt::format("\n  phase {}: {}", index + 1, own.limit);
    llvm::append_range(whole.obstacles, own.obstacles);
    whole.bytes += runs * own.bytes;
    whole.flops += runs * own.flops;
    if (runs * own.flops > most) whole.operands = own.operands;
    most = std::max(most, runs * own.flops);
  }
  return whole;
}

}  // namespace kiln::compiler
