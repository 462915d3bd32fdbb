// The gradients of attention's q, k and v, from that of its output o and from its log-sum-exp.
//   kiln run attention_backward.cpp q=1x2x256x64 k=1x2x256x64 v=1x2x256x64 o=1x2x256x64 lse=1x2x256 \
//     grad=1x2x256x64 dq=1x2x256x64 dk=1x2x256x64 dv=1x2x256x64 lse.dtype=fp32
#include "online_softmax.h"

using namespace attending;

/// `cap` is that of `soft_cap`, or 0.
void differentiate(const Attention& options, double cap, In q, In k, In v, In o, In lse, In grad, Out dq,
                   Out dk, Out dv) {
  using std::numbers::log2e;
  const int group = group_size(q.fixed_size(1), k.fixed_size(1));
  const double norm = 1 / std::sqrt(q.fixed_size(3));
  const Axis d = axis(q.fixed_size(3), "d"), e = axis(v.fixed_size(3), "e");
  const Sight sight(options, k.size(2) - q.size(2));
  const InOut dots = InOut::scratch(fp32, {q.size(0), q.size(1), q.size(2)}, "dots");
  const InOut offsets = InOut::scratch(fp32, {q.size(0), q.size(1), q.size(2)}, "offsets");
  const InOut sums = InOut::scratch(fp32, {q.size(0), q.size(1), q.size(2), q.fixed_size(3)}, "sums");
  for (auto [b, h, m] : tiles(each(q.size(0)), each(q.size(1)), q.size(2))) {
    dots(b, h, m) = sum(o(b, h, m, e) * grad(b, h, m, e), e);
    // A query that saw no key has a log-sum-exp of -infinity.
    offsets(b, h, m) = where(lse(b, h, m) == -infinity, -infinity, lse(b, h, m) * -log2e);
    sums(b, h, m, d) = 0;
  }
  // A tile keeps the gradients of its keys and values, and adds to those of the queries that see them.
  for (auto [b, kv, n] : tiles(each(k.size(0)), each(k.size(1)), k.size(2))) {
    const Tile key = k(b, kv, n, d), value = v(b, kv, n, e);
    Tile of_key = zeros({n, d}, fp32), of_value = zeros({n, e}, fp32);
    const Loop all = loop(q.size(2), "m");
    const Tile from = n.first() - sight.shift - (sight.ahead - 1);
    const Tile to = sight.behind > 0 ? n.limit() - sight.shift + (sight.behind - 1) : q.size(2);
    for (auto member : each(group)) {
      for (auto m : sight.ahead > 0 ? all.covering(from, to) : all) {
        const Tile h = kv * group + member, query = q(b, h, m, d), given = grad(b, h, m, e);
        // While tensor cores read shared memory, a thread waits long for it. So this comes first.
        const Tile offset = offsets(b, h, m);
        // In this order, the exponentials run beside the second product, and the atomics beside the last.
        Tile x = mma(key, transpose(query)), slopes = mma(value, transpose(given));
        if (cap > 0) x = tanh(x * (norm / cap));
        const Tile exponents = fma(x, (cap > 0 ? cap : norm) * log2e, offset);
        const Tile weights = sight.hide(fast_exp2(exponents), m, n, 0);
        slopes = weights * (slopes - dots(b, h, m));
        slopes = cast(cap > 0 ? slopes * (1 - x * x) : slopes, q.dtype());
        of_value = mma(cast(weights, v.dtype()), given, of_value);
        const Tile of_query = mma(transpose(slopes), key);
        of_key = mma(slopes, query, of_key);
        sums(b, h, m, d).atomic_add(of_query);
      }
    }
    dk(b, kv, n, d) = of_key * norm;
    dv(b, kv, n, e) = of_value;
  }
  for (auto [b, h, m] : tiles(each(q.size(0)), each(q.size(1)), q.size(2)))
    dq(b, h, m, d) = sums(b, h, m, d) * norm;
}

void attention_backward(In q, In k, In v, In o, In lse, In grad, Out dq, Out dk, Out dv) {
  differentiate({.causal = false, .window = 0}, 0, q, k, v, o, lse, grad, dq, dk, dv);
}
