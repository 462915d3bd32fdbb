// Slices, reshapes, renamings and joins. All read a tile's elements at other coordinates, so they are one
// operation.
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

int length_of(const Tracer& tracer, int axis) {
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

Tile Tracer::take(Traced x, ArrayRef<int> axes, ArrayRef<Traced> positions) {
  llvm::SetVector<int> kept;
  for (const int axis : x.axes) {
    if (!llvm::is_contained(axes, axis)) {
      kept.insert(axis);
      continue;
    }
    for (const Traced& position : positions) kept.insert_range(position.axes);
  }
  SmallVector<StringRef> names;
  SmallVector<Value> values;
  for (const auto& [axis, position] : llvm::zip_equal(axes, positions)) {
    names.push_back(axes_[axis].name);
    values.push_back(position.value);
  }
  const Ids result(kept.begin(), kept.end());
  const Type type = type_for(result, dtype_of(x));
  return make(
      {tile::SliceOp::create(builder_, type, x.value, builder_.getStrArrayAttr(names), values), result});
}

int Tracer::fixed_length(std::string_view function, int axis) const {
  if (axes_[axis].size == 0) {
    refuse(fmt::format("{}: the schedule sizes the tiles of {}; use axis(), or a loop with by()", function,
                       axes_[axis].name));
  }
  return axes_[axis].kind == tile::AxisKind::fixed ? length_of(*this, axis) : axes_[axis].size;
}

int Tracer::whole_length(std::string_view function, int axis) const {
  if (axes_[axis].kind != tile::AxisKind::fixed)
    refuse(fmt::format("{}: the new axis must come from axis(), but {} belongs to a loop", function,
                       axes_[axis].name));
  return length_of(*this, axis);
}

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
  return tracer.take(tracer.masked(value, id, 0), {id}, position);
}

Tile reshape(const Operand& x, std::initializer_list<Axis> from, std::initializer_list<Axis> to) {
  Tracer& tracer = Tracer::at(x.here());
  const Traced value = tracer.read(x);
  const Ids old_axes = whole_axes(tracer, from);
  const Ids new_axes = whole_axes(tracer, to);
  double old_count = 1;
  double new_count = 1;
  for (const int axis : old_axes) {
    old_count *= length_of(tracer, axis);
    if (llvm::is_contained(value.axes, axis)) continue;
    tracer.refuse(fmt::format("reshape: {}, which has no axis {}", tracer.describe(value, "the tile"),
                              tracer.axis(axis).name));
  }
  for (const int axis : new_axes) {
    new_count *= length_of(tracer, axis);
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
        {arithmetic(tracer, MathFunction::multiply, flat, length_of(tracer, axis)), tracer.coordinates(axis)},
        int32);
  }
  flat.axes = new_axes;
  llvm::SmallVector<Traced> positions(old_axes.size());
  for (std::size_t i = old_axes.size(); i-- > 1;) {
    positions[i] = arithmetic(tracer, MathFunction::remainder, flat, length_of(tracer, old_axes[i]));
    flat = arithmetic(tracer, MathFunction::divide, flat, length_of(tracer, old_axes[i]));
  }
  positions[0] = flat;
  return tracer.take(value, old_axes, positions);
}

Tile detail::renamed(const Operand& x, const Axis& from, const Axis& to) {
  Tracer& tracer = Tracer::at(x.here());
  const Traced value = tracer.read(x);
  const int old_axis = tracer.id_of(from);
  const int new_axis = tracer.id_of(to);
  tracer.require_axis("rename", value, old_axis);
  const compiler::TracedAxis& was = tracer.axis(old_axis);
  const compiler::TracedAxis& becomes = tracer.axis(new_axis);
  if (llvm::is_contained(value.axes, new_axis))
    tracer.refuse(fmt::format("rename: {}, which has axis {} already", tracer.describe(value, "the tile"),
                              becomes.name));
  const auto is_whole = [](const auto& axis) { return axis.kind == compiler::tile::AxisKind::fixed; };
  const bool alike = is_whole(was) && is_whole(becomes)
                         ? length_of(tracer, old_axis) == length_of(tracer, new_axis)
                         : was.start == becomes.start;
  if (!alike) {
    tracer.refuse(fmt::format("rename: {1} covers other coordinates than {0}; make it with {0}.twin()",
                              was.name, becomes.name));
  }
  return tracer.take(value, old_axis,
                     tracer.map(MathFunction::subtract, {tracer.coordinates(new_axis), {was.start}}, int32));
}

Tile detail::joined(const Operand& a, const Axis& of_a, const Operand& b, const Axis& of_b, const Axis& to) {
  const Tracer::Line line(a.here());
  Tracer& tracer = line.tracer;
  const int whole = tracer.id_of(to);
  const auto length = [&](const Operand& part, const Axis& axis) {
    const Traced value = tracer.read(part);
    tracer.require_axis("join", value, tracer.id_of(axis));
    if (llvm::is_contained(value.axes, whole)) {
      tracer.refuse(fmt::format("join: {}, which has axis {} already", tracer.describe(value, "a tile"),
                                tracer.axis(whole).name));
    }
    return tracer.fixed_length("join", tracer.id_of(axis));
  };
  const int first = length(a, of_a);
  const int second = length(b, of_b);
  if (const int both = tracer.whole_length("join", whole); both != first + second)
    tracer.refuse(fmt::format("join: {} and {} elements cannot become {}", first, second, both));
  return where(to < first, slice(a, of_a, to + of_a.first()), slice(b, of_b, to + (of_b.first() - first)));
}

}  // namespace kiln
