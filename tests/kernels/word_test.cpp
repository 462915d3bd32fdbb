// Unsigned words, and the random numbers that are made of them.
#include <cmath>

#include "tests/kernels/drawn.h"

namespace kiln::test {
namespace {

using Word = std::uint32_t;

TEST_CASE("uint32 math wraps, and compares and divides without a sign") {
  const std::vector<double> words{0, 1, 7, 0x7fffffff, 0x80000000, 0x9e3779b9, 0xffffffff};
  const Array x = Array::from(uint32, {7}, words);
  const Array y(uint32, {12, 7, 7});
  jit([](In from, Out to) {
    for (auto [m, n] : tiles(from.size(0), from.size(0))) {
      const Tile a = from(m), b = from(n);
      const std::array results{a + b,
                               a - b,
                               a * b,
                               a / (b | 1),
                               a % (b | 1),
                               a >> (b & 31),
                               -a ^ b << 3,
                               max(a, b),
                               Tile(a < b),
                               multiply_high(a, b),
                               a * 0x85ebca6bU >> 7,
                               multiply_high(cast(a, int32), cast(b, int32))};
      for (int i = 0; i < std::ssize(results); ++i) to(i, m, n) = results.at(i);
    }
  })(x, y);
  const auto expected = [&](const Coordinates& at) {
    const auto a = static_cast<Word>(words[at[1]]);
    const auto b = static_cast<Word>(words[at[2]]);
    const auto signed_product = std::int64_t{static_cast<int>(a)} * static_cast<int>(b);
    return std::array<Word, 12>{a + b,
                                a - b,
                                a * b,
                                a / (b | 1U),
                                a % (b | 1U),
                                a >> (b & 31U),
                                -a ^ b << 3U,
                                std::max(a, b),
                                a < b,
                                static_cast<Word>(std::uint64_t{a} * b >> 32U),
                                a * 0x85ebca6bU >> 7U,
                                static_cast<Word>(signed_product >> 32)}
        .at(at[0]);
  };
  CHECK(compare(y.download(), expected, 0).first_wrong == "");
}

TEST_CASE("uint32 is reduced, split and converted without a sign") {
  on_each({Target::sm_90a}, [](Rig& rig) {
    const Guarded x = rig.output(uint32, {2, 3000});
    x.upload([](const Coordinates& at) { return 0xfff00000U + at[1]; });
    const Guarded y = rig.output(int64, {2, 2});
    const Kernel kernel = jit([](In from, Out to) {
      for (auto m : tiles(from.size(0))) {
        Tile total = zeros({m}, uint32);
        Tile least = full({m}, 0xffffffff, uint32);
        for (auto n : reduction(from.size(1)))
          total += sum(from(m, n), n), least = min(least, min(from(m, n), n));
        const Axis which = axis(2);
        to(m, which) = where(which == 0, total, least);
      }
    });
    const Word total = (0xfff00000U * 3000) + (3000 * 2999 / 2);
    for (const char* schedule : {"work=grid spread=1", "tile=1x256 work=splitk:3", "tile=1x256 spread=2"}) {
      CAPTURE(schedule);
      CHECK(fault_of([&] { kernel.with(schedule)(x, y); }, y,
                     [&](const Coordinates& at) { return at[1] == 0 ? total : 0xfff00000U; }) == "");
    }
  });
}

std::string fault_of_moves(Dice& dice) {
  Rig rig = drawn_rig(dice);
  const DType dtype = dice.among({uint32, uint32, int32, int64});
  const Shape sizes{dice.size(70), dice.size(300)};
  const Guarded x = rig.output(dtype, sizes, dice.placement(2));
  const Guarded y = rig.output(dtype, sizes, dice.placement(2));
  const double offset = dtype == int32 ? 0x7f000001 : 0xff000001;
  x.upload([&](const Coordinates& at) { return offset + static_cast<double>((at[0] * 1000) + at[1]); });
  const Kernel kernel = jit([](In from, Out to) {
    for (auto m : tiles(from.size(0))) {
      Tile least = from(m, 0);
      for (auto n : loop(from.size(1))) least = min(least, min(from(m, n), n));
      for (auto n : loop(from.size(1))) to(m, n) = slice(from(m, n) + 1, n, n) + least % 4;
    }
  });
  drawn_schedule(dice, kernel, x, y)(x, y);
  return wrong_in(
      y, [&](const Coordinates& at) { return offset + static_cast<double>((at[0] * 1000) + at[1]) + 2; });
}

TEST_CASE("a large integer keeps every bit through vectors, shuffles and shared memory") {
  check_cases(10, 200, [](std::size_t number) { return fault_in_case(number, fault_of_moves); });
}

TEST_CASE("random bits are those of Philox4x32-10") {
  const Array y(uint32, {2, 4});
  jit([](Out to) {
    for (auto n : tiles(4)) {
      to(0, n) = random_bits(0, n);
      to(1, n) = random_bits(0x299f31d0a4093822, 0x03707344, cast(0x13198a2e, uint32),
                             cast(0x85a308d3, uint32), cast(n, uint32) + 0x243f6a88U * 4);
    }
  })(y);
  // Two of the known answers of Random123.
  CHECK(y.download().values() == std::vector<double>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8,
                                                     0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("random numbers have their distribution, and depend on the seed but not on the schedule") {
  const Kernel kernel = jit([](Out uniform, Out normal, const Scalar& seed) {
    for (auto [m, n] : tiles(uniform)) {
      uniform(m, n) = random_uniform(seed, m, n);
      normal(m, n) = random_normal(seed + 100, m, n);
    }
  });
  const auto drawn = [&](const char* schedule, int seed) {
    const Array uniform(fp32, {100, 201});
    const Array normal(fp32, {100, 201});
    kernel.with(schedule)(uniform, normal, seed);
    return std::array{uniform.download().values(), normal.download().values()};
  };
  const auto [uniform, normal] = drawn("tile=8x128", 1);
  CHECK(drawn("tile=64x8 warps=2", 1) == std::array{uniform, normal});
  CHECK(drawn("tile=8x128", 2)[0] != uniform);
  CHECK(std::ranges::min(uniform) >= 0);
  CHECK(std::ranges::max(uniform) < 1);
  // Kolmogorov and Smirnov's distance, at a level of one in a thousand.
  const auto distance = [](std::vector<double> values, const std::function<double(double)>& share_below) {
    std::ranges::sort(values);
    const auto count = static_cast<double>(values.size());
    double most = 0;
    for (std::size_t i = 0; i < values.size(); ++i)
      most = std::max(most, std::abs(share_below(values[i]) - (static_cast<double>(i) / count)));
    return most * std::sqrt(count);
  };
  CHECK(distance(uniform, [](double x) { return x; }) < 1.95);
  CHECK(distance(normal, [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }) < 1.95);
}

}  // namespace
}  // namespace kiln::test
