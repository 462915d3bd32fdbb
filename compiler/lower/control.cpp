// Blocks, loops and branches. What control flow carries lives in variables.
#include "compiler/analysis/scalars.h"
#include "compiler/lower/lowering.h"
#include "kiln/error.h"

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

}  // namespace

void Lowering::lower_block(Block& block) {
  for (Operation& op : block) {
    if (op.hasTrait<mlir::OpTrait::IsTerminator>()) continue;
    const auto line = op.getLoc()->findInstanceOf<mlir::FileLineColLoc>();
    builder.setLoc(line ? Location(line) : builder.getUnknownLoc());
    lower(&op);
    const StringRef name = name_hint(op.getLoc());
    if (!name.empty() && op.getNumResults() == 1 && scalars_.contains(op.getResult(0))) {
      named(scalars_[op.getResult(0)], name);
    }
  }
}

void Lowering::lower(Operation* op) {
  const auto bind = [&](const Input& input) { scalars_[op->getResult(0)] = value_of(input); };
  const int ctas = phase_.clusterSize();
  const auto per_cluster = [&](StringRef count) {
    bind(integer(expression(builder.getI32Type(), ("(int)" + count).str())) / ctas);
  };
  llvm::TypeSwitch<Operation*>(op)
      .Case([&](scf::ForOp loop) { lower_loop(loop); })
      .Case([&](scf::WhileOp loop) { lower_while(loop); })
      .Case([&](scf::IfOp branch) { lower_branch(branch); })
      .Case<tile::SizeOp, tile::RangeOp, arith::ConstantOp>([](auto) {})
      .Case([&](tile::MapOp map) { lower_map(map); })
      .Case([&](tile::MaskOp mask) { lower_mask(mask); })
      .Case([&](tile::ReportOp report) { lower_report(report); })
      .Case([&](tile::ReduceOp reduce) { lower_reduce(reduce); })
      .Case([&](tile::ConvertOp convert) { lower_convert(convert); })
      .Case([&](tile::SliceOp slice) { lower_slice(slice); })
      .Case([&](tile::LoadOp load) { lower_load(load); })
      .Case([&](tile::StoreOp store) {
        if (store.getStaged()) return lower_staged_store(store);
        store.getTma() ? lower_tma_store(store) : lower_store(store);
      })
      .Case([&](tile::MmaOp mma) {
        if (mma.getInstruction() == tile::Instruction::wgmma) return lower_wgmma(mma);
        mma.getInstruction() == tile::Instruction::fma ? lower_fma(mma) : lower_mma_sync(mma);
      })
      .Case([&](sched::MmaWaitOp wait) {
        if (!wait_after(op->getPrevNode())) lower_mma_wait(wait);
      })
      .Case([&](sched::MmaIntoOp mma) { lower_mma_into(mma); })
      .Case([&](sched::ReadOp read) { lower_read(read); })
      .Case([&](sched::FetchOp fetch) { lower_fetch(fetch); })
      .Case([&](sched::UnshiftOp unshift) { lower_unshift(unshift); })
      .Case([&](sched::WriteOp write) { lower_write(write); })
      .Case([&](sched::CopyOp copy) {
        sched::ChannelOp channel = channel_of(copy.getBuffer().getDefiningOp());
        if (channel.getWriter() == sched::Agent::tma) return lower_tma_copy(copy, channel);
        if (copy.getBuffer().getType().getArrangement() == sched::Arrangement::shifted)
          return lower_shifted_copy(copy);
        lower_thread_copy(copy, channel.getWriter() == sched::Agent::cp_async);
      })
      .Case([&](sched::PrefetchOp prefetch) { lower_prefetch(prefetch); })
      .Case([&](sched::KeepOp keep) { lower_keep(keep); })
      .Case([&](sched::RecallOp recall) { lower_recall(recall); })
      .Case([&](sched::AcquireOp acquire) { lower_acquire(acquire); })
      .Case<sched::CommitOp, sched::SkipOp>(
          [&](auto) { lower_commit(channel_of(op), isa<sched::CommitOp>(op)); })
      .Case([&](sched::WaitOp wait) { lower_wait(wait); })
      .Case([&](sched::ReleaseOp) { lower_release(channel_of(op)); })
      .Case([&](sched::MarkOp mark) { lower_mark(mark); })
      .Case([&](sched::FenceOp order) { fence(order.getKind()); })
      .Case([&](sched::RequestTileOp request) { lower_request(request); })
      .Case([&](sched::NextTileOp next) { lower_next_tile(next); })
      .Case([&](sched::SavePartialOp save) { lower_save_partial(save); })
      .Case([&](sched::LoadPartialOp load) { lower_load_partial(load); })
      .Case([&](sched::ArriveOp arrive) { lower_arrive(arrive); })
      .Case([&](sched::SendOp send) { lower_send(send); })
      .Case([&](sched::ReceiveOp receive) { lower_receive(receive); })
      .Case([&](sched::PackOp pack) {
        const Value words = packed_words(pack.getValue(), pack.getM(), pack.getK());
        arrays_[pack] = words;
      })
      .Case([&](sched::WorkerOp) { per_cluster("blockIdx.x"); })
      .Case([&](sched::WorkersOp) { per_cluster("gridDim.x"); })
      .Case([&](sched::RankOp rank) {
        const int rows = phase_.clusterSide(0);
        bind(rank.getAxis() == 1 ? cluster_rank() / rows
             : rows == ctas      ? cluster_rank()
                                 : cluster_rank() % rows);
      })
      .Default([&](Operation*) {
        if (!isa<arith::ArithDialect>(op->getDialect())) {
          throw InternalError("lower-to-threads cannot lower " + op->getName().getStringRef().str());
        }
        mlir::IRMapping mapping;
        for (const Value operand : op->getOperands()) mapping.map(operand, scalar(operand));
        const Value value = builder.clone(*op, mapping)->getResult(0);
        const Type type = value.getType();
        bind(op->hasAttr("opaque") ? expression(type, opaque_expression(dtype_of(type)), value) : value);
      });
}

void Lowering::declare(ValueRange values, StringRef name) {
  for (const Value value : values) {
    if (arrays_.contains(value)) continue;
    const bool summed = llvm::any_of(value.getUsers(), llvm::IsaPred<tile::MmaOp>);
    arrays_[value] = new_array(value.getType(), summed ? "acc" : name);
  }
}

void Lowering::assign(ValueRange variables, ValueRange values) {
  // All are assigned at once, so one that is read for another is saved first.
  SmallVector<Value> saved(values.size());
  for (auto [copy, variable, value] : llvm::zip(saved, variables, values)) {
    const auto overwritten = [&](Value other) {
      return other != variable && arrays_[other] == arrays_.lookup(value);
    };
    if (!is_tile(value)) {
      copy = scalar(value);
    } else if (llvm::any_of(variables, overwritten)) {
      copy = new_array(value.getType(), "previous");
      fill_array(copy, value);
    }
  }
  for (auto [copy, variable, value] : llvm::zip(saved, variables, values)) {
    const Value array = arrays_[variable];
    if (!is_tile(value)) {
      set(array, {}, copy);
    } else if (value.getDefiningOp<sched::PackOp>() && arrays_[value] != array) {
      const auto shape = llvm::cast<mlir::ShapedType>(array.getType()).getShape();
      repeat(static_cast<int>(shape[0] * shape[1] * 4), "i", [&](const Int& i) {
        const SmallVector<Int> at{i / (shape[1] * 4), i / 4 % shape[1], i % 4};
        set(array, at, get(arrays_[value], at));
      });
    } else if (copy) {
      for_each(layout_of(value.getType()), [&](const Registers& at) {
        set(array, position(value.getType(), at), get(copy, position(value.getType(), at)));
      });
    } else if (arrays_.lookup(value) != array) {
      fill_array(array, value);
    }
  }
}

void Lowering::lower_loop(scf::ForOp loop) {
  for (auto [carried, initial] : llvm::zip(loop.getRegionIterArgs(), loop.getInitArgs())) {
    if (!initial.getDefiningOp<sched::PackOp>()) continue;
    const Value words = arrays_[initial];
    arrays_[carried] = words;
  }
  declare(loop.getRegionIterArgs(), "carried");
  assign(loop.getRegionIterArgs(), loop.getInitArgs());
  const sched::MmaWaitOp wait = wait_after(loop);
  if (!wait) return lower_trips(loop);
  // If the way around an empty loop joins before the wait, ptxas may serialize the wgmmas.
  const Int any = index(loop.getLowerBound()) < index(loop.getUpperBound());
  {
    const mlir::OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(scf::IfOp::create(builder, truth(any), false).thenBlock());
    lower_trips(loop);
    lower_mma_wait(wait);
  }
  for (const Value result : loop.getResults()) {
    if (!is_tile(result)) scalars_[result] = get(arrays_[result]);
  }
}

void Lowering::lower_trips(scf::ForOp loop) {
  auto lowered = scf::ForOp::create(builder, scalar(loop.getLowerBound()), scalar(loop.getUpperBound()),
                                    scalar(loop.getStep()));
  // The compiler would otherwise unroll a short loop body, and run out of registers or of time.
  lowered->setAttr("unroll", builder.getI32IntegerAttr(1));
  const auto read_scalars = [&](ValueRange values) {
    for (auto [value, carried] : llvm::zip(values, loop.getRegionIterArgs())) {
      const Value array = arrays_[carried];
      arrays_[value] = array;
      if (!is_tile(value)) scalars_[value] = get(array);
    }
  };
  {
    const mlir::OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(lowered.getBody());
    // The IR's text keeps no location, and so no name, for an induction variable.
    const auto axis = loop->getAttrOfType<StringAttr>("axis");
    const StringRef name = axis ? axis.getValue() : name_hint(loop.getInductionVar().getLoc());
    scalars_[loop.getInductionVar()] = named(lowered.getInductionVar(), name);
    read_scalars(loop.getRegionIterArgs());
    lower_block(*loop.getBody());
    assign(loop.getRegionIterArgs(), loop.getYieldedValues());
  }
  read_scalars(loop.getResults());
}

void Lowering::lower_while(scf::WhileOp loop) {
  const auto inputs = [&](ValueRange values) {
    return llvm::map_to_vector(values, [&](Value value) { return scalar(value); });
  };
  auto lowered = scf::WhileOp::create(builder, loop.getResultTypes(), inputs(loop.getInits()));
  const mlir::OpBuilder::InsertionGuard guard(builder);
  for (auto [from, to] : llvm::zip(loop->getRegions(), lowered->getRegions())) {
    Block* block = builder.createBlock(&to);
    for (const BlockArgument argument : from.getArguments()) {
      scalars_[argument] = block->addArgument(argument.getType(), argument.getLoc());
    }
    lower_block(from.front());
    const auto operands = inputs(from.front().getTerminator()->getOperands());
    builder.cloneWithoutRegions(*from.front().getTerminator())->setOperands(operands);
  }
}

void Lowering::lower_branch(scf::IfOp branch) {
  declare(branch.getResults(), "chosen");
  const auto side = [&](Block* block) {
    lower_block(*block);
    assign(branch.getResults(), block->getTerminator()->getOperands());
  };
  const auto otherwise = [&] { side(branch.elseBlock()); };
  when(
      index(branch.getCondition()), [&] { side(branch.thenBlock()); },
      branch.elseBlock() != nullptr ? llvm::function_ref<void()>(otherwise) : nullptr);
  for (const Value result : branch.getResults()) {
    if (!is_tile(result)) scalars_[result] = get(arrays_[result]);
  }
}

}  // namespace kiln::compiler
