#include "compiler/stock/attention_family.h"

#include "compiler/kernels/online_softmax.h"
#include "compiler/stock/options.h"

namespace kiln {

AttentionOptions::AttentionOptions(std::string_view kernel, const Settings& settings) {
  constexpr int widest = 1 << 30;  // A position plus the window must fit int32.
  causal = settings.values.contains("causal") && settings["causal"] == "on";
  window = static_cast<int>(whole_option(kernel, settings, "window", widest));
  cap = real_option(kernel, settings, "softcap", 0, widest);
  if (cap > 0) scores = [limit = cap](const Tile& x, const Place&) { return attending::soft_cap(x, limit); };
}

bool AttentionOptions::sees(std::int64_t query, std::int64_t key) const {
  return (!causal || key <= query) && (window == 0 || std::abs(key - query) < window);
}

double AttentionOptions::capped(double score) const { return cap > 0 ? cap * std::tanh(score / cap) : score; }

double AttentionOptions::pairs(std::int64_t queries, std::int64_t keys) const {
  const std::int64_t reach = window > 0 ? window : queries + keys;
  std::int64_t count = 0;
  for (std::int64_t at = keys - queries; at < keys; ++at) {
    const std::int64_t end = std::min(keys, at + (causal ? 1 : reach));
    count += std::max<std::int64_t>(0, end - std::max<std::int64_t>(0, at - reach + 1));
  }
  return static_cast<double>(count);
}

void WeightedMean::add(double score, double value) {
  const double kept = std::exp(top_ - std::max(top_, score));
  top_ = std::max(top_, score);
  total_ = (total_ * kept) + std::exp(score - top_);
  sum_ = (sum_ * kept) + (std::exp(score - top_) * value);
}

double WeightedMean::log_total() const { return top_ + std::log(total_); }

std::string sizes_of_keys(const Settings& settings) {
  const auto size = [&](const char* own, const char* of_queries) -> std::string {
    const bool has_file = settings.rank("k") > 0 || settings.rank("v") > 0;
    return settings.sizes.contains(of_queries) && !settings.sizes.contains(own) && !has_file ? of_queries
                                                                                             : own;
  };
  return "[b," + size("kv", "h") + "," + size("t", "s") + ",d]";
}

double flops_of_scores(const AttentionOptions& options, const Sizes& sizes) {
  return 2 * options.pairs(sizes.at("s"), sizes.at(sizes.contains("t") ? "t" : "s")) * sizes.at("b") *
         sizes.at("h") * sizes.at("d");
}

void for_each_token(const HostArray& pages, const HostArray& lengths, std::int64_t b, std::int64_t pool,
                    std::int64_t page_size,
                    const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& visit) {
  const auto length = std::min<std::int64_t>(std::llround(lengths(b)), pages.size(1) * page_size);
  for (std::int64_t n = 0; n < length; ++n) {
    const std::int64_t page = std::llround(pages(b, n / page_size));
    visit(n, page >= 0 && page < pool ? page : -1, n % page_size);
  }
}

double paged_reference(const AttentionOptions& options, const Element& element, std::int64_t b,
                       std::int64_t later) {
  const HostArray &q = element.tensors[0], &k = element.tensors[1], &v = element.tensors[2];
  const HostArray &pages = element.tensors[3], &lengths = element.tensors[4];
  const bool scaled = k.tensor().dtype == e4m3;
  const double k_scale = scaled ? number_of(element.arguments.end()[-2]) : 1;
  const double v_scale = scaled ? number_of(element.arguments.end()[-1]) : 1;
  const std::int64_t kv = element.at[1] / (q.size(1) / k.size(1));
  const std::int64_t position =
      std::min<std::int64_t>(std::llround(lengths(b)), pages.size(1) * k.size(2)) - 1 - later;
  WeightedMean result;
  for_each_token(pages, lengths, b, k.size(0), k.size(2),
                 [&](std::int64_t n, std::int64_t page, std::int64_t row) {
                   if (!options.sees(position, n)) return;
                   double score = 0;
                   for (std::int64_t d = 0; page >= 0 && d < q.size(2); ++d)
                     score += q(element.at[0], element.at[1], d) * k(page, kv, row, d);
                   result.add(options.capped(score * k_scale / std::sqrt(q.size(2))),
                              page < 0 ? 0 : v(page, kv, row, element.at[2]));
                 });
  return result.mean() * v_scale;
}

void describe_pages(Declaration& declaration) {
  declaration["pages"].dtype = declaration["lengths"].dtype = int32;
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

Declaration declare_paged(const std::string& start, const Settings& settings) {
  const bool scaled = settings["kv_dtype"] == "e4m3";
  Declaration declaration(start + (scaled ? ", k_scale=1.0, v_scale=1.0)" : ")"));
  declaration.set_types(settings.type("dtype"), {"o"});
  if (scaled) declaration["k"].dtype = declaration["v"].dtype = e4m3;
  describe_pages(declaration);
  return declaration;
}

}  // namespace kiln
