#include "compiler/plan/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/target/prose.h"
#include "kiln/error.h"
#include "runtime/text.h"

namespace kiln::compiler {
namespace {

using Mma = Schedule::Mma;
using Work = Schedule::Work;

[[noreturn]] void refuse(const std::string& message) { throw UserError("schedule: " + message); }

void need(const Chip& chip, Feature feature, std::string_view item, std::string_view instead) {
  if (chip.has(feature)) return;
  refuse(fmt::format("{} needs {}, which {} lacks; use {}, or compile for {}", item, name_of(feature),
                     chip.name, instead, targets_with(feature)));
}

bool uses_tensor_cores(const KernelFacts& facts) {
  return std::ranges::any_of(facts.mmas, [](const MmaFacts& mma) { return mma.a.dtype != fp32; });
}

bool has_scales(const KernelFacts& facts) {
  return std::ranges::any_of(facts.mmas, [](const MmaFacts& mma) { return mma.scale_block > 0; });
}

void check_mma(std::string_view key, std::optional<Mma> wanted, const KernelFacts& facts, const Chip& chip) {
  std::vector<std::string> legal;
  for (const Mma mma : {Mma::sync, Mma::wgmma, Mma::tcgen05}) {
    if (supports(chip, facts, mma)) legal.push_back(fmt::format("{}={}", key, name_of(mma)));
  }
  if (legal.empty()) {
    const auto scaled = std::ranges::max_element(facts.mmas, {}, &MmaFacts::scale_block);
    throw UserError(
        fmt::format("{}: an mma with scales needs {}; on {}, multiply the operands by their scales, and "
                    "cast them to bf16",
                    scaled->line, targets_with(Feature::tcgen05), chip.name));
  }
  if (!wanted || supports(chip, facts, *wanted)) return;
  const std::string item = fmt::format("{}={}", key, name_of(*wanted));
  if (wanted != Mma::tcgen05 && has_scales(facts)) refuse(item + " takes no scales; use " + legal[0]);
  need(chip, wanted == Mma::wgmma ? Feature::wgmma : Feature::tcgen05, item, one_of(legal));
  if (facts.mmas.empty()) refuse(item + " needs a kernel with an mma; leave it out");
  if (!uses_tensor_cores(facts))
    refuse(item + " would round fp32 operands; use " + legal[0] + ", or cast them to tf32");
  need(chip, Feature::tcgen05_int8, item + " on int8", one_of(legal));
}

void check_own_keys(const Schedule& request, const KernelFacts& facts, const Chip& chip) {
  const auto check_number = [&](std::string_view key, int number) {
    if (std::cmp_greater(number, facts.mmas.size()))
      refuse(fmt::format("{}.{} names no mma; this kernel has {}, counted from 1", key, number,
                         facts.mmas.size()));
  };
  for (const auto& [number, swap] : request.own_swap) check_number("swap", number);
  for (const auto& [number, mma] : request.own_mma) {
    check_number("mma", number);
    check_mma(fmt::format("mma.{}", number), mma, facts, chip);
    if (mma != Mma::sync && request.mma == Mma::sync) {
      refuse(fmt::format("mma.{}={} needs mma={} for the kernel; give each other one mma.N=sync", number,
                         name_of(mma), name_of(mma)));
    }
  }
}

void check_cluster(const Schedule& request, const KernelFacts& facts, const Chip& chip) {
  const std::vector<int>& cluster = request.cluster;
  if (request.pair == true) {
    need(chip, Feature::tcgen05, "pair=on", "pair=off");
    if (!supports(chip, facts, Mma::tcgen05))
      refuse("pair=on needs an mma that tcgen05 can run; use pair=off");
    if (request.mma.value_or(Mma::tcgen05) != Mma::tcgen05 || request.specialize == false ||
        request.swap == true || (!cluster.empty() && cluster != std::vector{2, 1})) {
      refuse("pair=on goes only with mma=tcgen05 specialize=on cluster=2x1 swap=off");
    }
  }
  if (cluster.empty() || cluster == std::vector{1, 1}) return;
  if (cluster.size() != 2 || cluster[0] * cluster[1] > 4 ||
      !std::has_single_bit(static_cast<unsigned>(cluster[0] * cluster[1]))) {
    refuse(fmt::format("cluster cannot be {}; it takes 1x1, 2x1, 1x2, 2x2, 4x1 or 1x4",
                       fmt::join(cluster, "x")));
  }
  need(chip, Feature::multicast, "a cluster", "cluster=1x1");
  if (facts.mmas.empty())
    refuse("a cluster shares the operands of an mma, and this kernel has none; use cluster=1x1");
  if (request.specialize == false)
    refuse("a cluster needs specialize=on; with specialize=off, use cluster=1x1");
}

void check_spread(const Schedule& request, const KernelFacts& facts, const Chip& chip) {
  if (request.spread.value_or(1) == 1) return;
  need(chip, Feature::multicast, fmt::format("spread={}", *request.spread), "spread=1");
  if (facts.spread_axes.empty()) throw UserError(facts.why_no_spread + "; use spread=1");
  if (request.work.value_or(Work::grid) != Work::grid || request.pair == true ||
      !(request.cluster.empty() || request.cluster == std::vector{1, 1})) {
    refuse("a spread above 1 goes only with work=grid cluster=1x1 pair=off");
  }
}

void check_overlap(const Schedule& request, const KernelFacts& facts, const Chip& chip) {
  if (request.overlap != true && request.turns != true) return;
  const std::string_view item = request.overlap == true ? "overlap=on" : "turns=on";
  need(chip, Feature::wgmma, item, "overlap=off turns=off");
  if (!facts.chained && request.overlap == true)
    refuse("overlap=on needs a loop whose last mma takes an earlier one's result; leave it out");
  if (!uses_tensor_cores(facts))
    refuse(fmt::format("{} needs an mma on tensor cores, which would round fp32; use overlap=off turns=off",
                       item));
  if (request.mma.value_or(Mma::wgmma) != Mma::wgmma || request.specialize == false)
    refuse(fmt::format("{} goes only with mma=wgmma specialize=on", item));
  if (facts.chained && request.overlap == false)
    refuse("where one mma takes another's result, turns=on goes only with overlap=on");
  if (facts.chained && request.swap == true && request.own_swap.empty())
    refuse(fmt::format("{} goes only with swap=off", item));
  if (!facts.chained && ((!facts.staggers && !facts.alternates) || request.stages == 1))
    refuse(
        "turns=on needs a loop of mmas whose operands are loaded through two stages or more, and no "
        "reduction of a tile; use turns=off");
}

std::string scheduled_axes(const KernelFacts& facts) {
  std::vector<std::string> names;
  for (const AxisFacts& axis : facts.axes) {
    if (axis.size == 0) names.push_back(axis.name);
  }
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

std::string_view name_of(Mma mma) {
  return std::array{"sync", "wgmma", "tcgen05"}.at(static_cast<std::size_t>(mma));
}

bool supports(const Chip& chip, const KernelFacts& facts, Mma mma) {
  const auto any = [&](DType dtype) {
    return std::ranges::any_of(facts.mmas, [&](const MmaFacts& one) { return one.a.dtype == dtype; });
  };
  if (mma != Mma::tcgen05 && has_scales(facts)) return false;
  if (mma == Mma::sync) return true;
  if (!uses_tensor_cores(facts)) return false;
  if (mma == Mma::wgmma) return chip.has(Feature::wgmma);
  return chip.has(any(int8) ? Feature::tcgen05_int8 : Feature::tcgen05);
}

bool can_specialize(const KernelFacts& facts, Mma mma) {
  return !facts.steered && (mma != Mma::tcgen05 || std::ranges::none_of(facts.mmas, &MmaFacts::steered));
}

void check_request(const Schedule& request, const KernelFacts& facts, const Chip& chip) {
  check_mma("mma", request.mma, facts, chip);
  check_own_keys(request, facts, chip);
  check_cluster(request, facts, chip);
  check_spread(request, facts, chip);
  check_overlap(request, facts, chip);
  if (request.specialize == true) need(chip, Feature::tma, "specialize=on", "specialize=off");
  if (request.store == Schedule::Store::tma) need(chip, Feature::tma, "store=tma", "store=direct");
  if (request.preload == true) need(chip, Feature::tma, "preload=on", "preload=off");
  if (request.pages == Schedule::Pages::tma) need(chip, Feature::tma, "pages=tma", "pages=threads");
  if (request.dependent == true) need(chip, Feature::dependent_launch, "dependent=on", "dependent=off");
  if (request.work == Work::clc) need(chip, Feature::launch_control, "work=clc", "work=persistent");
  if (facts.mmas.empty()) {
    if (request.specialize == true) refuse("specialize=on needs a kernel with an mma; use specialize=off");
    if (request.swap == true) refuse("swap=on needs a kernel with an mma; use swap=off");
  }
  if (Schedule::splits_loop(request.work) && facts.split_axis < 0)
    throw UserError(facts.why_no_split + "; use work=persistent");
  if ((request.work == Work::grid || request.work == Work::clc) && !facts.countable) {
    refuse("the number of this kernel's tiles is not known at launch; use work=persistent");
  }
}

std::vector<int> given_sizes(const Schedule& request, const KernelFacts& facts) {
  const auto is_batch = [&](std::ptrdiff_t axis) { return std::ranges::count(facts.batch, axis) > 0; };
  std::vector<int> sizes;
  auto next = request.tile.begin();
  int last_sequential = 0;
  for (const AxisFacts& axis : facts.axes) {
    const bool given = next != request.tile.end();
    if (axis.size != 0) {
      sizes.push_back(axis.size);
    } else if (is_batch(std::ssize(sizes))) {
      sizes.push_back(1);
      if (given && *next == 1) ++next;
    } else if (given) {
      sizes.push_back(*next++);
      if (axis.sequential) last_sequential = sizes.back();
    } else {
      sizes.push_back(axis.sequential ? last_sequential : 0);
    }
  }
  if (next != request.tile.end()) {
    refuse(fmt::format("tile={} has too many sizes; this kernel's axes are {}{}",
                       fmt::join(request.tile, "x"), scheduled_axes(facts),
                       facts.batch.empty() ? "" : ", and a batch axis of an mma takes only 1"));
  }
  for (const auto& [name, size] : request.named_tile) {
    const std::string wanted = lower_case(name);
    const auto axis = std::ranges::find_if(
        facts.axes, [&](const AxisFacts& one) { return one.size == 0 && lower_case(one.name) == wanted; });
    if (axis == facts.axes.end()) {
      refuse(fmt::format("tile.{} names no axis; this kernel's axes are {}", name, scheduled_axes(facts)));
    }
    sizes[axis - facts.axes.begin()] = size;
  }
  for (const int axis : facts.batch) {
    if (sizes[axis] == 1) continue;
    refuse(fmt::format("{} is a batch axis of an mma, so its size takes only 1, not {}",
                       facts.axes[axis].name, sizes[axis]));
  }
  return sizes;
}

}  // namespace kiln::compiler
