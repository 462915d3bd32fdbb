// Reductions and scans by a function, which is traced once, on single elements.
#include <fmt/format.h>

#include "compiler/trace/tracer.h"

namespace kiln {
namespace compiler {
namespace {

using detail::Sweep;
using Tiles = std::vector<Tile>;

std::string_view title_of(Sweep sweep) {
  return sweep == Sweep::reduce ? "reduce" : sweep == Sweep::forward ? "scan" : "scan_backward";
}

/// The tiles in the types of their math, each with the axes of all.
SmallVector<Traced> aligned(Tracer& tracer, detail::Operands operands) {
  SmallVector<Traced> tiles;
  llvm::SetVector<int> axes;
  for (const Operand& operand : operands) {
    const Traced tile = tracer.read(operand);
    tiles.push_back(tracer.convert(tile, promoted(dtype_of(tile))));
    axes.insert_range(tile.axes);
  }
  for (Traced& tile : tiles) tile = tracer.broadcast(tile, axes.getArrayRef());
  return tiles;
}

/// What the user's function makes of `elements`, each in the type of its tile.
Tiles joint_of(const detail::Combiner& function, const Tiles& elements, Sweep sweep, const Here& here) {
  Tiles joint = function(elements);
  const Tracer::Line line(here);
  if (joint.size() * 2 != elements.size()) {
    line.tracer.refuse(fmt::format("{}: the function gives {} values for {} tiles", title_of(sweep),
                                   joint.size(), elements.size() / 2));
  }
  for (auto [result, element] : llvm::zip(joint, elements)) {
    const DType wanted = element.dtype();
    if (promoted(result.dtype(), wanted) != wanted) {
      line.tracer.refuse(fmt::format("{}: the function gives {} for a tile of {}; cast() one of them",
                                     title_of(sweep), name_of(result.dtype()), name_of(wanted)));
    }
    result = cast(result, wanted);
  }
  return joint;
}

void require_plain_math(Block& function, Sweep sweep) {
  for (Operation& op : function) {
    const bool is_math = isa<tile::MapOp, tile::SizeOp, tile::StepOp, tile::YieldOp>(op) ||
                         isa<arith::ArithDialect>(op.getDialect());
    if (is_math && llvm::none_of(op.getResults(), is_tile) && llvm::none_of(op.getOperands(), is_tile))
      continue;
    refuse(op.getLoc(), fmt::format("{}: the function may only do math on its arguments and on scalars; load "
                                    "before it, and list each tile that it needs",
                                    title_of(sweep)));
  }
}

/// The totals of `tiles`, and for a scan then their prefixes.
Tiles record(Sweep sweep, ArrayRef<Traced> tiles, int axis, const detail::Combiner& function,
             const Here& here) {
  Tracer& tracer = Tracer::at(here);
  Builder& builder = tracer.builder();
  SmallVector<int> others = tiles[0].axes;
  llvm::erase(others, axis);
  SmallVector<Value> values;
  SmallVector<Type> types;
  for (const Traced& tile : tiles) {
    values.push_back(tile.value);
    types.push_back(tracer.type_for(others, dtype_of(tile)));
  }
  if (sweep != Sweep::reduce) llvm::append_range(types, ValueRange(values).getTypes());
  auto op = tile::CombineOp::create(builder, types, values, tracer.axis(axis).name, sweep != Sweep::reduce,
                                    sweep == Sweep::backward);
  Block& body = op.getRegion().emplaceBlock();
  for (std::size_t i = 0; i < 2 * values.size(); ++i)
    body.addArgument(element_of(types[i % values.size()]), op.getLoc());
  tracer.in_function(body, [&] {
    Tiles elements;
    for (const Value argument : body.getArguments().take_front(2 * values.size()))
      elements.push_back(tracer.make({argument}));
    const auto joint =
        llvm::map_to_vector(function(elements), [&](const Tile& one) { return tracer.read(one).value; });
    tile::YieldOp::create(builder, joint);
  });
  require_plain_math(body, sweep);
  Tiles results;
  for (const auto [i, result] : llvm::enumerate(op.getResults()))
    results.push_back(tracer.make({result, i < values.size() ? others : tiles[0].axes}));
  return results;
}

/// `function` for one more tile, which says whether an element lies in the domain. Those that do not are the
/// last along the axis, and are passed over.
detail::Combiner skipping_outside(const detail::Combiner& function, Sweep sweep, const Here& here) {
  return [=](Tiles elements) {
    const std::size_t count = (elements.size() / 2) - 1;
    const std::array flags{elements[count], elements.back()};
    elements.pop_back();
    elements.erase(elements.begin() + static_cast<std::ptrdiff_t>(count));
    Tiles joint = function(elements);
    const Tracer::Line line(here);
    const std::size_t lower = sweep == Sweep::backward ? 1 : 0;
    for (std::size_t i = 0; i < count; ++i)
      joint[i] = where(flags.at(1 - lower), joint[i], elements[(lower * count) + i]);
    joint.push_back(flags.at(lower));
    return joint;
  };
}

}  // namespace
}  // namespace compiler

using compiler::Traced;
using compiler::Tracer;

std::vector<Tile> detail::combine(Sweep sweep, Operands tiles, const Axis& axis, const Combiner& function,
                                  const std::vector<Tile*>& carried) {
  const Here& here = tiles[0].here();
  Tracer& tracer = Tracer::at(here);
  const int id = tracer.id_of(axis);
  llvm::SmallVector<Traced> inputs = compiler::aligned(tracer, tiles);
  tracer.require_axis(compiler::title_of(sweep), inputs[0], id);
  const Combiner checked = [&](const std::vector<Tile>& elements) {
    return compiler::joint_of(function, elements, sweep, here);
  };
  // The prefixes of a forward scan never reach past the domain.
  const bool skips = sweep != Sweep::forward || !carried.empty();
  if (skips)
    inputs.push_back(tracer.masked(tracer.broadcast(tracer.read(Operand(1)), inputs[0].axes), id, 0));
  const std::vector<Tile> results = compiler::record(
      sweep, inputs, id, skips ? compiler::skipping_outside(checked, sweep, here) : checked, here);
  const auto part = [&](std::size_t first) {
    std::vector<Tile> elements;
    for (const auto [i, variable] : llvm::enumerate(carried)) {
      const Traced start = tracer.read(*variable);
      if (start.value.getType() == tracer.read(results[i]).value.getType()) {
        elements.push_back(*variable);
        continue;
      }
      Tracer::at(here).refuse(fmt::format("{}: {}, but {}", compiler::title_of(sweep),
                                          tracer.describe(start, "the carried variable"),
                                          tracer.describe(tracer.read(results[i]), "its tile's total")));
    }
    llvm::append_range(elements, llvm::ArrayRef(results).slice(first, tiles.size()));
    return carried.empty() ? elements : checked(elements);
  };
  std::vector<Tile> wanted = part(sweep == Sweep::reduce ? 0 : inputs.size());
  if (carried.empty()) return wanted;
  for (const auto& [variable, total] : llvm::zip(carried, part(0))) *variable = total;
  return wanted;
}

Tile detail::running_sum(const Operand& x, const Axis& axis, Tile* carried) {
  const Tracer::Line line(x.here());
  Tracer& tracer = line.tracer;
  const int id = tracer.id_of(axis);
  tracer.require_axis("cumsum", tracer.read(x), id);
  const Traced terms = tracer.masked(compiler::aligned(tracer, {&x, 1})[0], id, 0);
  const auto add = [](const std::vector<Tile>& two) { return std::vector{two[0] + two[1]}; };
  const std::vector<Tile> sums = compiler::record(Sweep::forward, terms, id, add, x.here());
  if (carried == nullptr) return sums[1];
  const Tile prefixes = sums[1] + *carried;
  *carried += sums[0];
  return prefixes;
}

// Two plain reductions need no order among the threads, and a kernel mostly wants the first of them anyway.
Tile detail::place_of_extreme(const Operand& x, const Axis& axis, bool largest) {
  const Tracer::Line line(x.here());
  const Traced value = line.tracer.read(x);
  line.tracer.require_axis(largest ? "argmax" : "argmin", value, line.tracer.id_of(axis));
  const Tile is_extreme = x == (largest ? max(x, axis) : min(x, axis));
  // NOLINTNEXTLINE(misc-redundant-expression): a NaN is the extreme.
  return min(where(is_float(dtype_of(value)) ? is_extreme || x != x : is_extreme, axis, INT32_MAX), axis);
}

}  // namespace kiln
