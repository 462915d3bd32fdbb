#include "compiler/kernels/moe.cpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/stock/options.h"

namespace kiln {
namespace {

double reference(int top, const Element& element) {
  const HostArray &x = element.tensors[0], &logits = element.tensors[1];
  const HostArray &gate = element.tensors[2], &up = element.tensors[3], &down = element.tensors[4];
  const std::int64_t t = element.at[0];
  std::vector<std::int64_t> experts(logits.size(1));
  std::iota(experts.begin(), experts.end(), 0);
  if (std::ranges::any_of(experts, [&](std::int64_t e) { return std::isnan(logits(t, e)); })) return NAN;
  std::ranges::sort(experts, {}, [&](std::int64_t e) { return std::pair(-logits(t, e), e); });
  experts.resize(top);
  std::vector<double> token(x.size(1));
  for (std::int64_t k = 0; k < x.size(1); ++k) token[k] = x(t, k);
  double total = 0, sum = 0;
  for (const std::int64_t e : experts) {
    const double odds = std::exp(logits(t, e) - logits(t, experts[0]));
    total += odds;
    for (std::int64_t n = 0; n < gate.size(1); ++n) {
      double gated = 0, raised = 0;
      for (std::int64_t k = 0; k < x.size(1); ++k)
        gated += token[k] * gate[{e, n, k}], raised += token[k] * up[{e, n, k}];
      sum += odds * gated / (1 + std::exp(-gated)) * raised * down(e, element.at[1], n);
    }
  }
  return sum / total;
}

Kernel make(const Settings& settings) {
  const int top = static_cast<int>(whole_option("moe", settings, "top", 1024));
  if (top == 0) throw UserError("moe: top must be at least 1");
  Declaration declaration(
      "moe(x[tokens,hidden], logits[tokens,experts], gate[experts,inter,hidden], up[experts,inter,hidden], "
      "down[experts,hidden,inter], y[tokens,hidden])");
  declaration.set_types(settings.type("dtype"), {"y"});
  declaration["logits"].dtype = fp32;
  // With standard normal weights, the results would otherwise overflow fp16.
  declaration["x"].example = [](const Sizes& sizes, const Coordinates& at) {
    return ((2 * example_fraction(at)) - 1) * std::sqrt(3.0 / static_cast<double>(sizes.at("hidden")));
  };
  // The hidden layer and each expert's result are rounded too.
  declaration.tolerance = 2 * tolerance_of(settings.type("dtype"));
  declaration.reference = [=](const Element& element) { return reference(top, element); };
  declaration.flops = [=](const Sizes& sizes) {
    return 6.0 * top * sizes.at("tokens") * sizes.at("hidden") * sizes.at("inter");
  };
  return jit([=](In x, In logits, In gate, In up, In down,
                 Out y) { mix_experts(top, x, logits, gate, up, down, y); },
             declaration);
}

const bool registered = register_stock({
    .name = "moe",
    .summary = "y = the SwiGLU layers of each token's top experts, weighed by the softmax of their logits",
    .options = {Family::dtype_option(), {"top", {"8"}}},
    .sizes = {{"tokens", 16}, {"experts", 12}, {"hidden", 64}, {"inter", 32}},
    .make = make,
});

}  // namespace
}  // namespace kiln
