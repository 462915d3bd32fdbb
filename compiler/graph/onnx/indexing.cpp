// ONNX's gathers, scatters, padding, scans and selection.
#include <algorithm>

#include "compiler/graph/onnx/operators.h"

namespace kiln::graph {
namespace {

Join join_of(const Site& site) {
  return static_cast<Join>(site.choice("reduction", "none add mean mul max min"));
}

/// An input of one element, without its fraction.
std::int64_t whole_number(const Site& site, std::size_t input) {
  const Number number = site.number(input);
  if (!(number > -INT32_MAX && number < INT32_MAX)) site.builder.refuse("input {} is out of range", input);
  return static_cast<std::int64_t>(number);
}

/// Refuses unless the indices, which are input 1, lie within the data along all axes but `axis`.
void check_elements(const Site& site, int axis) {
  bool fits = site[1].rank() == site[0].rank();
  for (int other = 0; fits && other < site[0].rank(); ++other)
    fits = other == axis || site[1].size(other) <= site[0].size(other);
  if (!fits) site.builder.refuse("the indices {} do not fit {}", type_of(site[1]), type_of(site[0]));
}

Value gather_elements(const Site& site) {
  const int axis = site.axis(0);
  check_elements(site, axis);
  Value x = site[0];
  for (int other = 0; other < x.rank(); ++other)
    if (other != axis) x = slice(x, other, 0, site[1].size(other));
  return take(x, {axis}, {site[1]});
}

Value scatter_elements(const Site& site) {
  check_elements(site, site.axis(0));
  if (site[1].shape() != site[2].shape())
    site.builder.refuse("the indices {} and the updates {} differ in shape", type_of(site[1]),
                        type_of(site[2]));
  return scatter(site[0], {site.axis(0)}, {site[1]}, site[2], join_of(site));
}

Value tensor_scatter(const Site& site) {
  const int axis = site.axis(-2);
  const Value updates = site[1];
  if (axis == 0 || updates.rank() != site[0].rank() || updates.size(axis) > site[0].size(axis))
    site.builder.refuse("{} does not fit into {} along axis {}", type_of(updates), type_of(site[0]), axis);
  Value places = site.builder.coordinates(updates.shape(), axis);
  if (site.has(2)) places = places + unsqueeze(site[2], range(1, updates.rank()));
  if (site.choice("mode", "linear circular") == 1) places = places % site[0].size(axis);
  return scatter(site[0], {axis}, {places}, updates);
}

Value pad_of(const Site& site) {
  const Value x = site[0];
  const Shape pads = site.list("pads", 1).value_or(Shape());
  const Shape axes = site.builder.resolve(site.has(3) ? site.integers(3) : range(0, x.rank()), x.rank());
  if (pads.size() != 2 * axes.size())
    site.builder.refuse("it needs two numbers for each of {} axes, not {}", axes.size(), pads.size());
  Shape before(x.rank());
  Shape after(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  return pad(x, before, after, static_cast<Border>(site.choice("mode", "constant edge reflect wrap")),
             site.has(2) && count_of(site[2].shape()) > 0
                 ? site[2]
                 : site.builder.filled(x.dtype(), {}, site.real("value", 0)));
}

Value center_crop_pad(const Site& site) {
  const Value x = site[0];
  const Shape sizes = site.integers(1);
  const Shape axes = site.builder.resolve(site.list("axes").value_or(range(0, x.rank())), x.rank());
  if (sizes.size() != axes.size()) site.builder.refuse("it needs a size for each of {} axes", axes.size());
  site.builder.check(sizes);
  Shape before(x.rank());
  Shape after(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t more = sizes[i] - x.shape()[axes[i]];
    site.builder.trail().fix(more);
    after[axes[i]] = more - (before[axes[i]] = more / 2);
  }
  return pad(x, before, after);
}

Value cumulative(const Site& site, Value (*scan)(const Operand&, int), int identity) {
  Value x = site[0];
  const auto axis = static_cast<int>(site.builder.resolve(whole_number(site, 1), x.rank()));
  const auto turned = [&](const Value& value) {
    return site.integer("reverse", 0) != 0 ? slice(value, axis, -1, INT32_MIN, -1) : value;
  };
  x = turned(x);
  if (site.integer("exclusive", 0) != 0 && x.size(axis) > 0) {
    Shape before(x.rank());
    before[axis] = 1;
    x = pad(slice(x, axis, 0, -1), before, Shape(x.rank()), Border::constant, identity);
  }
  return turned(scan(x, axis));
}

Values top_k_of(const Site& site) {
  const auto [values, positions] = top_k(site[0], site.has(1) ? whole_number(site, 1) : site.integer("k"),
                                         site.axis(-1), site.integer("largest", 1) != 0);
  return {values, positions};
}

Value one_hot_of(const Site& site) {
  if (site[2].shape() != Shape{2}) site.builder.refuse("it needs two values, not {}", type_of(site[2]));
  const auto axis = static_cast<int>(site.builder.resolve(site.integer("axis", -1), site[0].rank() + 1));
  return where(one_hot(site[0], whole_number(site, 1), axis), slice(site[2], 0, 1, 2),
               slice(site[2], 0, 0, 1));
}

Value reverse_sequence(const Site& site) {
  const Value x = site[0];
  const std::int64_t time = site.builder.resolve(site.integer("time_axis", 0), x.rank());
  const std::int64_t batch = site.builder.resolve(site.integer("batch_axis", 1), x.rank());
  const Value lengths = unsqueeze(site[1], range(1, x.rank() - batch));
  const Value at = site.builder.coordinates(x.shape(), time);
  return take(x, {time}, {where(at < lengths, lengths - 1 - at, at)});
}

}  // namespace

void add_indexing(Table& table) {
  table.one("Gather", [](const Site& site) { return gather(site[0], site[1], site.axis(0)); }, "axis");
  table.one("GatherElements", gather_elements, "axis");
  table.one(
      "GatherND",
      [](const Site& site) {
        return gather_nd(
            site[0], site[1],
            static_cast<int>(site.builder.resolve(site.integer("batch_dims", 0), site[0].rank())));
      },
      "batch_dims");
  table.one("Scatter", scatter_elements, "axis");
  table.one("ScatterElements", scatter_elements, "axis reduction");
  table.one(
      "ScatterND", [](const Site& site) { return scatter_nd(site[0], site[1], site[2], join_of(site)); },
      "reduction");
  table.one("TensorScatter", tensor_scatter, "axis mode");
  table.one("Pad", pad_of, "mode pads value", 0b1010);
  table.one("CenterCropPad", center_crop_pad, "axes", 0b10);
  table.one(
      "CumSum", [](const Site& site) { return cumulative(site, cumsum, 0); }, "exclusive reverse", 0b10);
  table.one(
      "CumProd", [](const Site& site) { return cumulative(site, cumprod, 1); }, "exclusive reverse", 0b10);
  table.add("TopK", top_k_of, "axis k largest sorted", 0b10);
  table.one("OneHot", one_hot_of, "axis", 0b10);
  table.one("ReverseSequence", reverse_sequence, "batch_axis time_axis");
}

}  // namespace kiln::graph
