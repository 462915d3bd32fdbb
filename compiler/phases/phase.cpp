#include "compiler/phases/phase.h"

#include <fmt/format.h>

#include "compiler/analysis/explicit_roles.h"
#include "compiler/analysis/facts.h"
#include "compiler/analysis/obstacles.h"
#include "compiler/phases/invariance.h"
#include "compiler/plan/explain.h"
#include "compiler/plan/request.h"
#include "compiler/plan/search.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

/// Gives the inputs that `repack=on` copies the types of their copies, and returns their positions.
std::vector<int> assume_repacked(tile::KernelOp kernel, const Signature& signature) {
  std::vector<int> positions;
  // A copy's rows are padded, so they cannot be flattened.
  if (kernel->hasAttr("joins_rows")) return positions;
  for (BlockArgument parameter : kernel.getBody()->getArguments().take_front(signature.parameters.size())) {
    const auto view = dyn_cast<tile::ViewType>(parameter.getType());
    const Parameter& declared = signature.parameters[parameter.getArgNumber()];
    if (declared.access != Access::in || declared.storage || view.getMappable() || view.getRank() < 2)
      continue;
    parameter.setType(tile::ViewType::get(view.getContext(), view.getElement(), view.getRank(),
                                          view.getDense() < 0 ? view.getRank() - 1 : view.getDense(),
                                          tma_alignment, false, view.getRank() <= tma_rank, false));
    positions.push_back(static_cast<int>(parameter.getArgNumber()));
  }
  return positions;
}

/// The keys that a kernel of the explicit level has settled by hand.
Schedule settled_by(tile::KernelOp kernel) {
  Schedule schedule;
  const auto roles = declared_roles(kernel);
  if (roles.empty()) return schedule;
  for (auto load : collect<tile::LoadOp>(kernel)) {
    if (const auto slots = load.getSlots())
      schedule.stages = std::max(schedule.stages.value_or(1), static_cast<int>(*slots));
  }
  if (!schedule.stages)
    refuse(kernel.getLoc(), "the kernel has roles, but sends nothing that it uses on a channel");
  schedule.specialize = true;
  schedule.warps = roles[0].warps;
  return schedule;
}

/// TMA's stores would finish in no order.
Schedule one_cta() {
  return {.cluster = {1, 1},
          .pair = false,
          .work = Schedule::Work::persistent,
          .store = Schedule::Store::direct,
          .sms = 1,
          .spread = 1};
}

int usable_sms(const Setting& setting, const Schedule& request) {
  return std::min(setting.sms, request.sms.value_or(INT32_MAX));
}

}  // namespace

Phase::Phase(Unit& unit, std::span<const Pass> passes, const Signature& signature, bool serial)
    : serial_(serial) {
  auto kernel = unit.kernel<tile::KernelOp>();
  for (const Pass& pass : llvm::concat<const Pass>(passes, refining_passes)) {
    pass.run(kernel);
    unit.verify(pass.name);
    history_.emplace_back(pass.name, unit.verified_text());
  }
  text_ = unit.verified_text(true);
  line_ = line_of(kernel->getLoc());
  if (collect<tile::TilesOp>(kernel).empty())
    refuse(kernel->getLoc(), "these tiles() do nothing; store a result into an Out");
  streams_unchanging_ = llvm::any_of(collect<tile::LoadOp>(kernel), [](tile::LoadOp load) {
    return load.getUnchanging() && load->getParentOfType<scf::ForOp>();
  });
  settled_ = settled_by(kernel);
  facts_ = facts_of(kernel);
  repacked_ = assume_repacked(kernel, signature);
  if (!repacked_.empty()) repacked_facts_ = facts_of(kernel);
}

std::vector<Candidate> Phase::plan(const Schedule& request, const Setting& setting) const {
  if (request.invariant != true) return plan(facts_, repacked_facts_, request, setting);
  Unit unit;
  unit.parse(text_);
  const Schedule keys = invariant_keys(unit.kernel<tile::KernelOp>(), settled_, setting);
  // Merging would drop the suffixed keys that a plain one stands for, so those are compared by themselves.
  const auto agree = [](const auto& given, const auto& fixed, const auto& usual) {
    return llvm::all_of(given, [&](const auto& key) {
      return key.second == (fixed.contains(key.first) ? fixed.at(key.first) : usual);
    });
  };
  Schedule plain = request;
  plain.own_mma = keys.own_mma;
  plain.own_swap = keys.own_swap;
  if (plain.with(keys) != keys.with(plain) || !agree(request.own_mma, keys.own_mma, keys.mma) ||
      !agree(request.own_swap, keys.own_swap, keys.swap))
    throw UserError(
        fmt::format("schedule: invariant=on fixes {} for this kernel; leave those keys out", keys.str()));
  return plan(without_splits(facts_), without_splits(repacked_facts_), request.with(keys), setting);
}

std::vector<Candidate> Phase::plan(const KernelFacts& facts, const KernelFacts& repacked_facts,
                                   const Schedule& request, const Setting& setting) const {
  const Chip& chip = setting.chip;
  const std::span<const Argument> arguments = setting.arguments;
  const int sms = serial_ ? 1 : usable_sms(setting, request);
  Problem problem(facts, chip, sms, arguments, request.expected);
  problem.ctas_per_sm = setting.ctas_per_sm;
  problem.joined = setting.joined;

  const auto is_empty = [&](int position) { return arguments[position].tensor.count() == 0; };
  const bool has_empty_input = std::ranges::any_of(repacked_, is_empty);
  std::optional<Problem> repacked;
  if (!repacked_.empty() && !has_empty_input) {
    repacked.emplace(repacked_facts, chip, sms, arguments, request.expected);
    repacked->ctas_per_sm = setting.ctas_per_sm;
    repacked->joined = setting.joined;
    for (const int position : repacked_) {
      const Tensor& tensor = arguments[position].tensor;
      repacked->pitch_alignment[position] = line_bytes;
      if (!setting.counts_repacking) continue;
      repacked->repacked_bytes += static_cast<double>(tensor.count()) * size_of(tensor.dtype);
      ++repacked->repacked_tensors;
    }
  }
  Schedule wanted = request.with(settled_);
  if (wanted != settled_.with(request)) {
    throw UserError(
        fmt::format("the kernel's roles and channels fix {}; leave those keys out", settled_.str()));
  }
  if (has_empty_input) {
    // No tensor map describes an empty operand, and a cluster would have nothing of it to share.
    check_request(request, facts, chip);
    wanted.cluster.clear();
    wanted.pair.reset();
  }
  if (serial_) wanted = wanted.with(one_cta());
  Found found = search(wanted, problem, repacked ? &*repacked : nullptr);
  if (!found.candidates.empty()) return std::move(found.candidates);
  // With no key pinned, it is the kernel that must change.
  if (wanted != Schedule{.expected = request.expected}) throw UserError("schedule: " + found.closest.reason);
  throw UserError(fmt::format(
      "{}: no schedule fits this kernel on {}; use other sizes in axis() or by()\n  note: in the closest, {}",
      line_, chip.name, found.closest.reason));
}

Explanation Phase::explain(const Schedule& schedule, const Setting& setting) const {
  const Problem problem(facts_, setting.chip, usable_sms(setting, schedule), setting.arguments,
                        schedule.expected);
  Explanation explanation = explain_plan(problem, plan_of(schedule, facts_, setting.chip));
  if (serial_) {
    explanation.obstacles.push_back(
        line_ +
        ": one CTA runs all these tiles, since each trip of a loop around them needs the one before and the "
        "host cannot count those trips; use each() with an extent made from sizes and Scalars");
  }
  Unit unit;
  open(unit, schedule, setting.chip.target);
  unit.run(scheduling_passes);
  llvm::append_range(explanation.obstacles, obstacles_in(unit.kernel<tile::KernelOp>()));
  return explanation;
}

void Phase::open(Unit& unit, const Schedule& schedule, Target target, const IrObserver& observer) const {
  unit.parse(text_);
  auto kernel = unit.kernel<tile::KernelOp>();
  kernel.setTarget(StringRef(name_of(target)));
  kernel.setSchedule(schedule.str());
  attach_plan(kernel, plan_of(schedule, facts_, chip_of(target)));
  if (!observer) return;
  for (const auto& [step, ir] : history_) observer(step, ir);
  observer(planning, unit.text());
}

void run_scheduling_passes(Unit& unit, const IrObserver& observer) {
  unit.run(scheduling_passes, observer);
  // The verifiers of this level hold the hardware's rules on roles and barriers, which NVRTC does not check.
  unit.verify(scheduling_passes.back().name);
}

thread::KernelOp run_lowering_passes(Unit& unit, const IrObserver& observer) {
  unit.run(lowering_passes, observer);
  unit.verify(lowering_passes.back().name);
  return unit.kernel<thread::KernelOp>();
}

}  // namespace kiln::compiler
