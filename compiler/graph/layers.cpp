// The builder's layers that are made of other operations: group norms, rotations and quantization.
#include "compiler/graph/builder.h"
#include "kiln/graph_layers.h"

namespace kiln::graph {
namespace {

using Call = Builder::Call;

/// A scale or a zero, in a shape that broadcasts to `x`.
Value spread(const Call& call, const Value& parameter, const Value& x, const Quantization& how) {
  if (count_of(call->value_of(parameter).shape()) == 1 && how.block == 0) return reshape(parameter, {});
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

}  // namespace

Value group_norm(const Operand& operand, std::int64_t groups, const Operand& scale, const Operand& bias,
                 double epsilon) {
  const Call call("group_norm", {&operand, &scale, &bias});
  const Value x = call->value_of(operand);
  if (x.rank() < 2 || groups < 1 || x.size(1) % groups != 0)
    call->refuse("the channels of {} do not fall into {} groups", type_of(x), groups);
  Shape shape = x.shape();
  shape[1] /= groups;
  shape.insert(shape.begin() + 1, groups);
  const Value wide = widened(reshape(x, shape));
  const auto channel = [&](const Operand& values) {
    if (call->value_of(values).shape() != Shape{x.size(1)})
      call->refuse("{} does not have an element for each channel of {}", type_of(call->value_of(values)),
                   type_of(x));
    return unsqueeze(reshape(cast(values, wide.dtype()), {groups, shape[2]}), range(2, x.rank()));
  };
  const Shape axes = range(2, wide.rank());
  const Value centred = wide - reduce_mean(wide, axes);
  const Value normal = centred * (1 / sqrt(reduce_mean(centred * centred, axes) + epsilon));
  return reshape(cast(normal * channel(scale) + channel(bias), x.dtype()), x.shape());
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

Value quantize(const Operand& operand, const Quantization& how, DType dtype, int bits) {
  const Call call("quantize", {&operand});
  const Value x = call->value_of(operand);
  if (size_of(dtype) != 1 || dtype == boolean || bits < 2 || bits > 8)
    call->refuse("it gives 2 to 8 bits in int8, uint8, e4m3 or e5m2, not {} in {}", bits,
                 kiln::name_of(dtype));
  const Value scale = spread(call, how.scale, x, how);
  if (!is_float(scale.dtype())) call->refuse("the scale must be a float, not {}", type_of(scale));
  Value y = cast(cast(x, scale.dtype()) / scale, fp32);
  if (!is_float(dtype)) y = round(y);
  if (how.zero) y = y + cast(spread(call, *how.zero, x, how), fp32);
  if (is_float(dtype)) return cast(y, dtype);
  const int lowest = dtype == uint8 ? 0 : -(1 << (bits - 1));
  return cast(where(y > lowest, minimum(y, lowest + (1 << bits) - 1), lowest), dtype);
}

Value dequantize(const Operand& operand, const Quantization& how, std::optional<DType> dtype) {
  const Call call("dequantize", {&operand});
  const Value x = call->value_of(operand);
  Value y = cast(x, fp32);
  if (how.zero && !Builder::is_zero(call->value_of(*how.zero)))
    y = y - cast(spread(call, *how.zero, x, how), fp32);
  return cast(y * cast(spread(call, how.scale, x, how), fp32), dtype.value_or(how.scale.dtype()));
}

Value unpack_bits(const Operand& operand, int bits) {
  const Call call("unpack_bits", {&operand});
  Value bytes = call->value_of(operand);
  if (bytes.dtype() != uint8 || bytes.rank() == 0 || bits < 1 || 8 % bits != 0)
    call->refuse("it takes fields of 1, 2, 4 or 8 bits from a list of uint8, not of {} from {}", bits,
                 type_of(bytes));
  if (bits == 8) return bytes;
  Shape units;
  for (int shift = 0; shift < 8; shift += bits) units.push_back(1 << shift);
  Shape shape = bytes.shape();
  shape.back() *= 8 / bits;
  return reshape((unsqueeze(bytes, {-1}) / call->listed(uint8, {8 / bits}, units)) & ((1 << bits) - 1),
                 shape);
}

}  // namespace kiln::graph
