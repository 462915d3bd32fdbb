// A matrix product. The kernel says what to compute; Kiln derives the tiles, the TMA ring, the producer and
// consumer warps and the grid for whichever GPU runs it.
#include <kiln/kiln.h>

#include <iostream>

using namespace kiln;

void gemm(In a, In b, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
    c(m, n) = acc;
  }
}

int main() try {
  // No size is a multiple of a tile: loads and stores stay within bounds on their own.
  const bool small = default_device()->info().simulated;
  const int m = small ? 300 : 4000, n = small ? 264 : 4104, k = small ? 200 : 4040;
  const Array a = Array::integers(bf16, {m, k}, 3, 1);
  const Array b = Array::integers(bf16, {n, k}, 3, 2).transposed();
  const Array c(bf16, {m, n});

  const Kernel kernel = jit(gemm, "gemm(a[m,k], b[k,n], c[m,n])");
  kernel(a, b, c);

  // Sums of small integers are exact, so the tolerance is 0.
  const HostArray x = a.download(), y = b.download();
  const auto product = [&](const Coordinates& at) {
    double total = 0;
    for (int i = 0; i < k; ++i) total += x(at[0], i) * y(i, at[1]);
    return total;
  };
  const Comparison result = compare(c.download(), product, 0);
  std::cout << "gemm " << m << 'x' << n << 'x' << k << " on " << c.device()->info().name << '\n'
            << "schedule: " << kernel.schedule(a, b, c) << '\n'
            << result << '\n';
  return result ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
