// Picks each MMA's instruction, and the stores that go through TMA. With `mma=wgmma swap=on store=tma`:
//
//   tile.mma %a, %b, %acc ["m", "n", "k"]      tile.mma wgmma %b, %a, %acc ["n", "m", "k"]
//   tile.store %y to %c[...]                   tile.store %y to %c[...] {tma}
#include "compiler/analysis/access.h"
#include "compiler/analysis/scalars.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

tile::Instruction instruction_for(tile::MmaOp mma, const Schedule& schedule) {
  if (dtype_of(mma.getA().getType()) == fp32) return tile::Instruction::fma;
  if (schedule.mma == Schedule::Mma::wgmma) return tile::Instruction::wgmma;
  return schedule.mma == Schedule::Mma::tcgen05 ? tile::Instruction::tcgen05 : tile::Instruction::sync;
}

bool can_store_by_tma(tile::StoreOp store) {
  const TensorAccess access = TensorAccess::of(store);
  // TMA writes whole 16-byte units, takes no negative corner, and finishes in no order with other accesses.
  const auto touches = [](Operation* user) { return isa<tile::LoadOp, tile::StoreOp>(user); };
  return !store.getAtomic() && access.is_box() && access.whole_vectors(16) &&
         llvm::all_of(access.indices, [](Value index) { return known_not_negative(start_of(index)); }) &&
         llvm::count_if(access.view.getUsers(), touches) == 1 && isa<tile::TilesOp>(store->getParentOp());
}

}  // namespace

void select_instructions(tile::KernelOp kernel) {
  const Schedule schedule = schedule_of(kernel);
  for (auto mma : collect<tile::MmaOp>(kernel)) {
    mma.setInstruction(instruction_for(mma, schedule));
    if (schedule.swap != true) continue;
    const StringAttr rows = mma.getMAttr();
    mma->setOperands({mma.getB(), mma.getA(), mma.getAcc()});
    mma.setMAttr(mma.getNAttr());
    mma.setNAttr(rows);
  }
  for (auto store : collect<tile::StoreOp>(kernel)) {
    store.setTma(schedule.store == Schedule::Store::tma && can_store_by_tma(store));
  }
}

}  // namespace kiln::compiler
