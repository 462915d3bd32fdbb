// A slice stays in registers if each thread holds what it reads, in the same registers as every other thread.
// Otherwise its tile passes through shared memory, where any thread can read any element.
#include "compiler/analysis/positions.h"
#include "compiler/analysis/staging.h"
#include "compiler/lower/exchange.h"
#include "compiler/lower/math.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

/// The index along each axis of the register `flat` of `layout`, counted in row-major order.
template <class Integer>
std::map<std::string, Integer, std::less<>> registers_at(const Layout& layout, Integer flat) {
  std::map<std::string, Integer, std::less<>> at;
  for (const AxisLayout& axis : llvm::reverse(layout.axes())) {
    at[axis.axis] = &axis == &layout.axes().front() ? flat : flat % axis.registers();
    flat = flat / axis.registers();
  }
  return at;
}

/// Which of a thread's own registers a slice reads.
struct Moves {
  Layout from;               ///< The axes that are sliced.
  Layout to;                 ///< The axes of the positions.
  std::vector<int> sources;  ///< For each register of `to`, one of `from`.
  bool leaves_tile = false;  ///< Whether any position lies outside.
};

/// The register along `axis` in which every thread holds its one of `places`, unless that is past `size`.
std::optional<int> register_of(const AxisLayout& axis, ArrayRef<int> places, int size) {
  std::optional<int> part;
  for (int thread = 0; thread < std::ssize(places); ++thread) {
    if (places[thread] < 0 || places[thread] >= size) continue;
    const int own = places[thread] - axis.thread_part(thread);
    if (part.value_or(own) != own) return std::nullopt;
    part = own;
  }
  for (int i = 0; i < axis.registers(); ++i) {
    if (axis.register_part(i) == part.value_or(0)) return i;
  }
  return std::nullopt;
}

std::optional<Moves> moves_of(ThreadCode& t, tile::SliceOp slice) {
  const Layout from = slice.getValue().getType().getLayout();
  const Layout to = layout_of(slice.getType());
  std::vector<AxisLayout> sliced;
  for (const StringRef axis : slice.getAxes().getAsValueRange<StringAttr>()) sliced.push_back(from.at(axis));
  for (const AxisLayout& axis : from.axes()) {
    if (!llvm::is_contained(sliced, axis) && axis != to.at(axis.axis)) return std::nullopt;
  }
  std::vector<std::string> indexed;
  for (const Type type : slice.getPositions().getTypes()) llvm::append_range(indexed, axis_names(type));
  Moves moves{Layout(sliced), to.restricted_to(indexed)};
  for (int i = 0; i < moves.to.registers(); ++i) {
    auto at = registers_at(moves.to, i);
    Positions evaluate(t.team, [&](tile::RangeOp range) {
      return [&, axis = range.getType().getLayout().axes()[0]](int thread) {
        return axis.thread_part(thread) + axis.register_part(at[axis.axis]);
      };
    });
    int source = 0;
    for (const auto& [axis, positions] : llvm::zip(sliced, slice.getPositions())) {
      const std::vector<int> places = evaluate(positions);
      const int size = size_of_axis(t.kernel, axis.axis);
      const auto own = register_of(axis, places, size);
      if (places.empty() || !own) return std::nullopt;
      source = (source * axis.registers()) + *own;
      moves.leaves_tile |= llvm::any_of(places, [&](int place) { return place < 0 || place >= size; });
    }
    moves.sources.push_back(source);
  }
  return moves;
}

/// `read` where the positions lie in the tile, and otherwise 0.
Value zero_outside(ThreadCode& t, tile::SliceOp slice, const Registers& at, Value read) {
  Int inside = 1;
  for (const auto [axis, places] :
       llvm::zip(slice.getAxes().getAsValueRange<StringAttr>(), slice.getPositions()))
    inside = inside && within(t.integer(element(t, places, at)), size_of_axis(t.kernel, axis));
  return arith::SelectOp::create(t.builder, t.truth(inside), read, convert(t, t.value_of(0), read.getType()));
}

void move_registers(ThreadCode& t, tile::SliceOp slice, const Moves& moves, Value array) {
  std::vector<AxisLayout> others = layout_of(slice.getType()).axes();
  std::erase_if(others, [&](const AxisLayout& axis) { return moves.to.find(axis.axis) != nullptr; });
  // Each run of registers whose sources follow each other is one loop.
  for (int first = 0, end = 1; first < std::ssize(moves.sources); first = end++) {
    while (end < std::ssize(moves.sources) && moves.sources[end] == moves.sources[end - 1] + 1) ++end;
    t.for_each(Layout(others), [&](const Registers& kept) {
      t.repeat(end - first, "r", [&](const Int& r) {
        Registers to = registers_at(moves.to, r + first);
        to.insert(kept.begin(), kept.end());
        Registers from = registers_at(moves.from, r + moves.sources[first]);
        from.insert(to.begin(), to.end());
        const Value read = element(t, slice.getValue(), from);
        t.set(array, position(slice.getType(), to),
              moves.leaves_tile ? zero_outside(t, slice, to, read) : read);
      });
    });
  }
}

void pass_through_scratch(ThreadCode& t, tile::SliceOp slice, Value array) {
  const tile::TileType from = slice.getValue().getType();
  const Layout layout = layout_of(slice.getType());
  share(t, slice.getValue());
  t.for_each(layout, [&](const Registers& at) {
    Int offset = 0;
    for (const StringAttr axis : from.getAxes()) {
      const int room = scratch_extent(t.kernel, from, axis);
      const auto* moved = llvm::find(slice.getAxes(), axis);
      if (moved == slice.getAxes().end()) {
        offset = offset * room + t.coordinate(layout.at(axis.strref()), at);
        continue;
      }
      const Int place = t.integer(element(t, slice.getPositions()[moved - slice.getAxes().begin()], at));
      offset = offset * room + pick(within(place, size_of_axis(t.kernel, axis)), place, 0);
    }
    const Value read = load_shared(t, from.getElement(), t.scratch() + offset * element_bytes(from));
    t.set(array, position(slice.getType(), at), zero_outside(t, slice, at, read));
  });
  t.team_barrier();
}

}  // namespace

void lower(ThreadCode& t, tile::SliceOp slice) {
  const Value array = t.new_array(slice.getType(), "slice");
  const auto moves = moves_of(t, slice);
  moves ? move_registers(t, slice, *moves, array) : pass_through_scratch(t, slice, array);
  t.bind(slice, array);
}

}  // namespace kiln::compiler
