#include "compiler/analysis/merges.h"

#include "compiler/analysis/scalars.h"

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
    const auto function = folding_function(use);
    if (!function || (merge && merge != function) || use.getOwner()->getBlock() != loop.getBody()) break;
    merge = function;
    value = use.getOwner()->getResult(0);
  }
  return std::nullopt;
}

}  // namespace

SplittableLoop splittable_loop(tile::TilesOp domain) {
  SmallVector<scf::ForOp> loops;
  for (auto loop : domain.getBody()->getOps<scf::ForOp>()) {
    if (loop->hasAttr("reduction") && loop.getNumResults() > 0) loops.push_back(loop);
  }
  if (loops.empty())
    refuse(domain.getLoc(), "there is no reduction() directly inside these tiles() to split");
  SplittableLoop result{loops.back()};
  scf::ForOp loop = result.loop;
  const auto cannot = [&](const std::string& why) {
    refuse(loop.getLoc(), "this reduction cannot be split: " + why);
  };

  for (Operation* user : loop->getUsers()) {
    if (auto merge = dyn_cast<tile::MergeOp>(user)) result.declared = merge;
  }
  for (unsigned index = 0; !result.declared && index < loop.getNumResults(); ++index) {
    const auto merge = infer_merge(loop, index);
    if (!merge) cannot("it is not known how its parts join; declare that with reduction(...).merging(...)");
    result.inferred.push_back(*merge);
  }
  const auto on_host = [](Value value) { return formula_of(value).has_value(); };
  if (!isa<tile::KernelOp>(domain->getParentOp()) || !llvm::all_of(domain.getExtents(), on_host)) {
    cannot("the number of tiles is not known at launch");
  }
  const auto varies = [&](Value value) {
    return is_computed(value) || isa_and_nonnull<tile::LoadOp>(value.getDefiningOp()) ||
           (isa<BlockArgument>(value) && value.getParentBlock() == domain.getBody());
  };
  if (depends_on(loop.getLowerBound(), varies) || depends_on(loop.getUpperBound(), varies)) {
    cannot("its length differs from tile to tile");
  }
  for (Operation* op : collect<Operation*>(domain)) {
    Operation* top = domain.getBody()->findAncestorOpInBlock(*op);
    if (top == nullptr) continue;
    const bool later = loop->isBeforeInBlock(top);
    if (isa<tile::StoreOp, tile::ReportOp>(op) && !later && top != loop)
      cannot("each part would repeat a store before it");
    if (isa<tile::StoreOp>(op) && top == loop) cannot("it stores");
    if (isa<tile::MmaOp>(op) && later) cannot("an mma follows it");
  }
  return result;
}

}  // namespace kiln::compiler
