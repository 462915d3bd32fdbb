// The tile of an `axis()` is lengthened where an MMA has no instruction for it, a sort has no network, or few
// threads could share it evenly. The new lanes lie outside the domain, and are masked like those at the end
// of a loop. A narrow axis, such as 3 channels, starts with 16 lanes, and loses those that nothing needs.
#include <bit>

#include "compiler/analysis/quotients.h"
#include "compiler/trace/tracer.h"

namespace kiln::compiler {
namespace {

/// What the sizes of an MMA's tile must be multiples of, under its most lenient instruction.
struct Granule {
  int m;
  int n;
  int k;
};

Granule granule_of(tile::MmaOp mma) {
  if (!mma.getScales().empty())
    return {128, 128, 4 * divisor_along(mma.getScales()[0].getDefiningOp<tile::LoadOp>(), mma.getK())};
  const Type operand = mma.getA().getType();
  return dtype_of(operand) == fp32 ? Granule{4, 8, 4} : Granule{16, 8, 32 / element_bytes(operand)};
}

/// Erases an unused operation, and the math that only it needed.
void erase_with_inputs(Operation* op) {
  llvm::SmallSetVector<Operation*, 4> inputs;
  for (const Value operand : op->getOperands()) inputs.insert(operand.getDefiningOp());
  op->erase();
  for (Operation* input : inputs)
    if (llvm::isa_and_present<tile::MapOp, tile::RangeOp>(input) && input->use_empty())
      erase_with_inputs(input);
}

/// Threads share a tile by powers of two, so each holds a multiple of its size's odd part: 75 of 1,200.
int shareable_size(unsigned size) {
  constexpr unsigned shortest = 256;
  // Two warps of 16-byte vectors share a multiple of 512 evenly.
  const unsigned largest_odd_part = size % 512 == 0 ? 15 : 9;
  if (size <= shortest || size >> std::countr_zero(size) <= largest_odd_part) return static_cast<int>(size);
  return static_cast<int>(llvm::alignTo(size, std::bit_floor(size) / 4));
}

/// Whether tiles with this axis are only moved, computed element by element and reduced.
bool takes_any_size(tile::KernelOp kernel, StringRef axis) {
  const auto is_along = [&](Type type) { return has_axis(type, axis); };
  return llvm::all_of(collect<Operation*>(kernel), [&](Operation* op) {
    return isa<tile::LoadOp, tile::StoreOp, tile::MapOp, tile::RangeOp, tile::ReduceOp>(op) ||
           isa<scf::SCFDialect>(op->getDialect()) ||
           (llvm::none_of(op->getOperandTypes(), is_along) && llvm::none_of(op->getResultTypes(), is_along));
  });
}

}  // namespace

void Tracer::pad_axes() {
  const auto find = [&](StringRef name) -> TracedAxis& {
    return *llvm::find_if(axes_, [&](const TracedAxis& axis) { return axis.name == name; });
  };
  const auto fits = [&](StringRef name, int multiple) {
    return find(name).kind != tile::AxisKind::fixed || find(name).size % multiple == 0;
  };
  const auto pad = [&](StringRef name, int multiple) {
    if (!fits(name, multiple))
      find(name).size = static_cast<int>(llvm::alignTo(find(name).size, std::max(multiple, 16)));
  };
  const auto mmas = llvm::filter_to_vector(collect<tile::MmaOp>(kernel_),
                                           [](tile::MmaOp mma) { return !mma->use_empty(); });
  for (tile::MmaOp mma : mmas) pad(mma.getK(), granule_of(mma).k);
  // A schedule may swap rows and columns, but only for all MMAs alike.
  const auto all_fit = [&](bool swap) {
    return llvm::all_of(mmas, [&](tile::MmaOp mma) {
      const Granule granule = granule_of(mma);
      return fits(mma.getM(), swap ? granule.n : granule.m) && fits(mma.getN(), swap ? granule.m : granule.n);
    });
  };
  if (!all_fit(false) && !all_fit(true)) {
    for (tile::MmaOp mma : mmas)
      for (const StringRef side : {mma.getM(), mma.getN()}) pad(side, std::max(granule_of(mma).m, 16));
  }
  for (auto sort : collect<tile::SortOp>(kernel_))
    find(sort.getAxis()).size = static_cast<int>(llvm::PowerOf2Ceil(find(sort.getAxis()).size));
  for (TracedAxis& axis : axes_) {
    const auto multiplies = [&](tile::MmaOp mma) {
      return has_axis(mma.getType(), axis.name) || mma.getK() == axis.name;
    };
    if (axis.kind != tile::AxisKind::fixed || llvm::any_of(mmas, multiplies)) continue;
    const auto extent = static_cast<int>(constant_of(axis.extent).value_or(axis.size));
    const bool narrows = extent < axis.size && axis.size == 16 && takes_any_size(kernel_, axis.name);
    const int size = narrows ? extent : shareable_size(axis.size);
    if (size == axis.size) continue;
    if (!as_released_) {
      mlir::IRMapping mapping;
      as_released_ = llvm::cast<tile::KernelOp>(kernel_->clone(mapping));
      settle_axes(*as_released_, mapping);
    }
    axis.size = size;
  }
  settle_axes(kernel_, {});
}

void Tracer::settle_axes(tile::KernelOp kernel, const mlir::IRMapping& mapping) {
  SmallVector<mlir::Attribute> axes;
  for (const TracedAxis& axis : axes_) {
    axes.push_back(
        tile::AxisAttr::get(builder_.getContext(), builder_.getStringAttr(axis.name), axis.kind, axis.size));
  }
  kernel.setAxesAttr(builder_.getArrayAttr(axes));
  for (const auto& [axis, original] : llvm::reverse(idle_masks_)) {
    if (constant_of(axes_[axis].extent) != axes_[axis].size) continue;
    Operation* mask = mapping.lookupOrDefault(original);
    const Value unmasked = mask->getOperand(1);
    mask->replaceAllUsesWith(ValueRange(unmasked));
    // The masked value is the user's, and another entry may be its mask.
    mask->eraseOperand(1);
    erase_with_inputs(mask);
  }
}

}  // namespace kiln::compiler
