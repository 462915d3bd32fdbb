// Slices and reshapes. Both read a tile's elements at other coordinates, so they are one operation.
#include <fmt/format.h>

#include "compiler/trace/tracer.h"

namespace kiln {
namespace {

using compiler::MathFunction;
using compiler::Traced;
using compiler::Tracer;
using Ids = llvm::SmallVector<int>;

Traced arithmetic(Tracer& tracer, MathFunction function, const Traced& tile, int number) {
  return tracer.map(function, {tile, tracer.read(Operand(number))}, int32);
}

/// `x` at `positions` within the tile along `axes`. The positions' axes stand where the first of those stood.
Tile take(Tracer& tracer, Traced x, const Ids& axes, llvm::ArrayRef<Traced> positions) {
  llvm::SetVector<int> kept;
  for (const int axis : x.axes) {
    if (!llvm::is_contained(axes, axis)) {
      kept.insert(axis);
      continue;
    }
    for (const Traced& position : positions) kept.insert_range(position.axes);
  }
  llvm::SmallVector<llvm::StringRef> names;
  llvm::SmallVector<mlir::Value> values;
  for (const auto& [axis, position] : llvm::zip_equal(axes, positions)) {
    names.push_back(tracer.axis(axis).name);
    values.push_back(position.value);
  }
  const Ids result(kept.begin(), kept.end());
  auto& builder = tracer.builder();
  const mlir::Type type = tracer.type_for(result, compiler::dtype_of(x.value.getType()));
  return tracer.make(
      {compiler::tile::SliceOp::create(builder, type, x.value, builder.getStrArrayAttr(names), values),
       result});
}

int extent_of(const Tracer& tracer, int axis) {
  return static_cast<int>(compiler::constant_of(tracer.axis(axis).extent).value_or(0));
}

Ids whole_axes(const Tracer& tracer, std::initializer_list<Axis> axes) {
  Ids ids;
  for (const Axis& axis : axes) {
    const int id = tracer.id_of(axis);
    const std::string& name = tracer.axis(id).name;
    if (tracer.axis(id).kind != compiler::tile::AxisKind::fixed)
      tracer.refuse(fmt::format("reshape: the schedule sizes {}; only an axis() can be reshaped", name));
    if (llvm::is_contained(ids, id)) tracer.refuse(fmt::format("reshape: axis {} is named twice", name));
    ids.push_back(id);
  }
  if (ids.empty()) tracer.refuse("reshape: each list needs an axis");
  return ids;
}

}  // namespace

Tile slice(const Operand& x, const Axis& axis, const Operand& index) {
  Tracer& tracer = Tracer::at(x.here());
  const int id = tracer.id_of(axis);
  const Traced value = tracer.read(x);
  if (!llvm::is_contained(value.axes, id)) {
    tracer.refuse(
        fmt::format("cannot slice along {}: {}", tracer.axis(id).name, tracer.describe(value, "the tile")));
  }
  const Traced position =
      tracer.map(MathFunction::subtract,
                 {tracer.narrow_index(index, "slice: the index"), {tracer.axis(id).start}}, int32);
  return take(tracer, tracer.masked(value, id, 0), {id}, position);
}

Tile reshape(const Operand& x, std::initializer_list<Axis> from, std::initializer_list<Axis> to) {
  Tracer& tracer = Tracer::at(x.here());
  const Traced value = tracer.read(x);
  const Ids old_axes = whole_axes(tracer, from);
  const Ids new_axes = whole_axes(tracer, to);
  double old_count = 1;
  double new_count = 1;
  for (const int axis : old_axes) {
    old_count *= extent_of(tracer, axis);
    if (llvm::is_contained(value.axes, axis)) continue;
    tracer.refuse(fmt::format("reshape: {}, which has no axis {}", tracer.describe(value, "the tile"),
                              tracer.axis(axis).name));
  }
  for (const int axis : new_axes) {
    new_count *= extent_of(tracer, axis);
    if (llvm::is_contained(old_axes, axis) || !llvm::is_contained(value.axes, axis)) continue;
    tracer.refuse(fmt::format("reshape: {}, which has axis {} already", tracer.describe(value, "the tile"),
                              tracer.axis(axis).name));
  }
  if (old_count != new_count)
    tracer.refuse(fmt::format("reshape: {} elements cannot become {}", old_count, new_count));

  Traced flat = tracer.coordinates(new_axes[0]);
  for (const int axis : llvm::drop_begin(new_axes)) {
    flat = tracer.map(
        MathFunction::add,
        {arithmetic(tracer, MathFunction::multiply, flat, extent_of(tracer, axis)), tracer.coordinates(axis)},
        int32);
  }
  flat.axes = new_axes;
  llvm::SmallVector<Traced> positions(old_axes.size());
  for (std::size_t i = old_axes.size(); i-- > 1;) {
    positions[i] = arithmetic(tracer, MathFunction::remainder, flat, extent_of(tracer, old_axes[i]));
    flat = arithmetic(tracer, MathFunction::divide, flat, extent_of(tracer, old_axes[i]));
  }
  positions[0] = flat;
  return take(tracer, value, old_axes, positions);
}

}  // namespace kiln
