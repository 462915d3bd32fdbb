// c = (a a_scale) (b b_scale) for fp8 operands, with a scale for each tensor, row or block.
//   kiln run fp8_gemm.cpp a=64x256 b=256x64 a_scale=1 b_scale=1 c=64x64 a.dtype=e4m3 b.dtype=e4m3
#include <kiln/kiln.h>

using namespace kiln;

constexpr int block = 128;

enum class Scales : std::uint8_t { tensor, row, block };

/// Hopper's tensor cores keep about 14 bits of a sum of fp8 products, so a promoted one leaves them each
/// block.
void multiply_fp8(Scales scales, bool promoted, In a, In b, In a_scale, In b_scale, Out c) {
  const Tile whole = scales == Scales::tensor ? a_scale(0) * b_scale(0) : Tile(1.0);
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    if (scales == Scales::block) {
      for (auto k : reduction(a.size(1)).by(block)) {
        const Tile scale = a_scale(m, k.first() / block) * b_scale(k.first() / block, n / block);
        acc += mma(a(m, k), b(k, n)) * scale;
      }
    } else if (promoted) {
      for (auto k : reduction(a.size(1)).by(block)) acc += mma(a(m, k), b(k, n));
    } else {
      for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
    }
    c(m, n) = scales == Scales::row ? acc * a_scale(m) * b_scale(n) : acc * whole;
  }
}

void fp8_gemm(In a, In b, In a_scale, In b_scale, Out c) {
  multiply_fp8(Scales::tensor, /*promoted=*/false, a, b, a_scale, b_scale, c);
}
