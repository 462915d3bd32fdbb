#include "compiler/analysis/chains.h"

#include "compiler/analysis/access.h"
#include "compiler/analysis/explicit_roles.h"
#include "compiler/analysis/scalars.h"
#include "compiler/plan/resources.h"

namespace kiln::compiler {
namespace {

/// A late MMA takes its operand's slot along into the next trip, so no other may read that slot.
bool has_own_slot(Value operand, scf::ForOp loop) {
  tile::LoadOp load = staged_load(operand);
  if (!load || !loop->isAncestor(load)) return load != nullptr;
  const StringAttr channel = declared_channel(load);
  return operand.hasOneUse() && llvm::none_of(collect<tile::LoadOp>(loop), [&](tile::LoadOp other) {
           return other != load && channel && channel == declared_channel(other);
         });
}

}  // namespace

SmallVector<tile::MmaOp> sum_of_mmas(scf::ForOp loop, unsigned index) {
  SmallVector<tile::MmaOp> mmas;
  for (Value value = loop.getRegionIterArg(index); value.hasOneUse(); value = mmas.back()) {
    OpOperand& use = *value.use_begin();
    if (use.getOwner() == loop.getBody()->getTerminator() && use.getOperandNumber() == index) return mmas;
    auto mma = dyn_cast<tile::MmaOp>(use.getOwner());
    if (!mma || mma->getBlock() != loop.getBody() || mma.getAcc() != value) break;
    mmas.push_back(mma);
  }
  return {};
}

std::optional<Chain> chain_of(scf::ForOp loop) {
  const auto mmas = collect<tile::MmaOp>(loop);
  const auto nested = [&](Operation* op) { return op->getBlock() != loop.getBody(); };
  if (mmas.size() < 2 || llvm::any_of(mmas, nested) || declared_teams(kernel_of(loop)) > 1)
    return std::nullopt;
  Chain chain{mmas[mmas.size() - 2], mmas.back()};
  const Value sum = chain.late;
  if (!sum.hasOneUse() || !isa<scf::YieldOp>(*sum.user_begin())) return std::nullopt;
  if (is_tile(chain.late.getB()) && !has_own_slot(chain.late.getB(), loop)) return std::nullopt;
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

tile::MapOp promotion_of(tile::MmaOp mma) {
  if (number_of(mma.getAcc()) != 0.0 || !isa<scf::ForOp>(mma->getParentOp())) return {};
  for (Operation* op = mma; op->hasOneUse();) {
    Operation* user = *op->user_begin();
    if (user->getBlock() != mma->getBlock()) return {};
    if (isa<scf::YieldOp>(user)) {
      const Value sum =
          llvm::cast<scf::ForOp>(mma->getParentOp()).getRegionIterArg(op->use_begin()->getOperandNumber());
      return sum.hasOneUse() && *sum.user_begin() == op ? dyn_cast<tile::MapOp>(op) : nullptr;
    }
    auto map = dyn_cast<tile::MapOp>(user);
    if (!map || map.getType() != mma.getType() ||
        !llvm::is_contained({MathFunction::add, MathFunction::multiply, MathFunction::multiply_add},
                            map.getFunction()))
      return {};
    op = user;
  }
  return {};
}

tile::MapOp promotion_in_parts(tile::MmaOp mma) {
  if (mma.getInstruction() != tile::Instruction::wgmma || is_tile(mma.getA())) return {};
  const Layout layout = mma.getType().getLayout();
  const bool has_parts = layout.at(mma.getM()).registers() > 2 ||
                         (layout.at(mma.getN()).registers() % 4 == 0 &&
                          llvm::cast<sched::BufferType>(mma.getB().getType()).getColumnAxis() == mma.getK());
  return has_parts && layout.registers() > most_promoted_whole ? promotion_of(mma) : nullptr;
}

bool is_streamed(tile::MmaOp mma) {
  if (!promotion_in_parts(mma)) return false;
  const Layout layout = mma.getType().getLayout();
  const auto left = llvm::cast<sched::BufferType>(mma.getA().getType());
  return left.getColumnAxis() == mma.getK() &&
         streams_parts(layout.at(mma.getM()).registers() * 32, layout.at(mma.getN()).registers() * 4,
                       left.getColumns() * element_bytes(left.getElement()));
}

scf::ForOp loop_of_mmas(tile::KernelOp kernel) {
  const auto mmas = collect<tile::MmaOp>(kernel);
  auto loop = mmas.empty() ? scf::ForOp() : dyn_cast<scf::ForOp>(mmas[0]->getParentOp());
  if (!loop || !loop_axis(loop) || !declared_roles(kernel).empty()) return {};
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
