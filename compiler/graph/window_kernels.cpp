// Convolutions and pools. A tile has pixels of the result by channels, and loads each tap from the image
// itself.
#include <algorithm>

#include "compiler/graph/binder.h"
#include "compiler/graph/packing.h"
#include "compiler/graph/writer.h"
#include "kiln/im2col.h"

namespace kiln::graph {
namespace {

using Form = Recipe::Form;

/// With dimension `axis` cut into this many groups.
View in_groups(View view, std::int64_t axis, std::int64_t groups) {
  view.sizes[axis] /= groups;
  view.sizes.insert(view.sizes.begin() + axis, groups);
  view.strides.insert(view.strides.begin() + axis, view.strides[axis] * view.sizes[axis + 1]);
  return view;
}

bool is_centred(const Geometry& window, const View& image, const Shape& places) {
  constexpr std::int64_t largest = 1 << 14;
  if (window.size.size() != 2 || std::ranges::max(window.numbers()) > largest) return false;
  return std::ranges::all_of(range(0, 2), [&](std::int64_t side) {
    const std::int64_t room = image.sizes[side + 1] + 2 * window.padding[side] - window.span(side);
    return window.padding[side] >= 0 && room >= 0 && room / window.stride[side] + 1 == places[side];
  });
}

/// Whether its taps are few and close enough to be written out one by one.
bool is_stencil(const Geometry& window) {
  constexpr std::int64_t most_taps = 49;
  constexpr std::int64_t widest_step = 3;
  return count_of(window.size) <= most_taps && std::ranges::max(window.stride) <= widest_step &&
         std::ranges::max(window.dilation) <= widest_step;
}

/// The pixels of a tile's windows.
class Taps {
 public:
  using Visit = std::function<void(const std::vector<Tile>&)>;

  Taps(const Writer& writer, const Axis& m)
      : window_(Geometry::of(writer.recipe.geometry)), corner_(window_.size.size()) {
    const Recipe& recipe = writer.recipe;
    if (recipe.centred) {
      const auto pair = [](const Shape& both) {
        return std::array{static_cast<int>(both[0]), static_cast<int>(both[1])};
      };
      patches_ =
          im2col(writer.input(0), m,
                 {pair(window_.size), pair(window_.stride), pair(window_.padding), pair(window_.dilation)});
      return;
    }
    image_ = m;
    for (int side = sides(); side-- > 0;) {
      const Scalar places(writer.position(recipe.own - sides() + side));
      corner_[side] = image_ % places * window_.stride[side] - window_.padding[side];
      image_ = image_ / places;
    }
  }

  [[nodiscard]] int sides() const { return static_cast<int>(window_.size.size()); }
  [[nodiscard]] std::int64_t count() const { return count_of(window_.size); }

  /// Runs `visit` in a loop over each side.
  void for_each(const Visit& visit, std::vector<Tile> tap = {}) const {
    if (std::ssize(tap) == sides()) return visit(tap);
    for (const auto i : each(window_.size[tap.size()])) {
      tap.emplace_back(i);
      for_each(visit, tap);
    }
  }

  [[nodiscard]] Tile number_of(const std::vector<Tile>& tap) const {
    Tile number = tap[0];
    for (int side = 1; side < sides(); ++side) number = number * window_.size[side] + tap[side];
    return number;
  }

  [[nodiscard]] std::vector<Tile> tap_of(Tile number) const {
    std::vector<Tile> tap(sides());
    for (int side = sides(); side-- > 1; number = number / window_.size[side])
      tap[side] = number % window_.size[side];
    tap[0] = number;
    return tap;
  }

  [[nodiscard]] Tile load(const In& images, const std::vector<Tile>& tap, const Indices& channels) const {
    if (patches_) return (*patches_)(tap[0], tap[1], channels[0]);
    Indices at{image_};
    for (int side = 0; side < sides(); ++side)
      at.emplace_back(corner_[side] + tap[side] * window_.dilation[side]);
    for (const kiln::Operand& channel : channels) at.push_back(channel);
    return element(images, at);
  }

 private:
  Geometry window_;
  std::optional<Patches> patches_;
  Tile image_;
  std::vector<Tile> corner_;
};

/// `group` is empty, or has the tile's one group.
Tile multiply(const Writer& writer, const Taps& taps, const Indices& group, const Axis& m, const Axis& n) {
  Tile total = zeros({m, n}, fp32);
  const auto add = [&](const std::vector<Tile>& tap, const kiln::Operand& channel, const Indices& weight) {
    total = mma(taps.load(writer.input(0), tap, with(group, channel)),
                transpose(element(writer.input(1), weight)), total);
  };
  if (const int few = writer.recipe.depth; few > 0) {
    for (const auto i : reduction(taps.count() * few, "c"))
      add(taps.tap_of(i / few), i % few, with(with(group, n), i));
  } else {
    taps.for_each([&](const std::vector<Tile>& tap) {
      for (const auto c : reduction(writer.input(0).size(-1), "c"))
        add(tap, c, with(with(with(group, n), taps.number_of(tap)), c));
    });
  }
  return total;
}

/// The images, with the identity of a pool's function outside them.
In padded_images(const Writer& writer) {
  const DType dtype = writer.input(0).dtype();
  const long double outside = identity_of(writer.recipe.join.value_or(Function::sum), dtype);
  return is_float(dtype) ? writer.input(0).fill(static_cast<double>(outside))
                         : writer.input(0).fill(static_cast<std::int64_t>(outside));
}

Tile join_taps(const Writer& writer, const Taps& taps, const Axis& m, const Axis& n) {
  const Recipe& recipe = writer.recipe;
  const DType dtype = writer.input(0).dtype();
  const Function join = recipe.join.value_or(Function::sum);
  Tile total = identity(join, dtype, std::array{m, n});
  if (recipe.join) {
    const In images = padded_images(writer);
    taps.for_each(
        [&](const auto& tap) { total = compute({join, dtype}, {total, taps.load(images, tap, {n})}); });
    return total;
  }
  const In filter = writer.input(1);
  taps.for_each([&](const auto& tap) {
    if (!recipe.grouped) {
      total += taps.load(writer.input(0), tap, {n}) * filter(n, taps.number_of(tap), 0);
      return;
    }
    const Tile channels = filter.size(2);
    const Tile first = n / (filter.size(0) / (writer.input(0).size(-1) / channels)) * channels;
    for (const auto c : each(channels))
      total += taps.load(writer.input(0), tap, {first + c}) * filter(n, taps.number_of(tap), c);
  });
  return total;
}

}  // namespace

void bind_window(Binder& binder, DType precision) {
  auto& [task, buffers, slots, views, recipe, arguments] = binder;
  const Node& node = *task.node;
  const auto rank = std::ssize(node.shape);
  const bool convolves = node.kind == Kind::conv;
  const Shape filter = convolves ? slots[1].view.sizes : Shape();
  const bool matrix = convolves && is_matrix_conv(slots[0].view.sizes, filter, slots[1].dtype);
  const std::int64_t groups = convolves ? slots[0].view.sizes[1] / filter[1] : 1;
  recipe.form = matrix ? Form::conv : Form::window;
  recipe.grouped = matrix ? groups > 1 : convolves && (filter[1] > 1 || filter[0] > groups);
  Geometry window = Geometry::of(node.numbers);
  const bool stencil = !matrix && !recipe.grouped && is_stencil(window);
  if (stencil) recipe.form = Form::stencil;
  if (matrix && precision == tf32 && slots[1].dtype == fp32) slots[0].dtype = slots[1].dtype = tf32;
  const auto cut = [&](const View& view, std::int64_t axis) {
    return matrix && groups > 1 ? in_groups(view, axis, groups) : view;
  };

  for (std::size_t i = 0; i < slots.size(); ++i) {
    const View whole = i < node.own_operands() ? View{.offset = slots[i].view.offset} : slots[i].view;
    views.push_back(cut(whole.broadcast_to(node.shape).permuted(pixels_first(rank)), rank - 1));
  }
  std::vector<Shape> parts{range(0, rank - 1), {rank - 1}};
  if (matrix && groups > 1) parts.push_back({rank});
  if (!stencil) regroup(views, parts);

  Shape places(node.shape.begin() + 2, node.shape.end());
  View image = slots[0].view.permuted(pixels_first(rank));
  if (places.size() == 1 && !stencil) {
    // As an image of one row, it can go by TMA.
    image = in_groups(image, 1, 1);
    for (Shape* numbers : {&window.size, &window.stride, &window.dilation, &places})
      numbers->insert(numbers->begin(), 1);
    window.padding.insert(window.padding.begin(), 0);
  }
  recipe.geometry = window.numbers();
  recipe.centred = matrix && groups == 1 && is_centred(window, image, places);
  binder.add_tensor(0, Access::in, {}, cut(image, std::ssize(image.sizes) - 1));
  if (convolves) {
    const Shape& strides = slots[1].view.strides;
    View weights{{filter[0], count_of(window.size), filter[1]}, {strides[0], strides.back(), strides[1]}};
    if (matrix && has_few_channels(filter)) {
      recipe.depth = static_cast<int>(filter[1]);
      weights = {{filter[0], count_of(window.size) * filter[1]}, {strides[0], 1}};
    }
    binder.add_tensor(1, Access::in, {}, cut(weights, 0));
  }
  for (const std::int64_t count : stencil ? Shape() : places)
    binder.add_scalar({.kind = Argument::Kind::integer, .integer = count});
  recipe.own = static_cast<int>(recipe.parameters.size());
  binder.add_rest(node.own_operands());
}

void write_stencil(const Writer& writer) {
  const Recipe& recipe = writer.recipe;
  const Geometry window = Geometry::of(recipe.geometry);
  const In images = padded_images(writer);
  const auto body = [&](const Axis& image, std::initializer_list<Axis> pixels, const Axis& n) {
    Tile total;
    for (std::int64_t tap = 0; tap < count_of(window.size); ++tap) {
      Indices at{image};
      std::int64_t later = count_of(window.size);
      for (std::size_t side = 0; side < pixels.size(); ++side) {
        later /= window.size[side];
        const std::int64_t shift =
            (tap / later % window.size[side] * window.dilation[side]) - window.padding[side];
        at.emplace_back(pixels.begin()[side] * window.stride[side] + shift);
      }
      Tile term = element(images, with(at, n));
      if (!recipe.join) term *= writer.input(1)(n, tap, 0);
      total = tap == 0 ? term : compute({recipe.join.value_or(Function::sum), images.dtype()}, {total, term});
    }
    Indices at{image};
    at.insert(at.end(), pixels.begin(), pixels.end());
    writer.finish(with(at, n), cast(total, wide(images.dtype())));
  };
  if (recipe.rank == 3) {
    for (const auto [b, s, n] : tiles(each(writer.size(0)), writer.size(1), writer.size(2))) body(b, {s}, n);
  } else if (recipe.rank == 4) {
    for (const auto [b, r, s, n] :
         tiles(each(writer.size(0)), writer.size(1), writer.size(2), writer.size(3)))
      body(b, {r, s}, n);
  } else {
    for (const auto [b, q, r, s, n] :
         tiles(each(writer.size(0)), each(writer.size(1)), writer.size(2), writer.size(3), writer.size(4)))
      body(b, {q, r, s}, n);
  }
}

void write_window(const Writer& writer) {
  const Recipe& recipe = writer.recipe;
  const bool has_group = recipe.form == Form::conv && recipe.grouped;
  // The pixels are one dimension, unless the strides of the result or of the epilogue's operands forbid it.
  const int parts = recipe.rank - (has_group ? 2 : 1);
  const auto body = [&](const Indices& group, const Axis& m, const Axis& n) {
    const Taps taps(writer, m);
    const Tile total =
        recipe.form == Form::conv ? multiply(writer, taps, group, m, n) : join_taps(writer, taps, m, n);
    Indices at = writer.unflattened(m, parts);
    if (has_group) at.push_back(group[0]);
    writer.finish(with(at, n), total);
  };
  Tile pixels = writer.size(0);
  for (int d = 1; d < parts; ++d) pixels *= writer.size(d);
  const Tile channels = writer.size(recipe.rank - 1);
  if (has_group) {
    for (const auto [g, m, n] : tiles(each(writer.size(parts)), pixels, channels)) body({g}, m, n);
  } else {
    for (const auto [m, n] : tiles(pixels, channels)) body({}, m, n);
  }
}

}  // namespace kiln::graph
