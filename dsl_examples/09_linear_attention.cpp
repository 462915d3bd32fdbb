// Causal linear attention in chunks. Within a chunk it is attention with no softmax; all that came before the
// chunk is one matrix, the sum of its keys times its values.
#include <kiln/kiln.h>

#include <iostream>

using namespace kiln;

void linear_attention(In q, In k, In v, Out o) {
  constexpr int chunk = 64;
  // Queries and keys cover the same tokens, but each needs an axis of its own.
  const Axis i = axis(chunk, "i"), j = axis(chunk, "j");
  const Axis d = axis(q.fixed_size(2), "d"), e = axis(v.fixed_size(2), "e");
  for (auto h : tiles(each(q.size(0)))) {
    Tile state = zeros({d, e}, fp32);
    for (auto c : each((q.size(1) + chunk - 1) / chunk)) {
      const Tile first = c * chunk;
      const Tile queries = q(h, first + i, d), keys = k(h, first + j, d), values = v(h, first + j, e);
      const Tile scores = where(j <= i, mma(queries, transpose(keys)), 0);
      const Tile earlier = mma(queries, cast(state, bf16));
      o(h, first + i, e) = mma(cast(scores, bf16), values, earlier);
      state = mma(transpose(keys), values, state);
    }
  }
}

int main() try {
  const bool small = default_device()->info().simulated;
  const int heads = small ? 2 : 32, tokens = small ? 150 : 1000, width = 64;
  const Array q = Array::random(bf16, {heads, tokens, width}, 1);
  const Array k = Array::random(bf16, {heads, tokens, width}, 2);
  const Array v = Array::random(bf16, {heads, tokens, width}, 3);
  const Array o(bf16, {heads, tokens, width});

  jit(linear_attention, "linear_attention(q[h,t,d], k[h,t,d], v[h,t,e], o[h,t,e])")(q, k, v, o);

  const HostArray queries = q.download(), keys = k.download(), values = v.download();
  const auto expected = [&](const Coordinates& at) {
    double sum = 0;
    for (int t = 0; t <= at[1]; ++t) {
      double score = 0;
      for (int d = 0; d < width; ++d) score += queries(at[0], at[1], d) * keys(at[0], t, d);
      sum += score * values(at[0], t, at[2]);
    }
    return sum;
  };
  const Comparison result = compare(o.download(), expected, tolerance_of(bf16));
  std::cout << "linear attention, " << heads << " heads of " << tokens << " tokens: " << result << '\n';
  return result ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
