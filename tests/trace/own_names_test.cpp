// A program that says `using namespace kiln` may have its own functions, variables and kernels with the names
// of Kiln's algorithms.
#include <algorithm>

#include "kiln/kiln.h"
#include "tests/catch.h"

using namespace kiln;

namespace {

/// Not Kiln's, which would give 1 for the tests' row.
Tile argmax(const Tile& x, const Axis& n) { return max(where(x == max(x, n), n, -1), n); }

constexpr int top_k = 7;

void cumsum(In x, Out y) {
  const Axis n = axis(3);
  for (auto m : tiles(x.size(0))) y(m) = argmax(x(m, n), n) + top_k;
}

void sort(std::vector<double>& values) { std::ranges::sort(values); }

TEST_CASE("a program's own names win over Kiln's algorithms") {
  std::vector<double> row{5, 5, 1};
  sort(row);
  const Array y(int32, {1});
  jit(cumsum)(Array::from(fp32, {1, 3}, row), y);
  CHECK(y.download()(0) == 2 + top_k);
}

}  // namespace
