// Rounding, NaN and integer division.
#include <cmath>
#include <regex>

#include "tests/kernels/rig.h"

namespace {

// A program may have functions of its own under the names that the language has gained.
kiln::Tile fast_tanh(const kiln::Operand& x) { return x + 1; }
kiln::Tile fast_sin(const kiln::Tile& x) { return x + 2; }

}  // namespace

namespace kiln::test {
namespace {

/// Applies `function` to each of `values`.
std::vector<double> mapped(DType dtype, const std::vector<double>& values,
                           const std::function<Tile(Tile)>& function) {
  const Array x = Array::from(dtype, {std::ssize(values)}, values);
  const Array y(dtype, {std::ssize(values)});
  jit([&](In from, Out to) {
    for (auto i : tiles(to.size(0))) to(i) = function(from(i));
  })(x, y);
  return y.download().values();
}

TEST_CASE("a NaN beyond the length of a reduction has no effect") {
  const Kernel kernel = jit([](In a, In b, Out c, const Scalar& length) {
    for (auto [m, n] : tiles(c)) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(length)) acc = mma(a(m, k), b(k, n), acc);
      c(m, n) = acc;
    }
  });
  on_each(generations(), [&](Rig& rig) {
    const Guarded a = rig.input(bf16, {40, 136});
    const Guarded b = rig.input(bf16, {136, 72});
    const Guarded c = rig.output(fp32, {40, 72});
    a.slice(1, 75, 136).upload([](const Coordinates&) { return NAN; });
    b.slice(0, 75, 136).upload([](const Coordinates&) { return NAN; });
    for (const int length : {75, 64, 0, -3}) {
      const int used = std::max(length, 0);
      CHECK(fault_of([&] { kernel(a, b, c, length); }, c,
                     product_of(a.slice(1, 0, used), b.slice(0, 0, used))) == "");
    }
  });
}

TEST_CASE("a NaN in a row's max gives NaN, in that row alone") {
  const Kernel row_max = jit([](In x, Out y) {
    for (auto m : tiles(x.size(0))) {
      Tile top = full({m}, -infinity, fp32);
      for (auto n : reduction(x.size(1))) top = max(top, max(x(m, n), n));
      y(m) = top;
    }
  });
  on_each({Target::sm_80, Target::sm_90a}, [&](Rig& rig) {
    const Guarded x = rig.input(fp32, {6, 3000});
    x.upload(
        [](const Coordinates& at) { return at[0] % 2 == 0 && at[1] == at[0] * 700 ? NAN : -1.0 - at[1]; });
    const Guarded y = rig.output(fp32, {6});
    CHECK(fault_of([&] { row_max(x, y); }, y,
                   [](const Coordinates& at) { return at[0] % 2 == 0 ? NAN : -1; }) == "");
  });
}

TEST_CASE("integer / and % are those of C++, folded or not") {
  CHECK(mapped(int32, {-7, 7}, [](const Tile& x) { return x / 2; }) == std::vector<double>{-3, 3});
  CHECK(mapped(int32, {-7, 7}, [](const Tile& x) { return x % 2; }) == std::vector<double>{-1, 1});
  CHECK(mapped(int32, {0}, [](const Tile& x) { return x + ((Tile(-7) / 2) * 10) + (Tile(-7) % 2); })[0] ==
        -31);
}

TEST_CASE("a cast to e4m3 saturates") {
  CHECK(mapped(fp32, {1000, -1000, 17}, [](const Tile& x) { return cast(x, e4m3); }) ==
        std::vector<double>{448, -448, 16});
}

TEST_CASE("a cast to bf16 and back keeps its rounding inside a chain") {
  CHECK(mapped(fp32, {256, 258}, [](const Tile& x) { return cast(cast(x + 1, bf16), fp32) - x; }) ==
        std::vector<double>{0, 2});
}

TEST_CASE("an addition takes a product unrounded, a subtraction rounds it, and fma() never does") {
  const std::vector<double> x{1 + 0x1p-12};
  const double rounded = 1 + 0x1p-11;
  CHECK(mapped(fp32, x, [&](const Tile& a) { return a * a + -rounded; })[0] == 0x1p-24);
  CHECK(mapped(fp32, x, [&](const Tile& a) { return -rounded + a * a; })[0] == 0x1p-24);
  CHECK(mapped(fp32, x, [&](const Tile& a) { return a * a - rounded; })[0] == 0);
  CHECK(mapped(fp32, x, [&](const Tile& a) { return fma(a, a, -(a * a)); })[0] == 0x1p-24);
}

TEST_CASE("exp keeps a subnormal result, also where it takes its fast form") {
  const auto exponential = [](const Tile& x) { return exp(x); };
  CHECK(mapped(fp32, {-90}, exponential)[0] == Approx(8.194008e-40).epsilon(1e-5).scale(0));
  CHECK(mapped(bf16, {-90}, exponential)[0] == round_to(bf16, 8.194e-40));
  CHECK(mapped(bf16, {-90}, [](const Tile& x) { return sigmoid(x) * 1e30; })[0] == round_to(bf16, 8.194e-10));
}

TEST_CASE("a program's own function wins over the language's of that name") {
  CHECK(mapped(fp32, {5}, [](const Tile& x) { return fast_tanh(x) * fast_sin(x); })[0] == 42);
}

TEST_CASE("the PTX leaves ptxas no product and sum that it could contract") {
  const Array x(fp32, {8, 64}), y(fp32, {8, 64});
  const Kernel kernel = jit([](In from, Out to) {
    for (auto [m, n] : tiles(to)) {
      const Tile v = from(m, n);
      to(m, n) =
          inline_cuda("$0 * $0 - 1", fp32, {v}) + sum(v * 3, n) - tanh(v) * log(v) - erf(v) * sin(v) * exp(v);
    }
  });
  const std::string ptx = kernel.compile(Target::sm_90a, x, y).binary.ptx;
  CHECK_THAT(ptx, says("mul.rn.f32"));
  CHECK(!std::regex_search(ptx, std::regex(R"((mul|add|sub)(\.ftz|\.sat)*\.f(32|64))")));
}

TEST_CASE("fp32 operands keep every bit in an MMA") {
  on_each({Target::sm_90a}, [](Rig& rig) {
    const Guarded a = rig.input(fp32, {20, 9});
    a.upload([](const Coordinates& at) { return 65537 + at[0] + at[1]; });
    const Guarded b = rig.input(fp32, {9, 12});
    const Guarded c = rig.output(fp32, {20, 12});
    CHECK(fault_of([&] { plain_gemm()(a, b, c); }, c, product_of(a, b)) == "");
  });
}

TEST_CASE("a comparison allows a row of large values its own errors, and no other row") {
  const auto expected = [](const Coordinates& at) { return at[1] == 0 ? 0 : at[0] == 0 ? 100.0 : 1.0; };
  const auto off_in = [&](std::int64_t row) {
    const Array x(fp32, {4000, 8});
    x.upload([&](const Coordinates& at) { return expected(at) + (at[0] == row && at[1] == 0 ? 0.5 : 0); });
    return x.download();
  };
  CHECK(compare(off_in(0), expected, 0.01).wrong == 0);
  CHECK(compare(off_in(1), expected, 0.01).wrong == 1);
  CHECK(agree(off_in(0), off_in(-1), 0.01));
  CHECK(!agree(off_in(1), off_in(-1), 0.01));
}

TEST_CASE("a GELU that is stored in 16 bits takes a short form, whose error the rounding hides") {
  std::vector<double> values{0, 4.0, -4.0, 5.657, -5.657, 1e4, -1e4, 1e30, -1e30, INFINITY, NAN};
  for (int i = -3000; i < 3000; ++i) values.push_back(i / 512.0);
  const Array x = Array::from(fp32, {std::ssize(values)}, values), y(bf16, {std::ssize(values)});
  const Kernel kernel = jit([](In from, Out to) {
    for (auto i : tiles(to.size(0))) to(i) = gelu(from(i));
  });
  CHECK(kernel.source(Target::sm_90a, x, y).find("erff") == std::string::npos);
  CHECK(kernel.source(Target::sm_90a, x, Array(fp32, {std::ssize(values)})).find("erff") !=
        std::string::npos);
  kernel(x, y);
  const std::vector<double> given = x.download().values(), found = y.download().values();
  for (std::size_t i = 0; i < given.size(); ++i) {
    const double exact = given[i] / 2 * std::erfc(-given[i] / std::sqrt(2.0));
    const double error =
        (std::abs(exact) * (0x1p-8 + 0x1p-16)) + (std::min(std::abs(given[i]), 6.0) * 0x1p-23);
    CAPTURE(given[i], found[i]);
    REQUIRE((std::isnan(exact) ? std::isnan(found[i])
                               : found[i] == exact || std::abs(found[i] - exact) <= error));
  }
}

TEST_CASE("so does a GELU by tanh") {
  std::vector<double> values{0, 12.0, -12.0, 1e4, -1e4, 1e30, -1e30};
  for (int i = -1500; i < 1500; ++i) values.push_back(i / 256.0);
  const Array x = Array::from(fp32, {std::ssize(values)}, values), y(bf16, {std::ssize(values)});
  const Kernel kernel = jit([](In from, Out to) {
    for (auto i : tiles(to.size(0))) to(i) = from(i) * 0.5 * (1 + tanh(from(i)));
  });
  CHECK(kernel.source(Target::sm_90a, x, y).find("tanhf") == std::string::npos);
  kernel(x, y);
  const std::vector<double> given = x.download().values(), found = y.download().values();
  for (std::size_t i = 0; i < given.size(); ++i) {
    const double exact = given[i] / (1 + std::exp(-2 * given[i]));
    CAPTURE(given[i], found[i]);
    REQUIRE(std::abs(found[i] - exact) <= std::abs(exact) * (0x1p-8 + 0x1p-16));
  }
}

TEST_CASE("a sum has no mask where its tiles divide a constant length") {
  const auto summing = [](int length) {
    return jit([length](In x, Out y) {
      for (auto m : tiles(y.size(0))) {
        Tile total = zeros({m}, fp32);
        for (auto k : loop(length).by(64)) total += sum(x(m, k) + 1, k);
        y(m) = total;
      }
    });
  };
  for (const int length : {256, 250}) {
    const Array x = Array::from(fp32, {1, length}, std::vector<double>(length, 2)), y(fp32, {1});
    summing(length)(x, y);
    CHECK(y.download().values()[0] == 3 * length);
    CHECK((summing(length).source(Target::sm_90a, x, y).find("masked") == std::string::npos) ==
          (length == 256));
  }
}

}  // namespace
}  // namespace kiln::test
