// The builder's layers that are made of other operations: group norms, rotations and quantization.
#include <algorithm>
#include <cmath>

#include "compiler/graph/builder.h"
#include "compiler/graph/constant.h"
#include "kiln/graph_layers.h"

namespace kiln::graph {
namespace {

using Call = Builder::Call;

/// A scale or a zero, in a shape that broadcasts to `x`.
Value spread(const Call& call, const Value& parameter, const Value& x, const Quantization& how) {
  if (count_of(call->value_of(parameter).shape()) == 1) return reshape(parameter, {});
  const auto axis = static_cast<int>(call->resolve(how.axis, x.rank()));
  if (how.block == 0 && parameter.shape() == Shape{x.size(axis)})
    return unsqueeze(parameter, range(1, x.rank() - axis));
  Shape blocks = x.shape();
  if (how.block > 0) blocks[axis] = blocks[axis] / how.block + (blocks[axis] % how.block > 0 ? 1 : 0);
  if (how.block <= 0 || parameter.shape() != blocks)
    call->refuse("{} is no scale or zero for axis {} of {} in blocks of {}", type_of(parameter), axis,
                 type_of(x), how.block);
  return gather(parameter, call->coordinates({x.size(axis)}, 0) / how.block, axis);
}

void check_bits(const Call& call, const Quantization& how, DType stored) {
  if (how.bits != 8 && ((how.bits != 2 && how.bits != 4) || (stored != int8 && stored != uint8)))
    call->refuse("{} does not hold numbers of {} bits", kiln::name_of(stored), how.bits);
}

/// Those of `dequantize`, if it makes a matrix of weights.
std::optional<Levels> levels_of(const Value& x, const Quantization& how) {
  const auto constant = [](const Value& value) { return Builder::node_of(value).constant; };
  if (x.rank() != 2 || size_of(x.dtype()) != 1 || x.dtype() == boolean || count_of(x.shape()) == 0 ||
      !constant(x) || !constant(how.scale) || how.scale.dtype() == fp64 || (how.zero && !constant(*how.zero)))
    return std::nullopt;
  // The language unpacks no signed field of 2 bits.
  if (how.bits == 2 && x.dtype() == int8) return std::nullopt;
  Levels levels{.stored = constant(x), .block = x.shape(), .bits = how.bits};
  Shape blocks{1, 1};
  if (count_of(how.scale.shape()) > 1) {
    const int axis = (how.axis + 2) % 2;
    if (how.block > 0) levels.block = {1, 1};
    levels.block[axis] = std::clamp<std::int64_t>(how.block, 1, x.size(axis));
    for (const int d : {0, 1}) blocks[d] = (x.size(d) - 1) / levels.block[d] + 1;
  }
  levels.scale = constant(reshape(how.scale, blocks));
  const std::optional<Number> uniform = how.zero ? Builder::uniform_value(*how.zero) : 0;
  if (uniform && std::abs(*uniform) <= 256 && *uniform == std::floor(*uniform)) {
    levels.offset = static_cast<int>(*uniform);
  } else if (how.zero->shape() == how.scale.shape() && how.zero->dtype() != fp64) {
    levels.zero = constant(reshape(*how.zero, blocks));
  } else {
    return std::nullopt;
  }
  return levels;
}

}  // namespace

Value group_norm(const Operand& operand, std::int64_t groups, const Operand& scale, const Operand& bias,
                 double epsilon) {
  const Call call("group_norm", {&operand, &scale, &bias});
  const Value x = call->value_of(operand);
  if (x.rank() < 2 || groups < 1 || x.size(1) % groups != 0)
    call->refuse("the channels of {} do not fall into {} groups", type_of(x), groups);
  if (!is_float(x.dtype())) call->refuse("it needs floats, not {}", type_of(x));
  Shape shape = x.shape();
  shape[1] /= groups;
  shape.insert(shape.begin() + 1, groups);
  const Value grouped = reshape(x, shape);
  const Value wide = widened(grouped);
  const auto channel = [&](const Operand& values) {
    if (call->value_of(values).shape() != Shape{x.size(1)})
      call->refuse("{} does not have an element for each channel of {}", type_of(call->value_of(values)),
                   type_of(x));
    return unsqueeze(reshape(cast(values, wide.dtype()), {groups, shape[2]}), range(2, x.rank()));
  };
  // One block for each group would leave most of a GPU idle on a large image. So each channel is summed
  // first. Then each launch widens and centres x anew, since a shared step is stored.
  constexpr std::int64_t most_pixels = 1024, most_elements = 16384;
  const auto with_x = [&](Function function, const Value& other) {
    return call->add({Kind::pointwise, wide.dtype(), shape, {}, {{function, wide.dtype(), {0, 1}}}},
                     std::array{grouped, other});
  };
  const std::int64_t pixels = count_of({shape.begin() + 3, shape.end()});
  const bool is_large = pixels >= most_pixels && pixels * shape[2] >= most_elements;
  const auto mean_of = [&](const Value& terms) {
    return is_large ? reduce_mean(reduce_mean(terms, range(3, wide.rank())), {2})
                    : reduce_mean(terms, range(2, wide.rank()));
  };
  const Value mean = mean_of(wide);
  const Value centred = is_large ? with_x(Function::subtract, mean) : wide - mean;
  const Value factor = channel(scale) / sqrt(mean_of(centred * centred) + epsilon);
  return reshape(
      cast((is_large ? with_x(Function::add, -mean) : centred) * factor + channel(bias), x.dtype()),
      x.shape());
}

Value rotary_embedding(const Operand& operand, const Operand& cosines, const Operand& sines,
                       bool interleaved) {
  const Call call("rotary_embedding", {&operand, &cosines, &sines});
  const Value x = call->value_of(operand);
  const Value cos = call->value_of(cosines);
  const Value sin = call->value_of(sines);
  if (x.rank() == 0 || cos.rank() == 0 || cos.shape() != sin.shape() || 2 * cos.size(-1) > x.size(-1))
    call->refuse("{} and {} do not hold angles for {}", type_of(cos), type_of(sin), type_of(x));
  // With the two elements of a pair along an axis of their own, one chain computes both.
  const std::int64_t pairs = cos.size(-1);
  const int side = interleaved ? -1 : -2;
  Shape shape = x.shape();
  shape.back() = pairs;
  shape.insert(shape.end() + side + 1, 2);
  const Value turned = slice(x, -1, 0, 2 * pairs);
  const Value both = reshape(turned, shape);
  const Value first = widened(slice(both, side, 0, 1));
  const Value second = widened(slice(both, side, 1, 2));
  const Value is_first = equal(call->coordinates(shape, std::ssize(shape) + side), 0);
  const Value c = widened(unsqueeze(cos, {side}));
  const Value s = widened(unsqueeze(sin, {side}));
  const Value y = cast(where(is_first, first * c - second * s, first * s + second * c), x.dtype());
  return concat({reshape(y, turned.shape()), slice(x, -1, 2 * pairs, x.size(-1))}, -1);
}

Value quantize(const Operand& operand, const Quantization& how, DType dtype) {
  const Call call("quantize", {&operand});
  const Value x = call->value_of(operand);
  if (size_of(dtype) != 1 || dtype == boolean)
    call->refuse("it gives int8, uint8, e4m3 or e5m2, not {}", kiln::name_of(dtype));
  check_bits(call, how, dtype);
  const Value scale = spread(call, how.scale, x, how);
  if (!is_float(scale.dtype())) call->refuse("the scale must be a float, not {}", type_of(scale));
  Value y = cast(cast(x, scale.dtype()) / scale, fp32);
  if (!is_float(dtype)) y = round(y);
  if (how.zero) y = y + cast(spread(call, *how.zero, x, how), fp32);
  if (is_float(dtype)) return cast(y, dtype);
  const int lowest = dtype == uint8 ? 0 : -(1 << (how.bits - 1));
  return cast(where(y > lowest, minimum(y, lowest + (1 << how.bits) - 1), lowest), dtype);
}

Value dequantize(const Operand& operand, const Quantization& how, std::optional<DType> dtype) {
  const Call call("dequantize", {&operand});
  const Value x = call->value_of(operand);
  check_bits(call, how, x.dtype());
  const int sign = x.dtype() == int8 ? 1 << (how.bits - 1) : 0;
  Value y = cast(how.bits == 8 ? x : ((x & ((1 << how.bits) - 1)) ^ sign) - sign, fp32);
  if (how.zero && Builder::uniform_value(call->value_of(*how.zero)) != 0)
    y = y - cast(spread(call, *how.zero, x, how), fp32);
  y = y * cast(spread(call, how.scale, x, how), fp32);
  y = cast(y, dtype.value_or(how.scale.dtype()));
  const bool suits_product = y.dtype() == fp32 || y.dtype() == fp16 || y.dtype() == bf16;
  std::optional<Levels> levels = suits_product ? levels_of(x, how) : std::nullopt;
  return levels ? call->add(Builder::node_of(y).constant->with_levels(std::move(*levels))) : y;
}

Value unpack_bits(const Operand& operand, int bits) {
  const Call call("unpack_bits", {&operand});
  Value bytes = call->value_of(operand);
  if (bytes.dtype() != uint8 || bytes.rank() == 0 || bits < 1 || 8 % bits != 0)
    call->refuse("it takes fields of 1, 2, 4 or 8 bits from a list of uint8, not of {} from {}", bits,
                 type_of(bytes));
  if (bits == 8) return bytes;
  if (const ConstantPointer known = Builder::node_of(bytes).constant) return call->add(unpacked(known, bits));
  Shape units;
  for (int shift = 0; shift < 8; shift += bits) units.push_back(1 << shift);
  Shape shape = bytes.shape();
  shape.back() *= 8 / bits;
  return reshape((unsqueeze(bytes, {-1}) / call->listed(uint8, {8 / bits}, units)) & ((1 << bits) - 1),
                 shape);
}

}  // namespace kiln::graph
