// Several loads of one tensor at small shifts, which share each thread's window of it.
#include "tests/kernels/dice.h"

namespace kiln::test {
namespace {

struct Taps {
  std::vector<std::array<int, 3>> shifts;
  std::array<int, 3> steps{1, 1, 1};
  double fill = 0;

  /// Each tap has a weight of its own, so that one in another's place shows.
  void operator()(In x, Out y) const {
    for (auto [a, b, c] : tiles(y.size(0), y.size(1), y.size(2))) {
      Tile total = zeros({a, b, c}, fp32);
      int weight = 0;
      for (const auto& [i, j, k] : shifts)
        total += x.fill(fill)((a * steps[0]) + i, (b * steps[1]) + j, (c * steps[2]) + k) * ++weight;
      y(a, b, c) = total;
    }
  }

  [[nodiscard]] double at(const HostArray& x, const Shape& sizes, const Coordinates& place) const {
    double total = 0;
    int weight = 0;
    for (const std::array<int, 3>& shift : shifts) {
      std::array<std::int64_t, 3> index{};
      bool inside = true;
      for (int d = 0; d < 3; ++d) {
        index[d] = (place[d] * steps[d]) + shift[d];
        inside &= index[d] >= 0 && index[d] < sizes[d];
      }
      total += (inside ? x(index[0], index[1], index[2]) : fill) * ++weight;
    }
    return total;
  }
};

Taps drawn(Dice& dice) {
  Taps taps{.fill = dice.among({0.0, 0.0, 3.0})};
  std::array<int, 3> reach{};
  for (int d = 0; d < 3; ++d) {
    reach[d] = dice.among({1, 2, 3, 5});
    taps.steps[d] = dice.among({1, 1, 1, 2, 2, 3, 4});
  }
  const int offset = dice.among({0, -1, -1, -2, 5, -9});
  for (int count = 1 + dice.below(10); count > 0; --count)
    taps.shifts.push_back(
        {offset + dice.below(reach[0]), dice.below(reach[1]) - 1, offset + dice.below(reach[2])});
  return taps;
}

TEST_CASE("stencils are exact for any shifts, steps, types, strides and tiles") {
  check_cases(24, 600, [](std::size_t number) {
    Dice dice(number);
    Rig rig = rig_for(dice.among({Target::sm_80, Target::sm_90a}), number);
    const Taps taps = drawn(dice);
    Shape sizes{1 + dice.below(9), dice.size(24), dice.size(72)};
    const Guarded y =
        rig.output(dice.among({fp32, fp16}), sizes, dice.one_in(4) ? dice.placement(3) : Placement());
    for (int d = 0; d < 3; ++d) sizes[d] *= taps.steps[d];
    const Guarded x = rig.input(dice.among({bf16, fp16, fp32, int8, int64}), sizes, dice.placement(3));
    const std::string schedule =
        dice.one_in(3)
            ? ""
            : fmt::format("tile={}x{}x{} warps={}", dice.among({1, 2, 4}), dice.among({1, 4, 8, 12}),
                          dice.among({8, 20, 32, 64}), dice.among({1, 2, 4}));
    const HostArray host = x.download();
    const std::string fault = fault_of([&] { jit(taps).with(schedule)(x, y); }, y,
                                       [&](const Coordinates& at) { return taps.at(host, sizes, at); });
    return fault.empty() ? fault : schedule + ": " + fault;
  });
}

std::size_t loads_of(const Taps& taps, const Guarded& x, const Guarded& y, const std::string& schedule) {
  const std::string ptx = jit(taps).with(schedule).compile(Target::sm_90a, x, y).binary.ptx;
  std::size_t count = 0;
  for (std::size_t at = 0; (at = ptx.find("ld.global", at + 1)) != std::string::npos;) ++count;
  return count;
}

TEST_CASE("a thread loads each element of a stencil once, in aligned vectors") {
  Rig rig = rig_for(Target::sm_90a);
  const Guarded x = rig.input(fp32, {8, 8, 256});
  Taps square;
  for (int i = 0; i < 9; ++i) square.shifts.push_back({(i / 3) - 1, (i % 3) - 1, 0});
  // Each thread has 4 by 2 pixels, and reads 6 by 4 where its nine taps are 72.
  CHECK(loads_of(square, x, rig.output(fp32, {8, 8, 256}), "tile=4x2x128 warps=1") == 24);

  const Taps along{{{0, 0, -1}, {0, 0, 0}, {0, 0, 1}}};
  CHECK(loads_of(along, x, rig.output(fp32, {8, 8, 256}), "tile=1x1x128 warps=1") == 3);

  const Taps pairs{{{0, 0, 0}, {0, 0, 1}}, {1, 1, 2}};
  CHECK(loads_of(pairs, x, rig.output(fp32, {8, 8, 128}), "tile=1x1x128 warps=1") == 2);
}

TEST_CASE("taps in loops share their loads too, under the keys that their loops took") {
  const Kernel blur = jit([](In x, Out y) {
    for (auto [m, n] : tiles(y)) {
      Tile total = zeros({m, n}, fp32);
      for (auto i : each(3))
        for (auto j : each(3)) total += x(m + i - 1, n + j - 1) * (i * 3 + j);
      y(m, n) = total;
    }
  });
  Rig rig = rig_for(Target::sm_90a);
  const Guarded x = rig.input(fp32, {9, 200});
  const Guarded y = rig.output(fp32, {9, 200});
  const auto expected = [host = x.download()](const Coordinates& at) {
    double total = 0;
    for (int tap = 0; tap < 9; ++tap) {
      const std::int64_t row = at[0] + (tap / 3) - 1, column = at[1] + (tap % 3) - 1;
      total += row >= 0 && row < 9 && column >= 0 && column < 200 ? host(row, column) * tap : 0;
    }
    return total;
  };
  for (const char* schedule : {"", "tile=4x128 warps=1", "stages=3 prefetch=2 keep=0 work=persistent"})
    CHECK(fault_of([&] { blur.with(schedule)(x, y); }, y, expected) == "");
  CHECK_THAT(blur.with("tile=4x128 warps=1").source(rig.target, x, y), says("_window[6][6]"));
}

TEST_CASE("neighbours that share an element load it once") {
  check_cases(16, 400, [](std::size_t number) {
    Dice dice(number);
    Rig rig = rig_for(dice.among({Target::sm_80, Target::sm_90a}), number);
    const int down = dice.among({1, 1, 2, 16}), across = dice.among({2, 2, 4, 64}),
              shift = dice.among({0, 0, 0, 1, 16, -3});
    const bool sums = dice.one_in(2);
    const Kernel kernel = jit([=](In x, Out y, Scalar columns) {
      const auto at = [&](const Axis& m, const Axis& n) { return x(m / down, (n + shift) / across); };
      if (!sums) {
        for (auto [m, n] : tiles(y)) y(m, n) = at(m, n);
        return;
      }
      for (auto m : tiles(y.size(0))) {
        Tile total = zeros({m}, fp32);
        for (auto n : reduction(columns)) total += sum(at(m, n) * (n % 5), n);
        y(m, 0) = total;
      }
    });
    const int rows = dice.size(40), columns = dice.size(600);
    const Shape sizes{((rows - 1) / down) + 1, (columns / across) + 1};
    const Guarded x = rig.input(dice.among({bf16, fp32, int8}), sizes, dice.placement(2));
    const Guarded y = rig.output(fp32, {rows, sums ? 1 : columns});
    const auto element = [&, host = x.download()](std::int64_t m, std::int64_t n) {
      const std::int64_t column = (n + shift) / across;
      return column >= 0 && column < sizes[1] ? host(m / down, column) : 0;
    };
    const auto expected = [&](const Coordinates& at) {
      double total = 0;
      for (int n = 0; n < columns; ++n) total += element(at[0], n) * (n % 5);
      return sums ? total : element(at[0], at[1]);
    };
    const std::string schedule = dice.one_in(3)
                                     ? ""
                                     : fmt::format("tile={}x{} warps={}", dice.among({1, 4, 8}),
                                                   dice.among({6, 24, 64, 1024}), dice.among({1, 4}));
    const std::string fault = fault_of([&] { kernel.with(schedule)(x, y, columns); }, y, expected);
    return fault.empty() ? fault : schedule + ": " + fault;
  });
  const Kernel packed = jit([](In w, Out y) {
    for (auto n : tiles(y.size(0))) {
      Tile total = zeros({n}, int32);
      for (auto k : reduction(w.size(1) * 2)) total += sum(unpack(w(n, k / 2), k, Field::uint4), k);
      y(n) = total;
    }
  });
  Rig rig(Target::sm_90a);
  const Kernel doubled = jit([](In x, Out y) {
    for (auto [m, n] : tiles(y)) y(m, n) = x(m, n / 2);
  });
  CHECK_THAT(doubled.source(rig.target, rig.output(bf16, {512, 2048}), rig.output(bf16, {512, 4096})),
             says("load_whole<4>"));
  CHECK_THAT(packed.source(rig.target, rig.output(uint8, {4096, 1024}), rig.output(int32, {4096})),
             says("load_whole<16>"));
}

struct Interleave {
  std::vector<int> order;
  int offset = 0;

  void operator()(In x, Out y) const {
    for (auto [m, n] : tiles(x))
      for (const int i : order) y(m, (n * static_cast<int>(order.size())) + (i + offset)) = x(m, n) + (5 * i);
  }
};

TEST_CASE("stores that fill each other's gaps write the same elements together") {
  check_cases(16, 400, [](std::size_t number) {
    Dice dice(number);
    Rig rig = rig_for(dice.among({Target::sm_80, Target::sm_90a}), number);
    const Interleave kernel{dice.among<std::vector<int>>({{0, 1}, {1, 0}, {2, 0, 1}, {0, 1, 2, 3}}),
                            dice.among({0, 0, 0, 1, 8, -2})};
    const auto step = std::ssize(kernel.order);
    const Shape sizes{dice.size(16), dice.size(96)};
    const Guarded x = rig.input(bf16, sizes, dice.placement(2));
    const Guarded y =
        rig.output(dice.among({bf16, fp16, fp32, int8, int32}),
                   {sizes[0], std::max<std::int64_t>((sizes[1] * step) + dice.among({0, 0, -1, 11}), 1)},
                   dice.one_in(4) ? dice.placement(2) : Placement());
    const std::string schedule = dice.one_in(3)
                                     ? ""
                                     : fmt::format("tile={}x{} warps={}", dice.among({1, 4, 8}),
                                                   dice.among({8, 20, 64, 256}), dice.among({1, 4}));
    const auto launch = [&] {
      y.upload([](const Coordinates&) { return 99; });
      jit(kernel).with(schedule)(x, y);
    };
    const std::string fault = fault_of(launch, y, [&, host = x.download()](const Coordinates& at) {
      const std::int64_t place = at[1] - kernel.offset;
      return place < 0 || place >= sizes[1] * step
                 ? 99
                 : host(at[0], place / step) + static_cast<double>(5 * (place % step));
    });
    return fault.empty() ? fault : schedule + ": " + fault;
  });
  Rig rig(Target::sm_90a);
  CHECK_THAT(jit(Interleave{{1, 0}})
                 .with("tile=4x256 warps=4")
                 .source(rig.target, rig.output(bf16, {8, 256}), rig.output(bf16, {8, 512})),
             says("vector_of<bf16>"));
}

}  // namespace
}  // namespace kiln::test
