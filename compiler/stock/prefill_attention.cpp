#include "compiler/kernels/prefill_attention.cpp"

#include "compiler/stock/attention_family.h"

namespace kiln {
namespace {

double reference(const AttentionOptions& options, const Element& element) {
  const HostArray& starts = element.tensors[5];
  const std::int64_t row = element.at[0];
  for (std::int64_t b = 0; b + 1 < starts.size(0); ++b) {
    const auto end = std::min<std::int64_t>(std::llround(starts(b + 1)), element.tensors[0].size(0));
    if (row >= std::llround(starts(b)) && row < end)
      return paged_reference(options, element, b, end - 1 - row);
  }
  return NAN;  // A row of no sequence is not written, and a new array holds NaN.
}

Kernel make(const Settings& settings) {
  const AttentionOptions options("prefill_attention", settings);
  Declaration declaration = declare_paged(
      "prefill_attention(q[tokens,h,d], k[pool,kv,page,d], v[pool,kv,page,d], pages[b,most], lengths[b], "
      "starts[bounds], o[tokens,h,d]",
      settings);
  declaration["starts"].dtype = int32;
  // The sequences share the tokens evenly.
  declaration.derived_sizes = [of_pages = declaration.derived_sizes](const Sizes& sizes) {
    Sizes more = of_pages(sizes);
    more["bounds"] = sizes.at("b") + 1;
    return more;
  };
  declaration["starts"].example = [](const Sizes& sizes, const Coordinates& at) {
    const std::int64_t start = at[0] * sizes.at("tokens") / std::max<std::int64_t>(sizes.at("b"), 1);
    return static_cast<double>(start);
  };
  declaration.reference = [=](const Element& element) { return reference(options, element); };
  declaration.flops = [=](const Sizes& sizes) {
    const std::int64_t each = sizes.at("tokens") / std::max<std::int64_t>(sizes.at("b"), 1);
    return 4 * options.pairs(each, sizes.at("most") * sizes.at("page")) * sizes.at("b") * sizes.at("h") *
           sizes.at("d");
  };
  if (settings["kv_dtype"] == "same") return jit(PrefillAttention{options}, declaration);
  return jit(
      [=](In q, In k, In v, In pages, In lengths, In starts, Out o, const Scalar& k_scale,
          const Scalar& v_scale) {
        prefill(options, {k_scale, v_scale}, q, k, v, pages, lengths, starts, o);
      },
      declaration);
}

const bool registered = register_stock({
    .name = "prefill_attention",
    .summary = "attention of rows starts[b] up to starts[b+1] of q, which are the last of lengths[b] tokens "
               "in pages",
    .options = {Family::dtype_option(),
                cache_option(),
                {"causal", {"off", "on"}},
                {"window", {"0"}},
                {"softcap", {"0"}}},
    .sizes = {{"b", 2}, {"h", 4}, {"s", 128}, {"d", 64}, {"kv", 2}, {"page", 64}, {"tokens", 200}},
    .make = make,
});

}  // namespace

void PrefillAttention::operator()(In q, In k, In v, In pages, In lengths, In starts, Out o) const {
  prefill(*this, {}, q, k, v, pages, lengths, starts, o);
}

}  // namespace kiln
