#include "compiler/lower/saved.h"

#include <numeric>

#include "compiler/analysis/staging.h"
#include "compiler/lower/math.h"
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

/// Where an element lies in a tile that is saved row-major, without the axis `stacked`.
Int row_major_offset(ThreadCode& t, Type type, const Registers& at, StringRef stacked = {}) {
  const Layout layout = layout_of(type);
  Int offset = 0;
  for (const StringAttr axis : axes_of(type)) {
    if (axis != stacked)
      offset = offset * size_of_axis(t.kernel, axis) + t.coordinate(layout.at(axis.strref()), at);
  }
  return offset * element_bytes(type);
}

/// As `in_register_order`, for a piece's result.
void visit_partial(ThreadCode& t, Type type, bool row_major, RunVisitor body) {
  if (!row_major) return in_register_order(t, type, body);
  t.for_each(layout_of(type), [&](const Registers& at) { body(at, {}, row_major_offset(t, type, at)); });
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
  const Type type = save.getValue().getType();
  t.when(save.getRowMajor() ? t.is_owner(layout_of(type)) : Int(1), [&] {
    visit_partial(t, type, save.getRowMajor(), [&](const Registers& at, const Runs& runs, const Int& offset) {
      store_vector(t, t.offset(start, offset), vector(t, save.getValue(), at, runs));
    });
  });
}

void lower(ThreadCode& t, sched::LoadPartialOp load) {
  const Type type = load.getType();
  const Value array = t.new_array(type, "piece_result");
  const Value start = partial(t, load.getSlot(), static_cast<int>(load.getOffset()));
  visit_partial(t, type, load.getRowMajor(), [&](const Registers& at, const Runs& runs, const Int& offset) {
    const Value from = t.offset(start, offset);
    unpack(t, array, type, at, runs, load_vector(t, from, element_of(type), runs.run));
  });
  t.bind(load, array);
}

void lower(ThreadCode& t, sched::StackPartialsOp stack) {
  const tile::TileType type = stack.getType();
  const Value array = t.new_array(type, "piece_results");
  const Value start = partial(t, stack.getSlot(), static_cast<int>(stack.getOffset()));
  const Layout layout = type.getLayout();
  const Int count = t.index(stack.getCount());
  t.for_each(layout, [&](const Registers& at) {
    // Past the last piece, a minimum or a maximum takes that one again.
    const Int piece = t.coordinate(layout.at(stack.getAxis()), at);
    const Int offset =
        min(piece, count - 1) * t.memory.getPartialBytes() + row_major_offset(t, type, at, stack.getAxis());
    Value value = load_vector(t, t.offset(start, offset), element_of(type), 1);
    if (stack.getFunction() == MathFunction::add)
      value = arith::SelectOp::create(t.builder, t.truth(piece < count), value,
                                      convert(t, t.value_of(0), element_of(type)));
    t.set(array, position(type, at), value);
  });
  t.bind(stack, array);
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
