#include "compiler/kernels/fp8_gemm.cpp"

namespace kiln {
namespace {

double reference(Scales scales, const Element& element) {
  const HostArray& a = element.tensors[0];
  const HostArray& a_scale = element.tensors[2];
  const HostArray& b_scale = element.tensors[3];
  const std::int64_t m = element.at[0];
  const std::int64_t n = element.at[1];
  double sum = 0;
  for (std::int64_t k = 0; k < a.size(1); ++k) {
    const double scale = scales == Scales::block ? a_scale(m, k / block) * b_scale(k / block, n / block) : 1;
    sum += a(m, k) * element.tensors[1](k, n) * scale;
  }
  if (scales == Scales::block) return sum;
  return sum * (scales == Scales::row ? a_scale(m) * b_scale(n) : a_scale(0) * b_scale(0));
}

Kernel make(const Settings& settings) {
  const Scales scales = settings["scales"] == "tensor" ? Scales::tensor
                        : settings["scales"] == "row"  ? Scales::row
                                                       : Scales::block;
  const bool promoted = settings["accumulate"] == "promoted";
  const std::string sizes = scales == Scales::tensor ? "a_scale: fp32[1], b_scale: fp32[1]"
                            : scales == Scales::row  ? "a_scale: fp32[m], b_scale: fp32[n]"
                                                     : "a_scale: fp32[m,k/128], b_scale: fp32[k/128,n/128]";
  Declaration declaration("fp8_gemm(a[m,k], b[k,n], " + sizes + ", c[m,n])");
  declaration["a"].dtype = settings.type("dtype");
  declaration["b"].dtype = settings.type(settings["b_dtype"] == "same" ? "dtype" : "b_dtype");
  declaration["c"].dtype = settings.type("out_dtype");
  declaration["b"].dense = -2;
  if (scales == Scales::block) declaration["a_scale"].dense = declaration["b_scale"].dense = -2;
  declaration.reference = [=](const Element& element) { return reference(scales, element); };
  declaration.flops = [](const Sizes& sizes) { return 2.0 * sizes.at("m") * sizes.at("n") * sizes.at("k"); };
  return jit([=](In a, In b, In a_scale, In b_scale,
                 Out c) { multiply_fp8(scales, promoted, a, b, a_scale, b_scale, c); },
             declaration);
}

const bool registered = register_stock({
    .name = "fp8_gemm",
    .summary = "c = (a a_scale) (b b_scale), with a scale for each tensor, row or block of 128",
    .options = {{"dtype", {"e4m3", "e5m2"}},
                {"b_dtype", {"same", "e4m3", "e5m2"}},
                {"out_dtype", {"bf16", "fp16", "fp32"}},
                {"scales", {"tensor", "row", "block"}},
                {"accumulate", {"fast", "promoted"}}},
    .sizes = {{"m", 256}, {"n", 256}, {"k", 256}},
    .make = make,
});

}  // namespace
}  // namespace kiln
