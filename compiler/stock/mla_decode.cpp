#include "compiler/kernels/mla_decode.cpp"

#include "compiler/stock/attention_family.h"
#include "compiler/stock/options.h"

namespace kiln {
namespace {

double reference(const Element& element) {
  const HostArray &q = element.tensors[0], &kv = element.tensors[1];
  std::vector<double> query(q.size(2));
  for (std::int64_t d = 0; d < q.size(2); ++d)
    query[d] = q(element.at[0], element.at[1], d) * number_of(element.arguments[5]);
  WeightedMean result;
  for_each_token(element.tensors[2], element.tensors[3], element.at[0], kv.size(0), kv.size(1),
                 [&](std::int64_t, std::int64_t page, std::int64_t row) {
                   double score = 0;
                   for (std::int64_t d = 0; page >= 0 && d < q.size(2); ++d)
                     score += query[d] * kv[{page, row, d}];
                   result.add(score, page < 0 ? 0 : kv(page, row, element.at[2]));
                 });
  return result.mean();
}

Kernel make(const Settings& settings) {
  Declaration declaration(
      "mla_decode(q[b,h,576], kv[pool,page,576], pages[b,most], lengths[b], o[b,h,512], scale)");
  declaration.set_types(settings.type("dtype"), {"o"});
  declaration["scale"].value = 1 / std::sqrt(576);
  describe_pages(declaration);
  declaration.reference = reference;
  declaration.flops = [](const Sizes& sizes) {
    return 2.0 * (576 + 512) * sizes.at("b") * sizes.at("h") * sizes.at("most") * sizes.at("page");
  };
  return jit(mla_decode, declaration);
}

const bool registered = register_stock({
    .name = "mla_decode",
    .summary = "attention of one query for each sequence, over paged keys that all heads share and that "
               "begin with the values",
    .options = {{"dtype", {"bf16", "fp16"}}},
    .sizes = {{"b", 2}, {"h", 16}, {"s", 128}, {"page", 64}},
    .make = make,
});

}  // namespace
}  // namespace kiln
