// Runs the last MMA of a chain one iteration late, so that the tensor cores work on it during the next
// iteration's math. With `turns=on` the warpgroups also issue in turn, and one's math meets another's MMAs.
//
//   for n { %s = mma(q, k)             %p = softmax(mma(q, k))
//           %p = softmax(%s)           for n, from the second {
//           %o = mma(%p, v, %o) }        take_turn; %s = mma(q, k); %o = mma(%p, v, %o); pass_turn
//                                        %p = softmax(%s) }
//                                      %o = mma(%p, v, %o)
#include "compiler/analysis/chains.h"
#include "compiler/dialect/channels.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

using Values = SmallVector<Value>;

class Rotator {
 public:
  Rotator(scf::ForOp loop, Chain chain, bool turns)
      : loop_(loop),
        chain_(std::move(chain)),
        turns_(turns),
        sum_(chain_.late->use_begin()->getOperandNumber()),
        builder_(loop.getLoc(), loop) {}

  bool run() {
    if (!divide_body()) return false;
    const Int from(builder_, loop_.getLowerBound());
    const Value any = (from < Int(builder_, loop_.getUpperBound())).value(builder_, builder_.getI1Type());
    auto branch = scf::IfOp::create(builder_, loop_.getResultTypes(), any, true);
    builder_.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(builder_, loop_.getInitArgs());

    builder_.setInsertionPointToStart(branch.thenBlock());
    const Values first = iterate(loop_.getLowerBound(), loop_.getInitArgs(), false);
    const Value second = (from + Int(builder_, loop_.getStep())).value(builder_);
    auto rest = scf::ForOp::create(builder_, second, loop_.getUpperBound(), loop_.getStep(), first);
    rest->setAttrs(loop_->getAttrs());
    builder_.setInsertionPointToStart(rest.getBody());
    scf::YieldOp::create(builder_, iterate(rest.getInductionVar(), rest.getRegionIterArgs(), true));

    builder_.setInsertionPointAfter(rest);
    Values results = rest.getResults().take_front(loop_.getNumResults());
    results[sum_] = run_tail(rest.getResults());
    scf::YieldOp::create(builder_, results);
    loop_.replaceAllUsesWith(branch.getResults());
    loop_.erase();
    return true;
  }

 private:
  /// The tail takes along the slot that its MMA reads.
  bool divide_body() {
    Operation* wait = chain_.late.getB().getDefiningOp();
    if (!isa<sched::WaitOp>(wait) || !is_tile(chain_.late.getA())) return false;
    tail_.insert_range(chain_.tail);
    if (wait->getBlock() == loop_.getBody()) {
      if (!wait->hasOneUse()) return false;
      for (Operation& op : *loop_.getBody()) {
        if (channel_of(&op) == channel_of(wait)) tail_.insert(&op);
      }
    }
    // Packed, the operand leaves its registers to the next scores. ptxas would do that only after making
    // them.
    Builder at_end(chain_.late.getLoc(), loop_.getBody()->getTerminator());
    const Value packed =
        sched::PackOp::create(at_end, chain_.late.getA(), chain_.late.getM(), chain_.late.getK());
    chain_.late.getAMutable().set(packed);
    for (Operation& op : *loop_.getBody()) {
      if (!tail_.contains(&op)) continue;
      for (const Value operand : op.getOperands()) {
        if (tail_.contains(operand.getDefiningOp()) || operand == loop_.getRegionIterArg(sum_)) continue;
        if (!loop_.isDefinedOutsideOfLoop(operand)) handed_.insert(operand);
      }
    }
    return true;
  }

  /// `state` holds the loop's own variables, and then what the last iteration handed to its tail.
  Value run_tail(ValueRange state) {
    mlir::IRMapping mapping;
    mapping.map(handed_.getArrayRef(), state.take_back(handed_.size()));
    mapping.map(loop_.getRegionIterArg(sum_), state[sum_]);
    for (Operation& op : *loop_.getBody()) {
      if (tail_.contains(&op)) builder_.clone(op, mapping);
    }
    return mapping.lookup(chain_.late.getResult());
  }

  Values iterate(Value position, ValueRange state, bool with_tail) {
    mlir::IRMapping mapping;
    mapping.map(loop_.getInductionVar(), position);
    mapping.map(loop_.getRegionIterArgs(), state.take_front(loop_.getNumResults()));
    Value sum = state[sum_];
    Operation* issued = chain_.early;
    while (isa<sched::ReleaseOp>(issued->getNextNode())) issued = issued->getNextNode();
    for (Operation& op : loop_.getBody()->without_terminator()) {
      if (tail_.contains(&op)) continue;
      if (with_tail && turns_ && &op == chain_.early)
        sched::FenceOp::create(builder_, sched::FenceKind::take_turn);
      builder_.clone(op, mapping);
      if (!with_tail || &op != issued) continue;
      sum = run_tail(state);
      if (turns_) sched::FenceOp::create(builder_, sched::FenceKind::pass_turn);
    }
    Values next;
    for (const Value value : llvm::concat<const Value>(Values(loop_.getYieldedValues()), handed_))
      next.push_back(mapping.lookupOrDefault(value));
    next[sum_] = sum;
    return next;
  }

  scf::ForOp loop_;
  Chain chain_;
  bool turns_;
  unsigned sum_;  ///< The position of the late MMA's accumulator among the loop's variables.
  Builder builder_;
  llvm::DenseSet<Operation*> tail_;
  llvm::SetVector<Value> handed_;
};

}  // namespace

void overlap_mmas(tile::KernelOp kernel) {
  bool any = false;
  for (auto loop : collect<scf::ForOp>(kernel)) {
    const tile::LoopAttr pipeline = pipeline_of(loop);
    // The loading role has a loop over the same axis.
    if (!pipeline.getOverlap() || collect<tile::MmaOp>(loop).empty()) continue;
    auto chain = chain_of(loop);
    any = chain && Rotator(loop, std::move(*chain), pipeline.getTurns()).run();
    if (!any)
      throw InternalError(line_of(loop.getLoc()) +
                          ": the plan overlaps a loop whose last mma cannot be late");
  }
  if (any) canonicalize(kernel);
}

}  // namespace kiln::compiler
