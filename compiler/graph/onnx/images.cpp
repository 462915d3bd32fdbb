// ONNX's convolutions, pools and resampling.
#include <algorithm>
#include <cmath>

#include "compiler/graph/onnx/operators.h"

namespace kiln::graph {
namespace {

enum class AutoPad : std::uint8_t { given, valid, same_upper, same_lower };

AutoPad auto_pad(const Site& site) {
  return static_cast<AutoPad>(site.choice("auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER"));
}

Shape sides_of(const Value& x) {
  const Shape shape = x.shape();
  return {shape.begin() + std::min(x.rank(), 2), shape.end()};
}

/// An attribute with `each` numbers for each side of `x`.
Shape side_list(const Site& site, std::string_view name, const Value& x, const Shape& otherwise,
                std::size_t each = 1) {
  constexpr std::int64_t largest = 1 << 24;
  Shape list = site.list(name).value_or(otherwise);
  const std::int64_t least = name.find("pad") == std::string_view::npos ? 1 : 0;
  if (list.size() != each * sides_of(x).size() ||
      std::ranges::any_of(list, [&](std::int64_t n) { return n < least || n > largest; }))
    site.builder.refuse("its {} [{}] do not fit {}", name, fmt::join(list, ","), type_of(x));
  return list;
}

/// With the padding that the attribute `pads` gives.
Window plain_window(const Site& site, const Value& x, const Shape& size) {
  const std::size_t sides = sides_of(x).size();
  const Shape pads =
      auto_pad(site) == AutoPad::given ? side_list(site, "pads", x, Shape(2 * sides), 2) : Shape(2 * sides);
  const auto middle = pads.begin() + static_cast<std::ptrdiff_t>(sides);
  return {side_list(site, "kernel_shape", x, size),
          side_list(site, "strides", x, Shape(sides, 1)),
          side_list(site, "dilations", x, Shape(sides, 1)),
          {pads.begin(), middle},
          {middle, pads.end()}};
}

std::int64_t span_of(const Window& window, std::size_t side) {
  return (window.size[side] - 1) * window.dilation[side] + 1;
}

Window window_of(const Site& site, const Value& x, const Shape& size = {}) {
  Window window = plain_window(site, x, size);
  const AutoPad mode = auto_pad(site);
  window.round_up = site.integer("ceil_mode", 0) != 0 && mode == AutoPad::given;
  const Shape sides = sides_of(x);
  for (std::size_t side = 0; mode >= AutoPad::same_upper && side < sides.size(); ++side) {
    const std::int64_t last =
        site.builder.trail().quotient(sides[side] - 1, window.stride[side]) * window.stride[side];
    const std::int64_t total = site.builder.trail().most(last + span_of(window, side) - sides[side], 0);
    site.builder.trail().fix(total);
    window.before[side] = mode == AutoPad::same_upper ? total / 2 : total - total / 2;
    window.after[side] = total - window.before[side];
  }
  return window;
}

Value conv_transpose_of(const Site& site) {
  const Value x = site[0];
  const Shape sides = sides_of(x);
  Window window = plain_window(site, x, sides_of(site[1]));
  const Shape extra = side_list(site, "output_padding", x, Shape(sides.size()));
  const bool shaped = site.list("output_shape").has_value();
  const Shape wanted = side_list(site, "output_shape", x, Shape(sides.size(), 1));
  for (std::size_t side = 0; side < sides.size(); ++side) {
    if (shaped || auto_pad(site) >= AutoPad::same_upper) {
      const std::int64_t whole =
          (sides[side] - 1) * window.stride[side] + span_of(window, side) + extra[side];
      const std::int64_t total = whole - (shaped ? wanted[side] : sides[side] * window.stride[side]);
      site.builder.trail().fix(total);
      const std::int64_t cut = std::max<std::int64_t>(total, 0);
      window.before[side] = auto_pad(site) == AutoPad::same_upper ? cut / 2 : cut - cut / 2;
      window.after[side] = total - window.before[side];
    }
    window.after[side] -= extra[side];
  }
  return conv_transpose(x, site[1], window, site.optional(2), site.integer("group", 1));
}

/// Where in `x` each of `top` stands: the first tap that equals it.
Value places_of(const Site& site, const Value& x, const Value& top, const Window& window) {
  constexpr std::int64_t most_taps = 1024;
  const std::int64_t taps = count_of(window.size);
  if (taps > most_taps)
    site.builder.refuse("it gives indices for windows of at most {} pixels, not {}", most_taps, taps);
  const int sides = x.rank() - 2;
  // The padding is NaN, which equals nothing, so a NaN of the image goes as infinity.
  const auto ordered = [](const Value& value) {
    return where(equal(value, value), cast(value, fp32), HUGE_VAL);
  };
  Shape before(2);
  Shape after(2);
  for (int side = 0; side < sides; ++side) {
    before.push_back(window.before[side]);
    after.push_back(window.after[side] + window.stride[side]);
  }
  const Value padded = pad(ordered(x), before, after, Border::constant, NAN);
  const Value wanted = ordered(top);
  Value first = site.builder.filled(int64, {}, 0);
  for (std::int64_t tap = taps; tap-- > 0;) {
    Value seen = padded;
    std::int64_t rest = tap;
    for (int side = sides; side-- > 0; rest /= window.size[side]) {
      const std::int64_t start = rest % window.size[side] * window.dilation[side];
      seen =
          slice(seen, side + 2, start, start + top.size(side + 2) * window.stride[side], window.stride[side]);
    }
    first = where(equal(seen, wanted), tap, first);
  }
  const Shape lengths = sides_of(x);
  const auto coordinate = [&](int axis) { return site.builder.coordinates(top.shape(), axis); };
  Value place = (coordinate(0) * x.size(1) + coordinate(1)) * count_of(lengths);
  for (int side = sides; side-- > 0; first = first / window.size[side]) {
    const Value pixel = coordinate(side + 2) * window.stride[side] - window.before[side] +
                        first % window.size[side] * window.dilation[side];
    const auto own = lengths.begin() + side;
    place = place + pixel * count_of(site.integer("storage_order", 0) == 0 ? Shape(own + 1, lengths.end())
                                                                           : Shape(lengths.begin(), own));
  }
  return place;
}

Values max_pool_of(const Site& site) {
  const Window window = window_of(site, site[0]);
  Values results{max_pool(site[0], window)};
  if (site.wants(1)) results.push_back(places_of(site, site[0], results[0], window));
  return results;
}

Value lp_norm(const Site& site, const Value& x, const std::function<Value(const Value&)>& sum) {
  const std::int64_t p = site.integer("p", 2);
  if (p < 1) site.builder.refuse("p must be positive, not {}", p);
  const Value total = sum(pow(abs(x), p));
  return p == 2 ? sqrt(total) : pow(total, 1 / static_cast<double>(p));
}

/// A pool along the channels.
Value local_response(const Site& site, const Value& x) {
  const std::int64_t size = site.integer("size");
  if (x.rank() < 2 || size < 1) site.builder.refuse("it needs channels, and a positive size");
  const Value squares = transpose(reshape(x * x, {x.size(0), x.size(1), count_of(sides_of(x))}), {0, 2, 1});
  const Value sums = sum_pool(squares, {.size = {size}, .before = {(size - 1) / 2}, .after = {size / 2}});
  const Value energy =
      reshape(transpose(sums, {0, 2, 1}), x.shape()) * (site.real("alpha", 1e-4) / static_cast<double>(size));
  return x / pow(energy + site.real("bias", 1), site.real("beta", 0.75));
}

Values causal_conv(const Site& site) {
  const Value x = site[0];
  const std::int64_t dilation = site.integer("dilation", 1);
  if (x.rank() != 3 || site[1].rank() != 3 || site[1].size(1) != 1 || dilation < 1 || dilation > INT32_MAX)
    site.builder.refuse("{} is no filter for each channel of {} at a dilation of {}", type_of(site[1]),
                        type_of(x), dilation);
  const Shape state{x.size(0), x.size(1), (site[1].size(2) - 1) * dilation};
  if (site.has(3) && site[3].shape() != state)
    site.builder.refuse("its state must have the shape [{}], but is {}", fmt::join(state, ","),
                        type_of(site[3]));
  const Value all = concat({site.has(3) ? site[3] : site.builder.filled(x.dtype(), state, 0), x}, 2);
  Value y = conv(all, site[1], {.dilation = {dilation}}, site.optional(2));
  if (site.choice("activation", "none silu swish") > 0) y = cast(silu(widened(y)), x.dtype());
  return {y, slice(all, 2, x.size(2), all.size(2))};
}

/// `scales` or `sizes` has a number for each of `axes`.
std::vector<Stretch> stretches_of(const Site& site, const Shape& axes, const std::vector<Number>& scales,
                                  const Shape& sizes) {
  if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != axes.size())
    site.builder.refuse("it needs either a scale or a size for each of {} axes", axes.size());
  const int policy =
      sizes.empty() ? 0 : site.choice("keep_aspect_ratio_policy", "stretch not_larger not_smaller");
  const auto length = [&](std::size_t i) { return static_cast<double>(site[0].shape()[axes[i]]); };
  std::vector<double> ratios(scales.begin(), scales.end());
  for (std::size_t i = 0; i < sizes.size(); ++i) ratios.push_back(static_cast<double>(sizes[i]) / length(i));
  std::vector<Stretch> stretches;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Stretch& stretch =
        stretches.emplace_back(Stretch{static_cast<int>(axes[i]), sizes.empty() ? 0 : sizes[i]});
    if (!sizes.empty() && policy == 0) continue;
    stretch.scale = policy == 0   ? ratios[i]
                    : policy == 1 ? std::ranges::min(ratios)
                                  : std::ranges::max(ratios);
    // ONNX Runtime multiplies in fp32, where 0.7 of 10 is 7.
    const double size =
        policy == 0 ? static_cast<float>(stretch.scale * length(i)) : stretch.scale * length(i) + 0.5;
    if (!(stretch.scale > 0 && size < INT32_MAX))
      site.builder.refuse("it cannot scale an axis by {}", stretch.scale);
    stretch.size = stretch.scale == 1 ? site[0].shape()[axes[i]] : static_cast<std::int64_t>(size);
  }
  return stretches;
}

/// Upsample, and Resize in opset 10.
Value upsample(const Site& site) {
  const std::vector<Number> scales = site.has(1) ? site.numbers(1) : site.reals("scales");
  const bool shrinks = std::ranges::any_of(scales, [](Number scale) { return scale < 1; });
  return resize(
      site[0], stretches_of(site, range(0, site[0].rank()), scales, {}),
      {site.choice("mode", "nearest linear bilinear") == 0 ? Interpolation::nearest : Interpolation::linear,
       Resampling::Alignment::origins, shrinks ? Resampling::Rounding::up : Resampling::Rounding::down});
}

Value resize_of(const Site& site) {
  if (site.opset < 11) return upsample(site);
  const Resampling how{
      static_cast<Interpolation>(site.choice("mode", "nearest linear cubic")),
      static_cast<Resampling::Alignment>(site.choice(
          "coordinate_transformation_mode",
          "half_pixel pytorch_half_pixel half_pixel_symmetric align_corners asymmetric tf_crop_and_resize")),
      static_cast<Resampling::Rounding>(
          site.choice("nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil")),
      site.real("cubic_coeff_a", -0.75),
      site.integer("antialias", 0) != 0,
      site.integer("exclude_outside", 0) != 0,
      site.real("extrapolation_value", 0)};
  const Shape axes =
      site.builder.resolve(site.list("axes").value_or(range(0, site[0].rank())), site[0].rank());
  std::vector<Stretch> stretches =
      stretches_of(site, axes, site.has(2) ? site.numbers(2) : std::vector<Number>(),
                   site.has(3) ? site.integers(3) : Shape());
  if (how.alignment == Resampling::Alignment::crop) {
    const std::vector<Number> region = site.numbers(1);
    if (region.size() != 2 * axes.size())
      site.builder.refuse("its region needs two numbers for each of {} axes", axes.size());
    for (std::size_t i = 0; i < axes.size(); ++i) {
      stretches[i].from = static_cast<double>(region[i]);
      stretches[i].to = static_cast<double>(region[axes.size() + i]);
    }
  }
  return resize(site[0], stretches, how);
}

Value grid_sample_of(const Site& site) {
  using enum Interpolation;
  const Interpolation mode = std::array{linear, linear, nearest, cubic,
                                        cubic}[site.choice("mode", "linear bilinear nearest cubic bicubic")];
  return grid_sample(site[0], site[1], mode,
                     static_cast<Border>(site.choice("padding_mode", "zeros border reflection")),
                     site.integer("align_corners", 0) != 0);
}

}  // namespace

Value convolution(const Site& site, const Value& x, const Value& filter, const std::optional<Value>& bias) {
  const std::int64_t groups = site.integer("group", 1);
  if (x.rank() < 2 || filter.rank() != x.rank() || groups < 1 || x.size(1) % groups != 0 ||
      x.size(1) / groups != filter.size(1))
    site.builder.refuse("{} is no filter for {} in {} groups", type_of(filter), type_of(x), groups);
  return conv(x, filter, window_of(site, x, sides_of(filter)), bias);
}

void add_images(Table& table) {
  using X = const Value&;
  table.one(
      "Conv", [](const Site& site) { return convolution(site, site[0], site[1], site.optional(2)); },
      convolution_attributes);
  table.one("ConvTranspose", conv_transpose_of,
            "auto_pad dilations group kernel_shape output_padding output_shape pads strides");
  table.add("CausalConvWithState", causal_conv, "activation dilation");
  table.add("MaxPool", max_pool_of, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides");
  table.one(
      "AveragePool",
      [](const Site& site) {
        return average_pool(site[0], window_of(site, site[0]), site.integer("count_include_pad", 0) != 0);
      },
      "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides");
  table.composite(
      "LpPool",
      [](const Site& site, X x) {
        return lp_norm(site, x, [&](X powers) { return sum_pool(powers, window_of(site, x)); });
      },
      "auto_pad ceil_mode dilations kernel_shape p pads strides");
  table.one("GlobalAveragePool",
            [](const Site& site) { return reduce_mean(site[0], range(2, site[0].rank())); });
  table.one("GlobalMaxPool", [](const Site& site) { return reduce_max(site[0], range(2, site[0].rank())); });
  table.composite(
      "GlobalLpPool",
      [](const Site& site, X x) {
        return lp_norm(site, x, [](X powers) { return reduce_sum(powers, range(2, powers.rank())); });
      },
      "p");
  table.composite("LRN", local_response, "alpha beta bias size");
  table.one("Upsample", upsample, "mode scales", 0b10);
  table.one("Resize", resize_of,
            "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
            "keep_aspect_ratio_policy mode nearest_mode",
            0b1110);
  table.one("GridSample", grid_sample_of, "align_corners mode padding_mode");
}

}  // namespace kiln::graph
