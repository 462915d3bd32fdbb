// Tiles that the CTAs of a cluster share.
#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

void with_clusters(const std::function<void(Rig&)>& test) {
  on_each({Target::sm_90a, Target::sm_110a}, [&](Rig& rig) {
    if (rig.has_clusters()) test(rig);
  });
}

TEST_CASE("a spread GEMM is exact, with fewer K blocks than CTAs too") {
  with_clusters([](Rig& rig) {
    for (const char* schedule :
         {"tile=128x16x64 spread=4", "tile=128x32x64 spread=3 mma=sync specialize=off"}) {
      for (const int k : {0, 70, 1000})
        CHECK(gemm_fault(rig, schedule, {.m = 130, .n = 24, .k = k, .fused = true}) == "");
    }
  });
}

TEST_CASE("a spread counts an initial sum once, and has each other effect once") {
  const Kernel kernel = jit([](In x, Out y, Out totals, InOut visits) {
    for (auto m : tiles(x.size(0))) {
      visits(m).atomic_add(1);
      Tile total = full({m}, 5, fp32);
      for (auto n : reduction(x.size(1))) total += sum(x(m, n), n);
      Tile above = zeros({m}, int32);
      for (auto n : reduction(x.size(1))) above += sum(where(x(m, n) * 100 > total, 1, 0), n);
      totals(m) = total;
      for (auto n : loop(x.size(1))) y(m, n) = x(m, n) + above;
    }
  });
  with_clusters([&](Rig& rig) {
    const Guarded x = rig.input(bf16, {3, 700});
    const HostArray host = x.download();
    std::vector<double> totals(3, 5);
    std::vector<double> above(3);
    for (int i = 0; i < 2100; ++i) totals[i / 700] += host(i / 700, i % 700);
    for (int i = 0; i < 2100; ++i) above[i / 700] += host(i / 700, i % 700) * 100 > totals[i / 700] ? 1 : 0;
    const Guarded y = rig.output(fp32, {3, 700});
    const Guarded sums = rig.output(fp32, {3});
    const Array visits = Array::full(int32, {3}, 0, rig.device);
    CHECK(fault_of([&] { kernel.with("tile=2x128x128x128 spread=4")(x, y, sums, visits); }, y,
                   [&](const Coordinates& at) { return host[at] + above[at[0]]; }) == "");
    CHECK(sums.download().values() == totals);
    CHECK(visits.download().values() == std::vector<double>{1, 1, 1});
  });
}

TEST_CASE("a spread is refused where it cannot keep the kernel's meaning") {
  const Array x(fp32, {4, 512});
  const Array y(fp32, {4});
  const auto refusal = [&](const Kernel& kernel, const char* schedule, Target target = Target::sm_90a) {
    return message_of([&] { static_cast<void>(kernel.with(schedule).source(target, x, y)); });
  };
  const Kernel accumulates = jit([](In from, InOut to) {
    for (auto m : tiles(from.size(0))) {
      Tile total = to(m);
      for (auto n : reduction(from.size(1))) total += sum(from(m, n), n);
      to(m) = total;
    }
  });
  const Kernel sums = jit([](In from, Out to) {
    for (auto m : tiles(from.size(0))) {
      Tile total = zeros({m}, fp32);
      for (auto n : reduction(from.size(1))) total += sum(from(m, n), n);
      to(m) = total;
    }
  });
  CHECK_THAT(refusal(accumulates, "spread=2"), says("spread_test.cpp:") && says("order of accesses"));
  CHECK_THAT(refusal(sums, "spread=2 work=streamk"), says("only with work=grid"));
  CHECK_THAT(refusal(sums, "spread=2", Target::sm_80), says("use spread=1"));
}

}  // namespace
}  // namespace kiln::test
