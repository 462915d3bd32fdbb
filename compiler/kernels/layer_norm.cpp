// y = w (x - the row's mean) / sqrt(its variance + eps) + bias.
//   kiln run layer_norm.cpp x=256x1024 w=1024 bias=1024 y=256x1024 eps=1e-5
#include <kiln/kiln.h>

using namespace kiln;

/// The variance has a pass of its own: the mean of squares less the squared mean cancels in fp32.
void layer_norm(In x, In w, In bias, Out y, const Scalar& eps) {
  for (auto m : tiles(x.size(0))) {
    Tile total = zeros({m}, fp32);
    for (auto n : reduction(x.size(1))) total += sum(x(m, n), n);
    const Tile mean = total / x.size(1);
    Tile squares = zeros({m}, fp32);
    for (auto n : reduction(x.size(1))) squares += sum((x(m, n) - mean) * (x(m, n) - mean), n);
    const Tile scale = rsqrt(squares / x.size(1) + eps);
    for (auto n : loop(x.size(1))) y(m, n) = (x(m, n) - mean) * scale * w(n) + bias(n);
  }
}
