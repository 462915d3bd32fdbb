// A CTA asks L2 for its first loads before it waits for the previous kernel, so that memory stays busy while
// one kernel ends and the next starts. With `prefetch=4`:
//
//   for tile in worker..tiles {          if (worker < tiles) for k in the first 4 trips { sched.prefetch }
//     sched.fence previous_kernel        for tile in worker..tiles {
//     for k { sched.copy ... }             sched.fence previous_kernel
//   }                                      for k { sched.copy ... } }
//
// Tiles that make the same load take turns to ask for it. A load whose address comes from memory is left out,
// since the previous kernel may still write that.
#include "compiler/analysis/access.h"
#include "compiler/analysis/im2col.h"
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/integer.h"
#include "compiler/dialect/launch.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

/// Computes values a second time, at an earlier place.
class Cloner {
 public:
  /// What `scope` does not hold is used as it is.
  Cloner(Builder& builder, Operation* scope) : builder_(builder), scope_(scope) {}

  void map(Value from, Value to) { mapping_.map(from, to); }
  Value operator[](Value value) const { return mapping_.lookupOrDefault(value); }

  /// False if one of them needs memory, other threads, or a loop.
  bool clone(ValueRange values) {
    return llvm::all_of(values, [&](Value value) {
      Operation* op = value.getDefiningOp();
      Operation* owner = value.getParentBlock()->getParentOp();
      if (mapping_.contains(value) || !scope_->isAncestor(owner) || (!op && isa<tile::KernelOp>(owner)))
        return true;
      if (op == nullptr || op->getNumRegions() > 0 || !mlir::isMemoryEffectFree(op) ||
          isa<tile::LoadOp>(op) || op->hasTrait<tile::Computed>() || !clone(op->getOperands())) {
        return false;
      }
      builder_.clone(*op, mapping_);
      return true;
    });
  }

  bool clone_address(Operation* load) {
    const TensorAccess access = TensorAccess::of(load);
    return !Im2col::of(access) && clone(access.indices) && clone(access.limits);
  }

  void ask_for(Operation* load) {
    if (!clone_address(load)) return;
    const TensorAccess access = TensorAccess::of(load);
    const auto mapped = [&](ArrayRef<Value> values) {
      return llvm::map_to_vector(values, [&](Value value) { return (*this)[value]; });
    };
    auto prefetch =
        sched::PrefetchOp::create(builder_, load->getLoc(), access.view, mapped(access.indices),
                                  mapped(access.limits), access.shape, false, mlir::TypeAttr(), StringAttr());
    auto copy = dyn_cast<sched::CopyOp>(load);
    if (!copy) return;
    sched::ChannelOp channel = channel_of(copy.getBuffer().getDefiningOp());
    prefetch.setStaged(true);
    prefetch.setProducer(channel.getProducer());
    if (channel.getWriter() != sched::Agent::tma) return;
    prefetch.setBuffer(copy.getBuffer().getType());
    prefetch.setMulticast(copy.getMulticast());
  }

 private:
  Builder& builder_;
  Operation* scope_;
  mlir::IRMapping mapping_;
};

/// This tile's turn among those that make the same load.
struct Turn {
  Int index = 0;
  Int count = 1;
};

class Prefetcher {
 public:
  explicit Prefetcher(tile::KernelOp kernel)
      : kernel_(kernel),
        trips_(phase_of(kernel).getPrefetch()),
        places_(collect<sched::PlaceOp>(kernel)),
        builder_(Builder::atBlockBegin(kernel.getLoc(), kernel.getBody())) {}

  void run() {
    visit(*kernel_.getBody(), Cloner(builder_, kernel_));
    for (auto place : collect<sched::PlaceOp>(kernel_)) place.replaceAllUsesWith(place.getPosition());
  }

 private:
  Int number(const Cloner& cloner, Value value) { return {builder_, cloner[value]}; }

  Turn turn_at(Operation* load, Cloner& cloner) {
    Turn turn;
    for (sched::PlaceOp place : places_) {
      const auto moves = [&](Value index) {
        return depends_on(index, [&](Value value) { return value == place; });
      };
      if (llvm::any_of(TensorAccess::of(load).indices, moves) || !cloner.clone(place->getOperands()))
        continue;
      const Int count = number(cloner, place.getCount());
      turn = {turn.index * count + number(cloner, place.getPosition()), turn.count * count};
    }
    // Past the trips that are asked for, more sharers make no difference, and could overflow a coordinate.
    return {min(turn.index, Int(trips_)), min(turn.count, Int(trips_))};
  }

  /// Follows the way to the first trip of each innermost loop.
  void visit(Block& block, Cloner cloner) {
    for (Operation* op : llvm::to_vector(llvm::make_pointer_range(block))) {
      builder_.setLoc(op->getLoc());
      llvm::TypeSwitch<Operation*>(op)
          .Case<tile::LoadOp, sched::CopyOp>([&](Operation* load) {
            if (!is_wanted(load)) return;
            const Int first = turn_at(load, cloner).index == 0;
            under(first, [&] { Cloner(cloner).ask_for(load); });
          })
          .Case([&](scf::ForOp loop) { visit(loop, cloner); })
          .Case([&](scf::IfOp branch) {
            if (!cloner.clone(branch.getCondition())) return;
            under(number(cloner, branch.getCondition()), [&] { visit(*branch.thenBlock(), cloner); });
          })
          .Case([&](scf::WhileOp loop) {
            if (!cloner.clone(loop.getInits())) return;
            cloner.map(loop.getAfterArguments()[0], cloner[loop.getInits()[0]]);
            visit(*loop.getAfterBody(), cloner);
          });
    }
  }

  void under(const Int& condition, llvm::function_ref<void()> body) {
    auto branch = scf::IfOp::create(builder_, condition.value(builder_, builder_.getI1Type()), false);
    const mlir::OpBuilder::InsertionGuard guard(builder_);
    builder_.setInsertionPointToStart(branch.thenBlock());
    body();
  }

  void visit(scf::ForOp loop, Cloner& cloner) {
    if (!cloner.clone(loop->getOperands().take_front(3))) return;
    const Int from = number(cloner, loop.getLowerBound());
    const Int to = number(cloner, loop.getUpperBound());
    const Int step = number(cloner, loop.getStep());
    if (!loop_axis(loop) || collect<scf::ForOp>(loop).size() > 1) {
      cloner.map(loop.getInductionVar(), from.value(builder_));
      return under(from < to, [&] { visit(*loop.getBody(), cloner); });
    }
    for (Operation& load : *loop.getBody()) {
      if (trips_ == 0 || !isa<tile::LoadOp, sched::CopyOp>(load) || !is_wanted(&load)) continue;
      for (Operation& op : *loop.getBody()) {
        for (const Value operand : op.getOperands())
          if (loop.isDefinedOutsideOfLoop(operand)) cloner.clone(operand);
      }
      const Turn turn = turn_at(&load, cloner);
      auto first = scf::ForOp::create(builder_, (from + turn.index * step).value(builder_),
                                      (from + min(to - from, step * trips_)).value(builder_),
                                      (turn.count * step).value(builder_));
      first.getInductionVar().setLoc(named(loop.getLoc(), "early"));
      const mlir::OpBuilder::InsertionGuard guard(builder_);
      builder_.setInsertionPointToStart(first.getBody());
      Cloner inside = cloner;
      inside.map(loop.getInductionVar(), first.getInductionVar());
      inside.ask_for(&load);
    }
  }

  bool is_wanted(Operation* load) {
    // A second pass over a tensor finds it in the caches.
    Block* first_pass = passes_.try_emplace(TensorAccess::of(load).view, load->getBlock()).first->second;
    if (first_pass != load->getBlock()) return false;
    if (auto copy = dyn_cast<sched::CopyOp>(load)) return trips_ > 0 && copy.getRows() == 0;
    auto direct = llvm::cast<tile::LoadOp>(load);
    return !direct.getEarly() && (trips_ > 0 || direct.getPrefetch() || direct.getUnchanging());
  }

  tile::KernelOp kernel_;
  int trips_;
  SmallVector<sched::PlaceOp> places_;
  Builder builder_;
  llvm::DenseMap<Value, Block*> passes_;  ///< Where each tensor is first read.
};

/// Early loads fill the registers, and their sums still wait for the loads behind `wait`. Those are all
/// issued first, and then one sum is made at a time.
void issue_together(sched::FenceOp wait) {
  if (!collect<tile::MmaOp>(kernel_of(wait)).empty()) return;
  const auto is_sum = [](Value value) { return value.getDefiningOp<tile::ReduceOp>() != nullptr; };
  for (auto sum : wait->getBlock()->getOps<tile::ReduceOp>()) {
    const auto is_early = [](Value value) {
      auto load = value.getDefiningOp<tile::LoadOp>();
      return load && load.getEarly() && axes_of(load.getType()).size() > 1;
    };
    if (sum->isBeforeInBlock(wait) || !depends_on(sum.getValue(), is_early) ||
        depends_on(sum.getValue(), is_sum))
      continue;
    Builder builder(sum.getLoc(), sum);
    sched::FenceOp::create(builder, sched::FenceKind::loads);
  }
}

/// Moves the loads that the user has marked as `unchanging` before the wait in their block.
void load_early(tile::KernelOp kernel) {
  LaunchDescription launch = launch_of(kernel);
  for (auto fence : collect<sched::FenceOp>(kernel)) {
    if (fence.getKind() != sched::FenceKind::previous_kernel) continue;
    for (tile::LoadOp load : llvm::to_vector(fence->getBlock()->getOps<tile::LoadOp>())) {
      Builder builder(load.getLoc(), fence);
      Cloner cloner(builder, fence->getParentOp());
      for (const Value argument : fence->getBlock()->getArguments()) cloner.map(argument, argument);
      if (!load.getUnchanging() || !cloner.clone(load->getOperands())) continue;
      for (OpOperand& operand : load->getOpOperands()) operand.set(cloner[operand.get()]);
      load->moveBefore(fence);
      load.setEarly(true);
      launch.unchanging.push_back(static_cast<int>(llvm::cast<BlockArgument>(load.getView()).getArgNumber()));
    }
    issue_together(fence);
  }
  kernel->setAttr("launch", encode(kernel.getContext(), launch));
}

}  // namespace

void prefetch_loads(tile::KernelOp kernel) {
  load_early(kernel);
  Prefetcher(kernel).run();
  canonicalize(kernel);
}

}  // namespace kiln::compiler
