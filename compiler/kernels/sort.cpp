// y = each row of x in stable order, or its start if y is narrower, and index = where each element stood.
//   kiln run sort.cpp x=256x1024 y=256x1024 index=256x1024 index.dtype=int32
#include <kiln/kiln.h>

using namespace kiln;

void sort_rows(In x, Out y, Out index, bool descending) {
  const Axis n = axis(x.fixed_size(1), "n");
  for (auto m : tiles(x.size(0))) {
    const auto [keys, places] = descending ? sort_descending(x(m, n), n) : sort(x(m, n), n);
    y(m, n) = keys;
    index(m, n) = places;
  }
}

void sort(In x, Out y, Out index) { sort_rows(x, y, index, false); }
