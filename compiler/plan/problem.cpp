#include "compiler/plan/problem.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/plan/partition.h"

namespace kiln::compiler {
namespace {

constexpr std::int64_t unknown_extent = 1024;

}  // namespace

Problem::Problem(const KernelFacts& kernel, const Chip& target, int usable_sms,
                 std::span<const Argument> arguments)
    : facts(kernel), chip(target), sms(usable_sms) {
  for (const AxisFacts& axis : facts.axes) {
    const std::int64_t extent = axis.extent.steps.empty() ? unknown_extent : axis.extent.evaluate(arguments);
    extents.push_back(std::clamp<std::int64_t>(extent, 1, INT32_MAX));
    rounds.push_back(std::clamp<std::int64_t>(axis.rounds.evaluate(arguments), 1, INT32_MAX));
  }
  // Ragged domains share out the tensor among the trips of the loops around them.
  for (const int axis : facts.domain) {
    if (facts.axes[axis].exact) continue;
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
  }
}

bool goes_by_tma(const Problem& problem, const Plan& plan, const TransferFacts& transfer) {
  if (!transfer.box || !problem.chip.has(Feature::tma)) return false;
  if (transfer.store) return plan.store == Schedule::Store::tma;
  return plan.mma != Schedule::Mma::sync || plan.specialize;
}

bool goes_shifted(const Problem& problem, const Plan& plan, const TransferFacts& transfer) {
  if (transfer.store) return transfer.shiftable && plan.store == Schedule::Store::staged;
  return transfer.shiftable && std::ranges::any_of(problem.facts.mmas, [&](const MmaFacts& mma) {
           const Product product(mma, plan);
           return product.left.transfer == &transfer - problem.facts.transfers.data() &&
                  (product.kind == MmaKind::sync || product.kind == MmaKind::wgmma);
         });
}

int cluster_side(const Problem& problem, const Plan& plan, int axis) {
  const Axes& domain = problem.facts.domain;
  if (domain.size() < 2) return 1;
  if (axis == domain.back()) return plan.cluster[1];
  return axis == domain[domain.size() - 2] ? plan.cluster[0] : 1;
}

int sharers(const Problem& problem, const Plan& plan, const TransferFacts& transfer) {
  int count = transfer.contiguous < 0 ? 1 : plan.tiles();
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
