// y = each row of x in stable order, or its start if y is narrower, and index = where each element stood.
//   kiln run sort.cpp x=256x1024 y=256x1024 index=256x1024 index.dtype=int32
#include <kiln/kiln.h>

#include <bit>

using namespace kiln;

constexpr int block_bits = 13;
constexpr int block = 1 << block_bits;

/// Where the key at `n` stands once its sorted run of `1 << bits` has merged with the run beside it: it moves
/// by as many keys of that run as precede it. Of equal keys, those of the first run precede.
Tile merged_place(const InOut& keys, const Tile& side, const Axis& m, const Axis& n, const Tile& bits,
                  bool descending) {
  const auto precedes = [&](const Tile& a, const Tile& b) {
    const Tile &low = descending ? b : a, &high = descending ? a : b;
    return low == low && !(high <= low);  // NOLINT(misc-redundant-expression): a NaN is the largest.
  };
  const Tile run = 1 << bits, other = (n ^ run) & -run, key = keys(side, m, n);
  const Tile count = max(min(keys.size(2) - other, run), 0);
  Tile ahead = zeros({n}, int32);
  for (auto step : each(bits + 1)) {
    const Tile more = min(ahead + (run >> step), count), theirs = keys(side, m, other + more - 1);
    ahead = where(where(n < other, precedes(theirs, key), !precedes(key, theirs)), more, ahead);
  }
  return n - (n & run) + ahead;
}

void sort_rows(In x, Out y, Out index, bool descending) {
  const int length = x.fixed_size(1);
  const auto sorted = [&](const Axis& m, const Axis& n) {
    return descending ? sort_descending(x(m, n), n) : sort(x(m, n), n);
  };
  if (length <= block) {
    const Axis n = axis(length, "n");
    for (auto m : tiles(x.size(0))) {
      const auto [key, place] = sorted(m, n);
      y(m, n) = key, index(m, n) = place;
    }
    return;
  }
  // A longer row is sorted in blocks. Each level then merges pairs of runs, from one side to the other.
  const InOut keys = InOut::scratch(x.dtype(), {2, x.size(0), length}, "keys");
  const InOut places = InOut::scratch(int32, {2, x.size(0), length}, "places");
  for (auto [m, b] : tiles(each(x.size(0)), each((length - 1) / block + 1))) {
    for (auto n : loop(length).by(block).covering(b * block, b * block + 1)) {
      const auto [key, place] = sorted(m, n);
      keys(0, m, n) = key, places(0, m, n) = place;
    }
  }
  const int last = std::bit_width(length - 1U) - block_bits - 1;
  for (auto level : each(last)) {
    for (auto [m, n] : tiles(each(x.size(0)), length)) {
      const Tile side = level % 2, to = merged_place(keys, side, m, n, block_bits + level, descending);
      const Tile key = keys(side, m, n), place = places(side, m, n);
      keys(1 - side, m, to) = key, places(1 - side, m, to) = place;
    }
  }
  for (auto [m, n] : tiles(each(x.size(0)), length)) {
    const Tile to = merged_place(keys, last % 2, m, n, block_bits + last, descending);
    y(m, to) = keys(last % 2, m, n), index(m, to) = places(last % 2, m, n);
  }
}

void sort(In x, Out y, Out index) { sort_rows(x, y, index, false); }
