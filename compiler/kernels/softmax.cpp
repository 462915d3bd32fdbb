// y = softmax of each row of x, with a running maximum.
//   kiln run softmax.cpp x=256x1024 y=256x1024
#include <kiln/kiln.h>

#include <limits>
#include <numbers>

using namespace kiln;

/// A running maximum starts finite: -infinity minus itself is NaN.
constexpr float lowest = std::numeric_limits<float>::lowest();

/// A term of a sum whose largest is 1, where a subnormal one does not count.
Tile term(const Tile& x, const Tile& top) { return fast_exp2((x - top) * std::numbers::log2e); }

void softmax(In x, Out y) {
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
