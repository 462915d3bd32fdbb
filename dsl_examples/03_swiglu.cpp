// SwiGLU: two products that share their left operand. Each tile of x is fetched once and feeds both.
#include <kiln/kiln.h>

#include <cmath>
#include <iostream>

using namespace kiln;

void swiglu(In x, In w_gate, In w_up, Out y) {
  for (auto [m, n] : tiles(y)) {
    Tile gate = zeros({m, n}, fp32);
    Tile up = zeros({m, n}, fp32);
    for (auto k : reduction(x.size(1))) {
      const Tile input = x(m, k);
      gate = mma(input, w_gate(k, n), gate);
      up = mma(input, w_up(k, n), up);
    }
    y(m, n) = silu(gate) * up;
  }
}

int main() try {
  const bool small = default_device()->info().simulated;
  const int m = small ? 300 : 4000, n = small ? 200 : 4104, k = small ? 136 : 1032;
  const Array x = Array::random(fp16, {m, k}, 1);
  const Array w_gate = Array::random(fp16, {n, k}, 2).transposed();
  const Array w_up = Array::random(fp16, {n, k}, 3).transposed();
  const Array y(fp16, {m, n});

  jit(swiglu, "swiglu(x[m,k], w_gate[k,n], w_up[k,n], y[m,n])")(x, w_gate, w_up, y);

  const HostArray input = x.download(), first = w_gate.download(), second = w_up.download();
  const auto expected = [&](const Coordinates& at) {
    double gate = 0, up = 0;
    for (int i = 0; i < k; ++i) {
      gate += input(at[0], i) * first(i, at[1]);
      up += input(at[0], i) * second(i, at[1]);
    }
    return gate / (1 + std::exp(-gate)) * up;
  };
  const Comparison result = compare(y.download(), expected, tolerance_of(fp16));
  std::cout << "swiglu " << m << 'x' << n << 'x' << k << ": " << result << '\n';
  return result ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
