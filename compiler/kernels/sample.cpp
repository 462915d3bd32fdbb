// token = a draw from the softmax of each row of logits, among its top_k and then its top_p.
//   kiln run sample.cpp logits=4x32000 token=4 token.dtype=int32 temperature=0.8 top_k=50 top_p=0.9 seed=1
#include <kiln/kiln.h>

#include <algorithm>
#include <numbers>

using namespace kiln;

constexpr int digit_bits = 11;
constexpr int token_bits = 23;
constexpr int width = 1 << digit_bits;

/// Five digits that order the tokens by their logits, and equal ones from first to last.
Tile rank_of(const Tile& logit, const Tile& token) {
  const Tile bits = bitcast(cast(logit, fp32), int32);
  const Tile ordinal = cast(where(bits < 0, -(bits & INT32_MAX), bits), int64) - INT32_MIN;
  return ordinal << token_bits | ((1 << token_bits) - 1 - token);
}

/// The least rank that admits just `k` tokens, found a digit at a time. With k = 0 it admits all.
Tile bar_of_top(In logits, const Axis& row, const Tile& k) {
  const Axis bin = axis(width, "bin");
  Tile bar = cast(0, int64);
  Tile wanted = where(k < logits.size(1), k, 0);
  Tile shift = 5 * digit_bits;
  repeat_while([&] { return wanted > 0; },
               [&] {
                 shift -= digit_bits;
                 Tile counts = zeros({bin}, int32);
                 for (auto n : loop(logits.size(1)))
                   counts += histogram(width - 1 - ((rank_of(logits(row, n), n) - bar) >> shift), n, bin);
                 const Tile through = cumsum(counts, bin);
                 const Tile last = sum(through < wanted, bin);
                 const Tile surplus = slice(through, bin, last) - wanted;
                 bar += cast(width - 1 - last, int64) << shift;
                 wanted = where(surplus > 0, slice(counts, bin, last) - surplus, 0);
               });
  return bar;
}

/// A coordinate, with chances in proportion to `weights`: the winner of a race of exponential times.
Tile pick(const Tile& weights, const Axis& axis, const Tile& uniform) {
  return argmax(where(weights > 0, weights / -log(uniform), -1), axis);
}

// A drawn token lies in the top_p unless the tokens above it reach that share. Then the draw is made again
// among those, so a pass over the row both judges one draw and prepares the next.
void draw_tokens(In logits, Out token, const Tile& temperature, const Tile& top_k, const Tile& top_p,
                 const Tile& seed) {
  require_equal(logits.size(1), max(min(logits.size(1), 1 << token_bits), 1), "a row needs 1 to 2^23 logits");
  const int blocks =
      std::clamp((logits.fixed_size(1) + width - 1) / width, 1, 1 << (token_bits - digit_bits));
  for (auto row : tiles(each(logits.size(0)))) {
    Tile top = -infinity;
    for (auto n : loop(logits.size(1))) top = max(top, max(logits(row, n), n));
    Tile bar = bar_of_top(logits, row, where(temperature > 0, cast(top_k, int32), 1));
    const Tile scale = std::numbers::log2e / temperature;
    const auto weight = [&](const Tile& at) {
      const Tile x = logits(row, at);
      return where(at < logits.size(1) && rank_of(x, at) >= bar,
                   where(x == top, 1, fast_exp2((x - top) * scale)), 0);
    };
    const Axis lane = axis(width, "lane");
    const Axis block = axis(blocks, "block");
    Tile drawn = 0, draws = 0, share = 0.0, is_open = true;
    repeat_while([&] { return is_open; },
                 [&] {
                   Tile lanes = zeros({lane}, fp32);
                   for (auto b : loop(blocks)) lanes += sum(weight(b * width + lane), b);
                   const Tile above = sum(lanes, lane);
                   share = where(draws == 0, above * top_p, share);
                   is_open = above > 0 && above >= share;
                   when(is_open, [&] {
                     const Tile column = pick(lanes, lane, random_uniform(seed, row, draws, 0, lane));
                     drawn = pick(weight(block * width + column), block,
                                  random_uniform(seed, row, draws, 1, block)) *
                                 width +
                             column;
                     bar = rank_of(logits(row, drawn), drawn) + 1;
                     is_open = top_p < 1;
                     draws += 1;
                   });
                 });
    token(row) = drawn;
  }
}

void sample(In logits, Out token, Scalar temperature, Scalar top_k, Scalar top_p, Scalar seed) {
  draw_tokens(logits, token, temperature, top_k, top_p, seed);
}
