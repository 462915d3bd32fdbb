#include "compiler/analysis/quotients.h"

#include "compiler/analysis/access.h"
#include "compiler/analysis/scalars.h"

namespace kiln::compiler {
namespace {

/// Whether it looks values up in a table, such as a codebook, for the threads that compute.
bool is_lookup(tile::LoadOp load) {
  return load.getIndices().size() == 1 && is_beside_mma(load) &&
         llvm::none_of(load->getUsers(), llvm::IsaPred<tile::MmaOp>);
}

}  // namespace

bool feeds_math(tile::LoadOp load) {
  llvm::SetVector<Operation*> readers;
  for (OpOperand& use : load->getUses()) {
    if (!isa<tile::MmaOp>(use.getOwner())) readers.insert(use.getOwner());
    if (isa<tile::MmaOp>(use.getOwner()) && use.getOperandNumber() > 1) return false;
  }
  for (std::size_t i = 0; i < readers.size(); ++i) {
    Operation* reader = readers[i];
    if (auto gather = dyn_cast<tile::LoadOp>(reader); gather && !is_lookup(gather)) return false;
    if (isa<tile::MapOp, tile::MaskOp, tile::LoadOp>(reader))
      readers.insert(reader->user_begin(), reader->user_end());
  }
  return !readers.empty();
}

std::optional<Quotient> quotient_of(Value index) {
  if (range_axis(index)) return Quotient{range_axis(index), start_of(index)};
  auto map = index.getDefiningOp<tile::MapOp>();
  if (!map || map.getFunction() != MathFunction::divide) return std::nullopt;
  const Value range = map.getInputs()[0];
  const std::int64_t divisor = constant_of(map.getInputs()[1]).value_or(0);
  if (!range_axis(range) || divisor < 1 || !llvm::isPowerOf2_64(divisor)) return std::nullopt;
  return Quotient{range_axis(range), start_of(range), static_cast<int>(divisor)};
}

int divisor_along(tile::LoadOp load, StringRef axis) {
  const auto along =
      llvm::filter_to_vector(load.getIndices(), [&](Value index) { return has_axis(index.getType(), axis); });
  return along.size() == 1 ? quotient_of(along[0]).value_or(Quotient()).divisor : 1;
}

bool is_gather(tile::LoadOp load) {
  const auto tiled = llvm::filter_to_vector(load.getIndices(), is_tile);
  return tiled.size() != axes_of(load.getType()).size() ||
         !llvm::all_of(tiled, [](Value index) { return quotient_of(index).has_value(); });
}

bool is_beside_mma(tile::LoadOp load) { return !load->getBlock()->getOps<tile::MmaOp>().empty(); }

bool is_fetchable(tile::LoadOp load) {
  auto loop = dyn_cast<scf::ForOp>(load->getParentOp());
  const tile::ViewType view = load.getView().getType();
  const ArrayRef<StringAttr> axes = axes_of(load.getType());
  if (!loop || !loop_axis(loop) || !view.getMappable() || !fills_with_zero(load) || axes.size() > 2 ||
      kernel_of(load).getRoles()) {
    return false;
  }
  const auto dense = quotient_of(load.getIndices()[view.getDense()]);
  // Threads copy a vector of words that starts anywhere, since an MMA would otherwise wait for it in each
  // trip.
  const bool is_loose =
      axes.size() == 1 && element_bytes(view) == 4 && is_beside_mma(load) && dense && dense->divisor == 1;
  if (!dense || shortest_fetch(dense->divisor, element_bytes(view)) > deepest_fetch ||
      (!is_loose && known_divisor(dense->start) * element_bytes(view) < 16) ||
      llvm::count_if(load.getIndices(), [&](Value index) { return has_axis(index.getType(), dense->axis); }) >
          1) {
    return false;
  }
  // A mere vector is not worth the warps that would have to copy it.
  if (!llvm::all_of(axes.size() == 2 ? load.getLimits().slice(view.getDense(), 1) : load.getLimits(),
                    is_map_limit))
    return false;
  // Only an MMA's loop has room for narrowed loads, and an operand shares its own buffer.
  const bool is_narrowed =
      dense->divisor > 1 || (!is_gather(load) && !llvm::all_of(load.getIndices(), start_of));
  if (is_narrowed && (!is_beside_mma(load) || llvm::any_of(load->getUsers(), llvm::IsaPred<tile::MmaOp>)))
    return false;
  return is_prefetchable(load) && feeds_math(load) &&
         depends_on(load, [&](Value value) { return value == loop.getInductionVar(); });
}

bool is_preloadable(tile::LoadOp load) {
  const TensorAccess access = TensorAccess::of(load);
  const ArrayRef<StringAttr> axes = axes_of(load.getType());
  if (!isa<tile::TilesOp>(load->getParentOp()) || kernel_of(load).getRoles() || axes.size() > 2 ||
      !access.is_box() || !fills_with_zero(load) || !feeds_math(load) ||
      llvm::any_of(load->getUsers(), llvm::IsaPred<tile::MmaOp>)) {
    return false;
  }
  const auto is_known = [](Value operand) { return !depends_on(operand, is_computed); };
  const auto has_axes = [&](tile::MmaOp mma) {
    return llvm::all_of(axes, [&](StringAttr axis) { return has_axis(mma.getType(), axis); });
  };
  return (!access.type().getWritable() || is_updated_once(access.view)) &&
         llvm::all_of(load->getOperands(), is_known) && !controlled_by(load, is_computed) &&
         llvm::any_of(collect<tile::MmaOp>(load->getParentOp()), has_axes);
}

bool is_scales(tile::LoadOp load) {
  return llvm::any_of(load->getUsers(), [&](Operation* user) {
    auto mma = dyn_cast<tile::MmaOp>(user);
    return mma && llvm::is_contained(mma.getScales(), load.getResult());
  });
}

}  // namespace kiln::compiler
