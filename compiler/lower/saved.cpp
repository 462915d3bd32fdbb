// Values that only the thread which saved them reads back, or its like in another CTA: kept loads, and the
// pieces of a split tile. They lie in the order of the registers, which makes every access a coalesced one.
#include <numeric>

#include "compiler/analysis/staging.h"
#include "compiler/lower/lowering.h"

namespace kiln::compiler {
namespace {

const Wrapper count_piece{
    "count_piece",
    R"(// Publishes what this CTA has saved, and tells whether it came last. The counter then wraps to zero.
__device__ __forceinline__ int count_piece(unsigned* counter, int pieces) {
  int before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(pieces - 1) : "memory");
  return before == pieces - 1;
})"};

const Wrapper claim_pieces{
    "claim_pieces", R"(// Tells whether all other pieces are saved already, and if so clears the counter.
__device__ __forceinline__ int claim_pieces(unsigned* counter, int pieces) {
  int before;
  asm volatile("atom.acquire.gpu.global.cas.b32 %0, [%1], %2, 0;" : "=r"(before) : "l"(counter), "r"(pieces - 1) : "memory");
  return before == pieces - 1;
})"};

}  // namespace

void Lowering::in_register_order(Type type, RunVisitor body) {
  const Layout layout = layout_of(type);
  const int bytes = element_bytes(type);
  Runs runs;
  if (!layout.empty() && bytes <= 4 && !element_of(type).isInteger(1)) {
    const int run = std::gcd(layout.axes().back().registers(), 16 / bytes);
    if (run * bytes >= 4) runs = {layout.axes().back().axis, run};
  }
  const auto visit = [&](const Registers& at) {
    Int flat = 0;
    for (const AxisLayout& axis : layout.axes()) flat = flat * axis.registers() + at.at(axis.axis);
    body(at, runs,
         thread_ * (static_cast<std::int64_t>(runs.run) * bytes) +
             flat * (static_cast<std::int64_t>(team_) * bytes));
  };
  for_each(layout, visit, runs);
}

void Lowering::lower_keep(sched::KeepOp keep) {
  const Value tile = keep.getValue();
  const Int slot =
      shared_ + static_cast<int>(keep.getShelf()) + index(keep.getSlot()) * held_bytes(tile, role_);
  in_register_order(tile.getType(), [&](const Registers& at, const Runs& runs, const Int& offset) {
    store_shared(slot + offset, vector(tile, at, runs));
  });
}

void Lowering::lower_recall(sched::RecallOp recall) {
  const Type type = recall.getType();
  const Int slot =
      shared_ + static_cast<int>(recall.getShelf()) + index(recall.getSlot()) * held_bytes(recall, role_);
  const Value array = new_array(type, "kept");
  in_register_order(type, [&](const Registers& at, const Runs& runs, const Int& offset) {
    unpack(array, type, at, runs, load_shared(vector_type(element_of(type), runs.run), slot + offset));
  });
  arrays_[recall] = array;
}

Value Lowering::partial(Value slot, int offset) {
  const Value partials = workspace(KernelParameter::Kind::partials);
  const Int start = index(slot).widened() * number("slot_bytes") + offset;
  return named(expression(partials.getType(), "$0 + $1", {partials, start}), "partial");
}

void Lowering::lower_save_partial(sched::SavePartialOp save) {
  const Value start = partial(save.getSlot(), static_cast<int>(save.getOffset()));
  in_register_order(save.getValue().getType(), [&](const Registers& at, const Runs& runs, const Int& offset) {
    store_vector(expression(start.getType(), "$0 + $1", {start, offset}), vector(save.getValue(), at, runs));
  });
}

void Lowering::lower_load_partial(sched::LoadPartialOp load) {
  const Type type = load.getType();
  const Value array = new_array(type, "piece_result");
  const Value start = partial(load.getSlot(), static_cast<int>(load.getOffset()));
  in_register_order(type, [&](const Registers& at, const Runs& runs, const Int& offset) {
    const Value from = expression(start.getType(), "$0 + $1", {start, offset});
    unpack(array, type, at, runs, load_vector(from, element_of(type), runs.run));
  });
  arrays_[load] = array;
  if (!is_tile(load)) scalars_[load] = get(array);
}

void Lowering::lower_arrive(sched::ArriveOp arrive) {
  const Type bits = builder.getI32Type();
  const Int flag = shared_ + number("scratch");
  team_barrier();
  when(is_leader(), [&] {
    const Value counters = workspace(KernelParameter::Kind::counters);
    const Value counter = expression(counters.getType(), "$0 + $1", {counters, index(arrive.getCounter())});
    store_shared(flag, call(use(arrive.getOnlyIfLast() ? claim_pieces : count_piece),
                            {counter, index(arrive.getPieces())}, bits));
  });
  team_barrier();
  scalars_[arrive] = truth(integer(named(load_shared(bits, flag), "came_last")) == 1);
  team_barrier();
}

}  // namespace kiln::compiler
