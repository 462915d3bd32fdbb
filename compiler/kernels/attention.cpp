// o = softmax(q k' / sqrt(d)) v for each head, a block of keys at a time.
//   kiln run attention.cpp q=1x2x256x64 k=1x2x256x64 v=1x2x256x64 o=1x2x256x64
#include "online_softmax.h"

using namespace attending;

void masked_attention(const Attention& options, const Scales& scales, In q, In k, In v, Out o,
                      const Out* lse) {
  const int group = group_size(q.fixed_size(1), k.fixed_size(1)), depth = q.fixed_size(3);
  const Axis d = axis(depth, "d"), e = axis(v.fixed_size(3), "e");
  const Sight sight(options, k.size(2) - q.size(2));
  // Tensor cores transpose only 16-bit operands, so fp8 values are transposed once, and not by each tile.
  std::optional<InOut> turned;
  if (size_of(v.dtype()) == 1) {
    turned = InOut::scratch(v.dtype(), {v.size(0), v.size(1), v.fixed_size(3), v.size(2)}, "turned");
    for (auto [b, h, n] : tiles(each(v.size(0)), each(v.size(1)), v.size(2)))
      (*turned)(b, h, e, n) = v(b, h, n, e);
  }
  for (auto [b, h, m] : tiles(each(q.size(0)), each(q.size(1)), q.size(2))) {
    const Tile query = q(b, h, m, d);
    OnlineSoftmax softmax(m, e, norm_for(options, depth));
    for (auto n : softmax.splitting(sight.keys(reduction(k.size(2)), m.first(), m.limit()))) {
      const Tile x =
          scores_of(options, scales, query, k(b, h / group, n, d), depth, {b, h, m + sight.shift, n});
      softmax.add(sight.hide(x, m, n), n,
                  turned ? transpose((*turned)(b, h / group, e, n)) : v(b, h / group, n, e));
    }
    o(b, h, m, e) = softmax.mean(scales.values);
    if (lse != nullptr) (*lse)(b, h, m) = softmax.log_total();
  }
}

void attention(In q, In k, In v, Out o) {
  masked_attention({.causal = false, .window = 0}, {}, q, k, v, o, nullptr);
}
