// Beside a wgmma, a thread loads the few values that it needs for a trip, such as a block's scales, during
// the trip before.
//
//   for k { %s = load[k]; use %s }        %first = load[0]
//                                         for k iter_args(%s = %first) { %next = load[k + step]; use %s;
//                                         yield %next }
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"
#include "compiler/passes/cloning.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

constexpr int most_registers = 4;

/// Whether its address follows from the trip alone, and changes with it.
bool is_foreseen(tile::LoadOp load, scf::ForOp loop) {
  const auto is_unknown = [&](Value value) {
    if (value == load.getResult() || value == loop.getInductionVar() || loop.isDefinedOutsideOfLoop(value))
      return false;
    Operation* op = value.getDefiningOp();
    return op == nullptr || !is_arithmetic(op);
  };
  return !load.getView().getType().getWritable() && !load.getPlanAttr() &&
         layout_of(load.getType()).registers() <= most_registers && !depends_on(load, is_unknown) &&
         depends_on(load, [&](Value value) { return value == loop.getInductionVar(); });
}

void advance(tile::LoadOp load) {
  auto loop = llvm::cast<scf::ForOp>(load->getParentOp());
  Builder builder(load.getLoc(), loop);
  const auto load_at = [&](Value position) -> Value {
    mlir::IRMapping mapping;
    mapping.map(loop.getInductionVar(), position);
    return clone_with_inputs(builder, load, loop, mapping)->getResult(0);
  };
  const Value first = load_at(loop.getLowerBound());
  builder.setInsertionPoint(load);
  // Past the last trip it reads within the tensor's limits too, and nothing uses what it finds.
  const Value next = load_at(arith::AddIOp::create(builder, loop.getInductionVar(), loop.getStep()));
  const auto yield = [&](mlir::OpBuilder&, Location, ArrayRef<BlockArgument> carried) {
    load.replaceAllUsesWith(Value(carried[0]));
    return SmallVector<Value>{next};
  };
  mlir::IRRewriter rewriter(load.getContext());
  static_cast<void>(loop.replaceWithAdditionalYields(rewriter, first, false, yield));
}

}  // namespace

void advance_loads(tile::KernelOp kernel) {
  // Another phase of the launch may still be writing what lies past this tile's loop.
  if (shares_launch(kernel)) return;
  const auto is_wgmma = [](tile::MmaOp mma) { return mma.getInstruction() == tile::Instruction::wgmma; };
  bool changed = false;
  for (auto load : collect<tile::LoadOp>(kernel)) {
    auto loop = dyn_cast<scf::ForOp>(load->getParentOp());
    if (!loop || !loop_axis(loop) || llvm::none_of(loop.getOps<tile::MmaOp>(), is_wgmma) ||
        !is_foreseen(load, loop))
      continue;
    advance(load);
    changed = true;
  }
  if (changed) canonicalize(kernel);
}

}  // namespace kiln::compiler
