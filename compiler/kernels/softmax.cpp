#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/jit/former.h"
#include "kiln/kiln.h"

namespace kiln {
namespace {

/// A running maximum starts finite: -infinity minus itself is NaN.
constexpr float lowest = std::numeric_limits<float>::lowest();

/// A term of a sum whose largest is 1, where a subnormal one does not count.
Tile term(const Tile& x, const Tile& top) { return fast_exp2((x - top) * std::numbers::log2e); }

void softmax(In x, Out y) {
  if (former::is_wanted()) return former::softmax(x, y);
  for (auto m : tiles(x.size(0))) {
    Tile top = full({m}, lowest, fp32);
    Tile total = zeros({m}, fp32);
    const auto merge = [&](const Tile& peak, const Tile& part) {
      total = total * term(top, max(top, peak)) + part * term(peak, max(top, peak));
      top = max(top, peak);
    };
    for (auto n : reduction(x.size(1)).merging(merge, top, total)) {
      const Tile peak = max(top, max(x(m, n), n));
      merge(peak, sum(term(x(m, n), peak), n));
    }
    const Tile share = fast_divide(1, total);
    for (auto n : loop(x.size(1))) y(m, n) = exp(x(m, n) - top) * share;
  }
}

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
  return jit(softmax, declaration);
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
