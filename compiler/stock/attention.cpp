#include "compiler/kernels/attention.cpp"

#include "compiler/jit/former.h"
#include "compiler/stock/attention_family.h"
#include "compiler/stock/options.h"

namespace kiln {
namespace {

double reference(const AttentionOptions& options, bool scaled, const Element& element) {
  const HostArray &q = element.tensors[0], &k = element.tensors[1], &v = element.tensors[2];
  const auto [b, h, m] = std::array{element.at[0], element.at[1], element.at[2]};
  const auto scale = [&](int i) { return scaled ? number_of(element.arguments.end()[i - 3]) : 1; };
  const std::int64_t shared = h / (q.size(1) / k.size(1));
  const bool is_lse = element.output == 4;
  std::vector<double> query(q.size(3));
  for (std::int64_t d = 0; d < q.size(3); ++d)
    query[d] = q(b, h, m, d) * scale(0) * scale(1) / std::sqrt(q.size(3));
  WeightedMean result;
  for (std::int64_t n = 0; n < k.size(2); ++n) {
    if (!options.sees(m + k.size(2) - q.size(2), n)) continue;
    double score = 0;
    for (std::int64_t d = 0; d < q.size(3); ++d) score += query[d] * k[{b, shared, n, d}];
    result.add(options.capped(score), is_lse ? 0 : v(b, shared, n, element.at[3]));
  }
  return is_lse ? result.log_total() : result.mean() * scale(2);
}

Kernel make(const Settings& settings) {
  const AttentionOptions options("attention", settings);
  const bool has_lse = settings["lse"] == "on", scaled = settings["scales"] == "on";
  const std::string keys = sizes_of_keys(settings);
  Declaration declaration("attention(q[b,h,s,d], k" + keys + ", v" + keys + ", o[b,h,s,d]" +
                          (has_lse ? ", lse[b,h,s]" : "") +
                          (scaled ? ", q_scale=1.0, k_scale=1.0, v_scale=1.0)" : ")"));
  declaration.set_types(settings.type("dtype"), {"o"});
  if (has_lse) declaration["lse"].dtype = fp32;
  if (settings.type("dtype") == e4m3) {
    declaration["o"].dtype = bf16;
    declaration.tolerance = tolerance_of(e4m3) / 2;  // The weights are rounded to it.
  }
  declaration.reference = [=](const Element& element) { return reference(options, scaled, element); };
  declaration.flops = [=](const Sizes& sizes) { return 2 * flops_of_scores(options, sizes); };
  if (!has_lse && !scaled) return jit(static_cast<const Attention&>(options), declaration);
  if (!scaled)
    return jit([=](In q, In k, In v, Out o, Out lse) { masked_attention(options, {}, q, k, v, o, &lse); },
               declaration);
  using Number = const Scalar&;
  if (!has_lse) {
    return jit(
        [=](In q, In k, In v, Out o, Number of_q, Number of_k, Number of_v) {
          masked_attention(options, {cast(of_q, fp32) * of_k, of_v}, q, k, v, o, nullptr);
        },
        declaration);
  }
  return jit(
      [=](In q, In k, In v, Out o, Out lse, Number of_q, Number of_k, Number of_v) {
        masked_attention(options, {cast(of_q, fp32) * of_k, of_v}, q, k, v, o, &lse);
      },
      declaration);
}

const bool registered = register_stock({
    .name = "attention",
    .summary = "o = softmax(q k' / sqrt(d)) v for each head; h / kv heads share their keys and values",
    .options = {{"dtype", {"bf16", "fp16", "fp32", "tf32", "e4m3"}},
                {"causal", {"off", "on"}},
                {"window", {"0"}},
                {"softcap", {"0"}},
                {"lse", {"off", "on"}},
                {"scales", {"off", "on"}}},
    .sizes = {{"b", 1}, {"h", 2}, {"s", 256}, {"d", 64}, {"kv", 2}, {"t", 256}},
    .make = make,
});

}  // namespace

void Attention::operator()(In q, In k, In v, Out o) const {
  if (former::is_wanted()) return former::attention(*this, q, k, v, o);
  masked_attention(*this, {}, q, k, v, o, nullptr);
}

}  // namespace kiln
