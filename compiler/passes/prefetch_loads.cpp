// A CTA asks L2 for its first loads before it waits for the previous kernel, so that memory stays busy while
// one kernel ends and the next starts. With `prefetch=4`:
//
//   for tile in worker..tiles {          if (worker < tiles) for k in the first 4 trips { sched.prefetch }
//     for k { sched.copy ... }           sched.fence previous_kernel
//   }                                    for tile in worker..tiles { for k { sched.copy ... } }
//
// A load whose address comes from memory is left out, since the previous kernel may still write that.
#include "compiler/analysis/access.h"
#include "compiler/analysis/im2col.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

class Prefetcher {
 public:
  explicit Prefetcher(tile::KernelOp kernel)
      : kernel_(kernel),
        trips_(schedule_of(kernel).prefetch.value_or(0)),
        builder_(Builder::atBlockBegin(kernel.getLoc(), kernel.getBody())) {}

  void run() {
    for (const Value parameter : kernel_.getBody()->getArguments()) early_.map(parameter, parameter);
    visit(*kernel_.getBody());
    if (any_ && schedule_of(kernel_).dependent == true)
      sched::FenceOp::create(builder_, builder_.getUnknownLoc(), sched::FenceKind::previous_kernel);
  }

 private:
  /// Clones what computes `values`. False if one of them is not known before the previous kernel has ended.
  bool make_early(ValueRange values) {
    return llvm::all_of(values, [&](Value value) {
      if (early_.contains(value)) return true;
      Operation* op = value.getDefiningOp();
      if (op == nullptr || op->getNumRegions() > 0 || !mlir::isMemoryEffectFree(op) ||
          isa<tile::LoadOp, tile::ReduceOp, tile::ConvertOp, tile::SliceOp>(op) || !make_early(op->getOperands())) {
        return false;
      }
      builder_.clone(*op, early_);
      return true;
    });
  }

  Int early(Value value) { return {builder_, early_.lookup(value)}; }

  void visit(Block& block) {
    for (Operation* op : llvm::to_vector(llvm::make_pointer_range(block))) {
      builder_.setLoc(op->getLoc());
      llvm::TypeSwitch<Operation*>(op)
          .Case<tile::LoadOp, sched::CopyOp>([&](Operation* load) { ask_for(load); })
          .Case([&](scf::ForOp loop) { visit(loop); })
          .Case([&](scf::IfOp branch) {
            if (make_early(branch.getCondition())) visit_if(early(branch.getCondition()), *branch.thenBlock());
          })
          .Case([&](scf::WhileOp loop) {
            if (!make_early(loop.getInits())) return;
            early_.map(loop.getAfterArguments()[0], early_.lookup(loop.getInits()[0]));
            visit(*loop.getAfterBody());
          });
    }
  }

  /// What is cloned inside a new region is of no use after it.
  void visit_inside(Block& block, Block* copy) {
    const mlir::OpBuilder::InsertionGuard guard(builder_);
    builder_.setInsertionPointToStart(copy);
    const mlir::IRMapping outside = early_;
    visit(block);
    early_ = outside;
  }

  void visit_if(const Int& condition, Block& block) {
    const Value holds = condition.value(builder_, builder_.getI1Type());
    visit_inside(block, scf::IfOp::create(builder_, holds, false).thenBlock());
  }

  /// The first trips of an innermost loop, and the very first of any other.
  void visit(scf::ForOp loop) {
    if (!make_early(loop->getOperands().take_front(3))) return;
    const Int from = early(loop.getLowerBound());
    const Int to = early(loop.getUpperBound());
    if (!loop->hasAttr("axis") || collect<scf::ForOp>(loop).size() > 1) {
      early_.map(loop.getInductionVar(), from.value(builder_));
      return visit_if(from < to, *loop.getBody());
    }
    for (Operation* op : collect<Operation*>(loop)) {
      for (const Value operand : op->getOperands())
        if (loop.isDefinedOutsideOfLoop(operand)) make_early(operand);
    }
    const Int step = early(loop.getStep());
    const Int end = (from + min(to - from, step * trips_)).named("prefetch_end");
    auto first = scf::ForOp::create(builder_, from.value(builder_), end.value(builder_), step.value(builder_));
    first.getInductionVar().setLoc(named(loop.getLoc(), "early"));
    early_.map(loop.getInductionVar(), first.getInductionVar());
    visit_inside(*loop.getBody(), first.getBody());
  }

  void ask_for(Operation* load) {
    const TensorAccess access = TensorAccess::of(load);
    // A second pass over a tensor finds it in the caches.
    Block*& first_pass = passes_[access.view];
    if (trips_ == 0 && !load->hasAttr("prefetch")) return;
    if ((first_pass != nullptr && first_pass != load->getBlock()) || Im2col::of(access)) return;
    if (!make_early(access.indices) || !make_early(access.limits)) return;
    first_pass = load->getBlock();
    const auto mapped = [&](ArrayRef<Value> values) {
      return llvm::map_to_vector(values, [&](Value value) { return early_.lookup(value); });
    };
    auto prefetch = sched::PrefetchOp::create(builder_, access.view, mapped(access.indices),
                                              mapped(access.limits), access.shape, false, mlir::TypeAttr());
    any_ = true;
    auto copy = dyn_cast<sched::CopyOp>(load);
    if (!copy) return;
    sched::ChannelOp channel = channel_of(copy.getBuffer().getDefiningOp());
    prefetch.setStaged(true);
    if (const auto producer = channel->getAttr("producer")) prefetch->setAttr("producer", producer);
    if (channel.getWriter() != sched::Agent::tma) return;
    prefetch.setBuffer(copy.getBuffer().getType());
    prefetch.setMulticast(copy.getMulticast());
  }

  tile::KernelOp kernel_;
  int trips_;
  Builder builder_;
  mlir::IRMapping early_;
  llvm::DenseMap<Value, Block*> passes_;  ///< Where each tensor is first read.
  bool any_ = false;
};

}  // namespace

void prefetch_loads(tile::KernelOp kernel) {
  Prefetcher(kernel).run();
  canonicalize(kernel);
}

}  // namespace kiln::compiler
