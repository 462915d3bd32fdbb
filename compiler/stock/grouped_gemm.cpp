#include "compiler/kernels/grouped_gemm.cpp"

#include <algorithm>
#include <cmath>

namespace kiln {
namespace {

double reference(bool scaled, const Element& element) {
  const HostArray& a = element.tensors[0];
  const HostArray& b = element.tensors[1];
  const std::int64_t row = element.at[0];
  std::int64_t end = 0;
  for (std::int64_t g = 0; g < b.size(0); ++g) {
    end += std::max<std::int64_t>(0, std::llround(element.tensors[2](g)));
    if (row >= end) continue;
    double sum = 0;
    for (std::int64_t k = 0; k < a.size(1); ++k) {
      const double scale = scaled ? element.tensors[3](row, k / block) *
                                        element.tensors[4](g, k / block, element.at[1] / block)
                                  : 1;
      sum += a(row, k) * b(g, k, element.at[1]) * scale;
    }
    return sum;
  }
  return NAN;  // A row past the last group is not written, and a new array holds NaN.
}

Kernel make(const Settings& settings) {
  const bool scaled = settings["scales"] == "block";
  const bool is_fp8 = settings.type("dtype") == e4m3;
  if (scaled && !is_fp8) throw UserError("grouped_gemm: scales=block needs dtype=e4m3");
  Declaration declaration(std::string("grouped_gemm(a[total_rows,k], b[g,k,n], rows[g], ") +
                          (scaled ? "a_scale[total_rows,k/128], b_scale[g,k/128,n/128], " : "") +
                          "c[total_rows,n])");
  declaration.set_types(settings.type("dtype"), {"c"});
  if (is_fp8) declaration["c"].dtype = bf16;
  declaration["rows"].dtype = int32;
  declaration["b"].dense = -2;
  declaration.reference = [=](const Element& element) { return reference(scaled, element); };
  declaration.flops = [](const Sizes& sizes) {
    return 2.0 * sizes.at("total_rows") * sizes.at("n") * sizes.at("k");
  };
  if (!scaled) return jit(grouped_gemm, declaration);
  for (const char* name : {"a_scale", "b_scale"}) {
    declaration[name].dtype = fp32;
    declaration[name].dense = -2;
  }
  return jit([](In a, In b, In rows, In a_scale, In b_scale,
                Out c) { multiply_groups(a, b, rows, &a_scale, &b_scale, c); },
             declaration);
}

const bool registered = register_stock({
    .name = "grouped_gemm",
    .summary = "c = a b[g] for each group g of rows; the device reads how many rows each has",
    .options = {{"dtype", {"bf16", "fp16", "fp32", "tf32", "e4m3"}},
                {"rows", {"100+0+156"}},
                {"scales", {"none", "block"}}},
    .sizes = {{"n", 256}, {"k", 256}, {"g", 3}, {"total_rows", 256}},
    .make = make,
});

}  // namespace
}  // namespace kiln
