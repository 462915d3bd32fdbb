// Whether views share memory. Strides are not negative. Nothing here allocates.
#pragma once

#include "kiln/tensor.h"

namespace kiln {

/// Whether a byte lies in an element of both. Views that interleave without touching, such as two column
/// slices of one matrix, do not overlap. Strides too tangled to decide quickly count as overlapping.
bool overlap(const Tensor& a, const Tensor& b);

/// False if each dimension steps over all that have smaller strides, so that no two elements coincide.
bool may_overlap_itself(const Tensor& tensor);

/// Whether each position has the same bytes in both.
bool same_view(const Tensor& a, const Tensor& b);

}  // namespace kiln
