// y = the inclusive sums along each row of x.
//   kiln run cumsum.cpp x=256x1024 y=256x1024
#include <kiln/kiln.h>

using namespace kiln;

void cumsum(In x, Out y) {
  for (auto m : tiles(x.size(0))) {
    Tile total = zeros({m}, is_float(x.dtype()) ? fp32 : int32);
    for (auto n : loop(x.size(1))) y(m, n) = cumsum(x(m, n), n, total);
  }
}
