#include "compiler/passes/split_reduction.h"

#include "compiler/plan/partition.h"

namespace kiln::compiler {
namespace {

using Values = SmallVector<Value>;

Values merged(Builder& builder, SplittableLoop reduction, ValueRange earlier, ValueRange later) {
  Values joint;
  if (!reduction.declared) {
    for (const auto& [function, a, b] : llvm::zip(reduction.inferred, earlier, later)) {
      joint.push_back(tile::MapOp::create(builder, a.getType(), function, ValueRange{a, b}, StringAttr()));
    }
    return joint;
  }
  Block* body = reduction.declared.getBody();
  mlir::IRMapping mapping;
  mapping.map(body->getArguments().take_front(earlier.size()), earlier);
  mapping.map(body->getArguments().take_back(later.size()), later);
  for (Operation& op : body->without_terminator()) builder.clone(op, mapping);
  for (const Value value : body->getTerminator()->getOperands())
    joint.push_back(mapping.lookupOrDefault(value));
  return joint;
}

/// `condition ? then() : otherwise`
Values choose(Builder& builder, Value condition, ValueRange otherwise, llvm::function_ref<Values()> then) {
  auto branch = scf::IfOp::create(builder, otherwise.getTypes(), condition, true);
  const mlir::OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(builder, otherwise);
  builder.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(builder, then());
  return branch.getResults();
}

}  // namespace

Int blocks_of(Builder& builder, scf::ForOp loop) {
  const Int length = Int(builder, loop.getUpperBound()) - Int(builder, loop.getLowerBound());
  return ceil_div(max(length, Int(0)), Int(builder, loop.getStep()));
}

void keep_blocks(Builder& builder, scf::ForOp loop, const Int& begin, const Int& end) {
  const Int from(builder, loop.getLowerBound());
  const Int step(builder, loop.getStep());
  loop.setLowerBound((from + begin * step).named("piece_begin").value(builder));
  loop.setUpperBound(
      min(from + end * step, Int(builder, loop.getUpperBound())).named("piece_end").value(builder));
}

Joint::Joint(const SplittableLoop& reduction)
    : reduction_(reduction), builder_(reduction.loop->getLoc(), reduction.loop) {
  scf::ForOp loop = reduction.loop;
  tile::MergeOp declared = reduction.declared;
  own_ = declared ? Values(declared.getValues()) : Values(loop.getResults());
  Operation* end = declared ? declared.getOperation() : loop.getOperation();
  for (Operation* op = end->getNextNode(); op != nullptr; op = op->getNextNode()) rest_.push_back(op);
  initial_.resize(own_.size());
  for (const auto& [index, function] : llvm::enumerate(reduction.inferred)) {
    OpOperand& start = loop.getInitArgsMutable()[index];
    if (function != MathFunction::add || number_of(start.get()) == 0.0) continue;
    initial_[index] = start.get();
    start.set(create_zeros(builder_, start.get().getType()));
  }
  builder_.setInsertionPointAfter(end);
}

int Joint::batch(int most) const {
  constexpr int registers = 128;
  const tile::KernelOp kernel = kernel_of(reduction_.loop);
  const int threads = team_of(kernel).getWarps() * warp_size;
  // Without an MMA, hundreds of CTAs may share a tile. A thread holds a whole vector of even a small one.
  if (collect<tile::MmaOp>(kernel).empty() && phase_of(kernel).splitsLoop()) {
    int words = 0;
    for (const Type type : own().getTypes()) {
      const int elements = element_count(kernel, type);
      words += std::max(elements / threads, std::min(elements, 8));
    }
    return std::clamp(registers / 2 / words, 1, 32);
  }
  int held = 0;
  for (const Type type : own().getTypes()) held += llvm::divideCeil(element_count(kernel, type), threads);
  return std::clamp(registers / held, 1, std::clamp(most, 1, 8));
}

void Joint::finish(ValueRange first, const Int& count, llvm::function_ref<Values(const Int&)> part, int batch,
                   int stack) {
  auto others = scf::ForOp::create(builder_, Int(1).value(builder_), count.value(builder_),
                                   Int(batch * stack).value(builder_), first);
  builder_.setInsertionPointToStart(others.getBody());
  const Int other = Int(builder_, others.getInductionVar()).named("other");
  SmallVector<Values> parts{part(other)};
  for (int i = 1; i < batch; ++i) parts.push_back(part(min(other + i, count - 1)));
  Values joint = merged(builder_, reduction_, others.getRegionIterArgs(), parts[0]);
  for (int i = 1; i < batch; ++i) {
    // A branch here would draw the fetch into it.
    const Value exists = (other + i < count).value(builder_, builder_.getI1Type());
    for (auto [kept, next] : llvm::zip(joint, merged(builder_, reduction_, joint, parts[i]))) {
      kept = tile::MapOp::create(builder_, kept.getType(), MathFunction::where,
                                 ValueRange{exists, next, kept}, StringAttr());
    }
  }
  scf::YieldOp::create(builder_, joint);
  builder_.setInsertionPointAfter(others);
  Values total = others.getResults();
  for (auto [value, start] : llvm::zip(total, initial_)) {
    if (start)
      value = tile::MapOp::create(builder_, value.getType(), MathFunction::add, ValueRange{start, value},
                                  StringAttr());
  }

  Operation* joined = &*std::prev(builder_.getInsertionPoint());
  for (Operation* op : llvm::reverse(rest_)) op->moveAfter(joined);
  const Values seen = reduction_.declared ? Values(reduction_.declared.getResults()) : own_;
  for (auto [before, after] : llvm::zip(seen, total)) {
    Value(before).replaceUsesWithIf(after, [&](OpOperand& use) {
      Operation* user = joined->getBlock()->findAncestorOpInBlock(*use.getOwner());
      return user != nullptr && joined->isBeforeInBlock(user);
    });
  }
}

int stack_size(const SplittableLoop& reduction) {
  if (stacked_types(reduction).empty()) return 0;
  const int size = size_of_axis(kernel_of(reduction.loop), loop_axis(reduction.loop));
  return stacked_pieces(size) > 1 ? size : 0;
}

void join_pieces(const SplittableLoop& reduction, const PieceOfTile& piece) {
  const int stack = stack_size(reduction);
  Joint joint(reduction);
  Builder& builder = joint.builder();
  const ValueRange own = joint.own();
  const Int first_slot(builder, piece.first_slot);
  const Value is_split = (Int(builder, piece.count) > 1).value(builder, builder.getI1Type());
  const Value yes = Int(1).value(builder, builder.getI1Type());
  const Value is_first = (Int(builder, piece.index) == 0).value(builder, builder.getI1Type());
  const auto is_not = [&](Value condition) {
    return (Int(builder, condition) == 0).value(builder, builder.getI1Type());
  };
  const Value last = choose(builder, is_split, yes, [&] {
    const Value awaited = choose(builder, is_first, Int(0).value(builder, builder.getI1Type()), [&] {
      return Values{sched::ArriveOp::create(builder, piece.counter, piece.count, true)};
    })[0];
    return choose(builder, is_not(awaited), yes, [&] {
      const Value slot = (first_slot + Int(builder, piece.index)).value(builder);
      for (const auto& [index, value] : llvm::enumerate(own))
        sched::SavePartialOp::create(builder, value, slot, index, stack > 0);
      return Values{sched::ArriveOp::create(builder, piece.counter, piece.count)};
    });
  })[0];

  auto finish = scf::IfOp::create(builder, last, false);
  builder.setInsertionPointToStart(finish.thenBlock());
  const auto load = [&](const Int& slot) {
    Values values;
    for (const auto& [index, value] : llvm::enumerate(own)) {
      values.push_back(
          sched::LoadPartialOp::create(builder, value.getType(), slot.value(builder), index, stack > 0));
    }
    return values;
  };
  // The first piece, like a whole tile, starts from what it holds.
  const Values start_from = choose(builder, is_not(is_first), own, [&] { return load(first_slot); });
  const Int count(builder, piece.count);
  const auto load_stack = [&](const Int& other) {
    const StringAttr axis = loop_axis(reduction.loop);
    Values values;
    for (const auto& [index, type, function] :
         llvm::enumerate(stacked_types(reduction), reduction.inferred)) {
      const Value parts =
          sched::StackPartialsOp::create(builder, type, (first_slot + other).value(builder),
                                         (count - other).value(builder), index, axis, function);
      values.push_back(tile::ReduceOp::create(builder, own[index].getType(), function, parts, axis));
    }
    return values;
  };
  if (stack > 0) return joint.finish(start_from, count, load_stack, 1, stack);
  // Small pieces are read several at a time, or each would cost a whole trip to L2.
  const int splits = phase_of(kernel_of(reduction.loop)).getSplits();
  joint.finish(
      start_from, count, [&](const Int& other) { return load(first_slot + other); },
      joint.batch(splits > 0 ? splits - 1 : 4));
}

}  // namespace kiln::compiler
