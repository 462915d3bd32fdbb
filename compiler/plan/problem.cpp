#include "compiler/plan/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/plan/partition.h"
#include "kiln/error.h"
#include "runtime/text.h"

namespace kiln::compiler {
namespace {

constexpr std::int64_t unknown_extent = 1024;

void check_names(const KernelFacts& facts, const std::map<std::string, int>& expected) {
  std::vector<std::string> names;
  for (const AxisFacts& axis : facts.axes) {
    if (!axis.is_known()) names.push_back(lower_case(axis.name));
  }
  for (const auto& [name, extent] : expected) {
    if (std::ranges::count(names, name) > 0) continue;
    throw UserError(fmt::format(
        "schedule: expect.{} names no axis whose extent only the device knows; {}", name,
        names.empty() ? "this kernel has none" : fmt::format("those are {}", fmt::join(names, ", "))));
  }
}

/// The launch's word goes before the kernel's.
std::optional<std::int64_t> stated_extent(const AxisFacts& axis, const std::map<std::string, int>& expected,
                                          std::span<const Argument> arguments) {
  if (axis.is_known()) return std::nullopt;
  if (const auto found = expected.find(lower_case(axis.name)); found != expected.end()) return found->second;
  if (axis.expected.steps.empty()) return std::nullopt;
  return axis.expected.evaluate(arguments);
}

}  // namespace

Problem::Problem(const KernelFacts& kernel, const Chip& target, int usable_sms,
                 std::span<const Argument> arguments, const std::map<std::string, int>& expected)
    : facts(kernel), chip(target), sms(usable_sms) {
  check_names(facts, expected);
  for (const AxisFacts& axis : facts.axes) {
    const std::int64_t guess = axis.extent.steps.empty() ? unknown_extent : axis.extent.evaluate(arguments);
    const std::optional<std::int64_t> usual = stated_extent(axis, expected, arguments);
    stated.push_back(usual.has_value());
    extents.push_back(std::clamp<std::int64_t>(usual.value_or(guess), 1, INT32_MAX));
    rounds.push_back(std::clamp<std::int64_t>(axis.rounds.evaluate(arguments), 1, INT32_MAX));
  }
  // Ragged domains share out the tensor among the trips of the loops around them.
  for (const int axis : facts.domain) {
    if (facts.axes[axis].exact || stated[axis]) continue;
    for (const int outer : facts.outer_loops) extents[axis] = ceil_div(extents[axis], extents[outer]);
  }
  for (const Argument& argument : arguments) {
    double size = argument.kind == Argument::Kind::tensor ? size_of(argument.tensor.dtype) : 0;
    for (int i = 0; i < argument.tensor.rank; ++i) {
      if (argument.tensor.strides[i] != 0) size *= static_cast<double>(argument.tensor.sizes[i]);
    }
    bytes.push_back(size);
    std::int64_t alignment = line_bytes;
    for (const std::int64_t stride : std::span(argument.tensor.strides).first(argument.tensor.rank))
      if (stride > 1) alignment = std::gcd(alignment, stride % line_bytes * size_of(argument.tensor.dtype));
    pitch_alignment.push_back(static_cast<int>(alignment));
    const auto strides = std::span(argument.tensor.strides).first(argument.tensor.rank);
    const auto dense = std::ranges::find(strides, 1);
    packed.push_back(dense != strides.end() &&
                     std::ranges::count(strides, argument.tensor.sizes[dense - strides.begin()]) > 0);
  }
}

bool has_pages(const Problem& problem) {
  const auto is_paged = [](const TransferFacts& transfer) { return transfer.pages.has_value(); };
  return problem.chip.has(Feature::tma) && std::ranges::any_of(problem.facts.transfers, is_paged);
}

bool is_one_run(const Problem& problem, const Plan& plan, const TransferFacts& transfer) {
  Axes inner = transfer.flat_axes;
  while (!inner.empty() && plan.sizes[inner.back()] == 1) inner.pop_back();
  if (inner.size() < 2 || plan.stages_load(transfer) || !problem.packed[transfer.argument]) return false;
  inner.pop_back();
  return std::ranges::all_of(inner, [&](int axis) { return plan.sizes[axis] >= problem.extents[axis]; });
}

bool streams_weights(const Problem& problem) {
  const KernelFacts& facts = problem.facts;
  if (facts.chained || !facts.countable || problem.joined) return false;
  return std::ranges::any_of(facts.mmas, [&](const MmaFacts& mma) {
    if (!facts.takes_boxes(mma) || problem.extents[mma.m] > 128) return false;
    const TransferFacts& load = facts.transfers[mma.b.transfer];
    return load.element_bytes == 2 && load.dense == mma.k &&
           problem.bytes[load.argument] > problem.chip.l2_megabytes * 1e6 / 2;
  });
}

int cluster_side(const Problem& problem, const Plan& plan, int axis) {
  const Axes& domain = problem.facts.domain;
  if (domain.size() < 2) return 1;
  if (axis == domain.back()) return plan.cluster[1];
  return axis == domain[domain.size() - 2] ? plan.cluster[0] : 1;
}

int sharers(const Problem& problem, const Plan& plan, const TransferFacts& transfer) {
  int count = plan.stages_load(transfer) && !transfer.pages ? plan.tiles() : 1;
  for (const int axis : transfer.axes) count /= std::min(count, cluster_side(problem, plan, axis));
  return count;
}

std::int64_t steps_along(const Problem& problem, const Plan& plan, int axis) {
  const bool shared = plan.spread > 1 && std::ranges::count(problem.facts.spread_axes, axis) > 0;
  const auto blocks = ceil_div<std::int64_t>(problem.extents[axis], plan.sizes[axis]) * problem.rounds[axis];
  return ceil_div<std::int64_t>(blocks, shared ? plan.spread : 1);
}

double cluster_tiles(const Problem& problem, const Plan& plan) {
  double count = 1;
  for (const int axis : problem.facts.domain) {
    if (!problem.facts.axes[axis].exact) {
      // The last tile of a ragged axis is half empty on average.
      const double size = plan.sizes[axis] * cluster_side(problem, plan, axis);
      count *= std::max(1.0, (static_cast<double>(problem.extents[axis]) / size) + 0.5);
      continue;
    }
    count *= static_cast<double>(
        ceil_div<std::int64_t>(steps_along(problem, plan, axis), cluster_side(problem, plan, axis)));
  }
  for (const int axis : problem.facts.outer_loops)
    count *= static_cast<double>(steps_along(problem, plan, axis));
  return count;
}

}  // namespace kiln::compiler
