// Schedules that change when and how often memory is read, but never a result.
#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

/// The kernel itself, without the wrappers that it calls.
std::string body_of(const std::string& source) { return source.substr(source.find("__global__")); }

void prefetching(In w, In rows, In x, Out y) {
  for (auto m : tiles(y.size(0))) {
    const Axis k = axis(w.fixed_size(1));
    y(m) = sum(prefetch(w(m, k)) * prefetch(x(rows(m), k)), k);
  }
}

TEST_CASE("a prefetch comes before the wait for the previous kernel, unless its address needs a load") {
  Rig rig = rig_for(Target::sm_90a);
  const Array w = rig.input(fp16, {37, 2304});
  const Array x = rig.input(fp16, {2, 2304});
  const Array rows = Array::full(int32, {37}, 1, rig.device);
  const Guarded y = rig.output(fp32, {37});
  const Kernel kernel = jit(prefetching, "prefetching(w, rows, x, y)");
  const Expected product = product_of(w, x.transposed());
  CHECK(
      fault_of([&] { kernel(w, rows, x, y); }, y, [&](const Coordinates& at) { return product({at[0], 1}); })
          .empty());

  const Compiled compiled = kernel.with("sms=4").compile(Target::sm_90a, w, rows, x, y);
  const std::string source = body_of(compiled.binary.source);
  CHECK(source.find("prefetch_to_l2<16>(w + ") < source.find("await_previous_kernel();"));
  CHECK(source.find("prefetch_to_l2<16>(x") == std::string::npos);
  // ptxas can miscompile the branches around prefetches, so they are predicated.
  CHECK_THAT(compiled.binary.ptx, says("@p prefetch.global.L2") && !says("\tprefetch.global.L2"));
  // A row of 2304 divides among 32 threads, so each warp should have a row of its own.
  CHECK(compiled.schedule.tile[0] >= compiled.schedule.warps);
}

TEST_CASE("a running total is exact whether or not its loop may leave it in parts") {
  const Kernel kernel = jit([](In x, Out y) {
    for (auto m : tiles(x.size(0))) {
      Tile hidden = zeros({m}, fp32);
      Tile seen = zeros({m}, fp32);
      Tile peak = zeros({m}, fp32);
      Tile started = full({m}, 5, fp32);
      for (auto n : loop(x.size(1))) {
        hidden = hidden * 2 + sum(x(m, n), n);
        seen += sum(x(m, n) * 3, n);
        peak = max(peak, seen);
        started += sum(x(m, n) * 7, n);
      }
      y(m) = hidden + seen + peak + started;
    }
  });
  Rig rig = rig_for(Target::sm_90a);
  const Guarded x = rig.input(fp32, {5, 1300});
  const Guarded y = rig.output(fp32, {5});
  const HostArray values = x.download();
  const auto expected = [&](const Coordinates& at) {
    double hidden = 0;
    double total = 0;
    double peak = 0;
    for (int first = 0; first < 1300; first += 512) {
      double part = 0;
      for (int n = first; n < std::min(first + 512, 1300); ++n) part += values(at[0], n);
      hidden = (2 * hidden) + part;
      total += part;
      peak = std::max(peak, 3 * total);
    }
    return hidden + (10 * total) + peak + 5;
  };
  for (const char* schedule : {"tile=1x512 warps=4", "tile=4x512 warps=4"})
    CHECK(fault_of([&] { kernel.with(schedule)(x, y); }, y, expected) == "");
}

void with_weights(In w, In x, Out y) {
  for (auto m : tiles(y.size(0))) {
    const Axis k = axis(w.fixed_size(1));
    y(m) = sum(unchanging(w(m, k)) * x(k), k);
  }
}

TEST_CASE("only what is unchanging is loaded before the wait for the previous kernel") {
  Rig rig = rig_for(Target::sm_90a);
  const Array w = rig.input(fp16, {37, 512});
  const Array x = rig.input(fp16, {512, 1}, {.dense = 0});
  const Guarded y = rig.output(fp32, {37});
  const Expected product = product_of(w, x);
  for (const char* schedule : {"work=grid", "work=persistent tile=2 sms=2"}) {
    const Kernel kernel = jit(with_weights, "with_weights(w, x, y)").with(schedule);
    CHECK(fault_of([&] { kernel(w, x.select(1, 0), y); }, y,
                   [&](const Coordinates& at) { return product({at[0], 0}); }) == "");
    const std::string source = body_of(kernel.source(Target::sm_90a, w, x.select(1, 0), y));
    const std::size_t wait = source.find("await_previous_kernel();");
    CHECK(source.find("(w + (") < wait);
    CHECK(wait < source.find("x_tile["));
  }
}

TEST_CASE("an output cannot be called unchanging") {
  const Kernel kernel = jit([](InOut x) {
    for (auto m : tiles(x.size(0))) x(m) = unchanging(x(m)) + 1;
  });
  const std::string message =
      message_of([&] { static_cast<void>(kernel.source(Target::sm_90a, Array(fp32, {8}))); });
  CHECK(message.find("caching_test.cpp:") != std::string::npos);
  CHECK(message.find("unchanging: this kernel writes that tensor") != std::string::npos);
}

TEST_CASE("a GEMM is exact with any hints to L2, whoever loads its operands") {
  on_each({Target::sm_90a, Target::sm_110a}, [](Rig& rig) {
    std::vector<std::string> schedules{"mma=sync specialize=off work=grid prefetch=3"};
    if (rig.has_clusters()) {
      schedules.emplace_back("tile=128x64x64 cluster=2x1 work=streamk prefetch=256 stream=on");
      schedules.emplace_back(rig.has_tcgen05() ? "pair=on work=clc prefetch=2 stream=on"
                                               : "work=grid prefetch=1 stream=off");
    }
    for (const std::string& schedule : schedules) {
      for (const int k : {0, 520})
        CHECK(gemm_fault(rig, schedule, {.m = 260, .n = 136, .k = k, .fused = true}) == "");
    }
  });
}

/// Three passes, of which the second carries a value. `other` is read at other places than the first time.
void three_passes(In x, In other, Out y) {
  for (auto m : tiles(x.size(0))) {
    Tile total = zeros({m}, fp32);
    for (auto n : reduction(x.size(1))) total += sum(x(m, n) + other.fill(0)(m, n), n);
    Tile above = zeros({m}, int32);
    for (auto n : reduction(x.size(1))) above += sum(where(x(m, n) * 100 > total, 1, 0), n);
    for (auto n : loop(x.size(1))) y(m, n) = x(m, n) + above + other.fill(0)(m, n + 1);
  }
}

TEST_CASE("later passes over a row find what the first one kept, be that all of the row or a part") {
  const Kernel kernel = jit(three_passes, "three_passes(x, other, y)");
  on_each({Target::sm_80, Target::sm_90a}, [&](Rig& rig) {
    constexpr int columns = 1300;
    const Guarded x = rig.input(bf16, {3, columns}, {.skew = rig.has_tma() ? 0 : 1});
    const Guarded other = rig.input(bf16, {3, columns});
    const HostArray first = x.download();
    const HostArray second = other.download();
    std::vector<double> above(3);
    for (int m = 0; m < 3; ++m) {
      double total = 0;
      for (int n = 0; n < columns; ++n) total += first(m, n) + second(m, n);
      for (int n = 0; n < columns; ++n) above[m] += first(m, n) * 100 > total ? 1 : 0;
    }
    const auto expected = [&](const Coordinates& at) {
      return first[at] + above[at[0]] + (at[1] + 1 < columns ? second(at[0], at[1] + 1) : 0);
    };
    const Guarded y = rig.output(fp32, {3, columns});
    for (const char* schedule : {"tile=2x256 keep=2 spread=1 work=persistent sms=1",
                                 "tile=1x256 keep=9 prefetch=9", "tile=1x64 keep=3"}) {
      const Kernel kept = kernel.with(schedule);
      CHECK(fault_of([&] { kept(x, other, y); }, y, expected) == "");
      // With fewer elements, the first pass may deal them to its threads as `other` suggests, and keep none.
      if (!std::string_view(schedule).starts_with("tile=2")) continue;
      CHECK(body_of(kept.source(rig.target, x, other, y)).find("bf16 kept") != std::string::npos);
    }
  });
}

TEST_CASE("rows that do not fit shared memory are not kept whole") {
  const Tensor x = Tensor::row_major(nullptr, bf16, {0, 1 << 24});
  const std::string message = message_of(
      [&] { static_cast<void>(stock("softmax").with("tile=1x8192 keep=64").source(Target::sm_90a, x, x)); });
  CHECK(message.find("shared memory") != std::string::npos);
  CHECK(message.find("keep") != std::string::npos);
}

}  // namespace
}  // namespace kiln::test
