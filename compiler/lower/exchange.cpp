#include "compiler/lower/exchange.h"

#include "compiler/analysis/staging.h"
#include "compiler/lower/math.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

/// Sets one element of `array` to the reduction of what this thread holds of `tile`.
void fold_registers(ThreadCode& t, tile::ReduceOp reduce, Value tile, Value array, const Registers& at) {
  const Type element_type = element_of(reduce.getType());
  const StringRef axis = reduce.getAxis();
  const SmallVector<Int> place = position(reduce.getType(), at);
  auto mask = t.arrays.contains(tile) ? tile::MaskOp() : tile.getDefiningOp<tile::MaskOp>();
  // A sum's order is the schedule's, so it need not round its products either.
  auto product = (mask ? Value(mask.getValue()) : tile).getDefiningOp<tile::MapOp>();
  const bool fuses = reduce.getFunction() == MathFunction::add && !element_type.isInteger() && product &&
                     product.getFunction() == MathFunction::multiply && !t.arrays.contains(product);
  const auto own = [&](const Int& r) { return element(t, tile, shifted(at, axis, r)); };
  const auto join = [&](Value total, Value next) {
    return compute(t, reduce.getFunction(), {total, next}, element_type);
  };
  const auto with_own = [&](Value total, const Int& r) -> Value {
    if (!fuses) return join(total, own(r));
    const auto of = [&](Value input) { return element(t, input, shifted(at, axis, r)); };
    const Value sum = compute(t, MathFunction::multiply_add,
                              {of(product.getInputs()[0]), of(product.getInputs()[1]), total}, element_type);
    return mask ? arith::SelectOp::create(t.builder, of(mask.getKeep()), named(sum, "with_term"), total)
                : sum;
  };
  const auto fold_own = [&](const Int& r) { t.set(array, place, with_own(t.get(array, place), r)); };

  const int registers = reduce.getAcrossThreads() ? 1 : layout_of(tile.getType()).at(axis).registers();
  t.set(array, place, own(0));
  if (registers >= 16 && registers % 2 == 0) {
    // One long chain would wait for each step.
    const Value odd = t.variable("odd", element_type, {}, own(1));
    t.repeat((registers / 2) - 1, "r", [&](const Int& r) {
      fold_own(r * 2 + 2);
      t.set(odd, {}, with_own(t.get(odd), r * 2 + 3));
    });
    t.set(array, place, join(t.get(array, place), t.get(odd)));
  } else if (registers > 1) {
    t.repeat(registers - 1, "r", [&](const Int& r) { fold_own(r + 1); });
  }
}

}  // namespace

Int scratch_address(ThreadCode& t, Type type, const Layout& layout, const Registers& at, StringRef axis,
                    const Int& place) {
  Int offset = 0;
  for (const StringAttr name : axes_of(type)) {
    offset = offset * scratch_extent(t.kernel, type, name) +
             (name == axis ? place : t.coordinate(layout.at(name.strref()), at));
  }
  return t.scratch() + offset * element_bytes(type);
}

void collect_shared(ThreadCode& t, Type type, Value array) {
  t.for_each(layout_of(type), [&](const Registers& at) {
    t.set(array, position(type, at), load_shared(t, element_of(type), scratch_address(t, type, at)));
  });
  t.team_barrier();
}

void share(ThreadCode& t, Value tile) {
  const Layout layout = layout_of(tile.getType());
  const auto write = [&](const Registers& at) {
    store_shared(t, scratch_address(t, tile.getType(), at), element(t, tile, at));
  };
  t.when(t.is_owner(layout), [&] { t.for_each(layout, write); });
  t.team_barrier();
}

void lower(ThreadCode& t, tile::ReduceOp reduce) {
  const Type type = reduce.getType();
  const Type element_type = element_of(type);
  const Layout kept = layout_of(type);
  const Layout whole = reduce.getValue().getType().getLayout();
  const AxisLayout& axis = whole.at(reduce.getAxis());
  const Value array = t.new_array(
      type, reduce.getFunction() == MathFunction::add ? "sum" : stringifyEnum(reduce.getFunction()));
  const auto fold = [&](const Registers& at, Value value) {
    t.set(array, position(type, at),
          compute(t, reduce.getFunction(), {t.get(array, position(type, at)), value}, element_type));
  };

  auto mask = reduce.getValue().getDefiningOp<tile::MaskOp>();
  const bool branches = mask && !t.arrays.contains(mask);
  const auto fold_all = [&](Value tile) {
    t.for_each(kept, [&](const Registers& at) { fold_registers(t, reduce, tile, array, at); });
  };
  if (branches)
    t.when(t.index(mask.getInterior()), [&] { fold_all(mask.getValue()); }, [&] { fold_all(mask); });
  const bool crosses = !reduce.getWithinThread();
  t.for_each(kept, [&](const Registers& at) {
    if (!branches) fold_registers(t, reduce, reduce.getValue(), array, at);
    for (const Digit& digit : axis.digits) {
      for (int bit = 1; crosses && digit.in_lanes() && bit < digit.size; bit *= 2) {
        const Value all_lanes = t.expression(t.c_type("unsigned"), "0xffffffff");
        fold(at,
             t.call("__shfl_xor_sync",
                    {all_lanes, t.get(array, position(type, at)), bit * digit.thread_stride}, element_type));
      }
    }
  });

  if (const int warps = warps_along(axis); crosses && warps > 1) {
    AxisLayout among_warps = axis;
    std::erase_if(among_warps.digits, [](const Digit& digit) { return !digit.in_warps(); });
    std::vector<AxisLayout> writers = kept.axes();
    writers.push_back(among_warps);
    const int plane = bytes_in_scratch(t.kernel, type);
    t.when(t.is_owner(Layout(writers)), [&] {
      t.for_each(kept, [&](const Registers& at) {
        store_shared(t, scratch_address(t, type, at) + among_warps.thread_part(t.thread) * plane,
                     t.get(array, position(type, at)));
      });
    });
    t.team_barrier();
    // Every thread folds in the same order, so all agree to the bit.
    t.for_each(kept, [&](const Registers& at) {
      const Int first = scratch_address(t, type, at);
      t.set(array, position(type, at), load_shared(t, element_type, first));
      t.repeat(warps - 1, "w",
               [&](const Int& w) { fold(at, load_shared(t, element_type, first + (w + 1) * plane)); });
    });
    t.team_barrier();
  }
  t.bind(reduce, array);
}

void lower(ThreadCode& t, tile::ConvertOp convert) {
  const tile::TileType to = convert.getType();
  const bool crosses_threads = scratch_bytes(convert) > 0;
  if (crosses_threads) share(t, convert.getValue());
  const Value array = t.new_array(to, "converted");
  if (crosses_threads) {
    collect_shared(t, to, array);
  } else {
    t.for_each(to.getLayout(), [&](const Registers& at) {
      t.set(array, position(to, at), element(t, convert.getValue(), at));
    });
  }
  t.arrays[convert] = array;
}

}  // namespace kiln::compiler
