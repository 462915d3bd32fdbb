#include "compiler/plan/problem.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/layout/store_box.h"
#include "compiler/plan/partition.h"

namespace kiln::compiler {
namespace {

constexpr int barrier_bytes = 1024;
constexpr std::int64_t unknown_extent = 1024;

double buffer_bytes(double bytes) { return std::ceil(bytes / 1024) * 1024; }

MmaKind kind_of(const MmaFacts& mma, const Choice& choice) {
  if (mma.a.dtype == fp32) return MmaKind::fma;
  if (choice.mma == Schedule::Mma::sync) return MmaKind::sync;
  return choice.mma == Schedule::Mma::wgmma ? MmaKind::wgmma : MmaKind::tcgen05;
}

/// What a thread needs beside its share of the result.
int scratch_registers(MmaKind kind) {
  switch (kind) {
    case MmaKind::fma: return 96;
    case MmaKind::sync: return 64;
    case MmaKind::wgmma: return 40;
    case MmaKind::tcgen05: return 56;
  }
  return 0;
}

int register_limit(const Problem& problem, const Choice& choice) {
  const int even = registers_per_sm / choice.threads() / 8 * 8;
  if (!choice.specialize || !problem.chip.has(Feature::setmaxnreg)) return std::min(even, 255);
  // The producer gives up what it does not need.
  const int producer = issuing_registers(choice.warps, choice.splits_loop());
  return std::min(
      ((even * (choice.warps + warpgroup_warps)) - (producer * warpgroup_warps)) / choice.warps / 8 * 8, 255);
}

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

double Choice::elements(const Axes& axes) const {
  double count = 1;
  for (const int axis : axes) count *= sizes[axis];
  return count;
}

int Choice::elements(const TransferFacts& transfer, int axis) const {
  if (transfer.divisors.empty()) return sizes[axis];
  const int divisor = transfer.divisors[std::ranges::find(transfer.axes, axis) - transfer.axes.begin()];
  if (divisor % sizes[axis] == 0) return 1;
  return transfer.fetched && sizes[axis] % divisor == 0 ? sizes[axis] / divisor : sizes[axis];
}

double Choice::elements(const TransferFacts& transfer) const {
  double count = 1;
  for (const int axis : transfer.axes) count *= elements(transfer, axis);
  return count;
}

Product::Product(const MmaFacts& mma, const Choice& choice)
    : left(choice.swap ? mma.b : mma.a),
      right(choice.swap ? mma.a : mma.b),
      kind(kind_of(mma, choice)),
      m(choice.sizes[choice.swap ? mma.n : mma.m]),
      n(choice.sizes[choice.swap ? mma.m : mma.n]),
      k(choice.sizes[mma.k]),
      element_bytes(size_of(mma.a.dtype)) {}

std::optional<WarpGrid> warp_grid(const Problem& problem, const Choice& choice, const Product& product) {
  return arrange_warps({product.kind, product.m, product.n, choice.warps, problem.facts.whole_rows});
}

bool goes_by_tma(const Problem& problem, const Choice& choice, const TransferFacts& transfer) {
  if (!transfer.box || !problem.chip.has(Feature::tma)) return false;
  if (transfer.store) return choice.store == Schedule::Store::tma;
  return choice.mma != Schedule::Mma::sync || choice.specialize;
}

bool goes_shifted(const Problem& problem, const Choice& choice, const TransferFacts& transfer) {
  if (transfer.store) return transfer.shiftable && choice.store == Schedule::Store::staged;
  return transfer.shiftable && std::ranges::any_of(problem.facts.mmas, [&](const MmaFacts& mma) {
           const Product product(mma, choice);
           return product.left.transfer == &transfer - problem.facts.transfers.data() &&
                  (product.kind == MmaKind::sync || product.kind == MmaKind::wgmma);
         });
}

int cluster_side(const Problem& problem, const Choice& choice, int axis) {
  const Axes& domain = problem.facts.domain;
  if (domain.size() < 2) return 1;
  if (axis == domain.back()) return choice.cluster[1];
  return axis == domain[domain.size() - 2] ? choice.cluster[0] : 1;
}

int sharers(const Problem& problem, const Choice& choice, const TransferFacts& transfer) {
  int count = transfer.contiguous < 0 ? 1 : choice.tiles();
  for (const int axis : transfer.axes) count /= std::min(count, cluster_side(problem, choice, axis));
  return count;
}

std::int64_t steps_along(const Problem& problem, const Choice& choice, int axis) {
  const bool shared = choice.spread > 1 && std::ranges::count(problem.facts.spread_axes, axis) > 0;
  const auto blocks =
      ceil_div<std::int64_t>(problem.extents[axis], choice.sizes[axis]) * problem.rounds[axis];
  return ceil_div<std::int64_t>(blocks, shared ? choice.spread : 1);
}

double mailbox_bytes(const Problem& problem, const Choice& choice) {
  if (choice.spread == 1) return 0;
  double words = 0;
  for (const Axes& tile : problem.facts.sent) words += choice.elements(tile);
  return 4 * words * (problem.facts.all_receive ? choice.spread : choice.spread - 1);
}

double cluster_tiles(const Problem& problem, const Choice& choice) {
  double count = 1;
  for (const int axis : problem.facts.domain) {
    if (!problem.facts.axes[axis].exact) {
      // The last tile of a ragged axis is half empty on average.
      const double size = choice.sizes[axis] * cluster_side(problem, choice, axis);
      count *= std::max(1.0, (static_cast<double>(problem.extents[axis]) / size) + 0.5);
      continue;
    }
    count *= static_cast<double>(
        ceil_div<std::int64_t>(steps_along(problem, choice, axis), cluster_side(problem, choice, axis)));
  }
  for (const int axis : problem.facts.outer_loops)
    count *= static_cast<double>(steps_along(problem, choice, axis));
  return count;
}

Footprint footprint_of(const Problem& problem, const Choice& choice) {
  Footprint result{.fixed_bytes = barrier_bytes, .register_limit = register_limit(problem, choice)};
  if (choice.store == Schedule::Store::tma)
    result.fixed_bytes += choice.warps * StoreBox::buffers * StoreBox::max_bytes;
  if (choice.store == Schedule::Store::staged) result.fixed_bytes += choice.warps * StoreBox::staged_bytes;
  result.fixed_bytes += mailbox_bytes(problem, choice);
  double largest = 0;
  double operand_words = 0;
  for (const TransferFacts& transfer : problem.facts.transfers) {
    const double elements = choice.elements(transfer);
    if (transfer.contiguous < 0) {
      largest = std::max(largest, elements);
      if (transfer.reread)
        result.kept_bytes += std::max<double>(elements, choice.threads()) * transfer.element_bytes;
      continue;
    }
    const int parts = choice.pair ? sharers(problem, choice, transfer) : 1;
    double bytes = elements * transfer.element_bytes / parts;
    if (goes_shifted(problem, choice, transfer)) {
      operand_words += bytes / 4;
      bytes += 16 * elements / choice.sizes[transfer.dense];
    }
    (transfer.loops.empty() ? result.fixed_bytes : result.stage_bytes) += buffer_bytes(bytes);
  }
  result.fixed_bytes += choice.keep * result.kept_bytes;
  for (const MathFacts& math : problem.facts.math) largest = std::max(largest, choice.elements(math.axes));

  double accumulated = 0;
  int scratch = 32;
  for (const MmaFacts& mma : problem.facts.mmas) {
    const Product product(mma, choice);
    const double row_bytes = static_cast<double>(product.k) * product.element_bytes;
    if (product.left_in_registers()) {
      operand_words += product.m * row_bytes / 4;
    } else if (product.left.transfer < 0) {
      result.fixed_bytes += buffer_bytes(product.m * row_bytes);
    }
    if (product.right.transfer < 0) result.fixed_bytes += buffer_bytes(product.n * row_bytes);
    // In a chain, the scores give their registers up as the next operand is packed.
    scratch = std::max(scratch,
                       scratch_registers(product.kind) - (problem.facts.chained && choice.warps > 8 ? 8 : 0));
    if (mma.scale_block > 0)
      result.tensor_columns +=
          ceil_div((product.m + product.n) / 128 * (product.k / mma.scale_block), 32) * 32;
    if (mma.continues) continue;
    accumulated += static_cast<double>(product.m) * product.n * (mma.promoted ? 2 : 1);
    if (product.kind == MmaKind::tcgen05) result.tensor_columns += std::min(product.m / 128, 64) * product.n;
  }
  // Each column of a transposed result has an address of its own.
  if (choice.swap && (choice.store == Schedule::Store::direct || !problem.facts.countable)) scratch += 32;
  const auto per_thread = [&](double words) {
    return static_cast<int>(std::min(std::ceil(words / (warp_size * choice.warps)), 1e6));
  };
  result.held_registers = per_thread(std::max(accumulated, largest));
  result.wanted_registers =
      scratch + per_thread(accumulated > 0 ? std::max(accumulated + operand_words, largest) : 2 * largest);
  return result;
}

int room_per_sm(const Problem& problem, const Choice& choice, const Footprint& footprint) {
  if (footprint.tensor_columns > 0) return 1;
  if (choice.specialize && !can_share_sm(choice.warps, footprint.held_registers)) return 1;
  const int by_memory = ctas_by_memory(problem.chip, footprint.shared_bytes(choice.stages));
  const auto by_tma = [](const TransferFacts& transfer) { return transfer.contiguous < 0 || transfer.box; };
  const bool one_loader = choice.specialize && std::ranges::all_of(problem.facts.transfers, by_tma);
  const int threads = one_loader ? warp_size * (choice.warps + 1) : choice.threads();
  const int by_registers = registers_per_sm / (threads * footprint.registers_for(choice));
  return std::max(1, std::min({by_memory, by_registers, problem.chip.threads_per_sm / threads, 16}));
}

int ctas_per_sm(const Problem& problem, const Choice& choice, const Footprint& footprint) {
  return choice.specialize && choice.work != Schedule::Work::grid ? 1
                                                                  : room_per_sm(problem, choice, footprint);
}

int worker_count(const Problem& problem, const Choice& choice, const Footprint& footprint) {
  // A cluster lies within one GPC, and a GPC's SMs are not a multiple of four.
  const int usable = choice.ctas() > 2 ? problem.sms * 10 / 11 : problem.sms;
  return std::max(1, usable / choice.ctas()) * ctas_per_sm(problem, choice, footprint);
}

}  // namespace kiln::compiler
