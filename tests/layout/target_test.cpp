#include <fmt/core.h>

#include "compiler/jit/nvrtc.h"
#include "compiler/target/table.h"
#include "tests/catch.h"
#include "tests/layout/table.h"

namespace kiln::compiler {
namespace {

struct Probe {
  Feature feature;
  std::string row;  ///< In arch_features.csv.
  std::string ptx;
};

const std::vector<Probe> probes{
    {Feature::mma_sync, "mma.sync m16n8k16 bf16",
     "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {f,f,f,f}, {r,r,r,r}, {r,r}, {f,f,f,f};"},
    {Feature::fp8_mma_sync, "mma.sync m16n8k32 e4m3",
     "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {f,f,f,f}, {r,r,r,r}, {r,r}, {f,f,f,f};"},
    {Feature::tma, "cp.async.bulk.tensor store",
     "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [d, {r}], [r];"},
    {Feature::multicast, "cp.async.bulk.tensor .multicast::cluster",
     "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
     "[r], [d, {r}], [r], 3;"},
    {Feature::dependent_launch, "griddepcontrol", "griddepcontrol.wait;"},
    {Feature::setmaxnreg, "setmaxnreg", "setmaxnreg.dec.sync.aligned.u32 40;"},
    {Feature::wgmma, "wgmma bf16", "wgmma.fence.sync.aligned;"},
    {Feature::tcgen05, "tcgen05.mma cta_group::2 kind::f16",
     "tcgen05.mma.cta_group::2.kind::f16 [r], d, d, r, p;"},
    {Feature::tcgen05_int8, "tcgen05.mma cta_group::1 kind::i8",
     "tcgen05.mma.cta_group::1.kind::i8 [r], d, d, r, p;"},
    {Feature::launch_control, "clusterlaunchcontrol.try_cancel",
     "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [r], [r];"},
};

/// GeForce Blackwell assembles multicast, with a warning that it is slow, so Kiln does not use it there.
bool is_left_unused(const Chip& chip, Feature feature) {
  return feature == Feature::multicast && chip.major == 12;
}

bool compiles(const std::string& source, std::string_view architecture) {
  try {
    nvrtc::compile({.source = source, .architecture = std::string(architecture)});
    return true;
  } catch (const UserError&) {
    return false;
  }
}

TEST_CASE("the target table agrees with the reference table") {
  int checked = 0;
  for (const auto& row : testing::read_table("arch_features.csv")) {
    for (const Probe& probe : probes) {
      if (probe.row != row.text("instruction")) continue;
      for (const Target target : all_targets()) {
        const Chip& chip = chip_of(target);
        INFO(probe.row << " on " << chip.name);
        // The table has no column for sm_87 or plain sm_121, which have their neighbours' instructions.
        const std::string column(target == Target::sm_121  ? "sm_120"
                                 : target == Target::sm_87 ? "sm_86"
                                                           : chip.name);
        CHECK((chip.has(probe.feature) || is_left_unused(chip, probe.feature)) ==
              (row.text(column) == "yes"));
      }
      ++checked;
    }
  }
  CHECK(checked == std::ssize(probes));
}

TEST_CASE("ptxas assembles a feature's instruction for just the targets that have it") {
  for (const Probe& probe : probes) {
    const std::string source = fmt::format(
        R"(extern "C" __global__ void probe() {{
             asm volatile("{{ .reg .b32 r; .reg .f32 f; .reg .b64 d; .reg .pred p; {} }}");
           }})",
        probe.ptx);
    for (const Target target : all_targets()) {
      const Chip& chip = chip_of(target);
      INFO(probe.ptx << " on " << chip.name);
      CHECK(compiles(source, chip.name) == (chip.has(probe.feature) || is_left_unused(chip, probe.feature)));
    }
  }
}

TEST_CASE("a feature's preprocessor test holds on just the targets that have it") {
  const auto guards = [](const auto& expected) {
    std::string source;
    for (const Probe& probe : probes) {
      source += fmt::format("#if ({}) != {:d}\n#error\n#endif\n", preprocessor_test(probe.feature),
                            expected(probe.feature));
    }
    return source;
  };
  for (const Target target : all_targets()) {
    INFO(name_of(target));
    CHECK(compiles(guards([&](Feature feature) { return chip_of(target).has(feature); }), name_of(target)));
  }
  // Without its "a", Hopper lacks what only sm_90a has.
  const auto portable = [](Feature feature) {
    return chip_of(Target::sm_120).has(feature) && chip_of(Target::sm_90a).has(feature);
  };
  CHECK(compiles(guards(portable), "sm_90"));
}

TEST_CASE("a device gets the target whose code runs on it") {
  for (const Target target : all_targets()) {
    CHECK(target_of(typical_device(target)) == target);
    CHECK(parse_target(name_of(target)) == target);
  }
  CHECK(target_of({.name = "Orin", .major = 8, .minor = 7}) == Target::sm_87);
  CHECK(target_of({.name = "desktop", .major = 8, .minor = 8}) == Target::sm_86);
  STATIC_REQUIRE((static_cast<int>(Target::sm_89) == 2 && static_cast<int>(Target::sm_121) == 8));
  CHECK_THROWS_WITH(target_of({.name = "T4", .major = 7, .minor = 5}),
                    "T4 has compute capability 7.5, but Kiln needs " + targets_with(Feature::mma_sync));
  CHECK_THROWS_AS(target_of({.name = "future", .major = 10, .minor = 7}), DeviceError);
  CHECK_THROWS_WITH(parse_target("sm_90"), "unknown target 'sm_90': use " + targets_with(Feature::mma_sync));
}

}  // namespace
}  // namespace kiln::compiler
