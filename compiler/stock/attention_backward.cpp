#include "compiler/kernels/attention_backward.cpp"

#include "compiler/stock/attention_family.h"

namespace kiln {
namespace {

/// Like the kernel, it takes o and lse as they are given.
double reference(const AttentionOptions& options, const Element& element) {
  const HostArray &q = element.tensors[0], &k = element.tensors[1], &v = element.tensors[2];
  const HostArray &o = element.tensors[3], &lse = element.tensors[4], &grad = element.tensors[5];
  const std::int64_t b = element.at[0], d = element.at[3], group = q.size(1) / k.size(1);
  const bool of_query = element.output == 6, of_value = element.output == 8;
  const double norm = 1 / std::sqrt(q.size(3));
  const auto term = [&](std::int64_t h, std::int64_t m, std::int64_t n) -> double {
    if (!options.sees(m + k.size(2) - q.size(2), n) || lse(b, h, m) == -infinity) return 0;
    double score = 0;
    for (std::int64_t i = 0; i < q.size(3); ++i) score += q[{b, h, m, i}] * k[{b, h / group, n, i}];
    score = options.capped(score * norm);
    const double weight = std::exp(score - lse(b, h, m));
    if (of_value) return weight * grad(b, h, m, d);
    double slope = 0;
    for (std::int64_t i = 0; i < v.size(3); ++i)
      slope += grad[{b, h, m, i}] * (v[{b, h / group, n, i}] - o[{b, h, m, i}]);
    if (options.cap > 0) slope *= 1 - std::pow(score / options.cap, 2);
    return weight * slope * norm * (of_query ? k(b, h / group, n, d) : q(b, h, m, d));
  };
  double sum = 0;
  for (std::int64_t n = 0; of_query && n < k.size(2); ++n) sum += term(element.at[1], element.at[2], n);
  for (std::int64_t i = 0; !of_query && i < group * q.size(2); ++i)
    sum += term((element.at[1] * group) + (i / q.size(2)), i % q.size(2), element.at[2]);
  return sum;
}

Kernel make(const Settings& settings) {
  const AttentionOptions options("attention_backward", settings);
  const std::string keys = sizes_of_keys(settings);
  Declaration declaration("attention_backward(q[b,h,s,d], k" + keys + ", v" + keys +
                          ", o[b,h,s,d], lse[b,h,s], grad[b,h,s,d], dq[b,h,s,d], dk" + keys + ", dv" + keys +
                          ")");
  declaration.set_types(settings.type("dtype"), {"o", "dq", "dk", "dv"});
  declaration["lse"].dtype = fp32;
  // About what the forward pass gives for standard normal scores.
  declaration["lse"].example = [](const Sizes& sizes, const Coordinates&) {
    return std::log(sizes.at("s") + 1) + 0.5;
  };
  // The weights and their slopes are both rounded.
  declaration.tolerance = 2 * tolerance_of(settings.type("dtype"));
  declaration.reference = [=](const Element& element) { return reference(options, element); };
  declaration.flops = [=](const Sizes& sizes) { return 5 * flops_of_scores(options, sizes); };
  return jit([=](In q, In k, In v, In o, In lse, In grad, Out dq, Out dk,
                 Out dv) { differentiate(options, options.cap, q, k, v, o, lse, grad, dq, dk, dv); },
             declaration);
}

const bool registered = register_stock({
    .name = "attention_backward",
    .summary = "the gradients of attention's q, k and v, from that of o and from the forward pass's lse",
    .options = {Family::dtype_option(), {"causal", {"off", "on"}}, {"window", {"0"}}, {"softcap", {"0"}}},
    .sizes = {{"b", 1}, {"h", 2}, {"s", 128}, {"d", 64}, {"kv", 2}, {"t", 128}},
    .make = make,
});

}  // namespace
}  // namespace kiln
