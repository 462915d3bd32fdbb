// A kernel may have any number of axes, but the search has three knobs. Each axis follows one of them, or
// keeps a plain size.
#include "compiler/plan/shapes.h"

#include <algorithm>
#include <bit>

#include "compiler/plan/partition.h"

namespace kiln::compiler {
namespace {

struct Knob {
  Axes axes;
  std::vector<int> sizes;
};

using Knobs = std::array<Knob, 3>;

bool contains(const Axes& axes, int axis) { return std::ranges::count(axes, axis) > 0; }

std::vector<int> powers_of_two(int from, int to) {
  std::vector<int> sizes;
  for (int size = from; size <= to; size *= 2) sizes.push_back(size);
  return sizes;
}

/// Odd multiples of 8 store in narrow boxes, and pay only where they cut an axis with next to nothing over.
void add_tight_columns(Knob& columns, const Problem& problem) {
  const std::int64_t extent = problem.extents[columns.axes.front()];
  for (int size = 24; size < 256; size += 16) {
    if ((size - (extent % size)) % size * 200 <= extent) columns.sizes.push_back(size);
  }
  std::ranges::sort(columns.sizes);
}

/// The instruction's columns, rows and depth. An axis that plays two parts follows the first.
Knobs mma_knobs(const Problem& problem, const Plan& plan, bool thorough) {
  const KernelFacts& facts = problem.facts;
  Knobs knobs;
  auto& [columns, rows, depth] = knobs;
  int bytes = 4;
  for (const MmaFacts& mma : facts.mmas) {
    columns.axes.push_back(plan.swap ? mma.m : mma.n);
    rows.axes.push_back(plan.swap ? mma.n : mma.m);
    depth.axes.push_back(mma.k);
    bytes = std::min(bytes, size_of(mma.a.dtype));
  }
  depth.sizes = {128 / bytes, 256 / bytes};
  if (plan.mma == Schedule::Mma::sync) {
    rows.sizes = powers_of_two(16, 256);
    columns.sizes = powers_of_two(8, 256);
    depth.sizes = {64 / bytes, 128 / bytes};
  } else {
    rows.sizes = plan.mma == Schedule::Mma::wgmma ? std::vector{64, 128, 192, 256} : std::vector{128, 256};
    columns.sizes = {8, 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256};
    add_tight_columns(columns, problem);
  }
  // A packed operand's rows are whole lines of memory only in a deeper tile.
  const auto is_packed = [&](const TransferFacts& transfer) {
    return transfer.fetchable && transfer.beside_mma && transfer.box &&
           contains(depth.axes, transfer.dense) && transfer.element_bytes < bytes;
  };
  if (std::ranges::any_of(facts.transfers, is_packed)) depth.sizes.push_back(2 * depth.sizes.back());
  // So are those of its scales.
  for (const TransferFacts& transfer : facts.transfers) {
    if (contains(depth.axes, transfer.dense) && transfer.fetched_from > depth.sizes.back())
      depth.sizes.push_back(transfer.fetched_from);
  }
  // DRAM serves long pieces of the weights' rows best, and very few columns leave room for them.
  if (plan.swap && plan.mma != Schedule::Mma::sync && streams_weights(problem) &&
      problem.extents[columns.axes.front()] <= 32 && depth.sizes.back() < 256)
    depth.sizes.push_back(256);
  // A short axis that a loop covers many times, as a few channels under each tap, would pay for padding each
  // time.
  const auto is_short = [&](int axis) {
    return problem.rounds[axis] > 1 && problem.extents[axis] < depth.sizes[0];
  };
  if (thorough || std::ranges::all_of(depth.axes, is_short))
    depth.sizes = powers_of_two(32 / bytes, 256 / bytes);
  // Shifted rows are copied with a chunk to spare, which costs least where one tile takes the whole row.
  const auto is_shifted = [](const TransferFacts& transfer) { return transfer.shiftable && !transfer.store; };
  const std::int64_t extent = problem.extents[depth.axes.front()];
  if (std::ranges::any_of(facts.transfers, is_shifted) && extent > depth.sizes.back() &&
      extent * bytes <= 768)
    depth.sizes.push_back(static_cast<int>(ceil_div<std::int64_t>(extent, 32) * 32));
  // A short loop can be half padding.
  const int least = depth.sizes.front();
  if (least * bytes > 64 && extent < 4 * least && (extent - 1) % least < least / 2)
    depth.sizes.insert(depth.sizes.begin(), least / 2);
  return knobs;
}

/// A long side along which memory is dense, a short one across it, and a third that stays very short.
Knobs streaming_knobs(const Problem& problem) {
  const KernelFacts& facts = problem.facts;
  std::vector<double> weights(facts.axes.size());
  for (const TransferFacts& transfer : facts.transfers) {
    if (transfer.dense >= 0) weights[transfer.dense] += 1 + problem.bytes[transfer.argument];
  }
  Axes order;
  for (int axis = static_cast<int>(facts.axes.size()); axis-- > 0;) {
    if (facts.axes[axis].size == 0) order.push_back(axis);
  }
  // An axis of one or two elements, such as a small batch, leaves the long sides to others.
  for (const int axis : order)
    if (order.size() > 2 && facts.axes[axis].exact && problem.extents[axis] <= 2) weights[axis] = -1;
  std::ranges::sort(order, std::greater(), [&](int axis) { return std::pair(weights[axis], axis); });

  Knobs knobs{Knob{{}, powers_of_two(1, 8192)}, Knob{{}, powers_of_two(1, 1024)}, Knob{{}, {1, 2, 4}}};
  if (std::ranges::any_of(facts.transfers, [](const TransferFacts& one) { return one.taps > 1; }))
    knobs.back().sizes.push_back(8);
  for (const int axis : order) {
    for (Knob& knob : knobs) {
      if (&knob == &knobs.back() && weights[axis] > 0) break;
      const auto meets = [&](const Occurrence& tile) {
        return contains(tile.axes, axis) &&
               std::ranges::any_of(knob.axes, [&](int other) { return contains(tile.axes, other); });
      };
      if (std::ranges::any_of(facts.transfers, meets) || std::ranges::any_of(facts.math, meets)) continue;
      knob.axes.push_back(axis);
      break;
    }
  }
  // Short rows fill a tile only if the loop around them takes many at once.
  const auto is_loop = [&](int axis) { return facts.axes[axis].sequential; };
  const auto is_short_loop = [&](int axis) { return is_loop(axis) && problem.extents[axis] <= 512; };
  if (std::ranges::any_of(knobs.front().axes, is_short_loop) &&
      std::ranges::any_of(knobs.back().axes, is_loop))
    knobs.back().sizes = powers_of_two(1, 2048);
  // A narrow axis, such as 3 channels, would be much padding.
  for (Knob& knob : knobs) {
    const std::int64_t extent = knob.axes.empty() ? 1 : problem.extents[knob.axes.front()];
    if (extent < 16 && std::ranges::count(knob.sizes, extent) == 0)
      knob.sizes.push_back(static_cast<int>(extent));
    std::ranges::sort(knob.sizes);
  }
  return knobs;
}

/// The size of an axis that follows no knob.
int plain_size(const KernelFacts& facts, int axis) {
  const bool dense = std::ranges::count(facts.transfers, axis, &TransferFacts::dense) > 0;
  if (!dense) return 1;
  return facts.mmas.empty() ? 4 : 32;
}

}  // namespace

std::vector<std::vector<int>> tile_shapes(const Problem& problem, const Plan& plan,
                                          const std::vector<int>& given, bool thorough) {
  const KernelFacts& facts = problem.facts;
  std::vector<std::vector<int>> shapes{given};
  for (Knob& knob : facts.mmas.empty() ? streaming_knobs(problem) : mma_knobs(problem, plan, thorough)) {
    std::erase_if(knob.axes, [&](int axis) { return shapes[0][axis] != 0; });
    if (knob.axes.empty()) continue;
    std::int64_t extent = 16;
    for (const int axis : knob.axes) extent = std::max(extent, problem.extents[axis]);
    std::vector<std::vector<int>> wider;
    for (const int size : knob.sizes) {
      for (const std::vector<int>& shape : shapes) {
        std::vector<int>& next = wider.emplace_back(shape);
        for (const int axis : knob.axes) next[axis] = size;
      }
      if (!thorough && size >= extent && std::has_single_bit(static_cast<unsigned>(size))) break;
    }
    shapes = std::move(wider);
  }
  for (int axis = 0; axis < std::ssize(given); ++axis) {
    if (shapes[0][axis] != 0) continue;
    for (std::vector<int>& shape : shapes) shape[axis] = plain_size(facts, axis);
  }
  return shapes;
}

}  // namespace kiln::compiler
