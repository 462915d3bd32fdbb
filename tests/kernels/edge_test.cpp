// Trips and tiles that differ under a mask: the inner trips' own loop, and the pairs of a triangle. Beside
// them, what a loop of wgmmas keeps in registers.
#include <random>

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

/// Each row takes the keys that lie less than `behind` before it and less than `ahead` after.
void banded(In q, In k, Out o, const Scalar& behind, const Scalar& ahead) {
  const Axis d = axis(64, "d"), e = axis(64, "e");
  for (auto m : tiles(q.size(0))) {
    const Tile query = q(m, d);
    Tile acc = zeros({m, e}, fp32);
    for (auto n : loop(k.size(0), "n")) {
      const Tile scores = min(max(mma(query, transpose(k(n, d))), -2), 2);
      acc = mma(cast(where(n > m - behind, where(n < m + ahead, scores, 0), 0), bf16), k(n, e), acc);
    }
    o(m, e) = acc;
  }
}

struct Band {
  Band(Rig& rig, int rows, int keys)
      : q(rig.input(bf16, {rows, 64})), k(rig.input(bf16, {keys, 64})), o(rig.output(fp32, {rows, 64})) {}

  [[nodiscard]] std::string fault(const Kernel& kernel, int behind, int ahead) const {
    const HostArray queries = q.download(), keys = k.download();
    std::vector<double> sums(queries.size(0) * 64);
    for (std::int64_t m = 0; m < queries.size(0); ++m) {
      for (std::int64_t n = std::max<std::int64_t>(m - behind + 1, 0); n < std::min(m + ahead, keys.size(0));
           ++n) {
        double score = 0;
        for (int d = 0; d < 64; ++d) score += queries(m, d) * keys(n, d);
        for (int e = 0; e < 64; ++e) sums[(m * 64) + e] += std::clamp(score, -2.0, 2.0) * keys(n, e);
      }
    }
    return fault_of([&] { kernel(q, k, o, behind, ahead); }, o,
                    [&](const Coordinates& at) { return sums[(at[0] * 64) + at[1]]; });
  }

  Guarded q, k, o;
};

TEST_CASE("a band of any width is exact, whichever trips need its masks") {
  const Kernel band = jit(banded);
  for (const char* schedule : {"tile=64x32 overlap=on", "tile=64x32 specialize=off"}) {
    const Kernel kernel = band.with("mma=wgmma swap=off").with(schedule);
    Rig first(Target::sm_90a);
    const Band example(first, 64, 64);
    CHECK_THAT(kernel.source(first.target, example.q, example.k, example.o, 1, 1), says("first_inner"));
    check_cases(12, 200, [&](std::size_t seed) {
      std::mt19937 bits(seed);
      const auto draw = [&](int least, int most) { return std::uniform_int_distribution(least, most)(bits); };
      // Around these, a mask's test changes its answer for a whole trip.
      const auto reach = [&] { return (32 * draw(-1, 7)) + draw(-1, 2); };
      Rig rig(Target::sm_90a, seed);
      const int rows = draw(1, 190), keys = std::max(reach(), 2), behind = reach(), ahead = reach();
      return Band(rig, rows, keys).fault(kernel, behind, ahead);
    });
  }
}

TEST_CASE("persistent workers take each tile of a triangle once") {
  const Kernel triangle = jit([](In x, InOut y) {
    for (auto [b, m] : tiles(each(y.size(0)), y.size(1))) {
      Tile total = zeros({}, fp32);
      for (auto n : loop(x.size(0)).covering(0, m.limit())) total += sum(x(n), n);
      y(b, m) = y(b, m) + total;
    }
  });
  const Kernel kernel = triangle.with("tile=32x32 work=persistent");
  check_cases(24, 96, [&](std::size_t index) {
    Rig rig(Target::sm_90a, index);
    const auto batch = static_cast<std::int64_t>(1 + (index % 3)),
               count = static_cast<std::int64_t>(1 + (index / 3 % 8));
    const Array x = Array::full(fp32, {32 * count}, 1, rig.device);
    const Guarded y = rig.output(fp32, {batch, 32 * count});
    const auto launch = [&] {
      y.upload([](const Coordinates&) { return 0.0; });
      kernel.with(fmt::format("sms={}", 1 + ((index + (index / 24)) % 4)))(x, y);
    };
    return fault_of(launch, y,
                    [](const Coordinates& at) { return static_cast<double>(at[1] - (at[1] % 32) + 32); });
  });
}

TEST_CASE(
    "a narrow product keeps part of its left operand in registers, and a wide sum is rescaled exactly") {
  const Kernel chain = jit([](In q, In k, In factors, Out o) {
    const Axis d = axis(512, "d");
    for (auto m : tiles(q.size(0))) {
      const Tile query = q(m, d);
      Tile acc = zeros({m, d}, fp32);
      for (auto n : loop(k.size(0), "n").by(64)) {
        const Tile keys = k(n, d), scores = min(max(mma(query, transpose(keys)), -2), 2);
        acc = mma(cast(scores, bf16), keys, acc * factors(m, n.first() / 64));
      }
      o(m, d) = acc;
    }
  });
  const Kernel kernel =
      chain.with("tile=64 warps=8 mma=wgmma swap=off specialize=on work=persistent sms=1 hoist=on");
  Rig rig(Target::sm_90a);
  const int rows = 100, keys = 150;
  const Guarded q = rig.input(bf16, {rows, 512}), k = rig.input(bf16, {keys, 512});
  const Guarded factors = rig.output(fp32, {rows, 3}), o = rig.output(fp32, {rows, 512});
  const auto factor = [](std::int64_t m, std::int64_t trip) { return m == 17 + trip || m == 70 ? 2.0 : 1.0; };
  factors.upload([&](const Coordinates& at) { return factor(at[0], at[1]); });
  CHECK_THAT(kernel.source(rig.target, q, k, factors, o), says("wgmma_n32_bf16_rk") && says("!= 1.0f"));
  const Array weights(fp32, {rows, keys}, rig.device);
  weights.upload([&, scores = product_of(q, k.transposed())](const Coordinates& at) {
    double weight = std::clamp(scores(at), -2.0, 2.0);
    for (std::int64_t trip = (at[1] / 64) + 1; trip < 3; ++trip) weight *= factor(at[0], trip);
    return weight;
  });
  CHECK(fault_of([&] { kernel(q, k, factors, o); }, o, product_of(weights, k)) == "");
}

}  // namespace
}  // namespace kiln::test
