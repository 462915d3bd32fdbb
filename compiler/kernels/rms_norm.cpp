// y = w x / sqrt(the mean of the row's squares + eps).
//   kiln run rms_norm.cpp x=256x1024 w=1024 y=256x1024 eps=1e-6
#include <kiln/kiln.h>

using namespace kiln;

void rms_norm(In x, In w, Out y, const Scalar& eps) {
  for (auto m : tiles(x.size(0))) {
    Tile squares = zeros({m}, fp32);
    for (auto n : reduction(x.size(1))) squares += sum(x(m, n) * x(m, n), n);
    const Tile scale = rsqrt(squares / x.size(1) + eps);
    for (auto n : loop(x.size(1))) y(m, n) = x(m, n) * scale * w(n);
  }
}
