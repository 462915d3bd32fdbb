// What the attention kernels share: which keys a query sees, and the softmax that takes them a block at a
// time.
#pragma once

#include <kiln/kiln.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <optional>

namespace attending {

using namespace kiln;

/// How many heads of queries share one of keys and values.
inline int group_size(int heads, int key_heads) {
  if (key_heads == 0 || heads % key_heads != 0) {
    throw UserError("attention: h is " + std::to_string(heads) + ", which is no multiple of kv, " +
                    std::to_string(key_heads));
  }
  return std::max(1, heads / key_heads);
}

/// Bounds a score to between -cap and cap.
inline Tile soft_cap(const Tile& x, double cap) { return tanh(x * (1 / cap)) * cap; }

/// Query `m` stands at key `m + shift`, and sees the keys less than `behind` before and `ahead` after that.
/// 0 is no limit.
struct Sight {
  Sight(const Attention& options, const Tile& offset)
      : behind(options.window), ahead(options.causal ? 1 : options.window), shift(offset) {}

  /// The tiles of `all` that the queries from `first` up to `limit` see.
  [[nodiscard]] Loop keys(const Loop& all, const Tile& first, const Tile& limit) const {
    return ahead == 0 ? all
                      : all.covering(behind > 0 ? first + shift - (behind - 1) : Tile(0),
                                     limit + shift + (ahead - 1));
  }

  [[nodiscard]] Tile hide(Tile x, const Tile& m, const Tile& n, double hidden = -infinity) const {
    if (ahead > 0) x = where(n < m + (shift + ahead), x, hidden);
    return behind > 0 ? where(n > m + (shift - behind), x, hidden) : x;
  }

  int behind;
  int ahead;
  Tile shift;
};

/// For each row `m`, the values' mean under the weights exp(norm * score).
class OnlineSoftmax {
 public:
  /// A running maximum starts finite: -infinity minus itself is NaN.
  OnlineSoftmax(const Axis& m, const Axis& e, double norm)
      : scale_(std::numbers::log2e * norm),
        top_(full({m}, std::numeric_limits<float>::lowest(), fp32)),
        total_(zeros({m}, fp32)),
        sum_(zeros({m, e}, fp32)) {}

  /// Lets the schedule split `keys` among SMs.
  Loop splitting(const Loop& keys) {
    const auto merge = [this](const Tile& top, const Tile& total, const Tile& sum) {
      const Tile higher = max(top_, top), ours = weight(top_, higher), theirs = weight(top, higher);
      total_ = total_ * ours + total * theirs;
      sum_ = sum_ * ours + sum * theirs;
      top_ = higher;
    };
    return keys.merging(merge, top_, total_, sum_);
  }

  void add(Tile scores, const Axis& n, const Tile& values) {
    // Up to here, rounding an exponent changes its power of two by less than 2^-17.
    constexpr double largest_exponent = 256;
    const Tile higher = max(top_, max(scores, n));
    // One fused operation scales a score and subtracts the scaled maximum, but that is rounded. Far from
    // zero its rounding would show, so there the maximum is subtracted first.
    const Tile far = abs(higher) > largest_exponent / scale_;
    scores = where(far, scores - higher, scores);
    Tile offset = where(far, 0, higher * -scale_);
    // fp8 would round small weights to zero, so there all are 256 times as large.
    if (size_of(values.dtype()) == 1) offset += lift_ = 8;
    const Tile weights = fast_exp2(fma(scores, scale_, offset)), kept = weight(top_, higher);
    total_ = total_ * kept + sum(weights, n);
    sum_ = mma(cast(weights, values.dtype()), values, sum_ * kept);
    top_ = higher;
  }

  /// Zeros for a row that saw no key.
  [[nodiscard]] Tile mean(const Tile& factor = 1.0) const {
    return sum_ * where(total_ == 0, 0.0, factor / total_);
  }
  /// 0 for a row that saw no key, and NaN for one with a score of NaN or infinity.
  [[nodiscard]] const Tile& total() const { return total_; }
  /// The natural logarithm of the sum of the weights.
  [[nodiscard]] Tile log_total() const {
    return where(total_ == 0, -infinity,
                 top_ * (scale_ * std::numbers::ln2) + (log2(total_) - lift_) * std::numbers::ln2);
  }

 private:
  [[nodiscard]] Tile weight(const Tile& score, const Tile& top) const {
    return fast_exp2((score - top) * scale_);
  }

  double scale_;
  int lift_ = 0;
  Tile top_, total_, sum_;
};

/// What an fp8 tensor's elements must be multiplied by.
struct Scales {
  std::optional<Tile> scores;  ///< That of the queries times that of the keys.
  Tile values = 1.0;
};

/// What `OnlineSoftmax` multiplies the results of `scores_of` by.
inline double norm_for(const Attention& options, int d) { return options.scores ? 1 : 1 / std::sqrt(d); }

inline Tile scores_of(const Attention& options, const Scales& scales, const Tile& queries, const Tile& keys,
                      int d, const Attention::Place& at) {
  Tile x = mma(queries, transpose(cast(keys, queries.dtype())));
  if (scales.scores) x *= *scales.scores;
  return options.scores ? options.scores(x * (1 / std::sqrt(d)), at) : x;
}

/// The tokens that a sequence has, as far as its row of the page table can hold them.
inline Tile length_of(const Tile& b, In lengths, In pages, int page_size) {
  if (page_size == 0) throw UserError("attention: a page must hold at least one token");
  return min(lengths(b), pages.size(1) * page_size);
}

}  // namespace attending
