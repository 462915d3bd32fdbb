#include "compiler/phases/sequence.h"

#include "compiler/analysis/fingerprint.h"
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"
#include "compiler/lower/joined_phases.h"
#include "compiler/phases/cut.h"
#include "compiler/phases/saved_values.h"
#include "runtime/interface.h"

namespace kiln::compiler {
namespace {

using Kind = Stretch::Kind;

/// Tuning records name a kernel as these passes left it in the first release.
std::string released_fingerprint(tile::KernelOp kernel) {
  const mlir::OwningOpRef<tile::KernelOp> copy(kernel.clone());
  for (const Pass& pass : preparing_passes)
    if (pass.run != allow_shifts) pass.run(*copy);
  return fingerprint_of(*copy);
}

/// The sizes are checked on the whole kernel, which still has the loops around its phases.
bool checks_sizes(const Pass& pass) { return pass.run == allow_shifts || pass.run == unify_sizes; }

/// The usual kernel, which needs no closer look: it touches its outputs only in one `tiles`, in no loop.
bool is_plain(tile::KernelOp kernel) {
  const auto domains = collect<tile::TilesOp>(kernel);
  return domains.size() == 1 && domains[0]->getParentOp() == kernel &&
         llvm::all_of(collect<tile::AccessOpInterface>(kernel), [&](tile::AccessOpInterface access) {
           return domains[0]->isAncestor(access) ||
                  !llvm::cast<tile::ViewType>(access.getView().getType()).getWritable();
         });
}

/// Whether the kernel can run as it is. Every CTA then makes the checks outside its `tiles`.
bool is_one_phase(const Outline& outline) {
  int domains = 0;
  for (const Stretch& stretch : outline.stretches) {
    const auto stores = [](Operation* op) { return !collect<tile::StoreOp>(op).empty(); };
    if (stretch.kind == Kind::tiles) {
      ++domains;
    } else if (stretch.kind == Kind::serial || llvm::any_of(stretch.operations, stores)) {
      return false;
    }
  }
  return domains <= 1 && outline.loops.empty();
}

/// An output may overwrite an input where one phase allows that, runs once, and has both to itself.
void find_in_place(Sequence& sequence, ArrayRef<std::vector<std::pair<int, int>>> allowed) {
  const auto users = [&](int argument) {
    return llvm::count_if(sequence.phases, [&](const Phase& phase) {
      return std::ranges::count(phase.facts().transfers, argument, &TransferFacts::argument) > 0;
    });
  };
  for (const auto& [phase, pairs] : llvm::enumerate(allowed)) {
    if (!sequence.loops_around(static_cast<int>(phase)).empty()) continue;
    for (const auto& [output, input] : pairs)
      if (users(output) == 1 && users(input) == 1) sequence.whole.in_place.emplace_back(output, input);
  }
}

void add_phases(Sequence& sequence, Unit& unit, const Signature& signature, const Outline& outline) {
  auto whole = unit.kernel<tile::KernelOp>();
  sequence.whole.requirements = launch_of(whole).requirements;
  whole->removeAttr("launch");
  sequence.whole.loops = outline.loops;
  int counts = 0;
  for (const LaunchDescription::Loop& loop : outline.loops)
    counts = std::max(counts, loop.argument + 1 - static_cast<int>(whole.getBody()->getNumArguments()));

  std::vector<Pass> passes(preparing_passes.begin(), preparing_passes.end());
  std::erase_if(passes, checks_sizes);
  std::vector<std::vector<std::pair<int, int>>> in_place;
  for (const Stretch& stretch : outline.stretches) {
    if (stretch.kind == Kind::values) continue;
    const auto add = [&](std::vector<Phase>& phases, Counter counter) {
      unit.select(cut_out(whole, stretch, counts, counter));
      phases.emplace_back(unit, passes, signature, stretch.kind == Kind::serial);
    };
    const int number = static_cast<int>(sequence.phases.size());
    add(sequence.phases, Counter::host);
    in_place.push_back(launch_of(unit.kernel<tile::KernelOp>()).in_place);
    if (sequence.loops_around(number).empty()) {
      sequence.joined.push_back(sequence.phases.back());
    } else {
      add(sequence.joined, Counter::device);
    }
  }
  find_in_place(sequence, in_place);
  for (const LaunchDescription::Loop& loop : outline.loops) {
    sequence.whole.requirements.push_back(
        {formula(Formula::Op::maximum, loop.to, formula(max_size)), formula(max_size),
         sequence.phases[loop.first].line() + ": a loop around these tiles ends at {}, but the limit is {}"});
  }
}

}  // namespace

std::vector<const LaunchDescription::Loop*> Sequence::loops_around(int phase) const {
  std::vector<const LaunchDescription::Loop*> around;
  for (const LaunchDescription::Loop& loop : whole.loops)
    if (holds(loop, phase)) around.push_back(&loop);
  return around;
}

bool Sequence::are_aliases(int one, int other) const {
  if (one == other || std::max(one, other) >= std::ssize(parameters)) return false;
  const Parameter &a = parameters[one], &b = parameters[other];
  return a.storage && a.storage == b.storage && (a.access != Access::out || b.access != Access::out);
}

bool Sequence::conflict(const Phase& one, const Phase& other) const {
  for (const TransferFacts& a : one.facts().transfers)
    for (const TransferFacts& b : other.facts().transfers)
      if ((a.store || b.store) && (a.argument == b.argument || are_aliases(a.argument, b.argument)))
        return true;
  return false;
}

Sequence sequence_of(Unit& unit, tile::KernelOp as_released, const Signature& signature,
                     std::vector<LaunchDescription::Scratch> scratch) {
  Sequence sequence{.whole = {.scratch = std::move(scratch)}, .parameters = signature.parameters};
  auto traced = unit.kernel<tile::KernelOp>();
  sequence.title = traced.getTitle().str();
  if (!is_plain(traced)) {
    const tile::KernelOp whole = traced.clone();
    unit.select(whole);
    for (const auto pass :
         {canonicalize, fold_masks, allow_shifts, unify_sizes, lift_requirements, canonicalize})
      pass(whole);
    save_values(whole, sequence.whole.scratch);
    const Outline outline = outline_of(whole);
    const bool has_others = collect<tile::TilesOp>(traced).size() > 1 && acts(whole);
    if (has_others || !is_one_phase(outline)) {
      sequence.fingerprint = fingerprint_of(whole);
      add_phases(sequence, unit, signature, outline);
      return sequence;
    }
    unit.select(traced);
  }
  sequence.fingerprint = released_fingerprint(as_released);
  sequence.phases.emplace_back(unit, preparing_passes, signature);
  return sequence;
}

}  // namespace kiln::compiler
