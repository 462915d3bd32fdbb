#include "compiler/kernels/grouped_gemm.cpp"

#include <algorithm>
#include <cmath>

namespace kiln {
namespace {

double reference(const Element& element) {
  const HostArray& a = element.tensors[0];
  const HostArray& b = element.tensors[1];
  const std::int64_t row = element.at[0];
  std::int64_t end = 0;
  for (std::int64_t g = 0; g < b.size(0); ++g) {
    end += std::max<std::int64_t>(0, std::llround(element.tensors[2](g)));
    if (row >= end) continue;
    double sum = 0;
    for (std::int64_t k = 0; k < a.size(1); ++k) sum += a(row, k) * b(g, k, element.at[1]);
    return sum;
  }
  return NAN;  // A row past the last group is not written, and a new array holds NaN.
}

Kernel make(const Settings& settings) {
  Declaration declaration("grouped_gemm(a[total_rows,k], b[g,k,n], rows[g], c[total_rows,n])");
  declaration.set_types(settings.type("dtype"), {"c"});
  declaration["rows"].dtype = int32;
  declaration["b"].dense = -2;
  declaration.reference = reference;
  declaration.flops = [](const Sizes& sizes) {
    return 2.0 * sizes.at("total_rows") * sizes.at("n") * sizes.at("k");
  };
  return jit(grouped_gemm, declaration);
}

const bool registered = register_stock({
    .name = "grouped_gemm",
    .summary = "c = a b[g] for each group g of rows; the device reads how many rows each has",
    .options = {Family::dtype_option(), {"rows", {"100+0+156"}}},
    .sizes = {{"n", 256}, {"k", 256}, {"g", 3}, {"total_rows", 256}},
    .make = make,
});

}  // namespace
}  // namespace kiln
