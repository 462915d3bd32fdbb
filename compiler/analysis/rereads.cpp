#include "compiler/analysis/rereads.h"

namespace kiln::compiler {
namespace {

scf::ForOp loop_of(tile::LoadOp load) { return dyn_cast<scf::ForOp>(load->getParentOp()); }

/// Whether `first` in a trip of the loop `one` is what `second` is in the same trip of `other`.
bool same(Value first, Value second, scf::ForOp one, scf::ForOp other) {
  const auto same_axis = [&](StringAttr x, StringAttr y) {
    return x == loop_axis(one) ? y == loop_axis(other) : x == y && y != loop_axis(other);
  };
  llvm::SetVector<std::pair<Value, Value>> pairs;
  pairs.insert({first, second});
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const auto [a, b] = pairs[i];
    if (a == b || (a == one.getInductionVar() && b == other.getInductionVar())) continue;
    Operation* left = a.getDefiningOp();
    Operation* right = b.getDefiningOp();
    if (left == nullptr || right == nullptr || left->getName() != right->getName() ||
        left->getNumRegions() > 0 || !mlir::isMemoryEffectFree(left) ||
        left->getAttrDictionary() != right->getAttrDictionary() ||
        left->getNumOperands() != right->getNumOperands() ||
        element_of(a.getType()) != element_of(b.getType()) ||
        !llvm::equal(axes_of(a.getType()), axes_of(b.getType()), same_axis)) {
      return false;
    }
    for (const auto [x, y] : llvm::zip(left->getOperands(), right->getOperands())) pairs.insert({x, y});
  }
  return true;
}

bool repeats(tile::LoadOp later, tile::LoadOp first) {
  scf::ForOp one = loop_of(first);
  scf::ForOp other = loop_of(later);
  return one != other && one->getBlock() == other->getBlock() &&
         one.getLowerBound() == other.getLowerBound() && one.getUpperBound() == other.getUpperBound() &&
         same(first, later, one, other);
}

}  // namespace

SmallVector<Reread> rereads_in(tile::KernelOp kernel) {
  SmallVector<Reread> rereads;
  for (auto load : collect<tile::LoadOp>(kernel)) {
    if (!loop_of(load) || !loop_axis(loop_of(load)) || !is_tile(load) ||
        load.getView().getType().getWritable() ||
        llvm::any_of(load->getUsers(), llvm::IsaPred<tile::MmaOp>)) {
      continue;
    }
    auto* earlier = llvm::find_if(rereads, [&](const Reread& other) { return repeats(load, other.first); });
    if (earlier == rereads.end()) {
      rereads.push_back({load, {}});
    } else {
      earlier->later.push_back(load);
    }
  }
  llvm::erase_if(rereads, [](const Reread& reread) { return reread.later.empty(); });
  return rereads;
}

}  // namespace kiln::compiler
