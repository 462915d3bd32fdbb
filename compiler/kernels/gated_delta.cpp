// The gated delta rule. For each token: S = exp(g) S; S += beta k (v - S'k)'; o = S'q.
//   kiln run gated_delta.cpp q=1x128x2x64 k=1x128x2x64 v=1x128x2x64 g=1x128x2 beta=1x128x2 o=1x128x2x64 \
//     state=1x2x64x64 g.dtype=fp32 beta.dtype=fp32 state.dtype=fp32
#include <kiln/kiln.h>

#include <algorithm>

using namespace kiln;

constexpr int chunk = 64;

/// The inverse of 1 + a, for a strictly lower a[i, j]. Each step joins the inverses of two diagonal blocks.
/// A series of a's powers would take as many products, but cancels badly where keys repeat.
Tile inverse_of(const Tile& a, const Axis& i, const Axis& j, DType type) {
  const Axis l = i.twin("l");
  const auto product = [&](const Tile& x, const Tile& y) {
    return mma(rename(cast(x, type), j, l), rename(cast(y, type), i, l));
  };
  Tile inverse = where(i == j, 1.0, where((i ^ j) == 1, -a, 0.0));
  for (auto level : each(5))  // Blocks of 2 to 32.
    inverse -= product(product(inverse, where((i ^ j) >> (level + 1) == 1, a, 0.0)), inverse);
  return inverse;
}

void delta_rule(In q, In k, In v, In g, In beta, const In* first_state, Out o, Out state) {
  const Tile batch = q.size(0), heads = q.size(2), chunks = (q.size(1) + chunk - 1) / chunk;
  const int width = std::min(v.fixed_size(3), 64);
  const Axis i = axis(chunk, "i"), j = i.twin("j"), d = axis(q.fixed_size(3), "d"), e = axis(width, "e");
  const DType type = q.dtype();
  const InOut decays = InOut::scratch(fp32, {batch, heads, chunks, chunk}, "decays");
  const InOut solved = InOut::scratch(type, {batch, heads, chunks, chunk, chunk}, "solved");
  const InOut scores = InOut::scratch(type, {batch, heads, chunks, chunk, chunk}, "scores");

  // What the tokens of a chunk do to each other needs no state. Tokens past the end read as zeros, and do
  // nothing.
  for (auto [b, c, h] : tiles(each(batch), each(chunks), each(heads))) {
    // A finite g keeps the differences of its sums finite.
    const Tile t = c * chunk, decay = cumsum(max(g(b, t + i, h), -88), i);
    const Tile between = where(j <= i, exp(decay - rename(decay, i, j)), 0),
               keys = transpose(k(b, t + j, h, d));
    const Tile a = mma(k(b, t + i, h, d), keys) * where(j < i, between * beta(b, t + i, h), 0);
    decays(b, h, c, i) = decay;
    scores(b, h, c, i, j) = mma(q(b, t + i, h, d), keys) * between;
    solved(b, h, c, i, j) = inverse_of(a, i, j, type == fp32 ? fp32 : tf32) * beta(b, t + j, h);
  }
  // The state is held transposed, so that each product takes the one before it from registers.
  for (auto [b, h, part] : tiles(each(batch), each(heads), each((v.size(3) + width - 1) / width))) {
    const Tile column = part * width + e;
    Tile held = full({e, d}, first_state != nullptr ? Tile((*first_state)(b, h, d, column)) : Tile(0), fp32);
    for (auto c : each(chunks)) {
      const Tile t = c * chunk, old = cast(held, type), all = decays(b, h, c, chunk - 1),
                 since = exp(decays(b, h, c, j));
      const Tile errors = mma(old, transpose(k(b, t + j, h, d))) * -since + v(b, t + j, h, column);
      const Tile updates = mma(cast(errors, type), transpose(solved(b, h, c, i, j)));
      const Tile recalled = mma(old, transpose(q(b, t + j, h, d))) * since;
      o(b, t + j, h, column) = mma(cast(updates, type), transpose(scores(b, h, c, j, i)), recalled);
      held = mma(cast(updates * exp(all - decays(b, h, c, i)), type), k(b, t + i, h, d), held * exp(all));
    }
    state(b, h, d, column) = held;
  }
}

void gated_delta(In q, In k, In v, In g, In beta, Out o, Out state) {
  delta_rule(q, k, v, g, beta, nullptr, o, state);
}
