// A slice passes its tile through shared memory, where any thread can read any element.
#include "compiler/analysis/staging.h"
#include "compiler/lower/lowering.h"

namespace kiln::compiler {

void Lowering::lower_slice(tile::SliceOp slice) {
  const tile::TileType from = slice.getValue().getType();
  const Type to = slice.getType();
  const Layout layout = layout_of(to);
  when(is_owner(from.getLayout()), [&] {
    for_each(from.getLayout(), [&](const Registers& at) {
      store_shared(scratch_address(from, at), element(slice.getValue(), at));
    });
  });
  team_barrier();
  const Value array = new_array(to, "slice");
  for_each(layout, [&](const Registers& at) {
    Int offset = 0;
    Int inside = 1;
    for (const StringAttr axis : from.getAxes()) {
      const int room = scratch_extent(source_, from, axis);
      const auto* moved = llvm::find(slice.getAxes(), axis);
      if (moved == slice.getAxes().end()) {
        offset = offset * room + coordinate(layout.at(axis.strref()), at);
        continue;
      }
      const Int place = integer(element(slice.getPositions()[moved - slice.getAxes().begin()], at));
      const Int fits = within(place, size_of_axis(source_, axis));
      inside = inside && fits;
      offset = offset * room + pick(fits, place, 0);
    }
    const Value read =
        load_shared(from.getElement(), shared_ + number("scratch") + offset * element_bytes(from));
    set(array, position(to, at),
        arith::SelectOp::create(builder, truth(inside), read, convert(value_of(0), from.getElement())));
  });
  team_barrier();
  arrays_[slice] = array;
  if (!is_tile(slice)) scalars_[slice] = get(array);
}

}  // namespace kiln::compiler
