// How phases become launches: their keys, their waits, their workspace and their records.
#include <regex>
#include <set>

#include "compiler/jit/cache.h"
#include "compiler/tune/shortlist.h"
#include "runtime/launcher.h"
#include "tests/kernels/drawn.h"
#include "tests/phases/crowded.h"

namespace kiln::test {
namespace {

/// y = relu(x w) w.
void two_layers(In x, In w, Out y) {
  const InOut hidden = InOut::scratch(bf16, {x.size(0), w.size(1)}, "hidden");
  for (auto [m, n] : tiles(hidden)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(x.size(1))) acc = mma(x(m, k), unchanging(w(k, n)), acc);
    hidden(m, n) = relu(acc);
  }
  for (auto [m, n] : tiles(y)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(hidden.size(1))) acc = mma(hidden(m, k), unchanging(w(k, n)), acc);
    y(m, n) = acc;
  }
}

struct Layers {
  explicit Layers(Rig& rig, Placement placement = {})
      : x(rig.input(bf16, {200, 128}, placement)),
        w(rig.input(bf16, {128, 128})),
        y(rig.output(fp32, {200, 128})) {}

  [[nodiscard]] std::string fault(const Kernel& kernel) const {
    const Array hidden(bf16, {200, 128}, x.device());
    hidden.upload([first = product_of(x, w)](const Coordinates& at) { return std::max(first(at), 0.0); });
    return fault_of([&] { kernel(x, w, y); }, y, product_of(hidden, w));
  }

  Guarded x, w, y;
};

TEST_CASE("one launch ends with one, two or three of its workers resident") {
  const Kernel kernel = jit(two_layers).with("launches=one tile=64x64x64 warps=4");
  const std::vector<Target> targets = generations();
  check_in_parallel(targets.size() * 6, [&](std::size_t index) {
    Rig rig = crowded_rig(targets[index / 6], 1 + static_cast<int>(index % 3), index % 6);
    return Layers(rig).fault(kernel);
  });
}

TEST_CASE("each phase has its own keys, and may split its reduction or repack its input") {
  Rig rig = crowded_rig(Target::sm_90a, 2, 1);
  const Layers layers(rig, {.skew = 1});
  for (const std::string keys :
       {"launches=one phase1.tile=64x128x64 phase2.tile=64x64x32 phase2.work=splitk:2 repack=on",
        "launches=one phase1.work=persistent phase2.store=tma repack=off",
        "launches=several phase1.tile=64x64x64 phase2.cluster=2x1 phase2.work=streamk repack=on"}) {
    CAPTURE(keys);
    const Kernel kernel = jit(two_layers).with(keys);
    CHECK(layers.fault(kernel) == "");
    const Schedule whole = Schedule::parse(kernel.schedule(layers.x, layers.w, layers.y));
    CHECK(whole.with(Schedule::parse(keys)) == whole);
    CHECK(layers.fault(jit(two_layers).with(whole)) == "");
  }
}

TEST_CASE("the caller's workspace holds the scratch tensors, and may start with any contents") {
  Rig rig = crowded_rig(Target::sm_90a, 0, 0);
  const Layers layers(rig);
  const Kernel kernel = jit(two_layers).with("launches=one");
  const std::size_t bytes = kernel.workspace_bytes(layers.x, layers.w, layers.y);
  CHECK(bytes > std::size_t{200} * 128 * 2);
  const Array memory = Array::full(uint8, {static_cast<std::int64_t>(bytes)}, 0xff, rig.device);
  CHECK(layers.fault(kernel.with_workspace(memory.tensor().data, bytes)) == "");
  CHECK_THROWS_AS(kernel.with_workspace(memory.tensor().data, 512)(layers.x, layers.w, layers.y), UserError);
}

TEST_CASE("a later phase asks for its unchanging data before it waits") {
  Rig rig(Target::sm_90a);
  const Layers layers(rig);
  const std::string source =
      jit(two_layers).with("launches=one").source(rig.target, layers.x, layers.w, layers.y);
  const std::string second = source.substr(source.rfind("// phase 2"));
  CHECK(second.find("prefetch") < second.find("await_count"));
}

TEST_CASE("a tile waits for just the tiles that it needs, and races without that wait") {
  const Kernel kernel = jit([](In x, Out y) {
    const InOut doubled = InOut::scratch(fp32, {x.size(0)});
    for (auto n : tiles(x.size(0))) doubled(n) = x(n) * 2;
    for (auto n : tiles(x.size(0))) y(n) = doubled(n) + doubled(n + 1);
  });
  const auto races = [&](const std::string& pattern, const std::string& replacement) {
    Rig rig(Target::sm_90a, 1);
    const Guarded x = rig.input(fp32, {1000});
    const Guarded y = rig.output(fp32, {1000});
    const Compiled compiled = kernel.with("launches=one tile=128 work=grid").compile(rig.target, x, y);
    REQUIRE(std::regex_search(compiled.binary.source, std::regex(pattern)));
    const std::string source = std::regex_replace(compiled.binary.source, std::regex(pattern), replacement);
    const Launcher launcher(rig.device,
                            cache::compile({source, "sm_90a", compiled.binary.entry}).output->binary,
                            compiled.launch, {"pairs", {{"x"}, {"y", true, true}}});
    try {
      Workspace workspace(launcher.pool(), nullptr);
      launcher.launch(std::array<Argument, 2>{{{.tensor = x.tensor()}, {.tensor = y.tensor()}}}, workspace);
    } catch (const HazardError&) {
      return true;
    }
    return false;
  };
  CHECK_FALSE(races("first_needed", "first_needed"));
  CHECK(races("seen < count", "false"));
  CHECK(races("red.release", "red.relaxed"));
  CHECK(races("awaited < needed", "awaited < 1"));
}

TEST_CASE("products that wait for nothing share a launch and still have warps that load") {
  const Kernel both = jit([](In x, In v, In w, Out y, Out z) {
    for (const auto& [weights, result] : {std::pair(v, y), std::pair(w, z)}) {
      for (auto [m, n] : tiles(result)) {
        Tile acc = zeros({m, n}, fp32);
        for (auto k : reduction(x.size(1))) acc = mma(x(m, k), weights(k, n), acc);
        result(m, n) = acc;
      }
    }
  });
  // Only the first has sums enough for `setmaxnreg`.
  const Kernel kernel =
      both.with("launches=one specialize=on warps=8 phase1.tile=128x128x64 phase2.tile=128x32x64");
  on_each({Target::sm_90a, Target::sm_100a}, [&](Rig& rig) {
    const Guarded x = rig.input(bf16, {300, 200}), v = rig.input(bf16, {200, 136}),
                  w = rig.input(bf16, {200, 40});
    const Guarded y = rig.output(fp32, {300, 136}), z = rig.output(fp32, {300, 40});
    CHECK(fault_of([&] { kernel(x, v, w, y, z); }, y, product_of(x, v)) == "");
    CHECK(fault_of([&] { kernel.with("work=streamk")(x, v, w, y, z); }, z, product_of(x, w)) == "");
  });
}

TEST_CASE("trips that only write or only add stay one launch with no waits") {
  const Kernel kernel = jit([](In x, Out y, InOut totals) {
    for (auto g : each(x.size(0))) {
      for (auto n : tiles(x.size(1))) {
        y(g, n) = x(g, n);
        totals(n).atomic_add(x(g, n));
      }
    }
  });
  const Array x(fp32, {4, 1000});
  const Compiled compiled = kernel.compile(Target::sm_90a, x, Array(fp32, {4, 1000}), Array(fp32, {1000}));
  CHECK(compiled.launch.steps.empty());
  CHECK(compiled.schedule.phases.empty());
}

TEST_CASE("the tuner spends its trials on the long phase, and joins the changes that paid") {
  alignas(16) std::byte nowhere{};
  const Tensor x = Tensor::row_major(&nowhere, bf16, {4, 16, 4096, 128}),
               lse = Tensor::row_major(&nowhere, fp32, {4, 16, 4096});
  const std::vector<Estimate> trials =
      detail::shortlist(stock("attention_backward").candidates(x, x, x, x, lse, x, x, x, x), 12);
  std::set<std::string> of_long_phase;
  for (const Estimate& trial : trials) of_long_phase.insert(trial.schedule.phases.at(1).str());
  CHECK(trials.size() == 12);
  CHECK(of_long_phase.size() >= 9);

  const std::vector<Schedule> faster{Schedule::parse("phase1.warps=4 phase2.warps=8"),
                                     Schedule::parse("phase1.warps=2 phase2.warps=4"),
                                     Schedule::parse("phase1.warps=4 phase2.warps=1")};
  CHECK(detail::with_best_phases(Schedule::parse("phase1.warps=4 phase2.warps=4"), faster).str() ==
        "phase1.warps=2 phase2.warps=8");
}

void through_a_view(In x, Out written, In turned, Out y) {
  for (auto [m, n] : tiles(written)) written(m, n) = x(m, n) + 1;
  for (auto [m, n] : tiles(y)) y(m, n) = turned(m, n) * 2;
}

TEST_CASE("a phase waits for one that writes the same storage under another name") {
  Declaration declaration("through_a_view(x, written, turned, y)");
  Rig rig = crowded_rig(Target::sm_90a, 0, GENERATE(0, 1));
  const Guarded x = rig.input(fp32, {96, 96}), between = rig.output(fp32, {96, 96});
  const Guarded y = rig.output(fp32, {96, 96});
  const auto launch = [&] {
    jit(through_a_view, declaration).with("launches=one tile=32x32")(x, between, between.transposed(), y);
  };
  CHECK_THROWS_WITH(launch(), says("written overlaps turned"));
  declaration["written"].storage = declaration["turned"].storage = 0;
  const HostArray given = x.download();
  CHECK(fault_of(launch, y, [&](const Coordinates& at) { return (given(at[1], at[0]) + 1) * 2; }) == "");
}

TEST_CASE("the tuner tries both kinds of launch") {
  Rig rig = crowded_rig(Target::sm_80, 0, 0);
  const Layers layers(rig);
  const Tuning tuning =
      jit(two_layers).with_records("").tune({.candidates = 4}, layers.x, layers.w, layers.y);
  CHECK_THAT(tuning.str(), says("launches=one") && says("launches=several"));
  for (const Tuning::Row& row : tuning.rows) CHECK(row.failure == "");
}

}  // namespace
}  // namespace kiln::test
