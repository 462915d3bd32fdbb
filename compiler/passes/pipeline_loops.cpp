// The pipeliner. It moves parts of a loop to other trips, and orders each trip, as the loop's plan says.
//
// Loads run `stages - 1` trips ahead of their use, unless other warps make them:
//
//   for k { fill(k); wait; use; release }        for k in the first 2 { fill(k) }
//                                                for k { wait; fill(k + 2); use; release }
//
// With `overlap`, the last MMA of a chain runs one trip late, during the next trip's math:
//
//   for n { %s = mma(q, k)                       %p = softmax(mma(q, k))
//           %p = softmax(%s)                     for n, from the second { %s = mma(q, k); %o = mma(%p, v, %o)
//           %o = mma(%p, v, %o) }                                         %p = softmax(%s) }
//                                                %o = mma(%p, v, %o)
//
// With `turns`, the warpgroups issue one after another, so that one's math meets another's MMAs. A turn spans
// the two MMAs of an overlapped trip, an MMA whose result is added to a sum, and otherwise the last trips of
// a tile.
#include "compiler/analysis/chains.h"
#include "compiler/analysis/scalars.h"
#include "compiler/analysis/staging.h"
#include "compiler/dialect/channels.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/cloning.h"
#include "compiler/passes/passes.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

using Values = SmallVector<Value>;

/// Operations that run in another trip than their own, right `after` one that does not.
struct Stage {
  SmallVector<Operation*> operations;
  Operation* after = nullptr;
};

struct Pipeline {
  SmallVector<Stage> fills;  ///< Each from a ring's acquire to its commit.
  int lead = 0;              ///< Of the fills, in trips.

  std::optional<Stage> late;
  unsigned sum = 0;               ///< The loop's variable that the late stage updates.
  llvm::SetVector<Value> handed;  ///< What it takes from the rest of its own trip.

  /// A turn is taken before one operation, and passed on before another. It spans this many of the last
  /// trips, or with 0 lies within each.
  Operation* take = nullptr;
  Operation* pass = nullptr;
  int turn_trips = 0;

  [[nodiscard]] bool moves(Operation* op) const {
    const auto holds = [&](const Stage& stage) { return llvm::is_contained(stage.operations, op); };
    return llvm::any_of(fills, holds) || (late && holds(*late));
  }
};

/// Takes the fills whose addresses follow from the induction variable alone.
void plan_fills(scf::ForOp loop, Pipeline& pipeline) {
  const auto carried = [&](Value value) {
    Operation* op = value.getDefiningOp();
    if (op != nullptr) return op->getNumRegions() > 0 && loop->isProperAncestor(op);
    return llvm::is_contained(loop.getRegionIterArgs(), value);
  };
  SmallVector<sched::WaitOp> waits;
  int groups = 0;
  for (auto acquire : loop.getOps<sched::AcquireOp>()) {
    sched::ChannelOp channel = channel_of(acquire);
    if (channel.getSlots() < 2 || !is_copied_into(channel)) continue;
    Stage fill{{acquire}};
    bool movable = true;
    while (!isa<sched::CommitOp>(fill.operations.back())) {
      fill.operations.push_back(fill.operations.back()->getNextNode());
      for (const Value operand : fill.operations.back()->getOperands())
        movable &= !depends_on(operand, carried);
    }
    // Where the wait does not follow, other warps read the ring.
    auto wait = dyn_cast<sched::WaitOp>(fill.operations.back()->getNextNode());
    if (!movable || !wait || channel_of(wait) != channel) continue;
    fill.after = wait;
    // A tcgen05 slot is free only when its MMA has finished, so the next MMA is issued first.
    const bool by_tensor_cores = channel.getReader() == sched::Agent::tcgen05;
    while (by_tensor_cores && !(isa<sched::ReleaseOp>(fill.after) && channel_of(fill.after) == channel))
      fill.after = fill.after->getNextNode();
    // Copies for the tensor cores signal a barrier, and form no group that a wait could count.
    groups += channel.getWriter() == sched::Agent::cp_async && !by_tensor_cores ? 1 : 0;
    pipeline.lead = static_cast<int>(channel.getSlots()) - 1;
    pipeline.fills.push_back(std::move(fill));
    waits.push_back(wait);
  }
  for (sched::WaitOp wait : waits) wait.setAhead(std::max((groups * pipeline.lead) - 1, 0));
}

/// The late stage takes along the slot that its MMA reads.
void plan_overlap(scf::ForOp loop, bool turns, Pipeline& pipeline) {
  std::optional<Chain> chain = chain_of(loop);
  auto wait = chain ? chain->late.getB().getDefiningOp<sched::WaitOp>() : sched::WaitOp();
  const bool own_slot = wait && wait->getBlock() == loop.getBody();
  if (!chain || !wait || !is_tile(chain->late.getA()) || (own_slot && !wait->hasOneUse()))
    throw InternalError(line_of(loop.getLoc()) + ": the plan overlaps a loop whose last mma cannot be late");
  // Packed, the operand leaves its registers to the next scores. ptxas would do that only after making them.
  tile::MmaOp mma = chain->late;
  Builder at_end(mma.getLoc(), loop.getBody()->getTerminator());
  mma.getAMutable().set(sched::PackOp::create(at_end, mma.getA(), mma.getM(), mma.getK()));

  Stage late{.after = chain->early};
  while (isa<sched::ReleaseOp>(late.after->getNextNode())) late.after = late.after->getNextNode();
  pipeline.sum = mma->use_begin()->getOperandNumber();
  for (Operation& op : *loop.getBody()) {
    if (!llvm::is_contained(chain->tail, &op) && !(own_slot && channel_of(&op) == channel_of(wait))) continue;
    for (const Value operand : op.getOperands()) {
      if (!llvm::is_contained(late.operations, operand.getDefiningOp()) &&
          !loop.isDefinedOutsideOfLoop(operand) && operand != loop.getRegionIterArg(pipeline.sum))
        pipeline.handed.insert(operand);
    }
    late.operations.push_back(&op);
  }
  if (turns) {
    pipeline.take = chain->early;
    pipeline.pass = late.after->getNextNode();
  }
  pipeline.late = std::move(late);
}

/// The math that adds the MMA's result to a sum stays outside the turn.
void plan_alternation(tile::MmaOp mma, Pipeline& pipeline) {
  // Each part of a large result takes a turn of its own.
  if (promotion_in_parts(mma)) return;
  pipeline.take = mma;
  pipeline.pass = mma->getNextNode();
}

void plan_last_turn(scf::ForOp loop, int stages, Pipeline& pipeline) {
  // A change of layout is a barrier of all warps, which a warpgroup that waits for its turn would never
  // reach.
  if (llvm::any_of(collect<Operation*>(loop), [](Operation* op) { return scratch_bytes(op) > 0; })) return;
  pipeline.take = &loop.getBody()->front();
  pipeline.pass = *loop.getOps<tile::MmaOp>().begin();
  // A warpgroup that waits holds one slot, so the one before it can be ahead by no more than the rest.
  pipeline.turn_trips = stages - 1;
}

/// Writes a loop anew, with each stage in its trip.
class Expander {
 public:
  Expander(scf::ForOp loop, const Pipeline& pipeline)
      : loop_(loop),
        pipeline_(pipeline),
        builder_(loop.getLoc(), loop),
        from_(builder_, loop.getLowerBound()),
        to_(builder_, loop.getUpperBound()),
        step_(builder_, loop.getStep()) {}

  Values run() {
    if (pipeline_.turn_trips > 0) {
      last_trip_ = (from_ + (to_ - from_ - 1) / step_ * step_).named("last_trip");
      turn_trip_ = max(last_trip_ - step_ * (pipeline_.turn_trips - 1), from_).named("turn_trip");
    }
    if (!pipeline_.fills.empty()) fill_rings();
    if (!pipeline_.late) return repeat(from_, loop_.getInitArgs());

    const SmallVector<Operation*> releases = early_releases();
    auto any = scf::IfOp::create(builder_, loop_.getResultTypes(), truth(from_ < to_), true);
    builder_.setInsertionPointToStart(any.elseBlock());
    for (Operation* release : releases) builder_.clone(*release);
    scf::YieldOp::create(builder_, loop_.getInitArgs());
    builder_.setInsertionPointToStart(any.thenBlock());
    const Values first = trip(from_, loop_.getInitArgs(), false);
    Values state = repeat(from_ + step_, first);
    for (Operation* release : releases) release->moveBefore(any.thenBlock(), any.thenBlock()->end());
    state[pipeline_.sum] = run_late(*pipeline_.late, state);
    scf::YieldOp::create(builder_, ArrayRef(state).take_front(loop_.getNumResults()));
    return any.getResults();
  }

 private:
  Value truth(const Int& condition) { return condition.value(builder_, builder_.getI1Type()); }

  /// Of what the loop reads from outside, unless the late stage does. The next tile's can then be loaded
  /// sooner.
  SmallVector<Operation*> early_releases() {
    SmallVector<Operation*> releases;
    for (Operation* op = loop_->getNextNode(); llvm::isa_and_present<sched::ReleaseOp>(op);
         op = op->getNextNode()) {
      const auto reads = [&](Operation* late) { return takes_slot(late, channel_of(op)); };
      if (pipeline_.late && llvm::none_of(pipeline_.late->operations, reads)) releases.push_back(op);
    }
    return releases;
  }

  void fill_rings() {
    const mlir::OpBuilder::InsertionGuard guard(builder_);
    auto prologue = scf::ForOp::create(builder_, Int(0).value(builder_), Int(pipeline_.lead).value(builder_),
                                       Int(1).value(builder_));
    builder_.setInsertionPointToStart(prologue.getBody());
    const Int position = from_ + Int(builder_, prologue.getInductionVar()).named("stage") * step_;
    for (const Stage& fill : pipeline_.fills) run_ahead(fill, position, false);
  }

  /// A state is the loop's own variables, and then what the last trip handed to its late stage.
  Values repeat(const Int& from, ValueRange state) {
    auto loop = scf::ForOp::create(builder_, from.value(builder_), loop_.getUpperBound(), loop_.getStep(),
                                   state, [](mlir::OpBuilder&, Location, Value, ValueRange) {});
    loop->setAttrs(loop_->getAttrs());
    const mlir::OpBuilder::InsertionGuard guard(builder_);
    builder_.setInsertionPointToStart(loop.getBody());
    scf::YieldOp::create(builder_,
                         trip(Int(builder_, loop.getInductionVar()), loop.getRegionIterArgs(), true));
    return loop.getResults();
  }

  Values trip(const Int& position, ValueRange state, bool steady) {
    mlir::IRMapping mapping;
    mapping.map(loop_.getInductionVar(), position.value(builder_));
    mapping.map(loop_.getRegionIterArgs(), state.take_front(loop_.getNumResults()));
    Value sum = pipeline_.late ? state[pipeline_.sum] : Value();
    for (Operation& op : loop_.getBody()->without_terminator()) {
      if (steady && &op == pipeline_.take) signal(sched::FenceKind::take_turn, position, turn_trip_);
      if (steady && &op == pipeline_.pass) signal(sched::FenceKind::pass_turn, position, last_trip_);
      if (pipeline_.moves(&op)) continue;
      builder_.clone(op, mapping);
      for (const Stage& fill : pipeline_.fills)
        if (&op == fill.after) run_ahead(fill, (position + step_ * pipeline_.lead).named("ahead"), true);
      if (steady && pipeline_.late && &op == pipeline_.late->after) sum = run_late(*pipeline_.late, state);
    }
    Values next;
    for (const Value value : llvm::concat<const Value>(Values(loop_.getYieldedValues()), pipeline_.handed))
      next.push_back(mapping.lookupOrDefault(value));
    if (sum) next[pipeline_.sum] = sum;
    return next;
  }

  void signal(sched::FenceKind kind, const Int& position, const Int& only_at) {
    const mlir::OpBuilder::InsertionGuard guard(builder_);
    if (pipeline_.turn_trips > 0)
      builder_.setInsertionPointToStart(
          scf::IfOp::create(builder_, truth(position == only_at), false).thenBlock());
    sched::FenceOp::create(builder_, kind);
  }

  /// With `free`, the wait before it has shown that the slot is empty.
  void run_ahead(const Stage& fill, const Int& position, bool free) {
    mlir::IRMapping mapping;
    mapping.map(loop_.getInductionVar(), position.value(builder_));
    auto exists = scf::IfOp::create(builder_, truth(position < to_), true);
    const mlir::OpBuilder::InsertionGuard guard(builder_);
    builder_.setInsertionPointToStart(exists.thenBlock());
    for (Operation* op : fill.operations) clone_with_inputs(builder_, op, loop_, mapping);
    llvm::cast<sched::AcquireOp>(mapping.lookup(fill.operations[0])).setFree(free);
    builder_.setInsertionPointToStart(exists.elseBlock());
    sched::SkipOp::create(builder_, channel_of(fill.operations[0]));
  }

  Value run_late(const Stage& late, ValueRange state) {
    mlir::IRMapping mapping;
    mapping.map(pipeline_.handed.getArrayRef(), state.take_back(pipeline_.handed.size()));
    mapping.map(loop_.getRegionIterArg(pipeline_.sum), state[pipeline_.sum]);
    for (Operation* op : late.operations) builder_.clone(*op, mapping);
    return mapping.lookup(loop_.getYieldedValues()[pipeline_.sum]);
  }

  scf::ForOp loop_;
  const Pipeline& pipeline_;
  Builder builder_;
  Int from_;
  Int to_;
  Int step_;
  Int turn_trip_;
  Int last_trip_;
};

}  // namespace

void pipeline_loops(tile::KernelOp kernel) {
  // Inner loops go first, since an outer one is copied.
  const auto loops = collect<scf::ForOp>(kernel);
  for (scf::ForOp loop : llvm::reverse(loops)) {
    if (!loop_axis(loop)) continue;
    const tile::LoopAttr plan = pipeline_of(loop);
    Pipeline pipeline;
    plan_fills(loop, pipeline);
    // The role that loads has a loop over the same axis.
    if (!loop.getOps<tile::MmaOp>().empty()) {
      if (plan.getOverlap()) plan_overlap(loop, plan.getTurns(), pipeline);
      tile::MmaOp first = *loop.getOps<tile::MmaOp>().begin();
      if (plan.getTurns() && !plan.getOverlap())
        promotion_of(first) ? plan_alternation(first, pipeline)
                            : plan_last_turn(loop, plan.getStages(), pipeline);
    }
    if (pipeline.fills.empty() && !pipeline.late && pipeline.take == nullptr) continue;
    loop.replaceAllUsesWith(ValueRange(Expander(loop, pipeline).run()));
    loop.erase();
  }
  canonicalize(kernel);
}

}  // namespace kiln::compiler
