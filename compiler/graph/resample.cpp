// The builder's interpolations. Each is a take, or a bag with an entry for each tap.
#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/graph/builder.h"
#include "kiln/graph_layers.h"

namespace kiln::graph {
namespace {

using Call = Builder::Call;

/// Axes are interpolated in one launch while they have at most this many taps together.
constexpr std::int64_t most_taps = 16;

// The two pieces of Keys's cubic, for distances up to 1 and from 1 to 2.
template <class Real>
Real near_cubic(const Real& distance, double slope) {
  return (distance * (slope + 2) - (slope + 3)) * distance * distance + 1;
}
template <class Real>
Real far_cubic(const Real& distance, double slope) {
  return (((distance - 5) * distance + 8) * distance - 4) * slope;
}

double weight_at(double distance, const Resampling& how) {
  if (how.mode == Interpolation::linear) return std::max(1 - distance, 0.0);
  return distance <= 1  ? near_cubic(distance, how.cubic_slope)
         : distance < 2 ? far_cubic(distance, how.cubic_slope)
                        : 0;
}

/// Where sample `i` lies among the `length` pixels of the input.
double position_of(double i, const Stretch& stretch, double length, Resampling::Alignment alignment) {
  using enum Resampling::Alignment;
  const auto size = static_cast<double>(stretch.size);
  const auto shrunk = [&](double at) { return stretch.scale != 0 ? at / stretch.scale : at * length / size; };
  if (alignment == crop) {
    const double extent = (stretch.to - stretch.from) * (length - 1);
    return stretch.from * (length - 1) + (size == 1 ? extent / 2 : i * extent / (size - 1));
  }
  if (size == 1 && (alignment == corners || alignment == edges_or_first)) return 0;
  if (alignment == corners) return i * (length - 1) / (size - 1);
  if (alignment == origins) return shrunk(i);
  return shrunk(i + 0.5) - 0.5 + (alignment == middles ? (length - shrunk(size)) / 2 : 0);
}

double rounded(double position, Resampling::Rounding rounding) {
  using enum Resampling::Rounding;
  if (rounding == half_down) return std::ceil(position - 0.5);
  if (rounding == half_up) return std::floor(position + 0.5);
  return rounding == down ? std::floor(position) : std::ceil(position);
}

/// The taps of one axis. The first dimension of the indices and the weights counts them.
struct Taps {
  std::int64_t axis = 0;
  Value indices;
  Value weights;
};

Taps taps_of(const Call& call, const Value& x, const Stretch& stretch, const std::vector<double>& positions,
             const Resampling& how) {
  const auto length = static_cast<double>(x.size(stretch.axis));
  const double scale = stretch.scale != 0 ? stretch.scale : static_cast<double>(stretch.size) / length;
  const double shrink = how.antialias ? std::min(scale, 1.0) : 1;
  const double radius = how.mode == Interpolation::linear ? 1 : 2;
  const auto half = static_cast<std::int64_t>(std::min(std::ceil(radius / shrink), 0x1p30));
  const std::int64_t count = 2 * half;
  call->check_table(count * stretch.size);
  std::vector<Number> indices(count * stretch.size);
  std::vector<Number> weights(indices.size());
  for (std::int64_t i = 0; i < stretch.size; ++i) {
    Number total = 0;
    for (std::int64_t tap = 0; tap < count; ++tap) {
      const double pixel = std::floor(positions[i]) + static_cast<double>(tap + 1 - half);
      const bool dropped = how.exclude_outside && (pixel < 0 || pixel >= length);
      indices[tap * stretch.size + i] = std::clamp(pixel, 0.0, length - 1);
      total += weights[tap * stretch.size + i] =
          dropped ? 0 : weight_at(std::abs(pixel - positions[i]) * shrink, how);
    }
    for (std::int64_t tap = 0; tap < count && total != 0; ++tap) weights[tap * stretch.size + i] /= total;
  }
  Shape shape(x.rank() + 1, 1);
  shape[0] = count;
  shape[stretch.axis + 1] = stretch.size;
  return {stretch.axis, call->listed(int32, shape, indices), call->listed(fp32, shape, weights)};
}

/// In fp32. Each axis has a tap for every entry of the bag.
Value interpolate(const Call& call, const Value& x, std::span<const Taps> axes) {
  Node node{.kind = Kind::bag, .dtype = fp32, .shape = x.shape(), .join = Function::sum};
  std::vector<Value> operands{x};
  for (const Taps& taps : axes) {
    node.numbers.push_back(taps.axis);
    node.shape[taps.axis] = 1;
    operands.push_back(taps.indices);
  }
  for (const Taps& taps : axes) {
    const Shape shape = taps.indices.shape();
    node.shape = broadcast_shape(node.shape, {shape.begin() + 1, shape.end()}).value();
    operands.push_back(taps.weights);
  }
  operands.push_back(call->filled(int32, {}, 0));
  operands.push_back(call->filled(int32, {}, static_cast<Number>(axes[0].indices.size(0))));
  return call->add(std::move(node), operands);
}

/// The same for axes with taps of their own, of which the bag takes every combination.
Value combine(const Call& call, const Value& x, std::vector<Taps> axes) {
  std::int64_t entries = 1;
  for (const Taps& taps : axes) entries *= taps.indices.size(0);
  std::int64_t later = entries;
  for (Taps& taps : axes) {
    const std::int64_t count = taps.indices.size(0);
    later /= count;
    const Value own = call->coordinates({entries}, 0) / later % count;
    taps = {taps.axis, gather(taps.indices, own), gather(taps.weights, own)};
  }
  return interpolate(call, x, axes);
}

/// `pixel`, which is a whole number, as an index that `border` has brought onto an axis of this size.
Value index_at(const Value& pixel, const Value& size, Border border, bool align_corners) {
  if (border == Border::constant) return cast(where((pixel >= 0) & (pixel < size), pixel, size), int32);
  Value inside = pixel;
  if (border == Border::reflect) {
    const Value period = align_corners ? maximum(2 * size - 2, 1) : 2 * size;
    const Value turned = (align_corners ? abs(pixel) : abs(pixel + 0.5) - 0.5) % period;
    inside = minimum(turned, (align_corners ? period : period - 1) - turned);
  }
  return cast(where(inside > 0, minimum(inside, size - 1), 0), int32);
}

Value back_to(const Value& x, DType dtype) {
  if (is_float(dtype) || !is_float(x.dtype())) return cast(x, dtype);
  const Value whole = round(x);
  if (size_of(dtype) > 1) return cast(whole, dtype);
  return cast(
      minimum(maximum(whole, identity_of(Function::largest, dtype)), identity_of(Function::smallest, dtype)),
      dtype);
}

}  // namespace

Value resize(const Operand& operand, const std::vector<Stretch>& stretches, const Resampling& how) {
  const Call call("resize", {&operand});
  const Value x = call->value_of(operand);
  Shape axes;
  for (const Stretch& stretch : stretches) axes.push_back(stretch.axis);
  axes = call->resolve(axes, x.rank());
  Shape shape = x.shape();
  for (std::size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = stretches[i].size;
  call->check(shape);
  if (count_of(shape) == 0) return call->filled(x.dtype(), shape, 0);
  if (count_of(x.shape()) == 0) call->refuse("{} has nothing to sample", type_of(x));

  Value y = x;
  Shape picked;
  std::vector<Value> picks;
  std::vector<Taps> waiting;
  std::vector<Value> masks;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Stretch stretch = stretches[i];
    stretch.axis = static_cast<int>(axes[i]);
    if (!(stretch.scale >= 0) || !std::isfinite(stretch.scale + stretch.from + stretch.to))
      call->refuse("a scale must be positive, and it and a crop finite");
    call->check_table(stretch.size);
    if (stretch.size != x.size(stretch.axis) || (stretch.scale != 0 && stretch.scale != 1) ||
        how.alignment == Resampling::Alignment::crop)
      call->trail().fix(x.size(stretch.axis));
    const auto length = static_cast<double>(x.size(stretch.axis));
    std::vector<double> positions;
    std::vector<Number> nearest;
    std::vector<Number> within;
    bool same = stretch.size == x.size(stretch.axis);
    for (std::int64_t sample = 0; sample < stretch.size; ++sample) {
      const double at =
          positions.emplace_back(position_of(static_cast<double>(sample), stretch, length, how.alignment));
      nearest.push_back(std::clamp(rounded(at, how.rounding), 0.0, length - 1));
      within.push_back(at >= 0 && at <= length - 1);
      same = same && at == static_cast<double>(sample);
    }
    if (same) continue;
    Shape own(x.rank() - stretch.axis, 1);
    own[0] = stretch.size;
    if (how.alignment == Resampling::Alignment::crop) masks.push_back(call->listed(boolean, own, within));
    if (how.mode == Interpolation::nearest) {
      picked.push_back(stretch.axis);
      picks.push_back(call->listed(int32, own, nearest));
      continue;
    }
    const Taps taps = taps_of(call, x, stretch, positions, how);
    std::int64_t entries = taps.indices.size(0);
    for (const Taps& earlier : waiting) entries *= earlier.indices.size(0);
    if (!waiting.empty() && entries > most_taps) y = combine(call, y, std::exchange(waiting, {}));
    waiting.push_back(taps);
  }
  if (!picks.empty()) y = take(y, picked, picks);
  if (!waiting.empty()) y = combine(call, y, waiting);
  for (const Value& mask : masks) y = where(mask, y, call->filled(y.dtype(), {}, how.outside));
  return back_to(y, x.dtype());
}

Value grid_sample(const Operand& image, const Operand& points, Interpolation mode, Border border,
                  bool align_corners) {
  const Call call("grid_sample", {&image, &points});
  const Value x = call->value_of(image);
  const Value grid = call->value_of(points);
  const int sides = x.rank() - 2;
  if (sides < 1 || sides > 3 || grid.rank() != x.rank() || grid.size(0) != x.size(0) ||
      grid.size(-1) != sides || !is_float(grid.dtype()))
    call->refuse("{} is no grid for {}, or that does not have one to three sides", type_of(grid), type_of(x));
  if (border == Border::wrap) call->refuse("it cannot wrap around");
  // All sides are computed at once, along the grid's last axis.
  constexpr std::int64_t longest = 1 << 24;
  Shape sizes;
  for (int side = sides; side-- > 0;) sizes.push_back(x.size(side + 2));
  if (std::ranges::min(sizes) == 0 || std::ranges::max(sizes) > longest)
    call->refuse("a side has 1 to {} pixels, unlike those of {}", longest, type_of(x));
  const auto of_side = [&](const Value& all, int side) {
    return squeeze(slice(all, -1, sides - 1 - side, sides - side), {-1});
  };
  const Value size = call->listed(fp32, {sides}, sizes);
  const Value unit = cast(unsqueeze(grid, {1}), fp32) + 1;
  const Value position = align_corners ? unit * 0.5 * (size - 1) : (unit * size - 1) * 0.5;
  if (mode == Interpolation::nearest) {
    const Value pixels = index_at(round(position), size, border, align_corners);
    std::vector<Value> indices;
    for (int side = 0; side < sides; ++side) indices.push_back(of_side(pixels, side));
    return take(x, range(2, x.rank()), indices);
  }
  const std::int64_t count = mode == Interpolation::cubic ? 4 : 2;
  Shape entries(x.rank() + 2, 1);
  entries.front() = count_of(Shape(sides, count));
  entries.back() = sides;
  Shape steps;
  for (std::int64_t entry = 0; entry < entries[0]; ++entry)
    for (std::int64_t rest = entry, side = 0; side < sides; ++side, rest /= count)
      steps.push_back(rest % count + 1 - count / 2);
  const Value step = call->listed(fp32, entries, steps);
  const Value indices = index_at(floor(position) + step, size, border, align_corners);
  // A floor that both chains shared would take a launch of its own.
  const Value rest = position % 1;
  const Value distance = abs(where(rest < 0, rest + 1, rest) - step);
  const double slope = Resampling().cubic_slope;
  const Value weights = mode == Interpolation::linear
                            ? 1 - distance
                            : where(distance <= 1, near_cubic(distance, slope), far_cubic(distance, slope));
  std::vector<Taps> axes;
  for (int side = 0; side < sides; ++side)
    axes.push_back({side + 2, of_side(indices, side), of_side(weights, side)});
  return back_to(interpolate(call, x, axes), x.dtype());
}

}  // namespace kiln::graph
