// Loads each element once where neighbours share it. The math takes a load that the plan fetches through
// `sched.fetch`, for `stage-operands` to bring through a ring. With k of size 256:
//
//   %w = tile.load %W[range(%k) / 2, %n]         %bytes = tile.load %W[range(%k / 2), %n] -> [n, k_by2]
//                                                %w = sched.fetch %bytes ["n", "k"] -> [n, k]
//   %s = tile.load %S[range(%k) / 512]           %s = broadcast(tile.load %S[%k / 512])
#include <fmt/format.h>

#include "compiler/analysis/access.h"
#include "compiler/analysis/quotients.h"
#include "compiler/analysis/scalars.h"
#include "compiler/analysis/stencils.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/resources.h"

namespace kiln::compiler {
namespace {

class Narrower {
 public:
  explicit Narrower(tile::LoadOp load)
      : load_(load), kernel_(kernel_of(load)), builder_(load.getLoc(), load) {}

  void narrow_scales() {
    const auto fits = [&](Value index) { return !is_tile(index) || distinct(index) > 0; };
    if (!is_prefetchable(load_) || !llvm::all_of(load_.getIndices(), fits)) {
      refuse(load_.getLoc(), "mma: scales must be loaded from an In, at indices such as (m, k / 32)");
    }
    const Value narrow =
        reload(llvm::map_to_vector(load_.getIndices(), [&](Value i) { return narrowed(i); }));
    load_->replaceUsesWithIf(ValueRange(narrow), [](OpOperand& use) {
      auto mma = dyn_cast<tile::MmaOp>(use.getOwner());
      return mma && use.getOperandNumber() >= mma.getScales().getBeginOperandIndex();
    });
  }

  bool fetch() {
    const int bytes = element_bytes(load_.getType());
    const Value dense = load_.getIndices()[load_.getView().getType().getDense()];
    const Quotient along = quotient_of(dense).value_or(Quotient());
    const ArrayRef<StringAttr> axes = axes_of(load_.getType());
    const StringRef row_axis = axes.size() == 1 ? "" : axes[axes[0] == along.axis ? 1 : 0].strref();
    const bool gathers = is_gather(load_);
    const auto* other =
        llvm::find_if(indices_, [&](Value index) { return has_axis(index.getType(), row_axis); });
    const int rows = other == indices_.end() ? 1
                     : gathers               ? size_of_axis(kernel_, row_axis)
                                             : distinct(*other);
    const int columns = distinct(dense);
    // For TMA, rows that are no multiple of the swizzle's period must be a single box.
    if (rows == 0 || columns == 0 || columns * bytes % 16 != 0 ||
        known_divisor(along.start) / along.divisor * bytes < 16 ||
        (load_.getPath() == tile::Path::tma && rows % 8 != 0 && std::max(rows, columns) > largest_box)) {
      return false;
    }
    const auto is_math = [](OpOperand& use) { return !isa<tile::MmaOp, sched::FetchOp>(use.getOwner()); };
    Value source = load_;
    const bool is_operand = !llvm::all_of(load_->getUses(), is_math);
    if (load_.getView().getType().getWritable()) drop_fences();
    if (is_operand || isa<tile::TilesOp>(load_->getParentOp())) {
      // It stays in its slot anyway, so its registers are taken only when the math begins.
      Operation* first = load_->getBlock()->getTerminator();
      for (OpOperand& use : llvm::make_filter_range(load_->getUses(), is_math)) {
        Operation* user = load_->getBlock()->findAncestorOpInBlock(*use.getOwner());
        if (user->isBeforeInBlock(first)) first = user;
      }
      builder_.setInsertionPoint(first);
    }
    if (!is_operand) {
      const auto narrow = [&](Value index) { return gathers && index != dense ? index : narrowed(index); };
      source = reload(llvm::map_to_vector(indices_, narrow), 2, load_.getPlanAttr());
    }
    const Value fetched =
        sched::FetchOp::create(builder_, load_.getType(), source, row_axis, along.axis.strref());
    load_.getResult().replaceUsesWithIf(fetched, is_math);
    return true;
  }

  /// An index that is the same throughout a tile becomes a scalar.
  void drop_uniform_axes() {
    const auto uniform = [&](Value index) {
      return is_tile(index) && !range_axis(index) && distinct(index) == 1;
    };
    if (llvm::none_of(indices_, uniform) || llvm::any_of(load_->getUsers(), llvm::IsaPred<tile::MmaOp>) ||
        load_.getChannel()) {
      return;
    }
    const Value fewer = reload(llvm::map_to_vector(indices_, [&](Value index) {
      return uniform(index) ? first_of(quotient_of(index).value_or(Quotient())) : index;
    }));
    load_.replaceAllUsesWith(
        tile::MapOp::create(builder_, load_.getType(), MathFunction::broadcast, fewer, StringAttr())
            .getResult());
  }

  /// One that takes a few values in runs gives a load for each, as a block's scale does in a tile of two
  /// blocks.
  bool choose_between_runs() {
    const auto has_few_runs = [&](Value index) {
      const auto own = quotient_of(index);
      return own && loads_each_run(divisor_along(load_, own->axis), distinct(index),
                                   llvm::count_if(indices_, is_tile) == 1,
                                   is_beside_mma(load_) && feeds_math(load_));
    };
    const auto* found = llvm::find_if(indices_, has_few_runs);
    if (found == indices_.end() || load_.getChannel() ||
        llvm::any_of(load_->getUsers(), llvm::IsaPred<tile::MmaOp>))
      return false;
    const Quotient quotient = quotient_of(*found).value_or(Quotient());
    const auto load_run = [&](int run) {
      SmallVector<Value> indices = indices_;
      indices[found - indices_.begin()] = (Int(builder_, first_of(quotient)) + run).value(builder_);
      return reload(indices);
    };
    const auto map = [&](Type type, MathFunction function, ValueRange inputs) -> Value {
      return tile::MapOp::create(builder_, type, function, inputs, StringAttr());
    };
    const Value place = tile::RangeOp::create(builder_, found->getType(), Int(0).value(builder_));
    Value chosen = load_run(0);
    for (int run = 1; run < distinct(*found); ++run) {
      const Value is_earlier = map(with_element(place.getType(), builder_.getI1Type()), MathFunction::less,
                                   {place, Int(run * quotient.divisor).value(builder_)});
      chosen = map(load_.getType(), MathFunction::where, {is_earlier, chosen, load_run(run)});
    }
    load_.replaceAllUsesWith(chosen);
    return true;
  }

 private:
  /// A tile that is updated in place has arrived in its slot before any thread overwrites it.
  void drop_fences() {
    for (Operation* access : llvm::to_vector(load_.getView().getUsers())) {
      if (!isa<tile::AccessOpInterface>(access)) continue;
      auto fence = llvm::dyn_cast_if_present<sched::FenceOp>(access->getPrevNode());
      if (fence && fence.getKind() == sched::FenceKind::team) fence.erase();
    }
  }

  /// How many values an index takes in each tile; 0 if that varies.
  int distinct(Value index) {
    const auto quotient = quotient_of(index);
    if (!quotient) return 0;
    const int size = size_of_axis(kernel_, quotient->axis);
    const int run = std::min(size, quotient->divisor);
    const bool aligned = std::max(size, quotient->divisor) % run == 0 &&
                         known_divisor(quotient->start) % run == 0 && known_not_negative(quotient->start);
    return aligned || quotient->divisor == 1 ? size / run : 0;
  }

  Value first_of(const Quotient& quotient) {
    return (Int(builder_, quotient.start) / quotient.divisor).value(builder_);
  }

  /// An axis of this size, named `stem` unless the user has taken that.
  StringAttr new_axis(std::string stem, int size) {
    SmallVector<mlir::Attribute> axes(kernel_.getAxes().getValue());
    for (;; stem += '_') {
      const auto wanted = tile::AxisAttr::get(kernel_.getContext(), builder_.getStringAttr(stem),
                                              tile::AxisKind::fixed, size);
      const auto* found = llvm::find_if(
          axes, [&](mlir::Attribute axis) { return llvm::cast<tile::AxisAttr>(axis).getName() == stem; });
      if (found != axes.end() && (*found != wanted || has_axis(load_.getType(), stem))) continue;
      if (found == axes.end()) axes.push_back(wanted);
      kernel_.setAxesAttr(builder_.getArrayAttr(axes));
      return wanted.getName();
    }
  }

  Value narrowed(Value index) {
    const auto quotient = quotient_of(index);
    if (!quotient || range_axis(index)) return index;
    const StringAttr axis =
        new_axis(fmt::format("{}_by{}", quotient->axis.str(), quotient->divisor), distinct(index));
    const Type type = tile::TileType::get(kernel_.getContext(), axis, builder_.getI32Type(), Layout());
    return tile::RangeOp::create(builder_, type, first_of(*quotient));
  }

  /// The load at other indices, with at least `rank` axes.
  Value reload(ArrayRef<Value> indices, std::size_t rank = 0, tile::TransferAttr plan = {}) {
    SmallVector<StringAttr> axes;
    for (const auto axis : kernel_.getAxes().getAsRange<tile::AxisAttr>()) {
      if (llvm::any_of(indices, [&](Value index) { return has_axis(index.getType(), axis.getName()); }))
        axes.push_back(axis.getName());
    }
    if (axes.size() < rank) axes.push_back(new_axis("only_row", 1));
    const Type element = element_of(load_.getType());
    const Type type =
        axes.empty() ? element : tile::TileType::get(kernel_.getContext(), axes, element, Layout());
    return tile::LoadOp::create(builder_, type, load_.getView(), indices, load_.getLimits(), load_.getFill(),
                                load_.getPadded(), plan);
  }

  tile::LoadOp load_;
  tile::KernelOp kernel_;
  Builder builder_;
  SmallVector<Value> indices_{load_.getIndices()};
};

/// A window needs to know that a quotient starts at no negative number, which the arithmetic of
/// `distribute-work` would hide.
void keep_signs(tile::KernelOp kernel) {
  for (const Stencil& stencil : stencils_in(kernel)) {
    for (const Stencil::Tap& tap : stencil.taps) {
      for (const auto [side, index] : llvm::zip(stencil.sides, tile::LoadOp(tap.load).getIndices())) {
        if (side.share == 1) continue;
        OpOperand& dividend = index.getDefiningOp()->getOpOperand(0);
        const Value start = start_of(dividend.get());
        if (start.getDefiningOp<arith::MaxSIOp>()) continue;
        Builder builder(index.getLoc(), dividend.getOwner());
        dividend.set(tile::RangeOp::create(builder, dividend.get().getType(),
                                           arith::MaxSIOp::create(builder, start, Int(0).value(builder))));
      }
    }
  }
}

}  // namespace

void narrow_loads(tile::KernelOp kernel) {
  for (auto load : collect<tile::LoadOp>(kernel)) {
    Narrower narrower(load);
    if (is_scales(load)) narrower.narrow_scales();
    if (load.isFetched() && narrower.fetch()) continue;
    if (!narrower.choose_between_runs()) narrower.drop_uniform_axes();
  }
  keep_signs(kernel);
  canonicalize(kernel);
}

}  // namespace kiln::compiler
