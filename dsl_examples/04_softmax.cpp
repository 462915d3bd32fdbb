// Softmax of each row, for rows of any length. One pass keeps a running maximum and sum; a second one writes.
#include <kiln/kiln.h>

#include <cmath>
#include <iostream>
#include <limits>
#include <vector>

using namespace kiln;

void softmax(In x, Out y) {
  for (auto m : tiles(x.size(0))) {
    // Not -infinity: a row that starts with a tile of those would then subtract two of them.
    Tile top = full({m}, std::numeric_limits<float>::lowest(), fp32);
    Tile total = zeros({m}, fp32);
    for (auto n : loop(x.size(1))) {
      // Lanes past the end of the row take no part in max() or sum(), so nothing here masks them.
      const Tile higher = max(top, max(x(m, n), n));
      total = total * exp(top - higher) + sum(exp(x(m, n) - higher), n);
      top = higher;
    }
    for (auto n : loop(x.size(1))) y(m, n) = exp(x(m, n) - top) / total;
  }
}

int main() try {
  const bool small = default_device()->info().simulated;
  const int rows = small ? 37 : 4001, columns = small ? 1000 : 5000;
  const Array x = Array::random(fp32, {rows, columns}, 1);
  const Array y(fp32, {rows, columns});

  jit(softmax, "softmax(x[rows,columns], y[rows,columns])")(x, y);

  const HostArray input = x.download();
  std::vector<double> totals(rows);
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) totals[row] += std::exp(input(row, column));
  }
  const auto expected = [&](const Coordinates& at) { return std::exp(input[at]) / totals[at[0]]; };
  const Comparison result = compare(y.download(), expected, tolerance_of(fp32));
  std::cout << "softmax " << rows << 'x' << columns << ": " << result << '\n';
  return result ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
