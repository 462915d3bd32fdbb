#include "compiler/lower/control.h"

#include "compiler/lower/channels.h"
#include "compiler/lower/cluster.h"
#include "compiler/lower/exchange.h"
#include "compiler/lower/fences.h"
#include "compiler/lower/fetch.h"
#include "compiler/lower/flat_rows.h"
#include "compiler/lower/fma.h"
#include "compiler/lower/global_memory.h"
#include "compiler/lower/mma_sync.h"
#include "compiler/lower/packed.h"
#include "compiler/lower/saved.h"
#include "compiler/lower/scan.h"
#include "compiler/lower/selection.h"
#include "compiler/lower/shared_memory.h"
#include "compiler/lower/shifted_rows.h"
#include "compiler/lower/stencil.h"
#include "compiler/lower/tcgen05.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/timeline.h"
#include "compiler/lower/tma.h"
#include "compiler/lower/wgmma.h"

namespace kiln::compiler {
namespace {

/// The wait for what a loop leaves in flight. The two are lowered together.
sched::MmaWaitOp wait_after(Operation* loop) {
  auto wait = llvm::isa_and_present<scf::ForOp>(loop)
                  ? llvm::dyn_cast_if_present<sched::MmaWaitOp>(loop->getNextNode())
                  : nullptr;
  const auto is_its_sum = [&](Value value) { return value.getDefiningOp() == loop; };
  return wait && llvm::any_of(wait.getValues(), is_its_sum) ? wait : nullptr;
}

/// Whether it is an operand in words, which loops hand on as it is.
bool is_packed(Value value) {
  if (auto loop = value.getDefiningOp<scf::ForOp>())
    return is_packed(loop.getInitArgs()[llvm::cast<mlir::OpResult>(value).getResultNumber()]);
  return value.getDefiningOp<sched::PackOp>() != nullptr;
}

/// Calls the `lower` that a family declares for this operation, if there is one.
template <class... Ops>
bool lower_by_overload(ThreadCode& t, Operation* op) {
  const auto attempt = [&](auto own) {
    if constexpr (requires { lower(t, own); }) {
      if (own) lower(t, own);
      return own != nullptr;
    }
    return false;
  };
  return (attempt(dyn_cast<Ops>(op)) || ...);
}

class Dispatcher {
 public:
  explicit Dispatcher(ThreadCode& t)
      : t_(t), wgmmas_(t), stencils_(stencils_in(t.kernel)), interleavings_(interleavings_in(t.kernel)) {
    for (const Interleaving& group : interleavings_)
      for (const tile::StoreOp store : group.stores) interleaved_[store] = &group;
    for (const Stencil& stencil : stencils_)
      for (const Stencil::Tap& tap : stencil.taps) taps_[tap.load] = &stencil;
  }

  void lower_block(Block& block) {
    for (Operation& op : block) {
      if (op.hasTrait<mlir::OpTrait::IsTerminator>()) continue;
      const auto line = op.getLoc()->findInstanceOf<mlir::FileLineColLoc>();
      t_.builder.setLoc(line ? Location(line) : t_.builder.getUnknownLoc());
      dispatch(&op);
      const StringRef name = name_hint(op.getLoc());
      if (!name.empty() && op.getNumResults() == 1 && t_.scalars.contains(op.getResult(0))) {
        named(t_.scalars[op.getResult(0)], name);
      }
    }
  }

 private:
  void dispatch(Operation* op) {
    const auto give = [&](const Input& input) { t_.scalars[op->getResult(0)] = t_.value_of(input); };
    const int ctas = t_.phase.clusterSize();
    const auto per_cluster = [&](StringRef count) {
      give(t_.integer(t_.expression(t_.i32(), ("(int)" + count).str())) / ctas);
    };
    llvm::TypeSwitch<Operation*>(op)
        .Case([&](scf::ForOp loop) { lower_loop(loop); })
        .Case([&](scf::WhileOp loop) { lower_while(loop); })
        .Case([&](scf::IfOp branch) { lower_branch(branch); })
        .Case<tile::RangeOp, tile::AgainOp>([](auto) {})
        .Case([&](tile::LoadOp load) {
          const Stencil* stencil = taps_.lookup(load);
          if (is_flat(load)) return lower_flat_load(t_, load);
          if (stencil == nullptr) return lower(t_, load);
          if (stencil->taps[0].load == load) lower_stencil(t_, *stencil);
        })
        .Case([&](tile::StoreOp store) {
          if (const Interleaving* group = interleaved_.lookup(store)) {
            if (group->last == store) lower_interleaving(t_, *group);
            return;
          }
          if (is_flat(store)) return lower_flat_store(t_, store);
          if (store.getPath() == tile::Path::shifted) return lower_staged_store(t_, store);
          store.getPath() == tile::Path::tma ? lower_tma_store(t_, store) : lower_store(t_, store);
        })
        .Case([&](tile::MmaOp mma) {
          if (mma.getInstruction() == tile::Instruction::wgmma) return wgmmas_.issue(mma);
          mma.getInstruction() == tile::Instruction::fma ? lower_fma(t_, mma) : lower_mma_sync(t_, mma);
        })
        .Case([&](tile::MapOp map) {
          if (!wgmmas_.promotes(map) && !lower_in_pairs(t_, map)) lower(t_, map);
        })
        .Case([&](sched::MmaWaitOp wait) {
          if (!wait_after(op->getPrevNode())) wgmmas_.await(wait);
        })
        .Case([&](sched::CopyOp copy) {
          sched::ChannelOp channel = channel_of(copy.getBuffer().getDefiningOp());
          if (channel.getWriter() == sched::Agent::tma) return lower_tma_copy(t_, copy, channel);
          if (copy.getBuffer().getType().getArrangement() == sched::Arrangement::shifted)
            return lower_shifted_copy(t_, copy);
          lower_thread_copy(t_, copy, channel.getWriter() == sched::Agent::cp_async);
        })
        .Case([&](sched::PrefetchOp prefetch) {
          prefetch.getBuffer() ? lower_tma_prefetch(t_, prefetch) : lower_prefetch(t_, prefetch);
        })
        .Case<sched::CommitOp, sched::SkipOp>(
            [&](auto) { lower_commit(t_, channel_of(op), isa<sched::CommitOp>(op)); })
        .Case([&](sched::ReleaseOp) { lower_release(t_, channel_of(op)); })
        .Case([&](sched::FenceOp order) { fence(t_, order.getKind()); })
        .Case([&](sched::PackOp pack) {
          t_.bind(pack, packed_words(t_, pack.getValue(), pack.getM(), pack.getK()));
        })
        .Case([&](sched::WorkerOp) { per_cluster("blockIdx.x"); })
        .Case([&](sched::WorkersOp) { per_cluster("gridDim.x"); })
        .Case([&](sched::RankOp rank) {
          const int rows = t_.phase.clusterSide(0);
          give(rank.getAxis() == 1 ? t_.cluster_rank() / rows
               : rows == ctas      ? t_.cluster_rank()
                                   : t_.cluster_rank() % rows);
        })
        .Default([&](Operation*) {
          if (lower_by_overload<
#define GET_OP_LIST
#include "generated/tile_ops.cpp.inc"
                  ,
#define GET_OP_LIST
#include "generated/sched_ops.cpp.inc"
                  >(t_, op))
            return;
          lower_scalar(t_, op);
        });
  }

  void declare(ValueRange values, StringRef name) {
    for (const Value value : values) {
      if (t_.arrays.contains(value)) continue;
      const bool summed = llvm::any_of(value.getUsers(), llvm::IsaPred<tile::MmaOp>);
      t_.arrays[value] = t_.new_array(value.getType(), summed ? "acc" : name);
    }
  }

  void assign(ValueRange variables, ValueRange values) {
    // All are assigned at once, so one that is read for another is saved first.
    SmallVector<Value> saved(values.size());
    for (auto [copy, variable, value] : llvm::zip(saved, variables, values)) {
      const auto overwritten = [&](Value other) {
        return other != variable && t_.arrays[other] == t_.arrays.lookup(value);
      };
      if (!is_tile(value)) {
        copy = t_.scalar(value);
      } else if (llvm::any_of(variables, overwritten)) {
        copy = t_.new_array(value.getType(), "previous");
        fill_array(t_, copy, value);
      }
    }
    for (auto [copy, variable, value] : llvm::zip(saved, variables, values)) {
      const Value array = t_.arrays[variable];
      if (!is_tile(value)) {
        t_.set(array, {}, copy);
      } else if (value.getDefiningOp<sched::PackOp>() && t_.arrays[value] != array) {
        const auto shape = llvm::cast<mlir::ShapedType>(array.getType()).getShape();
        t_.repeat(static_cast<int>(shape[0] * shape[1] * 4), "i", [&](const Int& i) {
          const SmallVector<Int> at{i / (shape[1] * 4), i / 4 % shape[1], i % 4};
          t_.set(array, at, t_.get(t_.arrays[value], at));
        });
      } else if (copy) {
        t_.for_each(layout_of(value.getType()), [&](const Registers& at) {
          t_.set(array, position(value.getType(), at), t_.get(copy, position(value.getType(), at)));
        });
      } else if (t_.arrays.lookup(value) != array) {
        fill_array(t_, array, value);
      }
    }
  }

  void lower_loop(scf::ForOp loop) {
    for (auto [carried, initial] : llvm::zip(loop.getRegionIterArgs(), loop.getInitArgs())) {
      if (is_packed(initial)) t_.bind(carried, t_.arrays[initial]);
    }
    declare(loop.getRegionIterArgs(), "carried");
    assign(loop.getRegionIterArgs(), loop.getInitArgs());
    const sched::MmaWaitOp wait = wait_after(loop);
    if (!wait) return lower_trips(loop);
    // If the way around an empty loop joins before the wait, ptxas may serialize the wgmmas.
    const Int any = t_.index(loop.getLowerBound()) < t_.index(loop.getUpperBound());
    {
      const mlir::OpBuilder::InsertionGuard guard(t_.builder);
      t_.builder.setInsertionPointToStart(scf::IfOp::create(t_.builder, t_.truth(any), false).thenBlock());
      lower_trips(loop);
      wgmmas_.await(wait);
    }
    for (const Value result : loop.getResults()) t_.bind(result, t_.arrays[result]);
  }

  void lower_trips(scf::ForOp loop) {
    const auto read_scalars = [&](ValueRange values) {
      for (auto [value, carried] : llvm::zip(values, loop.getRegionIterArgs()))
        t_.bind(value, t_.arrays[carried]);
    };
    const auto trip = [&](Value counter) {
      t_.scalars[loop.getInductionVar()] = counter;
      read_scalars(loop.getRegionIterArgs());
      t_.in_trip([&] { lower_block(*loop.getBody()); }, counter);
      assign(loop.getRegionIterArgs(), loop.getYieldedValues());
    };
    const Value condition = condition_of(loop);
    condition ? repeat_while(condition, trip) : count_trips(loop, trip);
    read_scalars(loop.getResults());
  }

  void count_trips(scf::ForOp loop, llvm::function_ref<void(Value)> trip) {
    auto lowered = scf::ForOp::create(t_.builder, t_.scalar(loop.getLowerBound()),
                                      t_.scalar(loop.getUpperBound()), t_.scalar(loop.getStep()));
    // The compiler would otherwise unroll a short loop body, and run out of registers or of time.
    lowered->setAttr("unroll", t_.builder.getI32IntegerAttr(1));
    const mlir::OpBuilder::InsertionGuard guard(t_.builder);
    t_.builder.setInsertionPointToStart(lowered.getBody());
    // The IR's text keeps no location, and so no name, for an induction variable.
    const StringAttr axis = loop_axis(loop);
    const StringRef name = axis ? axis.getValue() : name_hint(loop.getInductionVar().getLoc());
    trip(named(lowered.getInductionVar(), name));
  }

  /// The counter only tells the first trip from the later ones, so it cannot overflow.
  void repeat_while(Value condition, llvm::function_ref<void(Value)> trip) {
    const Value again = t_.variable("again", condition.getType(), {}, t_.truth(1));
    const Value repeated = t_.variable("repeated", t_.i32(), {}, t_.value_of(0));
    auto lowered = scf::WhileOp::create(t_.builder, mlir::TypeRange(), ValueRange());
    const mlir::OpBuilder::InsertionGuard guard(t_.builder);
    t_.builder.createBlock(&lowered.getBefore());
    scf::ConditionOp::create(t_.builder, t_.get(again), ValueRange());
    t_.builder.createBlock(&lowered.getAfter());
    trip(t_.get(repeated));
    t_.set(again, {}, t_.scalar(condition));
    t_.set(repeated, {}, t_.value_of(1));
    scf::YieldOp::create(t_.builder, ValueRange());
  }

  void lower_while(scf::WhileOp loop) {
    const auto inputs = [&](ValueRange values) {
      return llvm::map_to_vector(values, [&](Value value) { return t_.scalar(value); });
    };
    auto lowered = scf::WhileOp::create(t_.builder, loop.getResultTypes(), inputs(loop.getInits()));
    const mlir::OpBuilder::InsertionGuard guard(t_.builder);
    for (auto [from, to] : llvm::zip(loop->getRegions(), lowered->getRegions())) {
      Block* block = t_.builder.createBlock(&to);
      for (const BlockArgument argument : from.getArguments()) {
        t_.scalars[argument] = block->addArgument(argument.getType(), argument.getLoc());
      }
      t_.in_trip([&] { lower_block(from.front()); });
      const auto operands = inputs(from.front().getTerminator()->getOperands());
      t_.builder.cloneWithoutRegions(*from.front().getTerminator())->setOperands(operands);
    }
  }

  void lower_branch(scf::IfOp branch) {
    declare(branch.getResults(), "chosen");
    const auto side = [&](Block* block) {
      lower_block(*block);
      assign(branch.getResults(), block->getTerminator()->getOperands());
    };
    const auto otherwise = [&] { side(branch.elseBlock()); };
    t_.when(
        t_.index(branch.getCondition()), [&] { side(branch.thenBlock()); },
        branch.elseBlock() != nullptr ? llvm::function_ref<void()>(otherwise) : nullptr);
    for (const Value result : branch.getResults()) t_.bind(result, t_.arrays[result]);
  }

  ThreadCode& t_;
  Wgmmas wgmmas_;
  std::vector<Stencil> stencils_;
  llvm::DenseMap<Operation*, const Stencil*> taps_;
  std::vector<Interleaving> interleavings_;
  llvm::DenseMap<Operation*, const Interleaving*> interleaved_;
};

}  // namespace

void lower_operations(ThreadCode& t, Block& role) { Dispatcher(t).lower_block(role); }

}  // namespace kiln::compiler
