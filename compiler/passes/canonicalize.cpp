// Folds constants, merges equal operations and drops dead ones. A shifted range stays a range, so that later
// passes see a dense access:
//
//   %i = tile.range %m               %s = arith.addi %m, %first
//   %j = tile.map add(%i, %first)    %j = tile.range %s
#include <mlir/IR/Dominance.h>
#include <mlir/Transforms/CSE.h>
#include <mlir/Transforms/GreedyPatternRewriteDriver.h>

#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

mlir::LogicalResult shift_range(tile::MapOp map, mlir::PatternRewriter& rewriter) {
  const bool add = map.getFunction() == MathFunction::add;
  if (!add && map.getFunction() != MathFunction::subtract) return mlir::failure();
  Value moved = map.getInputs()[0];
  Value shift = map.getInputs()[1];
  if (add && is_tile(shift)) std::swap(moved, shift);
  auto range = moved.getDefiningOp<tile::RangeOp>();
  if (!range || is_tile(shift) || range.getType() != map.getType()) return mlir::failure();
  const Value start = add ? Value(arith::AddIOp::create(rewriter, map.getLoc(), range.getStart(), shift))
                          : Value(arith::SubIOp::create(rewriter, map.getLoc(), range.getStart(), shift));
  rewriter.replaceOpWithNewOp<tile::RangeOp>(map, map.getType(), start);
  return mlir::success();
}

mlir::LogicalResult drop_idle_mask(tile::MaskOp mask, mlir::PatternRewriter& rewriter) {
  if (constant_of(mask.getInterior()) != 1) return mlir::failure();
  rewriter.replaceOp(mask, mask.getValue());
  return mlir::success();
}

mlir::LogicalResult drop_old_value(tile::StoreOp store, mlir::PatternRewriter& rewriter) {
  if (!store.getOld() || !store.getOld().use_empty()) return mlir::failure();
  tile::StoreOp::create(rewriter, store.getLoc(), mlir::TypeRange(), store->getOperands(),
                        store.getProperties());
  rewriter.eraseOp(store);
  return mlir::success();
}

}  // namespace

void simplify(Operation* kernel) {
  mlir::MLIRContext* context = kernel->getContext();
  mlir::RewritePatternSet patterns(context);
  patterns.add(shift_range);
  patterns.add(drop_idle_mask);
  patterns.add(drop_old_value);
  mlir::IRRewriter rewriter(context);
  if (isa<tile::KernelOp>(kernel)) {
    scf::ForOp::getCanonicalizationPatterns(patterns, context);
    scf::IfOp::getCanonicalizationPatterns(patterns, context);
  }
  const auto config = mlir::GreedyRewriteConfig()
                          .setRegionSimplificationLevel(mlir::GreedySimplifyRegionLevel::Disabled)
                          .setUseTopDownTraversal();
  // Failure only means that the iteration limit was reached, which leaves valid IR.
  (void)mlir::applyPatternsGreedily(kernel, std::move(patterns), config);
  mlir::DominanceInfo dominance(kernel);
  mlir::eliminateCommonSubExpressions(rewriter, dominance, kernel);
}

void canonicalize(tile::KernelOp kernel) {
  simplify(kernel);
  // Canonicalizing a branch may choose between whole tiles, which later passes know as `where`.
  for (auto select : collect<arith::SelectOp>(kernel)) {
    if (!is_tile(select)) continue;
    Builder builder(select.getLoc(), select);
    select.replaceAllUsesWith(tile::MapOp::create(builder, select.getType(), MathFunction::where,
                                                  select->getOperands(), StringAttr())
                                  .getResult());
    select.erase();
  }
}

}  // namespace kiln::compiler
