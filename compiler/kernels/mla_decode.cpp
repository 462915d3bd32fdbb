// Latent attention of one query for each sequence. All heads share paged keys, which begin with the values.
//   kiln run mla_decode.cpp q=2x16x576 kv=8x64x576 pages=2x4 lengths=2 o=2x16x512 scale=0.04 \
//     pages.dtype=int32 lengths.dtype=int32
#include "online_softmax.h"

using namespace attending;

void mla_decode(In q, In kv, In pages, In lengths, Out o, Scalar scale) {
  const int page_size = kv.fixed_size(1), latent = o.fixed_size(2);
  const Axis c = axis(latent, "c"), r = axis(q.fixed_size(2) - latent, "r");
  for (auto [b, h] : tiles(each(q.size(0)), q.size(1))) {
    const Tile query = q.fill(0)(b, h, c), rotary = q(b, h, r + latent);
    OnlineSoftmax softmax(h, c, 1);
    for (auto n : softmax.splitting(reduction(length_of(b, lengths, pages, page_size), "n"))) {
      // The values are loaded once, for both products.
      const Tile page = pages(b, n / page_size), values = kv.fill(0)(page, n % page_size, c);
      const Tile x =
          mma(rotary, transpose(kv(page, n % page_size, r + latent)), mma(query, transpose(values)));
      softmax.add(x * scale, n, values);
    }
    o(b, h, c) = softmax.mean();
  }
}
