// Reductions and scans, in the layouts that loads and MMAs give a tile.
#include "tests/kernels/drawn.h"

namespace kiln::test {
namespace {

constexpr int prime = 251;

/// Joins two maps x -> a x + b. That is associative, and shows any change of order.
std::array<Tile, 2> composed(const Tile& a, const Tile& b, const Tile& later_a, const Tile& later_b) {
  return {a * later_a % prime, (b * later_a + later_b) % prime};
}

enum class Way : std::uint8_t { reduce, forward, backward, sums, largest, least };

struct ScanCase {
  explicit ScanCase(Dice& dice)
      : way(static_cast<Way>(dice.below(6))),
        multiplies(dice.one_in(4)),
        loops(way != Way::backward && way < Way::largest && dice.one_in(2)),
        rows(dice.size(70)),
        columns(dice.size(multiplies ? 120 : dice.among({40, 300, 2500}))) {}

  void operator()(In x, In w, Out y) const {
    for (auto m : tiles(y.size(0))) {
      Tile a = full({m}, 1, int32);
      Tile b = zeros({m}, int32);
      const auto step = [&](const Axis& n) {
        const Axis k = axis(16, "k");
        // Lanes outside the domain hold something that would show.
        const Tile v = cast(multiplies ? mma(x(m, k), w(k, n)) : x.fill(9)(m, n), int32) + 100;
        const Tile factor = (v + n) % 7 + 1;
        if (way == Way::sums) y(m, n) = loops ? cumsum(v, n, b) : cumsum(v, n);
        if (way == Way::backward) y(m, n) = scan_backward({factor, v}, n, composed)[1];
        if (way == Way::forward)
          y(m, n) = (loops ? scan({factor, v}, n, composed, a, b) : scan({factor, v}, n, composed))[1];
        if (way == Way::largest) b = argmax(v, n);
        if (way == Way::least) b = argmin(-v, n);
        if (way != Way::reduce) return;
        const auto [own_a, own_b] = reduce({factor, v}, n, composed);
        b = composed(a, b, own_a, own_b)[1];
      };
      if (!loops) step(axis(columns, "n"));
      if (loops)
        for (auto n : loop(columns)) step(n);
      if (!has_prefixes()) y(m, 0) = b;
    }
  }

  [[nodiscard]] bool has_prefixes() const { return way != Way::reduce && way < Way::largest; }

  [[nodiscard]] std::vector<double> expected(const std::function<int(int)>& value) const {
    std::vector<double> row(columns);
    int total = 0;
    int best = 0;
    for (int i = 0; i < columns; ++i) {
      const int n = way == Way::backward ? columns - 1 - i : i;
      total = way == Way::sums ? total + value(n) : ((total * (((value(n) + n) % 7) + 1)) + value(n)) % prime;
      row[n] = total;
      if (value(n) > value(best)) best = n;
    }
    if (!has_prefixes()) row[0] = way == Way::reduce ? total : best;
    return row;
  }

  Way way;
  bool multiplies;
  bool loops;
  int rows;
  int columns;
};

std::string fault_of_scan(Dice& dice) {
  const ScanCase scan(dice);
  Rig rig = drawn_rig(dice);
  const DType dtype = scan.multiplies ? bf16 : dice.among({fp32, bf16, int8});
  const Guarded x = rig.input(dtype, {scan.rows, scan.multiplies ? 16 : scan.columns}, dice.placement(2));
  const Guarded w = rig.input(bf16, {16, scan.columns});
  const Guarded y = rig.output(int32, {scan.rows, scan.has_prefixes() ? scan.columns : 1}, dice.placement(2));
  const HostArray loaded = x.download();
  const Expected source =
      scan.multiplies ? product_of(x, w) : [&](const Coordinates& at) { return loaded[at]; };
  std::vector<std::vector<double>> rows;
  for (int m = 0; m < scan.rows; ++m)
    rows.push_back(scan.expected([&](int n) { return static_cast<int>(source({m, n})) + 100; }));
  drawn_schedule(dice, jit(scan), x, w, y)(x, w, y);
  return wrong_in(y, [&](const Coordinates& at) { return rows[at[0]][at[1]]; });
}

TEST_CASE("reductions and scans keep their order, and pass over lanes outside the domain") {
  check_cases(16, 600, [](std::size_t number) { return fault_in_case(number, fault_of_scan); });
}

TEST_CASE("the stock cumsum is exact on empty, short and split rows") {
  Rig rig = rig_for(Target::sm_90a, 1);
  for (const Shape& sizes : {Shape{0, 5}, Shape{3, 0}, Shape{70, 33}, Shape{2, 100001}}) {
    CAPTURE(sizes);
    const Guarded x = rig.input(int32, sizes);
    const Guarded y = rig.output(int32, sizes);
    std::vector<double> sums = x.download().values();
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += i % sizes[1] == 0 ? 0 : sums[i - 1];
    CHECK(fault_of([&] { stock("cumsum", "dtype=int32")(x, y); }, y,
                   [&](const Coordinates& at) { return sums[(at[0] * sizes[1]) + at[1]]; }) == "");
  }
}

TEST_CASE("argmax gives the first of equals, the first NaN, and a place in a row of minus infinity") {
  const Array x =
      Array::from(fp32, {4, 3}, {1, 5, 5, 7, NAN, NAN, -infinity, -infinity, -infinity, -0.0, 0, -1});
  const Array y(int32, {4, 2});
  jit([](In from, Out to) {
    const Axis n = axis(3);
    for (auto m : tiles(from.size(0))) to(m, 0) = argmax(from(m, n), n), to(m, 1) = argmin(from(m, n), n);
  })(x, y);
  CHECK(y.download().values() == std::vector<double>{1, 0, 1, 1, 0, 0, 0, 2});
}

TEST_CASE("a scan's function may use scalars, and a backward scan may be carried") {
  const Array x = Array::from(fp32, {5}, {1, 8, 2, 3, 0});
  const Array y(fp32, {5});
  jit([](In from, Out to, const Scalar& cap) {
    const Axis d = axis(3);
    for ([[maybe_unused]] auto once : tiles(each(1))) {
      Tile total = 0.0;
      for (auto block : each(2)) {
        const Tile at = d + (1 - block) * 3;
        to(at) =
            scan_backward(from(at), d, [&](const Tile& a, const Tile& b) { return min(a + b, cap); }, total);
      }
    }
  })(x, y, 13.5);
  CHECK(y.download().values() == std::vector<double>{13.5, 13, 5, 3, 0});
}

}  // namespace
}  // namespace kiln::test
