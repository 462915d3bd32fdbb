// c = act(a b + bias), summed in fp32.
//   kiln run gemm.cpp a=256x256 b=256x256 c=256x256
#include <kiln/kiln.h>

#include <string>

using namespace kiln;

Tile activate(const std::string& act, const Tile& x) {
  if (act == "relu") return relu(x);
  if (act == "silu") return silu(x);
  return act == "gelu" ? gelu(x) : x;
}

/// `bias` is one `In`, or none.
void linear(const std::string& act, In a, In b, Out c, auto... bias) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
    c(m, n) = activate(act, (acc + ... + bias(n)));
  }
}

void batched_linear(const std::string& act, In a, In b, Out c, auto... bias) {
  for (auto [g, m, n] : tiles<3>(c)) {
    Tile acc = zeros({g, m, n}, fp32);
    for (auto k : reduction(a.size(2))) acc = mma(a(g, m, k), b(g, k, n), acc);
    c(g, m, n) = activate(act, (acc + ... + bias(n)));
  }
}

void gemm(In a, In b, Out c) { linear("none", a, b, c); }
