#include <kiln/kiln.h>
using namespace kiln;

void linear(In x, In w, In bias, Out y) {
  for (auto [m, n] : tiles(y)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(x.size(1))) acc = mma(x(m, k), transpose(w(n, k)), acc);
    y(m, n) = relu(acc + bias(n));
  }
}

const Kernel kernel = jit(linear, "linear(x[m,k], w[n,k], bias[n], y[m,n])");
