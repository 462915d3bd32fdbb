// Atomics of whole tiles. Adds go out in vectors where the target has them.
#include <cmath>

#include "tests/kernels/drawn.h"

namespace kiln::test {
namespace {

const Kernel& scatter_add() {
  static const Kernel kernel = jit([](In a, In b, In rows, InOut y) {
    for (auto [m, n] : tiles(a.size(0), b.size(1)))
      y.fill(0)(rows(m), n).atomic_add(a(m, 0) * b(0, n) + a(m, 1) * b(1, n));
  });
  return kernel;
}

const Kernel& scatter_product() {
  static const Kernel kernel = jit([](In a, In b, In rows, InOut y) {
    for (auto [m, n] : tiles(a.size(0), b.size(1))) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
      y.fill(0)(rows(m), n).atomic_add(acc);
    }
  });
  return kernel;
}

TEST_CASE("atomic adds are exact on aligned, ragged and unaligned rows that repeat") {
  struct Output {
    int columns;
    Placement placement;
  };
  on_each(generations(), [](Rig& rig) {
    constexpr int count = 40;
    std::vector<double> indices;
    for (int i = 0; i < count; ++i) indices.push_back((i * 5 % 7) - 1);
    const Array rows = Array::from(int32, {count}, indices, rig.device);
    const Guarded a = rig.input(bf16, {count, 2});
    const Guarded b = rig.input(bf16, {2, 72});
    const Expected product = product_of(a, b);
    const Expected expected = [&](const Coordinates& at) {
      double sum = 3;
      for (int i = 0; i < count; ++i) sum += indices[i] == at[0] ? product({i, at[1]}) : 0;
      return sum;
    };
    for (const Output& output : {Output{64}, Output{67}, Output{70, {.shift = 2}}, Output{69, {.skew = 1}}}) {
      for (const auto& [kernel, dtype] : {std::pair(scatter_add(), fp32),
                                          {scatter_product(), fp32},
                                          {scatter_add(), bf16},
                                          {scatter_product(), fp16}}) {
        const Guarded y = rig.output(dtype, {5, output.columns}, output.placement);
        CAPTURE(output.columns);
        const auto launch = [&] {
          y.upload([](const Coordinates&) { return 3; });
          kernel(a, b, rows, y);
        };
        CHECK(fault_of(launch, y, expected) == "");
      }
    }
  });
}

TEST_CASE("atomic adds go out in vectors where the target, the type and the alignment allow") {
  Rig rig(Target::sm_90a);
  const Guarded a = rig.input(bf16, {256, 16});
  const Guarded b = rig.input(bf16, {16, 256});
  const Guarded rows = rig.input(int32, {256});
  const auto spells = [&](const Kernel& kernel, Target target, const Guarded& y, std::string_view text) {
    return kernel.source(target, a, b, rows, y).find(text) != std::string::npos;
  };
  const Guarded aligned = rig.output(fp32, {8, 256});
  const Kernel product = scatter_product().with("swap=off");
  CHECK(spells(scatter_add().with("tile=8x256"), Target::sm_90a, aligned, "red.global.add.v4.f32"));
  CHECK(spells(product, Target::sm_90a, aligned, "red.global.add.v2.f32"));
  CHECK_FALSE(spells(product, Target::sm_80, aligned, "red.global.add"));
  CHECK_FALSE(spells(product, Target::sm_90a, rig.output(fp32, {8, 256}, {.shift = 1}), "red.global.add"));
  CHECK_FALSE(spells(product, Target::sm_90a, rig.output(int32, {8, 256}), "red.global.add"));
}

/// Sorts tokens into their bins' lists. Whatever the order, each token must get a place of its own.
std::string fault_of_routing(Dice& dice) {
  Rig rig = drawn_rig(dice);
  const int tokens = dice.size(dice.among({10, 700}));
  const bool one_by_one = tokens < 50 && dice.one_in(2);
  const Guarded bins = rig.output(int32, {tokens});
  bins.upload([&](const Coordinates&) { return dice.below(6) - 1; });
  const Array counts = Array::full(dice.among({int32, uint32, int64, fp32}), {4}, 0, rig.device);
  const Guarded places = rig.output(int32, {tokens});
  const Kernel kernel = jit([=](In bin, InOut count, Out place) {
    for (auto m : one_by_one ? tiles(each(bin.size(0))) : tiles(bin.size(0)))
      place(m) = count(bin(m)).atomic_add(1);
  });
  drawn_schedule(dice, kernel, bins, counts, places)(bins, counts, places);
  std::map<double, std::vector<double>> lists;
  const std::vector<double> chosen = bins.download().values();
  const std::vector<double> given = places.download().values();
  for (int m = 0; m < tokens; ++m) lists[chosen[m]].push_back(given[m]);
  for (auto& [bin, list] : lists) {
    std::ranges::sort(list);
    for (int i = 0; i < std::ssize(list); ++i)
      if (list[i] != (bin >= 0 && bin < 4 ? i : 0))
        return fmt::format("place {} of bin {} is {}", i, bin, list[i]);
  }
  return "";
}

TEST_CASE("an atomic gives every thread that holds an element its old value, and 0 outside the tensor") {
  check_cases(10, 200, [](std::size_t number) { return fault_in_case(number, fault_of_routing); });
}

TEST_CASE("atomic extremes of floats cross zero and pass a NaN on") {
  on_each({Target::sm_80, Target::sm_90a}, [](Rig& rig) {
    for (const DType dtype : {fp32, bf16, fp16}) {
      const Array x(dtype, {4, 90}, rig.device);
      x.upload([](const Coordinates& at) {
        return at[0] == 2 && at[1] == 50 ? NAN : at[0] == 0 ? -at[1] - 2.0 : at[1] - 30.0;
      });
      const Array top = Array::from(dtype, {4}, {-infinity, -5, 0, -NAN}, rig.device);
      const Array bottom = Array::from(dtype, {4}, {infinity, 5, 0, NAN}, rig.device);
      jit([](In from, InOut most, InOut least) {
        for (auto [m, n] : tiles(from)) {
          most(m + n * 0).atomic_max(from(m, n));
          least(m + n * 0).atomic_min(from(m, n));
        }
      }).with("tile=4x32")(x, top, bottom);
      CHECK(fmt::format("{:.0f}", fmt::join(top.download().values(), " ")).starts_with("-2 59 nan"));
      CHECK(fmt::format("{:.0f}", fmt::join(bottom.download().values(), " ")).starts_with("-91 -30 nan"));
      CHECK(std::isnan(top.download()(3)));
      CHECK(std::isnan(bottom.download()(3)));
    }
  });
}

TEST_CASE("compare-and-swap builds a hash set, and an exchange loses no value") {
  for (const DType dtype : {int32, uint32, int64, fp32}) {
    CAPTURE(name_of(dtype));
    const Array table = Array::full(dtype, {64}, 0);
    const Array last = Array::full(dtype, {1}, 1000);
    const Array taken(dtype, {100});
    jit([](InOut slots, InOut latest, Out before) {
      for (auto m : tiles(before.size(0))) {
        const Tile key = m % 50 * 3 + 1;
        Tile slot = key % 7;
        repeat_while([&] { return max(slot, m) >= 0; },
                     [&] {
                       const Tile found = slots(slot).atomic_compare_swap(0, key);
                       slot = where(slot < 0 || found == 0 || found == key, -1, slot + 1);
                     });
        before(m) = latest(m * 0).atomic_exchange(m);
      }
    }).with("tile=32")(table, last, taken);
    std::vector<double> keys = table.download().values();
    std::erase(keys, 0);
    std::ranges::sort(keys);
    REQUIRE(keys.size() == 50);
    for (int i = 0; i < 50; ++i) CHECK(keys[i] == (3 * i) + 1);
    std::vector<double> values = taken.download().values();
    values.push_back(last.download()(0));
    std::ranges::sort(values);
    for (int i = 0; i <= 100; ++i) CHECK(values[i] == (i < 100 ? i : 1000));
  }
}

TEST_CASE("TMA adds the tiles of a loop, also where they overhang the tensor or start before it") {
  const Kernel kernel = jit([](In a, In b, InOut y, const Scalar& shift) {
                          for (auto [m, n] : tiles(a.size(0), b.size(1))) {
                            for (auto k : loop(a.size(1)))
                              y.fill(0)(m + shift, n).atomic_add(mma(a(m, k), b(k, n)));
                          }
                        }).with("store=tma");
  on_each({Target::sm_90a, Target::sm_100a, Target::sm_120}, [&](Rig& rig) {
    const Guarded a = rig.input(bf16, {150, 200});
    for (const auto& [columns, shift] : {std::pair(136, 0), {70, -3}}) {
      const Guarded b = rig.input(bf16, {200, columns}), y = rig.output(fp32, {150, columns});
      CHECK(kernel.source(Target::sm_90a, a, b, y, shift).find("tma_add") != std::string::npos);
      const Expected product = product_of(a, b);
      const auto launch = [&] {
        y.upload([](const Coordinates&) { return 3; });
        kernel(a, b, y, shift);
      };
      CHECK(fault_of(launch, y, [&](const Coordinates& at) {
              return at[0] - shift < 150 ? 3 + product({at[0] - shift, at[1]}) : 3;
            }) == "");
    }
  });
}

}  // namespace
}  // namespace kiln::test
