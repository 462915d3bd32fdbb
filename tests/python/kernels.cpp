// Plain functions, which have no declarations.
#include <kiln/kiln.h>
using namespace kiln;

void accumulate(In x, InOut total, const Scalar& weight) {
  for (auto i : tiles(x.size(0))) total(i) = total(i) + x(i) * weight;
}

void halve(In x, Out y) {
  for (auto i : tiles(x.size(0))) y(i) = x(i) / 2;
}
