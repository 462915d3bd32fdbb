#include "compiler/kernels/scaled_gemm.cpp"

#include <array>
#include <cmath>

namespace kiln {
namespace {

struct Format {
  DType element;
  DType scale;
  int per_byte;
  int block;  ///< In elements.

  [[nodiscard]] double value(double stored, std::int64_t k, double factor) const {
    constexpr std::array magnitudes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
    if (per_byte == 2) {
      const auto code = static_cast<unsigned>(stored) >> (k % 2 * 4);
      stored = (code / 8 % 2 == 0 ? 1 : -1) * magnitudes.at(code % 8);
    }
    if (scale == e4m3) return stored * std::abs(factor);
    return factor == 255 ? NAN : std::ldexp(stored, static_cast<int>(factor) - 127);
  }
};

double reference(const Format& format, const Element& element) {
  const auto& tensors = element.tensors;
  const std::int64_t m = element.at[0];
  const std::int64_t n = element.at[1];
  double sum = 0;
  for (std::int64_t k = 0; k < tensors[0].size(1) * format.per_byte; ++k) {
    sum += format.value(tensors[0](m, k / format.per_byte), k, tensors[2](m, k / format.block)) *
           format.value(tensors[1](k / format.per_byte, n), k, tensors[3](k / format.block, n));
  }
  return sum;
}

Kernel make(const Settings& settings) {
  const Format format = settings["format"] == "mxfp8"   ? Format{settings.type("dtype"), uint8, 1, 32}
                        : settings["format"] == "nvfp4" ? Format{uint8, e4m3, 2, 16}
                                                        : Format{uint8, uint8, 2, 32};
  const std::string bytes = format.per_byte == 2 ? "k/2" : "k";
  const std::string blocks = "k/" + std::to_string(format.block);
  Declaration declaration("scaled_gemm(a[m," + bytes + "], b[" + bytes + ",n], a_scale[m," + blocks +
                          "], b_scale[" + blocks + ",n], c[m,n])");
  for (const char* name : {"a", "b"}) {
    Declaration::Parameter& operand = declaration[name];
    Declaration::Parameter& scales = declaration[operand.name + "_scale"];
    operand.dtype = format.element;
    scales.dtype = format.scale;
    operand.dense = scales.dense = operand.name == "a" ? -1 : -2;
    if (format.per_byte == 2) operand.range = {0, 255};
    scales.range = format.scale == e4m3 ? std::pair(1, 4) : std::pair(125, 128);
  }
  declaration["c"].dtype = settings.type("out_dtype");
  declaration.reference = [=](const Element& element) { return reference(format, element); };
  declaration.flops = [](const Sizes& sizes) { return 2.0 * sizes.at("m") * sizes.at("n") * sizes.at("k"); };
  const int block = format.block / format.per_byte;
  return jit(
      [=](In a, In b, In a_scale, In b_scale, Out c) { multiply_scaled(block, a, b, a_scale, b_scale, c); },
      declaration);
}

const bool registered = register_stock({
    .name = "scaled_gemm",
    .summary = "c = (a a_scale) (b b_scale), with a scale for each 16 or 32 along k; needs tcgen05",
    .options = {{"format", {"mxfp8", "nvfp4", "mxfp4"}},
                {"dtype", {"e4m3", "e5m2"}},
                {"out_dtype", {"bf16", "fp16", "fp32"}}},
    .sizes = {{"m", 256}, {"n", 256}, {"k", 512}},
    .make = make,
});

}  // namespace
}  // namespace kiln
