#include "compiler/kernels/softmax.cpp"

#include <algorithm>
#include <cmath>

#include "compiler/jit/former.h"

namespace kiln {
namespace {

double reference(const Element& element) {
  const HostArray& x = element.tensors[0];
  const std::int64_t row = element.at[0];
  double top = -HUGE_VAL;
  for (std::int64_t n = 0; n < x.size(1); ++n) top = std::max(top, x(row, n));
  double total = 0;
  for (std::int64_t n = 0; n < x.size(1); ++n) total += std::exp(x(row, n) - top);
  return std::exp(x[element.at] - top) / total;
}

Kernel make(const Settings& settings) {
  Declaration declaration("softmax(x[rows,cols], y[rows,cols])");
  declaration.set_types(settings.type("dtype"), {"y"});
  declaration.reference = reference;
  const auto kernel = [](In x, Out y) { (former::is_wanted() ? former::softmax : softmax)(x, y); };
  return jit(kernel, declaration);
}

const bool registered = register_stock({
    .name = "softmax",
    .summary = "y = softmax of each row of x, computed in fp32",
    .options = {Family::dtype_option()},
    .sizes = {{"rows", 256}, {"cols", 1024}},
    .make = make,
});

}  // namespace
}  // namespace kiln
