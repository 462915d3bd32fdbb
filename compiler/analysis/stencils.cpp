#include "compiler/analysis/stencils.h"

#include <numeric>

#include "compiler/analysis/access.h"
#include "compiler/analysis/scalars.h"

namespace kiln::compiler {
namespace {

constexpr int longest_step = 4;
/// Between a tap and those before it. A wider gap would fill the window with elements that no tap reads.
constexpr int widest_gap = 3;
constexpr int widest_span = 16;

/// An index as `step * coordinate + constant + the sum of factor * scalar`.
class Linear {
 public:
  explicit Linear(Value index) {
    is_known_ = element_of(index.getType()).isInteger(32) && add(index, 1, 0) &&
                std::abs(constant) < largest && (!axis || (step > 0 && step <= longest_step));
  }

  explicit operator bool() const { return is_known_; }

  [[nodiscard]] bool is_parallel_to(const Linear& other) const {
    return axis == other.axis && step == other.step && terms_ == other.terms_ &&
           (axis || constant == other.constant);
  }

  [[nodiscard]] int divisor() const {
    std::int64_t all = 1024;
    for (const auto& [scalar, factor] : terms_) all = std::gcd(all, factor * known_divisor(scalar));
    return static_cast<int>(all);
  }

  StringAttr axis;
  std::int64_t step = 0;
  std::int64_t constant = 0;

 private:
  static constexpr std::int64_t largest = 1 << 20;
  static constexpr int deepest = 10;

  bool add(Value value, std::int64_t factor, int depth) {
    if (std::abs(factor) > largest) return false;
    if (const auto number = constant_of(value)) {
      constant += factor * *number;
      return true;
    }
    Operation* op = depth < deepest ? value.getDefiningOp() : nullptr;
    const auto operand = [&](int i, std::int64_t by) {
      return add(op->getOperand(i), factor * by, depth + 1);
    };
    if (llvm::isa_and_present<arith::AddIOp, arith::SubIOp>(op))
      return operand(0, 1) && operand(1, isa<arith::AddIOp>(op) ? 1 : -1);
    if (!is_tile(value)) {
      terms_[value] += factor;
      return true;
    }
    if (llvm::isa_and_present<tile::RangeOp>(op) && (!axis || axis == range_axis(value))) {
      axis = range_axis(value);
      step += factor;
      return add(start_of(value), factor, depth + 1);
    }
    auto map = llvm::dyn_cast_if_present<tile::MapOp>(op);
    if (!map) return false;
    switch (map.getFunction()) {
      case MathFunction::add: return operand(0, 1) && operand(1, 1);
      case MathFunction::subtract: return operand(0, 1) && operand(1, -1);
      case MathFunction::multiply:
        if (const auto by = constant_of(map.getInputs()[0])) return operand(1, *by);
        if (const auto by = constant_of(map.getInputs()[1])) return operand(0, *by);
        return false;
      default: return false;
    }
  }

  bool is_known_ = false;
  llvm::SmallDenseMap<Value, std::int64_t> terms_;
};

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
  if (stencil.taps.size() > 1) return false;
  const TensorAccess access = TensorAccess::of(stencil.taps[0].load);
  return stencil.row_alignment() < 16 || access.row_alignment() == 16;
}

}  // namespace

int Stencil::row_alignment() const {
  const tile::ViewType view = TensorAccess::of(taps[0].load).type();
  const int bytes = element_bytes(view);
  if (view.getDense() < 0 || !sides[view.getDense()].axis) return bytes;
  return std::max(bytes, std::min(view.getAlignment(), sides[view.getDense()].divisor * bytes));
}

std::vector<Stencil> stencils_in(tile::KernelOp kernel) {
  std::vector<Stencil> all;
  // For each tensor in each block, its stencils so far with their first indices.
  llvm::DenseMap<std::pair<Value, Block*>, std::vector<std::pair<std::size_t, Indices>>> open;
  for (auto load : collect<tile::LoadOp>(kernel)) {
    Indices own = indices_of(load);
    if (own.empty()) continue;
    auto& others = open[{load.getView(), load->getBlock()}];
    const auto takes = [&](const auto& other) { return joins(all[other.first], other.second, load, own); };
    if (llvm::any_of(others, takes)) continue;
    Stencil& stencil = all.emplace_back();
    for (const Linear& index : own) {
      stencil.sides.push_back({index.axis, static_cast<int>(index.step), 0, 0,
                               static_cast<int>(index.constant), index.divisor()});
    }
    stencil.taps.push_back({load, SmallVector<int>(own.size())});
    others.emplace_back(all.size() - 1, std::move(own));
  }
  std::erase_if(all, gains_nothing);
  return all;
}

}  // namespace kiln::compiler
