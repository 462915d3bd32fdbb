// Loops that run while a condition holds, beside and around MMAs.
#include "tests/kernels/drawn.h"

namespace kiln::test {
namespace {

TEST_CASE("a loop runs while any lane has work left, or not at all") {
  const Array x = Array::from(int32, {2, 5}, {1, 1, 1, 1, 1, 1, 6, 7, 27, 2});
  const Array y(int32, {2, 5});
  jit([](In from, Out to) {
    const Axis n = axis(5);
    for (auto m : tiles(each(2))) {
      Tile value = from(m, n);
      Tile steps = zeros({n}, int32);
      repeat_while([&] { return max(value, n) > 1; },
                   [&] {
                     steps += value > 1;
                     value = where(value == 1, 1, where(value % 2 == 0, value / 2, value * 3 + 1));
                   });
      to(m, n) = steps;
    }
  })(x, y);
  CHECK(y.download().values() == std::vector<double>{0, 0, 0, 0, 0, 0, 8, 16, 111, 1});
}

/// Sums the products of the blocks of a linked list. The loop may also stand beside the MMAs, or around a
/// loop of them, and may end by what they computed.
std::string fault_of_walk(Dice& dice) {
  Rig rig = drawn_rig(dice);
  const int form = dice.below(4);
  const Guarded a = rig.input(bf16, {dice.size(150), 256});
  const Guarded b = rig.input(bf16, {256, dice.size(100)}, {.dense = 0});
  const Guarded c = rig.output(fp32, {a.size(0), b.size(1)});
  const Array next = Array::from(int32, {4}, {3, -1, 1, 1}, rig.device);
  const Kernel kernel = jit([=](In left, In right, In links, Out to) {
    for (auto [m, n] : tiles(to)) {
      Tile acc = zeros({m, n}, fp32);
      Tile at = 0;
      const auto add = [&](const Axis& k) {
        acc = mma(left.fill(0)(m, at * 64 + k), right.fill(0)(at * 64 + k, n), acc);
      };
      if (form == 0)
        for (auto k : reduction(64)) add(k);
      const auto goes_on = [&] {
        return form == 3 || form == 0 ? at >= 0 && max(max(acc, n), m) < 1e9 : at >= 0;
      };
      repeat_while(goes_on, [&] {
        if (form == 0) acc += 1;
        if (form == 1) add(axis(64));
        if (form >= 2)
          for (auto k : loop(64)) add(k);
        at = links(at);
      });
      to(m, n) = acc;
    }
  });
  drawn_schedule(dice, kernel, a, b, next, c)(a, b, next, c);
  const Expected head = product_of(a.slice(1, 0, form == 0 ? 64 : 128), b.slice(0, 0, form == 0 ? 64 : 128));
  const Expected tail = product_of(a.slice(1, 192, 256), b.slice(0, 192, 256));
  return wrong_in(c, [&](const Coordinates& at) { return head(at) + (form == 0 ? 3 : tail(at)); });
}

TEST_CASE("a loop with a condition is exact under every listed schedule of a GEMM") {
  check_cases(12, 400, [](std::size_t number) { return fault_in_case(number, fault_of_walk); });
}

}  // namespace
}  // namespace kiln::test
