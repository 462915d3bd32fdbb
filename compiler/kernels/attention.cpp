#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <numbers>

#include "kiln/kiln.h"

namespace kiln {
namespace {

/// Which keys a query sees. Its position counts from the end, so that the last query stands at the last key.
struct Mask {
  bool causal = false;
  int window = 0;  ///< Keys at this distance or more are hidden; 0 hides none.

  [[nodiscard]] bool hides(std::int64_t position, std::int64_t key) const {
    return (causal && key > position) || (window > 0 && std::abs(key - position) >= window);
  }
};

/// A running maximum starts finite: -infinity minus itself is NaN.
constexpr float lowest = std::numeric_limits<float>::lowest();

/// How many heads of queries share one of keys and values.
int group_size(int heads, int key_heads) {
  if (key_heads == 0 || heads % key_heads != 0) {
    throw UserError("attention: h is " + std::to_string(heads) + ", which is no multiple of kv, " +
                    std::to_string(key_heads));
  }
  return std::max(1, heads / key_heads);
}

void attention(const Mask& mask, In q, In k, In v, Out o) {
  const int group = group_size(q.fixed_size(1), k.fixed_size(1));
  const double scale = std::numbers::log2e / std::sqrt(q.fixed_size(3));
  const Axis d = axis(q.fixed_size(3), "d");
  const Axis e = axis(v.fixed_size(3), "e");
  const Tile shift = k.size(2) - q.size(2);
  const int ahead = mask.causal ? 1 : mask.window;  // The distance to the first hidden key, if there is one.
  for (auto [b, h, m] : tiles(each(q.size(0)), each(q.size(1)), q.size(2))) {
    const Tile query = q(b, h, m, d);
    Tile top = full({m}, lowest, fp32);
    Tile total = zeros({m}, fp32);
    Tile acc = zeros({m, e}, fp32);
    const Tile from = mask.window > 0 ? m.first() + shift - (mask.window - 1) : Tile(0);
    const Tile to = ahead > 0 ? m.limit() + shift + (ahead - 1) : k.size(2);
    const Loop keys = reduction(k.size(2));
    for (auto n : ahead > 0 ? keys.covering(from, to) : keys) {
      Tile scores = mma(query, transpose(k(b, h / group, n, d)));
      if (ahead > 0) scores = where(n < m + (shift + ahead), scores, -infinity);
      if (mask.window > 0) scores = where(n > m + (shift - mask.window), scores, -infinity);
      const Tile higher = max(top, max(scores, n) * scale);
      const Tile weights = exp2(scores * scale - higher);
      const Tile kept = exp2(top - higher);
      total = total * kept + sum(weights, n);
      acc = mma(cast(weights, v.dtype()), v(b, h / group, n, e), acc * kept);
      top = higher;
    }
    o(b, h, m, e) = acc * where(total == 0, 0.0, 1 / total);
  }
}

double reference(const Mask& mask, const Element& element) {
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
    if (mask.hides(m + k.size(2) - q.size(2), n)) continue;
    double score = 0;
    for (std::int64_t d = 0; d < q.size(3); ++d) score += query[d] * k[{b, shared, n, d}];
    const double kept = std::exp(top - std::max(top, score));
    top = std::max(top, score);
    total = total * kept + std::exp(score - top);
    sum = sum * kept + std::exp(score - top) * v(b, shared, n, element.at[3]);
  }
  return total == 0 ? 0 : sum / total;
}

int parse_window(const std::string& text) {
  constexpr int widest = 1 << 30;  // A position plus the window must fit int32.
  int window = -1;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, window).ptr != end || window < 0 || window > widest)
    throw UserError("attention: window takes a whole number from 0 to " + std::to_string(widest));
  return window;
}

Kernel make(const Settings& settings) {
  const Mask mask{.causal = settings["causal"] == "on", .window = parse_window(settings["window"])};
  // Random keys have as many heads and rows as the queries, unless their own are given.
  const auto size = [&](const char* own, const char* of_queries) -> std::string {
    const bool has_file = settings.rank("k") > 0 || settings.rank("v") > 0;
    return settings.sizes.contains(of_queries) && !settings.sizes.contains(own) && !has_file ? of_queries
                                                                                             : own;
  };
  const std::string keys = "[b," + size("kv", "h") + "," + size("t", "s") + ",d]";
  Declaration declaration("attention(q[b,h,s,d], k" + keys + ", v" + keys + ", o[b,h,s,d])");
  declaration.set_types(settings.type("dtype"), {"o"});
  declaration.reference = [=](const Element& element) { return reference(mask, element); };
  declaration.flops = [=](const Sizes& sizes) {
    const std::int64_t s = sizes.at("s");
    const std::int64_t t = sizes.contains("t") ? sizes.at("t") : s;
    const std::int64_t reach = mask.window > 0 ? mask.window : s + t;
    double pairs = 0;
    for (std::int64_t at = t - s; at < t; ++at) {
      const std::int64_t end = std::min(t, at + (mask.causal ? 1 : reach));
      pairs +=
          static_cast<double>(std::max<std::int64_t>(0, end - std::max<std::int64_t>(0, at - reach + 1)));
    }
    return 4 * pairs * sizes.at("b") * sizes.at("h") * sizes.at("d");
  };
  return jit([=](In q, In k, In v, Out o) { attention(mask, q, k, v, o); }, declaration);
}

const bool registered = register_stock({
    .name = "attention",
    .summary = "o = softmax(q k' / sqrt(d)) v for each head; h / kv heads share their keys and values",
    .options = {Family::dtype_option(), {"causal", {"off", "on"}}, {"window", {"0"}}},
    .sizes = {{"b", 1}, {"h", 2}, {"s", 256}, {"d", 64}, {"kv", 2}, {"t", 256}},
    .make = make,
});

}  // namespace
}  // namespace kiln
