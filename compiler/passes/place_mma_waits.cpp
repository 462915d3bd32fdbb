// A wgmma runs on after it is issued. Waits as late as possible for each, and releases its operands only
// then. A loop that does nothing else with its sums keeps one iteration in flight, and releases one step
// late:
//
//   for k { wait; %x = mma; release }        for k { wait; %x = mma; mma_wait 1; if (not first) release }
//                                            mma_wait 0; if (any) release
#include "compiler/analysis/chains.h"
#include "compiler/dialect/channels.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

bool is_wgmma(Operation* op) {
  auto mma = dyn_cast<tile::MmaOp>(op);
  return mma && mma.getInstruction() == tile::Instruction::wgmma;
}

/// Whether the only use of `value` lets a wgmma in `block` add to it in place.
bool only_accumulates(Value value, Block* block) {
  if (!value.hasOneUse()) return false;
  Operation* user = *value.user_begin();
  return is_wgmma(user) && user->getBlock() == block && llvm::cast<tile::MmaOp>(user).getAcc() == value;
}

/// Computed operands follow each other in one pool.
bool shares_place(sched::ChannelOp one, sched::ChannelOp other) {
  const auto begin = [](sched::ChannelOp channel) {
    return static_cast<int>(channel.getPooled().value_or(0));
  };
  return one.getPooled() && other.getPooled() && begin(one) < begin(other) + slot_size(other) &&
         begin(other) < begin(one) + slot_size(one);
}

void create_wait(Builder& builder, int pending, ValueRange values) {
  auto wait = sched::MmaWaitOp::create(builder, values.getTypes(), pending, values);
  for (auto [before, after] : llvm::zip(values, wait.getResults()))
    Value(before).replaceAllUsesExcept(after, wait);
}

void release_if(Builder& builder, const Int& condition, ArrayRef<sched::ChannelOp> channels) {
  auto branch = scf::IfOp::create(builder, condition.value(builder, builder.getI1Type()), false);
  auto inside = Builder::atBlockBegin(builder.getLoc(), branch.thenBlock());
  for (sched::ChannelOp channel : channels) sched::ReleaseOp::create(inside, channel);
}

class Waiter {
 public:
  Waiter(Block* block, bool specialized) : block_(block), specialized_(specialized) {}

  void run() {
    for (Operation* op : llvm::to_vector(llvm::make_pointer_range(*block_))) {
      if (isa<sched::ReleaseOp>(op) && defer(op)) continue;
      if (op->hasTrait<mlir::OpTrait::IsTerminator>() && carry_in_flight()) return;
      Builder builder(op->getLoc(), op);
      retire(builder, groups_needed_by(op));
      if (is_wgmma(op)) in_flight_.push_back({llvm::cast<tile::MmaOp>(op), {}});
      release_after_promotion(op);
      for (mlir::Region& region : op->getRegions()) {
        for (Block& inner : region) Waiter(&inner, specialized_).run();
      }
    }
    auto builder = Builder::atBlockEnd(block_->getParentOp()->getLoc(), block_);
    retire(builder, in_flight_.size());
  }

 private:
  /// Each wgmma operation is one commit group.
  struct Group {
    tile::MmaOp mma;
    SmallVector<Operation*> releases;
  };

  bool defer(Operation* release) {
    for (Group& group : llvm::reverse(in_flight_)) {
      if (!takes_slot(group.mma, channel_of(release))) continue;
      group.releases.push_back(release);
      return true;
    }
    return false;
  }

  /// The math that adds a result in parts issues the later ones, and waits for each.
  void release_after_promotion(Operation* op) {
    if (in_flight_.size() != 1 || promotion_in_parts(in_flight_[0].mma) != op) return;
    for (Operation* release : llvm::reverse(in_flight_[0].releases)) release->moveAfter(op);
    in_flight_.clear();
  }

  std::size_t groups_needed_by(Operation* op) {
    // A packed operand takes the registers of the one before it.
    if (op->getNumRegions() > 0 || op->hasTrait<mlir::OpTrait::IsTerminator>() || isa<sched::PackOp>(op))
      return in_flight_.size();
    if (in_flight_.size() == 1 && promotion_in_parts(in_flight_[0].mma))
      return is_wgmma(op) || isa<sched::AcquireOp>(op) ? 1 : 0;
    std::size_t needed = 0;
    for (auto [index, group] : llvm::enumerate(in_flight_)) {
      const auto is_replaced = [&](Operation* release) {
        return shares_place(channel_of(release), channel_of(op));
      };
      if (isa<sched::AcquireOp>(op) && llvm::any_of(group.releases, is_replaced)) needed = index + 1;
      const Value result = group.mma;
      if (llvm::is_contained(op->getOperands(), result) && !only_accumulates(result, block_))
        needed = index + 1;
    }
    return needed;
  }

  void retire(Builder& builder, std::size_t groups) {
    if (groups == 0) return;
    SmallVector<Value> finished;
    for (std::size_t index = 0; index < groups; ++index) {
      const Value result = in_flight_[index].mma;
      const auto issued = [&](Group& later) { return later.mma.getAcc() == result; };
      if (llvm::none_of(in_flight_, issued)) finished.push_back(result);
    }
    create_wait(builder, static_cast<int>(in_flight_.size() - groups), finished);
    for (Group& group : llvm::MutableArrayRef(in_flight_).take_front(groups)) {
      for (Operation* release : group.releases) release->moveBefore(block_, builder.getInsertionPoint());
    }
    in_flight_.erase(in_flight_.begin(), in_flight_.begin() + static_cast<std::ptrdiff_t>(groups));
  }

  /// Leaves this iteration's wgmmas running into the next one, if nothing but those will touch their sums.
  bool carry_in_flight() {
    auto loop = dyn_cast<scf::ForOp>(block_->getParentOp());
    if (!loop || !specialized_ || in_flight_.empty() ||
        in_flight_.size() != static_cast<std::size_t>(llvm::count_if(collect<Operation*>(loop), is_wgmma))) {
      return false;
    }
    SmallVector<Value> sums;
    SmallVector<sched::ChannelOp> channels;
    for (Group& group : in_flight_) {
      const Value result = group.mma;
      if (is_tile(group.mma.getA()) || !result.hasOneUse()) return false;
      for (Operation* release : group.releases) channels.push_back(channel_of(release));
      if (only_accumulates(result, block_)) continue;
      const unsigned index = result.use_begin()->getOperandNumber();
      Value source = group.mma.getAcc();
      while (source.getDefiningOp() != nullptr && is_wgmma(source.getDefiningOp())) {
        source = source.getDefiningOp<tile::MmaOp>().getAcc();
      }
      if (source != loop.getRegionIterArg(index) || !source.hasOneUse()) return false;
      sums.push_back(loop.getResult(index));
    }
    if (llvm::any_of(channels, [](sched::ChannelOp channel) { return channel.getSlots() < 2; })) return false;

    for (Group& group : in_flight_) {
      for (Operation* release : group.releases) release->erase();
    }
    Builder builder(in_flight_.back().mma.getLoc(), block_->getTerminator());
    create_wait(builder, static_cast<int>(in_flight_.size()), {});
    const Int from(builder, loop.getLowerBound());
    release_if(builder, from < Int(builder, loop.getInductionVar()), channels);
    builder.setInsertionPointAfter(loop);
    create_wait(builder, 0, sums);
    release_if(builder, from < Int(builder, loop.getUpperBound()), channels);
    return true;
  }

  Block* block_;
  bool specialized_;
  SmallVector<Group> in_flight_;
};

}  // namespace

void place_mma_waits(tile::KernelOp kernel) {
  const auto roles = collect<sched::RoleOp>(kernel);
  for (auto role : roles) Waiter(role.getBody(), roles.size() > 1).run();
}

}  // namespace kiln::compiler
