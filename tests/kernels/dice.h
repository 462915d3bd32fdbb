// Seeded choices for the property tests.
#pragma once

#include <random>

#include "tests/kernels/rig.h"

namespace kiln::test {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : bits_(seed) {}

  int below(std::size_t count) { return static_cast<int>(bits_() % count); }
  bool one_in(int count) { return below(count) == 0; }
  template <class Value>
  Value among(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

  /// Often beside a multiple of a tile's size.
  int size(int most) {
    if (one_in(8)) return 1 + below(3);
    return one_in(2) ? 1 + below(most) : (8 * (1 + below(most / 8))) + among({0, 0, 1, -1});
  }

  Placement placement(int rank) {
    Placement placement{.dense = one_in(2) ? -1 : below(rank)};
    if (one_in(6)) placement.shift = among({1, 2, 4});
    if (one_in(6)) placement.skew = among({1, 2, 4});
    if (one_in(16)) placement.step = 2;
    return placement;
  }

 private:
  std::mt19937_64 bits_;
};

}  // namespace kiln::test
