// One loop over `tiles`, as a kernel of its own that is ready to be planned and lowered. Most kernels are
// one.
#pragma once

#include "compiler/phases/unit.h"
#include "compiler/plan/facts.h"

namespace kiln::compiler {

inline constexpr std::string_view planning = "attach-plan";

/// Where a plan will run.
struct Setting {
  Chip chip;
  int sms = 0;
  std::span<const Argument> arguments;  ///< With the kernel's own.
  bool counts_repacking = true;         ///< Whether the estimate includes the copies of `repack=on`.
  int ctas_per_sm = 0;                  ///< As in `Problem`.
  bool joined = false;
};

class Phase {
 public:
  /// Runs `passes` and the refining ones on the unit's kernel. A serial phase must run on one CTA.
  Phase(Unit& unit, std::span<const Pass> passes, const Signature& signature, bool serial = false);

  [[nodiscard]] const KernelFacts& facts() const { return facts_; }
  /// Of its `tiles()`.
  [[nodiscard]] const std::string& line() const { return line_; }
  [[nodiscard]] bool is_serial() const { return serial_; }
  [[nodiscard]] bool gains_by_repacking() const { return !repacked_.empty() && !facts_.mmas.empty(); }
  /// Whether a loop of it loads an `unchanging` tensor.
  [[nodiscard]] bool streams_unchanging() const { return streams_unchanging_; }

  /// As `TracedKernel::plan`.
  [[nodiscard]] std::vector<Candidate> plan(const Schedule& request, const Setting& setting) const;
  [[nodiscard]] Explanation explain(const Schedule& schedule, const Setting& setting) const;

  /// Gives `unit` this kernel, with its plan attached.
  void open(Unit& unit, const Schedule& schedule, Target target, const IrObserver& observer = {}) const;

 private:
  [[nodiscard]] std::vector<Candidate> plan(const KernelFacts& facts, const KernelFacts& repacked_facts,
                                            const Schedule& request, const Setting& setting) const;

  std::vector<std::pair<std::string_view, std::string>> history_;  ///< For observers: the IR before `text_`.
  std::string text_;
  std::string line_;
  KernelFacts facts_;
  KernelFacts repacked_facts_;
  std::vector<int> repacked_;
  Schedule settled_;
  bool serial_;
  bool streams_unchanging_ = false;
};

/// The two halves of lowering the kernel that `Phase::open` gave the unit.
void run_scheduling_passes(Unit& unit, const IrObserver& observer = {});
thread::KernelOp run_lowering_passes(Unit& unit, const IrObserver& observer = {});

}  // namespace kiln::compiler
