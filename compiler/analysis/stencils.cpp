#include "compiler/analysis/stencils.h"

#include "compiler/analysis/access.h"
#include "compiler/analysis/linear.h"

namespace kiln::compiler {
namespace {

/// Between a tap and those before it. A wider gap would fill the window with elements that no tap reads.
constexpr int widest_gap = 3;
constexpr int widest_span = 16;

using Indices = SmallVector<Linear>;

/// Empty unless each axis of the tile runs along a dimension of its own.
Indices indices_of(tile::LoadOp load) {
  if (!is_tile(load) || load.getView().getType().getWritable() ||
      llvm::any_of(load->getUsers(), llvm::IsaPred<tile::MmaOp>))
    return {};
  Indices all;
  llvm::SmallDenseSet<StringAttr> axes;
  for (const Value index : load.getIndices()) {
    const Linear& own = all.emplace_back(index);
    if (!own || is_tile(index) != static_cast<bool>(own.axis) || (own.axis && !axes.insert(own.axis).second))
      return {};
  }
  return axes.size() == axes_of(load.getType()).size() ? all : Indices();
}

bool joins(Stencil& stencil, const Indices& first, tile::LoadOp load, const Indices& own) {
  tile::LoadOp leader = stencil.taps[0].load;
  if (leader.getType() != load.getType() || leader.getFill() != load.getFill() ||
      leader.getUnchanging() != load.getUnchanging() || !llvm::equal(leader.getLimits(), load.getLimits()))
    return false;
  Stencil::Tap tap{load, {}};
  for (const auto [side, theirs, index] : llvm::zip(stencil.sides, first, own)) {
    const auto shift = static_cast<int>(index.constant - theirs.constant);
    if (!index.is_parallel_to(theirs) || shift < side.least - widest_gap || shift > side.most + widest_gap ||
        std::max(side.most - shift, shift - side.least) > widest_span)
      return false;
    tap.shifts.push_back(shift);
  }
  for (auto [side, shift] : llvm::zip(stencil.sides, tap.shifts)) {
    side.least = std::min(side.least, shift);
    side.most = std::max(side.most, shift);
  }
  stencil.taps.push_back(std::move(tap));
  return true;
}

bool gains_nothing(const Stencil& stencil) {
  if (stencil.taps.size() > 1 ||
      llvm::any_of(stencil.sides, [](const Stencil::Side& side) { return side.share > 1; }))
    return false;
  const TensorAccess access = TensorAccess::of(stencil.taps[0].load);
  return stencil.row_alignment() < 16 || access.row_alignment() == 16;
}

}  // namespace

int Stencil::row_alignment() const {
  const tile::ViewType view = TensorAccess::of(taps[0].load).type();
  const int bytes = element_bytes(view);
  if (view.getDense() < 0 || !sides[view.getDense()].axis) return bytes;
  const Side& dense = sides[view.getDense()];
  return std::max(bytes, std::min(view.getAlignment(), dense.divisor / dense.share * bytes));
}

std::vector<Stencil> stencils_in(tile::KernelOp kernel) {
  std::vector<Stencil> all;
  const bool multiplies = !collect<tile::MmaOp>(kernel).empty();
  // For each tensor in each block, its stencils so far with their first indices.
  llvm::DenseMap<std::pair<Value, Block*>, std::vector<std::pair<std::size_t, Indices>>> open;
  for (auto load : collect<tile::LoadOp>(kernel)) {
    Indices own = indices_of(load);
    if (own.empty() || (multiplies && llvm::any_of(own, [](const Linear& index) { return index.share > 1; })))
      continue;
    auto& others = open[{load.getView(), load->getBlock()}];
    const auto takes = [&](const auto& other) { return joins(all[other.first], other.second, load, own); };
    if (llvm::any_of(others, takes)) continue;
    Stencil& stencil = all.emplace_back();
    for (const Linear& index : own) {
      stencil.sides.push_back({index.axis, static_cast<int>(index.step), 0, 0,
                               static_cast<int>(index.constant), index.divisor(), index.share});
    }
    stencil.taps.push_back({load, SmallVector<int>(own.size())});
    others.emplace_back(all.size() - 1, std::move(own));
  }
  std::erase_if(all, gains_nothing);
  return all;
}

}  // namespace kiln::compiler
