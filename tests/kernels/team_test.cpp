// Explicit roles of which several compute.
#include "tests/kernels/dice.h"

namespace kiln::test {
namespace {

/// Both roles read `a` from one channel. The second takes its own right operand from another, and subtracts
/// each row's maximum.
void two_products(In a, In b, In d, Out c, Out e) {
  const Role load("load", {.warps = 4, .registers = 40});
  const Role first("first", {.warps = 4, .registers = 232});
  const Role second("second", {.warps = 4, .registers = 232});
  Channel common("common", 3, load, {first, second});
  Channel own("own", 2, load, second);
  const Axis n = axis(b.fixed_size(1), "n");
  const Axis j = axis(d.fixed_size(1), "j");
  for (auto m : tiles(a.size(0))) {
    Tile left = zeros({m, n}, fp32);
    Tile right = zeros({m, j}, fp32);
    for (auto k : reduction(a.size(1))) {
      load([&] {
        common.send({a(m, k), b(k, n)});
        own.send({d(k, j)});
      });
      first([&] {
        auto [x, y] = common.receive<2>();
        left = mma(x, y, left);
      });
      second([&] { right = mma(common.receive<2>()[0], own.receive<1>()[0], right); });
    }
    first([&] { c(m, n) = left; });
    second([&] { e(m, j) = right - max(right, j); });
  }
}

TEST_CASE("two roles compute side by side under any listed schedule") {
  check_cases(8, 120, [](std::size_t number) {
    Dice dice(number);
    Rig rig = rig_for(dice.among({Target::sm_90a, Target::sm_90a, Target::sm_100a}), dice.below(3));
    if (!rig.has_tma()) return std::string();
    const int rows = dice.size(700);
    const int depth = 8 * dice.size(50);
    const int columns = dice.among({32, 64, 128});
    const Guarded a = rig.input(bf16, {rows, depth});
    const Guarded b = rig.input(bf16, {depth, 64}, {.dense = dice.below(2)});
    const Guarded d = rig.input(bf16, {depth, columns}, {.dense = dice.below(2)});
    const Guarded c = rig.output(fp32, {rows, 64});
    const Guarded e = rig.output(fp32, {rows, columns});
    const Expected right = product_of(a, d);
    std::vector<double> tops(rows, -1e9);
    for (int row = 0; row < rows; ++row)
      for (int column = 0; column < columns; ++column) tops[row] = std::max(tops[row], right({row, column}));

    const Kernel kernel = jit(two_products);
    const auto listed = kernel.with("sms=2").candidates(a, b, d, c, e);
    const Schedule& schedule = listed[dice.below(listed.size())].schedule;
    std::string fault;
    const std::string second = fault_of(
        [&] { fault = fault_of([&] { kernel.with(schedule)(a, b, d, c, e); }, c, product_of(a, b)); }, e,
        [&](const Coordinates& at) { return right(at) - tops[at[0]]; });
    if (fault.empty()) fault = second;
    return fault.empty() ? fault : fmt::format("case {} with \"{}\": {}", number, schedule.str(), fault);
  });
}

TEST_CASE("roles that compute share nothing but loads") {
  Rig rig(Target::sm_90a);
  const Guarded a = rig.input(bf16, {64, 64});
  const Guarded c = rig.output(fp32, {64, 64});
  using Ending = std::function<void(const Role& second, const std::function<void()>& store)>;
  const auto refusal = [&](const Ending& ending) {
    const Kernel kernel = jit([&](In x, Out y) {
      const Role load("load", {4, 40});
      const Role first("first", {4, 232});
      const Role second("second", {4, 232});
      Channel ring("ring", 2, load, {first, second});
      const Axis k = axis(64, "k");
      for (auto [m, n] : tiles(y)) {
        Tile product;
        load([&] { ring.send({x(m, k), x(k, n)}); });
        first([&] {
          auto [left, right] = ring.receive<2>();
          product = mma(left, right);
        });
        ending(second, [&] { y(m, n) = product; });
      }
    });
    return message_of([&] { static_cast<void>(kernel.source(rig.target, a, c)); });
  };
  CHECK_THAT(refusal([](const Role& second, const auto& store) { second(store); }),
             says("team_test.cpp") && says("role 'second' uses what role 'first' computed at"));
  CHECK_THAT(refusal([](const Role&, const auto& store) { store(); }),
             says("team_test.cpp") && says("several roles compute, so give this statement to one of them"));
}

}  // namespace
}  // namespace kiln::test
