#include "runtime/overlap.h"

#include "runtime/rules.h"

namespace kiln {

bool overlap(const Tensor& a, const Tensor& b) {
  return rules::overlap(&a, size_of(a.dtype), &b, size_of(b.dtype));
}

bool may_overlap_itself(const Tensor& tensor) { return rules::may_overlap_itself(&tensor); }

bool same_view(const Tensor& a, const Tensor& b) {
  return rules::same_view(&a, size_of(a.dtype), &b, size_of(b.dtype));
}

}  // namespace kiln
