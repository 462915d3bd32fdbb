#include "compiler/analysis/chains.h"

#include "compiler/analysis/access.h"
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

}  // namespace kiln::compiler
