// Stream-K and split-K.
#include <cmath>

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

const std::string stream_k = "tile=128x64x64 work=streamk sms=4 cluster=1x1";

std::vector<Target> split_targets() {
  if (sweeps_whole()) return generations();
  return {Target::sm_80, Target::sm_90a, Target::sm_100a, Target::sm_110a};
}

/// Whether a launch cuts any tile, which it does if it writes partial sums to its workspace.
template <class... Values>
bool saves_partial_sums(const Rig& rig, const Kernel& kernel, const Values&... values) {
  const std::size_t bytes = kernel.workspace_bytes(values...);
  const Array scratch(fp32, {static_cast<std::int64_t>((bytes / 4) + 1)}, rig.device);
  kernel.with_workspace(scratch.tensor().data, bytes)(values...);
  const auto is_sum = [](double value) { return std::abs(value) >= 1; };
  return std::ranges::any_of(scratch.download().values(), is_sum);
}

TEST_CASE("a split is exact for any number of tiles, with bias and activation applied once") {
  on_each(split_targets(), [](Rig& rig) {
    const std::string schedule = rig.has_tma() ? stream_k + " store=tma" : stream_k;
    // The launches share one workspace, in which each leaves partial sums that the next must not see.
    for (const auto [rows, columns, k] :
         {std::array{5, 1, 2000}, {2, 2, 1000}, {3, 1, 2500}, {1, 1, 1500}, {1, 1, 70}}) {
      CHECK(gemm_fault(rig, schedule,
                       {.m = (rows * 128) - 3, .n = (columns * 64) - 8, .k = k, .fused = true}) == "");
    }
  });
}

TEST_CASE("more ways than K blocks leave no piece to wait for") {
  on_each(split_targets(), [](Rig& rig) {
    for (const int k : {8, 130, 1000}) {
      CHECK(gemm_fault(rig, "tile=128x64x64 work=splitk:7 sms=4 cluster=1x1", {130, 56, k}) == "");
    }
  });
}

TEST_CASE("clusters and pairs split together") {
  on_each({Target::sm_90a, Target::sm_110a}, [](Rig& rig) {
    if (!rig.has_clusters()) return;
    const std::string schedule =
        fmt::format("tile=128x64x64 work=streamk sms=4 cluster=2x1 pair={}", rig.has_tcgen05());
    CHECK(gemm_fault(rig, schedule, {5 * 128, 56, 1500}) == "");
  });
}

TEST_CASE("the last wave of ragged groups is split, across the groups' borders") {
  on_each(split_targets(), [&](Rig& rig) {
    const Guarded b = rig.input(bf16, {4, 1000, 56});
    // Six tiles, of which two groups hold one cut tile each; fewer than a wave; two whole waves.
    for (const auto& ends : {std::array{400, 400, 407, 500}, {0, 3, 3, 100}, {129, 500, 600, 601}}) {
      const std::vector<double> bounds{0, 1.0 * ends[0], 1.0 * ends[1], 1.0 * ends[2], 1.0 * ends[3]};
      const Array starts = Array::from(int32, {5}, bounds, rig.device);
      const Guarded a = rig.input(bf16, {ends[3], 1000});
      const Guarded c = rig.output(fp32, {ends[3], 56});
      std::vector<Expected> groups;
      for (int g = 0; g < 4; ++g) groups.push_back(product_of(a, b.select(0, g)));
      const auto expected = [&](const Coordinates& at) {
        return groups.at(std::ranges::upper_bound(ends, at[0]) - ends.begin())(at);
      };
      const std::string cluster = rig.has_clusters() ? "2x1" : "1x1";
      for (const std::string& schedule :
           {stream_k, "tile=128x64x64 work=splitk:3 sms=4 cluster=" + cluster}) {
        INFO(schedule << " with " << ends[3] << " rows");
        CHECK(fault_of([&] { grouped_gemm().with(schedule)(a, b, starts, c); }, c, expected) == "");
      }
      CHECK(saves_partial_sums(rig, grouped_gemm().with(stream_k), a, b, starts, c) == (ends[3] != 601));
    }
  });
}

TEST_CASE("a number of tiles that the device reads can be split, unless an output may change it") {
  const auto body = [](auto a, auto b, auto rows, Out c) {
    for (auto [m, n] : tiles(rows(0), c.size(1))) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
      c(m, n) = acc;
    }
  };
  const Kernel steady = jit([&](In a, In b, In rows, Out c) { body(a, b, rows, c); }).with(stream_k);
  const Kernel unsteady = jit([&](In a, In b, InOut rows, Out c) { body(a, b, rows, c); }).with(stream_k);
  on_each({Target::sm_90a}, [&](Rig& rig) {
    const Array rows = Array::from(int32, {1}, {130}, rig.device);
    const Guarded a = rig.input(bf16, {130, 1000});
    const Guarded b = rig.input(bf16, {1000, 56});
    const Guarded c = rig.output(fp32, {130, 56});
    CHECK(fault_of([&] { steady(a, b, rows, c); }, c, product_of(a, b)) == "");
    CHECK(saves_partial_sums(rig, steady, a, b, rows, c));
    CHECK_THAT(message_of([&] { unsteady(a, b, rows, c); }), says("an output is read outside its tiles()"));
  });
}

TEST_CASE("an accumulator that starts from a bias counts it once") {
  const Kernel kernel = jit([](In a, In b, In bias, Out c) {
    for (auto [m, n] : tiles(c)) {
      Tile acc = full({m, n}, bias(n), fp32);
      for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
      c(m, n) = acc;
    }
  });
  on_each(generations(), [&](Rig& rig) {
    const Guarded a = rig.input(bf16, {100, 1500});
    const Guarded b = rig.input(bf16, {1500, 56});
    const Guarded bias = rig.input(fp32, {56});
    const Guarded c = rig.output(fp32, {100, 56});
    const auto expected = [product = product_of(a, b), shift = bias.download()](const Coordinates& at) {
      return product(at) + shift(at[1]);
    };
    CHECK(fault_of([&] { kernel.with(stream_k)(a, b, bias, c); }, c, expected) == "");
    CHECK(saves_partial_sums(rig, kernel.with(stream_k), a, b, bias, c));
  });
}

Kernel log_sum_exp(bool declared) {
  return jit([=](In x, Out y) {
    for (auto m : tiles(x.size(0))) {
      Tile top = full({m}, -1e30, fp32);
      Tile total = zeros({m}, fp32);
      const auto join = [&](const Tile& other_top, const Tile& other_total) {
        const Tile higher = max(top, other_top);
        total = (total * exp(top - higher)) + (other_total * exp(other_top - higher));
        top = higher;
      };
      const Loop columns = reduction(x.size(1));
      for (auto n : declared ? columns.merging(join, top, total) : columns) {
        const Tile own = max(x(m, n), n);
        join(own, sum(exp(x(m, n) - own), n));
      }
      y(m) = top + log(total);
    }
  });
}

TEST_CASE("a running maximum with a rescaled sum splits only by a declared merge") {
  on_each({Target::sm_90a}, [](Rig& rig) {
    const Guarded x = rig.input(fp32, {3, 5000});
    const Guarded y = rig.output(fp32, {3});
    const std::string schedule = "tile=1x256 work=splitk:3";
    CHECK_THAT(message_of([&] { log_sum_exp(false).with(schedule)(x, y); }),
               says("split_test.cpp:") && says("cannot be split") && says("merging"));
    const auto expected = [host = x.download()](const Coordinates& at) {
      double total = 0;
      for (int n = 0; n < host.size(1); ++n) total += std::exp(host(at[0], n));
      return std::log(total);
    };
    const Kernel split = log_sum_exp(true).with(schedule);
    CHECK(fault_of([&] { split(x, y); }, y, expected, 1e-5) == "");
    CHECK(saves_partial_sums(rig, split, x, y));
  });
}

/// Sums planes from 5 on, and adds their largest element. If `decays`, a trip halves the sum so far.
Kernel plane_sums(bool by_elements, bool decays = false) {
  return jit([=](In x, Out y) {
    for (auto m : tiles(y.size(0))) {
      Tile total = full({m}, 5, fp32), top = full({m}, -1000, fp32);
      for (auto p : reduction(x.size(1))) {
        const auto add = [&](const Tile& sums, const Tile& tops) {
          total = (decays ? total * 0.5 : total) + sum(sums, p);
          top = max(top, max(tops - 100, p));
        };
        if (by_elements) {
          for (auto c : each(x.size(2))) add(x(m, p, c), x(m, p, c));
        } else {
          for (auto c : loop(x.size(2))) add(sum(x(m, p, c), c), max(x(m, p, c), c));
        }
      }
      y(m) = total + top;
    }
  });
}

TEST_CASE("a reduction splits where a loop inside it does the adding") {
  on_each({Target::sm_90a}, [](Rig& rig) {
    const Guarded x = rig.input(fp32, {3, 700, 13});
    const auto expected = [host = x.download()](const Coordinates& at) {
      double total = 5, top = -1000;
      for (int p = 0; p < host.size(1); ++p) {
        for (int c = 0; c < host.size(2); ++c) {
          total += host(at[0], p, c);
          top = std::max(top, host(at[0], p, c) - 100);
        }
      }
      return total + top;
    };
    for (const bool by_elements : {false, true}) {
      const std::string tile = by_elements ? "tile=2x128 " : "tile=2x32x8 ";
      for (const std::string work : {"work=splitk:3", "work=streamk sms=4", "spread=2"}) {
        CAPTURE(by_elements, work);
        const Guarded y = rig.output(fp32, {3});
        const Kernel split = plane_sums(by_elements).with(tile + work);
        CHECK(fault_of([&] { split(x, y); }, y, expected, 0) == "");
        CHECK(saves_partial_sums(rig, split, x, y) == work.starts_with("work"));
      }
    }
    CHECK_THAT(message_of([&] { plane_sums(false, true).with("work=splitk:3")(x, rig.output(fp32, {3})); }),
               says("cannot be split") && says("merging"));
  });
}

TEST_CASE("a split gives the same bits whichever piece finishes last") {
  std::vector<std::vector<double>> results;
  for (const std::uint64_t interleaving : {0, 1, 2, 3}) {
    const Rig rig = rig_for(Target::sm_90a, interleaving);
    const Array a = Array::random(bf16, {130, 1504}, 1, rig.device);
    const Array b = Array::random(bf16, {56, 1504}, 2, rig.device).transposed();
    const Guarded c = rig.output(fp32, {130, 56});
    plain_gemm().with("tile=128x64x64 work=splitk:7 sms=4 cluster=1x1")(a, b, c);
    results.push_back(c.download().values());
  }
  CHECK(std::ranges::count(results, results[0]) == 4);
}

}  // namespace
}  // namespace kiln::test
