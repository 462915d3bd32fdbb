#pragma once

#include <algorithm>

#include "built_scale.h"
#include "kiln/array.h"

namespace kiln::test {

/// A tensor as C has it, for the length of one call.
struct View {
  View(const Array& array) : View(array.tensor()) {}
  View(const Tensor& tensor)
      : fields{
            .data = tensor.data, .dtype = tensor.dtype == bf16 ? KILN_BF16 : KILN_FP32, .rank = tensor.rank} {
    std::ranges::copy(tensor.sizes, fields.sizes);
    std::ranges::copy(tensor.strides, fields.strides);
  }
  operator const kiln_tensor*() const { return &fields; }

  kiln_tensor fields;
};

}  // namespace kiln::test
