// Each operation of docs/language.md against the host, on the GPU or else in the simulator.
#include <bit>
#include <cmath>

#include "kiln/kiln.h"
#include "tests/catch.h"

namespace kiln {
namespace {

constexpr int rows = 37;
constexpr int columns = 300;

using Expected = std::function<double(std::int64_t, std::int64_t)>;

void check_result(const Array& actual, const Expected& expected, double tolerance = 0) {
  const Comparison result = compare(
      actual.download(), [&](const Coordinates& at) { return expected(at[0], at[1]); }, tolerance, 60);
  INFO(result.str());
  CHECK(static_cast<bool>(result));
}

double total_of(std::int64_t count, const std::function<double(std::int64_t)>& term) {
  double total = 0;
  for (std::int64_t i = 0; i < count; ++i) total += term(i);
  return total;
}

template <class Number>
struct Operation {
  const char* text;
  Tile (*traced)(const Tile&, const Tile&);
  double (*host)(Number, Number);
};

/// One kernel stores each operation's result in a row of its own.
template <class Number>
void check_operations(const std::vector<Operation<Number>>& operations, const Array& x, const Array& y,
                      DType dtype, double tolerance) {
  const Array z(dtype, {std::ssize(operations), x.size(0)});
  jit([&](In a, In b, Out c) {
    for (auto n : tiles(a.size(0))) {
      for (int row = 0; row < std::ssize(operations); ++row) c(row, n) = operations[row].traced(a(n), b(n));
    }
  })(x, y, z);
  const HostArray a = x.download(), b = y.download();
  for (int row = 0; row < std::ssize(operations); ++row) {
    INFO(operations[row].text);
    check_result(
        z.select(0, row), [&](auto i, auto) { return operations[row].host(Number(a(i)), Number(b(i))); },
        tolerance);
  }
}

#define OPERATION(traced, host)                                                           \
  {#traced, [](const Tile& a, const Tile& b [[maybe_unused]]) -> Tile { return traced; }, \
   [](auto a, auto b [[maybe_unused]]) -> double { return host; }}
#define ALIKE(expression) OPERATION(expression, expression)

TEST_CASE("float math agrees with the host") {
  check_operations<double>({ALIKE(a + b),
                            ALIKE(a - b),
                            ALIKE(a * b),
                            ALIKE(a / (b * b + 1)),
                            ALIKE(-a),
                            ALIKE(a < b),
                            ALIKE(a >= b),
                            OPERATION(max(a, b), std::max(a, b)),
                            OPERATION(min(a, b), std::min(a, b)),
                            OPERATION(where(a > 0, a, b), a > 0 ? a : b),
                            OPERATION(abs(a), std::abs(a)),
                            OPERATION(floor(a), std::floor(a)),
                            OPERATION(exp(a), std::exp(a)),
                            OPERATION(exp2(a), std::exp2(a)),
                            OPERATION(log(a * a), std::log(a * a)),
                            OPERATION(log2(a * a), std::log2(a * a)),
                            OPERATION(sqrt(abs(a)), std::sqrt(std::abs(a))),
                            OPERATION(rsqrt(a * a), 1 / std::abs(a)),
                            OPERATION(sin(a), std::sin(a)),
                            OPERATION(cos(a), std::cos(a)),
                            OPERATION(tanh(a), std::tanh(a)),
                            OPERATION(erf(a), std::erf(a)),
                            OPERATION(sigmoid(a), 1 / (1 + std::exp(-a))),
                            OPERATION(relu(a), std::max(a, 0.0)),
                            OPERATION(silu(a), a / (1 + std::exp(-a))),
                            OPERATION(gelu(a), a * (1 + std::erf(a / std::sqrt(2))) / 2)},
                           Array::random(fp32, {columns}, 1), Array::random(fp32, {columns}, 2), fp32, 1e-5);
}

TEST_CASE("casts round as documented") {
  check_operations<double>(
      {OPERATION(cast(a, bf16), round_to(bf16, a)), OPERATION(cast(a, fp16), round_to(fp16, a)),
       OPERATION(cast(a * 4, int32), std::trunc(a * 4)), OPERATION(cast(a * 4, int8), std::trunc(a * 4)),
       OPERATION(cast(a, e5m2), round_to(e5m2, a)),
       OPERATION(cast(a * 512, e4m3), round_to(e4m3, std::clamp(a * 512, -448.0, 448.0))),
       OPERATION(bitcast(bitcast(a, int32) & 0x7fffffff, fp32), std::abs(a))},
      Array::random(fp32, {columns}, 1), Array::random(fp32, {columns}, 2), fp32, 0);
}

TEST_CASE("integer math agrees with the host") {
  check_operations<int>(
      // NOLINTNEXTLINE(bugprone-integer-division): it is what is tested.
      {ALIKE(a + b), ALIKE(a * b - 3), ALIKE(a / (b | 1)), ALIKE(a % (b | 1)), ALIKE(a & b), ALIKE(a ^ b),
       ALIKE(a << (b & 7)), ALIKE(a >> (b & 7)), ALIKE(a == b), ALIKE(a != b), ALIKE(a <= b),
       ALIKE(a > 0 && b > 0), ALIKE(a > 0 || !b), OPERATION(abs(a), std::abs(a)),
       OPERATION(max(a, b), std::max(a, b)), OPERATION(cast(a, int64) * 0x100000000 >> 31, a * 2),
       OPERATION(inline_cuda("__popc($0) + $1", int32, {a, b}), std::popcount(static_cast<unsigned>(a)) + b)},
      Array::integers(int32, {columns}, 20, 1), Array::integers(int32, {columns}, 20, 2), int32, 0);
}

/// Small integers, on which sums are exact.
struct Matrix {
  Array x = Array::integers(fp32, {rows, columns}, 9, 1);
  HostArray at = x.download();
  Array y{fp32, {rows, columns}};
  Array per_row{fp32, {rows}};
};

TEST_CASE_METHOD(Matrix, "an axis gives its coordinates, and a scalar is a launch argument") {
  jit([](In a, Out c, Scalar whole, Scalar real) {
    for (auto [m, n] : tiles(c)) c(m, n) = where(n <= m + whole, a(m, n) * real, m * 1000 + n);
  })(x, y, 5, 0.5);
  check_result(y, [&](auto i, auto j) { return j <= i + 5 ? at(i, j) / 2 : (i * 1000) + j; });
}

TEST_CASE_METHOD(Matrix, "a load outside its tensor reads the fill") {
  jit([](In a, Out c) {
    for (auto [m, n] : tiles(c)) c(m, n) = a.fill(-100)(m - 1, n + 1) + a(m, 0) + a(m + 30, n);
  })(x, y);
  check_result(y, [&](auto i, auto j) {
    return (i > 0 && j + 1 < columns ? at(i - 1, j + 1) : -100) + at(i, 0) +
           (i + 30 < rows ? at(i + 30, j) : 0);
  });
}

TEST_CASE_METHOD(Matrix, "sizes that one loop indexes must be equal, unless there is a fill") {
  const Array narrow = x.slice(1, 0, 8);
  const Kernel strict = jit([](In a, Out c) {
    for (auto [m, n] : tiles(c)) c(m, n) = a(m, n);
  });
  CHECK_THROWS_AS(strict(narrow, y), UserError);
  jit([](In a, Out c) {
    for (auto [m, n] : tiles(c)) c(m, n) = a.fill(7)(m, n);
  })(narrow, y);
  check_result(y, [&](auto i, auto j) { return j < 8 ? at(i, j) : 7; });
}

TEST_CASE_METHOD(Matrix, "a tile is stored transposed") {
  const Array flipped(bf16, {columns, rows});
  jit([](In a, Out c) {
    for (auto [m, n] : tiles(a)) c(n, m) = transpose(a(m, n));
  })(x, flipped);
  check_result(flipped, [&](auto i, auto j) { return at(j, i); });
}

TEST_CASE_METHOD(Matrix, "integer tiles gather and scatter") {
  const Array order(int32, {rows});
  order.upload([](const Coordinates& i) { return static_cast<double>(i[0] * 5 % rows); });
  jit([](In a, In index, Out c) {
    for (auto [m, n] : tiles(a)) c(index(m), n) = a(index(m), n * 7 % columns);
  })(x, order, y);
  check_result(y, [&](auto i, auto j) { return at(i, j * 7 % columns); });
}

TEST_CASE_METHOD(Matrix, "atomics count each element once") {
  const Array counts = Array::full(fp32, {10}, 0), ends = Array::full(int32, {2, rows}, 0);
  jit([](In a, InOut histogram, InOut extremes) {
    for (auto [m, n] : tiles(a)) {
      const Tile value = cast(a(m, n), int32);
      histogram(value).atomic_add(1);
      extremes(0, m).atomic_max(max(value * 0 + n, n));
      extremes(1, m).atomic_min(min(value * 0 - n - m, n));
    }
  })(x, counts, ends);
  const std::vector<double> values = at.values();
  check_result(counts, [&](auto bin, auto) { return std::ranges::count(values, bin); });
  check_result(ends, [&](auto i, auto j) { return i == 0 ? columns - 1 : 1 - columns - j; });
}

TEST_CASE_METHOD(Matrix, "an InOut sees its own tile's stores in order") {
  jit([](InOut a) {
    for (auto [m, n] : tiles(a)) {
      a(m, n) = a(m, n) + 1;
      a(m, n) = a(m, n) * 2;
    }
  })(x);
  check_result(x, [&](auto i, auto j) { return (at(i, j) + 1) * 2; });
}

TEST_CASE_METHOD(Matrix, "lanes outside the domain take no part in a reduction along either axis") {
  const Kernel kernel = jit([](In a, Out c) {
    for (auto m : tiles(a.size(0))) {
      Tile total = full({m}, 3, fp32), lowest = full({m}, infinity, fp32);
      for (auto n : reduction(a.size(1))) {
        total += sum(a(m, n) + 1, n);
        lowest = min(lowest, min(a(m, n) + n + 20, n));
      }
      c(m) = total * 100 + lowest;
    }
  });
  for (const Array& input : {x, x.transposed()}) {
    for (const char* schedule : {"", "tile=8x32 work=splitk:2"}) {
      INFO(schedule);
      const Array output(fp32, {input.size(0)});
      kernel.with(schedule)(input, output);
      const HostArray a = input.download();
      check_result(output, [&](auto i, auto) {
        double lowest = infinity;
        for (int j = 0; j < a.size(1); ++j) lowest = std::min(lowest, a(i, j) + j + 20);
        return ((3 + total_of(a.size(1), [&](auto j) { return a(i, j) + 1; })) * 100) + lowest;
      });
    }
  }
}

TEST_CASE_METHOD(Matrix, "each() carries a tile from one coordinate to the next") {
  jit([](In a, Out c) {
    for (auto m : tiles(a.size(0))) {
      Tile total = zeros({m}, fp32);
      for (auto i : each(a.size(1))) {
        when(i % 3 != 0, [&] { total += a(m, i); });
        c(m, i) = total;
      }
    }
  })(x, y);
  check_result(
      y, [&](auto i, auto j) { return total_of(j + 1, [&](auto k) { return k % 3 != 0 ? at(i, k) : 0; }); });
}

TEST_CASE_METHOD(Matrix, "covering() visits every tile of its window") {
  jit([](In a, Out c) {
    for (auto m : tiles(a.size(0))) {
      Tile total = zeros({m}, fp32);
      for (auto n : loop(a.size(1)).covering(m.first(), m.limit() + 40)) {
        total += sum(where(n >= m && n <= m + 40, a(m, n), 0), n);
      }
      c(m) = total;
    }
  }).with("tile=16x32")(x, per_row);
  check_result(per_row, [&](auto i, auto) { return total_of(41, [&](auto j) { return at(i, i + j); }); });
}

TEST_CASE_METHOD(Matrix, "a fixed axis covers a row of any size in one tile") {
  jit([](In a, Out c) {
    const Axis d = axis(a.fixed_size(1));
    for (auto m : tiles(each(a.size(0)))) c(m, d) = a(m, d) - sum(a(m, d) + 1, d);
  })(x, y);
  check_result(
      y, [&](auto i, auto j) { return at(i, j) - total_of(columns, [&](auto k) { return at(i, k) + 1; }); });
}

TEST_CASE_METHOD(Matrix, "a declared merge joins the parts of a split reduction") {
  const Kernel log_sum_exp = jit([](In a, Out c) {
    for (auto m : tiles(a.size(0))) {
      Tile top = full({m}, -1e30, fp32), total = zeros({m}, fp32);
      const auto merge = [&](const Tile& later_top, const Tile& later_total) {
        const Tile higher = max(top, later_top);
        total = total * exp(top - higher) + later_total * exp(later_top - higher);
        top = higher;
      };
      for (auto n : reduction(a.size(1)).merging(merge, top, total)) {
        const Tile peak = max(a(m, n), n);
        merge(peak, sum(exp(a(m, n) - peak), n));
      }
      c(m) = top + log(total);
    }
  });
  for (const char* schedule : {"", "tile=8x32 work=splitk:3", "tile=8x32 work=streamk"}) {
    INFO(schedule);
    const Array output(fp32, {rows});
    log_sum_exp.with(schedule)(x, output);
    check_result(
        output,
        [&](auto i, auto) { return std::log(total_of(columns, [&](auto j) { return std::exp(at(i, j)); })); },
        1e-5);
  }
}

TEST_CASE("mma is exact on small integers of every operand type") {
  const Kernel gemm = jit([](In a, In b, Out c) {
    for (auto [m, n] : tiles(c)) {
      Tile acc = full({m, n}, 5, c.dtype());
      for (auto k : reduction(a.size(1))) acc = mma(a(m, k), transpose(b(n, k)), acc);
      c(m, n) = acc;
    }
  });
  for (const DType dtype : {bf16, fp16, tf32, fp32, int8, e4m3, e5m2}) {
    INFO(name_of(dtype));
    const Array a = Array::integers(dtype, {70, 144}, 2, 1), b = Array::integers(dtype, {40, 144}, 2, 2);
    const Array c(dtype == int8 ? int32 : fp32, {70, 40});
    gemm(a, b, c);
    const HostArray x = a.download(), y = b.download();
    check_result(
        c, [&](auto i, auto j) { return 5 + total_of(144, [&](auto k) { return x(i, k) * y(j, k); }); });
  }
}

TEST_CASE("one mma's result feeds another") {
  const Array q = Array::integers(bf16, {150, 64}, 1, 1), k = Array::integers(bf16, {200, 64}, 1, 2);
  const Array v = Array::integers(bf16, {200, 32}, 2, 3), o(fp32, {150, 32});
  jit([](In query, In key, In value, Out output) {
    const Axis d = axis(query.fixed_size(1)), e = axis(value.fixed_size(1));
    for (auto m : tiles(query.size(0))) {
      Tile acc = zeros({m, e}, fp32);
      for (auto n : loop(key.size(0))) {
        const Tile scores = mma(query(m, d), transpose(key(n, d)));
        acc = mma(cast(relu(scores), bf16), value(n, e), acc);
      }
      output(m, e) = acc;
    }
  })(q, k, v, o);
  const HostArray x = q.download(), y = k.download(), z = v.download();
  check_result(o, [&](auto i, auto j) {
    return total_of(200, [&](auto n) {
      return std::max(total_of(64, [&](auto d) { return x(i, d) * y(n, d); }), 0.0) * z(n, j);
    });
  });
}

TEST_CASE("print shows each element once, and a failed check ends the launch") {
  std::string printed;
  const auto simulator = make_simulator({.print = [&](const std::string& text) { printed += text; }});
  const Array x = Array::from(int32, {3}, {41, 42, 43}, simulator), y(int32, {3}, simulator);
  const Kernel kernel = jit([](In a, Out c, Scalar bound) {
    for (auto m : tiles(a.size(0))) {
      print("100% \"x\"\\", a(m));
      check(a(m) > bound, "too small");
      c(m) = a(m);
    }
  });
  kernel(x, y, 40);
  INFO(printed);
  CHECK(std::ranges::count(printed, '\n') == 3);
  CHECK(printed.find("100% \"x\"\\") != std::string::npos);
  CHECK(printed.find("43") != std::string::npos);
  CHECK_THROWS_AS(kernel(x, y, 41), DeviceError);
  CHECK(printed.find("too small") != std::string::npos);
}

}  // namespace
}  // namespace kiln
