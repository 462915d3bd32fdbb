#include <algorithm>
#include <cmath>

#include "kiln/kiln.h"

namespace kiln {
namespace {

/// An activation, in the language and on the host.
struct Activation {
  std::string name;

  Tile operator()(const Tile& x) const {
    if (name == "relu") return relu(x);
    if (name == "silu") return silu(x);
    return name == "gelu" ? gelu(x) : x;
  }

  [[nodiscard]] double on_host(double x) const {
    if (name == "relu") return x < 0 ? 0 : x;
    if (name == "silu") return x / (1 + std::exp(-x));
    return name == "gelu" ? x * (1 + std::erf(x / std::sqrt(2.0))) / 2 : x;
  }
};

/// `bias` is one `In`, or none.
void gemm(const Activation& activate, In a, In b, Out c, auto... bias) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
    c(m, n) = activate((acc + ... + bias(n)));
  }
}

void batched_gemm(const Activation& activate, In a, In b, Out c, auto... bias) {
  for (auto [g, m, n] : tiles<3>(c)) {
    Tile acc = zeros({g, m, n}, fp32);
    for (auto k : reduction(a.size(2))) acc = mma(a(g, m, k), b(g, k, n), acc);
    c(g, m, n) = activate((acc + ... + bias(n)));
  }
}

double reference(const Activation& activate, const Element& element) {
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
  return activate.on_host(sum);
}

Kernel make(const Settings& settings) {
  const Activation activate{settings["act"]};
  const bool biased = settings["bias"] == "on" || settings.rank("bias") > 0;
  const bool batched =
      settings["batched"] == "on" || settings.sizes.contains("batch") || settings.rank("a") == 3;
  const std::string g = batched ? "batch," : "";

  Declaration declaration("gemm(a[" + g + "m,k], b[" + g + "k,n], " + (biased ? "bias[n], " : "") + "c[" + g +
                          "m,n])");
  declaration.set_types(settings.type("dtype"), {"c"});
  if (settings["out_dtype"] != "same") declaration["c"].dtype = settings.type("out_dtype");
  declaration["b"].dense = -2;
  declaration.reference = [=](const Element& element) { return reference(activate, element); };
  declaration.flops = [=](const Sizes& sizes) {
    return 2.0 * (batched ? sizes.at("batch") : 1) * sizes.at("m") * sizes.at("n") * sizes.at("k");
  };
  declaration.is_gemm = activate.name == "none";

  const auto body = [=](In a, In b, Out c, auto... bias) {
    batched ? batched_gemm(activate, a, b, c, bias...) : gemm(activate, a, b, c, bias...);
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
