#include "compiler/lower/saved.h"

#include <numeric>

#include "compiler/analysis/staging.h"
#include "compiler/lower/packed.h"
#include "compiler/lower/vectors.h"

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

Value partial(ThreadCode& t, Value slot, int offset) {
  const Value partials = t.workspace(KernelParameter::Kind::partials);
  const Int start = t.index(slot).widened() * t.memory.getPartialBytes() + offset;
  return named(t.offset(partials, start), "partial");
}

}  // namespace

void in_register_order(ThreadCode& t, Type type, RunVisitor body) {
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
         t.thread * (static_cast<std::int64_t>(runs.run) * bytes) +
             flat * (static_cast<std::int64_t>(t.team) * bytes));
  };
  t.for_each(layout, visit, runs);
}

void lower(ThreadCode& t, sched::KeepOp keep) {
  const Value tile = keep.getValue();
  const Int slot =
      t.shared + static_cast<int>(keep.getShelf()) + t.index(keep.getSlot()) * held_bytes(tile, t.role);
  in_register_order(t, tile.getType(), [&](const Registers& at, const Runs& runs, const Int& offset) {
    store_shared(t, slot + offset, vector(t, tile, at, runs));
  });
}

void lower(ThreadCode& t, sched::RecallOp recall) {
  const Type type = recall.getType();
  const Int slot =
      t.shared + static_cast<int>(recall.getShelf()) + t.index(recall.getSlot()) * held_bytes(recall, t.role);
  const Value array = t.new_array(type, "kept");
  in_register_order(t, type, [&](const Registers& at, const Runs& runs, const Int& offset) {
    unpack(t, array, type, at, runs,
           load_shared(t, vector_type(t, element_of(type), runs.run), slot + offset));
  });
  t.arrays[recall] = array;
}

void lower(ThreadCode& t, sched::SavePartialOp save) {
  const Value start = partial(t, save.getSlot(), static_cast<int>(save.getOffset()));
  in_register_order(t, save.getValue().getType(),
                    [&](const Registers& at, const Runs& runs, const Int& offset) {
                      store_vector(t, t.offset(start, offset), vector(t, save.getValue(), at, runs));
                    });
}

void lower(ThreadCode& t, sched::LoadPartialOp load) {
  const Type type = load.getType();
  const Value array = t.new_array(type, "piece_result");
  const Value start = partial(t, load.getSlot(), static_cast<int>(load.getOffset()));
  in_register_order(t, type, [&](const Registers& at, const Runs& runs, const Int& offset) {
    const Value from = t.offset(start, offset);
    unpack(t, array, type, at, runs, load_vector(t, from, element_of(type), runs.run));
  });
  t.bind(load, array);
}

void lower(ThreadCode& t, sched::ArriveOp arrive) {
  const Type bits = t.i32();
  const Int flag = t.scratch();
  t.team_barrier();
  t.when(t.is_leader(), [&] {
    const Value counters = t.workspace(KernelParameter::Kind::counters);
    const Value counter = t.offset(counters, t.index(arrive.getCounter()));
    store_shared(t, flag,
                 t.call(t.use(arrive.getOnlyIfLast() ? claim_pieces : count_piece),
                        {counter, t.index(arrive.getPieces())}, bits));
  });
  t.team_barrier();
  t.scalars[arrive] = t.truth(t.integer(named(load_shared(t, bits, flag), "came_last")) == 1);
  t.team_barrier();
}

}  // namespace kiln::compiler
