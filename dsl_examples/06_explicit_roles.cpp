// A warp-specialized GEMM with its roles, registers and channel written by hand, for Hopper and Blackwell
// alike.
#include <kiln/kiln.h>

#include <iostream>

using namespace kiln;

void gemm(In a, In b, Out c) {
  const Role load("load", {.warps = 4, .registers = 40});
  const Role math("math", {.warps = 8, .registers = 232});
  Channel operands("operands", 4, load, math);

  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) {
      load([&] { operands.send({a(m, k), b(k, n)}); });
      math([&] {
        auto [left, right] = operands.receive<2>();
        acc = mma(left, right, acc);
      });
    }
    math([&] { c(m, n) = acc; });
  }
}

int main() try {
  const Array a = Array::integers(bf16, {300, 328}, 3, 1);
  const Array b = Array::integers(bf16, {520, 328}, 3, 2).transposed();
  const Array c(bf16, {300, 520});

  jit(gemm, "gemm(a[m,k], b[k,n], c[m,n])").with("tile=128x256x64 work=persistent")(a, b, c);

  const HostArray x = a.download();
  const HostArray y = b.download();
  const auto expected = [&](const Coordinates& at) {
    double sum = 0;
    for (std::int64_t k = 0; k < x.size(1); ++k) sum += x(at[0], k) * y(k, at[1]);
    return sum;
  };
  const Comparison result = compare(c.download(), expected, 0);
  std::cout << result << '\n';
  return result ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
