// Attention of one query for each sequence, over a paged cache of keys and values.
//   kiln run decode_attention.cpp q=2x8x64 k=8x2x64x64 v=8x2x64x64 pages=2x4 lengths=2 o=2x8x64 \
//     pages.dtype=int32 lengths.dtype=int32
#include <kiln/kiln.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

using namespace kiln;

/// A running maximum starts finite: -infinity minus itself is NaN.
constexpr float lowest = std::numeric_limits<float>::lowest();

/// The heads that share their keys are the rows of the MMAs.
void decode_attention(In q, In k, In v, In pages, In lengths, Out o) {
  const int page_size = k.fixed_size(2);
  const int group = q.fixed_size(1) / std::max(k.fixed_size(1), 1);
  if (page_size == 0 || group * k.fixed_size(1) != q.fixed_size(1))
    throw UserError("decode_attention: h must be a multiple of kv, and page at least 1");
  const double scale = std::numbers::log2e / std::sqrt(q.fixed_size(2));
  const auto weight = [&](const Tile& score, const Tile& top) { return fast_exp2((score - top) * scale); };
  const Axis d = axis(q.fixed_size(2), "d");
  const Axis e = axis(v.fixed_size(3), "e");
  for (auto [b, kv, h] : tiles(each(q.size(0)), each(k.size(1)), group)) {
    const Tile query = q(b, kv * group + h, d);
    Tile top = full({h}, lowest, fp32);
    Tile total = zeros({h}, fp32);
    Tile acc = zeros({h, e}, fp32);
    const auto merge = [&](const Tile& later_top, const Tile& later_total, const Tile& later_acc) {
      const Tile higher = max(top, later_top);
      total = total * weight(top, higher) + later_total * weight(later_top, higher);
      acc = acc * weight(top, higher) + later_acc * weight(later_top, higher);
      top = higher;
    };
    const Tile length = min(lengths(b), pages.size(1) * page_size);
    for (auto n : reduction(length, "n").merging(merge, top, total, acc)) {
      const Tile page = pages(b, n / page_size);
      const Tile scores = mma(query, transpose(k(page, kv, n % page_size, d)));
      const Tile higher = max(top, max(scores, n));
      const Tile weights = weight(scores, higher);
      total = total * weight(top, higher) + sum(weights, n);
      acc = mma(cast(weights, v.dtype()), v(page, kv, n % page_size, e), acc * weight(top, higher));
      top = higher;
    }
    o(b, kv * group + h, e) = acc * where(total == 0, 0.0, 1 / total);
  }
}
