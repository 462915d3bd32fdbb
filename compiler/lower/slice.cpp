// A slice passes its tile through shared memory, where any thread can read any element.
#include "compiler/analysis/staging.h"
#include "compiler/lower/exchange.h"
#include "compiler/lower/math.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {

void lower(ThreadCode& t, tile::SliceOp slice) {
  const tile::TileType from = slice.getValue().getType();
  const Type to = slice.getType();
  const Layout layout = layout_of(to);
  share(t, slice.getValue());
  const Value array = t.new_array(to, "slice");
  t.for_each(layout, [&](const Registers& at) {
    Int offset = 0;
    Int inside = 1;
    for (const StringAttr axis : from.getAxes()) {
      const int room = scratch_extent(t.kernel, from, axis);
      const auto* moved = llvm::find(slice.getAxes(), axis);
      if (moved == slice.getAxes().end()) {
        offset = offset * room + t.coordinate(layout.at(axis.strref()), at);
        continue;
      }
      const Int place = t.integer(element(t, slice.getPositions()[moved - slice.getAxes().begin()], at));
      const Int fits = within(place, size_of_axis(t.kernel, axis));
      inside = inside && fits;
      offset = offset * room + pick(fits, place, 0);
    }
    const Value read =
        load_shared(t, from.getElement(), t.shared + t.number("scratch") + offset * element_bytes(from));
    t.set(array, position(to, at),
          arith::SelectOp::create(t.builder, t.truth(inside), read,
                                  convert(t, t.value_of(0), from.getElement())));
  });
  t.team_barrier();
  t.bind(slice, array);
}

}  // namespace kiln::compiler
