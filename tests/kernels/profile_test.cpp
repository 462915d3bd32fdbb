// What a user can see of a kernel's speed: its traffic in the simulator, and its timeline.
#include <nlohmann/json.hpp>

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

Rig metered(Target target, std::vector<Traffic>& traffic) {
  return Rig(make_simulator({.device = typical_device(target),
                             .traffic = [&](const std::vector<Traffic>& all) { traffic = all; }}));
}

TEST_CASE("the traffic names the line of a strided load") {
  std::vector<Traffic> traffic;
  const Rig rig = metered(Target::sm_80, traffic);
  const unsigned line = Here::current().line() + 3;
  jit([](In x, Out y) {
    for (auto i : tiles(y.size(0))) {
      const Tile fourth = x(i * 4);
      y(i) = fourth;
    }
  }).with("tile=128 warps=4")(Array::full(fp32, {1024}, 1, rig.device), Array(fp32, {256}, rig.device));
  REQUIRE(traffic.size() == 2);
  CHECK_THAT(traffic[0].str(), says(fmt::format("profile_test.cpp:{}: uncoalesced, ", line)));
  CHECK(traffic[0].least == 32);
  CHECK(traffic[1].cost == 32);
}

TEST_CASE("the GEMMs of Hopper and Blackwell have no bank conflict and no uncoalesced access") {
  for (const Target target : {Target::sm_90a, Target::sm_100a}) {
    for (const DType result : {bf16, fp32}) {
      std::vector<Traffic> traffic;
      Rig rig = metered(target, traffic);
      CHECK(gemm_fault(rig, "tile=128x128x64 store=tma work=splitk:2", {128, 128, 256, bf16, result}) == "");
      CHECK(!traffic.empty());
      for (const Traffic& one : traffic) {
        INFO(one.str());
        CHECK(one.cost == one.least);
      }
    }
  }
}

TEST_CASE("a direct store of a 16-bit accumulator fills its sectors, and stops at the tensor's edge") {
  for (const Target target : {Target::sm_80, Target::sm_90a}) {
    std::vector<Traffic> traffic;
    Rig rig = metered(target, traffic);
    CHECK(gemm_fault(rig, "tile=64x64x64 store=direct", {70, 72, 64, bf16, bf16}) == "");
    CHECK(gemm_fault(rig, "tile=64x64x64 store=direct", {64, 64, 64, bf16, bf16}) == "");
    CHECK(traffic.at(0).cost == traffic.at(0).least);
  }
}

TEST_CASE("a timeline has each role's waits and work, one after another") {
  on_each({Target::sm_80, Target::sm_90a, Target::sm_100a}, [](Rig& rig) {
    const Guarded a = rig.input(bf16, {256, 192});
    const Guarded b = rig.input(bf16, {192, 128}, {.dense = 0});
    const Guarded c = rig.output(fp32, {256, 128});
    std::string text;
    const Kernel kernel = plain_gemm().with("tile=128x128x64 work=grid");
    CHECK(fault_of([&] { text = kernel.timeline(a, b, c); }, c, product_of(a, b)) == "");

    const auto trace = nlohmann::json::parse(text);
    std::map<std::string, int> counts;
    std::map<int, double> ends;
    for (const auto& event : trace.at("traceEvents")) {
      const std::string name = event.at("name");
      if (event.at("ph") != "X") continue;
      ++counts[name.substr(0, name.find("rig.cpp"))];
      CHECK(event.at("ts").get<double>() >= ends[event.at("tid")] - 1e-6);
      CHECK(event.at("dur").get<double>() >= 0);
      ends[event.at("tid")] = event.at("ts").get<double>() + event.at("dur").get<double>();
    }
    // Two CTAs take three steps each.
    CHECK(counts["wait: a_b to fill"] == 6);
    CHECK(counts["mma: "] == 6);
    CHECK(counts["store: "] == 2);
    CHECK(std::ssize(ends) == (rig.has_tcgen05() ? 6 : rig.has_clusters() ? 4 : counts["start"]));
  });
}

}  // namespace
}  // namespace kiln::test
