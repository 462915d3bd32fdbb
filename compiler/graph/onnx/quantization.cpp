// ONNX's quantized operators, and ONNX Runtime's MatMulNBits.
#include "compiler/graph/onnx/operators.h"
#include "compiler/graph/onnx/weights.h"

namespace kiln::graph {
namespace {

Quantization quantization_of(const Site& site) {
  const bool has_axis = count_of(site[1].shape()) != 1 || site.integer("block_size", 0) != 0;
  return {site[1], site.optional(2), has_axis ? site.axis(1) : 0, site.integer("block_size", 0),
          site.is_nibbles(0) ? 4 : 8};
}

Value quantize_linear(const Site& site) {
  const DType dtype = site.has(2) ? site[2].dtype() : site.dtype("output_dtype", uint8);
  if (is_float(dtype) && site.integer("saturate", 1) == 0)
    site.builder.refuse("an 8-bit float always saturates");
  const bool narrow = site.has(2) ? site.is_nibbles(2) : is_nibble_type(site.integer("output_dtype", 0));
  Quantization how = quantization_of(site);
  how.scale = cast(how.scale, site.dtype("precision", how.scale.dtype()));
  how.bits = narrow ? 4 : 8;
  Value y = quantize(site[0], how, dtype);
  if (narrow) site.nibbles.insert(Builder::index_of(y));
  return y;
}

Values dynamic_quantize_linear(const Site& site) {
  const Value x = site[0];
  const Shape axes = range(0, x.rank());
  const Value low = minimum(reshape(reduce_min(x, axes), {}), 0);
  const Value high = maximum(reshape(reduce_max(x, axes), {}), 0);
  const Value scale = where(equal(low, high), 1, (high - low) / 255);
  const Value zero = quantize(-low, {scale}, uint8);
  return {quantize(x, {scale, zero}, uint8), scale, zero};
}

/// Input `input`, if it is a list, along the axis of its tensor that has `after` more after it.
Value along(const Site& site, std::size_t input, int after) {
  if (count_of(site[input].shape()) == 1) return reshape(site[input], {});
  return site[input].rank() == 1 ? unsqueeze(site[input], range(1, after + 1)) : site[input];
}

Value centred(const Site& site, std::size_t input, std::size_t zero, int after) {
  const Value x = cast(site[input], int32);
  return site.has(zero) ? x - cast(along(site, zero, after), int32) : x;
}

/// The result of a QLinear operator, from its integer sums.
Value requantized(const Site& site, const Value& sums, int first_after, int second_after) {
  const auto scale = [&](std::size_t input, int after) { return cast(along(site, input, after), fp32); };
  const Value factor = scale(1, first_after) * scale(4, second_after) / scale(6, 0);
  return quantize(cast(sums, fp32) * factor, {site.builder.filled(fp32, {}, 1), site[7]}, site[7].dtype());
}

Value linear_matmul(const Site& site) {
  if (is_float(site[0].dtype()) || is_float(site[3].dtype())) site.builder.refuse("it needs integers");
  const Value left = centred(site, 0, 2, 1);
  return requantized(site, matmul(left, centred(site, 3, 5, 0)), 1, 0);
}

Value linear_conv(const Site& site) {
  const Value image = centred(site, 0, 2, 0);
  const Value sums = convolution(site, image, centred(site, 3, 5, image.rank() - 1), site.optional(8));
  return requantized(site, sums, 0, image.rank() - 2);
}

Value matmul_n_bits(const Site& site) {
  const std::int64_t depth = site.integer("K");
  const std::int64_t columns = site.integer("N");
  const std::int64_t bits = site.integer("bits", 4);
  const std::int64_t block = site.integer("block_size");
  site.builder.check({depth, columns});
  if ((bits != 2 && bits != 4 && bits != 8) || block < 8 || block % 8 != 0 || block > INT32_MAX)
    site.builder.refuse("it takes 2, 4 or 8 bits in blocks of a multiple of 8, not {} in {}", bits, block);
  if (site.has(4)) site.builder.refuse("it takes no g_idx; reorder the rows of its weights instead");
  const std::int64_t blocks = (depth + block - 1) / block;
  const auto fields = [&](const Value& bytes, std::int64_t count) {
    return slice(unpack_bits(reshape(bytes, {columns, -1}), static_cast<int>(bits)), 1, 0, count);
  };
  Quantization how{reshape(site[2], {columns, blocks}), site.builder.filled(uint8, {}, 1 << (bits - 1)), 1,
                   block, static_cast<int>(bits)};
  if (site.has(3))
    how.zero = site[3].dtype() == uint8 ? fields(site[3], blocks) : reshape(site[3], {columns, blocks});
  const Value y =
      matmul(site[0],
             transpose(dequantize(fields(reshape(site[1], {columns, blocks, block * bits / 8}), depth), how),
                       {1, 0}));
  return site.has(5) ? y + site[5] : y;
}

}  // namespace

void add_quantization(Table& table) {
  table.one("QuantizeLinear", quantize_linear, "axis block_size output_dtype precision saturate");
  table.one(
      "DequantizeLinear",
      [](const Site& site) {
        return dequantize(site[0], quantization_of(site), site.dtype("output_dtype", site[1].dtype()));
      },
      "axis block_size output_dtype");
  table.add("DynamicQuantizeLinear", dynamic_quantize_linear);
  table.one("MatMulInteger", [](const Site& site) {
    const Value left = centred(site, 0, 2, 1);
    return matmul(left, centred(site, 1, 3, 0));
  });
  table.one(
      "ConvInteger",
      [](const Site& site) {
        const Value image = centred(site, 0, 2, 0);
        return convolution(site, image, centred(site, 1, 3, image.rank() - 1), {});
      },
      convolution_attributes);
  table.one("QLinearMatMul", linear_matmul);
  table.one("QLinearConv", linear_conv, convolution_attributes);
  table.one("com.microsoft.MatMulNBits", matmul_n_bits, "K N accuracy_level bits block_size");
}

}  // namespace kiln::graph
