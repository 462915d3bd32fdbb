// token = a draw from the softmax of each row of logits, among its top_k and then its top_p.
//   kiln run sample.cpp logits=4x32000 token=4 token.dtype=int32 temperature=0.8 top_k=50 top_p=0.9 seed=1
#include <kiln/kiln.h>

#include <algorithm>
#include <bit>
#include <numbers>

using namespace kiln;

constexpr int digit_bits = 11;
constexpr int token_bits = 23;

/// Five digits that order the tokens by their logits, and equal ones from first to last.
Tile rank_of(const Tile& logit, const Tile& token) {
  const Tile bits = bitcast(cast(logit, fp32), int32);
  const Tile ordinal = cast(where(bits < 0, -(bits & INT32_MAX), bits), int64) - INT32_MIN;
  return ordinal << token_bits | ((1 << token_bits) - 1 - token);
}

std::pair<Tile, Tile> logit_and_token(const Tile& rank) {
  const Tile ordinal = cast((rank >> token_bits) + INT32_MIN, int32);
  return {bitcast(where(ordinal < 0, -ordinal | INT32_MIN, ordinal), fp32),
          (1 << token_bits) - 1 - cast(rank & ((1 << token_bits) - 1), int32)};
}

/// The least rank that admits just `k` of `count` ranks, found a digit at a time. With k = 0 it admits all.
Tile bar_of_top(const Tile& k, const Tile& count, const std::function<Tile(const Axis&)>& ranks) {
  constexpr int largest = (1 << digit_bits) - 1;
  const Axis bin = axis(largest + 1, "bin");
  Tile bar = cast(0, int64), wanted = k, shift = 5 * digit_bits;
  repeat_while([&] { return wanted > 0; },
               [&] {
                 shift -= digit_bits;
                 Tile counts = zeros({bin}, int32);
                 for (auto n : loop(count).by(largest + 1))
                   counts += histogram(largest - ((ranks(n) - bar) >> shift), n, bin);
                 const Tile through = cumsum(counts, bin), last = sum(through < wanted, bin);
                 const Tile surplus = slice(through, bin, last) - wanted;
                 bar += cast(largest - last, int64) << shift;
                 wanted = where(surplus > 0, slice(counts, bin, last) - surplus, 0);
               });
  return bar;
}

/// A coordinate, with chances in proportion to `weights`: the winner of a race of exponential times.
Tile pick(const Tile& weights, const Axis& axis, const Tile& uniform) {
  return argmax(where(weights > 0, weights / -log(uniform), -1), axis);
}

void draw_tokens(In given, Out token, const Tile& temperature, const Tile& top_k, const Tile& top_p,
                 const Tile& seed) {
  require_equal(given.size(1), max(min(given.size(1), 1 << token_bits), 1), "a row needs 1 to 2^23 logits");
  const In logits = given.fill(-infinity);
  const int length = std::clamp(given.fixed_size(1), 1, 1 << token_bits);
  const int width = static_cast<int>(std::bit_ceil(std::max(32U, (length + 1023U) / 1024)));
  const int blocks = (length + width - 1) / width;
  const Axis lane = axis(width, "lane"), block = axis(blocks, "block");
  const InOut peaks = InOut::scratch(fp32, {given.size(0), blocks}, "peaks");
  const InOut order = InOut::scratch(int32, {given.size(0), blocks}, "order");
  for (auto [row, b] : tiles(each(given.size(0)), blocks))
    peaks(row, b) = max(logits(row, b * width + lane), lane);

  for (auto row : tiles(each(given.size(0)))) {
    // The k likeliest tokens lie in the k blocks with the highest peaks, so only those are read again.
    const auto [peak, place] = sort_descending(peaks(row, block), block);
    order(row, block) = place;
    const Tile asked = where(temperature > 0, cast(top_k, int32), 1), k = where(asked < length, asked, 0);
    Tile live = where(k > 0, min(k, blocks), blocks);
    const Tile rank = bar_of_top(k, live * width, [&](const Axis& n) {
      const Tile at = order(row, n / width) * width + n % width;
      return rank_of(logits(row, at), at);
    });
    // In those blocks, the logits above `bar` take part, and those equal to it up to the token `last`.
    auto [bar, last] = logit_and_token(max(rank, rank_of(-infinity, length - 1)));
    const Tile top = max(peak, block), scale = std::numbers::log2e / temperature;
    const auto weight = [&](const Tile& at) {
      const Tile x = logits(row, at), exponent = where(x == top, 0, (x - top) * scale);
      return fast_exp2(where(where(at <= last, x >= bar, x > bar), exponent, -infinity));
    };
    // A drawn token lies in the top_p unless the tokens above it reach that share. Then the draw is made
    // again among those, so each pass both judges one draw and prepares the next.
    Tile drawn = 0, draws = 0, share = 0.0, is_open = true;
    repeat_while([&] { return is_open; },
                 [&] {
                   Tile lanes = zeros({lane}, fp32);
                   for (auto b : loop(live)) lanes += sum(weight(order(row, b) * width + lane), b);
                   const Tile above = sum(lanes, lane);
                   share = where(draws == 0, above * top_p, share);
                   is_open = above > 0 && above >= share;
                   when(is_open, [&] {
                     const Tile column = pick(lanes, lane, random_uniform(seed, row, draws, 0, lane));
                     const Tile ats = order(row, block) * width + column;
                     const Tile chances = where(block < live, weight(ats), 0);
                     drawn =
                         slice(ats, block, pick(chances, block, random_uniform(seed, row, draws, 1, block)));
                     bar = cast(logits(row, drawn), fp32);
                     last = drawn - 1;
                     live = min(live, sum(peak >= bar, block));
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
