// Slices and reshapes that stay in registers, beside their likes that cannot.
#include <cmath>

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

struct Move {
  std::string name;
  std::function<Tile(const Tile&, Axis, Axis)> apply;              ///< To a tile, given its axes.
  std::function<std::int64_t(std::int64_t, std::int64_t)> column;  ///< That a row and a column read.
  bool in_registers;
};

constexpr int width = 64;

std::vector<Move> moves() {
  const auto turn = [](int by, bool in_registers) {
    return Move{fmt::format("rotation by {}", by),
                [by](const Tile& x, Axis, Axis d) { return slice(x, d, (d + by) % width); },
                [by](auto, auto j) { return (j + by) % width; }, in_registers};
  };
  const auto shift = [](int by, bool in_registers) {
    return Move{fmt::format("shift by {}", by),
                [by](const Tile& x, Axis, Axis d) { return slice(x, d, d + by); },
                [by](auto, auto j) { return j + by; }, in_registers};
  };
  const auto flip = [](int bits, bool in_registers) {
    return Move{fmt::format("flip of {}", bits),
                [bits](const Tile& x, Axis, Axis d) { return slice(x, d, d ^ bits); },
                [bits](auto, auto j) { return j ^ bits; }, in_registers};
  };
  return {turn(32, true),
          turn(8, true),
          turn(2, false),
          shift(-16, true),
          shift(24, true),
          shift(1, false),
          flip(1, true),
          flip(41, true),
          flip(4, false),
          {"even columns", [](const Tile& x, Axis, Axis d) { return slice(x, d, d / 2 * 2); },
           [](auto, auto j) { return j / 2 * 2; }, true},
          {"by the row", [](const Tile& x, Axis m, Axis d) { return slice(x, d, d ^ (m % 2)); },
           [](auto i, auto j) { return j ^ (i % 2); }, false}};
}

bool uses_shared_memory(const std::string& source) {
  return source.find("read_as<float>(__cvta_shared_to_generic") != std::string::npos;
}

TEST_CASE("a slice of an accumulator stays in registers if each thread holds what it reads") {
  const std::vector<Move> all = moves();
  check_in_parallel(all.size(), [&](std::size_t number) {
    const Move& move = all[number];
    Rig rig = rig_for(number % 2 == 0 ? Target::sm_90a : Target::sm_80);
    const Kernel kernel = jit([&](In a, In b, Out y) {
                            const Axis d = axis(width, "d");
                            for (auto m : tiles(a.size(0))) {
                              Tile acc = zeros({m, d}, fp32);
                              for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, d), acc);
                              y(m, d) = move.apply(acc, m, d);
                            }
                          })
                              .with(rig.target == Target::sm_90a ? "mma=wgmma tile.m=64 warps=4 swap=off"
                                                                 : "mma=sync tile.m=16 warps=1 swap=off");
    const Guarded a = rig.input(bf16, {70, 32});
    const Guarded b = rig.input(bf16, {32, width});
    const Guarded y = rig.output(fp32, {70, width});
    const Expected product = product_of(a, b);
    std::string fault = fault_of([&] { kernel(a, b, y); }, y,
                                 [&](const Coordinates& at) {
                                   const std::int64_t column = move.column(at[0], at[1]);
                                   return column >= 0 && column < width ? product({at[0], column}) : 0;
                                 });
    if (uses_shared_memory(kernel.source(rig.target, a, b, y)) == move.in_registers) fault += " wrong path";
    return fault.empty() ? fault : move.name + ": " + fault;
  });
}

TEST_CASE("a renamed axis and a reshape stay in registers if both sides lie alike") {
  const Kernel renamed = jit([](In x, Out y) {
    const Axis d = axis(256, "d"), e = axis(256, "e");
    for (auto m : tiles(x.size(0))) y(m, e) = slice(x(m, d) + 1, d, e);
  });
  const Kernel split = jit([](In x, Out y) {
    const Axis d = axis(256, "d"), g = axis(2, "g"), i = axis(128, "i");
    for (auto m : tiles(x.size(0))) y(m, g, i) = reshape(x(m, d) + 1, {d}, {g, i});
  });
  const Kernel joined = jit([](In x, Out y) {
    const Axis d = axis(256, "d"), g = axis(2, "g"), i = axis(128, "i");
    for (auto m : tiles(x.size(0))) y(m, d) = reshape(x(m, g, i) + 1, {g, i}, {d});
  });
  Rig rig = rig_for(Target::sm_90a);
  const auto check = [&](const Kernel& free, const Shape& from, const Shape& to) {
    const Kernel kernel = free.with("tile.m=2 warps=1");
    const Guarded x = rig.input(fp32, from);
    const Guarded y = rig.output(fp32, to);
    kernel(x, y);
    std::vector<double> expected = x.download().values();
    for (double& value : expected) ++value;
    CHECK(y.download().values() == expected);
    CHECK_FALSE(uses_shared_memory(kernel.source(rig.target, x, y)));
  };
  check(renamed, {5, 256}, {5, 256});
  check(split, {5, 256}, {5, 2, 128});
  check(joined, {5, 2, 128}, {5, 256});
}

TEST_CASE("a slice that no load or store has the axes of stays in the threads of its source") {
  struct Part {
    int groups;
    int step;
    int first;
  };
  Rig rig = rig_for(Target::sm_90a);
  const Guarded x = rig.input(fp32, {5, 512});
  const HostArray host = x.download();
  // The whole row, its second half, its odd elements, and a number of groups that is padded.
  for (const Part part : {Part{16, 1, 0}, Part{8, 1, 256}, Part{8, 2, 1}, Part{12, 1, 0}}) {
    const Kernel kernel = jit([&](In from, Out to) {
                            const Axis d = axis(512, "d"), g = axis(part.groups, "g"), i = axis(32, "i");
                            for (auto m : tiles(from.size(0)))
                              to(m) = sum(max(slice(from(m, d) * from(m, d) - max(from(m, d), d), d,
                                                    (g * 32 + i) * part.step + part.first),
                                              i),
                                          g);
                          }).with("tile=1 warps=1");
    const Guarded y = rig.output(fp32, {5});
    const auto expected = [&](const Coordinates& at) {
      double sum = 0;
      double top = -2;
      for (int d = 0; d < 512; ++d) top = std::max(top, host(at[0], d));
      for (int g = 0; g < part.groups; ++g) {
        double most = 0;
        for (int i = 0; i < 32; ++i)
          most = std::max(most, std::pow(host(at[0], (((g * 32) + i) * part.step) + part.first), 2));
        sum += most - top;
      }
      return sum;
    };
    INFO(part.first);
    CHECK(fault_of([&] { kernel(x, y); }, y, expected).empty());
    CHECK_FALSE(uses_shared_memory(kernel.source(rig.target, x, y)));
  }
}

TEST_CASE("a tile is multiplied by itself along a twin axis") {
  on_each(generations(), [](Rig& rig) {
    const Guarded x = rig.input(bf16, {150, 40});
    const Guarded y = rig.output(fp32, {150, 150});
    const Expected product = product_of(x, x.transposed());
    for (const int scale : {1, 2}) {
      const Kernel kernel = jit([=](In from, Out to) {
        const Axis d = axis(40, "d");
        for ([[maybe_unused]] auto once : tiles(each(1))) {
          for (auto i : loop(from.size(0)).by(64)) {
            const Axis j = i.twin("j");
            const Tile block = scale == 1 ? from(i, d) : cast(from(i, d) * scale, bf16);
            const Tile gram = mma(block, transpose(rename(block, i, j)));
            to(i, j) = gram + sum(gram * 0 + 1, j);
          }
        }
      });
      const auto launch = [&] {
        y.upload([](const Coordinates&) { return -1; });
        kernel(x, y);
      };
      CHECK(fault_of(launch, y, [&](const Coordinates& at) {
              return at[0] / 64 != at[1] / 64 ? -1 : (product(at) * scale * scale) + (at[0] < 128 ? 64 : 22);
            }) == "");
    }
  });
}

}  // namespace
}  // namespace kiln::test
