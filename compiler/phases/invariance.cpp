#include "compiler/phases/invariance.h"

#include "compiler/analysis/facts.h"
#include "compiler/analysis/scalars.h"
#include "compiler/plan/search.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

/// The keys are those that suit a batch of this many rows, or this many trips of an `each`.
constexpr int usual_extent = 4096;
constexpr int usual_trips = 64;

[[noreturn]] void cannot_keep(Operation* op, const std::string& why) {
  refuse(op->getLoc(), "with invariant=on, a row must not depend on the others, but " + why);
}

/// The axes along which `op` joins or moves a tile's elements.
SmallVector<StringAttr> crossed_axes(Operation* op) {
  return llvm::TypeSwitch<Operation*, SmallVector<StringAttr>>(op)
      .Case<tile::ReduceOp, tile::CombineOp, tile::SortOp, tile::HistogramOp>(
          [](auto own) { return SmallVector<StringAttr>{own.getAxisAttr()}; })
      .Case([](tile::MmaOp mma) { return SmallVector<StringAttr>{mma.getKAttr()}; })
      .Case([](tile::SliceOp slice) { return llvm::to_vector(slice.getAxes().getAsRange<StringAttr>()); })
      .Default({});
}

/// The first extent of `tiles` counts the rows. It may bound indices, but not steer a sum or join the math.
void check_row_count(tile::TilesOp domain) {
  auto rows = domain.getExtents()[0].getDefiningOp<tile::SizeOp>();
  if (!rows) return;
  llvm::SetVector<Operation*> users(rows->user_begin(), rows->user_end());
  for (std::size_t i = 0; i < users.size(); ++i) {
    Operation* user = users[i];
    if (isa<scf::ForOp>(user) && domain->isAncestor(user))
      cannot_keep(user, "this loop depends on their number");
    if (isa<tile::MapOp>(user) && is_float(dtype_of(user->getResult(0).getType())))
      cannot_keep(user, "this value depends on their number");
    if (isa<arith::ArithDialect>(user->getDialect())) users.insert_range(user->getUsers());
  }
}

void check_rows_apart(tile::KernelOp kernel) {
  tile::TilesOp domain = collect<tile::TilesOp>(kernel).front();
  for (Operation* op : collect<Operation*>(kernel)) {
    auto store = dyn_cast<tile::StoreOp>(op);
    if (store && store.getAtomic() == MathFunction::add && is_float(dtype_of(store.getValue().getType())))
      cannot_keep(op, "atomics add floats in any order");
    for (const StringAttr axis : crossed_axes(op)) {
      if (llvm::is_contained(domain.getAxes(), axis) && size_of_axis(kernel, axis) == 0)
        cannot_keep(op, "this works across the tile along " + axis.str());
    }
  }
  check_row_count(domain);
}

/// Tensor cores and chains of fused multiply-adds take a sum's terms from first to last under any tile, so
/// where they make all sums, the tile can follow the batch.
bool adds_only_by_mmas(tile::KernelOp kernel) {
  const auto is_plain = [&](scf::ForOp loop) {
    if (!loop_axis(loop) || size_of_axis(kernel, loop_axis(loop)) != 0) return true;
    return llvm::all_of(llvm::zip(loop.getRegionIterArgs(), loop.getYieldedValues()), [](const auto& pair) {
      const auto& [sum, next] = pair;
      auto mma = Value(next).getDefiningOp<tile::MmaOp>();
      return mma && mma.getAcc() == sum && sum.hasOneUse();
    });
  };
  const auto stays_in_loop = [&](tile::MmaOp mma) {
    return size_of_axis(kernel, mma.getK()) != 0 ||
           llvm::all_of(mma->getUsers(), llvm::IsaPred<scf::YieldOp>);
  };
  return llvm::none_of(collect<Operation*>(kernel),
                       llvm::IsaPred<tile::ReduceOp, tile::CombineOp, tile::HistogramOp>) &&
         llvm::all_of(collect<scf::ForOp>(kernel), is_plain) &&
         llvm::all_of(collect<tile::MmaOp>(kernel), stays_in_loop);
}

/// One row of a batch may be aligned, or dense along another dimension, where the batch is not.
void assume_row_major(tile::KernelOp kernel) {
  for (BlockArgument parameter : kernel.getBody()->getArguments()) {
    const auto view = dyn_cast<tile::ViewType>(parameter.getType());
    if (!view || view.getRank() == 0) continue;
    parameter.setType(tile::ViewType::get(view.getContext(), view.getElement(), view.getRank(),
                                          view.getRank() - 1, tma_alignment, true, view.getRank() <= tma_rank,
                                          view.getWritable()));
  }
}

/// Without an MMA, a loop's length is a row's own. With one, it may be the number of keys, which grows with
/// the queries.
void assume_usual_sizes(Problem& problem) {
  for (const auto& [index, axis] : llvm::enumerate(problem.facts.axes)) {
    const auto is_argument = [](const Formula::Step& step) {
      return step.op >= Formula::Op::size && step.op <= Formula::Op::integer;
    };
    const bool in_row = axis.sequential && problem.facts.mmas.empty() &&
                        !llvm::is_contained(problem.facts.outer_loops, static_cast<int>(index));
    if (!axis.exact || (!in_row && llvm::any_of(axis.extent.steps, is_argument)))
      problem.extents[index] = axis.size == 1 ? usual_trips : usual_extent;
    problem.stated[index] = false;
  }
  std::ranges::fill(problem.bytes, 1e9);
  std::ranges::fill(problem.pitch_alignment, line_bytes);
}

}  // namespace

KernelFacts without_splits(KernelFacts facts) {
  facts.split_axis = -1;
  facts.spread_axes.clear();
  facts.why_no_split = facts.why_no_spread = "schedule: with invariant=on, one CTA adds all of a sum";
  return facts;
}

Schedule invariant_keys(tile::KernelOp kernel, const Schedule& settled, const Setting& setting) {
  check_rows_apart(kernel);
  assume_row_major(kernel);
  const KernelFacts facts = without_splits(facts_of(kernel));
  const Chip& chip = chip_of(setting.chip.target);
  Problem problem(facts, chip, chip.sms, setting.arguments);
  assume_usual_sizes(problem);
  const Found found = search(settled, problem, nullptr);
  if (found.candidates.empty())
    refuse(kernel->getLoc(),
           "no schedule fits this kernel with invariant=on\n  note: in the closest, " + found.closest.reason);
  const Schedule& best = found.candidates.front().schedule;
  Schedule keys;
  if (!facts.mmas.empty())
    keys = {.mma = best.mma, .swap = best.swap, .own_mma = best.own_mma, .own_swap = best.own_swap};
  return adds_only_by_mmas(kernel) ? keys : Schedule{.tile = best.tile, .warps = best.warps}.with(keys);
}

}  // namespace kiln::compiler
