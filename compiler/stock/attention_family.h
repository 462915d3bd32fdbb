// What the stock attention kernels share on the host: their options, their examples and their reference.
#pragma once

#include <functional>
#include <limits>

#include "kiln/attention.h"
#include "kiln/stock.h"

namespace kiln {

/// The options `causal`, `window` and `softcap`.
struct AttentionOptions : Attention {
  AttentionOptions(std::string_view kernel, const Settings& settings);

  /// Whether a query that stands at key `query` sees `key`.
  [[nodiscard]] bool sees(std::int64_t query, std::int64_t key) const;
  [[nodiscard]] double capped(double score) const;
  /// How many of `keys` the last `queries` see in all.
  [[nodiscard]] double pairs(std::int64_t queries, std::int64_t keys) const;

  double cap = 0;
};

/// In float64, the mean of values under the weights exp(score).
class WeightedMean {
 public:
  void add(double score, double value);
  [[nodiscard]] double mean() const { return total_ == 0 ? 0 : sum_ / total_; }
  [[nodiscard]] double log_total() const;

 private:
  double top_ = std::numeric_limits<double>::lowest();
  double total_ = 0;
  double sum_ = 0;
};

/// The sizes of dense keys and values. Random ones have as many heads and rows as the queries, unless their
/// own are given.
std::string sizes_of_keys(const Settings& settings);
/// The flops of one product of every query with the keys that it sees.
double flops_of_scores(const AttentionOptions& options, const Sizes& sizes);

/// Calls `visit(token, page, row)` for each token of sequence `b`. A page that does not exist is -1.
void for_each_token(const HostArray& pages, const HostArray& lengths, std::int64_t b, std::int64_t pool,
                    std::int64_t page_size,
                    const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& visit);

/// For a kernel whose first arguments are q, k, v, pages and lengths: the wanted element of o, whose
/// query belongs to sequence `b` and has `later` tokens after it.
double paged_reference(const AttentionOptions& options, const Element& element, std::int64_t b,
                       std::int64_t later);

/// Types `pages` and `lengths`. In the examples, each sequence has `s` tokens in pages that lie scattered
/// over the pool.
void describe_pages(Declaration& declaration);

/// The option `kv_dtype`, and what it adds to the end of a declaration.
inline Family::Option cache_option() { return {"kv_dtype", {"same", "e4m3"}}; }
Declaration declare_paged(const std::string& start, const Settings& settings);

}  // namespace kiln
