// Attention of the last tokens of each sequence, over a paged cache that already holds their keys and values.
//   kiln run prefill_attention.cpp q=200x4x64 k=8x2x64x64 v=8x2x64x64 pages=2x4 lengths=2 starts=3 \
//     o=200x4x64 pages.dtype=int32 lengths.dtype=int32 starts.dtype=int32
#include "online_softmax.h"

using namespace attending;

/// The queries of sequence b are the rows of q from starts[b] up to starts[b + 1].
void prefill(const Attention& options, const Scales& scales, In q, In k, In v, In pages, In lengths,
             In starts, Out o) {
  require_equal(starts.size(0), lengths.size(0) + 1, "starts needs one more element than lengths");
  const int group = group_size(q.fixed_size(1), k.fixed_size(1));
  const int depth = q.fixed_size(2), page_size = k.fixed_size(2);
  const Axis d = axis(depth, "d"), e = axis(v.fixed_size(3), "e");
  for (auto b : each(lengths.size(0))) {
    const Tile first = min(max(starts(b), 0), q.size(0));
    const Tile count = min(max(starts(b + 1), first), q.size(0)) - first;
    for (auto [h, m] : tiles(each(q.size(1)), count.expecting(q.size(0) / lengths.size(0)))) {
      const Tile query = q(first + m, h, d), length = max(length_of(b, lengths, pages, page_size), 0);
      const Sight sight(options, length - count);
      OnlineSoftmax softmax(m, e, norm_for(options, depth));
      for (auto n : sight.keys(loop(length, "n"), m.first(), m.limit())) {
        const Tile page = pages(b, n / page_size), keys = k(page, h / group, n % page_size, d);
        const Tile x = scores_of(options, scales, query, keys, depth, {b, h, m + sight.shift, n});
        softmax.add(sight.hide(x, m, n), n, cast(v(page, h / group, n % page_size, e), q.dtype()));
      }
      o(first + m, h, e) = softmax.mean(scales.values);
    }
  }
}

void prefill_attention(In q, In k, In v, In pages, In lengths, In starts, Out o) {
  prefill({.causal = true}, {}, q, k, v, pages, lengths, starts, o);
}
