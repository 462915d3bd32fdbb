// Values that cross threads: reductions, changes of layout, and the pieces of a split tile.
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

Int Lowering::scratch_address(Type type, const Registers& at) {
  const Layout layout = layout_of(type);
  Int offset = 0;
  for (const StringAttr name : axes_of(type)) {
    const AxisLayout& axis = layout.at(name.strref());
    offset = offset * scratch_extent(source_, type, name) + coordinate(axis, at);
  }
  return shared_ + number("scratch") + offset * element_bytes(type);
}

void Lowering::lower_reduce(tile::ReduceOp reduce) {
  const Type type = reduce.getType();
  const Type element_type = element_of(type);
  const Layout kept = layout_of(type);
  const Layout whole = reduce.getValue().getType().getLayout();
  const AxisLayout& axis = whole.at(reduce.getAxis());
  const Value array = new_array(
      type, reduce.getFunction() == MathFunction::add ? "sum" : stringifyEnum(reduce.getFunction()));
  const auto fold = [&](const Registers& at, Value value) {
    set(array, position(type, at),
        compute(reduce.getFunction(), {get(array, position(type, at)), value}, element_type));
  };

  for_each(kept, [&](const Registers& at) {
    set(array, position(type, at), element(reduce.getValue(), at));
    if (axis.registers() > 1) {
      repeat(axis.registers() - 1, "r",
             [&](const Int& r) { fold(at, element(reduce.getValue(), shifted(at, axis.axis, r + 1))); });
    }
    for (const Digit& digit : axis.digits) {
      for (int bit = 1; digit.in_lanes() && bit < digit.size; bit *= 2) {
        const Value all_lanes = expression(c_type("unsigned"), "0xffffffff");
        fold(at, call("__shfl_xor_sync",
                      {all_lanes, get(array, position(type, at)), bit * digit.thread_stride}, element_type));
      }
    }
  });

  if (const int warps = warps_along(axis); warps > 1) {
    AxisLayout among_warps = axis;
    std::erase_if(among_warps.digits, [](const Digit& digit) { return !digit.in_warps(); });
    std::vector<AxisLayout> writers = kept.axes();
    writers.push_back(among_warps);
    const int plane = bytes_in_scratch(source_, type);
    when(is_owner(Layout(writers)), [&] {
      for_each(kept, [&](const Registers& at) {
        store_shared(scratch_address(type, at) + among_warps.thread_part(thread_) * plane,
                     get(array, position(type, at)));
      });
    });
    team_barrier();
    // Every thread folds in the same order, so all agree to the bit.
    for_each(kept, [&](const Registers& at) {
      const Int first = scratch_address(type, at);
      set(array, position(type, at), load_shared(element_type, first));
      repeat(warps - 1, "w",
             [&](const Int& w) { fold(at, load_shared(element_type, first + (w + 1) * plane)); });
    });
    team_barrier();
  }
  arrays_[reduce] = array;
  if (!is_tile(reduce)) scalars_[reduce] = get(array);
}

void Lowering::lower_convert(tile::ConvertOp convert) {
  const tile::TileType from = convert.getValue().getType();
  const tile::TileType to = convert.getType();
  const bool crosses_threads = scratch_bytes(convert) > 0;
  if (crosses_threads) {
    when(is_owner(from.getLayout()), [&] {
      for_each(from.getLayout(), [&](const Registers& at) {
        store_shared(scratch_address(from, at), element(convert.getValue(), at));
      });
    });
    team_barrier();
  }
  const Value array = new_array(to, "converted");
  for_each(to.getLayout(), [&](const Registers& at) {
    set(array, position(to, at),
        crosses_threads ? load_shared(to.getElement(), scratch_address(to, at))
                        : element(convert.getValue(), at));
  });
  if (crosses_threads) team_barrier();
  arrays_[convert] = array;
}

void Lowering::for_each_partial(Type type, Value slot, int offset,
                                llvm::function_ref<void(const Registers&, const Runs&, Value)> body) {
  // Only the same thread of another CTA reads a partial result, so it is kept in register order, coalesced.
  const Layout layout = layout_of(type);
  const int bytes = element_bytes(type);
  Runs runs;
  if (!layout.empty() && bytes == 4)
    runs = {layout.axes().back().axis, std::gcd(layout.axes().back().registers(), 4)};
  const Value partials = workspace(KernelParameter::Kind::partials);
  const Int start = index(slot).widened() * number("slot_bytes") +
                    (thread_ * (static_cast<std::int64_t>(runs.run) * bytes) + offset);
  const Value mine = named(expression(partials.getType(), "$0 + $1", {partials, start}), "partial");
  for_each(
      layout,
      [&](const Registers& at) {
        Int flat = 0;
        for (const AxisLayout& axis : layout.axes()) flat = flat * axis.registers() + at.at(axis.axis);
        body(
            at, runs,
            expression(mine.getType(), "$0 + $1", {mine, flat * (static_cast<std::int64_t>(team_) * bytes)}));
      },
      runs);
}

void Lowering::lower_save_partial(sched::SavePartialOp save) {
  for_each_partial(save.getValue().getType(), save.getSlot(), static_cast<int>(save.getOffset()),
                   [&](const Registers& at, const Runs& runs, Value to) {
                     store_vector(to, vector(save.getValue(), at, runs));
                   });
}

void Lowering::lower_load_partial(sched::LoadPartialOp load) {
  const Type type = load.getType();
  const Value array = new_array(type, "piece_result");
  for_each_partial(type, load.getSlot(), static_cast<int>(load.getOffset()),
                   [&](const Registers& at, const Runs& runs, Value from) {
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
