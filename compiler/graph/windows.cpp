// The builder's convolutions and pools.
#include <algorithm>

#include "compiler/graph/builder.h"
#include "compiler/graph/packing.h"
#include "kiln/graph_layers.h"

namespace kiln::graph {
namespace {

using Call = Builder::Call;

/// `window`, with every list filled in and checked.
Window completed(const Call& call, const Value& x, Window window) {
  constexpr std::int64_t largest = 1 << 24;
  if (x.rank() < 3 || x.rank() > 5)
    call->refuse("it needs a batch, channels and one to three sides, not {}", type_of(x));
  const std::size_t sides = x.rank() - 2;
  const auto complete = [&](std::string_view name, Shape& list, std::int64_t usual, std::int64_t least) {
    if (list.empty() && usual >= 0) list.assign(sides, usual);
    if (list.size() != sides || std::ranges::min(list) < least || std::ranges::max(list) > largest)
      call->refuse("the {} needs {} numbers from {} to {}, not [{}]", name, sides, least, largest,
                   fmt::join(list, ","));
  };
  complete("size", window.size, -1, 1);
  complete("stride", window.stride, 1, 1);
  complete("dilation", window.dilation, 1, 1);
  complete("padding", window.before, 0, -largest);
  complete("padding", window.after, 0, -largest);
  call->check(window.size);
  call->check_table(count_of(window.size));
  for (std::size_t side = 0; side < sides; ++side) {
    if ((window.size[side] - 1) * window.dilation[side] > largest)
      call->refuse("a window spans at most {} pixels", largest);
  }
  return window;
}

Geometry geometry_of(const Window& window) {
  return {window.size, window.stride, window.dilation, window.before};
}

Node window_node(const Call& call, Kind kind, DType dtype, const Value& x, std::int64_t channels,
                 const Window& window) {
  const Geometry geometry = geometry_of(window);
  Node node{kind, dtype, {x.size(0), channels}, geometry.numbers()};
  for (int side = 0; side + 2 < x.rank(); ++side) {
    const std::int64_t end = window.before[side] + x.size(side + 2);
    const std::int64_t stride = window.stride[side];
    const std::int64_t room =
        end + window.after[side] - geometry.span(side) + (window.round_up ? stride - 1 : 0);
    if (room < -stride)
      call->refuse("the window is larger than side {} of {} with its padding", side, type_of(x));
    const std::int64_t places = call->trail().quotient(room + stride, stride);
    if (window.round_up) call->trail().most(call->trail().least((places - 1) * stride - end + 1, 1), 0);
    node.shape.push_back(window.round_up && places > 0 && (places - 1) * stride >= end ? places - 1 : places);
  }
  return node;
}

Value channels_first(const Value& x) {
  Shape order = range(0, x.rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return transpose(x, order);
}

Window filter_window(const Call& call, const Value& x, const Value& filter, Window window) {
  if (filter.dtype() != x.dtype() || size_of(x.dtype()) == 1)
    call->refuse("it needs floats, int32 or int64 of one type, not {} and {}", type_of(x), type_of(filter));
  if (filter.rank() != x.rank() || filter.rank() < 2)
    call->refuse("the ranks differ: {} and {}", type_of(x), type_of(filter));
  const Shape shape = filter.shape();
  const Shape size(shape.begin() + 2, shape.end());
  if (!window.size.empty() && window.size != size)
    call->refuse("the filter {} does not have the size [{}]", type_of(filter), fmt::join(window.size, ","));
  window.size = size;
  return completed(call, x, window);
}

void check_bias(const Call& call, const std::optional<Value>& bias, const Value& x, std::int64_t outputs) {
  if (bias && (call->value_of(*bias).shape() != Shape{outputs} || bias->dtype() != x.dtype()))
    call->refuse("the bias must be {}[{}], not {}", kiln::name_of(x.dtype()), outputs, type_of(*bias));
}

/// Whether the windows lie edge to edge, as a vision transformer's patches do.
bool is_tiling(const Window& window) {
  const Shape none(window.size.size());
  return window.stride == window.size && count_of(window.dilation) == 1 && window.before == none &&
         window.after == none && !window.round_up;
}

/// With the pixels of each window as channels, which lie last in memory.
Value patches_of(const Call& call, Value x, const Shape& size) {
  const int sides = x.rank() - 2;
  Shape apart{x.size(0), x.size(1)};
  Shape together{x.size(0)};
  Shape order{0};
  for (int side = 0; side < sides; ++side) {
    const std::int64_t places = together.emplace_back(call->trail().quotient(x.size(side + 2), size[side]));
    x = slice(x, side + 2, 0, places * size[side]);
    apart.insert(apart.end(), {places, size[side]});
    order.push_back(2 + 2 * side);
  }
  for (int part = 0; part <= sides; ++part) order.push_back(1 + 2 * part);
  together.push_back(x.size(1) * count_of(size));
  return channels_first(reshape(transpose(reshape(x, apart), order), together));
}

/// The same convolution, with the taps of the last side as channels. Zeros fill them up to whole vectors.
Value conv_of_rows(const Call& call, const Value& x, const Value& filter, Window window,
                   const std::optional<Value>& bias) {
  constexpr std::int64_t vector = 8;
  const std::int64_t last = x.rank() - 1, channels = x.size(1), real = channels * window.size.back();
  Shape shape(last, 1), places(last, 1);
  shape[0] = (real + vector - 1) / vector * vector;
  places.back() = window_node(call, Kind::conv, x.dtype(), x, 1, window).shape.back();
  Shape own, taps;
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    own.push_back(i < real ? i % channels : channels);
    taps.push_back(i < real ? i / channels : 0);
  }
  const Value channel = call->listed(int32, shape, own), tap = call->listed(int32, shape, taps);
  const Value column = cast(call->coordinates(places, last - 1), int32) * window.stride.back() +
                       (tap * window.dilation.back() - window.before.back());
  window.size.back() = window.stride.back() = window.dilation.back() = 1;
  window.before.back() = window.after.back() = 0;
  return conv(take(x, {1, last}, {channel, where(column < 0, INT32_MAX, column)}),
              take(filter, {1, last}, {channel, tap}), window, bias);
}

/// A sum of floats is left in fp32.
Value pool(const Call& call, Function join, const Value& x, const Window& window) {
  if (x.dtype() == boolean) call->refuse("it needs numbers, not {}", type_of(x));
  const bool widens = join == Function::sum && is_float(x.dtype()) && x.dtype() != fp64;
  Node node = window_node(call, Kind::pool, widens ? fp32 : x.dtype(), x, x.size(1), window);
  if (count_of(x.shape()) == 0) return call->filled(node.dtype, node.shape, identity_of(join, node.dtype));
  node.join = join;
  return call->add(std::move(node), {&x, 1});
}

}  // namespace

Value conv(const Operand& image, const Operand& weights, const Window& given,
           const std::optional<Value>& bias) {
  const Call call("conv", {&image, &weights});
  const Value x = call->value_of(image);
  const Value filter = call->value_of(weights);
  const Window window = filter_window(call, x, filter, given);
  const std::int64_t groups = filter.size(1) == 0 ? 1 : x.size(1) / filter.size(1);
  if (groups == 0 || groups * filter.size(1) != x.size(1) || filter.size(0) % groups != 0)
    call->refuse("the channels of {} do not fall into groups for the filter {}", type_of(x), type_of(filter));
  check_bias(call, bias, x, filter.size(0));
  // Few channels are loaded one by one. A copy that lets TMA load them costs less, unless it is far larger
  // than the result.
  if (groups == 1 && has_few_channels(filter.shape()) && count_of(window.size) > 1 && is_tiling(window)) {
    const Value rows = reshape(filter, {filter.size(0), filter.size(1) * count_of(window.size)});
    return conv(patches_of(call, x, window.size), unsqueeze(rows, range(2, x.rank())), {}, bias);
  }
  constexpr std::int64_t fewest_outputs = 16;
  if (groups == 1 && has_few_channels(filter.shape()) && size_of(x.dtype()) == 2 && window.size.back() > 1 &&
      filter.size(0) >= fewest_outputs && count_of(x.shape()) > 0)
    return conv_of_rows(call, x, filter, window, bias);
  const DType sum = bias && size_of(x.dtype()) == 2 ? fp32 : x.dtype();
  Node node = window_node(call, Kind::conv, sum, x, filter.size(0), window);
  const Value y = count_of(x.shape()) == 0 ? call->filled(sum, node.shape, 0)
                                           : call->add(std::move(node), std::array{x, filter});
  return bias ? cast(y + unsqueeze(cast(*bias, sum), range(1, x.rank() - 1)), x.dtype()) : y;
}

// The pixels of the result fall into `stride` phases, and each phase is a plain convolution with the taps
// that land on it. So one convolution computes all phases as channels, which are then interleaved.
Value conv_transpose(const Operand& image, const Operand& weights, const Window& given,
                     const std::optional<Value>& bias, std::int64_t groups) {
  const Call call("conv_transpose", {&image, &weights});
  const Value x = call->value_of(image);
  Value filter = call->value_of(weights);
  const Window window = filter_window(call, x, filter, given);
  if (groups < 1 || filter.size(0) != x.size(1) || x.size(1) % groups != 0 || x.size(1) == 0)
    call->refuse("the channels of {} do not fall into {} groups for the filter {}", type_of(x), groups,
                 type_of(filter));
  const std::int64_t outputs = filter.size(1);
  check_bias(call, bias, x, groups * outputs);
  call->check(window.stride);
  const int sides = x.rank() - 2;
  Window plain;
  Shape skipped;
  Shape lengths;
  Shape phased{groups, x.size(1) / groups, outputs};
  for (int side = 0; side < sides; ++side) {
    const std::int64_t stride = window.stride[side];
    const std::int64_t span = geometry_of(window).span(side);
    const std::int64_t dilation = stride == 1 ? window.dilation[side] : 1;
    const std::int64_t taps = (span - 1) / (stride * dilation) + 1;
    call->check_table(stride * taps);
    Shape sources;
    for (std::int64_t i = 0; i < stride * taps; ++i) {
      const std::int64_t lands = i / taps + (taps - 1 - i % taps) * stride * dilation;
      sources.push_back(lands % window.dilation[side] == 0
                            ? std::min(lands / window.dilation[side], window.size[side])
                            : window.size[side]);
    }
    Shape shape(sides - side, 1);
    shape[0] = stride * taps;
    filter = take(filter, {side + 2}, {call->listed(int32, shape, sources)});
    phased.insert(phased.end(), {stride, taps});
    lengths.push_back((x.size(side + 2) - 1) * stride + span - window.before[side] - window.after[side]);
    if (lengths.back() < 1) call->refuse("the padding leaves nothing of side {}", side);
    skipped.push_back((window.before[side] % stride + stride) % stride);
    const std::int64_t reach = (taps - 1) * dilation;
    const std::int64_t places = call->trail().quotient(skipped.back() + lengths.back() + stride - 1, stride);
    plain.dilation.push_back(dilation);
    plain.before.push_back(reach - (window.before[side] - skipped.back()) / stride);
    plain.after.push_back(places + reach - plain.before.back() - x.size(side + 2));
  }
  // From [groups, channels, outputs, (phase, tap)...] to [groups, phases..., outputs, channels, taps...].
  Shape order{0};
  Shape shape{groups * count_of(window.stride) * outputs, phased[1]};
  for (int side = 0; side < sides; ++side) order.push_back(3 + 2 * side);
  order.insert(order.end(), {2, 1});
  for (int side = 0; side < sides; ++side) {
    order.push_back(4 + 2 * side);
    shape.push_back(phased[order.back()]);
  }
  std::optional<Value> biases;
  if (bias)
    biases = reshape(expand(reshape(*bias, {groups, 1, outputs}), {count_of(window.stride), 1}), {shape[0]});
  Value y = conv(x, reshape(transpose(reshape(filter, phased), order), shape), plain, biases);
  if (count_of(window.stride) == 1) return y;

  // From [batch, groups, phases..., outputs, places...] to [batch, (place, phase)..., groups, outputs].
  Shape apart{x.size(0), groups};
  Shape together{x.size(0)};
  apart.insert(apart.end(), window.stride.begin(), window.stride.end());
  apart.push_back(outputs);
  order = {0};
  for (int side = 0; side < sides; ++side) {
    apart.push_back(y.size(side + 2));
    together.push_back(y.size(side + 2) * window.stride[side]);
    order.insert(order.end(), {3 + sides + side, 2 + side});
  }
  order.insert(order.end(), {1, 2 + sides});
  together.push_back(groups * outputs);
  y = channels_first(reshape(transpose(reshape(y, apart), order), together));
  for (int side = 0; side < sides; ++side)
    y = slice(y, side + 2, skipped[side], skipped[side] + lengths[side]);
  return y;
}

Value max_pool(const Operand& image, const Window& window) {
  const Call call("max_pool", {&image});
  const Value x = call->value_of(image);
  return pool(call, Function::largest, x, completed(call, x, window));
}

Value sum_pool(const Operand& image, const Window& window) {
  const Call call("sum_pool", {&image});
  const Value x = call->value_of(image);
  return cast(pool(call, Function::sum, x, completed(call, x, window)), x.dtype());
}

Value average_pool(const Operand& image, const Window& given, bool count_padding) {
  const Call call("average_pool", {&image});
  const Value x = call->value_of(image);
  if (!is_float(x.dtype())) call->refuse("it needs floats, not {}", type_of(x));
  const Window window = completed(call, x, given);
  const Value total = pool(call, Function::sum, x, window);
  Value count = call->filled(total.dtype(), {}, 1);
  for (int side = 0; side + 2 < x.rank(); ++side) {
    const std::int64_t first = count_padding ? -window.before[side] : 0;
    const std::int64_t end = x.size(side + 2) + (count_padding ? window.after[side] : 0);
    Shape shape(x.rank() - 2 - side, 1);
    call->check_table(shape[0] = total.size(side + 2));
    if (window.round_up || (!count_padding && (window.before[side] > 0 || window.after[side] > 0)))
      call->trail().fix(x.size(side + 2));
    Shape counts;
    for (std::int64_t place = 0; place < shape[0]; ++place) {
      const auto taps_before = [&](std::int64_t pixel) {
        const std::int64_t distance = pixel + window.before[side] - place * window.stride[side];
        return std::clamp<std::int64_t>((distance + window.dilation[side] - 1) / window.dilation[side], 0,
                                        window.size[side]);
      };
      counts.push_back(std::max<std::int64_t>(taps_before(end) - taps_before(first), 1));
    }
    const bool uniform = !counts.empty() && std::ranges::count(counts, counts[0]) == shape[0];
    count = uniform ? count * counts[0] : count * call->listed(total.dtype(), shape, counts);
  }
  return cast(total / count, x.dtype());
}

}  // namespace kiln::graph
