// The tile of an `axis()` is lengthened where an MMA has no instruction for it, or a sort no network. The new
// lanes lie outside the domain, and are masked like those at the end of a loop.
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
  for (const auto& [axis, mask] : llvm::reverse(idle_masks_)) {
    if (constant_of(axes_[axis].extent) != axes_[axis].size) continue;
    const Value unmasked = mask->getOperand(1);
    mask->replaceAllUsesWith(ValueRange(unmasked));
    // The masked value is the user's, and another entry may be its mask.
    mask->eraseOperand(1);
    erase_with_inputs(mask);
  }
}

}  // namespace kiln::compiler
