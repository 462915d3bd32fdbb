// Writes out a short `each` loop whose count shifts a load, so that the taps of a stencil share their loads
// however it is written.
//
//   for i in 0..3 {                              %0 = tile.load %x[range(%n)]
//     tile.load %x[range(%n + i)]                %1 = tile.load %x[range(%n + 1)]
//   }                                            %2 = tile.load %x[range(%n + 2)]
#include "compiler/analysis/linear.h"
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

constexpr std::int64_t most_taps = 49;
constexpr std::int64_t most_operations = 2000;

/// How often its innermost operations run; past `most_taps` if that is unknown, or if it does more than load
/// and compute elements.
std::int64_t taps_of(scf::ForOp loop) {
  constexpr std::int64_t too_many = most_taps + 1;
  const auto first = constant_of(loop.getLowerBound());
  const auto end = constant_of(loop.getUpperBound());
  if (!first || !end || constant_of(loop.getStep()) != 1 || !loop_axis(loop) || *end <= *first)
    return too_many;
  std::int64_t inner = 1;
  for (Operation& op : loop.getBody()->without_terminator()) {
    auto load = dyn_cast<tile::LoadOp>(op);
    const auto has_own_axis = [&](Type type) { return has_axis(type, loop_axis(loop)); };
    if (auto nested = dyn_cast<scf::ForOp>(op)) {
      inner = std::max(inner, taps_of(nested));
    } else if ((load && load.getChannel()) || llvm::any_of(op.getResultTypes(), has_own_axis) ||
               (!isa<tile::LoadOp, tile::MapOp, tile::RangeOp, tile::SizeOp>(op) &&
                !isa<arith::ArithDialect>(op.getDialect()))) {
      return too_many;
    }
  }
  return std::min(too_many, (*end - *first) * inner);
}

bool shifts_a_load(scf::ForOp loop) {
  const auto is_shifted = [&](Value index) { return Linear(index).is_shifted_by(loop.getInductionVar()); };
  return llvm::any_of(collect<tile::LoadOp>(loop), [&](tile::LoadOp load) {
    return !load.getView().getType().getWritable() && llvm::any_of(load.getIndices(), is_shifted);
  });
}

void unroll(scf::ForOp loop) {
  Builder builder(loop.getLoc(), loop);
  SmallVector<Value> carried = loop.getInitArgs();
  for (auto i = constant_of(loop.getLowerBound()).value_or(0); i < constant_of(loop.getUpperBound()); ++i) {
    mlir::IRMapping mapping;
    mapping.map(loop.getInductionVar(), Int(i).value(builder));
    mapping.map(loop.getRegionIterArgs(), carried);
    for (Operation& op : loop.getBody()->without_terminator()) builder.clone(op, mapping);
    carried = llvm::map_to_vector(loop.getYieldedValues(),
                                  [&](Value next) { return mapping.lookupOrDefault(next); });
  }
  loop.replaceAllUsesWith(carried);
  loop.erase();
}

}  // namespace

void unroll_taps(tile::KernelOp kernel) {
  // A nest that is too long as a whole keeps its outer loops.
  SmallVector<scf::ForOp> chosen;
  kernel.walk<mlir::WalkOrder::PreOrder>([&](scf::ForOp loop) {
    const std::int64_t taps = taps_of(loop);
    if (taps <= most_taps && shifts_a_load(loop) &&
        taps * std::ssize(collect<Operation*>(loop)) <= most_operations)
      chosen.push_back(loop);
  });
  for (const scf::ForOp loop : llvm::reverse(chosen)) unroll(loop);
  if (!chosen.empty()) canonicalize(kernel);
}

}  // namespace kiln::compiler
