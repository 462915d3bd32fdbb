// Stating the usual value of an extent that only the device knows.
#include "kiln/simulator.h"
#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

alignas(256) const std::byte nowhere{};

using Lengthen = std::function<Loop(const Loop&, const In& x, const Scalar& usual)>;

/// Sums the first `lengths(b)` elements of each row.
Kernel row_sums(const Lengthen& state) {
  return jit([state](In x, In lengths, Out y, Scalar usual) {
    for (auto b : tiles(each(x.size(0)))) {
      Tile total = zeros({}, fp32);
      for (auto n : state(reduction(lengths(b), "n"), x, usual)) total += sum(x(b, n), n);
      y(b) = total;
    }
  });
}

Kernel silent() {
  return row_sums([](const Loop& range, const In&, const Scalar&) { return range; });
}

Kernel told_by_scalar() {
  return row_sums([](const Loop& range, const In&, const Scalar& usual) { return range.expecting(usual); });
}

Kernel on_hopper(const Kernel& kernel) {
  return kernel.on(make_simulator({.device = typical_device(Target::sm_90a)}));
}

std::string summary(const std::vector<Estimate>& candidates) {
  return fmt::format("{} {}", candidates[0].microseconds, candidates[0].schedule.str());
}

std::string plan_of(const Kernel& kernel, std::int64_t width, int usual = 1) {
  return summary(on_hopper(kernel).candidates(Tensor::row_major(&nowhere, fp32, {8, width}),
                                              Tensor::row_major(&nowhere, int32, {8}),
                                              Tensor::row_major(&nowhere, fp32, {8}), usual));
}

TEST_CASE("a stated extent takes the place of the tensor's size, however it is stated") {
  constexpr int wide = 1 << 20;
  const std::string stated = plan_of(silent().with("expect.n=256"), wide);
  CHECK(stated != plan_of(silent(), wide));
  CHECK(stated == plan_of(silent().with("expect.n=256"), 4 * wide));
  CHECK(stated == plan_of(told_by_scalar(), wide, 256));
  const auto number = [](const Loop& range, const In&, const Scalar&) { return range.expecting(256); };
  CHECK(stated == plan_of(row_sums(number), wide));
  const auto formula = [](const Loop& range, const In& x, const Scalar& usual) {
    return range.expecting(min(x.size(1) / x.size(0) / usual, 1000));
  };
  CHECK(stated == plan_of(row_sums(formula), wide, 512));
  // The launch has the last word.
  CHECK(stated == plan_of(told_by_scalar().with("expect.n=256"), wide, wide));
}

TEST_CASE("an extent of tiles and a loop over single coordinates take an expected value") {
  const auto plan = [](const Kernel& kernel) {
    const Tensor x = Tensor::row_major(&nowhere, fp32, {65536, 64});
    return summary(on_hopper(kernel).candidates(x, Tensor::row_major(&nowhere, int32, {2}), x));
  };
  const Kernel plain = jit([](In x, In counts, Out y) {
    for (auto i : each(counts(0)))
      for (auto [m, n] : tiles(counts(1), x.size(1))) y(m + i, n) = x(m, n);
  });
  const Kernel stating = jit([](In x, In counts, Out y) {
    for (auto i : each(counts(0)).expecting(3))
      for (auto [m, n] : tiles(counts(1).expecting(40), x.size(1))) y(m + i, n) = x(m, n);
  });
  CHECK(plan(stating) == plan(plain.with("expect.i=3 expect.m=40")));
  CHECK(plan(stating) != plan(plain.with("expect.i=3")));
  CHECK(plan(stating) != plan(plain.with("expect.i=300 expect.m=40")));
}

TEST_CASE("a wrong expected extent changes neither the result nor the fingerprint") {
  Rig rig = rig_for(Target::sm_90a);
  const Guarded x = rig.input(fp32, {3, 700});
  const Array lengths(int32, {3}, rig.device);
  lengths.upload([](const Coordinates& at) { return 350.0 * static_cast<double>(at[0]); });
  const Guarded y = rig.output(fp32, {3});
  const std::vector<double> values = x.download().values();
  const Expected sums = [&](const Coordinates& at) {
    double total = 0;
    for (std::int64_t i = 0; i < 350 * at[0]; ++i) total += values[(700 * at[0]) + i];
    return total;
  };
  const Kernel kernel = told_by_scalar();
  for (const int usual : {-5, 300, INT32_MAX})
    CHECK(fault_of([&] { kernel(x, lengths, y, usual); }, y, sums).empty());
  CHECK(kernel.fingerprint(x, lengths, y, 1) == silent().fingerprint(x, lengths, y, 1));

  // A Scalar brings a new plan only when it passes a power of two.
  const int plans = kernel.statistics().plans.count;
  kernel(x, lengths, y, 400);
  CHECK(kernel.statistics().plans.count == plans);
  kernel(x, lengths, y, 4);
  CHECK(kernel.statistics().plans.count > plans);
}

TEST_CASE("an expected extent that the planner cannot use is refused") {
  const auto refusal = [](const Kernel& kernel) { return message_of([&] { plan_of(kernel, 64); }); };
  const auto stating = [&](const std::function<Tile(const In&)>& value) {
    return refusal(
        row_sums([=](const Loop& range, const In& x, const Scalar&) { return range.expecting(value(x)); }));
  };
  CHECK_THAT(stating([](const In& x) { return cast(x(0, 0), int32); }),
             says("expectation_test.cpp:") && says("before the launch"));
  CHECK_THAT(stating([](const In&) { return Tile(2.5); }), says("must be an integer scalar"));
  CHECK_THAT(stating([](const In&) { return Tile(0); }), says("at least 1"));
  CHECK_THAT(refusal(silent().with("expect.m=4")), says("expect.m names no axis") && says("those are n"));
  CHECK_THAT(message_of([] { Schedule::parse("expect.n=0"); }), says("from 1 to"));
  CHECK(Schedule::parse("expect.N=7 stages=2").with(Schedule::parse("expect.m=3")).str() ==
        "stages=2 expect.m=3 expect.n=7");
}

}  // namespace
}  // namespace kiln::test
