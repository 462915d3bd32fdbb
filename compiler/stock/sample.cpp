#include "compiler/kernels/sample.cpp"

#include <cmath>
#include <numeric>

#include "compiler/stock/options.h"

namespace kiln {
namespace {

struct Sampling {
  double temperature = 1;
  double top_k = 0;
  double top_p = 1;
};

/// Any token that may be drawn is right. For another, this names the likeliest.
double reference(const Sampling& sampling, const Element& element) {
  const auto logit = [&](std::int64_t token) { return element.tensors[0](element.at[0], token); };
  std::vector<std::int64_t> order(element.tensors[0].size(1));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int64_t token) { return std::pair(-logit(token), token); });
  const double count = sampling.temperature > 0 ? sampling.top_k : 1;
  if (count >= 1) order.resize(std::min(order.size(), static_cast<std::size_t>(count)));
  const auto weight = [&](std::int64_t token) {
    return logit(token) == logit(order[0])
               ? 1
               : std::exp((logit(token) - logit(order[0])) / sampling.temperature);
  };
  double left = 0;
  for (const std::int64_t token : order) left += weight(token) * sampling.top_p * (1 + 1e-5);
  for (const std::int64_t token : order) {
    if (static_cast<double>(token) == element.found && left > 0 && weight(token) > 0) return element.found;
    left -= weight(token);
  }
  return static_cast<double>(order[0]);
}

Kernel make(const Settings& settings) {
  const Sampling given{real_option("sample", settings, "temperature", 0, 1e30),
                       static_cast<double>(whole_option("sample", settings, "top_k", INT32_MAX)),
                       real_option("sample", settings, "top_p", 0, 1)};
  const std::int64_t seed = whole_option("sample", settings, "seed", INT64_MAX);
  const bool takes_scalars = settings["scalars"] == "on";
  Declaration declaration(
      takes_scalars ? "sample(logits[rows,vocab], token: int32[rows], temperature, top_k, top_p, seed)"
                    : "sample(logits[rows,vocab], token: int32[rows])");
  declaration["logits"].dtype = settings.type("dtype");
  declaration.tolerance = 0;
  if (!takes_scalars) {
    declaration.reference = [=](const Element& element) { return reference(given, element); };
    return jit(
        [=](In logits, Out token) {
          draw_tokens(logits, token, given.temperature, given.top_k, given.top_p, seed);
        },
        declaration);
  }
  const std::array defaults{given.temperature, given.top_k, given.top_p, static_cast<double>(seed)};
  for (std::size_t i = 0; i < defaults.size(); ++i) declaration.parameters[2 + i].value = defaults.at(i);
  declaration.reference = [](const Element& element) {
    const auto number = [&](std::size_t i) { return number_of(element.arguments[i]); };
    return reference({number(2), number(3), number(4)}, element);
  };
  return jit(::sample, declaration);
}

const bool registered = register_stock({
    .name = "sample",
    .summary = "token = a draw from the softmax of each row of logits, among its top_k and then its top_p",
    .options = {Family::dtype_option(),
                {"temperature", {"1"}},
                {"top_k", {"0"}},
                {"top_p", {"1"}},
                {"seed", {"0"}},
                {"scalars", {"off", "on"}}},
    .sizes = {{"rows", 8}, {"vocab", 8192}},
    .make = make,
});

}  // namespace
}  // namespace kiln
