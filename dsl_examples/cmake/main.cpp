// A program outside Kiln's tree, with a kernel of its own.
#include <kiln/kiln.h>

#include <iostream>

using namespace kiln;

void squared_relu(In a, In b, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
    c(m, n) = relu(acc) * acc;
  }
}

int main() {
  const Array a = Array::full(bf16, {100, 64}, 0.5), b = Array::full(bf16, {64, 72}, 0.25),
              c(fp32, {100, 72});
  jit(squared_relu, "squared_relu(a[m,k], b[k,n], c[m,n])")(a, b, c);
  const Comparison result = compare(c.download(), [](const Coordinates&) { return 64.0; }, 0);
  std::cout << result << '\n';
  return result ? 0 : 1;
}
