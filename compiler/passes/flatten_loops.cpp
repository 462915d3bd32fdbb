// Makes one loop of an MMA's loop and the `each` loops that hold nothing else, as over a filter's taps. Its
// ring and its MMAs in flight then never drain between them, and a split can cut it anywhere. For the sake of
// that split, `flatten-reductions` does the same with a tile's only `reduction`, as over a batch of images.
//
//   for r in 0..3 {                              for j in 0..3 * blocks {
//     for k in 0..C step K { mma(r, k) }           mma(j / blocks, j % blocks * K)
//   }                                            }
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/integer.h"
#include "compiler/dialect/launch.h"
#include "compiler/passes/passes.h"
#include "runtime/launcher.h"

namespace kiln::compiler {
namespace {

bool is_counted_by_host(scf::ForOp loop) {
  return constant_of(loop.getLowerBound()) == 0 && formula_of(loop.getUpperBound()) &&
         known_not_negative(loop.getUpperBound());
}

/// The `each` loop that only hands its variables to `inner`, if there is one.
scf::ForOp wrapper_of(scf::ForOp inner) {
  auto outer = dyn_cast<scf::ForOp>(inner->getParentOp());
  if (!outer || constant_of(outer.getStep()) != 1 || !is_counted_by_host(outer) ||
      !llvm::equal(outer.getRegionIterArgs(), inner.getInitArgs()) ||
      !llvm::equal(outer.getYieldedValues(), inner.getResults())) {
    return {};
  }
  const auto used_once = [](Value value) { return value.hasOneUse(); };
  const auto is_scalar_math = [&](Operation& op) {
    return &op == inner ||
           (op.getNumRegions() == 0 && mlir::isMemoryEffectFree(&op) &&
            llvm::none_of(op.getResults(), is_tile) && llvm::none_of(op.getOperands(), is_tile));
  };
  return llvm::all_of(outer.getRegionIterArgs(), used_once) && llvm::all_of(inner.getResults(), used_once) &&
                 llvm::all_of(outer.getBody()->without_terminator(), is_scalar_math)
             ? outer
             : scf::ForOp();
}

/// The host counts a loop's trips in 64 bits, and the device in 32.
void require_short(tile::KernelOp kernel, scf::ForOp loop, const Formula& rounds, const Formula& extent) {
  using Op = Formula::Op;
  constexpr int smallest_tile = 4;
  const Formula blocks =
      formula(Op::divide, formula(Op::add, extent, formula(smallest_tile - 1)), formula(smallest_tile));
  const Formula trips = formula(Op::multiply, rounds, blocks);
  LaunchDescription launch = launch_of(kernel);
  launch.requirements.push_back(
      {trips, formula(Op::minimum, trips, formula(max_size)),
       line_of(loop.getLoc()) + ": these loops may take {} steps in all, but {} is the most"});
  kernel->setAttr("launch", encode(kernel.getContext(), launch));
}

/// `nest` lists the loops from the inside out.
void flatten(tile::KernelOp kernel, ArrayRef<scf::ForOp> nest) {
  scf::ForOp inner = nest.front();
  scf::ForOp outermost = nest.back();
  SmallVector<Operation*> varying;
  for (scf::ForOp outer : llvm::reverse(nest.drop_front())) {
    for (Operation& op : llvm::make_early_inc_range(outer.getBody()->without_terminator())) {
      if (isa<scf::ForOp>(op)) continue;
      if (llvm::all_of(op.getOperands(),
                       [&](Value value) { return outermost.isDefinedOutsideOfLoop(value); })) {
        op.moveBefore(outermost);
      } else {
        varying.push_back(&op);
      }
    }
  }

  Builder builder(inner.getLoc(), outermost);
  const Int step(builder, inner.getStep());
  const Int blocks = ((Int(builder, inner.getUpperBound()) + (step - 1)) / step).named("blocks");
  Int rounds = 1;
  Formula repeats;
  for (scf::ForOp outer : nest.drop_front()) {
    rounds = rounds * Int(builder, outer.getUpperBound());
    const Formula count = formula_of(outer.getUpperBound()).value_or(Formula());
    repeats = repeats.steps.empty() ? count : formula(Formula::Op::multiply, repeats, count);
  }
  const Formula extent = formula_of(inner.getUpperBound()).value_or(Formula());
  inner->setAttr("extent", encode(kernel.getContext(), extent));
  inner->setAttr("rounds", encode(kernel.getContext(), repeats));
  require_short(kernel, inner, repeats, extent);
  inner.setUpperBound((rounds * blocks).value(builder));
  inner.setStep(Int(1).value(builder));
  inner.getInitArgsMutable().assign(outermost.getInitArgs());
  inner->moveBefore(outermost);

  const Value counter = inner.getInductionVar();
  const auto uses = llvm::map_to_vector(counter.getUses(), [](OpOperand& use) { return &use; });
  Operation* first = &inner.getBody()->front();
  builder.setInsertionPoint(first);
  Int round = (Int(builder, counter) / blocks).named("round");
  const Value start = (Int(builder, counter) % blocks * step).named("first").value(builder);
  for (OpOperand* use : uses) use->set(start);
  for (scf::ForOp outer : nest.drop_front()) {
    const Int count(builder, outer.getUpperBound());
    const Int place = outer == outermost ? round : round % count;
    outer.getInductionVar().replaceAllUsesWith(place.value(builder));
    if (outer != outermost && !count.is(0)) round = round / count;
  }
  for (Operation* op : varying) op->moveBefore(first);
  outermost.replaceAllUsesWith(inner.getResults());
  outermost.erase();
}

void flatten_where(tile::KernelOp kernel, llvm::function_ref<bool(ArrayRef<scf::ForOp>)> is_wanted) {
  const auto is_tiled = [](scf::ForOp loop) {
    return loop.getStep().getDefiningOp<tile::StepOp>() && is_counted_by_host(loop);
  };
  bool changed = false;
  for (scf::ForOp inner : llvm::filter_to_vector(collect<scf::ForOp>(kernel), is_tiled)) {
    SmallVector<scf::ForOp> nest{inner};
    while (const scf::ForOp outer = wrapper_of(nest.back())) nest.push_back(outer);
    if (nest.size() == 1 || !is_wanted(nest)) continue;
    flatten(kernel, nest);
    changed = true;
  }
  if (changed) canonicalize(kernel);
}

}  // namespace

void flatten_loops(tile::KernelOp kernel) {
  flatten_where(kernel,
                [](ArrayRef<scf::ForOp> nest) { return !scf::ForOp(nest[0]).getOps<tile::MmaOp>().empty(); });
}

void flatten_reductions(tile::KernelOp kernel) {
  flatten_where(kernel, [](ArrayRef<scf::ForOp> nest) {
    Operation* outermost = nest.back();
    return nest[0]->hasAttr("reduction") && isa<tile::TilesOp>(outermost->getParentOp()) &&
           llvm::hasSingleElement(outermost->getBlock()->getOps<scf::ForOp>());
  });
}

}  // namespace kiln::compiler
