// One GEMM under every kind of schedule.
#include <algorithm>
#include <random>

#include "tests/kernels/variants.h"

namespace kiln::test {
namespace {

TEST_CASE("every variant is exact on ragged shapes, over several waves and interleavings") {
  std::vector<std::pair<Target, std::string>> cases;
  std::mt19937 bits(1);
  for (const Target target : {Target::sm_90a, Target::sm_100a, Target::sm_110a}) {
    const Rig rig = rig_for(target);
    const bool whole = sweeps_whole();
    for (const std::string& variant : variants(rig)) {
      std::vector<std::string> schedules = sized_schedules(rig, variant);
      CHECK(schedules.size() >= 8);
      std::ranges::shuffle(schedules, bits);
      for (const std::string& schedule : schedules) {
        cases.emplace_back(target, schedule);
        if (!whole) break;
      }
    }
    if (on_gpu()) break;
  }
  check_in_parallel(cases.size(), [&](std::size_t index) {
    std::string fault;
    for (std::uint64_t interleaving = 0; interleaving < 2 && fault.empty(); ++interleaving) {
      Rig rig = rig_for(cases[index].first, interleaving * (index + 1));
      fault = gemm_fault(rig, cases[index].second + " sms=4",
                         {600, 296, interleaving == 0 ? 840 : 200, bf16, bf16});
    }
    return fault;
  });
}

TEST_CASE("small tiles, odd tiles, swapped operands and other teams are exact") {
  const std::vector<std::pair<Target, std::string>> cases{
      {Target::sm_90a, "tile=64x8x64"},
      {Target::sm_90a, "tile=192x80x64 warps=12"},
      {Target::sm_90a, "tile=64x256x32 warps=8"},
      {Target::sm_90a, "tile=256x48x128 warps=16"},
      {Target::sm_90a, "tile=24x128x64 swap=on"},
      {Target::sm_90a, "tile=128x176x64 cluster=2x1 group=3"},
      {Target::sm_90a, "tile=64x64x64 mma=sync specialize=on"},
      {Target::sm_100a, "tile=16x128x64 swap=on"},
      {Target::sm_100a, "tile=128x112x64 pair=on"},
      {Target::sm_80, "tile=16x8x16 warps=1"},
      {Target::sm_86, "tile=48x96x32 warps=6"},
      {Target::sm_87, "tile=128x256x64 stages=3 warps=8"},
      {Target::sm_121, "specialize=on"},
      {Target::sm_120, "work=clc specialize=on"},
  };
  const auto runs_here = [](const auto& one) { return rig_for(one.first).target == one.first; };
  check_in_parallel(cases.size(), [&](std::size_t index) {
    Rig rig = runs_here(cases[index]) ? rig_for(cases[index].first) : Rig(cases[index].first);
    return gemm_fault(rig, cases[index].second + " sms=4", {400, 264, 200, bf16, bf16});
  });
}

}  // namespace
}  // namespace kiln::test
