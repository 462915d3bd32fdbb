// A running total that its loop only scales and adds sums to need not be whole on the way. Each thread keeps
// its own part, and the threads add those up once, after the loop. So it is with a minimum or a maximum.
//
//   for n { total = total * kept + sum(x) }      for n { total = total * kept + sum(x) within_thread }
//                                                total = sum(broadcast(total)) across_threads
#include "compiler/analysis/scalars.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

/// The terms in which a value is linear. Nothing else may see one, or a value made of them on the way, since
/// each thread will hold only a part of it.
bool gather_terms(Value value, BlockArgument total, SmallVector<Value>& terms) {
  if (!value.hasOneUse() || value.getParentBlock() != total.getOwner() || value.getType() != total.getType())
    return false;
  auto sum = value.getDefiningOp<tile::ReduceOp>();
  if (value == total || (sum && sum.getFunction() == MathFunction::add && !sum.getAcrossThreads())) {
    terms.push_back(value);
    return true;
  }
  auto map = value.getDefiningOp<tile::MapOp>();
  if (!map) return false;
  const auto gather = [&](Value input) { return gather_terms(input, total, terms); };
  if (map.getFunction() == MathFunction::add) return llvm::all_of(map.getInputs(), gather);
  const bool fused = map.getFunction() == MathFunction::multiply_add;
  if (fused ? !gather(map.getInputs()[2]) : map.getFunction() != MathFunction::multiply) return false;
  const std::size_t known = terms.size();
  return llvm::any_of(map.getInputs().take_front(2), [&](Value factor) {
    terms.truncate(known);
    return gather(factor);
  });
}

/// The one sum that a trip adds to `total`, if that is all that it does with it but to scale it.
tile::ReduceOp sum_into(scf::ForOp loop, BlockArgument total) {
  SmallVector<Value> terms;
  if (dtype_of(total.getType()) != fp32 || number_of(loop.getTiedLoopInit(total)->get()) != 0.0 ||
      !gather_terms(loop.getTiedLoopYieldedValue(total)->get(), total, terms) || terms.size() != 2 ||
      !llvm::is_contained(terms, total)) {
    return {};
  }
  return terms[terms[0] == total ? 1 : 0].getDefiningOp<tile::ReduceOp>();
}

tile::ReduceOp extreme_into(scf::ForOp loop, BlockArgument total) {
  auto fold = loop.getTiedLoopYieldedValue(total)->get().getDefiningOp<tile::MapOp>();
  if (!fold || !llvm::is_contained({MathFunction::minimum, MathFunction::maximum}, fold.getFunction()) ||
      !fold->hasOneUse() || !total.hasOneUse() || !llvm::is_contained(fold.getInputs(), total))
    return {};
  auto reduce = fold.getInputs()[fold.getInputs()[0] == total ? 1 : 0].getDefiningOp<tile::ReduceOp>();
  const bool is_own = reduce && reduce.getFunction() == fold.getFunction() && reduce->hasOneUse() &&
                      reduce.getType() == total.getType() && reduce->getBlock() == loop.getBody() &&
                      !reduce.getAcrossThreads();
  return is_own ? reduce : nullptr;
}

void defer(scf::ForOp loop, BlockArgument total) {
  tile::ReduceOp sum = sum_into(loop, total);
  if (!sum) sum = extreme_into(loop, total);
  if (!sum) return;
  Builder builder(sum.getLoc(), loop);
  builder.setInsertionPointAfter(loop);
  Value parts = loop.getTiedLoopResult(total);
  auto spread =
      tile::MapOp::create(builder, sum.getValue().getType(), MathFunction::broadcast, parts, StringAttr());
  auto whole = tile::ReduceOp::create(builder, sum.getType(), sum.getFunction(), spread, sum.getAxisAttr());
  parts.replaceAllUsesExcept(whole, spread);
  sum.setWithinThread(true);
  whole.setAcrossThreads(true);
}

}  // namespace

void defer_sums(tile::KernelOp kernel) {
  for (auto loop : collect<scf::ForOp>(kernel)) {
    for (const BlockArgument total : loop.getRegionIterArgs())
      if (is_tile(total)) defer(loop, total);
  }
}

}  // namespace kiln::compiler
