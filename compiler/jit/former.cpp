#include "compiler/jit/former.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace kiln::former {
namespace {

constexpr float lowest = std::numeric_limits<float>::lowest();

}  // namespace

void attention(const Attention& options, In q, In k, In v, Out o) {
  const bool causal = options.causal;
  const int window = options.window;
  const auto& scores = options.scores;
  const int group = std::max(1, q.fixed_size(1) / k.fixed_size(1));
  const double norm = 1 / std::sqrt(q.fixed_size(3));
  const double scale = std::numbers::log2e * (scores ? 1 : norm);
  const Axis d = axis(q.fixed_size(3), "d");
  const Axis e = axis(v.fixed_size(3), "e");
  const Tile shift = k.size(2) - q.size(2);
  const int ahead = causal ? 1 : window;  // The distance to the first hidden key, if there is one.
  for (auto [b, h, m] : tiles(each(q.size(0)), each(q.size(1)), q.size(2))) {
    const Tile query = q(b, h, m, d);
    Tile top = full({m}, lowest, fp32);
    Tile total = zeros({m}, fp32);
    Tile acc = zeros({m, e}, fp32);
    const Tile from = window > 0 ? m.first() + shift - (window - 1) : Tile(0);
    const Tile to = ahead > 0 ? m.limit() + shift + (ahead - 1) : k.size(2);
    const Loop keys = reduction(k.size(2));
    for (auto n : ahead > 0 ? keys.covering(from, to) : keys) {
      Tile x = mma(query, transpose(k(b, h / group, n, d)));
      if (scores) x = scores(x * norm, {b, h, m + shift, n});
      if (ahead > 0) x = where(n < m + (shift + ahead), x, -infinity);
      if (window > 0) x = where(n > m + (shift - window), x, -infinity);
      const Tile higher = max(top, max(x, n) * scale);
      const Tile weights = exp2(x * scale - higher);
      const Tile kept = exp2(top - higher);
      total = total * kept + sum(weights, n);
      acc = mma(cast(weights, v.dtype()), v(b, h / group, n, e), acc * kept);
      top = higher;
    }
    o(b, h, m, e) = acc * where(total == 0, 0.0, 1 / total);
  }
}

void decode_attention(In q, In k, In v, In pages, In lengths, Out o) {
  const int page_size = k.fixed_size(2);
  const int group = q.fixed_size(1) / std::max(k.fixed_size(1), 1);
  const double scale = std::numbers::log2e / std::sqrt(q.fixed_size(2));
  const Axis d = axis(q.fixed_size(2), "d");
  const Axis e = axis(v.fixed_size(3), "e");
  for (auto [b, kv, h] : tiles(each(q.size(0)), each(k.size(1)), group)) {
    const Tile query = q(b, kv * group + h, d);
    Tile top = full({h}, lowest, fp32);
    Tile total = zeros({h}, fp32);
    Tile acc = zeros({h, e}, fp32);
    const auto merge = [&](const Tile& later_top, const Tile& later_total, const Tile& later_acc) {
      const Tile higher = max(top, later_top);
      total = total * exp2(top - higher) + later_total * exp2(later_top - higher);
      acc = acc * exp2(top - higher) + later_acc * exp2(later_top - higher);
      top = higher;
    };
    const Tile length = min(lengths(b), pages.size(1) * page_size);
    for (auto n : reduction(length, "n").merging(merge, top, total, acc)) {
      const Tile page = pages(b, n / page_size);
      const Tile scores = mma(query, transpose(k(page, kv, n % page_size, d)));
      const Tile higher = max(top, max(scores, n) * scale);
      const Tile weights = exp2(scores * scale - higher);
      total = total * exp2(top - higher) + sum(weights, n);
      acc = mma(cast(weights, v.dtype()), v(page, kv, n % page_size, e), acc * exp2(top - higher));
      top = higher;
    }
    o(b, kv * group + h, e) = acc * where(total == 0, 0.0, 1 / total);
  }
}

void softmax(In x, Out y) {
  for (auto m : tiles(x.size(0))) {
    Tile top = full({m}, lowest, fp32);
    Tile total = zeros({m}, fp32);
    const auto merge = [&](const Tile& peak, const Tile& part) {
      total = total * exp(top - max(top, peak)) + part * exp(peak - max(top, peak));
      top = max(top, peak);
    };
    for (auto n : reduction(x.size(1)).merging(merge, top, total)) {
      const Tile peak = max(top, max(x(m, n), n));
      merge(peak, sum(exp(x(m, n) - peak), n));
    }
    for (auto n : loop(x.size(1))) y(m, n) = exp(x(m, n) - top) * (1 / total);
  }
}

Tile quotient(const Tile& dividend, const Tile& divisor) {
  const Tile a = cast(dividend, fp32);
  const Tile b = cast(divisor, fp32);
  const Tile rough = a / b;
  const Tile rest = inline_cuda("fmaf(-$0, $1, $2)", fp32, {rough, b, a});
  const Tile better = rough + rest / b;
  return where(abs(better) < infinity && rest != 0, better, rough);
}

}  // namespace kiln::former
