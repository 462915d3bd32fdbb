// y = x convolved with filters, channels last, as an implicit GEMM.
//   kiln run conv2d.cpp x=2x14x14x64 weight=64x3x3x64 y=2x12x12x64
#include <kiln/kiln.h>

using namespace kiln;

void convolve(Window2d window, In x, In weight, Out y) {
  const auto [rows, columns] = window.size = {weight.fixed_size(1), weight.fixed_size(2)};
  require_equal(y.size(1), window.places(0, x.size(1)), "y needs a row for each place of the filter");
  require_equal(y.size(2), window.places(1, x.size(2)), "y needs a column for each place of the filter");
  const Out pixels = y.flatten(0, 2);
  for (auto [m, k] : tiles(pixels)) {
    const Patches patches = im2col(x, m, window);
    Tile acc = zeros({m, k}, fp32);
    const auto add = [&](const Tile& r, const Tile& s, const Tile& c) {
      acc = mma(patches(r, s, c), transpose(weight(k, r, s, c)), acc);
    };
    // With as few channels as a photograph has, several taps share a block.
    if (const int few = weight.fixed_size(3); few > 0 && few < 8) {
      for (auto i : reduction(rows * columns * few, "c")) add(i / few / columns, i / few % columns, i % few);
    } else {
      for (auto r : each(rows))
        for (auto s : each(columns))
          for (auto c : reduction(x.size(3))) add(r, s, c);
    }
    pixels(m, k) = acc;
  }
}

void conv2d(In x, In weight, Out y) { convolve({.stride = {1, 1}, .padding = {0, 0}}, x, weight, y); }
