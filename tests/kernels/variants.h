// The kinds of schedule that a GEMM has on a target.
#pragma once

#include "tests/kernels/rig.h"

namespace kiln::test {

inline std::vector<std::string> variants(const Rig& rig) {
  std::vector<std::string> all{"mma=sync specialize=off work=grid"};
  if (!rig.has_clusters()) return all;
  all.emplace_back(rig.has_tcgen05() ? "mma=tcgen05 specialize=off work=grid"
                                     : "mma=wgmma specialize=off work=grid");
  for (const std::string work : {"grid", "persistent", "streamk", "clc"}) {
    if (work == "clc" && !rig.has_tcgen05()) continue;
    all.push_back("specialize=on cluster=1x1 work=" + work);
    all.push_back(
        fmt::format("specialize=on {} work={}", rig.has_tcgen05() ? "pair=on" : "cluster=2x1", work));
  }
  return all;
}

/// `variant` with each tile, ring and store that fits the target's shared memory.
inline std::vector<std::string> sized_schedules(const Rig& rig, const std::string& variant) {
  std::vector<std::string> schedules;
  for (const Schedule& sizes :
       Schedule::parse_space("tile=128x128x64|128x256x64|256x128x64|128x128x128|128x256x128|256x128x128 "
                             "stages=3|4|6 store=tma|direct")) {
    const bool tma = sizes.store == Schedule::Store::tma;
    const int columns = sizes.tile[1] / (variant.find("pair=on") == std::string::npos ? 1 : 2);
    const int bytes =
        ((sizes.tile[0] + columns) * sizes.tile[2] * 2 * sizes.stages.value_or(0)) + (tma ? 33 : 1) * 1024;
    if (bytes <= rig.device->info().shared_bytes_per_cta && (!tma || rig.has_tma())) {
      schedules.push_back(sizes.str() + " " + variant);
    }
  }
  return schedules;
}

}  // namespace kiln::test
