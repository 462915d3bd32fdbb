// Short rows that move as one run, and reductions whose pieces are joined as one tile.
#include "tests/kernels/drawn.h"

namespace kiln::test {
namespace {

void shift_by_row_sums(In x, In bias, Out y) {
  for (auto [b, m] : tiles(x.size(0), x.size(1))) {
    Tile total = zeros({b, m}, fp32);
    for (auto n : loop(x.size(2))) total += sum(x(b, m, n), n);
    for (auto n : loop(x.size(2))) y(b, m, n) = x(b, m, n) + bias(n) - total;
  }
}

/// Mostly with no gap between its rows.
Placement packed(Dice& dice, DType dtype) {
  if (dice.one_in(6)) return dice.placement(3);
  return {.shift = dice.below(16 / size_of(dtype)), .gapless = true};
}

TEST_CASE("short rows are exact wherever they start and end") {
  check_cases(24, 600, [](std::size_t number) {
    return fault_in_case(number, [](Dice& dice) {
      Rig rig = rig_for(dice.among({Target::sm_80, Target::sm_90a}), dice.below(3));
      const int width = dice.among({1, 2, 3, 5, 7, 21, 50, 63, 70});
      const Shape sizes{1 + dice.below(5), dice.size(200), width};
      const DType from = dice.among({int8, fp16, fp32}), to = dice.among({fp16, fp32});
      const Guarded x = rig.input(from, sizes, packed(dice, from)), bias = rig.input(fp32, {width});
      const Guarded y = rig.output(to, sizes, packed(dice, to));
      const int columns = dice.among({width, width, 4, 64});
      const std::string keys = dice.one_in(3)
                                   ? ""
                                   : fmt::format("tile={}x{}x{} warps={}", dice.among({1, 1, 2}),
                                                 dice.among({1, 8, 32, 64}), columns, dice.among({2, 4}));
      const Kernel kernel = jit(shift_by_row_sums).with(keys + " flat=on");
      // A thread holds whole vectors, which can be too many in a wide tile that is no power of two.
      if (!keys.empty() && columns > 32 && columns != 64 &&
          message_of([&] { (void)kernel.schedule(x, bias, y); }).find("divides evenly") != std::string::npos)
        return std::string();
      drawn_schedule(dice, kernel, x, bias, y)(x, bias, y);
      const HostArray host = x.download(), biases = bias.download();
      return wrong_in(y, [&](const Coordinates& at) {
        double total = 0;
        for (int n = 0; n < width; ++n) total += host(at[0], at[1], n);
        return host(at[0], at[1], at[2]) + biases(at[2]) - total;
      });
    });
  });
}

TEST_CASE("short rows that lie end to end are moved in whole vectors unasked") {
  Rig rig(Target::sm_90a);
  const Shape sizes{1, 1 << 17, 21};
  const Guarded x = rig.input(fp16, sizes, {.gapless = true}), y = rig.output(fp16, sizes, {.gapless = true});
  const Guarded bias = rig.input(fp32, {21});
  CHECK_THAT(jit(shift_by_row_sums).schedule(x, bias, y), Catch::Contains("flat=on"));
  const std::string ptx = jit(shift_by_row_sums).compile(Target::sm_90a, x, bias, y).binary.ptx;
  CHECK_THAT(ptx, Catch::Contains("st.global.v4"));
}

void column_statistics(In x, Out y) {
  for (auto n : tiles(x.size(1))) {
    Tile total = full({n}, 5, fp32), top = full({n}, -1000, fp32);
    for (auto m : reduction(x.size(0))) {
      total += sum(x(m, n), m);
      top = max(top, max(x(m, n) - m, m));
    }
    y(n) = total * 16 + top;
  }
}

TEST_CASE("many pieces of a reduction are joined exactly") {
  check_cases(10, 200, [](std::size_t number) {
    return fault_in_case(number, [](Dice& dice) {
      Rig rig(dice.among({Target::sm_80, Target::sm_90a}), dice.below(3), dice.among({4, 16}));
      const int rows = dice.size(3000), columns = dice.size(40);
      const Guarded x = rig.input(bf16, {rows, columns}, dice.placement(2)), y = rig.output(fp32, {columns});
      jit(column_statistics)
          .with(fmt::format("tile={}x{} work={}", dice.among({1, 8, 32}), dice.among({4, 8, 16, 64}),
                            dice.among({"streamk", "streamk", "splitk:3", "splitk:40"})))(x, y);
      const HostArray host = x.download();
      return wrong_in(y, [&](const Coordinates& at) {
        double total = 5, top = -1000;
        for (int m = 0; m < rows; ++m) {
          total += host(m, at[0]);
          top = std::max(top, host(m, at[0]) - m);
        }
        return (total * 16) + top;
      });
    });
  });
}

TEST_CASE("a split cuts a reduction together with the loop around it") {
  const Kernel channel_sums = jit([](In x, Out y) {
    for (auto c : tiles(y.size(0))) {
      Tile total = zeros({c}, fp32);
      for (auto image : each(x.size(0)))
        for (auto pixel : reduction(x.size(2))) total += sum(x(image, c, pixel), pixel);
      y(c) = total;
    }
  });
  Rig rig = rig_for(Target::sm_90a);
  const Guarded x = rig.input(bf16, {7, 3, 150}), y = rig.output(fp32, {3});
  const HostArray host = x.download();
  const auto expected = [&](const Coordinates& at) {
    double total = 0;
    for (int i = 0; i < 7 * 150; ++i) total += host(i / 150, at[0], i % 150);
    return total;
  };
  for (const char* schedule : {"tile=2x64 work=streamk", "tile=4x32 work=splitk:6"})
    CHECK(fault_of([&] { channel_sums.with(schedule)(x, y); }, y, expected) == "");
}

}  // namespace
}  // namespace kiln::test
