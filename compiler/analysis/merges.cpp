#include "compiler/analysis/merges.h"

#include "compiler/analysis/access.h"
#include "compiler/analysis/explicit_roles.h"
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"

namespace kiln::compiler {
namespace {

/// The function by which `use` folds something into its value.
std::optional<MathFunction> folding_function(OpOperand& use) {
  using enum tile::Function;
  Operation* op = use.getOwner();
  if (isa<tile::MmaOp>(op)) return use.getOperandNumber() == 2 ? std::optional(add) : std::nullopt;
  if (isa<arith::AddIOp>(op)) return add;
  auto map = dyn_cast<tile::MapOp>(op);
  if (!map || map.getType() != use.get().getType()) return std::nullopt;
  if (map.getFunction() == subtract && use.getOperandNumber() == 0) return add;
  if (map.getFunction() == multiply_add && use.getOperandNumber() == 2) return add;
  if (llvm::is_contained({add, minimum, maximum}, map.getFunction())) return map.getFunction();
  return std::nullopt;
}

/// Nothing else may see a carried value on its way to the yield: a part of the loop would see another one.
std::optional<MathFunction> infer_merge(scf::ForOp loop, unsigned index) {
  std::optional<MathFunction> merge;
  for (Value value = loop.getRegionIterArg(index); value.hasOneUse();) {
    OpOperand& use = *value.use_begin();
    if (use.getOwner() == loop.getBody()->getTerminator())
      return use.getOperandNumber() == index ? merge : std::nullopt;
    // A loop inside may do the folding, unless it feeds tensor cores through a ring of its own.
    auto inner = dyn_cast<scf::ForOp>(use.getOwner());
    const mlir::OpResult result = inner ? inner.getTiedLoopResult(&use) : mlir::OpResult();
    const bool is_nested = result && collect<tile::MmaOp>(inner).empty();
    const auto function = is_nested ? infer_merge(inner, result.getResultNumber()) : folding_function(use);
    if (!function || (merge && merge != function) || use.getOwner()->getBlock() != loop.getBody()) break;
    merge = function;
    value = is_nested ? result : use.getOwner()->getResult(0);
  }
  return std::nullopt;
}

[[noreturn]] void cannot_split(Operation* op, const std::string& why) {
  refuse(op->getLoc(), "this reduction cannot be split: " + why);
}

SmallVector<scf::ForOp> reductions_in(tile::TilesOp domain) {
  SmallVector<scf::ForOp> loops;
  for (auto loop : domain.getBody()->getOps<scf::ForOp>()) {
    if (loop->hasAttr("reduction") && loop.getNumResults() > 0) loops.push_back(loop);
  }
  if (loops.empty())
    refuse(domain.getLoc(), "there is no reduction() directly inside these tiles() to split");
  if (declared_teams(kernel_of(domain)) > 1) cannot_split(loops[0], "several roles compute");
  return loops;
}

SplittableLoop with_merge(scf::ForOp loop) {
  SplittableLoop result{loop};
  for (Operation* user : loop->getUsers()) {
    if (auto merge = dyn_cast<tile::MergeOp>(user)) result.declared = merge;
  }
  for (unsigned index = 0; !result.declared && index < loop.getNumResults(); ++index) {
    const auto merge = infer_merge(loop, index);
    if (!merge)
      cannot_split(loop, "it is not known how its parts join; declare that with reduction(...).merging(...)");
    result.inferred.push_back(*merge);
  }
  if (!collect<tile::StoreOp>(loop).empty()) cannot_split(loop, "it stores");
  return result;
}

bool reads_output(tile::LoadOp load) { return load.getView().getType().getWritable(); }

/// Each CTA counts the tiles of all groups before it starts, and all must find the same number.
void require_steady_count(tile::TilesOp domain, scf::ForOp loop) {
  Operation* top = isa<scf::ForOp>(domain->getParentOp()) ? domain->getParentOp() : domain.getOperation();
  if (!isa<tile::KernelOp>(top->getParentOp()))
    cannot_split(loop, "its tiles() stand in a branch or in more than one loop");
  const auto counts = [&](tile::LoadOp load) { return !domain->isAncestor(load) && reads_output(load); };
  if (llvm::any_of(collect<tile::LoadOp>(kernel_of(domain)), counts))
    cannot_split(loop, "an output is read outside its tiles()");
}

bool is_sweep(scf::ForOp loop) {
  const auto moves_along = [&](tile::StoreOp store) {
    return llvm::is_contained(llvm::map_to_vector(store.getIndices(), start_of), loop.getInductionVar());
  };
  return loop_axis(loop) && loop.getNumResults() == 0 &&
         llvm::all_of(collect<tile::StoreOp>(loop), moves_along);
}

}  // namespace

bool is_counted_at_launch(tile::TilesOp domain) {
  const auto on_host = [](Value value) { return formula_of(value).has_value(); };
  return isa<tile::KernelOp>(domain->getParentOp()) && llvm::all_of(domain.getExtents(), on_host);
}

SplittableLoop splittable_loop(tile::TilesOp domain) {
  scf::ForOp loop = reductions_in(domain).back();
  const SplittableLoop result = with_merge(loop);
  if (!is_counted_at_launch(domain)) require_steady_count(domain, loop);
  for (Operation* op : collect<Operation*>(domain)) {
    Operation* top = domain.getBody()->findAncestorOpInBlock(*op);
    if (top == nullptr) continue;
    const bool later = loop->isBeforeInBlock(top);
    if (isa<tile::StoreOp, tile::ReportOp>(op) && !later && top != loop)
      cannot_split(loop, "each part would repeat a store before it");
    if (isa<tile::MmaOp>(op) && later) cannot_split(loop, "an mma follows it");
  }
  return result;
}

SmallVector<Type> stacked_types(const SplittableLoop& reduction) {
  scf::ForOp loop = reduction.loop;
  if (reduction.declared || !collect<tile::MmaOp>(kernel_of(loop)).empty()) return {};
  SmallVector<Type> types;
  const auto all = collect<tile::ReduceOp>(loop);
  for (const Type type : loop.getResultTypes()) {
    const auto* own = llvm::find_if(all, [&](tile::ReduceOp reduce) {
      return reduce.getAxisAttr() == loop_axis(loop) && reduce.getType() == type;
    });
    if (own == all.end()) return {};
    types.push_back(tile::ReduceOp(*own).getValue().getType());
  }
  return types;
}

SharedWork shared_work(tile::TilesOp domain) {
  SharedWork work;
  const auto loops = reductions_in(domain);
  if (!is_counted_at_launch(domain)) cannot_split(loops[0], "the number of tiles is not known at launch");
  for (scf::ForOp loop : loops) {
    work.reductions.push_back(with_merge(loop));
    if (llvm::any_of(loop.getResultTypes(), [](Type type) { return element_bytes(type) != 4; }))
      cannot_split(loop, "a cluster joins only values of 32 bits");
  }
  if (!collect<sched::FenceOp>(domain).empty() || !launch_of(kernel_of(domain)).in_place.empty() ||
      llvm::any_of(collect<tile::LoadOp>(domain), reads_output)) {
    cannot_split(loops[0], "the CTAs of a cluster would not keep the order of accesses to an output");
  }
  for (Operation& op : *domain.getBody()) {
    auto loop = dyn_cast<scf::ForOp>(op);
    const bool acts = !collect<tile::StoreOp>(&op).empty() || !collect<tile::ReportOp>(&op).empty();
    if (!acts || llvm::is_contained(loops, loop)) continue;
    if (op.getNumResults() > 0) cannot_split(&op, "this statement both stores and gives a value");
    if (loop && is_sweep(loop)) {
      work.sweeps.push_back(loop);
    } else {
      work.singles.push_back(&op);
    }
  }
  return work;
}

}  // namespace kiln::compiler
