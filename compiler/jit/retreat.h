// Finds a schedule that ptxas compiles without spills, by backing off from the planner's first choice.
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "compiler/compiler.h"
#include "compiler/jit/nvrtc.h"

namespace kiln::detail {

/// After a larger spill, a roomier plan is faster than the same one without hoisting.
inline constexpr int slight_spill_bytes = 192;

/// An ignored request of the kernel's, such as serialized wgmma, costs more than any spill.
std::pair<std::size_t, int> badness(const nvrtc::Report& report);

/// What spills is often only addresses and masks, which the compiler has moved out of a loop.
Schedule without_hoisting(Schedule schedule);

/// Phases that are launches of their own back off side by side, each by what ptxas says of it.
class Retreat {
 public:
  /// `candidates` are the planner's, best first.
  explicit Retreat(std::span<const compiler::Candidate> candidates);

  /// The one to compile next or, once the retreat is over, the least bad.
  [[nodiscard]] Schedule schedule() const;
  [[nodiscard]] bool is_over() const;

  /// Takes NVRTC's log for `schedule()`, and the launch's steps.
  void note(const nvrtc::Output& output, const LaunchDescription& launch);
  void note_refusal();

 private:
  /// The way back of one launch.
  struct Path {
    std::vector<compiler::Candidate> choices;
    std::vector<std::size_t> tried{0};
    int least_spare = std::numeric_limits<int>::min();
    Schedule current;
    Schedule best;
    std::optional<nvrtc::Report> best_report;
    bool is_last = false;
    bool is_over = false;

    void note(const std::optional<nvrtc::Report>& report);
    std::optional<Schedule> next(int spilled);
  };

  Schedule first_;
  bool by_phase_;
  std::vector<Path> paths_;
};

}  // namespace kiln::detail
