#include "compiler/kernels/decode_attention.cpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/jit/former.h"

namespace kiln {
namespace {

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
  const auto kernel = [](In q, In k, In v, In pages, In lengths, Out o) {
    (former::is_wanted() ? former::decode_attention : decode_attention)(q, k, v, pages, lengths, o);
  };
  return jit(kernel, declaration);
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
