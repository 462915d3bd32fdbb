// Adds each element's neighbours to it, `rounds` times, and counts its calls.
#include <kiln/kiln.h>
using namespace kiln;

void smooth(InOut x, InOut calls, const Scalar& rounds) {
  const InOut sums = InOut::scratch(fp32, {x.size(0)}, "sums");
  for ([[maybe_unused]] auto round : each(rounds)) {
    for (auto i : tiles(x.size(0))) sums(i) = x(i - 1) + x(i) + x(i + 1);
    for (auto i : tiles(x.size(0))) x(i) = sums(i);
  }
  calls(0) = calls(0) + 1;
}

const Kernel kernel = jit(smooth, "smooth(x: fp32[n], calls: fp32[1], rounds: int32 = 2)");
