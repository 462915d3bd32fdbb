// Moves tcgen05 accumulators into tensor memory, behind a channel of their own. A sum always starts from zero
// there, and its initial value is added in registers. One that a loop only adds to stays for the whole loop:
//
//   %acc = scf.for iter_args(%x = %init) {       %d = sched.acquire %sums
//     yield tile.mma tcgen05 %a, %b, %x          scf.for { sched.mma_into %a, %b, %d accumulate (not first) }
//   }                                            sched.commit %sums
//                                                %acc = %init + sched.read (sched.wait %sums)
//                                                sched.release %sums
#include "compiler/analysis/chains.h"
#include "compiler/dialect/channels.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

struct Sum {
  SmallVector<tile::MmaOp> products;
  Value initial;
  Value result;
};

bool is_tcgen05(tile::MmaOp mma) { return mma && mma.getInstruction() == tile::Instruction::tcgen05; }

/// `scope` is a loop, or the one MMA of the one sum.
void place(tile::KernelOp kernel, Operation* scope, ArrayRef<Sum> sums) {
  SmallVector<Type> buffers;
  unsigned teams = 0;
  for (const Sum& sum : sums) {
    tile::MmaOp mma = sum.products[0];
    teams |= team_bit(mma);
    buffers.push_back(sched::BufferType::get(kernel.getContext(), sched::Space::tensor, mma.getMAttr(),
                                             size_of_axis(kernel, mma.getM()), mma.getNAttr(),
                                             size_of_axis(kernel, mma.getN()), element_of(mma.getType())));
  }
  // Each MMA copies its scales there anew, so all share the same columns.
  int for_scales = 0;
  for (const Sum& sum : sums) {
    for (tile::MmaOp mma : sum.products) {
      int bytes = 0;
      for (const Value scales : mma.getScales())
        bytes += shared_layout_of(llvm::cast<sched::BufferType>(scales.getType())).bytes();
      for_scales = std::max(for_scales, scale_columns(bytes));
    }
  }
  if (for_scales > 0) {
    mlir::Builder types(kernel.getContext());
    buffers.push_back(sched::BufferType::get(kernel.getContext(), sched::Space::tensor,
                                             types.getStringAttr(""), 128, types.getStringAttr(""),
                                             for_scales, types.getI32Type()));
  }
  auto channel = create_channel(kernel, "sums", 1, buffers, sched::Agent::tcgen05, sched::Agent::threads,
                                phase_of(kernel).getPair());
  channel.setTeams(teams);
  auto loop = dyn_cast<scf::ForOp>(scope);
  Builder builder(scope->getLoc(), scope);
  auto acquire = sched::AcquireOp::create(builder, buffers, channel);

  // Operands are released before the sums are awaited, so that their slots refill meanwhile.
  Operation* end = scope;
  while (llvm::isa_and_nonnull<sched::ReleaseOp>(end->getNextNode())) end = end->getNextNode();
  builder.setInsertionPointAfter(end);
  sched::CommitOp::create(builder, channel);
  auto wait = sched::WaitOp::create(builder, buffers, channel);
  const Int written = loop ? Int(builder, loop.getLowerBound()) < Int(builder, loop.getUpperBound()) : Int(1);
  SmallVector<Value> values;
  for (const auto& [sum, buffer] : llvm::zip(sums, wait.getBuffers())) {
    values.push_back(sched::ReadOp::create(builder, sum.result.getType(), buffer,
                                           written.value(builder, builder.getI1Type()),
                                           tile::MmaOp(sum.products[0]).getTeamAttr()));
  }
  sched::ReleaseOp::create(builder, channel);
  for (auto [sum, value] : llvm::zip(sums, values)) {
    if (number_of(sum.initial) != 0.0) {
      value = tile::MapOp::create(builder, value.getType(), MathFunction::add, ValueRange{sum.initial, value},
                                  StringAttr());
    }
    Value(sum.result).replaceAllUsesWith(value);
  }

  for (const auto& [sum, buffer] : llvm::zip(sums, acquire.getBuffers())) {
    for (tile::MmaOp mma : sum.products) {
      Builder here(mma.getLoc(), mma);
      Int accumulate = mma == sum.products[0] ? 0 : 1;
      if (loop && accumulate.is(0))
        accumulate = Int(here, loop.getLowerBound()) < Int(here, loop.getInductionVar());
      SmallVector<Value> scales(mma.getScales());
      if (!scales.empty()) scales.push_back(acquire.getBuffers().back());
      sched::MmaIntoOp::create(here, mma.getA(), mma.getB(), buffer, accumulate.value(here, here.getI1Type()),
                               mma.getK(), scales);
      mma.replaceAllUsesWith(mma.getAcc());
      mma.erase();
    }
  }
}

}  // namespace

void place_accumulators(tile::KernelOp kernel) {
  for (auto loop : collect<scf::ForOp>(kernel)) {
    SmallVector<Sum> sums;
    for (unsigned index = 0; index < loop.getNumResults(); ++index) {
      const auto chain = sum_of_mmas(loop, index);
      if (!chain.empty() && llvm::all_of(chain, is_tcgen05))
        sums.push_back({chain, loop.getInitArgs()[index], loop.getResult(index)});
    }
    if (!sums.empty()) place(kernel, loop, sums);
  }
  for (auto mma : collect<tile::MmaOp>(kernel)) {
    if (is_tcgen05(mma)) place(kernel, mma, Sum{{mma}, mma.getAcc(), mma});
  }

  // With a second slot, one tile's epilogue overlaps the next tile's MMAs.
  const auto channels = llvm::filter_to_vector(
      collect<sched::ChannelOp>(kernel),
      [](sched::ChannelOp channel) { return space_of(channel) == sched::Space::tensor; });
  if (channels.empty()) return;
  int columns = 0;
  for (auto channel : channels) columns += slot_size(channel);
  for (auto channel : channels) {
    if (!team_of(kernel).getSpecialize() || columns + slot_size(channel) > tensor_columns_per_sm) continue;
    channel.setSlots(2);
    columns += slot_size(channel);
  }
  canonicalize(kernel);
}

}  // namespace kiln::compiler
