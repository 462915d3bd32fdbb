// c = (a a_scale) (b b_scale) in the block-scaled formats of tcgen05: MXFP8, NVFP4 and MXFP4.
//   kiln run scaled_gemm.cpp a=128x128 b=128x128 a_scale=128x4 b_scale=4x128 c=128x128 --target sm_100a \
//     a.dtype=e4m3 b.dtype=e4m3 a_scale.dtype=uint8 b_scale.dtype=uint8
#include <kiln/kiln.h>

using namespace kiln;

/// A scale covers `block` bytes along k, which in the 4-bit formats hold two elements each.
void multiply_scaled(int block, In a, In b, In a_scale, In b_scale, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1), "k"))
      acc = mma(a(m, k), a_scale(m, k / block), b(k, n), b_scale(k / block, n), acc);
    c(m, n) = acc;
  }
}

void scaled_gemm(In a, In b, In a_scale, In b_scale, Out c) {
  multiply_scaled(/*block=*/32, a, b, a_scale, b_scale, c);
}
