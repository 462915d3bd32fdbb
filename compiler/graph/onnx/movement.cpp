// ONNX's operators that make shapes and constants, or only move elements.
#include <algorithm>
#include <cmath>

#include "compiler/graph/constant.h"
#include "compiler/graph/onnx/operators.h"

namespace kiln::graph {
namespace {

int narrowed(std::int64_t axis) { return static_cast<int>(std::clamp<std::int64_t>(axis, -1024, 1024)); }

Value constant(const Site& site) {
  if (site.tensor) return site.builder.add(site.tensor);
  if (site.has_attribute("value_float")) return site.builder.filled(fp32, {}, site.real("value_float", 0));
  if (site.has_attribute("value_int"))
    return site.builder.filled(int64, {}, static_cast<Number>(site.integer("value_int")));
  if (site.has_attribute("value_floats")) {
    const std::vector<Number> all = site.reals("value_floats");
    return site.builder.listed(fp32, {std::ssize(all)}, all);
  }
  if (!site.has_attribute("value_ints")) site.builder.refuse("it has no value");
  const Shape all = site.list("value_ints").value_or(Shape());
  return site.builder.listed(int64, {std::ssize(all)}, all);
}

Value constant_of_shape(const Site& site) {
  if (!site.tensor) return site.builder.filled(fp32, site.integers(0), 0);
  if (count_of(site.tensor->shape()) != 1) site.builder.refuse("its value must have one element");
  return site.builder.filled(site.tensor->dtype(), site.integers(0), site.tensor->value().values()[0]);
}

Value shape(const Site& site) {
  const Shape sizes = site[0].shape();
  return slice(site.builder.listed(int64, {std::ssize(sizes)}, sizes), 0, site.integer("start", 0),
               site.integer("end", INT64_MAX));
}

Value range_of(const Site& site) {
  constexpr Number longest = 1 << 26;
  const Number start = site.number(0);
  const Number delta = site.number(2);
  const Number count = std::ceil((site.number(1) - start) / delta);
  if (delta == 0 || !(count <= longest))
    site.builder.refuse("a range has at most 2^26 elements, and a step that is not 0");
  if (const auto step = static_cast<std::int64_t>(delta); !is_float(site[0].dtype())) {
    const auto span = static_cast<std::int64_t>(site.number(1) - start);
    site.builder.trail().quotient(site.builder.trail().most(step > 0 ? span : -span, 0) + std::abs(step) - 1,
                                  std::abs(step));
  }
  std::vector<Number> values(static_cast<std::size_t>(std::max<Number>(count, 0)));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = start + static_cast<Number>(i) * delta;
  return site.builder.listed(site[0].dtype(), {std::ssize(values)}, values);
}

Value slice_of(const Site& site) {
  if (!(site.has(1) && site.has(2)) && !(site.has_attribute("starts") && site.has_attribute("ends")))
    site.builder.refuse("it needs starts and ends");
  const Shape starts = site.list("starts", 1).value_or(Shape());
  const Shape ends = site.list("ends", 2).value_or(Shape());
  const Shape axes = site.list("axes", 3).value_or(range(0, std::ssize(starts)));
  const Shape steps = site.list("steps", 4).value_or(Shape(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    site.builder.refuse("its starts, ends, axes and steps differ in number");
  Value x = site[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(site.builder.resolve(axes[i], x.rank()));
    // Unlike Python, ONNX starts a backward slice at the first element if its start lies before that.
    x = slice(x, axis, site.builder.trail().most(starts[i], -x.size(axis)), ends[i], steps[i]);
  }
  return x;
}

Values split_of(const Site& site) {
  const int axis = site.axis(0);
  if (const auto sizes = site.list("split", 1)) return split(site[0], axis, *sizes);
  const std::int64_t count = site.outputs();
  if (site.integer("num_outputs", count) != count)
    site.builder.refuse("num_outputs is not the number of its outputs, {}", count);
  const std::int64_t size = site[0].size(axis);
  const std::int64_t each = site.builder.trail().quotient(size + count - 1, count);
  Shape sizes;
  for (std::int64_t i = 0; i < count; ++i)
    sizes.push_back(site.builder.trail().least(site.builder.trail().most(size - i * each, 0), each));
  return split(site[0], axis, sizes);
}

Value reshape_of(const Site& site) {
  Shape sizes = site.has_attribute("shape") ? site.list("shape", 1).value_or(Shape()) : site.integers(1);
  for (std::size_t i = 0; i < sizes.size() && site.integer("allowzero", 0) == 0; ++i)
    if (sizes[i] == 0)
      sizes[i] = site[0].shape()[site.builder.resolve(static_cast<std::int64_t>(i), site[0].rank())];
  return reshape(site[0], sizes);
}

Value flatten(const Site& site) {
  const Shape sizes = site[0].shape();
  const auto middle =
      sizes.begin() + (site.integer("axis", 1) == std::ssize(sizes) ? site[0].rank() : site.axis(1));
  return reshape(site[0], {count_of({sizes.begin(), middle}), count_of({middle, sizes.end()})});
}

Value transpose_of(const Site& site) {
  Shape reversed = range(0, site[0].rank());
  std::ranges::reverse(reversed);
  return transpose(site[0], site.list("perm", 1).value_or(reversed));
}

Value squeeze_of(const Site& site) {
  if (const auto axes = site.list("axes", 1)) return squeeze(site[0], *axes);
  Shape sizes = site[0].shape();
  for (const std::int64_t size : sizes) site.builder.trail().least(size, 2);
  std::erase(sizes, 1);
  return reshape(site[0], sizes);
}

Value tile(const Site& site) {
  const Shape sizes = site[0].shape();
  const Shape repeats = site.integers(1);
  if (repeats.size() != sizes.size())
    site.builder.refuse("it needs a count for each axis of {}", type_of(site[0]));
  site.builder.check(repeats);
  // All axes at once would take twice the dimensions, which is more than a kernel may have.
  Value x = site[0];
  for (std::int64_t axis = std::ssize(sizes); axis-- > 0;) {
    Shape repeated = x.shape();
    Shape joined = repeated;
    repeated.insert(repeated.begin() + axis, repeats[axis]);
    joined[axis] *= repeats[axis];
    x = reshape(expand(unsqueeze(x, {axis}), repeated), joined);
  }
  return x;
}

Value triangle(const Site& site) {
  const Value x = site[0];
  if (x.rank() < 2) site.builder.refuse("it needs a matrix, not {}", type_of(x));
  const Value diagonal =
      site.builder.coordinates(x.shape(), x.rank() - 1) - site.builder.coordinates(x.shape(), x.rank() - 2);
  const Value k = site.has(1) ? site[1] : site.builder.filled(int64, {}, 0);
  return where(site.integer("upper", 1) != 0 ? diagonal >= k : diagonal <= k, x, 0);
}

Values dropout(const Site& site) {
  if (site.has(2) && site.number(2) != 0 && (!site.has(1) || site.number(1) != 0))
    site.builder.refuse("Kiln does not train, so it drops nothing");
  return {site[0], site.builder.filled(site.opset < 10 ? site[0].dtype() : boolean, site[0].shape(), 1)};
}

Value eye_like(const Site& site) {
  const Shape sizes = site[0].shape();
  if (sizes.size() != 2) site.builder.refuse("it needs a matrix, not {}", type_of(site[0]));
  const Value diagonal = site.builder.coordinates(sizes, 1) - site.builder.coordinates(sizes, 0);
  return cast(equal(diagonal, site.integer("k", 0)), site.dtype("dtype", site[0].dtype()));
}

/// Between [batch, channels, rows, columns] with blocks of pixels, and the same with each block in the
/// channels.
Value move_blocks(const Site& site, bool to_space) {
  const Value x = site[0];
  const std::int64_t side = site.integer("blocksize");
  if (x.rank() != 4 || side < 1 || side > 1 << 15 ||
      (to_space ? x.size(1) % (side * side) : x.size(2) % side + x.size(3) % side) != 0)
    site.builder.refuse("{} does not fall into blocks of {}", type_of(x), side);
  const bool channels_first = site.choice("mode", "DCR CRD") == 1;
  const std::int64_t batch = x.size(0);
  if (to_space) {
    const std::int64_t channels = x.size(1) / (side * side);
    const Value y =
        channels_first
            ? transpose(reshape(x, {batch, channels, side, side, x.size(2), x.size(3)}), {0, 1, 4, 2, 5, 3})
            : transpose(reshape(x, {batch, side, side, channels, x.size(2), x.size(3)}), {0, 3, 4, 1, 5, 2});
    return reshape(y, {batch, channels, x.size(2) * side, x.size(3) * side});
  }
  const Value y = reshape(x, {batch, x.size(1), x.size(2) / side, side, x.size(3) / side, side});
  return reshape(transpose(y, channels_first ? Shape{0, 1, 3, 5, 2, 4} : Shape{0, 3, 5, 1, 2, 4}),
                 {batch, x.size(1) * side * side, y.size(2), y.size(4)});
}

}  // namespace

void add_movement(Table& table) {
  table.one(
      "Concat",
      [](const Site& site) {
        return concat(site.all(), narrowed(site.opset < 4 ? site.integer("axis", 1) : site.integer("axis")));
      },
      "axis");
  table.one("Constant", constant, "value value_float value_floats value_int value_ints");
  table.one("ConstantOfShape", constant_of_shape, "value", 0b1);
  table.add("Dropout", dropout, "ratio seed", 0b110);
  table.one("Expand", [](const Site& site) { return expand(site[0], site.integers(1)); }, "", 0b10);
  table.one("DepthToSpace", [](const Site& site) { return move_blocks(site, true); }, "blocksize mode");
  table.one("SpaceToDepth", [](const Site& site) { return move_blocks(site, false); }, "blocksize mode");
  table.one("EyeLike", eye_like, "dtype k");
  table.one("Trilu", triangle, "upper");
  table.one("Flatten", flatten, "axis");
  table.one("Identity", [](const Site& site) { return site[0]; });
  table.one("Range", range_of, "stash_type", 0b111);
  table.one("Reshape", reshape_of, "allowzero shape", 0b10);
  table.one("Shape", shape, "start end");
  table.one("Size", [](const Site& site) {
    return site.builder.filled(int64, {}, static_cast<Number>(count_of(site[0].shape())));
  });
  table.one("Slice", slice_of, "starts ends axes", 0b11110);
  table.add("Split", split_of, "axis num_outputs split", 0b10);
  table.one("Squeeze", squeeze_of, "axes", 0b10);
  table.one("Tile", tile, "", 0b10);
  table.one("Transpose", transpose_of, "perm");
  table.one(
      "Unsqueeze",
      [](const Site& site) { return unsqueeze(site[0], site.list("axes", 1).value_or(Shape())); }, "axes",
      0b10);
}

}  // namespace kiln::graph
