#include "compiler/kernels/decode_attention.cpp"

#include "compiler/jit/former.h"
#include "compiler/stock/attention_family.h"

namespace kiln {
namespace {

Kernel make(const Settings& settings) {
  const AttentionOptions options("decode_attention", settings);
  Declaration declaration = declare_paged(
      "decode_attention(q[b,h,d], k[pool,kv,page,d], v[pool,kv,page,d], pages[b,most], lengths[b], o[b,h,d]",
      settings);
  declaration.reference = [=](const Element& element) {
    return paged_reference(options, element, element.at[0], 0);
  };
  declaration.flops = [=](const Sizes& sizes) {
    return 4 * options.pairs(1, sizes.at("most") * sizes.at("page")) * sizes.at("b") * sizes.at("h") *
           sizes.at("d");
  };
  if (settings["kv_dtype"] == "same") return jit(DecodeAttention{options}, declaration);
  return jit([=](In q, In k, In v, In pages, In lengths, Out o, const Scalar& k_scale,
                 const Scalar& v_scale) { decode(options, {k_scale, v_scale}, q, k, v, pages, lengths, o); },
             declaration);
}

const bool registered = register_stock({
    .name = "decode_attention",
    .summary = "attention of one query for each sequence, over the first lengths[b] tokens of its pages",
    .options = {Family::dtype_option(), cache_option(), {"window", {"0"}}, {"softcap", {"0"}}},
    .sizes = {{"b", 2}, {"h", 8}, {"s", 256}, {"d", 64}, {"kv", 2}, {"page", 64}},
    .make = make,
});

}  // namespace

void DecodeAttention::operator()(In q, In k, In v, In pages, In lengths, Out o) const {
  if (former::is_wanted() && window == 0 && !scores)
    return former::decode_attention(q, k, v, pages, lengths, o);
  decode(*this, {}, q, k, v, pages, lengths, o);
}

}  // namespace kiln
