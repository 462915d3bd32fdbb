#include "compiler/target/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "compiler/target/prose.h"
#include "kiln/error.h"

namespace kiln {
namespace compiler {
namespace {

template <class... Features>
constexpr unsigned bits(Features... features) {
  return ((1U << static_cast<unsigned>(features)) | ...);
}

using enum Feature;
constexpr unsigned ampere = bits(mma_sync);
constexpr unsigned ada = ampere | bits(fp8_mma_sync);
constexpr unsigned bulk_copies = ada | bits(tma, dependent_launch);
constexpr unsigned hopper = bulk_copies | bits(multicast, setmaxnreg, wgmma, merged_reads);
constexpr unsigned blackwell =
    bulk_copies | bits(multicast, setmaxnreg, tcgen05, launch_control, merged_reads);
constexpr unsigned blackwell_int8 = blackwell | bits(tcgen05_int8);
constexpr unsigned geforce_blackwell = bulk_copies | bits(launch_control);

// Only the H100's rates are measured. The others are the vendor's figures, and only rank schedules. L2's peak
// rate is published for the A100 alone; elsewhere it is an estimate.
constexpr std::array<Chip, 10> chips{{
    {Target::sm_80, "sm_80", "A100", 8, 0, false, ampere, 166912, 2048, 108, 1.41, 1024, 1800, 40, 5120},
    {Target::sm_86, "sm_86", "A10", 8, 6, false, ampere, 101376, 1536, 72, 1.7, 512, 550, 6, 1536},
    // A Jetson and a desktop GPU do not run each other's cubins.
    {Target::sm_87, "sm_87", "Jetson AGX Orin", 8, 7, true, ampere, 166912, 1536, 16, 1.3, 1024, 185, 4, 512},
    {Target::sm_89, "sm_89", "L40S", 8, 9, false, ada, 101376, 1536, 142, 2.5, 512, 800, 96, 2304},
    {Target::sm_90a, "sm_90a", "H100", 9, 0, true, hopper, 232448, 2048, 132, 1.62, 2048, 2950, 50, 5120},
    {Target::sm_100a, "sm_100a", "B200", 10, 0, true, blackwell_int8, 232448, 2048, 148, 1.6, 4096, 7000, 126,
     8192},
    {Target::sm_103a, "sm_103a", "B300", 10, 3, true, blackwell, 232448, 2048, 148, 1.6, 4096, 7000, 126,
     8192},
    {Target::sm_110a, "sm_110a", "Jetson Thor", 11, 0, true, blackwell_int8, 232448, 1536, 20, 1.5, 4096, 250,
     32, 1024},
    {Target::sm_120, "sm_120", "RTX 5090", 12, 0, false, geforce_blackwell, 101376, 1536, 170, 2.4, 256, 1600,
     96, 3072},
    {Target::sm_121, "sm_121", "GB10", 12, 1, false, geforce_blackwell, 101376, 1536, 48, 2.4, 512, 250, 24,
     1024},
}};

}  // namespace

const Chip& chip_of(Target target) {
  const auto* chip = std::ranges::find(chips, target, &Chip::target);
  if (chip == chips.end())
    throw UserError(fmt::format("there is no target number {}", static_cast<int>(target)));
  return *chip;
}

std::string_view name_of(Feature feature) {
  constexpr std::array names{
      "mma.sync", "fp8 mma.sync", "TMA",          "TMA multicast",          "dependent launch", "setmaxnreg",
      "wgmma",    "tcgen05",      "int8 tcgen05", "cluster launch control", "merged reads"};
  return names.at(static_cast<std::size_t>(feature));
}

std::string targets_with(Feature feature) {
  std::vector<std::string> names;
  for (const Chip& chip : chips) {
    if (chip.has(feature)) names.emplace_back(chip.name);
  }
  return one_of(names);
}

std::string preprocessor_test(Feature feature) {
  const auto has = [&](const Chip& chip) { return chip.has(feature); };
  const auto* first = std::ranges::find_if(chips, has);
  const auto number = [](const Chip& chip) { return (chip.major * 100) + (chip.minor * 10); };
  if (std::all_of(first, chips.end(), has)) return fmt::format("__CUDA_ARCH__ >= {}", number(*first));
  std::vector<std::string> terms;
  for (const Chip& chip : chips) {
    if (has(chip)) {
      terms.push_back(fmt::format("__CUDA_ARCH{}__ == {}", chip.specific ? "_SPECIFIC" : "", number(chip)));
    }
  }
  return fmt::format("{}", fmt::join(terms, " || "));
}

}  // namespace compiler

std::span<const Target> all_targets() {
  static const auto targets = [] {
    std::array<Target, compiler::chips.size()> all{};
    std::ranges::transform(compiler::chips, all.begin(), &compiler::Chip::target);
    return all;
  }();
  return targets;
}

std::string_view name_of(Target target) { return compiler::chip_of(target).name; }

Target parse_target(std::string_view name) {
  std::vector<std::string> names;
  for (const auto& chip : compiler::chips) {
    if (name == chip.name) return chip.target;
    names.emplace_back(chip.name);
  }
  throw UserError(fmt::format("unknown target '{}': use {}", name, compiler::one_of(names)));
}

Target target_of(const DeviceInfo& device) {
  const compiler::Chip* best = nullptr;
  for (const auto& chip : compiler::chips) {
    // A cubin also runs on later minor versions of its architecture, unless it is specific to one.
    if (chip.major == device.major &&
        (chip.specific ? chip.minor == device.minor : chip.minor <= device.minor)) {
      best = &chip;
    }
  }
  if (best != nullptr) return best->target;
  throw DeviceError(fmt::format("{} has compute capability {}.{}, but Kiln needs {}", device.name,
                                device.major, device.minor,
                                compiler::targets_with(compiler::Feature::mma_sync)));
}

DeviceInfo typical_device(Target target) {
  const auto& chip = compiler::chip_of(target);
  return {.name = std::string(chip.product),
          .major = chip.major,
          .minor = chip.minor,
          .sms = chip.sms,
          .shared_bytes_per_cta = chip.shared_bytes};
}

}  // namespace kiln
