#include "compiler/kernels/attention.cpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/jit/former.h"
#include "compiler/stock/options.h"

namespace kiln {
namespace {

double reference(const Attention& attention, double cap, const Element& element) {
  const HostArray& q = element.tensors[0];
  const HostArray& k = element.tensors[1];
  const HostArray& v = element.tensors[2];
  const std::int64_t b = element.at[0];
  const std::int64_t h = element.at[1];
  const std::int64_t m = element.at[2];
  const std::int64_t shared = h / (q.size(1) / k.size(1));
  std::vector<double> query(q.size(3));
  for (std::int64_t d = 0; d < q.size(3); ++d) query[d] = q(b, h, m, d) / std::sqrt(q.size(3));
  double top = std::numeric_limits<double>::lowest();
  double total = 0;
  double sum = 0;
  for (std::int64_t n = 0; n < k.size(2); ++n) {
    const std::int64_t ahead = n - (m + k.size(2) - q.size(2));
    if ((attention.causal && ahead > 0) || (attention.window > 0 && std::abs(ahead) >= attention.window))
      continue;
    double score = 0;
    for (std::int64_t d = 0; d < q.size(3); ++d) score += query[d] * k[{b, shared, n, d}];
    if (cap > 0) score = cap * std::tanh(score / cap);
    const double kept = std::exp(top - std::max(top, score));
    top = std::max(top, score);
    total = total * kept + std::exp(score - top);
    sum = sum * kept + std::exp(score - top) * v(b, shared, n, element.at[3]);
  }
  return total == 0 ? 0 : sum / total;
}

int whole_number(const Settings& settings, const std::string& option) {
  constexpr int widest = 1 << 30;  // A position plus the window must fit int32.
  return static_cast<int>(whole_option("attention", settings, option, widest));
}

Kernel make(const Settings& settings) {
  Attention attention{.causal = settings["causal"] == "on", .window = whole_number(settings, "window")};
  const double cap = whole_number(settings, "softcap");
  if (cap > 0) attention.scores = [cap](const Tile& x, const Attention::Place&) { return soft_cap(x, cap); };
  // Random keys have as many heads and rows as the queries, unless their own are given.
  const auto size = [&](const char* own, const char* of_queries) -> std::string {
    const bool has_file = settings.rank("k") > 0 || settings.rank("v") > 0;
    return settings.sizes.contains(of_queries) && !settings.sizes.contains(own) && !has_file ? of_queries
                                                                                             : own;
  };
  const std::string keys = "[b," + size("kv", "h") + "," + size("t", "s") + ",d]";
  Declaration declaration("attention(q[b,h,s,d], k" + keys + ", v" + keys + ", o[b,h,s,d])");
  declaration.set_types(settings.type("dtype"), {"o"});
  declaration.reference = [=](const Element& element) { return reference(attention, cap, element); };
  declaration.flops = [=](const Sizes& sizes) {
    const std::int64_t s = sizes.at("s");
    const std::int64_t t = sizes.contains("t") ? sizes.at("t") : s;
    const std::int64_t reach = attention.window > 0 ? attention.window : s + t;
    double pairs = 0;
    for (std::int64_t at = t - s; at < t; ++at) {
      const std::int64_t end = std::min(t, at + (attention.causal ? 1 : reach));
      pairs +=
          static_cast<double>(std::max<std::int64_t>(0, end - std::max<std::int64_t>(0, at - reach + 1)));
    }
    return 4 * pairs * sizes.at("b") * sizes.at("h") * sizes.at("d");
  };
  return jit(attention, declaration);
}

const bool registered = register_stock({
    .name = "attention",
    .summary = "o = softmax(q k' / sqrt(d)) v for each head; h / kv heads share their keys and values",
    .options = {Family::dtype_option(), {"causal", {"off", "on"}}, {"window", {"0"}}, {"softcap", {"0"}}},
    .sizes = {{"b", 1}, {"h", 2}, {"s", 256}, {"d", 64}, {"kv", 2}, {"t", 256}},
    .make = make,
});

}  // namespace

void Attention::operator()(In q, In k, In v, Out o) const {
  if (former::is_wanted()) return former::attention(*this, q, k, v, o);
  masked_attention(*this, q, k, v, o);
}

}  // namespace kiln
