// Indices that the data or the user computes: gathers, slices, reshapes and flattened views.
#include <cmath>

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

// The simulator reports any byte touched outside the tensors, and on a GPU the guards would show it.
TEST_CASE("an index out of range reads the fill and writes nothing, whatever its type") {
  const Kernel gather = jit([](In table, In rows, Out y) {
    for (auto [m, n] : tiles(y)) y(m, n) = table.fill(7)(rows(m), n);
  });
  const Kernel product = jit([](In table, In rows, Out y) {
    for (auto [m, n] : tiles(y)) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(table.size(1)))
        acc = mma(table(rows(m), k), transpose(cast(k == n, bf16)), acc);
      y(m, n) = acc;
    }
  });
  const Kernel scatter = jit([](In rows, InOut y, const Scalar& atomic) {
    for (auto [m, n] : tiles(rows.size(0), y.size(1))) {
      when(atomic == 0, [&] { y(rows(m), n) = 5; });
      when(atomic != 0, [&] { y(rows(m), n).atomic_add(6); });
    }
  });
  on_each(generations(), [&](Rig& rig) {
    const Guarded table = rig.input(bf16, {5, 24});
    const HostArray values = table.download();
    for (const DType type : {int32, int64}) {
      // The last two would be rows 1 and 2 if their high bits were dropped.
      std::vector<double> wild{4, -1, 5, 2147483647, -2147483648.0, 1 << 28};
      if (type == int64) wild.insert(wild.end(), {4294967297.0, -4294967294.0});
      const Array rows = Array::from(type, {std::ssize(wild)}, wild, rig.device);
      const Guarded y = rig.output(fp32, {std::ssize(wild), 24});
      CHECK(fault_of([&] { gather(table, rows, y); }, y,
                     [&](const Coordinates& at) { return at[0] == 0 ? values(4, at[1]) : 7; }) == "");
      CHECK(fault_of([&] { product(table, rows, y); }, y,
                     [&](const Coordinates& at) { return at[0] == 0 ? values(4, at[1]) : 0; }) == "");
      const Guarded counts = rig.output(int32, {5, 24});
      for (const int atomic : {0, 1}) {
        CHECK(fault_of([&] { scatter(rows, counts, atomic); }, counts,
                       [](const Coordinates& at) { return at[0] == 4 ? 5 : -1; }) == "");
      }
    }
  });
}

std::vector<double> applied(const Shape& sizes,
                            const std::function<void(const Tile&, Axis, Axis, const Out&)>& body) {
  const Array y(fp32, sizes);
  jit([&](In x, Out z) {
    const Axis d = axis(6, "d");
    for (auto m : tiles(x.size(0))) body(x(m, d) * 1, m, d, z);
  })(Array::from(fp32, {1, 6}, {10, 11, 12, 13, 14, 15}), y);
  return y.download().values();
}

TEST_CASE("a slice reads a tile as a load reads a tensor") {
  using Values = std::vector<double>;
  CHECK(applied({1, 4}, [](const Tile& x, Axis m, Axis d, const Out& y) {
          const Axis j = axis(4);
          y(m, j) = slice(x, d, j + 3);
        }) == Values{13, 14, 15, 0});
  CHECK(applied({1, 6}, [](const Tile& x, Axis m, Axis d, const Out& y) { y(m, d) = slice(x, d, d - 1); }) ==
        Values{0, 10, 11, 12, 13, 14});
  CHECK(applied({1}, [](const Tile& x, Axis m, Axis d, const Out& y) {
          y(m) = slice(slice(x, d, 2), m, 0);
        }) == Values{12});
}

TEST_CASE("a reshape keeps the row-major order") {
  CHECK(applied({2, 3}, [](const Tile& x, Axis m, Axis d, const Out& y) {
          const Axis j = axis(2), g = axis(3);
          y(j, g) = sum(reshape(x, {d}, {g, j}), m);
        }) == std::vector<double>{10, 12, 14, 11, 13, 15});
  CHECK(applied({1, 6}, [](const Tile& x, Axis m, Axis d, const Out& y) {
          const Axis g = axis(3), j = axis(2);
          y(m, d) = reshape(reshape(x, {d}, {g, j}), {j, g}, {d});
        }) == std::vector<double>{10, 12, 14, 11, 13, 15});
}

TEST_CASE("a flattened view joins dimensions, also where one of them is the dense one") {
  const Kernel product = jit([](In a, In b, Out c) {
    const In rows = a.flatten(1, -1);
    for (auto [m, n] : tiles(c)) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(rows.size(1))) acc = mma(rows(m, k), b(k, n), acc);
      c(m, n) = acc;
    }
  });
  on_each({Target::sm_90a}, [&](Rig& rig) {
    const Guarded a = rig.input(bf16, {20, 35});
    const Guarded b = rig.input(bf16, {35, 16});
    const Guarded c = rig.output(fp32, {20, 16});
    const Array split =
        a.view(Tensor::strided(a.tensor().data, bf16, {20, 7, 5}, {a.tensor().strides[0], 5, 1}));
    CHECK(fault_of([&] { product(split, b, c); }, c, product_of(a, b)) == "");
    // The copy's rows of 5 are padded to 8.
    CHECK_THROWS_WITH(product.with("repack=on")(split, b, c), says("has stride 8, but needs 5"));
  });
}

unsigned marked_line = 0;

void mark(Here here = Here::current()) { marked_line = here.line(); }

/// `body` calls `mark` on its faulty line.
void check_refused(const std::string& start, const std::function<Tile(const In&, Axis, Axis)>& body) {
  const std::string message = message_of([&] {
    jit(
        [&](In x, Out y) {
          const Axis d = axis(8, "d");
          for (auto m : tiles(x.size(0))) y(m, d) = body(x, m, d);
        },
        "faulty(x[m,n], y[m,n])")(Array::full(fp32, {4, 8}, 1), Array(fp32, {4, 8}));
  });
  const std::string wanted = fmt::format("index_test.cpp:{}: {}", marked_line, start);
  CHECK(message.substr(0, wanted.size()) == wanted);
}

#define BODY [&](const In& x [[maybe_unused]], Axis m [[maybe_unused]], Axis d [[maybe_unused]])

TEST_CASE("slices, reshapes, views and requirements that cannot be are refused at their line") {
  check_refused("cannot slice along d: x(m, ...) is fp32[m]", BODY { return mark(), slice(x(m, 0), d, 1); });
  check_refused("slice: the index must be an integer", BODY { return mark(), slice(x(m, d), d, 0.5); });
  check_refused("reshape: the schedule sizes m", BODY { return mark(), reshape(x(m, d), {m}, {d}); });
  check_refused(
      "reshape: 8 elements cannot become 9", BODY { return mark(), reshape(x(m, d), {d}, {axis(9)}); });
  check_refused("flatten: dimension 1 comes after dimension 0", BODY { return mark(), x.flatten(1, 0)(m); });
  check_refused("im2col: it takes a tensor [batch,", BODY { return mark(), im2col(x, m, {})(0, 0, d); });
  check_refused(
      "require_equal: the host knows only", BODY { return mark(), require_equal(m.first(), 0, ""), 0; });
  check_refused("{ }: 8 is not 5", BODY { return mark(), require_equal(x.size(1), 5, "{}"), 0; });
}

TEST_CASE("a kernel that does nothing, or that no schedule fits, is refused at its tiles") {
  const Array x = Array::full(bf16, {8, 8}, 1);
  const Array y(fp32, {8, 8});
  const Kernel idle = jit([](In a, Out c) {
    for (auto [m, n] : (mark(), tiles(c))) {
      for (auto i : each(0)) c(m, n) = a(i, n);
    }
  });
  const std::string nothing = message_of([&] { idle(x, y); });
  CHECK_THAT(nothing, says(fmt::format("index_test.cpp:{}: these tiles() do nothing", marked_line)));
  const Kernel shallow = jit([](In a, Out c) {
    for (auto [m, n] : (mark(), tiles(c)))
      for (auto d : loop(a.size(1), "d").by(8)) c(m, n) = mma(a(m, d), a(d, n));
  });
  const std::string unfit = message_of([&] { shallow(x, y); });
  CHECK_THAT(unfit, says(fmt::format("index_test.cpp:{}: no schedule fits", marked_line)));
  CHECK_THAT(unfit, says("d multiples of 16"));
}

TEST_CASE("a scalar can be checked") {
  const Kernel kernel = jit([](Out y, const Scalar& limit) {
    check(y.size(0) <= limit, "too long");
    for (auto m : tiles(y.size(0))) y(m) = m;
  });
  const Rig rig(Target::sm_80);
  const Array y(int32, {3}, rig.device);
  kernel(y, 3);
  CHECK(y.download().values() == std::vector<double>{0, 1, 2});
  CHECK_THROWS_AS(kernel(y, 2), DeviceError);
}

TEST_CASE("inline CUDA that does not compile is refused at its line") {
  for (const char* text : {"no_such_function($0)", "($0", "$0; }", "/* $0", "\"", "make_float2($0, $0)",
                           "[] { asm volatile(\"no.such.op;\"); return 1; }()"}) {
    INFO(text);
    check_refused(
        "inline_cuda: the text does not compile",
        BODY { return mark(), inline_cuda(text, fp32, {x(m, d)}); });
  }
  check_refused(
      "inline_cuda: the text does not compile", BODY {
        const Tile good = inline_cuda("$0 + 1", fp32, {x(m, d)});
        const Tile bad = (mark(), inline_cuda("$0 +", fp32, {good}));
        return inline_cuda("$0 * 2", fp32, {bad});
      });
}

}  // namespace
}  // namespace kiln::test
