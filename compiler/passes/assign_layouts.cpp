// Gives every tile a register layout, outward from the MMAs and then from the memory accesses.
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

#include <bit>
#include <map>

#include "compiler/analysis/access.h"
#include "compiler/analysis/epilogues.h"
#include "compiler/analysis/homes.h"
#include "compiler/analysis/positions.h"
#include "compiler/analysis/scalars.h"
#include "compiler/analysis/stencils.h"
#include "compiler/layout/fragments.h"
#include "compiler/passes/passes.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

class Assigner {
 public:
  explicit Assigner(tile::KernelOp kernel)
      : kernel_(kernel),
        warps_(team_of(kernel).getWarps()),
        free_(recomputable_tiles(kernel)),
        stencils_(stencils_in(kernel)) {}

  void run() {
    const auto all = collect<Operation*>(kernel_);
    find_anchors(all);
    place_epilogue();
    for (Operation* op : all) {
      if (auto loop = dyn_cast<scf::ForOp>(op)) place_totals(loop);
      for (mlir::Region& region : op->getRegions()) {
        for (Block& block : region) place(block.getArguments());
      }
      if (auto slice = dyn_cast<tile::SliceOp>(op)) add_anchor(slice);
      place(op->getResults());
      if (auto loop = dyn_cast<scf::ForOp>(op)) place_sums(loop);
      if (auto mma = dyn_cast<tile::MmaOp>(op)) set_layout(mma, accumulators_[op]);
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
  [[nodiscard]] AxisSize sized(StringRef axis) const { return {axis.str(), size_of_axis(kernel_, axis)}; }

  /// `layout` for exactly the axes of `type`. Those that it lacks have size 1.
  [[nodiscard]] static Layout fitted(const Layout& layout, Type type) {
    std::vector<AxisLayout> axes;
    for (const std::string& axis : axis_names(type)) {
      if (layout.find(axis) == nullptr) axes.push_back({axis, {}});
    }
    const Layout shared = layout.restricted_to(axis_names(type));
    llvm::append_range(axes, shared.axes());
    return Layout(std::move(axes));
  }

  [[nodiscard]] std::vector<AxisSize> shape_of(Type type, StringAttr last) const {
    std::vector<AxisSize> shape;
    for (const StringAttr axis : axes_of(type)) {
      if (axis != last) shape.push_back(sized(axis));
    }
    if (last) shape.push_back(sized(last));
    return shape;
  }

  [[nodiscard]] Layout blocked(Type type, StringAttr dense, int threads, int vector) const {
    return blocked_layout(shape_of(type, dense), threads, dense ? vector : 1);
  }

  [[nodiscard]] Layout coalesced(const TensorAccess& access, int threads, int longest = 16) const {
    // Rows that start at odd addresses are still read 16 bytes at a time, and shifted into place.
    const int bytes =
        access.row_alignment() < 4 && element_bytes(access.type()) == 2 ? 16 : access.row_alignment();
    return blocked(access.shape, access.dense_axis(), threads,
                   std::min(bytes / element_bytes(access.type()), longest));
  }

  /// Narrow elements make do with 8 bytes, so that a request for wider ones in a tile as large fills its
  /// sectors.
  [[nodiscard]] int longest_vector(const TensorAccess& access, ArrayRef<TensorAccess> all) const {
    int widest = 1;
    for (const TensorAccess& other : all) {
      if (other.dense_axis() && element_count(kernel_, other.shape) == element_count(kernel_, access.shape))
        widest = std::max(widest, element_bytes(other.type()));
    }
    return std::max(16 / widest, access.row_alignment() < 4 ? 8 : 8 / element_bytes(access.type()));
  }

  /// For an access that has vectors only in its window, or has the axes of a stencil whose taps overlap.
  [[nodiscard]] std::optional<Layout> for_stencil(const TensorAccess& access) const {
    for (const Stencil& stencil : stencils_) {
      std::vector<std::string> shifted;
      for (const Stencil::Side& side : stencil.sides)
        if (side.overlaps()) shifted.push_back(side.axis.str());
      const TensorAccess own = TensorAccess::of(stencil.taps[0].load);
      if (axes_of(own.shape) != axes_of(access.shape)) continue;
      if (!access.dense_axis() && own.view == access.view && own.type().getDense() >= 0) {
        const Stencil::Side& dense = stencil.sides[own.type().getDense()];
        if (!dense.axis) continue;
        const int vector =
            window_vector(stencil.row_alignment() / element_bytes(own.type()), dense.step, dense.share);
        return stencil_layout(shape_of(access.shape, dense.axis), warps_ * warp_size, vector,
                              element_bytes(own.type()), shifted, static_cast<int>(stencil.taps.size()));
      }
      if (shifted.empty() || !access.dense_axis()) continue;
      return stencil_layout(shape_of(access.shape, access.dense_axis()), warps_ * warp_size,
                            access.row_alignment() / element_bytes(access.type()), element_bytes(own.type()),
                            shifted, static_cast<int>(stencil.taps.size()));
    }
    return std::nullopt;
  }

  /// For an access and the others of the same axes. If some are dense along another axis, as in a transpose,
  /// both kinds get vectors. The kind of the last access, mostly a store, goes first.
  [[nodiscard]] Layout shared_by(const TensorAccess& access, ArrayRef<TensorAccess> all) const {
    SmallVector<const TensorAccess*> sides;
    for (const TensorAccess& other : llvm::reverse(all)) {
      const bool is_alike = axes_of(other.shape) == axes_of(access.shape) && other.dense_axis() &&
                            sized(other.dense_axis()).size > 1;
      if (is_alike && (sides.empty() || sides[0]->dense_axis() != other.dense_axis()))
        sides.push_back(&other);
    }
    if (sides.size() < 2)
      return for_stencil(access).value_or(coalesced(access, warps_ * warp_size, longest_vector(access, all)));
    std::vector<AxisSize> shape;
    for (const StringAttr axis : axes_of(access.shape))
      if (axis != sides[0]->dense_axis() && axis != sides[1]->dense_axis()) shape.push_back(sized(axis));
    shape.insert(shape.end(), {sized(sides[1]->dense_axis()), sized(sides[0]->dense_axis())});
    const auto vector = [](const TensorAccess* side) {
      return side->row_alignment() / element_bytes(side->type());
    };
    return crossed_layout(shape, warps_ * warp_size, vector(sides[0]), vector(sides[1]));
  }

  [[nodiscard]] int loading_threads() const {
    return (team_of(kernel_).getSpecialize() ? warpgroup_warps : warps_) * warp_size;
  }

  /// In which threads copy an MMA's operand to shared memory.
  [[nodiscard]] Layout copied(Value load, StringRef mn, StringRef k) const {
    const TensorAccess access = TensorAccess::of(load.getDefiningOp());
    const bool transposes =
        access.dense_axis() && access.dense_axis() == mn && contiguous_axis(load, mn, k) == k;
    return transposes ? transposing_layout(sized(k), sized(mn), loading_threads() / warp_size)
                      : coalesced(access, loading_threads());
  }

  /// For a small load into a ring: `cp.async` moves no less than four bytes, so some threads rather idle.
  [[nodiscard]] Layout in_vectors(Value load, int most_bytes) const {
    const TensorAccess access = TensorAccess::of(load.getDefiningOp());
    const int vector = std::min(access.row_alignment(), most_bytes) / element_bytes(access.type());
    const auto vectors = static_cast<unsigned>(std::max(element_count(kernel_, access.shape) / vector, 1));
    return blocked(access.shape, access.dense_axis(),
                   std::min(loading_threads(), static_cast<int>(std::bit_floor(vectors))), vector);
  }

  [[nodiscard]] Layout accumulator(tile::MmaOp mma) const {
    const tile::MmaAttr own = mma.getPlanAttr();
    if (!own) throw InternalError("assign-layouts needs a plan for each mma");
    const auto kind = static_cast<MmaKind>(mma.getInstruction().value_or(tile::Instruction::sync));
    const auto is_dense = [&](Value operand, StringRef mn) {
      return !phase_of(kernel_).getInvariant() && contiguous_axis(operand, mn, mma.getK()) == mn;
    };
    return fitted(
        accumulator_layout(kind, sized(mma.getM()), sized(mma.getN()), {own.getRows(), own.getColumns()},
                           {is_dense(mma.getA(), mma.getM()), is_dense(mma.getB(), mma.getN())}),
        mma.getType());
  }

  void find_anchors(ArrayRef<Operation*> all) {
    SmallVector<TensorAccess> accesses;
    for (Operation* op : all) {
      if (auto mma = dyn_cast<tile::MmaOp>(op)) {
        anchors_.push_back(accumulators_[op] = accumulator(mma));
        for (const Value operand : {mma.getA(), mma.getB()}) {
          if (staged_load(operand)) staged_.insert(operand);
        }
      }
      if (isa<tile::AccessOpInterface>(op)) accesses.push_back(TensorAccess::of(op));
    }
    for (auto mma : collect<tile::MmaOp>(kernel_)) add_operand_anchor(mma);
    if (phase_of(kernel_).getInvariant()) return add_row_major_anchors(accesses);
    // The largest tile decides. Among equals, the narrowest elements do, since they need the longest vectors.
    const auto weight = [&](const TensorAccess& access) {
      return std::tuple(element_count(kernel_, access.shape), access.dense_axis() != nullptr,
                        access.row_alignment() / element_bytes(access.type()));
    };
    SmallVector<TensorAccess> ranked = accesses;
    llvm::stable_sort(ranked,
                      [&](const TensorAccess& a, const TensorAccess& b) { return weight(a) > weight(b); });
    for (const TensorAccess& access : ranked) {
      if (const std::optional<Layout> own = for_flat(access, all)) {
        anchors_.push_back(*own);
      } else {
        anchors_.push_back(accumulators_.empty() ? shared_by(access, accesses)
                                                 : coalesced(access, warps_ * warp_size));
      }
    }
  }

  /// For an access with the axes of a flat one. Unless a direct one has them too, scratch memory lets a
  /// thread take whole rows, which it then reduces by itself.
  [[nodiscard]] std::optional<Layout> for_flat(const TensorAccess& access, ArrayRef<Operation*> all) const {
    const auto first_alike = [&](bool flat) {
      return llvm::find_if(all, [&](Operation* op) {
        return isa<tile::AccessOpInterface>(op) && is_flat(op) == flat &&
               axes_of(TensorAccess::of(op).shape) == axes_of(access.shape);
      });
    };
    const auto* flat = first_alike(true);
    if (flat == all.end()) return std::nullopt;
    if (const auto* direct = first_alike(false); direct != all.end())
      return coalesced(TensorAccess::of(*direct), warps_ * warp_size);
    const StringAttr dense = TensorAccess::of(*flat).dense_axis();
    return blocked(access.shape, dense, warps_ * warp_size, sized(dense).size);
  }

  /// A sum along k beside an MMA, as of a row's squares, is made of the elements that the left operand takes.
  void add_operand_anchor(tile::MmaOp mma) {
    const Type type = mma.getA().getType();
    const auto is_beside = [&](tile::ReduceOp reduce) {
      return reduce.getAxis() == mma.getK() && free_.contains(reduce.getValue()) &&
             axes_of(reduce.getValue().getType()) == axes_of(type);
    };
    if (!takes_registers(mma) || mma.getPlanAttr().getColumns() > 1 ||
        llvm::none_of(mma->getBlock()->getOps<tile::ReduceOp>(), is_beside))
      return;
    anchors_.push_back(
        left_operand_layout(accumulators_[mma].at(mma.getM()), sized(mma.getK()), element_bytes(type)));
  }

  /// A layout decides the order of a sum, so these do not depend on strides or on alignment.
  void add_row_major_anchors(SmallVector<TensorAccess> accesses) {
    const auto weight = [&](const TensorAccess& access) {
      return std::pair(element_count(kernel_, access.shape), -element_bytes(access.type()));
    };
    llvm::stable_sort(accesses,
                      [&](const TensorAccess& a, const TensorAccess& b) { return weight(a) > weight(b); });
    for (const TensorAccess& access : accesses) {
      anchors_.push_back(blocked(access.shape, access.axis_along(access.type().getRank() - 1),
                                 warps_ * warp_size, 16 / element_bytes(access.type())));
    }
  }

  [[nodiscard]] const Layout* anchor_of(Type type) const {
    for (const Layout& anchor : anchors_) {
      const auto covered = [&](StringAttr axis) {
        return anchor.find(axis.strref()) || sized(axis).size == 1;
      };
      if (llvm::all_of(axes_of(type), covered)) return &anchor;
    }
    return nullptr;
  }

  /// Where nothing else dictates the layout of a slice, it stays in the threads that hold its source. It
  /// ranks after the MMAs.
  void add_anchor(tile::SliceOp slice) {
    if (anchor_of(slice.getType()) != nullptr) return;
    if (const auto own = layout_in_place(slice, at_hand(slice.getValue())))
      anchors_.insert(anchors_.begin() + accumulators_.size(), *own);
  }

  [[nodiscard]] Layout preferred(Type type) const {
    const Layout* anchor = anchor_of(type);
    return anchor != nullptr ? fitted(*anchor, type) : blocked(type, {}, warps_ * warp_size, 1);
  }

  /// The layout in which `value` costs no conversion.
  [[nodiscard]] Layout at_hand(Value value) const {
    if (!free_.contains(value)) return layout_of(value.getType());
    return fixed_.contains(value) ? fixed_.at(value) : preferred(value.getType());
  }

  static void set_layout(Value value, const Layout& layout) {
    value.setType(with_layout(value.getType(), layout));
  }

  void place(ValueRange values) {
    for (const Value value : values) {
      if (!is_tile(value) || free_.contains(value)) continue;
      set_layout(value, fixed_.contains(value) ? fixed_[value] : preferred(value.getType()));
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
      const Layout own = blocked(type, {}, warps_ * warp_size, 1);
      int instructions = 0;
      for (Operation* op : ops)
        if (auto work = dyn_cast<tile::CostOpInterface>(op)) instructions += work.getInstructions();
      if (instructions * (preferred(type).registers() - own.registers()) < exchange_instructions) continue;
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
      set_layout(carried, accumulators_[last]);
      set_layout(result, accumulators_[last]);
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
        demand(operand, isa<sched::FetchOp>(op) ? fetched(operand.get()) : layout);
    }
    return copy;
  }

  /// In which threads copy a load that the math fetches. An MMA's operand is copied only once.
  [[nodiscard]] Layout fetched(Value load) const {
    if (!staged_.contains(load)) return in_vectors(load, 16);
    return coalesced(TensorAccess::of(load.getDefiningOp()), loading_threads());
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
        demand(*operand, copied(value, side, mma.getK()));
      } else if (takes_registers(mma) && operand == &mma.getAMutable()) {
        demand(*operand,
               left_operand_layout(result.at(mma.getM()), sized(mma.getK()), element_bytes(value.getType())));
      } else if (free_.contains(value) && (is_turned(*operand) || depends_on(value, is_computed))) {
        demand(*operand, blocked(value.getType(), is_turned(*operand) ? side : mma.getKAttr(),
                                 warps_ * warp_size, 16 / element_bytes(value.getType())));
      } else {
        demand(*operand, at_hand(value));
      }
    }
    for (OpOperand& scales : mma.getScalesMutable()) demand(scales, in_vectors(scales.get(), 4));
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
        demand(operand, preferred(operand.get().getType()), true);
      }
    }
  }

  tile::KernelOp kernel_;
  int warps_;
  std::vector<Layout> anchors_;
  llvm::DenseMap<Operation*, Layout> accumulators_;
  llvm::DenseMap<Value, Layout> fixed_;  ///< Those that follow no anchor.
  llvm::DenseSet<Value> free_;
  std::vector<Stencil> stencils_;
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
