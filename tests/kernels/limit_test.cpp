// Kernels at the ends of what the language allows: huge counts, tiny MMAs, deep nests and long chains.
#include <random>

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

template <class Action>
std::string refusal_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "it was not refused";
}

bool says(const std::string& message, std::string_view part) {
  return message.find(part) != std::string::npos;
}

void count_tiles(const InOut& y, const Operand& rows, const Operand& columns) {
  for (auto [i, j] : tiles(each(rows), each(columns))) {
    Tile sum = 0;
    for (auto k : reduction(y.size(0))) sum += kiln::sum(Tile(k) + 1 + 0 * (i + j), k);
    y(0).atomic_add(sum);
  }
}

TEST_CASE("more tiles than 32 bits count are refused under every work") {
  const Rig rig(Target::sm_100a);
  const Array y = Array::full(int32, {1}, 0, rig.device);
  const Kernel given = jit([](InOut z, const Scalar& a, const Scalar& b) { count_tiles(z, a, b); });
  const Kernel constant = jit([](InOut z) { count_tiles(z, 65536, 65536); });
  for (const char* work : {"work=grid", "work=persistent", "work=clc", "work=splitk:2", "work=streamk"}) {
    INFO(work);
    const Kernel kernel = given.with(work);
    // A split's planner has its own words for it.
    for (const std::string& message :
         {refusal_of([&] { kernel(y, 50000, 50000); }), refusal_of([&] { kernel(y, 65536, 65536); }),
          refusal_of([&] { constant.with(work)(y); })})
      CHECK((says(message, "of these tiles, but 32 bits") || says(message, "2^31 steps")));
    kernel(y, -50000, -50000);
    kernel(y, 3, 2);
  }
  CHECK(y.download().values()[0] == 5 * 6);
}

TEST_CASE("a count of tiles that only the device knows is checked there") {
  const Rig rig(Target::sm_90a);
  const Array y = Array::full(int32, {1}, 0, rig.device);
  const Kernel kernel = jit([](In sides, InOut z) { count_tiles(z, sides(0), sides(1)); });
  kernel(Array::from(int32, {2}, {3, 4}, rig.device), y);
  CHECK(y.download().values()[0] == 12);
  CHECK_THROWS_AS(kernel(Array::from(int32, {2}, {65536, 65536}, rig.device), y), Error);
}

TEST_CASE("an extent that 32 bits cannot count to is refused") {
  const Array y = Array::full(int32, {1}, 0, Rig(Target::sm_90a).device);
  const auto loops_over = [](Tile (*extent)(const Tile&)) {
    return jit([extent](Out z, const Scalar& n) {
      for (auto m : tiles(z.size(0))) {
        Tile total = zeros({m}, int32);
        for (auto j : loop(extent(n)).by(64)) total += sum(Tile(j) * 0 + 1, j);
        z(m) = total;
      }
    });
  };
  const Kernel square = loops_over([](const Tile& n) { return n * n; });
  square(y, 10);
  CHECK(y.download().values()[0] == 100);
  CHECK(says(refusal_of([&] { square(y, 65536); }), "the extent of this loop is 4294967296"));
  CHECK(says(refusal_of([&] { loops_over([](const Tile& n) { return n; })(y, INT32_MAX); }),
             "room for 2147483584"));
  CHECK(says(refusal_of([&] { loops_over([](const Tile&) { return Tile(std::int64_t{1} << 32); })(y, 0); }),
             "must fit in 32 bits"));
}

/// c = a b, where each side that is not 0 is an `axis()` of that extent.
Kernel small_product(int rows, int columns, int depth) {
  return jit([=](In a, In b, Out c) {
    const Axis k = axis(depth, "k");
    const auto multiply = [&](const Axis& m, const Axis& n) { c(m, n) = mma(a(m, k), b(k, n)); };
    if (rows == 0 && columns == 0) {
      for (auto [m, n] : tiles(c)) multiply(m, n);
    } else if (rows == 0) {
      for (auto m : tiles(c.size(0))) multiply(m, axis(columns));
    } else if (columns == 0) {
      for (auto n : tiles(c.size(1))) multiply(axis(rows), n);
    } else {
      for ([[maybe_unused]] auto i : tiles(each(1))) multiply(axis(rows), axis(columns));
    }
  });
}

TEST_CASE("an mma takes an axis() of any extent as its depth, rows or columns") {
  check_cases(18, 720, [](std::size_t number) {
    std::mt19937 bits(number);
    const auto side = [&] { return std::array{0, 0, 0, 1, 2, 4, 8, 9, 16}.at(bits() % 9); };
    const DType dtype = std::array{bf16, e4m3, tf32, int8, fp32, fp16}.at(number % 6);
    Rig rig = rig_for(
        std::array{Target::sm_90a, Target::sm_80, Target::sm_100a, Target::sm_120}.at(number / 6 % 4));
    const int rows = side();
    const int columns = side();
    const int depth = std::array{1, 2, 4, 8, 8, 16, 9, 48}.at(bits() % 8);
    // The operands go on past the depth, where they must not count.
    const Guarded a = rig.input(dtype, {rows == 0 ? 70 : rows, depth + 3});
    const Guarded b =
        rig.input(dtype, {depth + 3, columns == 0 ? 24 : columns}, {.dense = static_cast<int>(bits() % 2)});
    const Guarded c = rig.output(dtype == int8 ? int32 : fp32, {a.tensor().sizes[0], b.tensor().sizes[1]});
    const std::string fault = fault_of([&] { small_product(rows, columns, depth)(a, b, c); }, c,
                                       product_of(a.slice(1, 0, depth), b.slice(0, 0, depth)));
    return fault.empty() ? fault
                         : fmt::format("{}x{}x{} of {}: {}", rows, columns, depth, name_of(dtype), fault);
  });
}

TEST_CASE("the lanes that lengthen an mma's axis take no part in other math") {
  const Kernel kernel = jit([](In a, In b, Out c) {
    const Axis k = axis(4);
    for (auto [m, n] : tiles(c)) {
      const Tile shifted = a(m, k) + 1;
      c(m, n) = mma(cast(shifted, bf16), cast(b(k, n) + 1, bf16)) + sum(shifted, k) + slice(shifted, k, 5);
    }
  });
  on_each(generations(), [&](Rig& rig) {
    const Guarded c = rig.output(fp32, {20, 8});
    const Array a = Array::full(bf16, {20, 16}, 1, rig.device);
    const Array b = Array::full(bf16, {16, 8}, 2, rig.device);
    CHECK(fault_of([&] { kernel(a, b, c); }, c, [](const Coordinates&) { return (4 * 2 * 3) + (4 * 2); }) ==
          "");
  });
}

// Each round uses the one before it twice, so a walk that forgets what it has seen never ends.
constexpr int rounds = 48;

Tile settled(Tile h) {
  for (int i = 0; i < rounds; ++i) h = max(h, h / 2 + 1);
  return h;
}

TEST_CASE("extents, indices and requirements may share their parts") {
  const Kernel kernel = jit([](In x, In lengths, Out y) {
    const Tile rows = settled(y.size(0));
    require_equal(rows, x.size(0), "the rows");
    Tile length = lengths(0);
    for (int i = 0; i < rounds; ++i) length = min(min(length, x.size(1) + i), length + 1);
    for (auto m : tiles(rows)) {
      Tile total = zeros({m}, fp32);
      for (auto n : reduction(length)) total += sum(x(m, n + (settled(n.first() + 2) - n.first() - 2)), n);
      for (auto n : loop(settled(y.size(1))))
        y(m, n) = total + x(m, n + (settled(n.first() + 2) - n.first() - 2));
    }
  });
  const Rig rig = rig_for(Target::sm_90a);
  const Array x = Array::full(fp32, {5, 40}, 1, rig.device);
  const Array lengths = Array::full(int32, {1}, 30, rig.device);
  const Guarded y = rig.output(fp32, {5, 40});
  CHECK(fault_of([&] { kernel(x, lengths, y); }, y, [](const Coordinates&) { return 31; }) == "");
  CHECK(says(refusal_of([&] { kernel(x.slice(0, 0, 4), lengths, y); }), "the rows: 5 is not 4"));
}

TEST_CASE("the extents of an mma's loops may share their parts") {
  const Kernel kernel = jit([](In a, In b, Out c) {
    for (auto [m, n] : tiles(settled(c.size(0)), settled(c.size(1)))) {
      Tile acc = zeros({m, n}, fp32);
      for ([[maybe_unused]] auto i : each(settled(a.size(0)) / 32))
        for (auto k : reduction(settled(a.size(1)))) acc = mma(a(m, k), b(k, n), acc);
      c(m, n) = acc;
    }
  });
  Rig rig = rig_for(Target::sm_90a);
  const Guarded a = rig.input(bf16, {40, 72});
  const Guarded b = rig.input(bf16, {72, 24});
  const Guarded c = rig.output(fp32, {40, 24});
  CHECK(fault_of([&] { kernel(a, b, c); }, c, product_of(a, b)) == "");
}

TEST_CASE("tiles, masks and gathers may share their parts") {
  const Kernel kernel = jit([](In x, In table, Out y) {
    for (auto m : tiles(y.size(0))) {
      Tile narrow = x(m);
      Tile inside = m < y.size(0);
      Tile index = m % 2;
      Tile scalar = x(0);
      for (int i = 0; i < rounds; ++i) {
        narrow = cast(narrow * 2 - narrow, bf16);
        inside = inside && (inside && m < 100 + i);
        index = table(index, index);
        scalar = max(scalar, min(scalar, i));
      }
      y(m) = where(inside, narrow + 0, 0) + index + scalar;
    }
  });
  const Rig rig = rig_for(Target::sm_90a);
  const Guarded y = rig.output(fp32, {9});
  const Array x = Array::full(bf16, {9}, 3, rig.device);
  const Array table = Array::from(int32, {2, 2}, {0, 0, 0, 1}, rig.device);
  CHECK(fault_of([&] { kernel(x, table, y); }, y, [](const Coordinates& at) { return 6 + (at[0] % 2); }) ==
        "");
}

void nest(int depth, bool branches, const Tile& one, const std::function<void()>& body) {
  if (depth == 0) return body();
  if (branches) return when(one > -depth, [&] { nest(depth - 1, branches, one, body); });
  for ([[maybe_unused]] auto i : each(one)) nest(depth - 1, branches, one, body);
}

TEST_CASE("loops and branches nest 256 deep, and no deeper") {
  const Array y = Array::full(int32, {1}, 0, Rig(Target::sm_90a).device);
  for (const bool branches : {false, true}) {
    const auto nested = [&](int depth) {
      return jit([=](Out z) {
        for (auto m : tiles(z.size(0))) nest(depth - 1, branches, z.size(0), [&] { z(m) = depth; });
      });
    };
    const int deepest = sweeps_whole() ? 256 : 64;
    nested(deepest)(y);
    CHECK(y.download().values()[0] == deepest);
    CHECK(nested(256).fingerprint(y) != nested(255).fingerprint(y));
    for (const int depth : {257, 1000})
      CHECK(says(refusal_of([&] { nested(depth)(y); }), "more than 256 deep"));
  }
}

}  // namespace
}  // namespace kiln::test
