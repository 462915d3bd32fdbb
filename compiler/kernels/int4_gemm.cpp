// c = a ((w - 8) scale + zero), for 4-bit weights with a scale and a zero for each group along k.
//   kiln run int4_gemm.cpp a=16x512 w=256x256 scale=4x256 zero=4x256 c=16x256 w.dtype=uint8
#include <kiln/kiln.h>

using namespace kiln;

/// Each byte of `w` holds two weights, the one of even k in its low bits.
void multiply_int4(int group, In a, In w, In scale, In zero, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) {
      const Tile levels = unpack(w(k / 2, n), k, Field::uint4) - 8;
      const Tile weights = levels * scale(k / group, n) + zero(k / group, n);
      acc = mma(a(m, k), cast(weights, a.dtype()), acc);
    }
    c(m, n) = acc;
  }
}

void int4_gemm(In a, In w, In scale, In zero, Out c) { multiply_int4(/*group=*/128, a, w, scale, zero, c); }
