#include "kiln/attention.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/jit/former.h"
#include "kiln/kiln.h"

namespace kiln {
namespace {

/// A running maximum starts finite: -infinity minus itself is NaN.
constexpr float lowest = std::numeric_limits<float>::lowest();
/// Up to here, rounding an exponent changes its power of two by less than 2^-17.
constexpr double largest_exponent = 256;

/// How many heads of queries share one of keys and values.
int group_size(int heads, int key_heads) {
  if (key_heads == 0 || heads % key_heads != 0) {
    throw UserError("attention: h is " + std::to_string(heads) + ", which is no multiple of kv, " +
                    std::to_string(key_heads));
  }
  return std::max(1, heads / key_heads);
}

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
  const std::string& text = settings[option];
  constexpr int widest = 1 << 30;  // A position plus the window must fit int32.
  int number = -1;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || number < 0 || number > widest)
    throw UserError("attention: " + option + " takes a whole number from 0 to " + std::to_string(widest));
  return number;
}

Kernel make(const Settings& settings) {
  Attention attention{.causal = settings["causal"] == "on", .window = whole_number(settings, "window")};
  const double cap = whole_number(settings, "softcap");
  if (cap > 0)
    attention.scores = [cap](const Tile& x, const Attention::Place&) { return tanh(x * (1 / cap)) * cap; };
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
  const int group = group_size(q.fixed_size(1), k.fixed_size(1));
  const double norm = 1 / std::sqrt(q.fixed_size(3));
  const double scale = std::numbers::log2e * (scores ? 1 : norm);
  const Axis d = axis(q.fixed_size(3), "d");
  const Axis e = axis(v.fixed_size(3), "e");
  const Tile shift = k.size(2) - q.size(2);
  const int ahead = causal ? 1 : window;  // The distance to the first hidden key, if there is one.
  for (auto [b, h, m] : tiles(each(q.size(0)), each(q.size(1)), q.size(2))) {
    const Tile query = q(b, h, m, d);
    Tile top = full({m}, lowest, fp32);
    Tile total = zeros({m}, fp32);
    Tile acc = zeros({m, e}, fp32);
    const Tile from = window > 0 ? m.first() + shift - (window - 1) : Tile(0);
    const Tile to = ahead > 0 ? m.limit() + shift + (ahead - 1) : k.size(2);
    const Loop keys = reduction(k.size(2));
    for (auto n : ahead > 0 ? keys.covering(from, to) : keys) {
      Tile x = mma(query, transpose(k(b, h / group, n, d)));
      if (scores) x = scores(x * norm, {b, h, m + shift, n});
      if (ahead > 0) x = where(n < m + (shift + ahead), x, -infinity);
      if (window > 0) x = where(n > m + (shift - window), x, -infinity);
      const Tile higher = max(top, max(x, n));
      // One fused operation scales a score and subtracts the scaled maximum, but that is rounded. Far from
      // zero its rounding would show, so there the maximum is subtracted first.
      const Tile far = abs(higher) > largest_exponent / scale;
      x = where(far, x - higher, x);
      const Tile weights = fast_exp2(fma(x, scale, where(far, 0, higher * -scale)));
      const Tile kept = fast_exp2((top - higher) * scale);
      total = total * kept + sum(weights, n);
      acc = mma(cast(weights, v.dtype()), v(b, h / group, n, e), acc * kept);
      top = higher;
    }
    o(b, h, m, e) = acc * where(total == 0, 0.0, 1 / total);
  }
}

}  // namespace kiln
