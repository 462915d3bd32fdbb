#include <kiln/kiln.h>
using namespace kiln;

void scale(In x, Out y, const Scalar& factor, const Scalar& offset) {
  for (auto i : tiles(y.size(0))) y(i) = x(i) * factor + offset;
}

const Kernel kernel = jit(scale, "scale(x: fp32[n], y: fp32[n], factor=1, offset: int32=0)");
