// What each chip can do. Nothing else in the compiler compares architecture numbers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kiln/target.h"

namespace kiln::compiler {

enum class Feature : std::uint8_t {
  mma_sync,      ///< With `cp.async` and `ldmatrix`.
  fp8_mma_sync,  ///< With the fp8 conversions.
  tma,           ///< With mbarrier transaction counts, `elect.sync` and `stmatrix`.
  multicast,     ///< Clusters whose TMA multicast is fast.
  dependent_launch,
  setmaxnreg,
  wgmma,
  tcgen05,  ///< With tensor memory and two-CTA MMA.
  tcgen05_int8,
  launch_control,
  merged_reads,  ///< SMs that read one line at about the same time cost L2 one request.
};

struct Chip {
  Target target;
  std::string_view name;
  std::string_view product;  ///< A typical device; the figures below are its own.
  int major;
  int minor;
  bool specific;  ///< Code for it runs on this compute capability alone.
  unsigned features;
  int shared_bytes;  ///< Per CTA.
  int threads_per_sm;
  int sms;
  /// For the cost model: clock, dense 16-bit tensor-core rate of one SM, memory bandwidth, and L2's size and
  /// peak rate.
  double gigahertz;
  int macs_per_clock;
  double gigabytes_per_second;
  double l2_megabytes;
  double l2_bytes_per_clock;
  int largest_cluster = 16;  ///< A part of a GPU may take fewer CTAs.

  [[nodiscard]] bool has(Feature feature) const {
    return ((features >> static_cast<unsigned>(feature)) & 1U) != 0;
  }
};

const Chip& chip_of(Target target);

std::string_view name_of(Feature feature);

/// "sm_100a, sm_103a or sm_110a"
std::string targets_with(Feature feature);

/// A preprocessor condition that holds when nvcc or NVRTC compiles for a target with `feature`.
std::string preprocessor_test(Feature feature);

inline constexpr int registers_per_sm = 65536;
inline constexpr int tensor_columns_per_sm = 512;

/// How many CTAs with this much shared memory fit on an SM. The driver reserves 1 KiB for each.
inline int ctas_by_memory(const Chip& chip, double bytes) {
  return static_cast<int>((chip.shared_bytes + 1024) / (bytes + 1024));
}

}  // namespace kiln::compiler
