#include "compiler/kernels/gemm.cpp"

#include <cmath>

namespace kiln {
namespace {

double activate_on_host(const std::string& act, double x) {
  if (act == "relu") return x < 0 ? 0 : x;
  if (act == "silu") return x / (1 + std::exp(-x));
  return act == "gelu" ? x * (1 + std::erf(x / std::sqrt(2.0))) / 2 : x;
}

double reference(const std::string& act, const Element& element) {
  const HostArray& a = element.tensors[0];
  const HostArray& b = element.tensors[1];
  const int column = a.tensor().rank - 1;
  Coordinates in_a = element.at;
  Coordinates in_b = element.at;
  double sum = element.output == 3 ? element.tensors[2](element.at[column]) : 0;
  for (std::int64_t k = 0; k < a.size(column); ++k) {
    in_a[column] = in_b[column - 1] = k;
    sum += a[in_a] * b[in_b];
  }
  return activate_on_host(act, sum);
}

Kernel make(const Settings& settings) {
  const std::string& act = settings["act"];
  const bool biased = settings["bias"] == "on" || settings.rank("bias") > 0;
  const bool batched =
      settings["batched"] == "on" || settings.sizes.contains("batch") || settings.rank("a") == 3;
  const std::string g = batched ? "batch," : "";

  Declaration declaration("gemm(a[" + g + "m,k], b[" + g + "k,n], " + (biased ? "bias[n], " : "") + "c[" + g +
                          "m,n])");
  declaration.set_types(settings.type("dtype"), {"c"});
  if (settings["out_dtype"] != "same") declaration["c"].dtype = settings.type("out_dtype");
  declaration["b"].dense = -2;
  declaration.reference = [=](const Element& element) { return reference(act, element); };
  declaration.flops = [=](const Sizes& sizes) {
    return 2.0 * (batched ? sizes.at("batch") : 1) * sizes.at("m") * sizes.at("n") * sizes.at("k");
  };
  declaration.is_gemm = act == "none";

  const auto body = [=](In a, In b, Out c, auto... bias) {
    batched ? batched_linear(act, a, b, c, bias...) : linear(act, a, b, c, bias...);
  };
  if (biased) return jit([=](In a, In b, In bias, Out c) { body(a, b, c, bias); }, declaration);
  return jit([=](In a, In b, Out c) { body(a, b, c); }, declaration);
}

const bool registered = register_stock({
    .name = "gemm",
    .summary = "c = act(a b + bias), summed in fp32",
    .options = {Family::dtype_option(),
                {"out_dtype", {"same", "bf16", "fp16", "fp32"}},
                {"act", {"none", "relu", "silu", "gelu"}},
                {"bias", {"off", "on"}},
                {"batched", {"off", "on"}}},
    .sizes = {{"m", 256}, {"n", 256}, {"k", 256}, {"batch", 2}},
    .make = make,
});

}  // namespace
}  // namespace kiln
