// Attention of one query for each sequence, over a paged cache of keys and values.
//   kiln run decode_attention.cpp q=2x8x64 k=8x2x64x64 v=8x2x64x64 pages=2x4 lengths=2 o=2x8x64 \
//     pages.dtype=int32 lengths.dtype=int32
#include "online_softmax.h"

using namespace attending;

/// The heads that share their keys are the rows of the MMAs.
void decode(const Attention& options, const Scales& scales, In q, In k, In v, In pages, In lengths, Out o) {
  const int group = group_size(q.fixed_size(1), k.fixed_size(1));
  const int depth = q.fixed_size(2), page_size = k.fixed_size(2);
  const Axis d = axis(depth, "d"), e = axis(v.fixed_size(3), "e");
  for (auto [b, kv, h] : tiles(each(q.size(0)), each(k.size(1)), group)) {
    const Tile head = kv * group + h, query = q(b, head, d), length = length_of(b, lengths, pages, page_size);
    OnlineSoftmax softmax(h, e, norm_for(options, depth));
    const Loop all = reduction(length, "n");
    for (auto n :
         softmax.splitting(options.window > 0 ? all.covering(length - options.window, length) : all)) {
      const Tile page = pages(b, n / page_size);
      Tile x =
          scores_of(options, scales, query, k(page, kv, n % page_size, d), depth, {b, head, length - 1, n});
      if (options.window > 0) x = where(n >= length - options.window, x, -infinity);
      softmax.add(x, n, cast(v(page, kv, n % page_size, e), q.dtype()));
    }
    o(b, head, e) = softmax.mean(scales.values);
  }
}

void decode_attention(In q, In k, In v, In pages, In lengths, Out o) {
  decode({}, {}, q, k, v, pages, lengths, o);
}
