// Ordinary ways to index a tensor, which must be accepted, be exact and move whole vectors.
#include <ranges>

#include "tests/kernels/dice.h"

namespace kiln::test {
namespace {

void halves(In x, Out y) {
  for (auto [m, n] : tiles(y)) y(m, n) = x(m, n) * x(m, n + y.size(1));
}

void centred(In x, Out y) {
  const Axis n = axis(x.fixed_size(1));
  for (auto m : tiles(x.size(0))) y(m, n) = x(m, n) - max(x(m, n), n);
}

TEST_CASE("whole warps share a row of an awkward length, and its records still apply") {
  Rig rig = rig_for(Target::sm_90a);
  for (const auto& [length, released] :
       {std::pair(1200, "f38719defef6d3ca"), std::pair(2100, "b0ed108d418859a5")}) {
    const Guarded x = rig.output(fp32, {5, length});
    const Guarded y = rig.output(fp32, {5, length});
    x.upload([](const Coordinates& at) { return -1 - at[0] - at[1]; });
    const Kernel kernel = jit(centred).with("tile=1");
    CHECK(fault_of([&] { kernel(x, y); }, y, [](const Coordinates& at) { return -at[1]; }) == "");
    CHECK_THAT(kernel.ir("assign-layouts", rig.target, x, y), says("d:r4.t32/1"));
    CHECK(kernel.fingerprint(x, y) == released);
  }
}

TEST_CASE("a narrow axis has no idle lanes, and its records still apply") {
  Rig rig = rig_for(Target::sm_90a);
  for (const int length : {3, 6, 15}) {
    const Guarded x = rig.output(fp32, {70, length});
    const Guarded y = rig.output(fp32, {70, length});
    x.upload([](const Coordinates& at) { return -1 - at[0] - at[1]; });
    const Kernel kernel = jit(centred);
    CHECK(fault_of([&] { kernel(x, y); }, y, [](const Coordinates& at) { return -at[1]; }) == "");
    CHECK_THAT(kernel.ir("canonicalize", rig.target, x, y), says(fmt::format("\"d\" fixed {}>", length)));
    if (length == 3) CHECK(kernel.fingerprint(x, y) == "7ad68e60a86041c1");
  }
}

TEST_CASE("a tensor that is also indexed at a shift may differ from its loop in size") {
  Rig rig = rig_for(Target::sm_90a);
  const Guarded x = rig.input(bf16, {5, 80});
  const Guarded y = rig.output(fp32, {5, 40});
  const HostArray host = x.download();
  CHECK(fault_of([&] { jit(halves)(x, y); }, y,
                 [&](const Coordinates& at) { return host(at[0], at[1]) * host(at[0], at[1] + 40); }) == "");

  // What lies past the loop's end joins no sum, and is not overwritten.
  const Kernel dot = jit([](In from, In like, Out to) {
    for (auto m : tiles(to.size(0))) {
      Tile total = zeros({m}, fp32);
      for (auto n : reduction(like.size(1))) total += sum(from(m, n), n) + sum(from(m, n + 1), n);
      to(m) = total;
    }
  });
  const Guarded sums = rig.output(fp32, {5});
  CHECK(fault_of([&] { dot(x, y, sums); }, sums,
                 [&](const Coordinates& at) {
                   double total = 0;
                   for (const int n : std::views::iota(0, 40)) total += host(at[0], n) + host(at[0], n + 1);
                   return total;
                 }) == "");
  const Kernel doubled = jit([](In from, Out to) {
    for (auto [m, n] : tiles(from)) {
      to(m, n + from.size(1)) = from(m, n);
      to(m, n) = -from(m, n);
    }
  });
  const Guarded wide = rig.output(fp32, {5, 160});
  CHECK(fault_of([&] { doubled(x, wide); }, wide,
                 [&](const Coordinates& at) { return host(at[0], at[1] % 80) * (at[1] < 80 ? -1 : 1); }) ==
        "");

  const Kernel lengths = jit([](In starts, Out counts) {
    for (auto b : tiles(each(counts.size(0)))) counts(b) = starts(b + 1) - starts(b);
  });
  const Array starts = Array::from(int32, {4}, std::vector<double>{0, 1, 3, 6}, rig.device);
  const Guarded counts = rig.output(int32, {3});
  CHECK(fault_of([&] { lengths(starts, counts); }, counts, [](const Coordinates& at) { return at[0] + 1; }) ==
        "");

  // The shift says nothing of the other dimension.
  const Guarded taller = rig.output(fp32, {6, 40});
  CHECK_THAT(message_of([&] { jit(halves)(x, taller); }), says("size 0 of") && says("is 5, but its loop"));
}

TEST_CASE("a shift by a tensor's width, and an index such as g * 128 + i, move whole vectors") {
  Rig rig = rig_for(Target::sm_90a);
  const Guarded x = rig.input(bf16, {5, 1024});
  const Guarded y = rig.output(bf16, {5, 512});
  CHECK_THAT(jit(halves).with("tile=2x512 warps=4").source(rig.target, x, y), !says("load_one"));

  const HostArray host = x.download();
  for (const int pitch : {128, 130, 129}) {
    const Kernel groups = jit([&](In from, Out to) {
                            const Axis g = axis(8, "g"), i = axis(128, "i");
                            for (auto m : tiles(from.size(0))) to(m, g) = sum(from(m, g * pitch + i - 8), i);
                          }).with("tile=2 warps=4");
    const Guarded sums = rig.output(fp32, {5, 8});
    const auto expected = [&](const Coordinates& at) {
      double total = 0;
      for (std::int64_t i = (at[1] * pitch) - 8; i < (at[1] * pitch) + 120; ++i)
        total += i >= 0 && i < 1024 ? host(at[0], i) : 0;
      return total;
    };
    CHECK(fault_of([&] { groups(x, sums); }, sums, expected) == "");
    CHECK_THAT(groups.source(rig.target, x, sums), says(pitch == 128   ? "load_whole<8>"
                                                        : pitch == 130 ? "load_whole<2>"
                                                                       : "load_one("));
  }
}

void permuted(In x, In z, Out y) {
  for (auto [b, m, n] : tiles(y.size(0), y.size(1), y.size(2))) y(b, m, n) = x(b, m, n) + z(b, m, n);
}

TEST_CASE("tensors that are dense along different axes give exact results under any tile") {
  check_cases(24, 400, [](std::size_t number) {
    Dice dice(number);
    Rig rig = rig_for(dice.among({Target::sm_80, Target::sm_90a}));
    const Shape sizes{dice.size(16), dice.size(80), dice.size(80)};
    const Guarded x = rig.input(dice.among({bf16, bf16, fp32, int8}), sizes, dice.placement(3));
    const Guarded z = rig.input(bf16, sizes, dice.placement(3));
    const Guarded y = rig.output(dice.among({bf16, fp32}), sizes, dice.placement(3));
    const std::string schedule =
        dice.one_in(3)
            ? ""
            : fmt::format("tile={}x{}x{} warps={}", dice.among({1, 2, 4}), dice.among({1, 8, 24, 64}),
                          dice.among({4, 16, 40, 64}), dice.among({2, 3, 4, 8}));
    const std::string fault = fault_of([&] { jit(permuted).with(schedule)(x, z, y); }, y,
                                       [left = x.download(), right = z.download()](const Coordinates& at) {
                                         return left(at[0], at[1], at[2]) + right(at[0], at[1], at[2]);
                                       });
    if (fault.find("divides evenly among only 32 of the 96 threads") != std::string::npos)
      return std::string();
    return fault.empty() ? fault : fmt::format("case {} with \"{}\": {}", number, schedule, fault);
  });
}

TEST_CASE("fp32 products are exact whichever way their operands lie") {
  check_cases(12, 400, [](std::size_t number) {
    Dice dice(number);
    Rig rig = rig_for(dice.among({Target::sm_80, Target::sm_90a, Target::sm_90a, Target::sm_120}), number);
    const bool roles = rig.has_tma() && dice.one_in(2);
    const bool shares = roles && rig.has_clusters() && dice.one_in(2);
    const auto placement = [&] { return shares ? Placement{.dense = dice.below(2)} : dice.placement(2); };
    const GemmCase problem{dice.size(80), dice.size(80), dice.size(64), fp32,
                           fp32,          placement(),   placement(),   dice.placement(2)};
    const std::string schedule =
        fmt::format("tile={}x{} warps=4 specialize={} cluster={} swap={} repack=off",
                    dice.among<const char*>({"32x32", "64x64", "16x96", "96x32"}),
                    shares ? 16 : dice.among({4, 12, 16, 32}), roles ? "on" : "off",
                    shares ? dice.among<const char*>({"2x1", "1x2"}) : "1x1", dice.one_in(4) ? "on" : "off");
    return gemm_fault(rig, schedule, problem);
  });
  Rig rig(Target::sm_90a);
  for (const char* schedule : {"tile=16x288x4 specialize=on", "tile=16x32x260 specialize=on"})
    CHECK(gemm_fault(rig, schedule, {20, 300, 300, fp32, fp32, {.dense = 0}, {.dense = 1}}) == "");
  CHECK(gemm_fault(rig, "tile=12x32x48 specialize=on", {30, 40, 100, fp32, fp32}) == "");
  const Guarded square = rig.output(fp32, {1024, 1024});
  CHECK_THAT(plain_gemm().source(rig.target, square, square, square),
             says("tma_load") && !says("copy_async"));
}

TEST_CASE("a transpose loads and stores whole vectors") {
  const Kernel transposed = jit([](In x, Out y) {
    for (auto [m, n] : tiles(y)) y(m, n) = x(n, m);
  });
  Rig rig(Target::sm_90a);
  const Guarded x = rig.output(bf16, {256, 256});
  const Guarded y = rig.output(bf16, {256, 256});
  CHECK_THAT(
      transposed.with("tile=128x64 warps=4").source(rig.target, x, y),
      says("load_whole<8>") && says("Vector<bf16, 8>{{") && !says("load_one") && !says("__syncthreads"));
}

TEST_CASE("a sum over more axes than any tensor has is exact, and loads whole vectors") {
  const Kernel distances = jit([](In a, In b, Out y) {
    for (auto [m, n] : tiles(y)) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(a.size(1))) acc += sum(abs(a(m, k) - b(n, k)), k);
      y(m, n) = acc;
    }
  });
  Rig rig = rig_for(Target::sm_90a);
  const Guarded a = rig.input(bf16, {7, 328}), b = rig.input(bf16, {70, 328});
  const Guarded y = rig.output(fp32, {7, 70});
  const Expected expected = [left = a.download(), right = b.download()](const Coordinates& at) {
    double total = 0;
    for (int k = 0; k < left.size(1); ++k) total += std::abs(left(at[0], k) - right(at[1], k));
    return total;
  };
  for (const char* tile : {"tile=4x8x256", "tile=2x64x16", "tile=8x128x8", "tile=3x4x32 work=splitk:2"})
    CHECK(fault_of([&] { distances.with(tile)(a, b, y); }, y, expected) == "");
  CHECK_THAT(distances.with("tile=4x8x256 warps=4").explain(rig.target, a, b, y).str(), !says("the load of"));
}

TEST_CASE("a recurrence over few channels loads many trips ahead, and one over many does not") {
  const Kernel running = jit([](In x, Out y) {
    for (auto [b, d] : tiles(x.size(0), x.size(2))) {
      Tile total = zeros({b, d}, fp32);
      for (auto t : each(x.size(1))) y(b, t, d) = total = x(b, t, d) - total;
    }
  });
  on_each({Target::sm_80, Target::sm_90a}, [&](Rig& rig) {
    const Guarded x = rig.input(bf16, {3, 45, 72}), y = rig.output(fp32, {3, 45, 72});
    const Expected expected = [values = x.download()](const Coordinates& at) {
      double total = 0;
      for (std::int64_t t = 0; t <= at[1]; ++t) total = values(at[0], t, at[2]) - total;
      return total;
    };
    CHECK(fault_of([&] { running(x, y); }, y, expected) == "");
    CHECK(running.candidates(x, y).front().schedule.stages >= 8);
  });
  Rig rig(Target::sm_90a);
  const Array wide = rig.output(bf16, {1, 32, 1 << 20});
  CHECK(running.candidates(wide, rig.output(bf16, {1, 32, 1 << 20})).front().schedule.stages == 1);
}

TEST_CASE("an explanation names the limit, the work, and each line that misses a faster path") {
  Rig rig(Target::sm_90a);
  const Guarded a = rig.output(bf16, {256, 512});
  const Guarded b = rig.output(bf16, {512, 128});
  const Guarded c = rig.output(fp32, {256, 128});
  const Explanation plain = plain_gemm().explain(rig.target, a, b, c);
  CHECK_THAT(plain.plan, says("with wgmma") && says("other warps load"));
  CHECK(plain.flops == 2.0 * 256 * 128 * 512);
  CHECK(plain.bytes == (2 * 256 * 512) + (2 * 512 * 128) + (4 * 256 * 128));
  CHECK(plain.obstacles.empty());

  const Guarded skewed = rig.output(bf16, {256, 512}, {.skew = 4});
  CHECK_THAT(plain_gemm().with("repack=off").explain(rig.target, skewed, b, c).str(),
             says("rig.cpp:") && says("uses no TMA: its address or a stride has only 8-byte alignment"));

  const Kernel strided = jit([](In x, Out y) {
    for (auto m : tiles(each(2))) {
      Tile total = 0.0;
      for (auto n : loop(x.size(1))) total += sum(x(m, n * 5), n);
      y(m, 0) = total;
    }
  });
  const Guarded rows = rig.output(bf16, {2, 1 << 16});
  CHECK_THAT(strided.explain(rig.target, rows, c).str(),
             says("everyday_test.cpp:") && says("no 16-byte vectors: its index in dimension 1") &&
                 says("no reduction() directly inside these tiles() to split, so only 2 of"));
}

}  // namespace
}  // namespace kiln::test
