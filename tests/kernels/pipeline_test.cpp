// Rings, roles and clusters, at the sizes where pipelines go wrong.
#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

const std::string ring = "tile=128x64x64 stages=4 work=persistent sms=2 cluster=1x1 repack=off";

TEST_CASE("a loop shorter than the ring is exact, and does not hang") {
  on_each(generations(), [](Rig& rig) {
    for (const int k : {1, 64, 65, 192}) CHECK(gemm_fault(rig, ring, {130, 72, k}) == "");
  });
}

TEST_CASE("slot and phase carry over from tile to tile") {
  on_each(generations(), [](Rig& rig) { CHECK(gemm_fault(rig, ring, {520, 200, 5 * 64}) == ""); });
}

TEST_CASE("a ring of one or two slots is exact") {
  on_each(generations(), [](Rig& rig) {
    for (const char* stages : {"stages=1", "stages=2"}) {
      CHECK(gemm_fault(rig, fmt::format("tile=128x64x64 work=persistent sms=2 {}", stages),
                       {300, 136, 200}) == "");
    }
  });
}

TEST_CASE("warpgroups that take turns are exact in loops of any length") {
  on_each({Target::sm_90a}, [](Rig& rig) {
    if (rig.target != Target::sm_90a) return;
    for (const char* schedule : {"tile=128x32x64 stages=4 cluster=2x1 sms=2 work=persistent",
                                 "tile=192x32x64 stages=2 cluster=1x1 sms=4 work=streamk"}) {
      for (const int k : {0, 64, 192, 256, 584})
        CHECK(gemm_fault(rig, fmt::format("turns=on swap=off {}", schedule), {.m = 500, .n = 64, .k = k}) ==
              "");
    }
  });
}

TEST_CASE("an empty sum gives the bias, and an empty output no error") {
  on_each(generations(), [](Rig& rig) {
    const std::string schedule = rig.has_clusters() ? "tile=128x64x64 cluster=2x1" : "tile=128x64x64";
    CHECK(gemm_fault(rig, schedule, {.m = 130, .n = 72, .k = 0, .fused = true}) == "");
    if (rig.target != Target::sm_90a) return;
    CHECK(gemm_fault(rig, schedule, {.m = 0, .n = 72, .k = 64}) == "");
    CHECK(gemm_fault(rig, "", {.m = 64, .n = 0, .k = 64}) == "");
  });
}

TEST_CASE("a bias loaded before two loops into one accumulator is there after them") {
  const Kernel kernel = jit([](In a, In b, In p, In q, In bias, Out c) {
    for (auto [m, n] : tiles(c)) {
      const Tile shift = bias(m, n);
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
      for (auto k : reduction(p.size(1))) acc = mma(p(m, k), q(k, n), acc);
      c(m, n) = acc + shift;
    }
  });
  on_each(generations(), [&](Rig& rig) {
    const Guarded a = rig.input(bf16, {300, 200});
    const Guarded b = rig.input(bf16, {200, 136});
    const Guarded p = rig.input(bf16, {300, 72});
    const Guarded q = rig.input(bf16, {72, 136});
    const Guarded bias = rig.input(bf16, {300, 136});
    const Guarded c = rig.output(fp32, {300, 136});
    const auto expected = [first = product_of(a, b), second = product_of(p, q), shift = bias.download()](
                              const Coordinates& at) { return first(at) + second(at) + shift[at]; };
    const Kernel pinned = kernel.with("tile=128x64x64 work=persistent sms=2");
    CHECK(fault_of([&] { pinned(a, b, p, q, bias, c); }, c, expected) == "");
  });
}

TEST_CASE("a K loop inside an outer loop is exact") {
  const Kernel kernel = jit([](In a, In b, Out c) {
    for (auto [m, n] : tiles(c)) {
      Tile acc = zeros({m, n}, fp32);
      for (auto term : each(a.size(0))) {
        for (auto k : reduction(a.size(2))) acc = mma(a(term, m, k), b(k, n), acc);
      }
      c(m, n) = acc;
    }
  });
  on_each(generations(), [&](Rig& rig) {
    const Guarded a = rig.input(bf16, {3, 260, 136});
    const Guarded b = rig.input(bf16, {136, 72});
    const Guarded c = rig.output(fp32, {260, 72});
    const std::array terms{product_of(a.select(0, 0), b), product_of(a.select(0, 1), b),
                           product_of(a.select(0, 2), b)};
    const auto expected = [&](const Coordinates& at) { return terms[0](at) + terms[1](at) + terms[2](at); };
    CHECK(fault_of([&] { kernel.with(ring)(a, b, c); }, c, expected) == "");
  });
}

TEST_CASE("operands and results that threads write to shared memory reach the MMA and the TMA store") {
  const Kernel kernel = jit([](In a, In b, Out c) {
    for (auto [m, n] : tiles(c)) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(a.size(1))) acc = mma(cast(a(m, k) + 1, bf16), cast(b(k, n) + 1, bf16), acc);
      c(m, n) = acc;
    }
  });
  on_each(generations(), [&](Rig& rig) {
    const Guarded a = rig.input(bf16, {260, 136});
    const Guarded b = rig.input(bf16, {136, 72});
    const Guarded c = rig.output(fp32, {260, 72});
    const auto expected = [x = a.download(), y = b.download()](const Coordinates& at) {
      double total = 0;
      for (int k = 0; k < x.size(1); ++k) total += (x(at[0], k) + 1) * (y(k, at[1]) + 1);
      return total;
    };
    const Kernel pinned = kernel.with(ring).with(rig.has_tma() ? "stages=3 store=tma" : "stages=3");
    CHECK(fault_of([&] { pinned(a, b, c); }, c, expected) == "");
  });
}

TEST_CASE("the idle CTA of a cluster over an odd number of tiles neither hangs nor writes") {
  on_each({Target::sm_90a, Target::sm_110a}, [](Rig& rig) {
    if (!rig.has_clusters()) return;
    std::vector<std::string> clusters{"cluster=2x1 pair=off", "cluster=1x2", "cluster=2x2"};
    if (rig.has_tcgen05()) clusters.back() = "pair=on";
    for (const std::string& cluster : clusters) {
      CHECK(gemm_fault(rig, "tile=128x64x64 work=persistent sms=4 " + cluster, {5 * 128, 3 * 64, 200}) == "");
    }
  });
}

TEST_CASE("a ring that threads read is awaited rightly beside one that signals the tensor cores") {
  const Kernel kernel = jit([](In a, In w, Out c) {
    for (auto [m, n] : tiles(c)) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(a.size(1))) acc = mma(a(m, k), cast(w(k / 2, n), bf16), acc);
      c(m, n) = acc;
    }
  });
  for (const int interleaving : {0, 1, 2}) {
    Rig rig(Target::sm_110a, interleaving);
    const Guarded a = rig.input(bf16, {9, 640}, {.skew = 4});
    const Guarded w = rig.input(int8, {320, 128});
    const Guarded c = rig.output(fp32, {9, 128});
    const auto expected = [x = a.download(), y = w.download()](const Coordinates& at) {
      double total = 0;
      for (int k = 0; k < x.size(1); ++k) total += x(at[0], k) * y(k / 2, at[1]);
      return total;
    };
    const Kernel pinned =
        kernel.with("tile=16x128x64 stages=5 mma=tcgen05 specialize=off swap=on repack=off");
    CHECK(fault_of([&] { pinned(a, w, c); }, c, expected) == "");
  }
}

TEST_CASE("an empty group between full ones is skipped") {
  on_each(generations(), [&](Rig& rig) {
    const Array starts = Array::from(int32, {5}, {0, 130, 130, 137, 300}, rig.device);
    const Guarded a = rig.input(bf16, {300, 136});
    const Guarded b = rig.input(bf16, {4, 136, 72});
    const Guarded c = rig.output(fp32, {300, 72});
    const std::array groups{product_of(a, b.select(0, 0)), product_of(a, b.select(0, 2)),
                            product_of(a, b.select(0, 3))};
    const auto expected = [&](const Coordinates& at) {
      return groups.at((at[0] >= 130) + (at[0] >= 137))(at);
    };
    const Kernel pinned =
        grouped_gemm().with(rig.has_clusters() ? "tile=128x64x64 cluster=2x1" : "tile=128x64x64");
    CHECK(fault_of([&] { pinned(a, b, starts, c); }, c, expected) == "");
    CHECK_THAT(message_of([&] { grouped_gemm().with("work=grid")(a, b, starts, c); }),
               says("use work=persistent"));
  });
}

TEST_CASE("warpgroups take turns around sums that lie either way round") {
  // With one sum for both, its layout changes in every trip, which is a barrier of all warps.
  const auto symmetric_product = [](bool one_sum) {
    return jit([one_sum](In a, In b, Out c) {
      for (auto [m, n] : tiles(c)) {
        Tile p = zeros({m, n}, fp32), q = zeros({n, m}, fp32);
        for (auto k : reduction(a.size(1))) {
          p = mma(a(m, k), transpose(b(n, k)), p);
          if (one_sum) {
            p = transpose(mma(a(n, k), transpose(b(m, k)), transpose(p)));
          } else {
            q = mma(a(n, k), transpose(b(m, k)), q);
          }
        }
        c(m, n) = p + transpose(q);
      }
    });
  };
  const std::array schedules{"tile=128x128x32 stages=3", "tile=128x128x32 stages=2 turns=on",
                             "tile=128x128x32 stages=3 turns=on work=splitk:2", "",
                             "tile=128x128x32 stages=4 swap=on"};
  check_cases(6, 60, [&](std::size_t number) {
    Rig rig = rig_for(Target::sm_90a, number);
    const int k = std::array{64, 200, 8}.at(number / 2 % 3);
    const Guarded a = rig.input(bf16, {136, k});
    const Guarded b = rig.input(bf16, {136, k});
    const Guarded c = rig.output(fp32, {136, 136});
    const Expected half = product_of(a, b.transposed());
    const Kernel kernel =
        symmetric_product(number % 2 == 1).with(schedules.at(number / 2 % schedules.size()));
    return fault_of([&] { kernel(a, b, c); }, c,
                    [&](const Coordinates& at) { return half(at) + half({at[1], at[0]}); });
  });
}

}  // namespace
}  // namespace kiln::test
