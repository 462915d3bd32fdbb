// Values that cross threads: reductions and changes of layout.
#include "compiler/analysis/staging.h"
#include "compiler/lower/lowering.h"

namespace kiln::compiler {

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

  // A sum's order is the schedule's, so it need not round its products either.
  auto product = reduce.getValue().getDefiningOp<tile::MapOp>();
  const bool fuses = reduce.getFunction() == MathFunction::add && !element_type.isInteger() && product &&
                     product.getFunction() == MathFunction::multiply && !arrays_.contains(product);

  const bool crosses = !reduce->hasAttr("within_thread");
  const int registers = reduce->hasAttr("across_threads") ? 1 : axis.registers();
  for_each(kept, [&](const Registers& at) {
    const auto own = [&](const Int& r) { return element(reduce.getValue(), shifted(at, axis.axis, r)); };
    const auto with_own = [&](Value total, const Int& r) {
      if (!fuses) return compute(reduce.getFunction(), {total, own(r)}, element_type);
      const auto factor = [&](int i) { return element(product.getInputs()[i], shifted(at, axis.axis, r)); };
      return compute(MathFunction::multiply_add, {factor(0), factor(1), total}, element_type);
    };
    const auto fold_own = [&](const Int& r) {
      set(array, position(type, at), with_own(get(array, position(type, at)), r));
    };
    set(array, position(type, at), own(0));
    if (registers >= 16 && registers % 2 == 0) {
      // One long chain would wait for each step.
      const Value odd = variable("odd", element_type, {}, own(1));
      repeat((registers / 2) - 1, "r", [&](const Int& r) {
        fold_own(r * 2 + 2);
        set(odd, {}, with_own(get(odd), r * 2 + 3));
      });
      fold(at, get(odd));
    } else if (registers > 1) {
      repeat(registers - 1, "r", [&](const Int& r) { fold_own(r + 1); });
    }
    for (const Digit& digit : axis.digits) {
      for (int bit = 1; crosses && digit.in_lanes() && bit < digit.size; bit *= 2) {
        const Value all_lanes = expression(c_type("unsigned"), "0xffffffff");
        fold(at, call("__shfl_xor_sync",
                      {all_lanes, get(array, position(type, at)), bit * digit.thread_stride}, element_type));
      }
    }
  });

  if (const int warps = warps_along(axis); crosses && warps > 1) {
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

}  // namespace kiln::compiler
