#include "compiler/analysis/chains.h"

#include "compiler/analysis/access.h"
#include "compiler/analysis/explicit_roles.h"
#include "compiler/analysis/scalars.h"

namespace kiln::compiler {

std::optional<Chain> chain_of(scf::ForOp loop) {
  const auto mmas = collect<tile::MmaOp>(loop);
  const auto nested = [&](Operation* op) { return op->getBlock() != loop.getBody(); };
  if (mmas.size() < 2 || llvm::any_of(mmas, nested)) return std::nullopt;
  Chain chain{mmas[mmas.size() - 2], mmas.back()};
  const Value sum = chain.late;
  if (!sum.hasOneUse() || !isa<scf::YieldOp>(*sum.user_begin())) return std::nullopt;
  if (is_tile(chain.late.getB()) && !staged_load(chain.late.getB())) return std::nullopt;
  if (!depends_on(chain.late.getA(), [&](Value value) { return value == chain.early.getResult(); }))
    return std::nullopt;

  for (Value value = loop.getRegionIterArg(sum.use_begin()->getOperandNumber()); value != sum;) {
    if (!value.hasOneUse()) return std::nullopt;
    Operation* user = *value.user_begin();
    const bool adds = user == chain.late && chain.late.getAcc() == value;
    if (nested(user) || !(adds || isa<tile::MapOp, tile::MaskOp>(user))) return std::nullopt;
    chain.tail.push_back(user);
    value = user->getResult(0);
  }
  return chain;
}

scf::ForOp loop_of_mmas(tile::KernelOp kernel) {
  const auto mmas = collect<tile::MmaOp>(kernel);
  auto loop = mmas.empty() ? scf::ForOp() : dyn_cast<scf::ForOp>(mmas[0]->getParentOp());
  if (!loop || !loop->hasAttr("axis") || !declared_roles(kernel).empty()) return {};
  const auto inside = [&](Operation* op) { return op != nullptr && op->getParentOp() == loop; };
  const auto fed = [&](tile::MmaOp mma) {
    return inside(mma) && inside(staged_load(mma.getA())) && inside(staged_load(mma.getB()));
  };
  // Math in the loop may need a change of layout, which is a barrier of all warps.
  const auto plain = [](Operation& op) {
    return isa<tile::MmaOp, scf::YieldOp>(op) || (op.getNumRegions() == 0 && !isa<sched::FenceOp>(op) &&
                                                  llvm::none_of(op.getOperands(), [](Value input) {
                                                    return is_tile(input) && depends_on(input, is_computed);
                                                  }));
  };
  return llvm::all_of(mmas, fed) && llvm::all_of(*loop.getBody(), plain) ? loop : scf::ForOp();
}

}  // namespace kiln::compiler
