// o = softmax(q k' / sqrt(d)) v for each head, a block of keys at a time.
//   kiln run attention.cpp q=1x2x256x64 k=1x2x256x64 v=1x2x256x64 o=1x2x256x64
#include <kiln/kiln.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

using namespace kiln;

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

/// Bounds a score to between -cap and cap.
Tile soft_cap(const Tile& x, double cap) { return tanh(x * (1 / cap)) * cap; }

void masked_attention(const Attention& options, In q, In k, In v, Out o) {
  const int window = options.window;
  const int group = group_size(q.fixed_size(1), k.fixed_size(1));
  const double norm = 1 / std::sqrt(q.fixed_size(3));
  const double scale = std::numbers::log2e * (options.scores ? 1 : norm);
  const Axis d = axis(q.fixed_size(3), "d");
  const Axis e = axis(v.fixed_size(3), "e");
  const Tile shift = k.size(2) - q.size(2);
  const int ahead = options.causal ? 1 : window;  // The distance to the first hidden key, if there is one.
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
      if (options.scores) x = options.scores(x * norm, {b, h, m + shift, n});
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

void attention(In q, In k, In v, Out o) { masked_attention({.causal = false, .window = 0}, q, k, v, o); }
