// c = silu(a gate) * (a up), in one pass over a.
//   kiln run swiglu.cpp a=256x256 gate=256x256 up=256x256 c=256x256
#include <kiln/kiln.h>

using namespace kiln;

void swiglu(In a, In gate, In up, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile gated = zeros({m, n}, fp32);
    Tile linear = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) {
      const Tile x = a(m, k);
      gated = mma(x, gate(k, n), gated);
      linear = mma(x, up(k, n), linear);
    }
    c(m, n) = silu(gated) * linear;
  }
}
