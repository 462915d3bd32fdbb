// Gives every tile a register layout, outward from the anchors: the MMAs, and then the memory accesses.
//
// A computed tile takes the layout of the first of these that has its axes, so a chain of math never
// converts. A tile that comes only from loads and coordinates is made anew in each layout in which it is
// wanted.
//
//   %y = tile.map add(%acc, %bias) : (<[m, n], f32>, <[n], f32>)
//
//   %y = tile.map add(%acc, %bias) : (<[m, n], f32, "m:t8/4.r2.t4/32 n:r2.t4/1.r8">, <[n], f32,
//   "n:r2.t4/1.r8">)
#include <fmt/format.h>

#include <map>

#include "compiler/analysis/access.h"
#include "compiler/analysis/anchors.h"
#include "compiler/analysis/epilogues.h"
#include "compiler/analysis/homes.h"
#include "compiler/analysis/scalars.h"
#include "compiler/layout/fragments.h"
#include "compiler/passes/passes.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

class Assigner {
 public:
  explicit Assigner(tile::KernelOp kernel)
      : kernel_(kernel), free_(recomputable_tiles(kernel)), anchors_(kernel, free_) {}

  void run() {
    const auto all = collect<Operation*>(kernel_);
    for (auto mma : collect<tile::MmaOp>(kernel_)) {
      for (const Value operand : {mma.getA(), mma.getB()})
        if (staged_load(operand)) staged_.insert(operand);
    }
    place_epilogue();
    for (Operation* op : all) {
      if (auto loop = dyn_cast<scf::ForOp>(op)) place_totals(loop);
      for (mlir::Region& region : op->getRegions()) {
        for (Block& block : region) place(block.getArguments());
      }
      if (auto slice = dyn_cast<tile::SliceOp>(op)) anchors_.add(slice, at_hand(slice.getValue()));
      place(op->getResults());
      if (auto loop = dyn_cast<scf::ForOp>(op)) place_sums(loop);
      if (auto mma = dyn_cast<tile::MmaOp>(op)) set_layout(mma, anchors_.accumulator(mma));
      if (!op->hasTrait<tile::KeepsLayout>()) continue;
      for (const Value result : op->getResults()) set_layout(result, at_hand(op->getOperand(0)));
    }
    for (Operation* op : all) {
      if (op->getNumResults() != 1 || !free_.contains(op->getResult(0))) satisfy(op);
    }
    for (Operation* op : llvm::reverse(all)) {
      if (op->getNumResults() == 1 && free_.contains(op->getResult(0))) op->erase();
    }
  }

 private:
  /// The layout in which `value` costs no conversion.
  [[nodiscard]] Layout at_hand(Value value) const {
    if (!free_.contains(value)) return layout_of(value.getType());
    return fixed_.contains(value) ? fixed_.at(value) : anchors_.preferred(value.getType());
  }

  static void set_layout(Value value, const Layout& layout) {
    value.setType(with_layout(value.getType(), layout));
  }

  void place(ValueRange values) {
    for (const Value value : values) {
      if (!is_tile(value) || free_.contains(value)) continue;
      set_layout(value, fixed_.contains(value) ? fixed_[value] : anchors_.preferred(value.getType()));
    }
  }

  /// After a sum across threads, each of them holds many of the results. Long math on those is shared out
  /// again.
  void place_epilogue() {
    constexpr int exchange_instructions = 120;
    if (phase_of(kernel_).getInvariant()) return;
    llvm::MapVector<Type, SmallVector<Operation*>> by_axes;
    for (Operation* op : epilogue_of(kernel_))
      by_axes[with_element(op->getResult(0).getType(), mlir::Float32Type::get(kernel_.getContext()))]
          .push_back(op);
    for (const auto& [type, ops] : by_axes) {
      const Layout own = anchors_.blocked(type, {}, 1);
      int instructions = 0;
      for (Operation* op : ops)
        if (auto work = dyn_cast<tile::CostOpInterface>(op)) instructions += work.getInstructions();
      if (instructions * (anchors_.preferred(type).registers() - own.registers()) < exchange_instructions)
        continue;
      for (Operation* op : ops) fixed_[op->getResult(0)] = fitted(own, type);
    }
  }

  /// A variable into which its loop only folds a reduction lies as that does, and so changes its layout only
  /// once.
  void place_totals(scf::ForOp loop) {
    for (const auto [carried, next, result] :
         llvm::zip(loop.getRegionIterArgs(), loop.getYieldedValues(), loop.getResults())) {
      auto fold = Value(next).getDefiningOp<tile::MapOp>();
      if (!fold || !is_tile(fold) || !carried.hasOneUse() || !fold->hasOneUse() ||
          fold.getInputs().size() != 2 || fold.getInputs()[0] != carried)
        continue;
      auto reduce = fold.getInputs()[1].getDefiningOp<tile::ReduceOp>();
      if (!reduce || reduce.getType() != fold.getType() || !free_.contains(reduce.getValue())) continue;
      const Layout layout = fitted(at_hand(reduce.getValue()), fold.getType());
      for (const Value value : std::array<Value, 3>{carried, next, result}) fixed_[value] = layout;
    }
  }

  /// A sum that only MMAs add to stays in their layout, even if an earlier MMA has its axes the other way
  /// round.
  void place_sums(scf::ForOp loop) {
    for (const auto [carried, next, result] :
         llvm::zip(loop.getRegionIterArgs(), loop.getYieldedValues(), loop.getResults())) {
      auto last = Value(next).getDefiningOp<tile::MmaOp>();
      if (!last || !llvm::all_of(carried.getUsers(), llvm::IsaPred<tile::MmaOp>)) continue;
      set_layout(carried, anchors_.accumulator(last));
      set_layout(result, anchors_.accumulator(last));
    }
  }

  /// The layout of the variable that a loop's operand, or its yield's, gives a value.
  [[nodiscard]] static Layout carried_in(OpOperand& operand) {
    if (auto loop = dyn_cast<scf::ForOp>(operand.getOwner()))
      return layout_of(loop.getTiedLoopResult(&operand).getType());
    return layout_of(operand.getOwner()->getParentOp()->getResult(operand.getOperandNumber()).getType());
  }

  /// `value` in `layout`, before `user`. `exact` also asks for its order of axes.
  Value provide(Value value, const Layout& whole, Operation* user, bool exact) {
    const Layout layout = fitted(whole, value.getType());
    if (!free_.contains(value)) {
      const Layout own = layout_of(value.getType());
      if (own == layout || (!exact && own.same_as(layout))) return value;
      Builder builder(user->getLoc(), user);
      return tile::ConvertOp::create(builder, with_layout(value.getType(), layout), value);
    }
    Value& copy = copies_[{value.getAsOpaquePointer(), layout.str()}];
    if (!copy) {
      Operation* op = mlir::OpBuilder(value.getDefiningOp()).clone(*value.getDefiningOp());
      copy = op->getResult(0);
      set_layout(copy, layout);
      for (OpOperand& operand : op->getOpOperands())
        demand(operand, isa<sched::FetchOp>(op)
                            ? anchors_.fetched(operand.get(), staged_.contains(operand.get()))
                            : layout);
    }
    return copy;
  }

  void demand(OpOperand& operand, const Layout& layout, bool exact = false) {
    if (is_tile(operand.get())) operand.set(provide(operand.get(), layout, operand.getOwner(), exact));
  }

  void satisfy_mma(tile::MmaOp mma) {
    const Layout result = layout_of(mma.getType());
    demand(mma.getAccMutable(), result, true);
    for (OpOperand* operand : {&mma.getAMutable(), &mma.getBMutable()}) {
      const Value value = operand->get();
      const StringAttr side = operand == &mma.getAMutable() ? mma.getMAttr() : mma.getNAttr();
      if (staged_.contains(value)) {
        demand(*operand, anchors_.copied(value, side, mma.getK()));
      } else if (takes_registers(mma) && operand == &mma.getAMutable()) {
        demand(*operand, left_operand_layout(result.at(mma.getM()), anchors_.sized(mma.getK()),
                                             element_bytes(value.getType())));
      } else if (free_.contains(value) && (is_turned(*operand) || depends_on(value, is_computed))) {
        demand(*operand, anchors_.blocked(value.getType(), is_turned(*operand) ? side : mma.getKAttr(),
                                          16 / element_bytes(value.getType())));
      } else {
        demand(*operand, at_hand(value));
      }
    }
    for (OpOperand& scales : mma.getScalesMutable()) demand(scales, anchors_.in_vectors(scales.get(), 4));
  }

  void satisfy(Operation* op) {
    if (auto mma = dyn_cast<tile::MmaOp>(op)) return satisfy_mma(mma);
    for (OpOperand& operand : op->getOpOperands()) {
      if (!is_tile(operand.get())) continue;
      if (isa<scf::ForOp, scf::YieldOp>(op)) {
        demand(operand, carried_in(operand), true);
      } else if (const Value model = model_of(operand)) {
        demand(operand, at_hand(model), isa<tile::MaskOp>(op) && operand.getOperandNumber() == 0);
      } else {
        demand(operand, anchors_.preferred(operand.get().getType()), true);
      }
    }
  }

  tile::KernelOp kernel_;
  llvm::DenseSet<Value> free_;
  Anchors anchors_;
  llvm::DenseMap<Value, Layout> fixed_;  ///< Those that follow no anchor.
  llvm::DenseSet<Value> staged_;
  std::map<std::pair<void*, std::string>, Value> copies_;
};

}  // namespace

void assign_layouts(tile::KernelOp kernel) {
  Assigner(kernel).run();
  for (Operation* op : collect<Operation*>(kernel)) {
    // The planner stays far below this, but sees only the largest tile, and not how unevenly each divides.
    constexpr int most_registers = 1024;
    const int registers = op->getNumResults() == 1 ? layout_of(op->getResult(0).getType()).registers() : 0;
    if (registers > most_registers && !staged_load(op->getResult(0))) {
      refuse(op->getLoc(),
             fmt::format("each thread would hold {} elements of this tile, but has room for {}; "
                         "use a smaller tile or more warps",
                         registers, most_registers));
    }
  }
}

}  // namespace kiln::compiler
