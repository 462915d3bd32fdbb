#include <kiln/kiln.h>
using namespace kiln;

void weighted(In w, In x, Out y) {
  for (auto i : tiles(y.size(0))) y(i) = unchanging(w(i)) * x(i);
}

const Kernel kernel = jit(weighted, "weighted(w: fp32[n], x: fp32[n], y: fp32[n])");
