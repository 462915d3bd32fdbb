// The suite `everyday`.
#include "tools/bench/everyday.cpp"  // NOLINT(bugprone-suspicious-include)
#include "tools/kiln/bench.h"

namespace kiln::cli {

std::vector<Workload> everyday_workloads() {
  std::vector<Workload> workloads;
  const auto add = [&](auto* function, const Declaration& declaration, const std::string& settings) {
    const auto make = [kernel = jit(function, declaration)](const Settings&) { return kernel; };
    workloads.push_back({.name = declaration.name,
                         .settings = settings,
                         .family = Family{.name = declaration.name, .make = make}});
  };
  Declaration bag("embedding_bag(table, ids: int32, y)");
  bag["ids"].range = {0, 1999999};
  add(gelu_mul, "gelu_mul(x, y)", "x=8192x28672 y=8192x14336");
  add(transposed, "transposed(x, y)", "x=8192x8192 y=8192x8192");
  add(column_sum, "column_sum(x, y)", "x=16384x4096 y=4096");
  add(embedding_bag, bag, "table=2000000x128 ids=16384x32 y=16384x128");
  add(quantize_rows, "quantize_rows(x, q: e4m3, scale: fp32)", "x=16384x7168 q=16384x7168 scale=16384");
  add(norm_linear, "norm_linear(x, gain, w, y)", "x=4096x4096 gain=4096 w=6144x4096 y=4096x6144");
  add(linear_residual, "linear_residual(x, w, bias, residual, y)",
      "x=16384x1024 w=4096x1024 bias=4096 residual=16384x4096 y=16384x4096");
  add(small_mlp, "small_mlp(x, up, down, y)", "x=262144x128 up=512x128 down=128x512 y=262144x128");
  add(linear_logsumexp, "linear_logsumexp(x, w, y: fp32)", "x=4096x2048 w=32768x2048 y=4096");
  add(depthwise, "depthwise(x, w, y)", "x=64x56x56x128 w=3x3x128 y=64x56x56x128");
  add(sgemm, "sgemm(a, b, c)", "a=4096x4096 b=4096x4096 c=4096x4096 dtype=fp32");
  add(biased_attention, "biased_attention(q, k, v, bias, o)",
      "q=8x16x2048x64 k=8x16x2048x64 v=8x16x2048x64 bias=16x2048x2048 o=8x16x2048x64");
  return workloads;
}

}  // namespace kiln::cli
