#include "runtime/overlap.h"

#include <algorithm>

namespace kiln {
namespace {

/// The sums of `stride * x` over some terms, each with `0 <= x <= most`, kept by falling stride.
class Sums {
 public:
  void add(std::int64_t stride, std::int64_t most) {
    if (stride == 0 || most == 0) return;
    int at = 0;
    while (at < count_ && terms_[at].stride > stride) ++at;
    if (at == count_ || terms_[at].stride != stride) {
      for (int i = count_++; i > at; --i) terms_[i] = terms_[i - 1];
      terms_[at] = {stride, 0};
    }
    terms_[at].most += most;
    largest_ += stride * most;
  }

  /// Adds the offset of each byte of `tensor`.
  void add(const Tensor& tensor) {
    const int bytes = size_of(tensor.dtype);
    add(1, bytes - 1);
    for (int i = 0; i < tensor.rank; ++i)
      if (tensor.sizes[i] > 1) add(tensor.strides[i] * bytes, tensor.sizes[i] - 1);
  }

  bool may_reach(std::int64_t total) { return search(0, total, largest_); }

 private:
  bool search(int first, std::int64_t total, std::int64_t largest) {
    if (first == count_) return total == 0;
    const auto [stride, most] = terms_[first];
    const std::int64_t rest = largest - stride * most;
    const std::int64_t least = total > rest ? (total - rest - 1) / stride + 1 : 0;
    for (std::int64_t x = std::min(most, total / stride); x >= least; --x)
      if (--patience_ < 0 || search(first + 1, total - x * stride, rest)) return true;
    return false;
  }

  struct Term {
    std::int64_t stride;
    std::int64_t most;
  };
  std::array<Term, 2 * max_rank + 1> terms_{};
  int count_ = 0;
  std::int64_t largest_ = 0;
  int patience_ = 100000;
};

}  // namespace

bool overlap(const Tensor& a, const Tensor& b) {
  const auto a_begin = reinterpret_cast<std::uintptr_t>(a.data);
  const auto b_begin = reinterpret_cast<std::uintptr_t>(b.data);
  const std::uintptr_t a_end = a_begin + a.extent();
  const std::uintptr_t b_end = b_begin + b.extent();
  if (std::max(a_begin, b_begin) >= std::min(a_end, b_end)) return false;
  // They meet if an offset from a's first byte and one back from b's last add up to the distance between
  // those.
  Sums sums;
  sums.add(a);
  sums.add(b);
  return sums.may_reach(static_cast<std::int64_t>(b_end - 1 - a_begin));
}

bool may_overlap_itself(const Tensor& tensor) {
  if (tensor.extent() == 0) return false;
  for (int i = 0; i < tensor.rank; ++i) {
    if (tensor.sizes[i] == 1) continue;
    std::int64_t inner = 0;
    for (int j = 0; j < tensor.rank; ++j)
      if (j != i && tensor.strides[j] <= tensor.strides[i])
        inner += (tensor.sizes[j] - 1) * tensor.strides[j];
    if (tensor.strides[i] <= inner) return true;
  }
  return false;
}

bool same_view(const Tensor& a, const Tensor& b) {
  if (a.data != b.data || size_of(a.dtype) != size_of(b.dtype) || a.rank != b.rank) return false;
  for (int i = 0; i < a.rank; ++i)
    if (a.sizes[i] != b.sizes[i] || (a.sizes[i] > 1 && a.strides[i] != b.strides[i])) return false;
  return true;
}

}  // namespace kiln
