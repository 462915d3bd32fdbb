// A linear layer. The epilogue is ordinary math on the accumulator, so it costs no trip to memory.
#include <kiln/kiln.h>

#include <cmath>
#include <iostream>

using namespace kiln;

void linear(In a, In b, In bias, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
    c(m, n) = silu(acc + bias(n));  // bias(n) lacks the axis m, so it is broadcast along it.
  }
}

int main() try {
  const bool small = default_device()->info().simulated;
  const int m = small ? 300 : 4000, n = small ? 264 : 4104, k = small ? 200 : 1032;
  const Array a = Array::random(bf16, {m, k}, 1);
  const Array b = Array::random(bf16, {k, n}, 2);  // Any strides will do: this one is contiguous along n.
  const Array bias = Array::random(fp32, {n}, 3);
  const Array c(bf16, {m, n});

  jit(linear, "linear(a[m,k], b[k,n], bias[n], c[m,n])")(a, b, bias, c);

  const HostArray x = a.download(), y = b.download(), offset = bias.download();
  const auto expected = [&](const Coordinates& at) {
    double total = offset(at[1]);
    for (int i = 0; i < k; ++i) total += x(at[0], i) * y(i, at[1]);
    return total / (1 + std::exp(-total));
  };
  const Comparison result = compare(c.download(), expected, tolerance_of(bf16));
  std::cout << "linear " << m << 'x' << n << 'x' << k << ": " << result << '\n';
  return result ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
