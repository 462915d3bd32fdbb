// Beside MMAs, the trips that need no mask get a loop of their own. ptxas overlaps math only between two
// branches, and each mask's test is one.
//
//   for n = 0 to %end step 64 {                   for n = 0 to %edge step 64 { use %x }
//     %y = tile.mask %x unless %n + 63 < %end     for n = %edge to %end step 64 {
//     use %y }                                      %y = tile.mask %x unless %n + 63 < %end; use %y }
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/cloning.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/partition.h"

namespace kiln::compiler {
namespace {

/// Less than this leaves too little between the branches to overlap.
constexpr int fewest_registers = 16;

class Separator {
 public:
  explicit Separator(scf::ForOp loop) : loop_(loop), builder_(loop.getLoc(), loop) {}

  void run() {
    SmallVector<Value> tests;
    for (auto mask : loop_.getOps<tile::MaskOp>()) {
      SmallVector<Value> own;
      if (mask.getType().getLayout().registers() < fewest_registers || !add_tests(mask.getInterior(), own))
        continue;
      masks_.push_back(mask);
      llvm::append_range(tests, own);
    }
    if (llvm::none_of(tests, [&](Value test) { return varies(test); })) return;

    const Int from(builder_, loop_.getLowerBound()), to(builder_, loop_.getUpperBound());
    const Int step(builder_, loop_.getStep());
    // All tests hold for the trips from `low` up to `high`.
    Int low = from.widened(), high = to.widened();
    bool has_head = false;
    for (const Value test : llvm::SetVector<Value>(tests.begin(), tests.end())) {
      if (!varies(test)) {
        high = pick(at_zero(test), high, from.widened());
        continue;
      }
      auto compare = test.getDefiningOp<arith::CmpIOp>();
      const bool rises = varies(compare.getLhs());
      const Int gap = at_zero(compare.getOperand(rises ? 1 : 0)).widened() -
                      at_zero(compare.getOperand(rises ? 0 : 1)).widened();
      const bool strict = llvm::is_contained({Predicate::slt, Predicate::sgt}, compare.getPredicate());
      if (rises == llvm::is_contained({Predicate::slt, Predicate::sle}, compare.getPredicate())) {
        high = min(high, gap + (strict ? 0 : 1));
      } else {
        low = max(low, gap + (strict ? 1 : 0));
        has_head = true;
      }
    }
    const auto trip_from = [&](const Int& place) {
      const Value inside =
          max(min(place, to.widened()), from.widened()).value(builder_, builder_.getI64Type());
      const Int narrow(builder_, builder_.createOrFold<arith::TruncIOp>(builder_.getI32Type(), inside));
      return from + ceil_div(narrow - from, step) * step;
    };
    const Int begin = has_head ? trip_from(low).named("first_inner") : from;
    const Int end = trip_from(max(low, high)).named("edge");
    if (has_head) add_loop(begin, /*is_inner=*/false);
    add_loop(end, /*is_inner=*/true);
  }

 private:
  using Predicate = arith::CmpIPredicate;

  bool varies(Value value) {
    return depends_on(value, [&](Value input) { return input == loop_.getInductionVar(); });
  }

  /// Whether it can be computed before the loop, for any trip.
  bool is_foreseen(Value value) {
    return loop_.isDefinedOutsideOfLoop(value) || value == loop_.getInductionVar() ||
           (llvm::isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::CmpIOp,
                                  arith::ConstantOp>(value.getDefiningOp()) &&
            llvm::all_of(value.getDefiningOp()->getOperands(),
                         [&](Value input) { return is_foreseen(input); }));
  }

  /// Whether it is the trip's position plus what all trips share.
  bool follows_trip(Value value) {
    Operation* op = value.getDefiningOp();
    if (!llvm::isa_and_present<arith::AddIOp, arith::SubIOp>(op)) return value == loop_.getInductionVar();
    if (!varies(op->getOperand(1))) return follows_trip(op->getOperand(0));
    return isa<arith::AddIOp>(op) && !varies(op->getOperand(0)) && follows_trip(op->getOperand(1));
  }

  /// Takes a conjunction apart. False unless each part holds in one run of trips.
  bool add_tests(Value condition, SmallVector<Value>& tests) {
    if (auto both = condition.getDefiningOp<arith::AndIOp>())
      return add_tests(both.getLhs(), tests) && add_tests(both.getRhs(), tests);
    tests.push_back(condition);
    if (!is_foreseen(condition)) return false;
    if (!varies(condition)) return true;
    auto compare = condition.getDefiningOp<arith::CmpIOp>();
    return compare &&
           llvm::is_contained({Predicate::slt, Predicate::sle, Predicate::sgt, Predicate::sge},
                              compare.getPredicate()) &&
           varies(compare.getLhs()) != varies(compare.getRhs()) &&
           (follows_trip(compare.getLhs()) || follows_trip(compare.getRhs()));
  }

  Int at_zero(Value value) {
    if (loop_.isDefinedOutsideOfLoop(value)) return {builder_, value};
    if (value == loop_.getInductionVar()) return 0;
    mlir::IRMapping mapping;
    mapping.map(loop_.getInductionVar(), Int(0).value(builder_));
    return {builder_, clone_with_inputs(builder_, value.getDefiningOp(), loop_, mapping)->getResult(0)};
  }

  /// Takes the trips before `end` out of the loop.
  void add_loop(const Int& end, bool is_inner) {
    const Value bound = end.value(builder_);
    mlir::IRMapping mapping;
    auto own = llvm::cast<scf::ForOp>(builder_.clone(*loop_, mapping));
    own.setUpperBound(bound);
    loop_.setLowerBound(bound);
    loop_.getInitArgsMutable().assign(own.getResults());
    for (tile::MaskOp mask : is_inner ? masks_ : SmallVector<tile::MaskOp>()) {
      auto copy = llvm::cast<tile::MaskOp>(mapping.lookup(mask.getOperation()));
      copy.replaceAllUsesWith(copy.getValue());
    }
  }

  scf::ForOp loop_;
  Builder builder_;
  SmallVector<tile::MaskOp> masks_;
};

}  // namespace

void separate_edges(tile::KernelOp kernel) {
  bool changed = false;
  for (auto loop : collect<scf::ForOp>(kernel)) {
    const auto is_wgmma = [](tile::MmaOp mma) { return mma.getInstruction() == tile::Instruction::wgmma; };
    if (!loop_axis(loop) || condition_of(loop) || loop.getOps<tile::MaskOp>().empty() ||
        llvm::none_of(loop.getOps<tile::MmaOp>(), is_wgmma) || collect<scf::ForOp>(loop).size() > 1)
      continue;
    Separator(loop).run();
    changed = true;
  }
  if (changed) canonicalize(kernel);
}

}  // namespace kiln::compiler
