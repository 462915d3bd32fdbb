// y = the inclusive sums along each row of x.
//   kiln run cumsum.cpp x=256x1024 y=256x1024
#include <kiln/kiln.h>

using namespace kiln;

void cumsum(In x, Out y) {
  for (int i : {0, 1}) require_equal(y.size(i), x.size(i), "y must have the shape of x");
  const DType type = is_float(x.dtype()) ? fp32 : int32;
  // Few long rows are cut into parts, so that every SM has work. With one part, the first phase has no tiles.
  const Tile rows = x.size(0), parts = max(min(512 / max(rows, 1), x.size(1) / 32768), 1);
  const Tile length = ((x.size(1) - 1) / parts / 64 + 1) * 64;
  const InOut sums = InOut::scratch(type, {rows, parts}, "sums");
  for (auto [m, part] : tiles(rows, each(parts - 1))) {
    Tile total = zeros({m}, type);
    for (auto n : loop(length)) total += sum(x(m, part * length + n), n);
    sums(m, part) = total;
  }
  for (auto [m, part] : tiles(rows, each(parts))) {
    Tile total = zeros({m}, type);
    for (auto earlier : loop(part).by(128)) total += sum(sums(m, earlier), earlier);
    for (auto n : loop(length)) y(m, part * length + n) = cumsum(x(m, part * length + n), n, total);
  }
}
