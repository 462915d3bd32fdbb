// What the planner picks and refuses. Nothing here runs NVRTC.
#include <algorithm>

#include "kiln/simulator.h"
#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

alignas(256) const std::byte nowhere{};

std::vector<Estimate> plans(const std::string& request, const Shape& mnk = {4096, 4096, 4096},
                            Target target = Target::sm_90a, DType dtype = bf16) {
  return plain_gemm()
      .on(make_simulator({.device = typical_device(target)}))
      .with(request)
      .candidates(Tensor::row_major(&nowhere, dtype, {mnk[0], mnk[2]}),
                  Tensor::column_major(&nowhere, dtype, {mnk[2], mnk[1]}),
                  Tensor::row_major(&nowhere, dtype, {mnk[0], mnk[1]}));
}

std::string refusal(const std::string& request, Target target = Target::sm_90a, DType dtype = bf16) {
  return message_of([&] { plans(request, {4096, 4096, 4096}, target, dtype); });
}

TEST_CASE("a large GEMM on Hopper gets the measured recipe") {
  CHECK_THAT(plans("")[0].schedule.str(),
             says("tile=128x256x64 stages=4 mma=wgmma specialize=on") && says("work=persistent store=tma"));
}

TEST_CASE("the shape decides on splitting, swapping and repacking") {
  const auto work = plans("", {2560, 512, 131072})[0].schedule.work;
  CHECK((work == Schedule::Work::streamk || work == Schedule::Work::splitk));
  CHECK(plans("", {16, 14336, 4096})[0].schedule.swap == true);
  CHECK(plans("", {4095, 4097, 4093})[0].schedule.repack == true);
  CHECK(plans("", {131072, 64, 147})[0].schedule.repack == false);
}

TEST_CASE("few rows are swapped in a product that is also reduced") {
  const Kernel normed = jit([](In a, In b, Out c) {
    for (auto [m, n] : tiles(c)) {
      Tile acc = zeros({m, n}, fp32), squares = zeros({m}, fp32);
      for (auto k : reduction(a.size(1))) {
        acc = mma(a(m, k), b(k, n), acc);
        squares += sum(cast(a(m, k), fp32) * a(m, k), k);
      }
      c(m, n) = acc * rsqrt(squares);
    }
  });
  for (const int rows : {1, 8, 32, 48, 64, 80, 120}) {
    const Schedule best = normed.on(make_simulator({.device = typical_device(Target::sm_90a)}))
                              .candidates(Tensor::row_major(&nowhere, bf16, {rows, 4096}),
                                          Tensor::column_major(&nowhere, bf16, {4096, 4096}),
                                          Tensor::row_major(&nowhere, bf16, {rows, 4096}))[0]
                              .schedule;
    CAPTURE(rows);
    CHECK(best.swap == (rows <= 32 || rows == 80));
  }
}

TEST_CASE("phases in one launch multiply a few rows by mma.sync") {
  const Kernel layers = jit([](InOut x, In w, InOut y) {
    for (const auto& [from, to] : {std::pair(x, y), std::pair(y, x)}) {
      for (auto [m, n] : tiles(to)) {
        Tile gate = zeros({m, n}, fp32), up = zeros({m, n}, fp32);
        for (auto k : reduction(from.size(1))) {
          gate = mma(from(m, k), w(k, n), gate);
          up = mma(from(m, k), w(k, n + 2048), up);
        }
        to(m, n) = silu(gate) * up;
      }
    }
  });
  const auto instruction = [&](const std::string& request, std::int64_t rows) {
    const Tensor x = Tensor::row_major(&nowhere, bf16, {rows, 2048});
    return layers.on(make_simulator({.device = typical_device(Target::sm_90a)}))
        .with(request)
        .candidates(x, Tensor::column_major(&nowhere, bf16, {2048, 4096}), x)[0]
        .schedule.phases[1]
        .mma;
  };
  CHECK(instruction("launches=one", 8) == Schedule::Mma::sync);
  CHECK(instruction("launches=one", 512) == Schedule::Mma::wgmma);
  CHECK(instruction("launches=several", 8) == Schedule::Mma::wgmma);
  CHECK(instruction("launches=one mma=wgmma", 8) == Schedule::Mma::wgmma);
}

TEST_CASE("few rows may read long pieces of weights that are too large for L2") {
  const auto deepest = [](const Shape& mnk) {
    int most = 0;
    for (const Estimate& one : plans("", mnk)) most = std::max(most, one.schedule.tile[2]);
    return most;
  };
  CHECK(deepest({16, 14336, 4096}) == 256);
  CHECK(deepest({16, 2048, 1024}) == 128);
  CHECK(deepest({512, 14336, 4096}) <= 128);
}

TEST_CASE("weights that one cluster reads for all rows are marked evict-first") {
  const auto stream = [](const std::string& cluster) {
    return plans("tile=64x64x64 cluster=" + cluster, {128, 14336, 2048})[0].schedule.stream;
  };
  CHECK(stream("2x1") == true);
  CHECK(stream("1x1") == false);
}

// C++ compilers evaluate the operands of `x(m) * y(n)` in different orders.
TEST_CASE("an estimate does not depend on the order of two loads") {
  const auto estimate = [](bool rows_first, std::int64_t rows) {
    const Kernel scaled = jit([=](In a, In b, In by_row, In by_block, Out c) {
      for (auto [m, n] : tiles(c)) {
        Tile acc = zeros({m, n}, fp32);
        for (auto k : reduction(a.size(1)).by(128)) {
          const auto load = [&](bool of_rows) -> Tile {
            if (of_rows) return by_row(m, k.first() / 128);
            return by_block(k.first() / 128);
          };
          const Tile first = load(rows_first);
          const Tile second = load(!rows_first);
          acc += mma(a(m, k), b(k, n)) * (first * second);
        }
        c(m, n) = acc;
      }
    });
    return scaled.on(make_simulator({.device = typical_device(Target::sm_90a)}))
        .with("tile=64x128 swap=on repack=off spread=1 work=grid")
        .candidates(Tensor::row_major(&nowhere, e4m3, {rows, 4096}),
                    Tensor::column_major(&nowhere, e4m3, {4096, 2048}),
                    Tensor::column_major(&nowhere, fp32, {rows, 32}), Tensor::row_major(&nowhere, fp32, {32}),
                    Tensor::row_major(&nowhere, bf16, {rows, 2048}))[0]
        .microseconds;
  };
  for (const int rows : {18, 50}) CHECK(estimate(true, rows) == Approx(estimate(false, rows)));
}

TEST_CASE("rows that start inside sectors are shared more widely than aligned ones") {
  const auto ctas = [](std::int64_t k) {
    const Schedule best = plans("", {2208, 648, k})[0].schedule;
    return best.cluster[0] * best.cluster[1];
  };
  CHECK(ctas(2312) == 4);
  CHECK(ctas(2304) < 4);
}

TEST_CASE("each candidate keeps the request's keys, and is its own only completion") {
  for (const Target target : all_targets()) {
    const Shape shape{1000, 777, 3333};
    const std::vector<Estimate> candidates = plans("tile.k=64 stages=3 sms=12", shape, target);
    CHECK(std::ranges::is_sorted(candidates, {}, &Estimate::microseconds));
    for (std::size_t i = 0; i < candidates.size(); i += 7) {
      const Schedule& schedule = candidates[i].schedule;
      CHECK((schedule.tile[2] == 64 && schedule.stages == 3 && schedule.sms == 12));
      const std::vector<Estimate> again = plans(schedule.str(), shape, target);
      CHECK((again.size() == 1 && again[0].schedule == schedule));
    }
  }
}

TEST_CASE("an illegal schedule is refused with what would work") {
  CHECK_THAT(refusal("group=0"), says("from 1 to"));
  CHECK_THAT(refusal("stages=0"), says("from 1 to"));
  CHECK_THAT(refusal("tile=100x100x7"), says("m takes multiples of 64") && says("k multiples of 16"));
  CHECK_THAT(refusal("tile=128x128x64x64"), says("axes are m, n, k"));
  CHECK_THAT(refusal("tile.q=64"), says("axes are m, n, k"));
  CHECK_THAT(refusal("mma=wgmma warps=6"), says("4, 8, 12 or 16"));
  CHECK_THAT(refusal("overlap=on"), says("a loop whose last mma takes an earlier one's result"));
  CHECK_THAT(refusal("turns=on stages=1"), says("two stages or more"));
  CHECK_THAT(refusal("turns=on warps=4"), says("8, 12 or 16"));
  CHECK_THAT(refusal("tile=64x88x128 mma=wgmma swap=off", Target::sm_90a, int8),
             says("past 32 take multiples of 16"));
  CHECK_THAT(refusal("cluster=3x1"), says("1x1, 2x1, 1x2"));
  CHECK_THAT(refusal("cluster=2x1 specialize=off"), says("needs specialize=on"));
  CHECK_THAT(refusal("mma=wgmma", Target::sm_90a, fp32), says("tf32"));
}

TEST_CASE("every tcgen05 candidate has a shape of the instruction's table") {
  for (const DType dtype : {int8, e4m3, bf16, tf32}) {
    for (const std::int64_t columns : {24, 40, 80, 176}) {
      for (const Estimate& one : plans("mma=tcgen05", {8192, columns, 8192}, Target::sm_100a, dtype)) {
        const Schedule& schedule = one.schedule;
        const int n = schedule.tile[schedule.swap == true ? 0 : 1];
        INFO(name_of(dtype) << " " << schedule.str());
        REQUIRE(n <= 256);
        REQUIRE(n % (dtype == int8 && schedule.pair == true ? 32 : 16) == 0);
      }
    }
  }
  CHECK_THAT(refusal("tile=128x80x128 pair=on", Target::sm_100a, int8),
             says("int8 needs columns in multiples of 32"));
}

TEST_CASE("overlap is refused where the MMAs run on no tensor core") {
  const Array q(fp32, {1, 1, 8, 64});
  const Kernel kernel = stock("attention", "dtype=fp32").with("overlap=on");
  CHECK_THAT(message_of([&] {
               static_cast<void>(kernel.source(Target::sm_90a, q, q, q, Array(fp32, {1, 1, 8, 64})));
             }),
             says("use overlap=off"));
}

TEST_CASE("a feature that the target lacks is refused, with the targets that have it") {
  CHECK_THAT(refusal("mma=tcgen05"), says("mma=sync or mma=wgmma") && says("sm_100a, sm_103a or sm_110a"));
  CHECK_THAT(refusal("mma=tcgen05", Target::sm_120), says("use mma=sync,"));
  CHECK_THAT(refusal("pair=on"), says("pair=off") && says("sm_110a"));
  CHECK_THAT(refusal("work=clc"), says("work=persistent"));
  CHECK_THAT(refusal("store=tma", Target::sm_80), says("store=direct"));
  CHECK_THAT(refusal("mma=tcgen05", Target::sm_103a, int8), says("int8"));
}

TEST_CASE("a schedule that overfills shared memory, tensor memory or the registers is refused") {
  CHECK_THAT(refusal("tile=128x256x64 stages=6"), says("shared memory") && says("stages=4"));
  CHECK_THAT(refusal("tile=256x256x64 mma=wgmma warps=16"), says("registers"));
  CHECK_THAT(refusal("tile=256x256x64 mma=wgmma warps=8"), says("registers"));
  CHECK_THAT(refusal("tile=384x256x64 mma=tcgen05", Target::sm_100a), says("schedule: tile=384x256x64"));
  const Kernel twice = jit([](In a, In b, Out c) {
    for (auto [m, n] : tiles(c)) {
      Tile first = zeros({m, n}, fp32);
      Tile second = first;
      for (auto k : reduction(a.size(1))) {
        first = mma(a(m, k), b(k, n), first);
        second = mma(a(m + 8, k), b(k, n), second);
      }
      c(m, n) = first * second;
    }
  });
  const Tensor x = Tensor::row_major(&nowhere, bf16, {512, 512});
  CHECK_THAT(
      message_of([&] { (void)twice.with("tile=256x256x64 mma=tcgen05").source(Target::sm_100a, x, x, x); }),
      says("1024 columns of tensor memory"));
}

TEST_CASE("a kernel without an MMA lays its tile along the dense dimension") {
  const Kernel copy = jit([](In x, Out y) {
                        for (auto [m, n] : tiles(y)) y(m, n) = x(m, n);
                      }).on(make_simulator());
  const Tensor rows = Tensor::row_major(&nowhere, bf16, {8192, 8192});
  CHECK(copy.candidates(rows, rows)[0].schedule.tile[1] >= 64);
  CHECK(copy.candidates(rows.transposed(), rows.transposed())[0].schedule.tile[0] >= 64);
  CHECK(std::ranges::min(copy.candidates(rows.transposed(), rows)[0].schedule.tile) >= 16);
}

}  // namespace
}  // namespace kiln::test
