#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/jit/former.h"
#include "kiln/kiln.h"

namespace kiln {
namespace {

/// A running maximum starts finite: -infinity minus itself is NaN.
constexpr float lowest = std::numeric_limits<float>::lowest();

/// The heads that share their keys are the rows of the MMAs.
void decode_attention(In q, In k, In v, In pages, In lengths, Out o) {
  if (former::is_wanted()) return former::decode_attention(q, k, v, pages, lengths, o);
  const int page_size = k.fixed_size(2);
  const int group = q.fixed_size(1) / std::max(k.fixed_size(1), 1);
  if (page_size == 0 || group * k.fixed_size(1) != q.fixed_size(1))
    throw UserError("decode_attention: h must be a multiple of kv, and page at least 1");
  const double scale = std::numbers::log2e / std::sqrt(q.fixed_size(2));
  const auto weight = [&](const Tile& score, const Tile& top) { return fast_exp2((score - top) * scale); };
  const Axis d = axis(q.fixed_size(2), "d");
  const Axis e = axis(v.fixed_size(3), "e");
  for (auto [b, kv, h] : tiles(each(q.size(0)), each(k.size(1)), group)) {
    const Tile query = q(b, kv * group + h, d);
    Tile top = full({h}, lowest, fp32);
    Tile total = zeros({h}, fp32);
    Tile acc = zeros({h, e}, fp32);
    const auto merge = [&](const Tile& later_top, const Tile& later_total, const Tile& later_acc) {
      const Tile higher = max(top, later_top);
      total = total * weight(top, higher) + later_total * weight(later_top, higher);
      acc = acc * weight(top, higher) + later_acc * weight(later_top, higher);
      top = higher;
    };
    const Tile length = min(lengths(b), pages.size(1) * page_size);
    for (auto n : reduction(length, "n").merging(merge, top, total, acc)) {
      const Tile page = pages(b, n / page_size);
      const Tile scores = mma(query, transpose(k(page, kv, n % page_size, d)));
      const Tile higher = max(top, max(scores, n));
      const Tile weights = weight(scores, higher);
      total = total * weight(top, higher) + sum(weights, n);
      acc = mma(cast(weights, v.dtype()), v(page, kv, n % page_size, e), acc * weight(top, higher));
      top = higher;
    }
    o(b, kv * group + h, e) = acc * where(total == 0, 0.0, 1 / total);
  }
}

double reference(const Element& element) {
  const HostArray& q = element.tensors[0];
  const HostArray& k = element.tensors[1];
  const HostArray& v = element.tensors[2];
  const HostArray& pages = element.tensors[3];
  const auto [b, h, e] = std::array{element.at[0], element.at[1], element.at[2]};
  const std::int64_t kv = h / (q.size(1) / k.size(1));
  const auto length = std::min<std::int64_t>(std::llround(element.tensors[4](b)), pages.size(1) * k.size(2));
  double top = std::numeric_limits<double>::lowest();
  double total = 0;
  double sum = 0;
  for (std::int64_t n = 0; n < length; ++n) {
    const std::int64_t page = std::llround(pages(b, n / k.size(2)));
    const bool exists = page >= 0 && page < k.size(0);
    double score = 0;
    for (std::int64_t d = 0; exists && d < q.size(2); ++d)
      score += q(b, h, d) * k(page, kv, n % k.size(2), d);
    score /= std::sqrt(q.size(2));
    const double kept = std::exp(top - std::max(top, score));
    top = std::max(top, score);
    total = total * kept + std::exp(score - top);
    sum = sum * kept + (exists ? std::exp(score - top) * v(page, kv, n % k.size(2), e) : 0);
  }
  return total == 0 ? 0 : sum / total;
}

/// Each sequence has `s` tokens, in pages that lie scattered over the pool.
void describe_examples(Declaration& declaration) {
  declaration.derived_sizes = [](const Sizes& sizes) {
    const std::int64_t page = std::max<std::int64_t>(sizes.at("page"), 1);
    const std::int64_t each = sizes.contains("most") ? sizes.at("most") : (sizes.at("s") + page - 1) / page;
    return Sizes{{"most", each}, {"pool", sizes.at("b") * each}};
  };
  declaration["lengths"].example = [](const Sizes& sizes, const Coordinates&) { return sizes.at("s"); };
  declaration["pages"].example = [](const Sizes& sizes, const Coordinates& at) {
    constexpr std::int64_t prime = 1000000007;
    const std::int64_t pool = std::max<std::int64_t>(sizes.at("pool"), 1);
    return ((at[0] * sizes.at("most")) + at[1]) % pool * prime % pool;
  };
}

Kernel make(const Settings& settings) {
  Declaration declaration(
      "decode_attention(q[b,h,d], k[pool,kv,page,d], v[pool,kv,page,d], pages[b,most], lengths[b], "
      "o[b,h,d])");
  declaration.set_types(settings.type("dtype"), {"o"});
  declaration["pages"].dtype = declaration["lengths"].dtype = int32;
  declaration.reference = reference;
  declaration.flops = [](const Sizes& sizes) {
    return 4.0 * sizes.at("b") * sizes.at("h") * sizes.at("most") * sizes.at("page") * sizes.at("d");
  };
  describe_examples(declaration);
  return jit(decode_attention, declaration);
}

const bool registered = register_stock({
    .name = "decode_attention",
    .summary = "attention of one query for each sequence, over the first lengths[b] tokens of its pages",
    .options = {Family::dtype_option()},
    .sizes = {{"b", 2}, {"h", 8}, {"s", 256}, {"d", 64}, {"kv", 2}, {"page", 64}},
    .make = make,
});

}  // namespace
}  // namespace kiln
