// What a GEMM reads and adds up beside its MMAs.
#include "tests/kernels/drawn.h"

namespace kiln::test {
namespace {

void with_residual(In a, In b, In bias, In scale, In residual, Out c) {
  for (auto [m, n] : tiles(c)) {
    const Tile early = residual(m, n);
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
    c(m, n) = (acc + bias(n)) * scale(m) + early;
  }
}

void accumulate(In a, In b, InOut c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
    c(m, n) = acc + c(m, n) * 2;
  }
}

void with_side_sums(In a, In b, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32), squares = zeros({m}, fp32), top = full({n}, -9, fp32);
    for (auto k : reduction(a.size(1))) {
      squares += sum(a(m, k) * a(m, k), k);
      acc = mma(a(m, k), b(k, n), acc);
      top = max(top, max(b(k, n), k));
    }
    c(m, n) = acc + squares + top * 3;
  }
}

struct Operands {
  Operands(Dice& dice, Rig& rig)
      : m(dice.size(400)),
        n(dice.size(400)),
        k(dice.size(200)),
        a(rig.input(bf16, {m, k})),
        b(rig.input(bf16, {k, n}, {.dense = dice.below(2)})) {}

  int m, n, k;
  Guarded a, b;
};

TEST_CASE("an epilogue's loads give the same under every schedule") {
  check_cases(16, 400, [](std::size_t number) {
    return fault_in_case(number, [](Dice& dice) {
      Rig rig = drawn_rig(dice);
      const Operands o(dice, rig);
      const Guarded bias = rig.input(dice.among({bf16, fp32}), {o.n}), scale = rig.input(fp32, {o.m});
      const Guarded residual = rig.input(dice.among({bf16, fp32, int8}), {o.m, o.n}, dice.placement(2));
      const Guarded c = rig.output(fp32, {o.m, o.n});
      const Kernel kernel = jit(with_residual).with(rig.has_tma() ? "preload=on" : "");
      drawn_schedule(dice, kernel, o.a, o.b, bias, scale, residual, c)(o.a, o.b, bias, scale, residual, c);
      const HostArray biases = bias.download(), scales = scale.download(), residuals = residual.download();
      return wrong_in(c, [&, product = product_of(o.a, o.b)](const Coordinates& at) {
        return ((product(at) + biases(at[1])) * scales(at[0])) + residuals(at[0], at[1]);
      });
    });
  });
}

TEST_CASE("a product is added to its output in place under every schedule") {
  check_cases(10, 300, [](std::size_t number) {
    return fault_in_case(number, [](Dice& dice) {
      Rig rig = drawn_rig(dice);
      const Operands o(dice, rig);
      const Guarded c = rig.input(dice.among({fp16, fp32}), {o.m, o.n}, dice.placement(2));
      const HostArray before = c.download();
      drawn_schedule(dice, jit(accumulate), o.a, o.b, c)(o.a, o.b, c);
      return wrong_in(c, [&, product = product_of(o.a, o.b)](const Coordinates& at) {
        return product(at) + (2 * before(at[0], at[1]));
      });
    });
  });
}

TEST_CASE("sums and maxima of both operands are right under every schedule") {
  check_cases(10, 300, [](std::size_t number) {
    return fault_in_case(number, [](Dice& dice) {
      Rig rig = drawn_rig(dice);
      const Operands o(dice, rig);
      const Guarded c = rig.output(fp32, {o.m, o.n});
      drawn_schedule(dice, jit(with_side_sums), o.a, o.b, c)(o.a, o.b, c);
      const HostArray a = o.a.download(), b = o.b.download();
      std::vector<double> squares(o.m), top(o.n, -9);
      for (int k = 0; k < o.k; ++k) {
        for (int m = 0; m < o.m; ++m) squares[m] += a(m, k) * a(m, k);
        for (int n = 0; n < o.n; ++n) top[n] = std::max(top[n], b(k, n));
      }
      return wrong_in(c, [&, product = product_of(o.a, o.b)](const Coordinates& at) {
        return product(at) + squares[at[0]] + (3 * top[at[1]]);
      });
    });
  });
}

TEST_CASE("with preload=on, no thread loads from global memory or waits for the whole team") {
  Rig rig(Target::sm_90a);
  const Guarded a = rig.input(bf16, {256, 256}), c = rig.output(bf16, {256, 256}),
                row = rig.input(fp32, {256});
  const std::string keys = "tile=128x128x64 stages=3 store=tma preload=on";
  for (const Compiled& made : {jit(with_residual).with(keys).compile(Target::sm_90a, a, a, row, row, a, c),
                               jit(accumulate).with(keys).compile(Target::sm_90a, a, a, c)}) {
    CHECK_THAT(made.binary.ptx, !Catch::Contains("ld.global"));
    CHECK_THAT(made.binary.source, !Catch::Contains("role_barrier<1, 256>"));
  }
  CHECK_THROWS_WITH(jit(accumulate).with("preload=on work=splitk:2").compile(Target::sm_90a, a, a, c),
                    Catch::Contains("use preload=off"));
}

}  // namespace
}  // namespace kiln::test
