#include "compiler/kernels/gated_delta.cpp"

#include <cmath>

#include "compiler/stock/options.h"

namespace kiln {
namespace {

/// Each column of the state follows the rule by itself.
double reference(bool has_first, const Element& element) {
  const HostArray &q = element.tensors[0], &k = element.tensors[1], &v = element.tensors[2];
  const bool is_state = element.output == std::ssize(element.arguments) - 1;
  const std::int64_t b = element.at[0], h = element.at[is_state ? 1 : 2], e = element.at[3];
  std::vector<double> column(q.size(3)), key(q.size(3));
  for (std::int64_t d = 0; has_first && d < q.size(3); ++d) column[d] = element.tensors[5](b, h, d, e);
  for (std::int64_t t = 0; t < (is_state ? q.size(1) : element.at[1] + 1); ++t) {
    const double decay = std::exp(element.tensors[3](b, t, h));
    double error = v(b, t, h, e);
    for (std::int64_t d = 0; d < q.size(3); ++d) {
      key[d] = k[{b, t, h, d}];
      column[d] *= decay;
      error -= column[d] * key[d];
    }
    error *= element.tensors[4](b, t, h);
    for (std::int64_t d = 0; d < q.size(3); ++d) column[d] += key[d] * error;
  }
  if (is_state) return column[element.at[2]];
  double sum = 0;
  for (std::int64_t d = 0; d < q.size(3); ++d) sum += column[d] * q(b, element.at[1], h, d);
  return sum;
}

Kernel make(const Settings& settings) {
  const bool has_first = settings["first_state"] == "on" || settings.rank("first") > 0;
  Declaration declaration(
      std::string("gated_delta(q[b,s,h,d], k[b,s,h,d], v[b,s,h,d], g[b,s,h], beta[b,s,h], ") +
      (has_first ? "first[b,h,d,d], " : "") + "o[b,s,h,d], state[b,h,d,d])");
  declaration.set_types(settings.type("dtype"), {"o"});
  for (const char* name : {"g", "beta", has_first ? "first" : "g", "state"}) declaration[name].dtype = fp32;
  // The rule is stable for keys of about unit length.
  declaration["k"].example = [](const Sizes& sizes, const Coordinates& at) {
    return ((2 * example_fraction(at)) - 1) * std::sqrt(3.0 / static_cast<double>(sizes.at("d")));
  };
  declaration["g"].example = [](const Sizes&, const Coordinates& at) {
    return -0.05 * example_fraction(at, 1);
  };
  declaration["beta"].example = [](const Sizes&, const Coordinates& at) { return example_fraction(at, 2); };
  // Each chunk rounds the state and three of its products.
  declaration.tolerance = 2 * tolerance_of(settings.type("dtype"));
  declaration.reference = [=](const Element& element) { return reference(has_first, element); };
  declaration.flops = [](const Sizes& sizes) {
    return 6.0 * sizes.at("b") * sizes.at("s") * sizes.at("h") * sizes.at("d") * sizes.at("d");
  };
  if (!has_first) return jit(gated_delta, declaration);
  return jit([](In q, In k, In v, In g, In beta, In first, Out o,
                Out state) { delta_rule(q, k, v, g, beta, &first, o, state); },
             declaration);
}

const bool registered = register_stock({
    .name = "gated_delta",
    .summary = "for each token: S = exp(g) S; S += beta k (v - S'k)'; o = S'q. state is the last S",
    .options = {Family::dtype_option(), {"first_state", {"off", "on"}}},
    .sizes = {{"b", 1}, {"h", 2}, {"s", 128}, {"d", 64}},
    .make = make,
});

}  // namespace
}  // namespace kiln
