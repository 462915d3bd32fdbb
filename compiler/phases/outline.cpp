#include "compiler/phases/outline.h"

#include <llvm/ADT/MapVector.h>

#include "compiler/analysis/scalars.h"

namespace kiln::compiler {
namespace {

using Kind = Stretch::Kind;

/// Whether no trip of `loop` can see what another does to the tensor of these accesses.
bool needs_no_order(scf::ForOp loop, ArrayRef<Operation*> accesses) {
  if (llvm::all_of(accesses, llvm::IsaPred<tile::LoadOp>)) return true;
  auto first = dyn_cast<tile::StoreOp>(accesses[0]);
  const auto only_writes = [&](Operation* op) {
    auto store = dyn_cast<tile::StoreOp>(op);
    return store && store->use_empty() && store.getAtomic() == first.getAtomic() &&
           store.getAtomic() != MathFunction::exchange && store.getAtomic() != MathFunction::compare_swap;
  };
  if (first && llvm::all_of(accesses, only_writes)) return true;
  // Each trip may have a slice of its own, as in `c(g, m, n) = c(g, m, n) + 1`.
  const ValueRange indices = llvm::cast<tile::AccessOpInterface>(accesses[0]).getIndices();
  const auto own = llvm::find(indices, loop.getInductionVar());
  return own != indices.end() && llvm::all_of(accesses, [&](Operation* op) {
           auto access = llvm::cast<tile::AccessOpInterface>(op);
           return access->getParentOfType<tile::TilesOp>() &&
                  access.getIndices()[own - indices.begin()] == loop.getInductionVar();
         });
}

/// Whether `outer`, which holds only this `tiles`, can deal out the tiles of all its trips at once.
bool is_unordered(scf::ForOp outer, tile::TilesOp domain) {
  const auto inside = [&](tile::StoreOp store) { return domain->isAncestor(store); };
  if (!llvm::all_of(collect<tile::StoreOp>(outer), inside)) return false;
  for (auto loop = domain->getParentOfType<scf::ForOp>(); loop && outer->isAncestor(loop);
       loop = loop->getParentOfType<scf::ForOp>()) {
    llvm::MapVector<Value, SmallVector<Operation*>> tensors;
    for (auto access : collect<tile::AccessOpInterface>(loop)) tensors[access.getView()].push_back(access);
    for (const auto& [view, accesses] : tensors)
      if (!needs_no_order(loop, accesses)) return false;
  }
  return true;
}

class Outliner {
 public:
  explicit Outliner(tile::KernelOp kernel) : parameters_(*kernel.getBody()) { add_block(parameters_); }

  Outline take() { return std::move(outline_); }

 private:
  void add(Stretch stretch) {
    if (stretch.operations.empty()) return;
    phases_ += stretch.kind == Kind::values ? 0 : 1;
    outline_.stretches.push_back(std::move(stretch));
  }

  void add_block(Block& block) {
    Stretch open;
    for (Operation& op : block) {
      if (op.hasTrait<mlir::OpTrait::IsTerminator>()) break;
      const auto domains = collect<tile::TilesOp>(&op);
      auto loop = dyn_cast<scf::ForOp>(op);
      if (domains.empty()) {
        if (open.kind == Kind::values && acts(&op)) open.kind = Kind::statements;
        open.operations.push_back(&op);
        continue;
      }
      add(std::exchange(open, {}));
      if (isa<scf::IfOp>(op)) {
        for (mlir::Region& side : op.getRegions())
          if (!side.empty()) add_block(side.front());
      } else if (!loop || (domains.size() == 1 && is_unordered(loop, domains[0]))) {
        add({Kind::tiles, {&op}});
      } else if (!add_loop(loop)) {
        if (domains.size() > 1) refuse_loop(loop);
        // The statements after it may need its results, which only its CTA has.
        open = {Kind::serial, {&op}};
      }
    }
    add(std::move(open));
  }

  /// False if the host cannot count its trips.
  bool add_loop(scf::ForOp loop) {
    const auto from = formula_of(loop.getLowerBound());
    const auto to = formula_of(loop.getUpperBound());
    const auto stride = constant_of(loop.getStep());
    if (!loop_axis(loop) || !from || !to || !stride) return false;
    // For a while the count is a parameter, so that an inner loop's bounds may use it.
    BlockArgument count = parameters_.addArgument(loop.getInductionVar().getType(), loop.getLoc());
    loop.getInductionVar().replaceAllUsesWith(count);
    const std::size_t index = outline_.loops.size();
    outline_.loops.push_back(
        {phases_, 0, *from, *to, static_cast<int>(*stride), static_cast<int>(count.getArgNumber())});
    add_block(*loop.getBody());
    outline_.loops[index].end = phases_;
    count.replaceAllUsesWith(loop.getInductionVar());
    parameters_.eraseArgument(count.getArgNumber());
    return true;
  }

  [[noreturn]] static void refuse_loop(scf::ForOp loop) {
    refuse(loop.getLoc(),
           "this loop holds several loops over tiles(), so the host must be able to count its trips\n  note: "
           "use each() with an extent made from numbers, sizes and integer Scalars, and skip trips with "
           "when()");
  }

  Block& parameters_;
  Outline outline_;
  int phases_ = 0;
};

}  // namespace

bool acts(Operation* op) {
  return llvm::any_of(collect<Operation*>(op), llvm::IsaPred<tile::StoreOp, tile::ReportOp>);
}

Outline outline_of(tile::KernelOp kernel) { return Outliner(kernel).take(); }

}  // namespace kiln::compiler
